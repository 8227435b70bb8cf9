"""A trained model beside zero-shot CLIP, on any samples."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedtaste.clip.cache import ActivationCache
from fedtaste.clip.encoder import Progress
from fedtaste.clip.model import Model
from fedtaste.clip.towers import Item
from fedtaste.data.sample import ImageSource, Modality, Sample, Split
from fedtaste.errors import FedTasteError
from fedtaste.scores import retrieval_scores
from fedtaste.structure.calibration import Floats

Task = Callable[[str], AbstractContextManager[Progress]]
"""Opens a progress bar with a title."""


def no_bar(title: str) -> AbstractContextManager[Progress]:
    return nullcontext(lambda done, total: None)


class Space(NamedTuple):
    """Embeddings whose products are one model's scores."""

    images: Floats
    texts: Floats


@dataclass(frozen=True)
class Comparison:
    images: list[ImageSource]
    labels: list[str | None]
    """Of the images."""
    texts: list[str]
    image_of_text: np.ndarray
    """−1 for a text without an image."""
    zero_shot: Space
    final: Space


def choose_split(samples: Sequence[Sample], split: str | None) -> tuple[str, list[Sample]]:
    """The named split, or else the most held-out one that the data marks, or else ``all``."""
    held_out: tuple[Split, ...] = ("test", "validation")
    marked = {sample.split for sample in samples}
    split = split or next((name for name in held_out if name in marked), "all")
    chosen = [sample for sample in samples if split in ("all", sample.split)]
    if not chosen:
        raise FedTasteError(f"The data marks no rows as {split}. Use --split all.")
    return split, chosen


def compare(
    model: Model,
    samples: Sequence[Sample],
    cache: ActivationCache | None = None,
    task: Task = no_bar,
) -> Comparison:
    images: list[ImageSource] = []
    texts: list[str] = []
    labels, image_of_text = [], []
    for sample in samples:
        texts += sample.texts
        image_of_text += [-1 if sample.image is None else len(images)] * len(sample.texts)
        if sample.image is not None:
            images.append(sample.image)
            labels.append(sample.label)

    def both(modality: Modality, items: Sequence[Item]) -> tuple[Floats, Floats]:
        with task(f"Encoding {modality}s") as progress:
            zero_shot, trained = model.encode(modality, items, cache, progress)
        return zero_shot, model.fold(modality, trained)

    before, after = map(Space, both("image", images), both("text", texts))
    return Comparison(images, labels, texts, np.array(image_of_text, np.int64), before, after)


def evaluate(
    model: Model,
    samples: Sequence[Sample],
    template: str,
    labels: Iterable[str | None],
    cache: ActivationCache | None = None,
    task: Task = no_bar,
) -> dict[str, dict[str, float]]:
    """``zero_shot`` and ``final`` scores: retrieval on pairs, ``accuracy`` on labelled images.

    An image's class is the one of `labels` that scores highest when put for ``{}`` in `template`.
    """
    if "{}" not in template:
        raise FedTasteError(f"The template {template!r} needs {{}} where the label goes.")
    pictured = [sample for sample in samples if sample.image is not None]
    classes = sorted(set(filter(None, labels))) if any(s.label for s in pictured) else []
    if len(classes) < 2 and not any(sample.texts for sample in pictured):
        raise FedTasteError(
            "There is nothing to score. The data needs images with captions, or images of at "
            "least two labels; `fedtaste check` shows what it holds."
        )
    found = compare(model, samples, cache, task)
    spaces = {"zero_shot": found.zero_shot, "final": found.final}
    scores = {
        name: retrieval_scores(*space, found.image_of_text, found.texts, found.labels)
        for name, space in spaces.items()
    }
    if len(classes) > 1:
        sentences = [template.replace("{}", label.replace("_", " ")) for label in classes]
        zero_shot, trained = model.encode("text", sentences)
        for name, anchors in zip(spaces, (zero_shot, model.fold("text", trained)), strict=True):
            right = [
                classes[(anchors @ image).argmax()] == label
                for image, label in zip(spaces[name].images, found.labels, strict=True)
                if label
            ]
            scores[name]["accuracy"] = 100 * float(np.mean(right))
    return scores
