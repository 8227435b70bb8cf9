"""The nodes' replies to a training task: checked, then bounded so that none outweighs the rest."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fedtaste.data.sample import Modality
from fedtaste.errors import Rejected
from fedtaste.methods.averaging import bounded_norm, lower_median
from fedtaste.methods.method import Member, State
from fedtaste.retrieval.messages import Parcel, Prompts, Shapes, modalities_of
from fedtaste.settings import Settings
from fedtaste.structure.calibration import Floats

Kind = Literal["teacher", "image", "text"]
KINDS: tuple[Kind, ...] = ("teacher", "image", "text")

MAX_COUNT_RATIO = 2.0
MAX_NORM_RATIO = 1.5
MAX_STEPS_AN_EPOCH = 4
"""AdamW moves a value by about the learning rate a step, and long runs of steps mostly cancel."""
_TERM_NAME = re.compile(r"[a-z_]{1,20}")
_MAX_TERMS = 12


@dataclass(frozen=True)
class Update:
    node: str
    kind: Kind
    steps: Prompts
    """What training added to each tower that the node holds."""
    samples: float
    losses: Mapping[str, float]
    public_features: Mapping[Modality, Floats]


def kind_of(member: Member[Parcel]) -> Kind:
    """A student with both modalities is sampled with the image students."""
    return "teacher" if member.role == "teacher" else modalities_of(member.ready.profile)[0]


def read_update(member: Member[Parcel], reply: Parcel, shapes: Shapes) -> Update:
    update, profile = reply.prompt_update, member.ready.profile
    steps = {m: shapes.prompts(m, getattr(update, m)) for m in modalities_of(profile)}
    losses = dict(sorted(update.losses.items()))
    if len(losses) > _MAX_TERMS or not all(
        _TERM_NAME.fullmatch(name) and abs(value) < 1e12 for name, value in losses.items()
    ):
        raise Rejected("its losses must be a few finite numbers with short names")
    features = shapes.features(reply.public_features, profile.public_pairs)
    if profile.public_pairs and features.keys() != steps.keys():
        raise Rejected("it must send the public features of the modalities that it holds")
    return Update(member.name, kind_of(member), steps, max(update.samples, 1), losses, features)


def bounded(updates: Sequence[Update], state: State, settings: Settings) -> list[Update]:
    """Hold each count and norm to a multiple of the median for that kind of node.

    The median is over every node's latest claim, since a round may have only one or two of a kind.
    """
    claims = {key: dict(values) for key, values in state.get("claims", {}).items()}
    for update in updates:
        claims.setdefault(f"{update.kind} samples", {})[update.node] = update.samples
        for modality, step in update.steps.items():
            norm = float(np.linalg.norm(step))
            claims.setdefault(f"{update.kind} {modality}", {})[update.node] = norm
    state["claims"] = claims
    typical = {key: lower_median(list(values.values())) for key, values in claims.items()}
    reach = settings.learning_rate * settings.local_epochs * MAX_STEPS_AN_EPOCH

    def held(update: Update) -> Update:
        steps = {}
        for modality, step in update.steps.items():
            limit = MAX_NORM_RATIO * typical[f"{update.kind} {modality}"]
            steps[modality] = bounded_norm(step, min(limit, reach * math.sqrt(step.size)))
        samples = min(update.samples, MAX_COUNT_RATIO * typical[f"{update.kind} samples"])
        return replace(update, steps=steps, samples=samples)

    return [held(update) for update in updates]


def mean_losses(updates: Sequence[Update], names: Sequence[str]) -> dict[str, float]:
    """Only known terms are kept, because their names become metric labels."""
    seen = {name: [u.losses[name] for u in updates if name in u.losses] for name in names}
    return {name: float(np.mean(values)) for name, values in seen.items() if values}
