"""A node's items after their frozen pass, ready to be embedded under any prompts."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fedtaste.clip.cache import Place
from fedtaste.clip.frozen_pass import encode_records
from fedtaste.clip.readout import read_out
from fedtaste.clip.records import Batch, Layout
from fedtaste.clip.towers import Item
from fedtaste.errors import FedTasteError
from fedtaste.spare_cores import spread

Rows = Sequence[int] | np.ndarray | Tensor
"""Positions among the prepared items. Keep them on the host: a GPU would have to be waited for."""

_BATCH = {"cpu": 128, "cuda": 1024}


class Activations:
    """Made by `Encoder.prepare`. Equal items share a record, and so get equal embeddings."""

    def __init__(
        self,
        layout: Layout,
        record_of_row: np.ndarray,
        sources: Sequence[Place | np.ndarray | Item],
        lengths: np.ndarray,
        frozen: np.ndarray,
    ) -> None:
        self._layout = layout
        self._record_of_row = record_of_row
        self._sources = sources  # On disk, in memory, or the item itself if there was no room.
        self._lengths = lengths
        self._device = layout.tower.arithmetic.device
        self._resident: _Resident | None = None
        self.frozen = torch.from_numpy(frozen[record_of_row]).to(self._device)
        """Plain CLIP's unit embeddings [items, embedding size]."""

    def __len__(self) -> int:
        return len(self._record_of_row)

    def embed(self, rows: Rows, prompts: Tensor) -> Tensor:
        """Unit embeddings [rows, embedding size] of one batch, differentiable in `prompts`."""
        self._check(prompts)
        records = self._records(rows)
        if not len(records):
            return self.frozen[:0]
        return read_out(self._layout.tower, self._batch(records), prompts)

    @torch.no_grad()
    def embed_all(self, prompts: Tensor, rows: Rows | None = None) -> Tensor:
        """As `embed`, for any number of rows (all by default) and without gradients."""
        self._check(prompts)
        rows = np.arange(len(self)) if rows is None else _on_host(rows)
        if not prompts.any():
            return self.frozen[torch.tensor(rows)]
        records, inverse = np.unique(self._records(rows), return_inverse=True)
        order = np.argsort(self._lengths[records], kind="stable")
        embeddings = self.frozen.new_empty((len(records), self.frozen.shape[1]))
        tower, size = self._layout.tower, _BATCH[self._device.type]
        batches = [order[first : first + size] for first in range(0, len(order), size)]
        fixed = prompts.detach()  # Other threads have gradients on.
        parts = spread(lambda at: read_out(tower, self._batch(records[at]), fixed), batches)
        for chosen, part in zip(batches, parts, strict=True):
            embeddings[torch.from_numpy(chosen)] = part
        return embeddings[torch.from_numpy(inverse)]

    def keep_on_device(self) -> None:
        """Copy all records to the device, so that a step sends it only row numbers."""
        everything = np.arange(len(self._sources))
        parts = np.array_split(everything, -(-len(everything) // _BATCH["cpu"]))
        resident = _Resident(self._layout, self._lengths)
        for records in parts:
            resident.store(records, self._batch(records))
        self._resident = resident

    def _records(self, rows: Rows) -> np.ndarray:
        records: np.ndarray = self._record_of_row[_on_host(rows)]
        return records

    def _batch(self, records: np.ndarray) -> Batch:
        if self._resident:
            return self._resident.gather(records)
        found, missing = {}, {}
        for row, record in enumerate(records.tolist()):
            source = self._sources[record]
            if isinstance(source, str | bytes):
                missing[row] = source
            else:
                found[row] = source.read() if isinstance(source, Place) else source
        rows = list(missing)
        for block in encode_records(self._layout, list(missing.values())):
            found |= {rows[index]: record for index, record in block.items()}
        return self._layout.gather([found[row] for row in range(len(records))])

    def _check(self, prompts: Tensor) -> None:
        depth, width = self._layout.depth, self._layout.tower.width
        if prompts.ndim != 4 or (*prompts.shape[:2], prompts.shape[3]) != (depth, 2, width):
            raise FedTasteError(
                f"Prompts of shape {list(prompts.shape)} do not fit this tower, which needs "
                f"[{depth}, 2, length, {width}]. Use the backbone that they were trained on."
            )


def _on_host(rows: Rows) -> np.ndarray:
    return np.asarray(rows.cpu().numpy() if isinstance(rows, Tensor) else rows, dtype=np.int64)


class _Resident:
    """All records' tokens end to end on the device, followed by one token of zeros."""

    def __init__(self, layout: Layout, lengths: np.ndarray) -> None:
        arithmetic, width = layout.tower.arithmetic, layout.tower.width
        self._layout = layout
        self._lengths = lengths
        self._begins = np.cumsum(lengths) - lengths
        self._blank = int(lengths.sum())
        self._start = torch.empty((len(lengths), 3, width), device=arithmetic.device)
        self._tokens = self._start.new_zeros(
            (layout.depth - 1, self._blank + 1, width), dtype=arithmetic.half
        )

    def store(self, records: np.ndarray, batch: Batch) -> None:
        rows, tokens = self._indices(records)
        self._start[rows] = batch.start
        self._tokens[:, tokens] = batch.tokens

    def gather(self, records: np.ndarray) -> Batch:
        rows, tokens = self._indices(records)
        padding = self._layout.padding(self._lengths[records])
        return Batch(self._start[rows], self._tokens[:, tokens], padding)

    def _indices(self, records: np.ndarray) -> tuple[Tensor, Tensor]:
        lengths = self._lengths[records, None]
        steps = np.arange(lengths.max())
        tokens = np.where(steps < lengths, self._begins[records, None] + steps, self._blank)
        send = self._layout.tower.arithmetic.send
        return send(torch.from_numpy(records)), send(torch.from_numpy(tokens))
