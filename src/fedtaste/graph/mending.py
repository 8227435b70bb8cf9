"""Adding generated neighbours to an owner's subgraph.

The paper hangs ñ_v generated leaves on each node. An owner that lists dangling edges knows more:
how many neighbours each node misses, and which of its nodes miss the same one. Such an outside node
is generated once and linked to all of them, which restores the paths of two steps through it.
"""

import numpy as np
from scipy.sparse import block_array, csr_array, eye_array, hstack, vstack

from fedtaste.data.graph import Graph, Indices
from fedtaste.graph.impairment import MAX_NEIGHBOURS
from fedtaste.graph.sage import View
from fedtaste.graph.sparse import row_means
from fedtaste.graph.weights import Floats

LEAF_WEIGHT = 0.25
"""Of all of a node's leaves together, beside 1 for a real neighbour: they know no more than it."""
GENERATED_WEIGHT = 0.5


def missing_links(graph: Graph, predicted_degrees: Floats) -> csr_array:
    """[nodes, generated nodes]: the weight of each edge that mending adds."""
    shared = graph.dangling.sum(axis=0) > 1
    known = graph.dangling @ ~shared
    counts = np.rint(known if graph.dangling.nnz else predicted_degrees).clip(0, MAX_NEIGHBOURS)
    stems: Indices = np.repeat(np.arange(len(graph)), counts.astype(np.int64))
    leaves = csr_array(
        (LEAF_WEIGHT / counts[stems], (stems, np.arange(len(stems)))), (len(graph), len(stems))
    )
    return csr_array(hstack([graph.dangling[:, shared], leaves]), dtype=np.float32)


def mend(graph: Graph, added: csr_array, codes: Floats, prototypes: Floats) -> View:
    """The subgraph with the generated nodes after the real ones.

    A generated node's features are the mean of its real neighbours' plus a part of fGen's output,
    which alone would tell its class and nothing finer.

    Args:
        added: [nodes, generated nodes], from ``missing_links``.
        codes: [generated nodes, classes].
        prototypes: [classes, columns].
    """
    back = csr_array(added.T > 0, dtype=np.float32)
    blend = block_array(
        [[eye_array(len(graph)), None], [row_means(back), csr_array(GENERATED_WEIGHT * codes)]]
    )
    links = block_array([[graph.links, added], [back, None]], format="csr")
    return View.of(vstack([graph.features, csr_array(prototypes)], format="csr"), links, blend)
