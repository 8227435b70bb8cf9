"""The teachers' graphs, consolidated (equations 6 to 8). Nothing here is dense in the groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedtaste.structure.calibration import Floats
from fedtaste.structure.cells import Indices

_PART = 2**17
"""Edges worked on at a time, so that the temporary arrays stay in the processor's cache."""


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


class EdgeStatistics(NamedTuple):
    """Some of the supported pairs g < h, with their mean and variance over the teachers: [e]."""

    first: NDArray[np.uint16]
    second: NDArray[np.uint16]
    means: Floats
    variances: NDArray[np.float64]


def consolidate(payloads: Sequence[Payload], neighbours: int, stable_share: float) -> Blueprint:
    """Equation 7: the mean affinities, under the confidence mask."""
    parts, limit = list(edge_statistics(payloads)), 0.0
    if parts:
        # The paper gives no ρ, and a fixed one would not carry over to other data or another τ_s.
        variances = np.concatenate([part.variances for part in parts])
        limit = float(np.quantile(variances, stable_share, method="higher", overwrite_input=True))
    edges, affinities = confident_edges(parts, limit, neighbours)
    return Blueprint(edges, affinities, mean_spectrum([payload.spectrum for payload in payloads]))


def edge_statistics(payloads: Sequence[Payload]) -> Iterator[EdgeStatistics]:
    """Of all supported pairs, in order, a part at a time."""
    # numpy sorts plain integers many times faster than it finds their order, so each affinity is
    # packed behind its two groups: 16, 16 and 32 bits.
    packed, end = np.empty(sum(len(payload.affinities) for payload in payloads), np.uint64), 0
    for payload in payloads:
        groups = payload.groups.astype(np.uint64)
        pairs = (groups[:, None] << 48 | groups << 32)[groups[:, None] < groups]
        packed[end : (end := end + len(pairs))] = pairs | _bits(payload.affinities)
    packed.sort()
    cuts = np.searchsorted(packed, packed[_PART::_PART] >> 32 << 32)  # never within one pair
    for part in filter(len, np.split(packed, cuts)):
        values, keys = part.astype(np.uint32).view(np.float32), (part >> 32).astype(np.uint32)
        starts = np.flatnonzero(np.diff(keys, prepend=np.uint32(0)))  # no key is 0, since g < h
        support = np.diff(starts, append=len(keys))
        means = np.add.reduceat(values, starts, dtype=np.float64) / support
        variances = np.add.reduceat((values - np.repeat(means, support)) ** 2, starts) / support
        keys = keys[starts]
        first, second = (keys >> 16).astype(np.uint16), keys.astype(np.uint16)
        yield EdgeStatistics(first, second, means.astype(np.float32), variances)


def confident_edges(
    parts: Sequence[EdgeStatistics], limit: float, neighbours: int
) -> tuple[Indices, Floats]:
    """Equation 6: each group's strongest edges [2, e] of variance up to ρ, and their means [e]."""
    kept = np.zeros(0, np.uint64)
    waiting: list[NDArray[np.integer]] = []
    for part in parts:
        stable = part.variances <= limit
        first, second = (side[stable].astype(np.uint64) for side in (part.first, part.second))
        # Positive floats are ordered as their bits are, so these sort by group, strongest first.
        weakness = (~_bits(part.means[stable])).astype(np.uint64) << 16
        waiting += [first << 48 | weakness | second, second << 48 | weakness | first]
        if sum(map(len, waiting)) > len(kept) or part is parts[-1]:
            packed, waiting = np.concatenate([kept, *waiting]), []
            packed.sort()
            # An edge is among its group's first few unless the one that many before is of it too.
            rows = (packed >> 48).astype(np.uint16)
            leading = rows[neighbours:] != rows[:-neighbours]
            kept = np.concatenate([packed[:neighbours], packed[neighbours:][leading]])
    edges = np.stack([kept >> 48, kept & 0xFFFF]).astype(np.int64)
    return edges, (~(kept >> 16).astype(np.uint32)).view(np.float32)


def _bits(affinities: Floats) -> NDArray[np.uint32]:
    return affinities.astype(np.float32, copy=False).view(np.uint32)


def mean_spectrum(spectra: Sequence[Floats]) -> Floats:
    """Equation 8: each eigenvalue's mean over the teachers with enough groups to have it."""
    longest = max(map(len, spectra), default=0)
    means = [np.mean([s[rank] for s in spectra if len(s) > rank]) for rank in range(longest)]
    return np.array(means, np.float32)
