"""The losses (equations 10 and 12 to 14, and ours). A degenerate batch gives zero, never NaN."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fedtaste.structure.calibration import SHARPNESS


def contrast(logits: Tensor, positives: Tensor) -> Tensor:
    """The mean negative log-probability of each row's ``positives``, over rows that have any."""
    counts = positives.sum(1)
    losses = -logits.log_softmax(1).where(positives, 0).sum(1) / counts.clamp_min(1)
    return losses.sum() / counts.count_nonzero().clamp_min(1)


def pair_loss(images: Tensor, texts: Tensor, matches: Tensor) -> Tensor:
    """Symmetric InfoNCE of images [i, d] and texts [t, d], given which ``matches`` [i, t]."""
    logits = SHARPNESS * images @ texts.T
    return (contrast(logits, matches) + contrast(logits.T, matches.T)) / 2


def task_loss(features: Tensor, groups: Tensor, temperature: float) -> Tensor:
    """Equation 10: contrast within ``features`` [n, d], where one's group [n] are the positives."""
    itself = torch.eye(len(features), dtype=torch.bool, device=features.device)
    logits = (features @ features.T / temperature).masked_fill(itself, -1e4)
    return contrast(logits, (groups[:, None] == groups) & ~itself)


def topology_loss(affinities: Tensor, blueprint: Tensor) -> Tensor:
    """Equation 12, over the batch's groups: both are [g, g], and a masked edge is zero."""
    mask = blueprint > 0
    return ((affinities - blueprint) * mask).square().sum() / mask.sum().clamp_min(1)


def spectral_loss(spectrum: Tensor, target: Tensor) -> Tensor:
    """Equation 13, over as many eigenvalues as both have."""
    count = min(len(spectrum), len(target))
    return (spectrum[:count] - target[:count]).square().sum()


def norm_loss(prompts: Tensor) -> Tensor:
    """Equation 14: the squared Frobenius norm of all layers' prompts."""
    return prompts.square().sum()


def anchor_loss(features: Tensor, anchors: Tensor, matches: Tensor) -> Tensor:
    """Classifies ``features`` [n, d] among ``anchors`` [g, d], given which ``matches`` [n, g]."""
    return contrast(SHARPNESS * features @ normalize(anchors, dim=1).T, matches)


def squared_distance(features: Tensor, targets: Tensor) -> Tensor:
    """The mean over the rows of ``features`` and their ``targets``, both [n, d]."""
    return (features - targets).square().sum() / max(len(features), 1)
