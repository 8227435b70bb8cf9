"""Every mean that leaves a node is made here, from cells that are cut once."""

import numpy as np
import torch
from torch import Tensor

from fedtaste.data.sample import Modality
from fedtaste.retrieval.grouping import Grouping
from fedtaste.retrieval.holdings import Holdings, Towers, on_host
from fedtaste.retrieval.messages import MAX_LABEL_LENGTH, MAX_LABELS, MAX_PAYLOAD_GROUPS
from fedtaste.settings import Settings
from fedtaste.structure.affinity import affinity, joint_anchors, prototypes, spectrum
from fedtaste.structure.blueprint import Payload
from fedtaste.structure.calibration import Floats
from fedtaste.structure.cells import UNKNOWN, Cells, Indices, cut_cells
from fedtaste.structure.groups import GroupMeans, group_means

_PAYLOAD_CAPTIONS = 2
"""Of each sample. A prototype is over several samples, so more would add time and little else."""


class Releases:
    def __init__(self, holdings: Holdings, min_group: int) -> None:
        """The cells depend on the data alone, so runs with other seeds release the same sets."""
        self._holdings = holdings
        self._min_group = min_group
        names = [sample.label or "" for sample in holdings.samples]
        self._names = sorted({name for name in names if 0 < len(name) <= MAX_LABEL_LENGTH})
        numbers = {name: number for number, name in enumerate(self._names)}
        labels = np.array([numbers.get(name, UNKNOWN) for name in names], np.int64)
        items = np.arange(len(names))  # samples with the same image are one item
        first: dict[bytes, int] = {}
        images = on_host(holdings.activations["image"].frozen)
        for sample, image in zip(holdings.sample_of_row["image"], images, strict=True):
            items[sample] = first.setdefault(image.tobytes(), int(sample))
        self.cells: dict[Modality, Cells] = {}
        for modality in holdings.modalities:
            rows, frozen = holdings.sample_of_row[modality], holdings.activations[modality].frozen
            self.cells[modality] = cut_cells(on_host(frozen), items[rows], labels[rows], min_group)

    def labels(self) -> list[str]:
        """Those that have a cell. The name of a rarer one could point to a sample."""
        held = {int(label) for cells in self.cells.values() for label in cells.labels}
        return [self._names[label] for label in sorted(held - {UNKNOWN})][:MAX_LABELS]

    def bank(self, prompts: Towers, most: int) -> dict[Modality, Floats]:
        """The means of up to ``most`` cells of each modality, evenly spread over all."""
        bank = {}
        for modality, cells in self.cells.items():
            count = min(most, len(cells.rows))
            chosen = np.arange(count) * len(cells.rows) // max(count, 1)
            bank[modality] = self._means(modality, prompts[modality], cells.rows[chosen])
        return bank

    def anchors(
        self, prompts: Towers, grouping: Grouping, *, clusters_too: bool
    ) -> dict[Modality, GroupMeans]:
        """The mean of each label's cells, and perhaps of the unlabelled cells in each group."""
        anchors = {}
        for modality, cells in self.cells.items():
            groups = self._cell_labels(modality, grouping)
            if clusters_too:
                groups = np.where(groups == UNKNOWN, self._cell_groups(modality, grouping), groups)
            known = groups != UNKNOWN
            means = self._means(modality, prompts[modality], cells.rows[known])
            anchors[modality] = group_means(means, groups[known], self._min_group)
        return anchors

    def payload(self, prompts: Towers, grouping: Grouping, settings: Settings) -> Payload:
        """A teacher's graph, over the samples of its image cells. No anchor itself is released."""
        holdings, rows = self._holdings, self.cells["image"].rows
        samples = holdings.sample_of_row["image"][rows]  # [cells, min_group]
        groups = np.repeat(self._cell_groups("image", grouping), self._min_group)
        paired = np.isin(samples.ravel(), holdings.paired) & (groups != UNKNOWN)
        values, sizes = np.unique(groups[paired], return_counts=True)
        largest = np.argsort(-sizes, kind="stable")[:MAX_PAYLOAD_GROUPS]
        usable = paired & np.isin(groups, values[largest[sizes[largest] >= self._min_group]])
        group_of_sample = np.full(len(holdings.samples), UNKNOWN)
        group_of_sample[samples.ravel()[usable]] = groups[usable]

        sides = []
        for modality, sample_of_row in holdings.sample_of_row.items():
            rank = np.arange(len(sample_of_row)) - holdings.first_row[modality][sample_of_row]
            of_row = group_of_sample[sample_of_row]
            chosen = np.flatnonzero((of_row != UNKNOWN) & (rank < _PAYLOAD_CAPTIONS))
            features = torch.from_numpy(holdings.embed(modality, prompts[modality], chosen))
            means, present = prototypes(features, torch.from_numpy(of_row[chosen]))
            sides.append(means)
        affinities = affinity(joint_anchors(*sides), settings.affinity_temperature)
        return Payload(
            present.numpy(),
            affinities.numpy()[np.triu_indices(len(present), 1)],
            spectrum(affinities, settings.eigenvalues).numpy(),
        )

    def _cell_labels(self, modality: Modality, grouping: Grouping) -> Indices:
        """As the federation numbers them."""
        cells = self.cells[modality]
        labels = grouping.labels[self._holdings.sample_of_row[modality][cells.rows[:, 0]]]
        return np.where(cells.labels == UNKNOWN, UNKNOWN, labels)

    def _cell_groups(self, modality: Modality, grouping: Grouping) -> Indices:
        frozen = on_host(self._holdings.activations[modality].frozen)
        means = frozen[self.cells[modality].rows].mean(axis=1)
        return grouping.assign(modality, means, self._cell_labels(modality, grouping))

    def _means(self, modality: Modality, prompts: Tensor, rows: Indices) -> Floats:
        embeddings = self._holdings.embed(modality, prompts, rows.ravel())
        means: Floats = embeddings.reshape(*rows.shape, embeddings.shape[1]).mean(axis=1)
        return means
