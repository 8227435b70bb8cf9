from fedtaste.wire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RetrievalParcel(_message.Message):
    __slots__ = ("profile", "image_prompts", "text_prompts")
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    IMAGE_PROMPTS_FIELD_NUMBER: _ClassVar[int]
    TEXT_PROMPTS_FIELD_NUMBER: _ClassVar[int]
    profile: RetrievalProfile
    image_prompts: _tensor_pb2.Tensor
    text_prompts: _tensor_pb2.Tensor
    def __init__(self, profile: _Optional[_Union[RetrievalProfile, _Mapping]] = ..., image_prompts: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., text_prompts: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class RetrievalProfile(_message.Message):
    __slots__ = ("backbone_digest",)
    BACKBONE_DIGEST_FIELD_NUMBER: _ClassVar[int]
    backbone_digest: str
    def __init__(self, backbone_digest: _Optional[str] = ...) -> None: ...
