"""Label agreement: an image and a text score higher the likelier they are to have the same label.

Each side is classified by the nearest label mean of its own modality, so a label that only
students hold, images at one site and texts at another, still links the two.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from fedtaste.data.sample import MODALITIES, Modality
from fedtaste.structure.calibration import OTHER, Floats
from fedtaste.structure.groups import GroupMeans, unit

SHARPNESS = 10.0
MAX_COLUMNS = 256


@dataclass(frozen=True)
class Agreement:
    centres: Mapping[Modality, Floats]
    """[d] for each modality."""
    directions: Mapping[Modality, Floats]
    """Unit vectors from the centre to each label's mean: [labels, d]."""
    threshold: float
    """The cosine below which an item more likely has none of the labels."""
    weight: float

    def columns(self, modality: Modality, embeddings: Floats) -> Floats:
        """[n, labels + 1], whose products across modalities are the bonus to the score."""
        cosines = unit(embeddings - self.centres[modality]) @ self.directions[modality].T
        logits = SHARPNESS * np.pad(cosines, ((0, 0), (0, 1)), constant_values=self.threshold)
        columns: Floats = softmax(logits, axis=1) @ self._codes * np.float32(self.weight**0.5)
        return columns

    @cached_property
    def _codes(self) -> Floats:
        """Many labels share the columns through fixed random codes, which are nearly orthogonal."""
        count = len(self.directions["image"]) + 1
        if count <= MAX_COLUMNS:
            return np.eye(count, dtype=np.float32)
        # Saved models depend on these numbers, and NumPy's legacy generator never changes.
        return unit(np.random.RandomState(0).normal(size=(count, MAX_COLUMNS)).astype(np.float32))


def agreement_of(
    anchors: Mapping[Modality, GroupMeans], threshold: float, weight: float
) -> Agreement | None:
    """None unless two labels have means in both modalities. Others borrow the one they have."""
    if len(anchors) < len(MODALITIES):
        return None
    held = anchors["image"].groups, anchors["text"].groups
    shared, labels = np.intersect1d(*held), np.union1d(*held)
    if len(shared) < 2:
        return None
    centres = {m: a.vectors[np.isin(a.groups, shared)].mean(axis=0) for m, a in anchors.items()}
    directions = {}
    for modality in MODALITIES:
        directions[modality] = rows = np.empty((len(labels), len(centres[modality])), np.float32)
        for source in (OTHER[modality], modality):
            means = anchors[source]
            rows[np.searchsorted(labels, means.groups)] = unit(means.vectors - centres[source])
    return Agreement(centres, directions, threshold, weight)
