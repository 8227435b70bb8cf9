"""Embedded images and texts in one safetensors file, and search over them.

For each modality the file has ``MODALITY.embeddings``, folded as by `Model.fold`, and
``MODALITY.names``, a JSON list as UTF-8 bytes: images' paths, or the texts themselves.
"""

import json
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from fedtaste.clip.cache import ActivationCache
from fedtaste.clip.evaluation import Task, no_bar
from fedtaste.clip.model import Model
from fedtaste.clip.towers import Item
from fedtaste.data.sample import MODALITIES, Modality, Sample
from fedtaste.errors import FedTasteError
from fedtaste.files import write_whole
from fedtaste.structure.calibration import OTHER, Floats

FORMAT_VERSION = 1
_KEY = "fedtaste.gallery"

Items = dict[Modality, dict[str, Item]]
"""Images and texts by their names."""


class Hit(NamedTuple):
    score: float
    modality: Modality
    name: str


@dataclass(frozen=True)
class Gallery:
    model: Model
    names: dict[Modality, list[str]]
    embeddings: dict[Modality, Floats]

    def search(
        self, modality: Modality, query: Floats, top: int, among: Modality | None = None
    ) -> list[Hit]:
        """The best matches of a unit embedding [1, d]: by default of the other modality, if any.

        Calibration is between modalities, so within one the score is the plain cosine.
        """
        among = among or default_among(modality, self.names)
        if not self.names[among]:
            raise FedTasteError(f"The gallery holds no {among}s. Leave out --among.")
        if among == modality:
            scores = self.embeddings[among][:, : query.shape[1]] @ query[0]
        else:
            scores = self.embeddings[among] @ self.model.fold(modality, query)[0]
        best = np.argsort(-scores, kind="stable")[:top]
        return [Hit(float(scores[row]), among, self.names[among][row]) for row in best]


def default_among(query: Modality, held: Mapping[Modality, Sized]) -> Modality:
    return OTHER[query] if held[OTHER[query]] else query


def named_items(samples: Sequence[Sample]) -> Items:
    """Each image and distinct text once. An image inside a data file is named by its number."""
    images = {
        sample.image if isinstance(sample.image, str) else f"sample {number}": sample.image
        for number, sample in enumerate(samples, 1)
        if sample.image is not None
    }
    return {"image": images, "text": {text: text for sample in samples for text in sample.texts}}


def embed_gallery(
    model: Model, items: Items, cache: ActivationCache | None = None, task: Task = no_bar
) -> Gallery:
    embeddings = {}
    for modality, named in items.items():
        with task(f"Encoding {modality}s") as progress:
            trained = model.encode(modality, list(named.values()), cache, progress).trained
        embeddings[modality] = model.fold(modality, trained)
    return Gallery(model, {modality: list(named) for modality, named in items.items()}, embeddings)


def write_gallery(gallery: Gallery, path: Path) -> None:
    tensors: dict[str, np.ndarray] = {}
    for modality in MODALITIES:
        names = json.dumps(gallery.names[modality]).encode()
        tensors[f"{modality}.names"] = np.frombuffer(names, np.uint8)
        tensors[f"{modality}.embeddings"] = np.ascontiguousarray(gallery.embeddings[modality])
    facts = {"format": FORMAT_VERSION, "model": gallery.model.identity}
    write_whole(path, safetensors.numpy.save(tensors, {_KEY: json.dumps(facts)}))


def is_gallery(path: Path) -> bool:
    try:
        with safe_open(path, "np") as file:
            return _KEY in (file.metadata() or {})
    except (SafetensorError, OSError):
        return False


def read_gallery(path: Path, model: Model) -> Gallery:
    try:
        with safe_open(path, "np") as file:
            _check(path, json.loads(file.metadata()[_KEY]), model)
            names = {m: json.loads(file.get_tensor(f"{m}.names").tobytes()) for m in MODALITIES}
            embeddings = {m: file.get_tensor(f"{m}.embeddings") for m in MODALITIES}
        width = model.fold("text", np.zeros((0, model.backbone.embedding_size), "f4")).shape[1]
        if any(embeddings[m].shape != (len(names[m]), width) for m in MODALITIES):
            raise ValueError
    except (SafetensorError, OSError, KeyError, TypeError, ValueError):
        raise FedTasteError(
            f"{path} is missing, damaged or not a gallery. Make one with `fedtaste embed`."
        ) from None
    return Gallery(model, names, embeddings)


def _check(path: Path, facts: dict[str, Any], model: Model) -> None:
    if facts["format"] != FORMAT_VERSION:
        raise FedTasteError(f"{path} is from another release. Run `fedtaste embed` again.")
    if facts["model"] != model.identity:
        raise FedTasteError(
            f"{path} was embedded with another model, so its scores would mean nothing. "
            "Name that model's run, or run `fedtaste embed` again with this one."
        )
