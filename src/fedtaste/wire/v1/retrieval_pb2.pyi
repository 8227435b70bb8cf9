from fedtaste.wire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RetrievalParcel(_message.Message):
    __slots__ = ("profile", "image_prompts", "text_prompts", "orders", "groups", "prompt_update", "structural_payload", "blueprint", "anchors", "bank", "trial", "verdict", "public_features", "lent_prompts")
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    IMAGE_PROMPTS_FIELD_NUMBER: _ClassVar[int]
    TEXT_PROMPTS_FIELD_NUMBER: _ClassVar[int]
    ORDERS_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    PROMPT_UPDATE_FIELD_NUMBER: _ClassVar[int]
    STRUCTURAL_PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    BLUEPRINT_FIELD_NUMBER: _ClassVar[int]
    ANCHORS_FIELD_NUMBER: _ClassVar[int]
    BANK_FIELD_NUMBER: _ClassVar[int]
    TRIAL_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_FEATURES_FIELD_NUMBER: _ClassVar[int]
    LENT_PROMPTS_FIELD_NUMBER: _ClassVar[int]
    profile: RetrievalProfile
    image_prompts: _tensor_pb2.Tensor
    text_prompts: _tensor_pb2.Tensor
    orders: Orders
    groups: Groups
    prompt_update: PromptUpdate
    structural_payload: StructuralPayload
    blueprint: Blueprint
    anchors: Means
    bank: Means
    trial: Trial
    verdict: Verdict
    public_features: Means
    lent_prompts: _tensor_pb2.Tensor
    def __init__(self, profile: _Optional[_Union[RetrievalProfile, _Mapping]] = ..., image_prompts: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., text_prompts: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., orders: _Optional[_Union[Orders, _Mapping]] = ..., groups: _Optional[_Union[Groups, _Mapping]] = ..., prompt_update: _Optional[_Union[PromptUpdate, _Mapping]] = ..., structural_payload: _Optional[_Union[StructuralPayload, _Mapping]] = ..., blueprint: _Optional[_Union[Blueprint, _Mapping]] = ..., anchors: _Optional[_Union[Means, _Mapping]] = ..., bank: _Optional[_Union[Means, _Mapping]] = ..., trial: _Optional[_Union[Trial, _Mapping]] = ..., verdict: _Optional[_Union[Verdict, _Mapping]] = ..., public_features: _Optional[_Union[Means, _Mapping]] = ..., lent_prompts: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class RetrievalProfile(_message.Message):
    __slots__ = ("backbone_digest", "embedding_size", "image_width", "text_width", "has_images", "has_texts", "labels", "can_validate", "can_test", "public_pairs", "public_digest")
    BACKBONE_DIGEST_FIELD_NUMBER: _ClassVar[int]
    EMBEDDING_SIZE_FIELD_NUMBER: _ClassVar[int]
    IMAGE_WIDTH_FIELD_NUMBER: _ClassVar[int]
    TEXT_WIDTH_FIELD_NUMBER: _ClassVar[int]
    HAS_IMAGES_FIELD_NUMBER: _ClassVar[int]
    HAS_TEXTS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    CAN_VALIDATE_FIELD_NUMBER: _ClassVar[int]
    CAN_TEST_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_PAIRS_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_DIGEST_FIELD_NUMBER: _ClassVar[int]
    backbone_digest: str
    embedding_size: int
    image_width: int
    text_width: int
    has_images: bool
    has_texts: bool
    labels: _containers.RepeatedScalarFieldContainer[str]
    can_validate: bool
    can_test: bool
    public_pairs: int
    public_digest: str
    def __init__(self, backbone_digest: _Optional[str] = ..., embedding_size: _Optional[int] = ..., image_width: _Optional[int] = ..., text_width: _Optional[int] = ..., has_images: bool = ..., has_texts: bool = ..., labels: _Optional[_Iterable[str]] = ..., can_validate: bool = ..., can_test: bool = ..., public_pairs: _Optional[int] = ..., public_digest: _Optional[str] = ...) -> None: ...

class Orders(_message.Message):
    __slots__ = ("hold_out", "send_payload", "send_anchors", "bank_cells")
    HOLD_OUT_FIELD_NUMBER: _ClassVar[int]
    SEND_PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    SEND_ANCHORS_FIELD_NUMBER: _ClassVar[int]
    BANK_CELLS_FIELD_NUMBER: _ClassVar[int]
    hold_out: bool
    send_payload: bool
    send_anchors: bool
    bank_cells: int
    def __init__(self, hold_out: bool = ..., send_payload: bool = ..., send_anchors: bool = ..., bank_cells: _Optional[int] = ...) -> None: ...

class Groups(_message.Message):
    __slots__ = ("labels", "clusters", "centroids")
    LABELS_FIELD_NUMBER: _ClassVar[int]
    CLUSTERS_FIELD_NUMBER: _ClassVar[int]
    CENTROIDS_FIELD_NUMBER: _ClassVar[int]
    labels: _containers.RepeatedScalarFieldContainer[str]
    clusters: int
    centroids: Means
    def __init__(self, labels: _Optional[_Iterable[str]] = ..., clusters: _Optional[int] = ..., centroids: _Optional[_Union[Means, _Mapping]] = ...) -> None: ...

class Means(_message.Message):
    __slots__ = ("image", "text")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    image: ModalityMeans
    text: ModalityMeans
    def __init__(self, image: _Optional[_Union[ModalityMeans, _Mapping]] = ..., text: _Optional[_Union[ModalityMeans, _Mapping]] = ...) -> None: ...

class ModalityMeans(_message.Message):
    __slots__ = ("vectors", "groups", "counts")
    VECTORS_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    vectors: _tensor_pb2.Tensor
    groups: _tensor_pb2.Tensor
    counts: _tensor_pb2.Tensor
    def __init__(self, vectors: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., groups: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., counts: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class PromptUpdate(_message.Message):
    __slots__ = ("image", "text", "samples", "losses")
    class LossesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    LOSSES_FIELD_NUMBER: _ClassVar[int]
    image: _tensor_pb2.Tensor
    text: _tensor_pb2.Tensor
    samples: int
    losses: _containers.ScalarMap[str, float]
    def __init__(self, image: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., text: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., samples: _Optional[int] = ..., losses: _Optional[_Mapping[str, float]] = ...) -> None: ...

class StructuralPayload(_message.Message):
    __slots__ = ("groups", "affinities", "spectrum")
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    AFFINITIES_FIELD_NUMBER: _ClassVar[int]
    SPECTRUM_FIELD_NUMBER: _ClassVar[int]
    groups: _tensor_pb2.Tensor
    affinities: _tensor_pb2.Tensor
    spectrum: _tensor_pb2.Tensor
    def __init__(self, groups: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., affinities: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., spectrum: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class Blueprint(_message.Message):
    __slots__ = ("edges", "affinities", "spectrum")
    EDGES_FIELD_NUMBER: _ClassVar[int]
    AFFINITIES_FIELD_NUMBER: _ClassVar[int]
    SPECTRUM_FIELD_NUMBER: _ClassVar[int]
    edges: _tensor_pb2.Tensor
    affinities: _tensor_pb2.Tensor
    spectrum: _tensor_pb2.Tensor
    def __init__(self, edges: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., affinities: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., spectrum: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class Trial(_message.Message):
    __slots__ = ("entries", "image_prompts", "text_prompts", "calibrations")
    class Entry(_message.Message):
        __slots__ = ("image_prompts", "text_prompts", "calibration")
        IMAGE_PROMPTS_FIELD_NUMBER: _ClassVar[int]
        TEXT_PROMPTS_FIELD_NUMBER: _ClassVar[int]
        CALIBRATION_FIELD_NUMBER: _ClassVar[int]
        image_prompts: int
        text_prompts: int
        calibration: int
        def __init__(self, image_prompts: _Optional[int] = ..., text_prompts: _Optional[int] = ..., calibration: _Optional[int] = ...) -> None: ...
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    IMAGE_PROMPTS_FIELD_NUMBER: _ClassVar[int]
    TEXT_PROMPTS_FIELD_NUMBER: _ClassVar[int]
    CALIBRATIONS_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[Trial.Entry]
    image_prompts: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    text_prompts: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    calibrations: _containers.RepeatedCompositeFieldContainer[Calibration]
    def __init__(self, entries: _Optional[_Iterable[_Union[Trial.Entry, _Mapping]]] = ..., image_prompts: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., text_prompts: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., calibrations: _Optional[_Iterable[_Union[Calibration, _Mapping]]] = ...) -> None: ...

class Calibration(_message.Message):
    __slots__ = ("image_bank", "text_bank", "strength", "agreement")
    IMAGE_BANK_FIELD_NUMBER: _ClassVar[int]
    TEXT_BANK_FIELD_NUMBER: _ClassVar[int]
    STRENGTH_FIELD_NUMBER: _ClassVar[int]
    AGREEMENT_FIELD_NUMBER: _ClassVar[int]
    image_bank: Bank
    text_bank: Bank
    strength: float
    agreement: LabelAgreement
    def __init__(self, image_bank: _Optional[_Union[Bank, _Mapping]] = ..., text_bank: _Optional[_Union[Bank, _Mapping]] = ..., strength: _Optional[float] = ..., agreement: _Optional[_Union[LabelAgreement, _Mapping]] = ...) -> None: ...

class Bank(_message.Message):
    __slots__ = ("centre", "offsets", "potentials")
    CENTRE_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    POTENTIALS_FIELD_NUMBER: _ClassVar[int]
    centre: _tensor_pb2.Tensor
    offsets: _tensor_pb2.Tensor
    potentials: _tensor_pb2.Tensor
    def __init__(self, centre: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., offsets: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., potentials: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class LabelAgreement(_message.Message):
    __slots__ = ("centres", "directions", "threshold", "weight")
    CENTRES_FIELD_NUMBER: _ClassVar[int]
    DIRECTIONS_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    centres: Means
    directions: Means
    threshold: float
    weight: float
    def __init__(self, centres: _Optional[_Union[Means, _Mapping]] = ..., directions: _Optional[_Union[Means, _Mapping]] = ..., threshold: _Optional[float] = ..., weight: _Optional[float] = ...) -> None: ...

class Verdict(_message.Message):
    __slots__ = ("scores", "pairs")
    class Scores(_message.Message):
        __slots__ = ("values",)
        class ValuesEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: float
            def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
        VALUES_FIELD_NUMBER: _ClassVar[int]
        values: _containers.ScalarMap[str, float]
        def __init__(self, values: _Optional[_Mapping[str, float]] = ...) -> None: ...
    SCORES_FIELD_NUMBER: _ClassVar[int]
    PAIRS_FIELD_NUMBER: _ClassVar[int]
    scores: _containers.RepeatedCompositeFieldContainer[Verdict.Scores]
    pairs: int
    def __init__(self, scores: _Optional[_Iterable[_Union[Verdict.Scores, _Mapping]]] = ..., pairs: _Optional[int] = ...) -> None: ...
