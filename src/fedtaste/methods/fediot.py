"""FedIoT (Zhao et al. 2022): each tower is averaged over its holders; paired ones weigh more."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from fedtaste.methods.method import Play, Round
from fedtaste.methods.prompt_method import PromptMethod
from fedtaste.methods.updates import Update
from fedtaste.retrieval.messages import Parcel

PAIRED_WEIGHT = 100


class FedIoT(PromptMethod):
    defaults: ClassVar = {"learning_rate": 0.02}

    def aggregate(self, round: Round[Parcel], updates: Sequence[Update]) -> Play[None]:
        weighted = [
            replace(u, samples=PAIRED_WEIGHT * u.samples) if u.kind == "teacher" else u
            for u in updates
        ]
        return super().aggregate(round, weighted)
