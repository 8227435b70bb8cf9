"""Blueprint consolidation

Of 10,000 groups, each teacher holds 500 at random and sends the affinity of every pair of them. The
dense rival adds them into 10,000 × 10,000 numpy arrays, and must find the same edges. Each runs in
a process of its own, whose resident peak includes the payloads. Ours is short, and so is the
fastest of three.
"""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from rows import Row, at_least, at_most, in_fresh_process, peak_mb, report

from fedtaste.settings import Settings
from fedtaste.structure.blueprint import Payload, consolidate

GROUPS, HELD, TEACHERS = 10_000, 500, 100
MAX_MB, MAX_GROWTH = 2000, 15


def sparse(payloads: list[Payload], neighbours: int, stable_share: float) -> np.ndarray:
    return consolidate(payloads, neighbours, stable_share).affinities


def dense(payloads: list[Payload], neighbours: int, stable_share: float) -> np.ndarray:
    support, sums, squares = np.zeros((3, GROUPS, GROUPS))
    for payload in payloads:
        cells = tuple(payload.groups[side] for side in np.triu_indices(HELD, 1))
        support[cells] += 1
        sums[cells] += payload.affinities
        squares[cells] += payload.affinities.astype(float) ** 2
    supported = support > 0
    support[~supported] = 1
    sums /= support
    squares /= support
    squares -= sums**2
    limit = np.quantile(squares[supported], stable_share, method="higher")
    means = np.where(squares <= limit, sums.astype(np.float32), 0)
    means = means + means.T
    strongest = np.partition(means, -neighbours, axis=1)[:, -neighbours:]
    return strongest[strongest > 0]


def trial(way: str, teachers: int) -> tuple[float, float, float]:
    """Seconds, MB, and the sum of the kept affinities."""
    random, settings = np.random.default_rng(0), Settings()
    payloads = [
        Payload(
            np.sort(random.choice(GROUPS, HELD, replace=False)),
            1 + random.random(HELD * (HELD - 1) // 2, np.float32),
            np.ones(settings.eigenvalues, np.float32),
        )
        for _ in range(teachers)
    ]
    work, began = {"sparse": sparse, "dense": dense}[way], time.perf_counter()
    kept = work(payloads, settings.neighbours, settings.stable_share)
    return time.perf_counter() - began, peak_mb(), float(kept.sum(dtype=float))


def fastest(teachers: int) -> list[float]:
    return min(in_fresh_process(trial, "sparse", teachers) for _ in range(3))


def measure(scratch: Path) -> Iterator[Row]:
    ours, our_mb, our_sum = fastest(TEACHERS)
    theirs, their_mb, their_sum = in_fresh_process(trial, "dense", TEACHERS)
    tenth, _, _ = fastest(TEACHERS // 10)
    assert abs(our_sum - their_sum) < 1e-3, "the two blueprints differ"
    path, against = f"{TEACHERS} teachers", "dense numpy"
    yield at_most(MAX_MB, our_mb, " MB", f"{path}: memory", against, f"{their_mb:,.0f} MB")
    yield at_least(None, theirs / ours, f"{path}: speed", against, f"{ours:.1f} s, {theirs:.1f} s")
    figures, against = f"{ours:.1f} s, {tenth:.2f} s", f"{TEACHERS // 10} teachers"
    yield at_most(MAX_GROWTH, ours / tenth, "×", f"{path}: time", against, figures)


if __name__ == "__main__":
    report(measure)
