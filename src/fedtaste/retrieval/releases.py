"""Every mean that leaves a node is made here, from cells that are cut once."""

import hashlib
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from safetensors import SafetensorError
from torch import Tensor

from fedtaste.data.sample import Modality
from fedtaste.errors import FedTasteError
from fedtaste.files import write_whole
from fedtaste.retrieval.grouping import Grouping
from fedtaste.retrieval.holdings import Holdings, Towers
from fedtaste.retrieval.messages import MAX_LABEL_LENGTH, MAX_LABELS, MAX_PAYLOAD_GROUPS
from fedtaste.settings import Settings
from fedtaste.structure.affinity import affinity, joint_anchors, prototypes, spectrum
from fedtaste.structure.blueprint import Payload
from fedtaste.structure.calibration import Floats
from fedtaste.structure.cells import UNKNOWN, Cells, Indices, cut_cells
from fedtaste.structure.groups import GroupMeans, group_means, members_of

CELLS_FORMAT = 1
_PAYLOAD_CAPTIONS = 2
"""Of each sample. A prototype is over several samples, so more would add time and little else."""


class Releases:
    def __init__(self, holdings: Holdings, path: Path, run: str) -> None:
        """The cells do not depend on the seed, so runs with other seeds release the same sets.

        They do depend on how the hardware rounds embeddings, and two cells that differ in one
        sample would expose it. So a node that comes back to a ``run`` takes them from ``path``.
        """
        self._holdings, self._path = holdings, path
        self._min_group = holdings.min_group
        names = [sample.label or "" for sample in holdings.samples]
        self._names = sorted({name for name in names if 0 < len(name) <= MAX_LABEL_LENGTH})
        numbers = {name: number for number, name in enumerate(self._names)}
        labels = np.array([numbers.get(name, UNKNOWN) for name in names], np.int64)
        layout = [(sample.image is None, sample.texts, sample.label) for sample in holdings.samples]
        self._key = hashlib.sha256(ascii((run, self._min_group, layout)).encode()).digest()
        self.cells = self._read()
        self._kept = self.cells.keys() == set(holdings.modalities)
        for modality in () if self._kept else holdings.modalities:
            rows = holdings.sample_of_row[modality]
            self.cells[modality] = cut_cells(
                holdings.frozen(modality), holdings.items[rows], labels[rows], self._min_group
            )

    def keep(self) -> None:
        """Store the cells, before the first mean leaves."""
        if not self._kept:
            tensors = {"format": np.array([CELLS_FORMAT]), "key": np.frombuffer(self._key, "u1")}
            for modality, cells in self.cells.items():
                tensors |= {modality: cells.rows, f"{modality}.labels": cells.labels}
            write_whole(self._path, safetensors.numpy.save(tensors), private=True)
            self._kept = True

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
            present, members = members_of(of_row[chosen])
            sides.append(prototypes(features, torch.from_numpy(members)))
        affinities = affinity(joint_anchors(*sides), settings.affinity_temperature)
        return Payload(
            present,
            affinities.numpy()[np.triu_indices(len(present), 1)],
            spectrum(affinities, settings.eigenvalues).numpy(),
        )

    def _read(self) -> dict[Modality, Cells]:
        """The stored cells, or none if they are of another run or other data."""
        if not self._path.exists():
            return {}
        try:
            stored = safetensors.numpy.load_file(self._path)
            if stored["format"].tolist() != [CELLS_FORMAT]:
                raise ValueError
            modalities = self._holdings.modalities if stored["key"].tobytes() == self._key else ()
            return {m: Cells(stored[m], stored[f"{m}.labels"]) for m in modalities}
        except (SafetensorError, KeyError, ValueError):
            raise FedTasteError(
                f"{self._path} is damaged, or from another release. Delete it and join again on "
                "the hardware that this node began the run on; other cells could expose samples."
            ) from None

    def _cell_labels(self, modality: Modality, grouping: Grouping) -> Indices:
        """As the federation numbers them."""
        cells = self.cells[modality]
        labels = grouping.labels[self._holdings.sample_of_row[modality][cells.rows[:, 0]]]
        return np.where(cells.labels == UNKNOWN, UNKNOWN, labels)

    def _cell_groups(self, modality: Modality, grouping: Grouping) -> Indices:
        means = self._holdings.frozen(modality)[self.cells[modality].rows].mean(axis=1)
        return grouping.assign(modality, means, self._cell_labels(modality, grouping))

    def _means(self, modality: Modality, prompts: Tensor, rows: Indices) -> Floats:
        embeddings = self._holdings.embed(modality, prompts, rows.ravel())
        means: Floats = embeddings.reshape(*rows.shape, embeddings.shape[1]).mean(axis=1)
        return means
