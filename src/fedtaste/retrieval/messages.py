"""The job's values to messages and back. Both sides decode with these checks."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedtaste.data.sample import MODALITIES, Modality
from fedtaste.errors import Rejected
from fedtaste.settings import Settings
from fedtaste.structure.agreement import Agreement
from fedtaste.structure.blueprint import Blueprint, Payload
from fedtaste.structure.calibration import Calibration, Floats
from fedtaste.structure.cells import Indices
from fedtaste.structure.groups import GroupMeans
from fedtaste.wire.tensors import Precision, decode, decode_indices, encode, encode_indices
from fedtaste.wire.v1 import retrieval_pb2 as wire
from fedtaste.wire.v1.tensor_pb2 import Tensor

Parcel = wire.RetrievalParcel
Prompts = Mapping[Modality, Floats]
Anchors = Mapping[Modality, GroupMeans]
Bank = Mapping[Modality, Floats]

MAX_LABELS = 20_000
MAX_LABEL_LENGTH = 200
MAX_PAYLOAD_GROUPS = 1_000
MAX_PROMPT_VALUE = 1e4
"""Trained values stay below 10."""
BANK_BITS: Precision = 4
_ROUNDING = 1.05
"""Room above a true bound for the rounding of the wire's encodings."""


@dataclass(frozen=True)
class Shapes:
    """What the run's messages must fit."""

    settings: Settings
    embedding_size: int
    widths: Mapping[Modality, int]

    @classmethod
    def of(cls, settings: Settings, profile: wire.RetrievalProfile) -> "Shapes":
        widths: dict[Modality, int] = {"image": profile.image_width, "text": profile.text_width}
        return cls(settings, profile.embedding_size, widths)

    def zeros(self, modality: Modality) -> Floats:
        """The prompts of plain CLIP."""
        depth, length = self.settings.prompt_depth, self.settings.prompt_length
        return np.zeros((depth, 2, length, self.widths[modality]), np.float32)

    def prompts(self, modality: Modality, tensor: Tensor) -> Floats:
        shape = self.zeros(modality).shape
        return decode(tensor, shape, f"the {modality} prompts", MAX_PROMPT_VALUE)

    def bank(self, message: wire.Means, most: int) -> dict[Modality, Floats]:
        """Up to ``most`` rows for each modality; none for one that is left out."""
        return {
            modality: self._vectors(getattr(message, modality), most)
            if message.HasField(modality)
            else np.zeros((0, self.embedding_size), np.float32)
            for modality in MODALITIES
        }

    def features(self, message: wire.Means, pairs: int) -> dict[Modality, Floats]:
        """A row for each public pair, in the modalities that are not left out."""
        features = {m: rows for m, rows in self.bank(message, pairs).items() if len(rows)}
        if any(len(rows) != pairs for rows in features.values()):
            raise Rejected(f"there must be features of {pairs} public pairs")
        return features

    def anchors(self, message: wire.Means, groups: int) -> dict[Modality, GroupMeans]:
        anchors = {}
        for modality in filter(message.HasField, MODALITIES):
            part = getattr(message, modality)
            vectors = self._vectors(part, groups)
            present = _ascending(part.groups, len(vectors), groups)
            counts = decode_indices(part.counts, [len(vectors)], "the counts", range(1, 2**31))
            anchors[modality] = GroupMeans(present, vectors, counts.astype(np.float64))
        return anchors

    def payload(self, message: wire.StructuralPayload, groups: int) -> Payload:
        present = _ascending(message.groups, range(MAX_PAYLOAD_GROUPS + 1), groups)
        pairs = math.comb(len(present), 2)
        return Payload(present, self._affinities(message, pairs), self._spectrum(message))

    def blueprint(self, message: wire.Blueprint, groups: int) -> Blueprint:
        shape = (2, range(groups * self.settings.neighbours + 1))
        edges = decode_indices(message.edges, shape, "the edges", range(groups))
        return Blueprint(edges, self._affinities(message, edges.shape[1]), self._spectrum(message))

    def calibration(self, message: wire.Calibration) -> Calibration:
        if not 0 <= message.strength <= 1:
            raise Rejected("a calibration's strength must be from 0 to 1")
        means = self.bank(wire.Means(), 0)
        potentials = {modality: nothing[:, 0] for modality, nothing in means.items()}
        for modality in MODALITIES if message.strength else ():
            bank = getattr(message, f"{modality}_bank")
            shape = (range(1, self.settings.bank_size + 1), self.embedding_size)
            means[modality] = decode(bank.offsets, shape, "the bank", 3)
            means[modality] = means[modality] + decode(bank.centre, shape[1:], "its centre", 3)
            potentials[modality] = decode(
                bank.potentials, [len(means[modality])], "its weights", 1e3
            )
        agreement = self._agreement(message.agreement) if message.HasField("agreement") else None
        return Calibration(means, potentials, message.strength, agreement)

    def _agreement(self, message: wire.LabelAgreement) -> Agreement:
        centres = {m: self._vectors(getattr(message.centres, m), 1)[0] for m in MODALITIES}
        directions = {
            m: self._vectors(getattr(message.directions, m), MAX_LABELS) for m in MODALITIES
        }
        in_range = 0 <= message.threshold <= 1 and 0 <= message.weight <= 1
        if not in_range or len(directions["image"]) != len(directions["text"]):
            raise Rejected("a label agreement has uneven sides, or a figure outside 0 to 1")
        return Agreement(centres, directions, message.threshold, message.weight)

    def _vectors(self, part: wire.ModalityMeans, most: int) -> Floats:
        shape = (range(1, most + 1), self.embedding_size)
        vectors = decode(part.vectors, shape, "the means", _ROUNDING)
        if np.linalg.norm(vectors, axis=1).max() > _ROUNDING:
            raise Rejected("a mean of unit vectors cannot be longer than 1")
        return vectors

    def _affinities(self, message: wire.StructuralPayload | wire.Blueprint, count: int) -> Floats:
        limit = _ROUNDING * math.exp(1 / self.settings.affinity_temperature)
        affinities = decode(message.affinities, [count], "the affinities", limit)
        if (affinities <= 0).any():
            raise Rejected("the affinities must be positive")
        return affinities

    def _spectrum(self, message: wire.StructuralPayload | wire.Blueprint) -> Floats:
        shape = [range(self.settings.eigenvalues + 1)]
        spectrum = decode(message.spectrum, shape, "the spectrum", 2 * _ROUNDING)
        if (spectrum < 1 - _ROUNDING).any():
            raise Rejected("a Laplacian has no negative eigenvalues")
        return spectrum


