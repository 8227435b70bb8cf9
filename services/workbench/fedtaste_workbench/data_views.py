"""The report's pictures of data: affinity heat maps, t-SNE maps and example queries."""

import base64
import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ImageOps
from sklearn.manifold import TSNE

from fedtaste.clip.cache import ActivationCache
from fedtaste.clip.evaluation import Comparison, Space, Task, compare, no_bar
from fedtaste.clip.model import Model, load
from fedtaste.data.images import open_image
from fedtaste.data.partition import hold_out
from fedtaste.data.sample import Modality, Sample
from fedtaste.errors import FedTasteError
from fedtaste.report import write_report
from fedtaste.report.views import DataViews, Example, Point, Shown
from fedtaste.seeds import random_for
from fedtaste.settings import Configuration

MAX_IMAGES = 1000
GROUPS = 10
"""As many as there are colours that can be told apart."""
_MEMBERS = 15
_QUERIES: dict[Modality, int] = {"text": 4, "image": 2}
_RESULTS: dict[Modality, int] = {"text": 3, "image": 5}
_THUMBNAIL = (128, 128)


def illustrate_simulation(
    folder: Path, samples: Sequence[Sample], settings: Configuration, task: Task
) -> None:
    """Add the pictures, of its test split, to the report of a finished image-text simulation."""
    _, _, test = hold_out(samples, settings.seed)
    if not _pairs(test):
        return
    model = load(folder, weights=settings.weights, device=settings.device)
    cache = ActivationCache(settings.cache_dir, settings.cache_gb)
    write_report(folder, views=data_views(model, test, "test", cache, task))


def data_views(
    model: Model,
    samples: Sequence[Sample],
    split: str,
    cache: ActivationCache | None = None,
    task: Task = no_bar,
) -> DataViews:
    if not (pairs := _pairs(samples)):
        raise FedTasteError("The report's pictures need images with captions. Leave out --data.")
    random = random_for(0, "report")
    pairs = [pairs[row] for row in sorted(random.permutation(len(pairs))[:MAX_IMAGES])]
    found = compare(model, pairs, cache, task)
    groups = _groups(found, random)
    images = list(groups.values())
    texts = [np.flatnonzero(np.isin(found.image_of_text, rows)) for rows in images]
    spaces = found.zero_shot, found.final
    size = model.backbone.embedding_size
    return DataViews(
        description=f"{len(pairs):,} {'' if split == 'all' else split} images and their captions",
        groups=list(groups),
        affinities=tuple(_affinities(space, images, texts) for space in spaces),
        maps=tuple(_map(space, size, found.texts, images, texts) for space in spaces),
        examples=[
            _example(found, modality, int(row))
            for modality, count in _QUERIES.items()
            for row in random.permutation(len(found.texts if modality == "text" else pairs))[:count]
        ],
    )


def _pairs(samples: Sequence[Sample]) -> list[Sample]:
    return [sample for sample in samples if sample.image is not None and sample.texts]


def _groups(found: Comparison, random: np.random.Generator) -> dict[str, np.ndarray]:
    """Images by group: the commonest labels, or else the images nearest to far-apart captions."""
    common = Counter(filter(None, found.labels)).most_common(GROUPS)
    if len(common) > 1:
        labels = np.array(found.labels, object)
        return {label: np.flatnonzero(labels == label) for label, _ in sorted(common)}
    images, texts = found.zero_shot
    seeds = [int(random.integers(len(texts)))]
    while len(seeds) < GROUPS:
        # Not the very farthest caption, which is usually an oddity with no images like it.
        seeds.append(int(np.argsort((texts @ texts[seeds].T).max(axis=1))[len(texts) // 10]))
    similarity = images @ texts[seeds].T
    groups = {}
    for column, seed in enumerate(seeds):
        rows = np.argsort(-similarity[:, column])
        if len(rows := rows[similarity[rows].argmax(axis=1) == column][:_MEMBERS]):
            groups[found.texts[seed]] = rows
    return groups


def _affinities(
    space: Space, images: list[np.ndarray], texts: list[np.ndarray]
) -> list[list[float]]:
    """The mean of all products is the product of the means."""
    means = [space.texts[rows].mean(axis=0) for rows in texts]
    return [[float(space.images[rows].mean(axis=0) @ mean) for mean in means] for rows in images]


def _map(
    space: Space, size: int, captions: list[str], images: list[np.ndarray], texts: list[np.ndarray]
) -> list[Point]:
    distinct = [np.array(list({captions[row]: row for row in rows}.values())) for rows in texts]
    kinds: list[tuple[int, Modality]] = []
    parts = []
    sides: dict[Modality, tuple[np.ndarray, list[np.ndarray]]] = {
        "image": (space.images, images),
        "text": (space.texts, distinct),
    }
    for modality, (embeddings, groups) in sides.items():
        shown = [random_for(0, "map").permutation(rows)[:_MEMBERS] for rows in groups]
        kinds += [(group, modality) for group, rows in enumerate(shown) for _ in rows]
        vectors = embeddings[np.concatenate(shown), :size]
        parts.append(vectors - vectors.mean(axis=0))
    perplexity = min(30, max(1, len(kinds) // 4))
    tsne = TSNE(perplexity=perplexity, metric="cosine", init="random", max_iter=500, random_state=0)
    places = tsne.fit_transform(np.concatenate(parts))
    places = (places - places.min(axis=0)) / np.maximum(np.ptp(places, axis=0), 1e-9)
    return [Point(x, y, *kind) for (x, y), kind in zip(places.tolist(), kinds, strict=True)]


def _example(found: Comparison, modality: Modality, row: int) -> Example:
    """A right result is one that the scores count as a hit: equal captions are interchangeable."""
    pairs = set(zip(found.image_of_text.tolist(), found.texts, strict=True))

    def image(at: int, right: bool = False) -> Shown:
        file = io.BytesIO()
        ImageOps.fit(open_image(found.images[at]), _THUMBNAIL).save(file, "JPEG", quality=75)
        return Shown("image", base64.b64encode(file.getvalue()).decode(), right)

    def results(space: Space) -> list[Shown]:
        if modality == "text":
            best = np.argsort(-space.images @ space.texts[row])[: _RESULTS["image"]]
            return [image(at, (at, found.texts[row]) in pairs) for at in best]
        ranked = dict.fromkeys(
            found.texts[at] for at in np.argsort(-space.texts @ space.images[row])
        )
        return [Shown("text", t, (row, t) in pairs) for t in list(ranked)[: _RESULTS["text"]]]

    query = Shown("text", found.texts[row]) if modality == "text" else image(row)
    return Example(query, results(found.zero_shot), results(found.final))
