"""GraphSAGE with the mean aggregator (Hamilton, Ying and Leskovec 2017).

Features are projected before they are aggregated, so nothing has the shape [edges, columns] or,
when the features are sparse, [nodes, columns].
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array, eye_array
from torch import Tensor

from fedtaste.data.graph import Indices
from fedtaste.graph.sparse import Sparse, row_means, used_columns
from fedtaste.graph.weights import Floats, Layout, unpack

Parts = Mapping[str, Tensor]


@dataclass(frozen=True)
class View:
    """A graph as GraphSAGE sees it."""

    rows: Sparse
    """[rows, columns]"""
    blend: Sparse | None
    """[nodes, rows]: the nodes' features are ``blend @ rows``. None where they are the rows."""
    mean: Sparse
    """[nodes, nodes]: takes the mean over a node and its neighbours."""

    @classmethod
    def of(cls, rows: csr_array, links: csr_array, blend: csr_array | None = None) -> Self:
        # With the loop, a node that has lost all its edges still trains the neighbours' weights.
        mean = row_means(links + eye_array(links.shape[0], dtype=np.float32))
        return cls(Sparse(rows), None if blend is None else Sparse(blend), Sparse(mean))

    def around(self, nodes: Indices) -> tuple[Self, Indices]:
        """The part that decides the outputs of ``nodes``, and their places in it."""
        mean = self.mean.matrix
        kept = used = used_columns(mean[used_columns(mean[nodes])])
        blend = None
        if self.blend is not None:
            blended = self.blend.matrix[kept]
            used = used_columns(blended)
            blend = Sparse(blended[:, used])
        part = type(self)(Sparse(self.rows.matrix[used]), blend, Sparse(mean[kept][:, kept]))
        return part, np.searchsorted(kept, nodes)


def graph_sage(
    weights: Parts, view: View, dropout: Callable[[Tensor], Tensor] = lambda hidden: hidden
) -> Tensor:
    """Equation 2, twice: h_v ← W_own h_v + W_neighbours mean(h_u). Returns [nodes, outputs]."""

    def aggregate(projected: Tensor, bias: Tensor) -> Tensor:
        own, neighbours = projected.chunk(2, dim=1)
        return own + view.mean @ neighbours + bias

    projected = view.rows @ weights["first"]
    if view.blend is not None:
        projected = view.blend @ projected
    hidden = dropout(aggregate(projected, weights["first_bias"]).relu())
    return aggregate(hidden @ weights["second"], weights["second_bias"])


def dropping(share: float, random: np.random.Generator) -> Callable[[Tensor], Tensor]:
    """Dropout that leaves torch's global random state alone."""

    def drop(hidden: Tensor) -> Tensor:
        kept = random.random(tuple(hidden.shape), np.float32) >= share
        return hidden * torch.as_tensor(kept * np.float32(1 / (1 - share)))

    return drop


def as_parts(weights: Floats, layout: Layout) -> Parts:
    return {name: torch.tensor(part) for name, part in unpack(weights, layout).items()}


def differentiate(
    loss_of: Callable[[Parts], Tensor], weights: Floats, layout: Layout
) -> tuple[float, Floats]:
    """A loss at these weights, and its gradient as one vector."""
    parts = as_parts(weights, layout)
    leaves = [part.requires_grad_() for part in parts.values()]
    loss = loss_of(parts)
    gradients = torch.autograd.grad(loss, leaves, materialize_grads=True)
    return loss.item(), torch.cat([gradient.ravel() for gradient in gradients]).numpy(force=True)


def draw_batch(nodes: Indices, size: int, random: np.random.Generator) -> Indices:
    """All the nodes, or ``size`` of them."""
    return nodes if len(nodes) <= size else np.sort(random.choice(nodes, size, replace=False))
