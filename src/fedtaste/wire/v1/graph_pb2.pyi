from fedtaste.wire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class GraphParcel(_message.Message):
    __slots__ = ("profile", "classifier")
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    CLASSIFIER_FIELD_NUMBER: _ClassVar[int]
    profile: GraphProfile
    classifier: _tensor_pb2.Tensor
    def __init__(self, profile: _Optional[_Union[GraphProfile, _Mapping]] = ..., classifier: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class GraphProfile(_message.Message):
    __slots__ = ("classes",)
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    classes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, classes: _Optional[_Iterable[str]] = ...) -> None: ...
