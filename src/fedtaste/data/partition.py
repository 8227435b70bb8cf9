"""Dividing one data set into held-out splits and the parts of simulated nodes."""

import hashlib
import logging
import os
import re
import secrets
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedtaste.data.images import image_bytes, suffix_of
from fedtaste.data.sample import Modality, Sample, Split
from fedtaste.data.table import write_table
from fedtaste.errors import FedTasteError
from fedtaste.events import log
from fedtaste.seeds import derive_seed, random_for

HELD_OUT_SHARE = 0.1
MAX_HELD_OUT = 1_000
"""The size of the usual retrieval test sets; larger galleries only slow each round's scoring."""
MIN_PART = 5
"""A node with fewer samples could release no mean under the privacy floor."""
WORKABLE_PART = 16
CLUSTERS = 32

Indices = NDArray[np.int64]


def hold_out(
    samples: Sequence[Sample], seed: int
) -> tuple[list[Sample], list[Sample], list[Sample]]:
    """The train, validation and test samples, each marked with its split.

    Given splits stand. A missing one is drawn from the rest, evenly over labels, and from pairs if
    there are any, since only pairs can be scored. Copies of an image (or of a text without one)
    stay on one side; where the given splits disagree, only the most held-out copies are kept.
    """
    contents = [_content(sample, seed) for sample in samples]
    sides: dict[bytes, Split] = {}
    held_out: tuple[Split, Split] = ("validation", "test")
    for split in held_out:
        sides |= {c: split for c, s in zip(contents, samples, strict=True) if s.split == split}

    free = {c: s for c, s in zip(contents, samples, strict=True) if c not in sides}
    free = {c: s for c, s in free.items() if s.image is not None and s.texts} or free
    size = min(max(2, round(HELD_OUT_SHARE * len(free))), MAX_HELD_OUT)
    for split in held_out:
        if not any(sample.split == split for sample in samples):
            if len(free) <= size:
                raise FedTasteError(
                    f"Only {len(free)} distinct samples are left to train on, too few to hold out "
                    f"a {split} split. Add data, or mark more rows as train in the split column."
                )
            order = sorted(free, key=lambda content: (free[content].label or "", content))
            for step in range(size):
                content = order[(2 * step + 1) * len(order) // (2 * size)]
                sides[content] = split
                del free[content]

    given = {c for c, sample in zip(contents, samples, strict=True) if sample.split in held_out}
    splits: dict[Split, list[Sample]] = {"train": [], "validation": [], "test": []}
    for content, sample in zip(contents, samples, strict=True):
        side = sides.get(content, "train")
        if content not in given or sample.split == side:
            splits[side].append(sample._replace(split=side))
    _warn_of_copies(len(samples) - sum(map(len, splits.values())))
    return splits["train"], splits["validation"], splits["test"]


def apart_from(
    held_out: Sequence[Sample], pool: Sequence[Sample] | None, modality: Modality
) -> list[Sample] | None:
    """The pool without held-out images or texts, which another source may well contain."""

    def marks(sample: Sample) -> set[str | bytes]:
        if modality == "text":
            return set(sample.texts)
        return set() if sample.image is None else {_content(sample, 0)}

    if pool is None:
        return None
    taken = set().union(*map(marks, held_out))
    kept = [sample for sample in pool if taken.isdisjoint(marks(sample))]
    _warn_of_copies(len(pool) - len(kept))
    return kept


def _warn_of_copies(count: int) -> None:
    if count:
        log("left_out_copies_of_held_out_samples", logging.WARNING, samples=count)


def _content(sample: Sample, seed: int) -> bytes:
    """Equal for copies, and in an order that the seed shuffles."""
    data = "\n".join(sample.texts).encode() if sample.image is None else image_bytes(sample.image)
    digest = hashlib.sha256(derive_seed(seed, "hold out").to_bytes(8))
    digest.update(data)
    return digest.digest()


def strata_from_labels(samples: Sequence[Sample]) -> Indices:
    """A number for each sample's label, shape (samples,). Having none counts as one more label."""
    numbers = {label: i for i, label in enumerate(sorted({s.label or "" for s in samples}))}
    return np.array([numbers[sample.label or ""] for sample in samples], dtype=np.int64)


def strata_from_features(features: NDArray[np.floating], seed: int) -> Indices:
    """The k-means cluster of each row of features (samples, width), by direction."""
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize

    clusters = min(CLUSTERS, max(1, len(features) // 10))
    model = KMeans(clusters, n_init=1, random_state=derive_seed(seed, "strata") % 2**32)
    return np.asarray(model.fit_predict(normalize(np.asarray(features, np.float64))), np.int64)


def partition(
    train: Sequence[Sample],
    strata: NDArray[np.integer],
    *,
    teachers: int,
    image_students: int,
    text_students: int,
    alpha: float,
    seed: int,
    image_pool: Sequence[Sample] | None = None,
    text_pool: Sequence[Sample] | None = None,
) -> dict[str, list[Sample]]:
    """Each node's samples, by name: teacher-00, ..., image-00, ..., text-00, ...

    Each stratum is shared among the nodes in proportions drawn from Dirichlet(alpha). Students keep
    one modality of what they are dealt. Unpaired samples go to the students of their modality, or
    to the teachers if there are none. A pool replaces its students' samples by as many of its own,
    and changes no other part.
    """
    counts = {"teacher": teachers, "image": image_students, "text": text_students}
    roles = np.repeat(list(counts), list(counts.values()))
    if not len(roles):
        raise FedTasteError("There are no nodes to share the data among. Ask for some teachers.")
    least = min(max(MIN_PART, len(train) // (2 * len(roles))), WORKABLE_PART)
    kinds = np.array([_kind(sample) for sample in train], dtype=str)
    strata = np.asarray(strata, dtype=np.int64)
    owners = np.full(len(train), -1)

    needs = np.full(len(roles), least)
    for kind in ("image", "text", "pair"):
        members = np.flatnonzero(kinds == kind)
        if kind == "pair":
            nodes = np.arange(len(roles))
            while needs.sum() > len(members) and least > MIN_PART:
                needs, least = np.maximum(needs - 1, 0), least - 1
            if needs.sum() > len(members):
                raise FedTasteError(
                    f"{len(members):,} training samples with both an image and a text are too few "
                    f"for {len(roles)} nodes of at least {MIN_PART} samples each. Add data, or "
                    "lower --teachers, --image-students and --text-students."
                )
            quotas = needs
        else:
            nodes = np.flatnonzero(roles == (kind if counts[kind] else "teacher"))
            quotas = np.full(len(nodes), min(least, len(members) // max(1, len(nodes))))
            needs[nodes] -= quotas * bool(counts[kind])
        if len(members) and len(nodes):
            random = random_for(seed, "partition", kind)
            owners[members] = nodes[_deal(strata[members], quotas, alpha, random)]

    parts: dict[str, list[Sample]] = {}
    pools = {"teacher": None, "image": image_pool, "text": text_pool}
    for role, pool in pools.items():
        dealt = [
            [train[i] for i in np.flatnonzero(owners == node).tolist()]
            for node in np.flatnonzero(roles == role)
        ]
        if role != "teacher":
            modality: Modality = "image" if role == "image" else "text"
            if pool is not None and dealt:
                dealt = _deal_pool(pool, modality, [len(part) for part in dealt], alpha, seed)
            dealt = [[_only(modality, sample) for sample in part] for part in dealt]
        parts |= {f"{role}-{number:02}": part for number, part in enumerate(dealt)}
    return parts


def _kind(sample: Sample) -> str:
    return "text" if sample.image is None else "pair" if sample.texts else "image"


def _only(modality: Modality, sample: Sample) -> Sample:
    return sample._replace(texts=()) if modality == "image" else sample._replace(image=None)


def _deal(strata: Indices, quotas: Indices, alpha: float, random: np.random.Generator) -> Indices:
    """Each sample's node, shape (samples,), such that node n has at least quotas[n]."""
    _, strata, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    shares = random.dirichlet(np.full(len(quotas), alpha), len(sizes))  # (strata, nodes)
    shuffled = random.permutation(len(strata))
    owners = np.empty(len(strata), dtype=np.int64)
    owners[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.repeat(
        np.tile(np.arange(len(quotas)), len(sizes)), random.multinomial(sizes, shares).ravel()
    )
    # A node that is short takes from its own favourite strata, which keeps the skew.
    spare = np.bincount(owners, minlength=len(quotas)) - quotas
    for node in np.flatnonzero(spare < 0):
        for sample in shuffled[np.argsort(-shares[strata[shuffled], node], kind="stable")]:
            if spare[owners[sample]] > 0:
                spare[owners[sample]] -= 1
                owners[sample] = node
                spare[node] += 1
                if spare[node] == 0:
                    break
    return owners


def _deal_pool(
    pool: Sequence[Sample], modality: Modality, sizes: list[int], alpha: float, seed: int
) -> list[list[Sample]]:
    usable = [s for s in pool if _kind(s) in (modality, "pair") and s.split in (None, "train")]
    if len(usable) < MIN_PART * len(sizes):
        raise FedTasteError(
            f"--{modality}-data has {len(usable):,} training {modality}s, too few for {len(sizes)} "
            f"students of at least {MIN_PART} each. Add data, or lower --{modality}-students."
        )
    random = random_for(seed, "pool", modality)
    drawn = np.sort(random.permutation(len(usable))[: sum(sizes)])
    chosen = [usable[i]._replace(split="train") for i in drawn]
    quotas = np.full(len(sizes), min(*sizes, WORKABLE_PART, len(chosen) // len(sizes)))
    owners = _deal(strata_from_labels(chosen), quotas, alpha, random)
    return [[chosen[i] for i in np.flatnonzero(owners == node)] for node in range(len(sizes))]


def write_part(samples: Sequence[Sample], folder: Path) -> None:
    """Write the samples as a folder that needs no other file: samples.csv and copies of images."""
    folder = Path(folder).resolve()
    # The folder appears whole or not at all: half of one would read as a smaller data set.
    draft = folder.with_name(f".{folder.name}-{secrets.token_hex(4)}")
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise FedTasteError(f"{folder} already exists. Choose a new or empty folder.")
        draft.mkdir(parents=True)
        rows = []
        for number, sample in enumerate(samples):
            image = _copy_image(sample, number, draft)
            item = "" if image else number
            rows += [(image, item, t, sample.label, sample.split) for t in sample.texts or [""]]
        header = ("image", "item", "caption", "label", "split")
        kept = [i for i in range(len(header)) if any(row[i] not in ("", None) for row in rows)]
        cells = ([row[i] for i in kept] for row in rows)
        write_table(draft / "samples.csv", [header[i] for i in kept], cells)
        draft.rename(folder)
    except OSError as error:
        raise FedTasteError(f"Cannot write {folder}: {error.strerror}.") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _copy_image(sample: Sample, number: int, folder: Path) -> str:
    if sample.image is None:
        return ""
    if isinstance(sample.image, bytes):
        ending = suffix_of(sample.image)
    else:  # the old name stays recognisable, in characters that every system takes
        ending = "-" + re.sub(r"[^A-Za-z0-9._-]", "_", os.path.basename(sample.image))[-100:]
    name = f"images/{number:06}{ending}"
    (folder / "images").mkdir(exist_ok=True)
    (folder / name).write_bytes(image_bytes(sample.image))
    return name