def _ascending(tensor: Tensor, size: int | range, groups: int) -> Indices:
    present = decode_indices(tensor, [size], "the groups", range(groups))
    if (np.diff(present) <= 0).any():
        raise Rejected("the groups must be in ascending order")
    return present


def prompt_fields(prompts: Prompts) -> dict[str, Any]:
    """A parcel's fields for these prompts."""
    return {f"{m}_prompts": encode(values, 8) for m, values in prompts.items() if values.any()}


def bank_message(bank: Bank) -> wire.Means:
    parts = {m: wire.ModalityMeans(vectors=encode(v, 8)) for m, v in bank.items() if len(v)}
    return wire.Means(image=parts.get("image"), text=parts.get("text"))


def anchors_message(anchors: Anchors) -> wire.Means:
    message = bank_message({modality: means.vectors for modality, means in anchors.items()})
    for modality in filter(message.HasField, MODALITIES):
        part, means = getattr(message, modality), anchors[modality]
        part.groups.CopyFrom(encode_indices(means.groups))
        part.counts.CopyFrom(encode_indices(np.clip(means.counts, 1, 2**30)))
    return message


def payload_message(payload: Payload) -> wire.StructuralPayload:
    return wire.StructuralPayload(
        groups=encode_indices(payload.groups),
        affinities=encode(payload.affinities, 16),
        spectrum=encode(payload.spectrum),
    )


def blueprint_message(blueprint: Blueprint) -> wire.Blueprint:
    return wire.Blueprint(
        edges=encode_indices(blueprint.edges),
        affinities=encode(blueprint.affinities, 16),
        spectrum=encode(blueprint.spectrum),
    )


def centred(means: Floats) -> tuple[Floats, Floats]:
    """A centre [d] and offsets [n, d], which need fewer bits than the means do.

    The centre is the median, which rounding the offsets does not move. So a bank that is packed a
    second time stays as it was.
    """
    centre: Floats = np.sort(means, axis=0)[len(means) // 2]
    return centre, means - centre


def calibration_message(calibration: Calibration) -> wire.Calibration:
    message = wire.Calibration(strength=calibration.strength)
    for modality in MODALITIES if calibration.strength else ():
        bank = getattr(message, f"{modality}_bank")
        centre, offsets = centred(calibration.means[modality])
        bank.centre.CopyFrom(encode(centre))
        bank.offsets.CopyFrom(encode(offsets, BANK_BITS))
        bank.potentials.CopyFrom(encode(calibration.potentials[modality]))
    if agreement := calibration.agreement:
        part = message.agreement
        part.centres.CopyFrom(bank_message({m: c[None] for m, c in agreement.centres.items()}))
        part.directions.CopyFrom(bank_message(agreement.directions))
        part.threshold, part.weight = agreement.threshold, agreement.weight
    return message


def group_count(groups: wire.Groups) -> int:
    if max(len(groups.labels), groups.clusters) > MAX_LABELS:
        raise Rejected(f"there are more than {MAX_LABELS} groups")
    return len(groups.labels) + groups.clusters


def modalities_of(profile: wire.RetrievalProfile) -> tuple[Modality, ...]:
    held = (profile.has_images, profile.has_texts)
    return tuple(modality for modality, has in zip(MODALITIES, held, strict=True) if has)
