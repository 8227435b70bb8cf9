"""A node's samples, encoded once."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse
from torch import Tensor

from fedtaste.clip.activations import Activations
from fedtaste.clip.encoder import Encoder
from fedtaste.data.sample import Modality, Sample
from fedtaste.structure.calibration import Floats
from fedtaste.structure.cells import Indices
from fedtaste.worker import Progress

Towers = Mapping[Modality, Tensor]
"""Prompts on the node's device."""


def on_host(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().numpy()


class Holdings:
    """Samples are numbered in order. A *row* is one image or one text of a sample."""

    def __init__(
        self,
        samples: Sequence[Sample],
        encoders: Mapping[Modality, Encoder],
        progress: Progress = lambda done, total: None,
        min_group: int = 1,
    ) -> None:
        self.samples, self.min_group = samples, min_group
        images = [sample.image for sample in samples if sample.image is not None]
        texts = [text for sample in samples for text in sample.texts]
        total = len(images) + len(texts)
        self.activations: dict[Modality, Activations] = {
            "image": encoders["image"].prepare(images, lambda done, _: progress(done, total)),
            "text": encoders["text"].prepare(texts, lambda n, _: progress(len(images) + n, total)),
        }
        self.counts: dict[Modality, Indices] = {
            "image": np.array([sample.image is not None for sample in samples], np.int64),
            "text": np.array([len(sample.texts) for sample in samples], np.int64),
        }
        """How many rows each sample has."""
        self.first_row = {m: np.cumsum(counts) - counts for m, counts in self.counts.items()}
        self.sample_of_row = {m: np.repeat(np.arange(len(c)), c) for m, c in self.counts.items()}
        self.paired = np.flatnonzero(self.counts["image"] * self.counts["text"])
        self.items = np.arange(len(samples))
        """For each sample, the first that has the same image, or else itself."""
        first: dict[bytes, int] = {}
        for sample, image in zip(self.sample_of_row["image"], self.frozen("image"), strict=True):
            self.items[sample] = first.setdefault(image.tobytes(), int(sample))
        self.modalities = tuple(m for m, c in self.counts.items() if self.enough(np.flatnonzero(c)))
        """Those of which there are enough samples. An update would be about too few of another."""

        numbers: dict[str, int] = {}
        self.caption_of_row = np.array([numbers.setdefault(t, len(numbers)) for t in texts], int)
        """Equal for equal texts."""
        self.has_caption = sparse.csr_array(
            (np.ones(len(texts), bool), (self.sample_of_row["text"], self.caption_of_row)),
            shape=(len(samples), len(numbers)),
        )

    def enough(self, samples: Indices) -> bool:
        """Whether those samples, less copies, reach the privacy floor."""
        has_image = self.counts["image"][samples] > 0
        images, alone = np.unique(self.items[samples[has_image]]), samples[~has_image]
        texts = {text for sample in alone for text in self.samples[sample].texts}
        return len(images) + min(len(alone), len(texts)) >= self.min_group

    def frozen(self, modality: Modality) -> Floats:
        """Plain CLIP's embedding of each row."""
        return on_host(self.activations[modality].frozen)

    def rows_of(self, modality: Modality, samples: Indices) -> Indices:
        """All rows of those samples, ascending."""
        return np.flatnonzero(np.isin(self.sample_of_row[modality], samples))

    def embed(self, modality: Modality, prompts: Tensor, rows: Indices | None = None) -> Floats:
        activations = self.activations[modality]
        return on_host(activations.embed_all(prompts.to(activations.frozen.device), rows))
