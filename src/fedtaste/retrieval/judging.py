"""Scoring models on a node's held-out pairs."""

from collections.abc import Sequence
from functools import cache
from typing import TypeVar

import numpy as np
import torch

from fedtaste.data.sample import Modality
from fedtaste.errors import Rejected
from fedtaste.retrieval.holdings import Holdings
from fedtaste.retrieval.messages import Shapes
from fedtaste.scores import retrieval_scores
from fedtaste.structure.calibration import Floats
from fedtaste.structure.cells import Indices
from fedtaste.wire.v1.retrieval_pb2 import Trial, Verdict

T = TypeVar("T")
MAX_ENTRIES = 16


def judge(trial: Trial, shapes: Shapes, holdings: Holdings, samples: Indices) -> Verdict:
    """The scores of each of the trial's models on those samples."""
    if len(trial.entries) > MAX_ENTRIES:
        raise Rejected(f"a trial has more than {MAX_ENTRIES} models")
    rows = {modality: holdings.rows_of(modality, samples) for modality in holdings.activations}
    with_image = holdings.sample_of_row["image"][rows["image"]]
    image_of_sample = np.full(len(holdings.samples), -1)
    image_of_sample[with_image] = np.arange(len(with_image))
    image_of_text = image_of_sample[holdings.sample_of_row["text"][rows["text"]]]
    labels = [holdings.samples[sample].label for sample in with_image]
    paired = np.intersect1d(samples, holdings.paired)
    labelled = paired[[holdings.samples[sample].label is not None for sample in paired]]
    if not holdings.enough(labelled):  # class mAP would be a mean over these few
        labels = [None] * len(labels)

    @cache
    def embedded(modality: Modality, position: int) -> Floats:
        prompts = shapes.zeros(modality)
        if position:
            prompts = shapes.prompts(modality, _at(getattr(trial, f"{modality}_prompts"), position))
        return holdings.embed(modality, torch.tensor(prompts), rows[modality])

    verdict = Verdict(pairs=len(paired))
    for entry in trial.entries:
        images, texts = embedded("image", entry.image_prompts), embedded("text", entry.text_prompts)
        if entry.calibration:
            calibration = shapes.calibration(_at(trial.calibrations, entry.calibration))
            images, texts = calibration.fold("image", images), calibration.fold("text", texts)
        captions = holdings.caption_of_row[rows["text"]]
        verdict.scores.add(values=retrieval_scores(images, texts, image_of_text, captions, labels))
    return verdict


def _at(parts: Sequence[T], position: int) -> T:
    if position > len(parts):
        raise Rejected("a trial refers to a part that it does not have")
    return parts[position - 1]
