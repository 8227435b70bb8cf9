"""One training step, as a method's loss sees it. Each term is worked out only when asked for.

Rows, groups and labels stay on the host, and only travel to the device, so that a step never waits
for a GPU. The exception is the spectral term, whose solver has no other way to report a failure.
"""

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
from fedtaste.structure.groups import members_of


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
    anchors: Mapping[Modality, tuple[Tensor, Indices]]
    """The federation's means [g, d] and their groups [g]."""
    public: Holdings
    public_features: Towers
    """The federation's embeddings of the public pairs, [pairs, d]."""
    send: Callable[[Tensor], Tensor]
    """Copies from the host to the node's device without waiting for it."""

    @cached_property
    def too_few_anchored(self) -> set[Modality]:
        """The modalities in which fewer samples than the privacy floor have an anchor's label."""
        holdings, few = self.holdings, set()
        for other, (_, groups) in self.anchors.items():
            anchored = np.isin(self.grouping.labels, groups) & (holdings.counts[OTHER[other]] > 0)
            if not holdings.enough(np.flatnonzero(anchored)):
                few.add(OTHER[other])
        return few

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
        def term(modality: Modality) -> Tensor:
            features, groups = self._grouped(modality)
            temperature = self.lesson.settings.task_temperature
            return losses.task_loss(features, self._sent(groups), temperature)

        return self.total(term)

    def topology(self) -> Tensor:
        def term(modality: Modality) -> Tensor:
            _, groups, affinities = self._graphs[modality]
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
            matches = self.lesson.grouping.labels[self.samples[modality], None] == groups
            loss = losses.anchor_loss(self.features[modality], anchors, self._sent(matches))
            # Its value leaves the node, so below the privacy floor it has a gradient but reads 0.
            return loss - loss.detach() if modality in self.lesson.too_few_anchored else loss

        return self.total(term)

    def first_order(self) -> Tensor:
        """The batch's prototypes are drawn to the federation's, of both modalities alike."""

        def term(modality: Modality) -> Tensor:
            means, present, _ = self._graphs[modality]
            total = self._zero()
            for anchors, groups in self.lesson.anchors.values():
                _, own, shared = np.intersect1d(present, groups, return_indices=True)
                sides = self._taken(means, own), self._taken(anchors, shared)
                total = total + losses.squared_distance(*sides) / 2
            return total

        return self.total(term)

    def distillation(self) -> Tensor:
        """In a lesson on the public pairs, they are drawn to the federation's features of them."""
        targets = {
            m: self._taken(self.lesson.public_features[m], s) for m, s in self.samples.items()
        }
        return self.total(lambda m: losses.squared_distance(self.features[m], targets[m]))

    def total(self, term: Callable[[Modality], Tensor]) -> Tensor:
        """The sum of a term over the batch's modalities."""
        return sum(map(term, self.samples), self._zero())

    @cached_property
    def _graphs(self) -> dict[Modality, tuple[Tensor, Indices, Tensor]]:
        """The batch's prototypes [g, d], their groups [g] and their affinities [g, g]."""
        graphs = {}
        for modality in self.samples:
            features, groups = self._grouped(modality)
            present, members = members_of(groups)
            means = prototypes(features, self._sent(members))
            directions = torch.nn.functional.normalize(means, dim=1)  # as a teacher's anchors are
            temperature = self.lesson.settings.affinity_temperature
            graphs[modality] = means, present, affinity(directions, temperature)
        return graphs

    def _grouped(self, modality: Modality) -> tuple[Tensor, Indices]:
        groups = self.lesson.grouping.groups[modality][self.samples[modality]]
        known = np.flatnonzero(groups != UNKNOWN)
        return self._taken(self.features[modality], known), groups[known]

    def _taken(self, tensor: Tensor, rows: Indices) -> Tensor:
        return tensor.index_select(0, self._sent(rows))

    def _sent(self, array: np.ndarray) -> Tensor:
        return self.lesson.send(torch.from_numpy(array))

    def _zero(self) -> Tensor:
        return self.lesson.spectrum.new_zeros(())
