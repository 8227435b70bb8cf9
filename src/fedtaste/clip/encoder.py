"""From images or texts to their activations, encoding only what the cache lacks."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np
import torch

from fedtaste.clip.activations import Activations
from fedtaste.clip.backbone import Backbone
from fedtaste.clip.cache import KEY_BYTES, ActivationCache, Place
from fedtaste.clip.frozen_pass import encode_records
from fedtaste.clip.records import Layout
from fedtaste.clip.towers import Item
from fedtaste.data.sample import Modality
from fedtaste.errors import FedTasteError

Progress = Callable[[int, int], None]
"""Told how many items are done, and of how many."""

_DEVICE_SHARE = 0.4
"""Of a GPU's free memory, the most that one set of activations may take."""


class Encoder:
    """One tower, with prompts in its last `depth` layers. With no cache, memory is used."""

    def __init__(
        self, backbone: Backbone, modality: Modality, depth: int, cache: ActivationCache | None
    ) -> None:
        self._tower = tower = backbone.towers[modality]
        if not 1 <= depth <= tower.layers:
            raise FedTasteError(
                f"The prompt depth is {depth}, but the {modality} tower of {backbone.name} has "
                f"{tower.layers} layers. Choose a depth from 1 to {tower.layers}."
            )
        self._layout = Layout(tower, depth)
        self._cache = cache
        arithmetic = tower.arithmetic
        scope = f"{backbone.digest} {modality} {depth} {arithmetic.device.type} {arithmetic.dtype}"
        self._scope = hashlib.sha256(scope.encode()).digest()

    def prepare(
        self, items: Sequence[Item], progress: Progress | None = None, *, steady: bool = True
    ) -> Activations:
        """The activations of `items`, row for row. Each distinct item is encoded at most once.

        `steady` is as for `encode_records`. What goes into a cache always is.
        """
        index: dict[bytes, int] = {}
        keys = {item: self._key(item) for item in dict.fromkeys(items)}
        record_of_row = np.array([index.setdefault(keys[i], len(index)) for i in items], np.int64)
        distinct = list({key: item for item, key in keys.items()}.values())
        repeats = np.bincount(record_of_row)

        sources: list[Place | np.ndarray | Item] = list(distinct)
        sizes = np.zeros(len(index), np.int64)
        frozen = np.empty((len(index), self._tower.embedding_size), np.float32)

        def note(key: bytes, record: np.ndarray, source: Place | np.ndarray | None) -> int:
            at = index[key]
            frozen[at], sizes[at] = self._layout.embedding(record), len(record)
            if source is not None:
                sources[at] = source
            return int(repeats[at])

        report = progress or (lambda done, total: None)
        cached = self._cache.find(index) if self._cache else ()
        done = sum(note(key, place.read(), place) for key, place in cached)
        report(done, len(items))
        missing = [distinct[at] for at in np.flatnonzero(sizes == 0)]
        for block in encode_records(self._layout, missing, steady or self._cache is not None):
            records = {keys[missing[at]]: record for at, record in block.items()}
            kept = self._cache.add(records) if self._cache else records
            done += sum(note(key, record, kept.get(key)) for key, record in records.items())
            report(done, len(items))

        lengths = np.array([self._layout.length(size) for size in sizes.tolist()], np.int64)
        activations = Activations(self._layout, record_of_row, sources, lengths, frozen)
        device = self._tower.arithmetic.device
        if device.type == "cuda":
            free, _ = torch.cuda.mem_get_info(device)
            if 0 < sizes.sum() < _DEVICE_SHARE * free:
                activations.keep_on_device()
        return activations

    def _key(self, item: Item) -> bytes:
        return hashlib.sha256(self._scope + self._tower.content(item)).digest()[:KEY_BYTES]
