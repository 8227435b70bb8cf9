"""The end of an image-text run: choosing the prompts and the calibration, and scoring them."""

from typing import Any

from fedtaste.data.sample import MODALITIES
from fedtaste.methods.method import Play, Round
from fedtaste.methods.structure_channel import StructureChannel
from fedtaste.methods.validation import Candidate, Scores, merit, no_worse, score
from fedtaste.retrieval.messages import Parcel, Prompts
from fedtaste.structure.calibration import Calibration, balance

BENEFIT_OF_THE_DOUBT = 0.3
"""Merit that a smaller bank must gain to be preferred. Validation sets are noisier than that."""


def choose_prompts(round: Round[Parcel], by_round: dict[int, Prompts]) -> Play[int]:
    """The round that validates best, where 0 is plain CLIP. Later rounds win ties."""
    numbers = sorted(by_round)
    scores = yield from score(round, "validate", [Candidate(by_round[n]) for n in numbers])
    if not scores:
        return int(round.state["best"]["round"]) if "best" in round.state else numbers[-1]
    sound = [(merit(s), n) for n, s in zip(numbers, scores, strict=True) if no_worse(s, scores[0])]
    return max(sound)[1]


def choose_calibration(
    round: Round[Parcel], channel: StructureChannel, prompts: Prompts, strength: float
) -> Play[tuple[str, Calibration | None]]:
    """Everyone's bank, unless the teachers' alone or none at all validates better."""
    bank, familiar = yield from channel.gather_bank(round.with_role("teacher", "student"), prompts)
    banks = {"everyone": bank, "teachers": {m: bank[m][: familiar[m]] for m in MODALITIES}}
    if all(len(bank[m]) == familiar[m] for m in MODALITIES):
        del banks["everyone"]
    options: dict[str, Calibration | None] = {
        name: Calibration(means, balance(means, familiar), strength)
        for name, means in banks.items()
        if all(map(len, means.values()))
    }
    options["none"] = None
    candidates = [Candidate(), *(Candidate(prompts, option) for option in options.values())]
    scores = yield from score(round, "validate", candidates)
    chosen = next(iter(options))
    if scores:
        merits = {
            name: merit(scored) - BENEFIT_OF_THE_DOUBT * rank
            for rank, (name, scored) in enumerate(zip(options, scores[1:], strict=True))
            if name == "none" or no_worse(scored, scores[0])
        }
        chosen = max(merits, key=merits.__getitem__)
    return chosen, options[chosen]


def summarise(round: Round[Parcel], model: Candidate) -> Play[dict[str, Any]]:
    """Test scores or, where no node has test pairs, validation scores. They choose nothing."""
    candidates = {
        "zero_shot": Candidate(),
        "uncalibrated": Candidate(model.prompts),
        "final": model,
    }
    scores: list[Scores] = yield from score(round, "test", list(candidates.values()))
    scored_on = "test"
    if not scores:
        scores = yield from score(round, "validate", list(candidates.values()))
        scored_on = "validation"
    if not scores:
        return {**{name: {} for name in candidates}, "scored_on": "nothing"}
    return {**dict(zip(candidates, scores, strict=True)), "scored_on": scored_on}
