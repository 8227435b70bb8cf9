"""Hiding some of an owner's nodes, so that NeighGen has missing neighbours to learn from."""

from dataclasses import dataclass

import numpy as np

from fedtaste.data.graph import UNKNOWN, Graph, Indices
from fedtaste.graph.sage import View, draw_batch

MAX_NEIGHBOURS = 5
"""The most neighbours that are generated for a node, as in the paper."""
USUAL_HIDDEN_SHARE = 0.15
HIDDEN_SHARE_RANGE = (0.05, 0.5)


@dataclass(frozen=True)
class Impaired:
    """What is left of a graph, and a batch of its nodes with their hidden neighbours."""

    view: View
    places: Indices
    """[batch]: the batch's nodes in the view."""
    nodes: Indices
    """[batch]: the same nodes in the whole subgraph."""
    hidden: Indices
    """[batch, MAX_NEIGHBOURS]: hidden neighbours in the whole subgraph, padded with UNKNOWN."""


def choose_hidden_share(graph: Graph) -> float:
    """h: the share of its neighbours that the owner knows to be missing.

    Hiding a share of the nodes takes the same share of each node's neighbours. Beyond a half, fewer
    edges would join a hidden node to a kept one, and those are what NeighGen learns from.
    """
    if not graph.dangling.nnz:
        return USUAL_HIDDEN_SHARE
    missing = graph.dangling.nnz / (graph.dangling.nnz + graph.links.nnz)
    return float(np.clip(missing, *HIDDEN_SHARE_RANGE))


def impair(graph: Graph, share: float, batch_nodes: int, random: np.random.Generator) -> Impaired:
    order = random.permutation(len(graph))
    count = min(round(share * len(graph)), len(graph) - 1)
    hidden, kept = order[:count], np.sort(order[count:])
    view = View.of(graph.features[kept], graph.links[kept][:, kept])
    places = draw_batch(np.arange(len(kept)), batch_nodes, random)
    nodes = kept[places]
    if len(places) < len(kept):
        view, places = view.around(places)
    lost = graph.links[nodes][:, hidden].sorted_indices()
    rows = np.repeat(np.arange(len(nodes)), np.diff(lost.indptr))
    ranks = np.arange(lost.nnz) - lost.indptr[rows]
    fits = ranks < MAX_NEIGHBOURS
    table = np.full((len(nodes), MAX_NEIGHBOURS), UNKNOWN)
    table[rows[fits], ranks[fits]] = hidden[lost.indices[fits]]
    return Impaired(view, places, nodes, table)
