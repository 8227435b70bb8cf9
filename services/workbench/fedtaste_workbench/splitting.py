"""One data set made into the parts of a federation, for ``simulate`` and ``partition``."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedtaste.data import partition as dealing
from fedtaste.data.digest import data_digest
from fedtaste.data.sample import MODALITIES, Sample
from fedtaste.errors import FedTasteError
from fedtaste.methods.method import Job
from fedtaste.seeds import random_for
from fedtaste.settings import Configuration, Role
from fedtaste_node.roles import read_data
from fedtaste_workbench.display import Display
from fedtaste_workbench.identity import own_choices, weights_digest

TEST = "test"
_ROLES: dict[str, Role] = {
    "teacher": "teacher",
    "image": "student",
    "text": "student",
    "owner": "owner",
    TEST: "evaluator",
}


@dataclass(frozen=True)
class Source:
    """Data as read. With no path, it is the embedded demo."""

    job: Job
    data: Any
    image_pool: Sequence[Sample] | None = None
    text_pool: Sequence[Sample] | None = None


@dataclass(frozen=True)
class Federation:
    job: Job
    parts: dict[str, Any]
    """Each node's data by its name: teacher-00, image-00, text-00, owner-00, ... and test."""
    identity: dict[str, Any]
    """What a resumed simulation must share with the first attempt."""
    train: Sequence[Sample] = ()
    """The training samples before they were dealt out."""

    def public_pairs(self, count: int, seed: int) -> list[Sample]:
        """A stand-in for a public data set: some training pairs, which every node is then given."""
        pairs = [sample for sample in self.train if sample.image is not None and sample.texts]
        chosen = random_for(seed, "public").permutation(len(pairs))[: min(count, len(pairs) // 5)]
        return [pairs[index] for index in sorted(chosen)]


def role_of(part: str) -> Role:
    return _ROLES[part.partition("-")[0]]


def read_source(
    settings: Configuration,
    display: Display,
    data: Path | None = None,
    image_data: Path | None = None,
    text_data: Path | None = None,
) -> Source:
    def read(path: Path) -> tuple[Job, Any]:
        with display.task(f"Reading {path}"):
            job, found, description = read_data(path, settings)
        display.say(description)
        return job, found

    def pool(path: Path | None) -> Sequence[Sample] | None:
        if path is None or (data and path.resolve() == data.resolve()):
            return None
        pool_job, samples = read(path)
        if "graph" in (job, pool_job):
            raise FedTasteError("--image-data and --text-data do not go with graphs.")
        return list(samples)

    if data is None:
        from fedtaste.data.demo import demo_samples

        display.say(["No --data: using scikit-learn's handwritten digits, captioned by label."])
    job: Job = "retrieval"
    job, found = read(data) if data else (job, demo_samples())
    return Source(job, found, pool(image_data), pool(text_data))


def split_source(
    source: Source, settings: Configuration, display: Display, *, pooled: bool = False
) -> Federation:
    """With ``pooled``, one node gets all the training data."""
    if source.job == "graph":
        from fedtaste.data.graph_partition import partition_graph

        owners = 1 if pooled else settings.owners
        with display.task("Cutting the graph"):
            graphs = partition_graph(
                source.data, owners=owners, partition=settings.partition, seed=settings.seed
            )
        return Federation("graph", graphs, _identity(settings, graphs))
    train, validation, test = dealing.hold_out(source.data, settings.seed)
    if pooled:
        parts = {"teacher-00": train}
    else:
        parts = dealing.partition(
            train,
            _strata(train, settings, display),
            teachers=settings.teachers,
            image_students=settings.image_students,
            text_students=settings.text_students,
            alpha=settings.alpha,
            seed=settings.seed,
            image_pool=dealing.apart_from(validation + test, source.image_pool, "image"),
            text_pool=dealing.apart_from(validation + test, source.text_pool, "text"),
        )
    parts[TEST] = validation + test
    return Federation("retrieval", parts, _identity(settings, parts), train)


def write_parts(federation: Federation, folder: Path) -> None:
    from fedtaste.data.graph_partition import write_graph

    write = write_graph if federation.job == "graph" else dealing.write_part
    for name, part in federation.parts.items():
        write(part, folder / name)


def _strata(
    train: Sequence[Sample], settings: Configuration, display: Display
) -> NDArray[np.int64]:
    """Labels, or else clusters of frozen features: of the first text, being cheapest, if any."""
    if any(sample.label for sample in train):
        return dealing.strata_from_labels(train)
    from fedtaste.clip.backbone import load_backbone
    from fedtaste.clip.cache import ActivationCache
    from fedtaste.clip.encoder import Encoder

    backbone = load_backbone(settings.backbone, settings.weights, settings.device)
    cache = ActivationCache(settings.cache_dir, settings.cache_gb)
    features = np.empty((len(train), backbone.embedding_size), np.float32)
    for modality in MODALITIES:
        items = {
            row: sample.texts[0] if sample.texts else sample.image or ""
            for row, sample in enumerate(train)
            if bool(sample.texts) == (modality == "text")
        }
        if items:
            # Frozen features are the same at any depth, and at this one the nodes reuse the work.
            depth = min(settings.prompt_depth, backbone.towers[modality].layers)
            encoder = Encoder(backbone, modality, depth, cache)
            with display.task(f"Clustering {modality}s") as progress:
                features[list(items)] = encoder.prepare(list(items.values()), progress).frozen.cpu()
    return dealing.strata_from_features(features, settings.seed)


def _identity(settings: Configuration, parts: dict[str, Any]) -> dict[str, Any]:
    weights, data = weights_digest(settings.weights), data_digest(*parts.values())
    return {**own_choices(settings), "weights": weights, "data": data}
