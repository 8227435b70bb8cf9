"""Placing a node's samples in the federation's groups."""

import numpy as np

from fedtaste.data.sample import Modality
from fedtaste.retrieval.holdings import Holdings
from fedtaste.retrieval.messages import Shapes, group_count
from fedtaste.structure.calibration import OTHER, Floats
from fedtaste.structure.cells import UNKNOWN, Indices
from fedtaste.wire.v1.retrieval_pb2 import Groups


class Grouping:
    def __init__(self, message: Groups, shapes: Shapes, holdings: Holdings) -> None:
        self.message = message
        self.count = group_count(message)
        self._centroids = shapes.anchors(message.centroids, self.count)
        numbers = {name: number for number, name in enumerate(message.labels)}
        self.labels = np.array([numbers.get(s.label or "", UNKNOWN) for s in holdings.samples], int)
        """Each sample's own label, or UNKNOWN."""
        self.groups: dict[Modality, Indices] = {}
        """Each sample's group, as its rows of that modality tell."""
        for modality in holdings.modalities:
            held = np.flatnonzero(holdings.counts[modality])
            sums = np.add.reduceat(holdings.frozen(modality), holdings.first_row[modality][held])
            self.groups[modality] = np.full(len(self.labels), UNKNOWN)
            self.groups[modality][held] = self.assign(modality, sums, self.labels[held])

    def assign(self, modality: Modality, frozen: Floats, labels: Indices) -> Indices:
        """The groups [n] of things with these frozen embeddings [n, d] and labels [n]."""
        groups = np.full(len(labels), UNKNOWN) if self.message.clusters else labels.copy()
        if centroids := self._centroids.get(modality) or self._centroids.get(OTHER[modality]):
            groups[groups == UNKNOWN] = centroids.nearest(frozen[groups == UNKNOWN])
        return groups
