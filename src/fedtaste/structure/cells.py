"""The privacy floor. A node cuts its data once into disjoint *cells* of similar samples.

Every mean that leaves the node is over whole cells, and the cells never change. So no sum or
difference of releases, in one round or across rounds, is about less than a cell.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedtaste.structure.calibration import Floats

Indices = NDArray[np.int64]
UNKNOWN = -1
"""In place of a label or a group."""

_EXCHANGES = 15
_BLOCK = 2048
"""Rows that are compared with each other. It keeps time linear in the number of rows."""


@dataclass(frozen=True)
class Cells:
    rows: Indices
    """[cells, min_group]."""
    labels: Indices
    """The label that all of a cell's rows have, or UNKNOWN: [cells]."""


def cut_cells(features: Floats, items: Indices, labels: Indices, min_group: int) -> Cells:
    """Cells of ``min_group`` rows that differ both in content and in item.

    A mean of copies would be one sample's embedding, and a mean of one photo's captions would
    describe that photo. Rows that fit in no cell are in no release.

    Args:
        features: frozen unit embeddings [rows, d]. Equal contents have equal features.
        items: the sample that each row belongs to, [rows].
        labels: [rows]. Cells keep within a label as long as it has enough rows.
    """
    distinct = _one_copy_each(features, items)
    distinct = distinct[np.argsort(labels[distinct], kind="stable")]
    values, starts = np.unique(labels[distinct], return_index=True)
    cells: list[list[int]] = []
    cell_labels: list[int] = []
    for label, rows in zip(values, np.split(distinct, starts[1:]), strict=False):
        if label != UNKNOWN:
            found = _cut(features, items, rows, min_group)
            cells += found
            cell_labels += [label] * len(found)
    left_over = np.setdiff1d(distinct, np.array(cells, np.int64))
    cells += _cut(features, items, left_over, min_group)
    cell_labels += [UNKNOWN] * (len(cells) - len(cell_labels))
    return Cells(np.array(cells, np.int64).reshape(-1, min_group), np.array(cell_labels, np.int64))


def _one_copy_each(features: Floats, items: Indices) -> Indices:
    """A row for each content, spread over as many items as the copies allow."""
    copies: dict[bytes, list[int]] = {}
    for row, feature in enumerate(features):
        copies.setdefault(feature.tobytes(), []).append(row)
    taken: Counter[int] = Counter()
    chosen = []
    for rows in copies.values():
        chosen.append(min(rows, key=lambda row: taken[int(items[row])]))
        taken[int(items[chosen[-1]])] += 1
    return np.array(chosen, np.int64)


def _cut(features: Floats, items: Indices, rows: Indices, size: int) -> list[list[int]]:
    """Each row, the most unusual first, takes its nearest free neighbours."""
    if len(rows) < size:
        return []
    points = features[rows]
    if len(rows) > max(_BLOCK, 4 * size):
        one_end = points[np.argmin(points @ points.mean(axis=0))]
        other_end = points[np.argmin(points @ one_end)]
        halves = np.array_split(rows[np.argsort(points @ (one_end - other_end), kind="stable")], 2)
        return [cell for half in halves for cell in _cut(features, items, half, size)]
    similarity = points @ points.T
    free = np.ones(len(rows), bool)
    cells = []
    for seed in np.argsort(similarity.mean(axis=1), kind="stable"):
        if not free[seed]:
            continue
        nearest = np.flatnonzero(free)[np.argsort(-similarity[seed, free], kind="stable")]
        by_item: dict[int, int] = {}
        for candidate in nearest:
            by_item.setdefault(items[rows[candidate]], candidate)
            if len(by_item) == size:
                break
        else:
            break
        chosen = list(by_item.values())
        free[chosen] = False
        cells.append(chosen)
    tightened: list[list[int]] = rows[
        _tightened(np.array(cells, np.int64).reshape(-1, size), similarity, items[rows])
    ].tolist()
    return tightened


def _tightened(cells: Indices, similarity: Floats, items: Indices) -> Indices:
    """The last cells get what is left, so all give up one member at a time to be dealt anew."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and only nodes need it

    size = cells.shape[1]
    turns = np.random.default_rng(0)
    for _ in range(_EXCHANGES if len(cells) > 1 and size > 1 else 0):
        cells = turns.permuted(cells, axis=1)
        given, kept = cells[:, 0], cells[:, 1:]
        fit = similarity[:, given][kept].sum(axis=1)  # [cells, given]
        fit[(items[kept][:, :, None] == items[given]).any(axis=1)] = -np.inf
        cells[:, 0] = given[linear_sum_assignment(fit, maximize=True)[1]]
    return cells
