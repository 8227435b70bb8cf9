"""One training step, as a method's loss sees it. Each term is worked out only when asked for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedtaste.data.sample import Modality
from fedtaste.retrieval import losses
from fedtaste.retrieval.grouping import Grouping
from fedtaste.retrieval.holdings import Holdings, Towers
from fedtaste.settings import Settings
from fedtaste.structure.affinity import affinity, prototypes, spectrum
from fedtaste.structure.calibration import OTHER
from fedtaste.structure.cells import UNKNOWN, Indices


@dataclass(frozen=True)
class Lesson:
    """What stays the same through a node's round."""

    settings: Settings
    round: int
    teacher: bool
    holdings: Holdings
    grouping: Grouping
    received: Towers
    blueprint: sparse.csr_array
    """[groups, groups]; zero where masked."""
    spectrum: Tensor
    anchors: Mapping[Modality, tuple[Tensor, Tensor]]
    """The federation's means [g, d] and their groups [g]."""
    public: Holdings
    public_features: Towers
    """The federation's embeddings of the public pairs, [pairs, d]."""

    @cached_property
    def public_at_start(self) -> Towers:
        """The node's own embeddings of the public pairs, before this round's training."""
        return {m: self.public.activations[m].embed_all(p) for m, p in self.received.items()}


class Step:
    """A batch of samples, each with its image and one of its texts, where it has them."""

    def __init__(
        self, lesson: Lesson, prompts: Towers, samples: Indices, random: np.random.Generator
    ) -> None:
        self.lesson = lesson
        self.prompts = prompts
        self._random = random
        self._device = lesson.spectrum.device
        self.samples: dict[Modality, Indices] = {}
        self._rows: dict[Modality, Indices] = {}
        for modality in prompts:
            counts = lesson.holdings.counts[modality]
            if len(held := samples[counts[samples] > 0]):
                first = lesson.holdings.first_row[modality][held]
                self.samples[modality] = held
                self._rows[modality] = first + random.integers(counts[held])

    @cached_property
    def features(self) -> Towers:
        """Equation 9: unit embeddings [n, d] under the prompts."""
        activations = self.lesson.holdings.activations
        return {m: activations[m].embed(rows, self.prompts[m]) for m, rows in self._rows.items()}

    @cached_property
    def public_batch(self) -> tuple[Tensor, Towers]:
        """Some of the public pairs [n], and their embeddings [n, d] under the prompts."""
        public = self.lesson.public
        pairs = self._random.permutation(len(public.samples))[: self.lesson.settings.batch_size]
        features = {m: public.activations[m].embed(pairs, p) for m, p in self.prompts.items()}
        return self._sent(pairs), features

    def pairs(self) -> Tensor:
        """An image matches every text in the batch that equals one of its own."""
        if len(self.samples) < 2:
            return self._zero()
        holdings = self.lesson.holdings
        captions = holdings.caption_of_row[self._rows["text"]]
        matches = self._sent(holdings.has_caption[self.samples["image"]][:, captions].toarray())
        return losses.pair_loss(self.features["image"], self.features["text"], matches)

    def task(self) -> Tensor:
        temperature = self.lesson.settings.task_temperature
        return self.total(lambda m: losses.task_loss(*self._grouped(m), temperature))

    def topology(self) -> Tensor:
        def term(modality: Modality) -> Tensor:
            _, present, affinities = self._graphs[modality]
            groups = present.cpu().numpy()
            blueprint = self.lesson.blueprint[groups][:, groups].toarray()
            return losses.topology_loss(affinities, self._sent(blueprint))

        return self.total(term)

    def spectral(self) -> Tensor:
        count, target = self.lesson.settings.eigenvalues, self.lesson.spectrum
        return self.total(
            lambda m: losses.spectral_loss(spectrum(self._graphs[m][2], count), target)
        )

    def norm(self) -> Tensor:
        return self.total(lambda m: losses.norm_loss(self.prompts[m]))

    def anchors(self) -> Tensor:
        """Labelled samples are classified among the other modality's means."""

        def term(modality: Modality) -> Tensor:
            if OTHER[modality] not in self.lesson.anchors:
                return self._zero()
            anchors, groups = self.lesson.anchors[OTHER[modality]]
            labels = self._sent(self.lesson.grouping.labels[self.samples[modality]])
            return losses.anchor_loss(self.features[modality], anchors, labels[:, None] == groups)

        return self.total(term)

    def first_order(self) -> Tensor:
        """The batch's prototypes are drawn to the federation's, of both modalities alike."""

        def term(modality: Modality) -> Tensor:
            means, present, _ = self._graphs[modality]
            terms = (
                losses.first_order_loss(means, anchors, present[:, None] == groups) / 2
                for anchors, groups in self.lesson.anchors.values()
            )
            return sum(terms, self._zero())

        return self.total(term)

    def total(self, term: Callable[[Modality], Tensor]) -> Tensor:
        """The sum of a term over the batch's modalities."""
        return sum(map(term, self.samples), self._zero())

    @cached_property
    def _graphs(self) -> dict[Modality, tuple[Tensor, Tensor, Tensor]]:
        """The batch's prototypes [g, d], their groups [g] and their affinities [g, g]."""
        graphs = {}
        for modality in self.samples:
            means, present = prototypes(*self._grouped(modality))
            directions = torch.nn.functional.normalize(means, dim=1)  # as a teacher's anchors are
            temperature = self.lesson.settings.affinity_temperature
            graphs[modality] = means, present, affinity(directions, temperature)
        return graphs

    def _grouped(self, modality: Modality) -> tuple[Tensor, Tensor]:
        groups = self.lesson.grouping.groups[modality][self.samples[modality]]
        known = np.flatnonzero(groups != UNKNOWN)
        return self.features[modality][self._sent(known)], self._sent(groups[known])

    def _sent(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def _zero(self) -> Tensor:
        return torch.zeros((), device=self._device)
