"""FedTaste as printed: the students' loss of equation 15, and all prompts averaged by branch."""

from typing import TYPE_CHECKING, ClassVar

from fedtaste.methods.prompt_method import PromptMethod, Terms

if TYPE_CHECKING:
    from fedtaste.retrieval.step import Step


def warmed_up(weight: float, round: int, warmup_rounds: int) -> float:
    """β_r of equation 15."""
    return weight * min(1, round / warmup_rounds)


class FedTastePaper(PromptMethod):
    defaults: ClassVar = {"learning_rate": 0.005, "keep_best": False}
    terms: ClassVar = ("pairs", "task", "topology", "spectral", "norm", "first_order", "anchors")
    uses_blueprint = True

    def loss(self, step: "Step") -> Terms:
        """Equation 15 for students. The paper leaves the teachers' loss open."""
        settings = self.settings
        anchors = {"anchors": (settings.anchor_weight, step.anchors)}
        if step.lesson.teacher:
            return {"pairs": (1, step.pairs), **anchors}
        topology = warmed_up(settings.topology_weight, step.lesson.round, settings.warmup_rounds)
        return {
            "task": (settings.task_weight, step.task),
            "topology": (topology, step.topology),
            "spectral": (settings.spectral_weight, step.spectral),
            "norm": (settings.norm_weight, step.norm),
            "first_order": (settings.first_order_weight, step.first_order),
            **anchors,
        }
