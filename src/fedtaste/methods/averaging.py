"""Combining the nodes' updates so that no single node decides the result."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Rule = Literal["mean", "trimmed-mean", "median"]

MAX_WEIGHT_RATIO = 4.0
TRIMMED_SHARE = 0.2


def lower_median(values: Sequence[float]) -> float:
    """A median that one of two values cannot raise."""
    return sorted(values)[(len(values) - 1) // 2]


def bounded_counts(counts: Sequence[float]) -> NDArray[np.float64]:
    """Claimed sample counts, each held between 1 and a few times the typical one."""
    ceiling = MAX_WEIGHT_RATIO * max(lower_median(counts), 1)
    return np.clip(np.asarray(counts, dtype=np.float64), 1, ceiling)


def bounded_norm(update: NDArray[np.float32], limit: float) -> NDArray[np.float32]:
    """The update, shortened to ``limit`` if it is longer."""
    norm = float(np.linalg.norm(update))
    return update if norm <= limit else update * np.float32(limit / norm)


def combine(
    updates: Sequence[NDArray[np.float32]], weights: Sequence[float], rule: Rule = "mean"
) -> NDArray[np.float32]:
    """One update from several of the same shape. The robust rules ignore the weights."""
    if rule == "mean":
        total, whole = np.zeros_like(updates[0]), sum(weights)
        for update, weight in zip(updates, weights, strict=True):
            total += np.float32(weight / whole) * update
        return total
    count = len(updates)
    most = (count - 1) // 2
    trim = most if rule == "median" else min(most, max(1, int(TRIMMED_SHARE * count)))
    middle: NDArray[np.float32] = np.sort(updates, axis=0)[trim : count - trim].mean(axis=0)
    return middle
