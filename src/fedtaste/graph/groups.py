"""The fixed groups of nodes behind every feature vector that leaves an owner.

Groups are formed once, before any task arrives, and do not overlap. So no difference of two
released means isolates a node.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from fedtaste.data.graph import Graph, Indices
from fedtaste.graph.sparse import row_means
from fedtaste.graph.weights import Floats
from fedtaste.seeds import random_for


@dataclass(frozen=True)
class Groups:
    group_of: Indices
    """[nodes]"""
    mean: csr_array
    """[groups, nodes]: takes each group's mean. Nodes with equal features count once."""


def form_groups(graph: Graph, min_group: int) -> Groups | None:
    """Groups of at least ``min_group`` distinct rows, of one class where there are enough.

    Equal rows count once, or five copies would have their own row as a mean. None if the owner has
    too few rows for one group.
    """
    fingerprints = graph.features @ random_for(0, "groups").standard_normal(len(graph.columns))
    _, distinct, copy_of = np.unique(fingerprints, return_index=True, return_inverse=True)
    if len(distinct) < min_group:
        return None
    count = len(distinct) // min_group
    # Cutting the rows in order of class mixes two classes in few groups.
    order = np.argsort(graph.training_labels()[distinct], kind="stable")
    group_of = np.empty(len(distinct), np.int64)
    group_of[order] = np.arange(len(distinct)) * count // len(distinct)
    members = csr_array(
        (np.ones(len(distinct), np.float32), (group_of, distinct)), (count, len(graph))
    )
    return Groups(group_of[copy_of], row_means(members))


def column_statistics(features: csr_array, groups: Groups) -> Floats:
    """[3, columns]: the share of non-zero values, mean and deviation of the grouped rows."""
    rows = features[groups.mean.indices].astype(np.float64)
    count = rows.shape[0]
    mean = rows.sum(axis=0) / count
    variance = np.maximum(rows.power(2).sum(axis=0) / count - mean**2, 0)
    return np.array([(rows != 0).sum(axis=0) / count, mean, np.sqrt(variance)], np.float32)
