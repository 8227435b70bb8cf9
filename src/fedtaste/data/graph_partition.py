"""Cutting one graph between owners, to simulate a federation."""

from typing import Literal

import networkx as nx
import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from fedtaste.data.graph import Graph, Indices
from fedtaste.data.graph_archive import write_graph
from fedtaste.errors import FedTasteError
from fedtaste.seeds import derive_seed, random_for

__all__ = ["partition_graph", "write_graph"]


def partition_graph(
    graph: Graph, *, owners: int, partition: Literal["louvain", "random"], seed: int
) -> dict[str, Graph]:
    """The parts ``owner-00``, ``owner-01``, ... and ``test``, which is the whole graph.

    All of them share one split into training, validation and test nodes.
    """
    if owners > len(graph):
        raise FedTasteError(
            f"A graph of {len(graph)} nodes cannot be cut between {owners} owners. Lower --owners."
        )
    graph = graph.with_splits(seed)
    if partition == "louvain" and owners > 1:
        owner_of = _deal_communities(graph.links, owners, seed)
    else:
        owner_of = random_for(seed, "partition").permutation(len(graph)) % owners
    parts = {
        f"owner-{owner:02d}": graph.part(np.flatnonzero(owner_of == owner))
        for owner in range(owners)
    }
    return {**parts, "test": graph}


def _deal_communities(links: csr_array, owners: int, seed: int) -> Indices:
    """Deal Louvain communities, largest first, each to the owner that has the fewest nodes.

    What would take that owner past its fair share is cut off and dealt to the next.
    """
    communities = nx.community.louvain_communities(
        nx.from_scipy_sparse_array(links), seed=derive_seed(seed, "louvain")
    )
    fair_share = links.shape[0] // owners
    owner_of, sizes = np.zeros(links.shape[0], np.int64), np.zeros(owners, np.int64)
    for community in sorted(communities, key=lambda nodes: (-len(nodes), min(nodes))):
        nodes = np.array(sorted(community))
        if len(nodes) > fair_share - sizes.min():  # breadth first, so that the pieces hang together
            nodes = nodes[reverse_cuthill_mckee(links[nodes][:, nodes], symmetric_mode=True)]
        while len(nodes):
            smallest = sizes.argmin()
            piece, nodes = np.split(nodes, [max(1, fair_share - sizes[smallest])])
            owner_of[piece] = smallest
            sizes[smallest] += len(piece)
    return owner_of
