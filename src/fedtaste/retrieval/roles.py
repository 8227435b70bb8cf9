"""What each role does with which of its samples."""

from collections.abc import Sequence

import numpy as np

from fedtaste.data.sample import Sample, Split
from fedtaste.errors import FedTasteError
from fedtaste.settings import Role

MIN_PAIRS = 2
"""Fewer leave nothing to rank."""


def is_pair(sample: Sample) -> bool:
    return sample.image is not None and bool(sample.texts)


def check_role(samples: Sequence[Sample], role: Role) -> None:
    """Raise if the samples do not suit the role."""
    uses = samples_by_use(samples, role, np.random.default_rng(0))
    if role == "evaluator":
        if not (uses["validation"] or uses["test"]):
            raise FedTasteError(
                f"An evaluator needs at least {MIN_PAIRS} images with captions to validate or test "
                "on. Give it paired data."
            )
    elif not uses["train"]:
        raise FedTasteError(
            f"A {role} needs training samples, but all of these are marked validation or test. "
            "Give it other data, or join as an evaluator."
        )
    elif role == "teacher" and sum(map(is_pair, uses["train"])) < MIN_PAIRS:
        raise FedTasteError(
            f"A teacher needs at least {MIN_PAIRS} training images with captions. With images or "
            "texts alone, join as a student."
        )


def samples_by_use(
    samples: Sequence[Sample], role: Role, random: np.random.Generator, min_group: int = 1
) -> dict[Split, list[Sample]]:
    """Marked splits stand. An evaluator whose data has none validates on half and tests on half.

    Scores are means too, so a split with fewer than ``min_group`` pairs is not used.
    """
    uses: dict[Split, list[Sample]] = {"train": [], "validation": [], "test": []}
    for sample in samples:
        uses[sample.split or "train"].append(sample)
    if role == "evaluator":
        unmarked, uses["train"] = uses["train"], []
        if not (uses["validation"] or uses["test"]):
            order = sorted(random.permutation(len(unmarked)), key=lambda i: is_pair(unmarked[i]))
            uses["validation"] = [unmarked[index] for index in order[0::2]]
            uses["test"] = [unmarked[index] for index in order[1::2]]
    for split in uses.keys() - {"train"}:
        if role == "student" or sum(map(is_pair, uses[split])) < max(MIN_PAIRS, min_group):
            uses[split] = []
    return uses
