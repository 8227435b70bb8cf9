"""Teachers on probation: a step whose opposite validates clearly better is left out.

Bounds limit how far a teacher moves the model, but with two teachers in a round no rule can outvote
one that pushes the wrong way. Validating every step would double the run's work, so a teacher is
checked when it is new, after it has failed, and after the model has got clearly worse.
"""

from collections.abc import Sequence

from fedtaste.methods.method import Play, Round, State
from fedtaste.methods.updates import Update
from fedtaste.methods.validation import Candidate, judges, merit, score
from fedtaste.retrieval.messages import Parcel, Prompts

MARGIN = 2.0
"""Merit by which the opposite step must win, and by which the model must fall behind its best."""
MAX_CHECKS = 4
"""In one round. Where more teachers train, each weighs too little to need it urgently."""


def vetted(round: Round[Parcel], prompts: Prompts, updates: Sequence[Update]) -> Play[list[Update]]:
    """The updates that may count. A teacher owes one pass, and two more for each failure."""
    owed = dict(round.state.get("probation", {}))
    suspects = sorted(updates, key=lambda update: -owed.get(update.node, 1))[:MAX_CHECKS]
    suspects = [update for update in suspects if owed.get(update.node, 1)]
    evaluated = any(judge.role == "evaluator" for judge in judges(round, "validate"))
    if not (suspects and evaluated):  # the teachers' own few pairs are too noisy
        return list(updates)
    candidates = [
        Candidate({modality: prompts[modality] + sign * step for modality, step in u.steps.items()})
        for u in suspects
        for sign in (1, -1)
    ]
    merits = [merit(scores) for scores in (yield from score(round, "validate", candidates))]
    failed = set()
    for update, forwards, backwards in zip(suspects, merits[0::2], merits[1::2], strict=False):
        if backwards > forwards + MARGIN:
            failed.add(update.node)
        owed[update.node] = owed.get(update.node, 1) + (2 if update.node in failed else -1)
    round.state["probation"] = owed
    round.state["steps_refused"] = round.state.get("steps_refused", 0) + len(failed)
    return [update for update in updates if update.node not in failed]


def watch(state: State, current: float) -> None:
    """Put every teacher back on probation if the model's merit has fallen well below its best."""
    if current < state.get("best", {}).get("merit", 0) - MARGIN:
        state["probation"] = {
            name: owed for name, owed in state.get("probation", {}).items() if owed
        }
