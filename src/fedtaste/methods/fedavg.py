"""FedAvg (McMahan et al. 2017) on the prompts. A tower that a node lacks counts as unchanged."""

from collections.abc import Sequence
from typing import ClassVar

from fedtaste.methods.method import Play, Round
from fedtaste.methods.prompt_method import PromptMethod, add
from fedtaste.methods.updates import Update
from fedtaste.retrieval.messages import Parcel


class FedAvg(PromptMethod):
    defaults: ClassVar = {"learning_rate": 0.04}

    def aggregate(self, round: Round[Parcel], updates: Sequence[Update]) -> Play[None]:
        total = sum(update.samples for update in updates)
        for modality, step in self.mean_steps(updates).items():
            held = sum(update.samples for update in updates if modality in update.steps)
            add(round.state, "prompts", {modality: held / total * step})
        yield from ()
