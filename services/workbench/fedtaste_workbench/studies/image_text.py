"""The studies of image-text retrieval. Tables and figures are those of the FedTaste paper."""

from functools import partial
from typing import Any

from fedtaste_workbench.studies.grid import Study, Variant

REDUCED = {"rounds": 10, "local_epochs": 2, "prompt_depth": 2, "warmup_rounds": 2}
REDUCED_FOR: dict[str, dict[str, float]] = {
    "fedavg": {"learning_rate": 0.32},
    "fedprox": {"learning_rate": 0.04},
    "fediot": {"learning_rate": 0.16},
    "creamfl": {"learning_rate": 0.16, "public_pairs": 100},
    "fedcola": {"learning_rate": 0.16},
    "fedtaste-paper": {"learning_rate": 0.04},
    "teachers-only": {"learning_rate": 0.08},
    "fedtaste": {"learning_rate": 0.16},
}
"""Short runs want higher rates. These have the best sum of both scores in ``learning-rates``."""
RATES = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64)
SCORES = ("r1_sum", "class_map")

_study = partial(Study, job="retrieval", measures=SCORES, reduced=REDUCED)


def _row(method: str, label: str, **choices: Any) -> Variant:
    return Variant(label, method=method, reduced=REDUCED_FOR.get(method, {}), **choices)


def _methods(*names: str) -> list[Variant]:
    return [_row(name, name) for name in names]


def _uncalibrated(name: str) -> Variant:
    return _row(name, f"{name}, uncalibrated", scores="uncalibrated")


_paper = partial(_row, "fedtaste-paper")
_ours = partial(_row, "fedtaste")

ZERO_SHOT = _ours("zero-shot", scores="zero_shot")
# One epoch a round whatever the budget, since this node has all the data in every round.
CENTRALIZED = _row("centralized", "centralized", local_epochs=1)
RIVALS = _methods("fedavg", "fedprox", "fediot", "creamfl", "fedcola", "fedtaste-paper")
TEACHERS, FEDTASTE = _methods("teachers-only", "fedtaste")
WITH_AND_WITHOUT = [
    ZERO_SHOT,
    _uncalibrated("teachers-only"),
    TEACHERS,
    _uncalibrated("fedtaste"),
    FEDTASTE,
]

STUDIES = [
    _study(
        name="students",
        title="What the students add",
        rows=WITH_AND_WITHOUT,
        against=TEACHERS.label,
    ),
    _study(
        name="references",
        title="The default beside its references and a calibrated baseline",
        rows=[
            ZERO_SHOT,
            *_methods("fedtaste-paper"),
            _row("fedcola", "fedcola, calibrated", calibration=0.6, agreement_weight=0.3),
            TEACHERS,
            FEDTASTE,
            CENTRALIZED,
        ],
        against=ZERO_SHOT.label,
    ),
    _study(
        name="learning-rates",
        title="Validation scores by learning rate",
        rows=[*RIVALS, TEACHERS, FEDTASTE],
        columns=[Variant(str(rate), learning_rate=rate, scores="validation") for rate in RATES],
        plot="lines",
    ),
    _study(
        name="scenarios",
        title="Six scenarios (Tables 2 and 3)",
        rows=[ZERO_SHOT, *RIVALS, _uncalibrated("fedtaste"), FEDTASTE],
        columns=[
            Variant("Default"),
            Variant("α = 0.1", alpha=0.1),
            Variant("r = 0.125", participation=0.125),
            Variant("More image", image_participation=0.33),
            Variant("More text", text_participation=0.33),
            Variant("Fewer pairs", teacher_participation=0.125),
        ],
        against=FEDTASTE.label,
        plot="lines",
    ),
    _study(
        name="cost",
        title="Traffic against score (Table 4)",
        rows=[*RIVALS, TEACHERS, FEDTASTE],
        measures=("mb_per_round", *SCORES),
        plot="cost",
    ),
    _study(
        name="domain",
        title="Students from another domain (Table 5)",
        rows=[TEACHERS, _uncalibrated("fedtaste"), FEDTASTE],
        columns=[Variant("Same domain"), Variant("Other domain", other_domain=True)],
        against=TEACHERS.label,
    ),
    _study(
        name="ablation",
        title="The printed method, term by term (Table 6)",
        rows=[
            _paper("A: no prompts", scores="zero_shot"),
            _paper("B: prompts", topology_weight=0, spectral_weight=0, norm_weight=0),
            _paper(
                "C: B + first order",
                topology_weight=0,
                spectral_weight=0,
                norm_weight=0,
                first_order_weight=1,
            ),
            _paper("D: B + topology", spectral_weight=0, norm_weight=0),
            _paper("E: D + spectral", norm_weight=0),
            _paper("F: E + norm"),
        ],
        against="B: prompts",
    ),
    _study(
        name="additions",
        title="The default, with one part off at a time",
        rows=[
            FEDTASTE,
            _ours("no calibration", scores="uncalibrated"),
            _ours("no label agreement", agreement_weight=0),
            _ours("no hubness bank", calibration=0),
            _ours("no anchors", anchor_weight=0),
            _ours("no student steps", student_step=0),
            _ours("student steps not validated", validate_students=False),
            _ours("no average of rounds", average_rounds=False),
            _ours("last round, not the best", keep_best=False),
            _ours("no topology or spectral term", topology_weight=0, spectral_weight=0),
        ],
        against=FEDTASTE.label,
    ),
    _study(
        name="eigenvalues",
        title="The number of eigenvalues, K (Figure 4a)",
        rows=_methods("fedtaste-paper", "fedtaste"),
        columns=[Variant(f"K = {k}", eigenvalues=k) for k in (1, 3, 5, 7, 9)],
        plot="lines",
    ),
    _study(
        name="topology",
        title="The topology weight, β (Figure 4b)",
        rows=_methods("fedtaste-paper", "fedtaste"),
        columns=[Variant(f"β = {beta}", topology_weight=beta) for beta in (0, 0.1, 0.5, 1)],
        plot="lines",
    ),
]
