"""The end of an image-text run: choosing the prompts and the calibration, and scoring them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fedtaste.data.sample import MODALITIES, Modality
from fedtaste.methods.method import Play, Round
from fedtaste.methods.structure_channel import StructureChannel
from fedtaste.methods.validation import Candidate, Scores, merit, no_worse, score
from fedtaste.retrieval.messages import Bank, Parcel, Prompts
from fedtaste.settings import Settings
from fedtaste.structure.agreement import agreement_of
from fedtaste.structure.calibration import Calibration, balance

BENEFIT_OF_THE_DOUBT = 0.3
"""Merit that a less likely option must gain to be preferred, since validation is noisy."""
AGREEMENTS = {"complete": (0.4, 1), "partial": (0.7, 1 / 3)}
"""Threshold and share of the weight, for when the known labels cover the data and when not."""


def choose_prompts(round: Round[Parcel], by_round: Mapping[int, Prompts]) -> Play[int]:
    """The round that validates best, where 0 is plain CLIP. Later rounds win ties."""
    numbers = sorted(by_round)
    scores = yield from score(round, "validate", [Candidate(by_round[n]) for n in numbers])
    if not scores:
        return int(round.state["best"]["round"]) if "best" in round.state else numbers[-1]
    sound = [(merit(s), n) for n, s in zip(numbers, scores, strict=True) if no_worse(s, scores[0])]
    return max(sound)[1]


def choose_calibration(
    round: Round[Parcel], channel: StructureChannel, prompts: Prompts, settings: Settings
) -> Play[tuple[dict[str, str], Calibration | None]]:
    """The label agreement and then the bank, each as far as it validates, and their names."""
    labelled = settings.agreement_weight > 0 and len(channel.groups.labels) > 1
    nodes = round.with_role("teacher", "student") if labelled or settings.calibration else []
    bank, familiar, anchors = yield from channel.gather(
        nodes, prompts, cells=settings.calibration > 0, anchors=labelled
    )
    nothing = {modality: means[:0] for modality, means in bank.items()}
    plain = Calibration(nothing, {m: means[:, 0] for m, means in nothing.items()}, 0)

    agreements = {
        name: replace(plain, agreement=agreement)
        for name, (threshold, share) in AGREEMENTS.items()
        if (agreement := agreement_of(anchors, threshold, share * settings.agreement_weight))
    }
    labels, base = yield from _choose(round, prompts, {"none": plain, **agreements})

    banks = {"everyone": bank, "teachers": {m: bank[m][: familiar[m]] for m in MODALITIES}}
    if all(len(bank[m]) == familiar[m] for m in MODALITIES):
        del banks["everyone"]
    options = {
        name: _with_bank(base, means, familiar, settings.calibration)
        for name, means in banks.items()
        if all(map(len, means.values()))
    }
    name, chosen = yield from _choose(round, prompts, {**options, "none": base})
    return {"labels": labels, "bank": name}, None if chosen is plain else chosen


def _with_bank(
    base: Calibration, means: Bank, familiar: Mapping[Modality, int], strength: float
) -> Calibration:
    """The means are put in order of a coordinate, which hides the node that each is from."""
    potentials = balance(means, familiar)
    order = {modality: np.argsort(means[modality][:, 0]) for modality in MODALITIES}
    return Calibration(
        {modality: means[modality][rows] for modality, rows in order.items()},
        {modality: potentials[modality][rows] for modality, rows in order.items()},
        strength,
        base.agreement,
    )


def _choose(
    round: Round[Parcel], prompts: Prompts, options: Mapping[str, Calibration]
) -> Play[tuple[str, Calibration]]:
    """The first option, unless a later one validates clearly better."""
    chosen = next(iter(options))
    candidates = [Candidate(), *(Candidate(prompts, option) for option in options.values())]
    if len(options) > 1 and (scores := (yield from score(round, "validate", candidates))):
        merits = {
            name: merit(scored) - BENEFIT_OF_THE_DOUBT * rank
            for rank, (name, scored) in enumerate(zip(options, scores[1:], strict=True))
            if name == "none" or no_worse(scored, scores[0])
        }
        chosen = max(merits, key=merits.__getitem__)
    return chosen, options[chosen]


def summarise(round: Round[Parcel], model: Candidate) -> Play[dict[str, Any]]:
    """Test scores or, where no node has test pairs, validation scores. They choose nothing."""
    candidates = {
        "zero_shot": Candidate(),
        "uncalibrated": Candidate(model.prompts),
        "final": model,
    }
    scores: list[Scores] = yield from score(round, "test", list(candidates.values()))
    scored_on = "test"
    if not scores:
        scores = yield from score(round, "validate", list(candidates.values()))
        scored_on = "validation"
    if not scores:
        return {**{name: {} for name in candidates}, "scored_on": "nothing"}
    return {**dict(zip(candidates, scores, strict=True)), "scored_on": scored_on}
