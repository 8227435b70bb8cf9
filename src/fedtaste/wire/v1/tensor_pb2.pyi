from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Tensor(_message.Message):
    __slots__ = ("shape", "encoding", "data", "scales")
    class Encoding(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ENCODING_UNSPECIFIED: _ClassVar[Tensor.Encoding]
        FLOAT32: _ClassVar[Tensor.Encoding]
        FLOAT16: _ClassVar[Tensor.Encoding]
        INT32: _ClassVar[Tensor.Encoding]
        QUANTISED8: _ClassVar[Tensor.Encoding]
        QUANTISED4: _ClassVar[Tensor.Encoding]
    ENCODING_UNSPECIFIED: Tensor.Encoding
    FLOAT32: Tensor.Encoding
    FLOAT16: Tensor.Encoding
    INT32: Tensor.Encoding
    QUANTISED8: Tensor.Encoding
    QUANTISED4: Tensor.Encoding
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    SCALES_FIELD_NUMBER: _ClassVar[int]
    shape: _containers.RepeatedScalarFieldContainer[int]
    encoding: Tensor.Encoding
    data: bytes
    scales: bytes
    def __init__(self, shape: _Optional[_Iterable[int]] = ..., encoding: _Optional[_Union[Tensor.Encoding, str]] = ..., data: _Optional[bytes] = ..., scales: _Optional[bytes] = ...) -> None: ...
