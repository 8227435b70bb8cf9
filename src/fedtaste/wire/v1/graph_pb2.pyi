from fedtaste.wire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class GraphParcel(_message.Message):
    __slots__ = ("profile", "schema", "classifier", "classifier_gradient", "relay_request", "relay_response", "generator", "losses", "tally")
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    CLASSIFIER_FIELD_NUMBER: _ClassVar[int]
    CLASSIFIER_GRADIENT_FIELD_NUMBER: _ClassVar[int]
    RELAY_REQUEST_FIELD_NUMBER: _ClassVar[int]
    RELAY_RESPONSE_FIELD_NUMBER: _ClassVar[int]
    GENERATOR_FIELD_NUMBER: _ClassVar[int]
    LOSSES_FIELD_NUMBER: _ClassVar[int]
    TALLY_FIELD_NUMBER: _ClassVar[int]
    profile: GraphProfile
    schema: GraphSchema
    classifier: _tensor_pb2.Tensor
    classifier_gradient: _tensor_pb2.Tensor
    relay_request: RelayRequest
    relay_response: RelayResponse
    generator: _tensor_pb2.Tensor
    losses: GraphLosses
    tally: GraphTally
    def __init__(self, profile: _Optional[_Union[GraphProfile, _Mapping]] = ..., schema: _Optional[_Union[GraphSchema, _Mapping]] = ..., classifier: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., classifier_gradient: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., relay_request: _Optional[_Union[RelayRequest, _Mapping]] = ..., relay_response: _Optional[_Union[RelayResponse, _Mapping]] = ..., generator: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., losses: _Optional[_Union[GraphLosses, _Mapping]] = ..., tally: _Optional[_Union[GraphTally, _Mapping]] = ...) -> None: ...

class GraphProfile(_message.Message):
    __slots__ = ("classes", "columns", "training_nodes", "column_statistics")
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    TRAINING_NODES_FIELD_NUMBER: _ClassVar[int]
    COLUMN_STATISTICS_FIELD_NUMBER: _ClassVar[int]
    classes: _containers.RepeatedScalarFieldContainer[str]
    columns: _containers.RepeatedScalarFieldContainer[str]
    training_nodes: int
    column_statistics: _tensor_pb2.Tensor
    def __init__(self, classes: _Optional[_Iterable[str]] = ..., columns: _Optional[_Iterable[str]] = ..., training_nodes: _Optional[int] = ..., column_statistics: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class GraphSchema(_message.Message):
    __slots__ = ("classes", "columns", "shift", "scale")
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    SHIFT_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    classes: _containers.RepeatedScalarFieldContainer[str]
    columns: _containers.RepeatedScalarFieldContainer[str]
    shift: _tensor_pb2.Tensor
    scale: _tensor_pb2.Tensor
    def __init__(self, classes: _Optional[_Iterable[str]] = ..., columns: _Optional[_Iterable[str]] = ..., shift: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., scale: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class RelayRequest(_message.Message):
    __slots__ = ("generated",)
    GENERATED_FIELD_NUMBER: _ClassVar[int]
    generated: _tensor_pb2.Tensor
    def __init__(self, generated: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class RelayResponse(_message.Message):
    __slots__ = ("gradient", "peers")
    GRADIENT_FIELD_NUMBER: _ClassVar[int]
    PEERS_FIELD_NUMBER: _ClassVar[int]
    gradient: _tensor_pb2.Tensor
    peers: int
    def __init__(self, gradient: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., peers: _Optional[int] = ...) -> None: ...

class GraphLosses(_message.Message):
    __slots__ = ("classifier", "generator")
    CLASSIFIER_FIELD_NUMBER: _ClassVar[int]
    GENERATOR_FIELD_NUMBER: _ClassVar[int]
    classifier: float
    generator: float
    def __init__(self, classifier: _Optional[float] = ..., generator: _Optional[float] = ...) -> None: ...

class GraphTally(_message.Message):
    __slots__ = ("correct", "total")
    CORRECT_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    correct: int
    total: int
    def __init__(self, correct: _Optional[int] = ..., total: _Optional[int] = ...) -> None: ...
