from fedtaste.wire.v1 import graph_pb2 as _graph_pb2
from fedtaste.wire.v1 import retrieval_pb2 as _retrieval_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class NodeMessage(_message.Message):
    __slots__ = ("chunk", "heartbeat", "hello", "ready", "result", "goodbye")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    GOODBYE_FIELD_NUMBER: _ClassVar[int]
    chunk: Chunk
    heartbeat: Heartbeat
    hello: Hello
    ready: Parcel
    result: Result
    goodbye: Goodbye
    def __init__(self, chunk: _Optional[_Union[Chunk, _Mapping]] = ..., heartbeat: _Optional[_Union[Heartbeat, _Mapping]] = ..., hello: _Optional[_Union[Hello, _Mapping]] = ..., ready: _Optional[_Union[Parcel, _Mapping]] = ..., result: _Optional[_Union[Result, _Mapping]] = ..., goodbye: _Optional[_Union[Goodbye, _Mapping]] = ...) -> None: ...

class AggregatorMessage(_message.Message):
    __slots__ = ("chunk", "heartbeat", "welcome", "task", "done")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    chunk: Chunk
    heartbeat: Heartbeat
    welcome: Welcome
    task: Task
    done: Done
    def __init__(self, chunk: _Optional[_Union[Chunk, _Mapping]] = ..., heartbeat: _Optional[_Union[Heartbeat, _Mapping]] = ..., welcome: _Optional[_Union[Welcome, _Mapping]] = ..., task: _Optional[_Union[Task, _Mapping]] = ..., done: _Optional[_Union[Done, _Mapping]] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("data", "total_bytes")
    DATA_FIELD_NUMBER: _ClassVar[int]
    TOTAL_BYTES_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    total_bytes: int
    def __init__(self, data: _Optional[bytes] = ..., total_bytes: _Optional[int] = ...) -> None: ...

class Heartbeat(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Hello(_message.Message):
    __slots__ = ("protocol", "name", "role")
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    name: str
    role: str
    def __init__(self, protocol: _Optional[int] = ..., name: _Optional[str] = ..., role: _Optional[str] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("run_id", "settings")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    settings: str
    def __init__(self, run_id: _Optional[str] = ..., settings: _Optional[str] = ...) -> None: ...

class Parcel(_message.Message):
    __slots__ = ("retrieval", "graph")
    RETRIEVAL_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    retrieval: _retrieval_pb2.RetrievalParcel
    graph: _graph_pb2.GraphParcel
    def __init__(self, retrieval: _Optional[_Union[_retrieval_pb2.RetrievalParcel, _Mapping]] = ..., graph: _Optional[_Union[_graph_pb2.GraphParcel, _Mapping]] = ...) -> None: ...

class Task(_message.Message):
    __slots__ = ("round", "phase", "ticket", "parcel", "unchanged")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    PARCEL_FIELD_NUMBER: _ClassVar[int]
    UNCHANGED_FIELD_NUMBER: _ClassVar[int]
    round: int
    phase: str
    ticket: int
    parcel: Parcel
    unchanged: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, round: _Optional[int] = ..., phase: _Optional[str] = ..., ticket: _Optional[int] = ..., parcel: _Optional[_Union[Parcel, _Mapping]] = ..., unchanged: _Optional[_Iterable[str]] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ("round", "ticket", "parcel")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    PARCEL_FIELD_NUMBER: _ClassVar[int]
    round: int
    ticket: int
    parcel: Parcel
    def __init__(self, round: _Optional[int] = ..., ticket: _Optional[int] = ..., parcel: _Optional[_Union[Parcel, _Mapping]] = ...) -> None: ...

class Done(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: bytes
    def __init__(self, model: _Optional[bytes] = ...) -> None: ...

class Goodbye(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
