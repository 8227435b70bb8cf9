"""Groups that all nodes share, and means by group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fedtaste.data.sample import Modality
from fedtaste.structure.calibration import SHARPNESS, Floats, balance
from fedtaste.structure.cells import UNKNOWN, Indices

_COMPARED = 1024
"""Enough of the teachers' means for a median."""
_CELLS_A_CLUSTER = 3
_ITERATIONS = 25
_BLOCK = 4096


@dataclass(frozen=True)
class GroupMeans:
    """One modality's means, for some of the groups."""

    groups: Indices
    """Ascending, [g]."""
    vectors: Floats
    """[g, d]."""
    counts: NDArray[np.float64]
    """The weight behind each, [g]."""

    def nearest(self, features: Floats) -> Indices:
        """The group [n] whose mean has the greatest cosine with each of ``features`` [n, d]."""
        directions = unit(self.vectors).T
        blocks = np.split(features, range(_BLOCK, len(features), _BLOCK))
        closest: Indices = np.concatenate([(block @ directions).argmax(1) for block in blocks])
        return self.groups[closest]


def unit(vectors: Floats) -> Floats:
    lengths: Floats = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-12), np.float32)


def members_of(groups: Indices) -> tuple[Indices, NDArray[np.bool_]]:
    """The distinct ``groups`` [n], ascending [g], and which rows each of them has [g, n]."""
    present = np.unique(groups)
    return present, present[:, None] == groups


def group_means(
    vectors: Floats, groups: Indices, weights: NDArray[np.float64] | float = 1
) -> GroupMeans:
    """The weighted mean of ``vectors`` [n, d] in each of their ``groups`` [n], but UNKNOWN."""
    rows = np.flatnonzero(groups != UNKNOWN)
    present, position = np.unique(groups[rows], return_inverse=True)
    shares = np.broadcast_to(np.asarray(weights, np.float64), len(groups))[rows]
    counts = np.bincount(position, shares, len(present)).astype(np.float64)
    mixing = sparse.csr_array(
        (shares / counts[position], (position, rows)), (len(present), len(groups)), np.float32
    )
    return GroupMeans(present, mixing @ vectors, counts)


def cluster(
    bank: Mapping[Modality, Floats], most: int, random: np.random.Generator
) -> dict[Modality, Floats]:
    """Centroids [k, d] for each modality: federated k-means in a single exchange.

    The teachers' image cells are clustered by direction. A cluster's text centroid is the mean of
    the text cells that its image cells retrieve, so that both modalities name the same groups.
    """
    points = unit(bank["image"])
    count = min(most, max(2, len(points) // _CELLS_A_CLUSTER), len(points))
    centroids = points[random.choice(len(points), count, replace=False)]
    for _ in range(_ITERATIONS):
        _, assigned = np.unique(np.argmax(points @ centroids.T, axis=1), return_inverse=True)
        centroids = unit(group_means(points, assigned).vectors)
    if not len(bank["text"]):
        return {"image": centroids, "text": centroids}
    logits = SHARPNESS * bank["image"] @ bank["text"].T
    logits += balance(bank, {"image": 0, "text": 0})["text"]
    retrieved = np.exp(logits - logits.max(axis=1, keepdims=True)) @ bank["text"]
    return {"image": centroids, "text": unit(group_means(unit(retrieved), assigned).vectors)}


def same_domain(nodes: Sequence[Floats], teachers: Floats) -> list[Floats]:
    """Those nodes' means [n, d] that are from the domain of the teachers' [t, d].

    A node's typical mean must have a teachers' mean that is more like a neighbour than a stranger.
    The teachers' own means show how similar those two are.
    """
    if len(teachers) < 2:
        return list(nodes)
    known = unit(teachers)
    among = known[:_COMPARED] @ known.T
    np.fill_diagonal(among, np.nan)
    halfway = (np.nanmedian(among) + np.median(np.nanmax(among, axis=1))) / 2
    return [
        means
        for means in nodes
        if len(means) and np.median((unit(means) @ known.T).max(axis=1)) >= halfway
    ]
