"""The teachers' graphs, consolidated (equations 6 to 8). Nothing here is dense in the groups."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedtaste.structure.calibration import Floats
from fedtaste.structure.cells import Indices


@dataclass(frozen=True)
class Payload:
    """One teacher's graph."""

    groups: Indices
    """Its support, ascending: [g]."""
    affinities: Floats
    """Above the diagonal, row by row: [g (g − 1) / 2]."""
    spectrum: Floats


@dataclass(frozen=True)
class Blueprint:
    edges: Indices
    """[2, e]: where the mask S is 1. Any such edge has support, so A_g is 1 there too."""
    affinities: Floats
    """[e]."""
    spectrum: Floats


def consolidate(payloads: Sequence[Payload], neighbours: int, stable_share: float) -> Blueprint:
    """Equation 7: the mean affinities, under the confidence mask."""
    pairs, means, variances = edge_statistics(payloads)
    # The paper gives no ρ, and a fixed one would not carry over to other data or another τ_s.
    limit = np.quantile(variances, stable_share, method="higher") if len(variances) else 0.0
    edges, affinities = confident_edges(pairs, means, variances <= limit, neighbours)
    return Blueprint(edges, affinities, mean_spectrum([payload.spectrum for payload in payloads]))


def edge_statistics(payloads: Sequence[Payload]) -> tuple[Indices, Floats, NDArray[np.float64]]:
    """The supported pairs g < h [2, e], and their mean and variance [e] over the teachers."""
    base = 1 + max((int(p.groups[-1]) for p in payloads if len(p.groups)), default=0)
    keys = [np.zeros(0, np.int64)]
    for payload in payloads:
        first, second = np.triu_indices(len(payload.groups), 1)
        keys.append(payload.groups[first] * base + payload.groups[second])
    supported, edge = np.unique(np.concatenate(keys), return_inverse=True)
    values = np.concatenate([np.zeros(0), *(payload.affinities for payload in payloads)])
    support = np.bincount(edge)
    means = np.bincount(edge, values) / support
    variances = np.bincount(edge, (values - means[edge]) ** 2) / support
    return np.stack(np.divmod(supported, base)), means.astype(np.float32), variances


def confident_edges(
    pairs: Indices, means: Floats, stable: NDArray[np.bool_], neighbours: int
) -> tuple[Indices, Floats]:
    """Equation 6: each group's strongest stable edges [2, e], and their affinities [e]."""
    edges = np.concatenate([pairs[:, stable], pairs[::-1, stable]], axis=1)
    affinities = np.tile(means[stable], 2)
    # Positive floats are ordered as their bits are, so one integer sorts by group, then strength.
    order = np.argsort((edges[0] << 32) - affinities.view(np.int32), kind="stable")
    rows = edges[0, order]
    starts = np.concatenate([[0], np.cumsum(np.bincount(rows))])
    kept = order[np.arange(len(rows)) - starts[rows] < neighbours]
    return edges[:, kept], affinities[kept]


def mean_spectrum(spectra: Sequence[Floats]) -> Floats:
    """Equation 8: each eigenvalue's mean over the teachers with enough groups to have it."""
    longest = max(map(len, spectra), default=0)
    means = [np.mean([s[rank] for s in spectra if len(s) > rank]) for rank in range(longest)]
    return np.array(means, np.float32)
