"""Hubness calibration: an item that resembles every likely query loses part of its score.

Likely queries are stood in for by a *bank*: the means of all nodes' cells. It needs no pairs, so
students add to it as much as teachers do. The idea is that of querybank normalisation
(QB-Norm), with means in place of single queries.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fedtaste.data.sample import MODALITIES, Modality

if TYPE_CHECKING:
    from fedtaste.structure.agreement import Agreement

Floats = NDArray[np.float32]
OTHER: dict[Modality, Modality] = {"image": "text", "text": "image"}

SHARPNESS = 50.0
"""The logit scale of the bank. It matches the one with which teachers train."""
_SWEEPS = 10
_DAMPING = 0.7
"""Full balancing would also even out how common each kind of query is."""
_CAP_QUANTILE = 0.9
_BLOCK = 1024


@dataclass(frozen=True)
class Calibration:
    means: Mapping[Modality, Floats]
    """The bank: [cells, d] for each modality."""
    potentials: Mapping[Modality, Floats]
    """The log-weight of each mean: [cells]."""
    strength: float
    """With zero, the bank may be empty."""
    agreement: "Agreement | None" = None

    def penalty(self, modality: Modality, embeddings: Floats) -> Floats:
        """What each of the unit ``embeddings`` [n, d] loses from every score: [n]."""
        if not self.strength:
            return np.zeros(len(embeddings), np.float32)
        bank, potentials = self.means[OTHER[modality]], self.potentials[OTHER[modality]]
        hubness = np.empty(len(embeddings), np.float32)
        for first in range(0, len(embeddings), _BLOCK):
            rows = slice(first, first + _BLOCK)
            hubness[rows] = _log_sum_exp(SHARPNESS * embeddings[rows] @ bank.T + potentials)
        return hubness * np.float32(self.strength / SHARPNESS)

    def fold(self, modality: Modality, embeddings: Floats) -> Floats:
        """Rows such that an image's times a text's is their calibrated score.

        They are [n, d + 2], followed by the label agreement's columns if there is one.
        """
        extra = [-self.penalty(modality, embeddings), np.ones(len(embeddings), np.float32)]
        columns = [embeddings, *(extra if modality == "image" else extra[::-1])]
        if self.agreement:
            columns.append(self.agreement.columns(modality, embeddings))
        return np.column_stack(columns)


def balance(
    means: Mapping[Modality, Floats], familiar: Mapping[Modality, int]
) -> dict[Modality, Floats]:
    """Log-weights under which the means draw more equal shares of the other bank (Sinkhorn).

    Left alone, balancing would lift a mean from another domain until it counted like the rest. So
    no weight may pass those of the first ``familiar`` means, the teachers', and a far one fades.
    """
    logits = {"image": SHARPNESS * means["image"] @ means["text"].T}
    logits["text"] = np.ascontiguousarray(logits["image"].T)
    potentials = {modality: np.zeros(len(means[modality]), np.float32) for modality in MODALITIES}
    for modality in MODALITIES * _SWEEPS:
        balanced = -_DAMPING * _log_sum_exp(logits[modality] + potentials[OTHER[modality]])
        cap = np.quantile(balanced[: familiar[modality] or None], _CAP_QUANTILE)
        potentials[modality] = np.minimum(balanced - np.float32(cap), 0)
    return potentials


def _log_sum_exp(logits: Floats) -> Floats:
    """Over the last axis. SciPy's takes several times as long."""
    top = logits.max(axis=1)
    result: Floats = np.log(np.exp(logits - top[:, None]).sum(axis=1)) + top
    return result
