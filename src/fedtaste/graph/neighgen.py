"""NeighGen, the missing-neighbour generator of FedSage+, and its losses.

A generated feature vector is a mixture of learned prototypes, one for each class. The mixing
weights are its *code*. Losses and mending work on codes, so only the relay forms the vectors.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss, softplus

from fedtaste.graph.sage import Parts
from fedtaste.graph.sparse import Sparse

PROTOTYPE_UNIT = 0.03
"""Adam moves all weights about equally far, and features are far smaller than the other weights."""


def prototypes(weights: Parts) -> Tensor:
    """[classes, columns]"""
    return PROTOTYPE_UNIT * weights["prototypes"]


def missing_degrees(weights: Parts, embeddings: Tensor) -> Tensor:
    """Equation 3, dGen: ñ_v = σ(θ_d · z_v). [nodes, width] to [nodes]."""
    return softplus(embeddings @ weights["degree"] + weights["degree_bias"])[:, 0]


def neighbour_codes(weights: Parts, embeddings: Tensor, random: np.random.Generator) -> Tensor:
    """Equation 4, fGen: σ(θ_f · (z_v + N(0, 1))). [..., width] to [..., classes]."""
    noise = torch.as_tensor(random.standard_normal(tuple(embeddings.shape), np.float32))
    return ((embeddings + noise) @ weights["code"]).softmax(dim=-1)


def degree_loss(predicted: Tensor, missing: Tensor) -> Tensor:
    """Equation 5, L^d: the mean smooth L1 distance between two [nodes] counts."""
    return smooth_l1_loss(predicted, missing.float())


def reconstruction_loss(
    codes: Tensor, prototypes: Tensor, targets: Sparse, hidden: Tensor
) -> Tensor:
    """Equation 6, the owner's own term: Σ_v Σ_p min_u ‖x̃_v^p - x_u‖², over the number of x̃.

    A node generates as many neighbours as it has lost.

    Args:
        codes: [nodes, slots, classes].
        prototypes: [classes, columns].
        targets: [nodes * slots, columns], the features x_u in the order of ``hidden``.
        hidden: [nodes, slots], whether a slot holds a hidden neighbour.
    """
    lengths = torch.as_tensor(targets.matrix.power(2).sum(axis=1)).view(len(codes), 1, -1)
    products = (targets @ prototypes.T).view_as(codes)
    own_lengths = (codes @ (prototypes @ prototypes.T) * codes).sum(dim=2, keepdim=True)
    distances = own_lengths - 2 * codes @ products.mT + lengths  # [nodes, generated, hidden]
    nearest = distances.masked_fill(~hidden[:, None, :], torch.inf).amin(dim=2)
    return nearest[hidden].mean()


def peer_loss(generated: Tensor, target: Tensor, peers: int) -> Tensor:
    """Equation 6, the peers' term, up to a constant. Both are [points, columns]."""
    return peers * (generated - target).square().sum(dim=1).mean()
