"""The teachers' graphs, consolidated (equations 6 to 8). Nothing here is dense in the groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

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
    # numpy sorts plain integers many times faster than it finds their order, so each affinity is
    # packed behind its two groups: 16, 16 and 32 bits.
    parts: list[NDArray[Any]] = [np.zeros(0, np.uint64)]
    for payload in payloads:
        groups = payload.groups.astype(np.uint64)
        first, second = np.triu_indices(len(groups), 1)
        parts.append(groups[first] << 48 | groups[second] << 32 | _bits(payload.affinities))
    packed = np.concatenate(parts)
    del parts
    packed.sort()
    values, keys = packed.astype(np.uint32).view(np.float32), (packed >> 32).astype(np.uint32)
    del packed
    starts = np.flatnonzero(np.diff(keys, prepend=np.uint32(0)))  # no key is 0, since g < h
    support = np.diff(starts, append=len(keys))
    means = np.add.reduceat(values, starts, dtype=np.float64) / support
    variances = np.add.reduceat((values - np.repeat(means, support)) ** 2, starts) / support
    keys = keys[starts]
    return (
        np.stack([keys >> 16, keys & 0xFFFF], dtype=np.int64),
        means.astype(np.float32),
        variances,
    )


def confident_edges(
    pairs: Indices, means: Floats, stable: NDArray[np.bool_], neighbours: int
) -> tuple[Indices, Floats]:
    """Equation 6: each group's strongest stable edges [2, e], and their affinities [e]."""
    first, second = pairs[:, stable].view(np.uint64)
    # Positive floats are ordered as their bits are, so these sort by group, then strongest first.
    weakness = (~_bits(means[stable])).astype(np.uint64) << 16
    packed = np.concatenate([first << 48 | weakness | second, second << 48 | weakness | first])
    packed.sort()
    # An edge is among its group's first few unless the one that many places before is of it too.
    rows = (packed >> 48).astype(np.uint16)
    kept = np.concatenate(
        [packed[:neighbours], packed[neighbours:][rows[neighbours:] != rows[:-neighbours]]]
    )
    edges = np.stack([kept >> 48, kept & 0xFFFF]).astype(np.int64)
    return edges, (~(kept >> 16).astype(np.uint32)).view(np.float32)


def _bits(affinities: Floats) -> NDArray[np.uint32]:
    return affinities.astype(np.float32, copy=False).view(np.uint32)


def mean_spectrum(spectra: Sequence[Floats]) -> Floats:
    """Equation 8: each eigenvalue's mean over the teachers with enough groups to have it."""
    longest = max(map(len, spectra), default=0)
    means = [np.mean([s[rank] for s in spectra if len(s) > rank]) for rank in range(longest)]
    return np.array(means, np.float32)
