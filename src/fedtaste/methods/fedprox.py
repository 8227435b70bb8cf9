"""FedProx (Li et al. 2020): FedAvg, with nodes held near the prompts that they received."""

from typing import TYPE_CHECKING, ClassVar

from fedtaste.methods.fedavg import FedAvg
from fedtaste.methods.prompt_method import Terms

if TYPE_CHECKING:
    from torch import Tensor

    from fedtaste.retrieval.step import Step


class FedProx(FedAvg):
    defaults: ClassVar = {"learning_rate": 0.005}
    terms: ClassVar = (*FedAvg.terms, "proximal")

    def loss(self, step: "Step") -> Terms:
        def proximal() -> "Tensor":
            return step.total(lambda m: (step.prompts[m] - step.lesson.received[m]).square().sum())

        return {**super().loss(step), "proximal": (self.settings.proximal_weight / 2, proximal)}
