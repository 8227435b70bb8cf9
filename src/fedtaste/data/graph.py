"""The one record type that every graph reader yields."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, get_args

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from fedtaste.data.sample import Split
from fedtaste.data.text_files import clean_label
from fedtaste.seeds import derive_seed

SPLITS: tuple[Split, ...] = get_args(Split)
UNKNOWN = -1
"""Stands for a label or a split that the data does not give."""
SPLIT_BOUNDS = (0.6, 0.8)
MAX_VALUE = 1e15

Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Graph:
    """An undirected graph, or one owner's part of it."""

    ids: Sequence[str]
    columns: Sequence[str]
    classes: Sequence[str]
    features: csr_array
    """[nodes, columns], float32."""
    labels: Indices
    """[nodes], indices into ``classes``."""
    splits: Indices
    """[nodes], indices into ``SPLITS``."""
    links: csr_array
    """[nodes, nodes]: symmetric, of ones, without loops."""
    dangling: csr_array
    """[nodes, outside nodes]: the edges to nodes that are held elsewhere."""
    notes: Sequence[str] = ()
    """What the reader left out."""

    def __len__(self) -> int:
        return len(self.ids)

    def with_splits(self, seed: int) -> Self:
        """Split 60/20/20 where the data does not say.

        A node's split follows from its id, so sites that hold the same node agree on it.
        """
        open_ = np.flatnonzero(self.splits == UNKNOWN)
        draws = [derive_seed(seed, "split", self.ids[node]) / 2**63 for node in open_.tolist()]
        splits = self.splits.copy()
        splits[open_] = np.digitize(draws, SPLIT_BOUNDS)
        return replace(self, splits=splits)

    def labelled(self, split: Split) -> Indices:
        """The nodes of a split that have a label."""
        return np.flatnonzero((self.splits == SPLITS.index(split)) & (self.labels != UNKNOWN))

    def training_labels(self) -> Indices:
        """[nodes]: the only labels that training may see, with UNKNOWN for the others."""
        return np.where(self.splits == SPLITS.index("train"), self.labels, UNKNOWN)

    def part(self, nodes: Indices) -> Self:
        """What an owner of these nodes knows: edges that leave them dangle."""
        rows = self.links[nodes].tocoo()
        position = len(nodes) + np.arange(len(self))
        position[nodes] = np.arange(len(nodes))
        known = self.dangling[nodes].tocoo()
        links, dangling = link_matrices(
            len(nodes),
            np.concatenate([rows.row, known.row]),
            np.concatenate([position[rows.col], len(nodes) + len(self) + known.col]),
        )
        return replace(
            self,
            ids=[self.ids[node] for node in nodes.tolist()],
            features=self.features[nodes],
            labels=self.labels[nodes],
            splits=self.splits[nodes],
            links=links,
            dangling=dangling,
            notes=(),
        )

    def counts(self) -> dict[str, int]:
        given = self.labels[self.labels != UNKNOWN]
        return {
            "nodes": len(self),
            "edges": self.links.nnz // 2,
            "dangling_edges": self.dangling.nnz,
            "features": len(self.columns),
            "labelled": len(given),
            "labels": len(np.unique(given)),
        }

    def summary_lines(self) -> list[str]:
        counts = self.counts()
        return [
            "{nodes:,} nodes with {features:,} features".format_map(counts),
            "{edges:,} edges, and {dangling_edges:,} to nodes held elsewhere".format_map(counts),
            "{labelled:,} labelled nodes in {labels:,} classes".format_map(counts),
            *self.notes,
        ]


def link_matrices(
    nodes: int, sources: NDArray[Any], targets: NDArray[Any]
) -> tuple[csr_array, csr_array]:
    """A graph's ``links`` and ``dangling``. Numbers from ``nodes`` on are nodes held elsewhere.

    Direction, repeats, loops and edges between two outside nodes are dropped.
    """
    low, high = np.minimum(sources, targets), np.maximum(sources, targets)
    inner, leaving = (low < high) & (high < nodes), (low < nodes) & (high >= nodes)
    outside, ends = np.unique(high[leaving], return_inverse=True)
    upper = _ones(low[inner], high[inner], (nodes, nodes))
    return csr_array(upper + upper.T), _ones(low[leaving], ends, (nodes, len(outside)))


def _ones(rows: NDArray[Any], columns: NDArray[Any], shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(rows), bool), (rows, columns)), shape).astype(np.float32)


def numbered_columns(count: int) -> list[str]:
    """Names for nameless columns. They match only those of data with the same width."""
    return [f"{number} of {count}" for number in range(1, count + 1)]


def column_name(name: str) -> str:
    """The spelling by which owners match a feature column."""
    return " ".join(name.casefold().replace("_", " ").split())


def index_labels(names: Sequence[str]) -> tuple[list[str], Indices]:
    """The classes among these labels, and each label's place in them."""
    cleaned = list(map(clean_label, names))
    classes = sorted(set(filter(None, cleaned)))
    place: dict[str | None, int] = {name: index for index, name in enumerate(classes)}
    return classes, np.array([place.get(name, UNKNOWN) for name in cleaned], np.int64)
