"""The default: the paper's method, changed so that students help where they can and never harm.

- Where there are labels, every node classifies its samples among the other modality's means.
- The students' steps are kept apart, and join the model only if it then validates better. Students
  whose steps are refused time after time rest for a while, which saves their work and traffic.
- Every node's means calibrate the final model: against hubs, and by agreement of labels.
"""

from collections.abc import Sequence
from itertools import product
from typing import ClassVar

from fedtaste.data.sample import MODALITIES
from fedtaste.methods import probation
from fedtaste.methods.fedtaste_paper import FedTastePaper
from fedtaste.methods.method import Member, Outcome, Play, Round, State
from fedtaste.methods.prompt_method import add, load, store
from fedtaste.methods.updates import Kind, Update
from fedtaste.methods.validation import Candidate, Scores, merit, score
from fedtaste.retrieval.messages import Parcel, Prompts

MIN_GAIN = 0.3
"""Merit that a tower's pending steps must add. Less is as likely to be chance."""


class FedTaste(FedTastePaper):
    defaults: ClassVar = {
        "learning_rate": 0.05,
        "weight_decay": 0.3,
        "anchor_weight": 1,
        "average_rounds": True,
        "calibration": 0.6,
        "agreement_weight": 0.3,
    }

    def open(self, round: Round[Parcel]) -> Play[Outcome]:
        store(round.state, "pending", self.plain(round))
        return (yield from super().open(round))

    def starting_prompts(self, round: Round[Parcel], member: Member[Parcel]) -> Prompts:
        prompts, pending = load(round.state, "prompts"), load(round.state, "pending")
        return (
            prompts if member.role == "teacher" else {m: prompts[m] + pending[m] for m in prompts}
        )

    def rests(self, round: Round[Parcel], kind: Kind) -> bool:
        """After n refusals in a row, from the second on, for the next n validation periods."""
        count, since = _refusals(round.state, kind)
        return count > 1 and round.number <= since + count * self.period

    def aggregate(self, round: Round[Parcel], updates: Sequence[Update]) -> Play[None]:
        teachers = [update for update in updates if update.kind == "teacher"]
        teachers = yield from probation.vetted(round, load(round.state, "prompts"), teachers)
        yield from super().aggregate(round, teachers)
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
        state["refusals"] = {
            **state.get("refusals", {}),
            **{
                m: [(_refusals(state, m)[0] + 1) * (m not in choices[best]), round.number]
                for m in merged
            },
        }
        state["students_kept"] = state.get("students_kept", 0) + len(choices[best])
        probation.watch(state, merit(scores[best]))
        return scores[best]

    def gauges(self, round: Round[Parcel]) -> dict[str, float]:
        """Also how often a tower took the students' steps, and a teacher's step was left out."""
        counts = {name: round.state.get(name, 0) for name in ("students_kept", "steps_refused")}
        return {**super().gauges(round), **counts}


def _refusals(state: State, kind: Kind) -> list[int]:
    """How many times in a row these students' steps were refused, and the round of the last."""
    return list(state.get("refusals", {}).get(kind, (0, 0)))
