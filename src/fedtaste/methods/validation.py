"""Having models scored on held-out pairs, and choosing between them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from fedtaste.errors import Rejected
from fedtaste.methods.averaging import bounded_counts
from fedtaste.methods.method import Member, Play, Round, ask
from fedtaste.retrieval.messages import Parcel, Prompts, calibration_message
from fedtaste.scores import RANKS
from fedtaste.structure.calibration import Calibration
from fedtaste.wire.tensors import encode
from fedtaste.wire.v1.retrieval_pb2 import Trial, Verdict

Scores = Mapping[str, float]

RECALLS = tuple(f"{way}_r{rank}" for way in ("i2t", "t2i") for rank in RANKS)
HEADLINES = ("r1_sum", "class_map")


@dataclass(frozen=True)
class Candidate:
    """A model. With no arguments, plain CLIP."""

    prompts: Prompts = field(default_factory=dict)
    calibration: Calibration | None = None


def merit(scores: Scores) -> float:
    """One figure to choose by. Recall at three ranks is much steadier than at the first alone."""
    return sum(scores[name] for name in RECALLS) / len(RANKS) + scores.get("class_map", 0)


def no_worse(scores: Scores, reference: Scores) -> bool:
    headlines = all(scores.get(name, 0) >= reference.get(name, 0) for name in HEADLINES)
    return headlines and merit(scores) >= merit(reference)


def judges(round: Round[Parcel], phase: Literal["validate", "test"]) -> list[Member[Parcel]]:
    """The evaluators that have such pairs or, with none, the teachers that do."""
    able = [m for m in round.members if getattr(m.ready.profile, f"can_{phase}")]
    evaluators = [member for member in able if member.role == "evaluator"]
    # In a run that began with an evaluator, the teachers have trained on all of their pairs.
    unseen = phase == "test" or round.state.get("hold_out", False)
    return evaluators or [member for member in able if member.role == "teacher" and unseen]


def score(
    round: Round[Parcel], phase: Literal["validate", "test"], candidates: Sequence[Candidate]
) -> Play[list[Scores]]:
    """Each candidate's scores, averaged over the judges by their pairs; [] if none answers."""

    def accept(name: str, reply: Parcel) -> Verdict:
        if len(reply.verdict.scores) != len(candidates):
            raise Rejected(f"its verdict must score {len(candidates)} models")
        for scores in reply.verdict.scores:
            values = [scores.values.get(name, np.nan) for name in RECALLS]
            if not all(0 <= value <= 100 for value in [*values, scores.values.get("class_map", 0)]):
                raise Rejected("its scores must be percentages")
        return reply.verdict

    asked = [judge.name for judge in judges(round, phase)]
    tasks = dict.fromkeys(asked, Parcel(trial=_trial(candidates))) if asked else {}
    verdicts = list((yield from ask(phase, tasks, accept, {"verdict"})).values())
    return [_averaged(verdicts, index) for index in range(len(candidates))] if verdicts else []


def _averaged(verdicts: Sequence[Verdict], index: int) -> Scores:
    weights = bounded_counts([verdict.pairs for verdict in verdicts])
    given = [verdict.scores[index].values for verdict in verdicts]
    means = {}
    for name in (*RECALLS, "class_map"):
        if having := [at for at, values in enumerate(given) if name in values]:
            means[name] = float(np.average([given[at][name] for at in having], 0, weights[having]))
    return {**means, "r1_sum": means["i2t_r1"] + means["t2i_r1"]}


def _trial(candidates: Sequence[Candidate]) -> Trial:
    trial = Trial()
    positions: dict[int, int] = {}

    def position(part: Any, parts: Any, pack: Callable[[Any], Any]) -> int:
        if part is not None and id(part) not in positions:
            parts.append(pack(part))
            positions[id(part)] = len(parts)
        return positions.get(id(part), 0)

    for candidate in candidates:
        entry = trial.entries.add()
        entry.calibration = position(candidate.calibration, trial.calibrations, calibration_message)
        for modality, prompts in candidate.prompts.items():
            if prompts.any():
                name = f"{modality}_prompts"
                setattr(
                    entry, name, position(prompts, getattr(trial, name), lambda p: encode(p, 8))
                )
    return trial
