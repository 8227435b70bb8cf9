"""The cross-subgraph term of equation 6, relayed as features instead of as a generator.

By the chain rule, the gradient with respect to the generated features is all that their owner
needs. It also gives away the point that it was measured to, so peers measure to group means.
"""

from typing import TYPE_CHECKING

import numpy as np

from fedtaste.graph.weights import Floats
from fedtaste.wire import tensors
from fedtaste.wire.v1.graph_pb2 import RelayRequest, RelayResponse

if TYPE_CHECKING:
    from scipy.sparse import csr_array

POINTS = 16
"""The most generated features in one owner's request."""
MAX_PEERS = 16
"""The most peers that answer one request, so that traffic grows linearly with the owners."""
MAX_COORDINATE = 100
BLOCK = 4096


def read_request(request: RelayRequest, most_points: int, columns: int) -> Floats:
    shape: tensors.Shape = [range(1, most_points + 1), columns]
    return tensors.decode(request.generated, shape, "the generated features", MAX_COORDINATE)


def read_response(response: RelayResponse, shape: tuple[int, ...], peers: int = 1) -> Floats:
    """The gradient of one peer, or the sum of several."""
    limit = 4 * MAX_COORDINATE * peers
    return tensors.decode(response.gradient, shape, "the relayed gradient", limit)


def nearest_gradient(generated: Floats, means: "csr_array") -> Floats:
    """Equation 6, one peer: the gradient of min_u ‖x̃ - x_u‖² for each x̃.

    Args:
        generated: [points, columns].
        means: [groups, columns], the peer's x_u.
    """
    columns = np.ascontiguousarray(generated.T)
    best, nearest = np.full(len(generated), np.inf), np.zeros(len(generated), np.int64)
    for start in range(0, means.shape[0], BLOCK):
        block = means[start : start + BLOCK]
        excess = block.power(2).sum(axis=1)[:, None] - 2 * (block @ columns)  # less ‖x̃‖²
        closer = excess.min(axis=0) < best
        nearest[closer] = start + excess.argmin(axis=0)[closer]
        best = np.minimum(best, excess.min(axis=0))
    gradient: Floats = 2 * (generated - means[nearest].toarray())
    return gradient


def mean_target(generated: Floats, summed_gradient: Floats, peers: int) -> Floats:
    """The mean t of the peers' nearest points, [points, columns].

    ``peers * ‖x̃ - t‖²`` has the relayed gradient. Unlike that gradient, it stays right while
    the owner takes further steps, for as long as the same points are nearest.
    """
    return generated - summed_gradient / np.float32(2 * peers)
