"""The default: the paper's method, changed so that students help where they can and never harm.

- Where there are labels, every node classifies its samples among the other modality's means.
- Where there are none, students undo the scatter that the teachers' training causes in new data.
- The students' steps are kept apart, and join the model only if it then validates better.
- Every node's cell means calibrate the final model.
"""

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, ClassVar

from fedtaste.data.sample import MODALITIES
from fedtaste.methods.fedtaste_paper import FedTastePaper
from fedtaste.methods.method import Member, Outcome, Play, Round
from fedtaste.methods.prompt_method import Terms, add, load, store
from fedtaste.methods.updates import Update
from fedtaste.methods.validation import Candidate, Scores, merit, score
from fedtaste.retrieval.messages import Parcel, Prompts

if TYPE_CHECKING:
    from fedtaste.retrieval.step import Step

MIN_GAIN = 0.05
"""Merit that a tower's pending steps must add."""


class FedTaste(FedTastePaper):
    defaults: ClassVar = {
        "learning_rate": 0.04,
        "weight_decay": 0.2,
        "anchor_weight": 1,
        "average_rounds": True,
        "calibration": 0.6,
        "agreement_weight": 0.3,
    }

    terms: ClassVar = (*FedTastePaper.terms, "steadiness")

    def loss(self, step: "Step") -> Terms:
        """Pulling a cluster together blurs what retrieval must tell apart; a label's is no harm."""
        terms, settings = super().loss(step), self.settings
        if step.lesson.teacher or not settings.steadiness_weight:
            return terms
        return {
            **terms,
            "task": (settings.task_weight, lambda: step.task(labelled_only=True)),
            "steadiness": (settings.steadiness_weight, step.steadiness),
        }

    def open(self, round: Round[Parcel]) -> Play[Outcome]:
        store(round.state, "pending", self.plain(round))
        return (yield from super().open(round))

    def starting_prompts(self, round: Round[Parcel], member: Member[Parcel]) -> Prompts:
        prompts, pending = load(round.state, "prompts"), load(round.state, "pending")
        return (
            prompts if member.role == "teacher" else {m: prompts[m] + pending[m] for m in prompts}
        )

    def aggregate(self, round: Round[Parcel], updates: Sequence[Update]) -> Play[None]:
        yield from super().aggregate(round, [u for u in updates if u.kind == "teacher"])
        steps = self.mean_steps([update for update in updates if update.kind != "teacher"])
        target = "pending" if self.settings.validate_students else "prompts"
        add(round.state, target, {m: self.settings.student_step * s for m, s in steps.items()})

    def review(self, round: Round[Parcel]) -> Play[Scores | None]:
        """Try the model with and without each tower's pending steps, and keep the best."""
        state = round.state
        model, pending = load(state, "model"), load(state, "pending")
        merged = {m: model[m] + pending[m] for m in MODALITIES if pending[m].any()}
        choices = [
            [modality for modality, taken in zip(merged, flags, strict=True) if taken]
            for flags in product((False, True), repeat=len(merged))
        ]
        candidates = [Candidate(model | {m: merged[m] for m in choice}) for choice in choices]
        scores = yield from score(round, "validate", candidates)
        store(state, "pending", self.plain(round))
        if not scores:
            return None
        best = max(range(len(choices)), key=lambda i: merit(scores[i]) - MIN_GAIN * len(choices[i]))
        for name in ("prompts", "model"):
            add(state, name, {modality: pending[modality] for modality in choices[best]})
        state["students_kept"] = state.get("students_kept", 0) + len(choices[best])
        return scores[best]

    def gauges(self, round: Round[Parcel]) -> dict[str, float]:
        """``students_kept`` counts the times that a tower has taken the students' steps."""
        return {**super().gauges(round), "students_kept": round.state.get("students_kept", 0)}
