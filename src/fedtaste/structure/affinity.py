"""A node's graph over its groups (equations 1 to 5 and 11). Students differentiate through it."""

import torch
from torch import Tensor
from torch.nn.functional import normalize


def prototypes(features: Tensor, members: Tensor) -> Tensor:
    """Equations 1 and 11: the means [g, d] of ``features`` [n, d] by ``members`` [g, n]."""
    weights = members.to(features.dtype)
    return weights @ features / weights.sum(1, keepdim=True)


def joint_anchors(image_prototypes: Tensor, text_prototypes: Tensor) -> Tensor:
    """Equation 2: both modalities' prototypes [g, d], fused into unit vectors [g, d]."""
    return normalize(image_prototypes + text_prototypes, dim=1)


def affinity(anchors: Tensor, temperature: float) -> Tensor:
    """Equation 3: the affinities [g, g] between ``anchors`` [g, d], with a zero diagonal."""
    apart = 1 - torch.eye(len(anchors), device=anchors.device)
    return torch.exp(anchors @ anchors.T / temperature) * apart


def laplacian(affinities: Tensor) -> Tensor:
    """Equation 4: the symmetric normalised Laplacian [g, g]."""
    scale = affinities.sum(1).clamp_min(1e-12).rsqrt()  # an isolated group has degree zero
    return torch.eye(len(scale), device=scale.device) - scale[:, None] * affinities * scale


def spectrum(affinities: Tensor, count: int) -> Tensor:
    """Equation 5: the ``count`` smallest non-trivial eigenvalues, or as many as there are.

    Without eigenvectors in the result, the gradient stays finite where eigenvalues repeat.
    The solver would raise on the NaN of diverged training, which should cost only that reply.
    """
    values: Tensor = torch.linalg.eigvalsh(laplacian(affinities).double().nan_to_num())
    return values[1 : count + 1].to(affinities.dtype)
