"""FedCola (Sun et al. 2024): a paired model and one for each modality, which share some parameters.

Its transformers share their attention and keep the rest apart. Here the prompts' keys, which steer
attention, are shared, and their values are kept apart.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from fedtaste.methods.method import Member, Outcome, Play, Round
from fedtaste.methods.prompt_method import PromptMethod, add, load, store
from fedtaste.methods.updates import Update, kind_of
from fedtaste.retrieval.messages import Parcel, Prompts
from fedtaste.structure.calibration import OTHER
from fedtaste.wire.tensors import encode

KEYS, VALUES = 0, 1


class FedCola(PromptMethod):
    defaults: ClassVar = {"learning_rate": 0.02}

    def open(self, round: Round[Parcel]) -> Play[Outcome]:
        store(round.state, "unimodal", self.plain(round))
        return (yield from super().open(round))

    def starting_prompts(self, round: Round[Parcel], member: Member[Parcel]) -> Prompts:
        return load(round.state, "prompts" if member.role == "teacher" else "unimodal")

    def task(self, round: Round[Parcel], member: Member[Parcel]) -> Parcel:
        """A student also gets the other modality's prompts, cut or padded to its tower's width."""
        task, kind = super().task(round, member), kind_of(member)
        if kind != "teacher":
            other = load(round.state, "unimodal")[OTHER[kind]]
            lent = self.shapes(round).zeros(kind)
            width = min(lent.shape[-1], other.shape[-1])
            lent[..., :width] = other[..., :width]
            task.lent_prompts.CopyFrom(encode(lent, 8))
        return task

    def aggregate(self, round: Round[Parcel], updates: Sequence[Update]) -> Play[None]:
        """Values come from a model's own kind of node, over the same total, which damps them."""
        shared = self.mean_steps(updates)
        for name, paired in (("prompts", True), ("unimodal", False)):
            own = [update for update in updates if (update.kind == "teacher") == paired]
            steps = self.mean_steps(own)
            for modality, step in shared.items():
                part, total = (
                    sum(update.samples for update in among if modality in update.steps)
                    for among in (own, updates)
                )
                values = part / total * steps.get(modality, step)[:, VALUES]
                add(round.state, name, {modality: np.stack([step[:, KEYS], values], axis=1)})
        yield from ()
