"""Each aggregation rule on updates small enough to work out by hand."""

import numpy as np
import pytest

from fedtaste.methods import create_method
from fedtaste.methods.creamfl import mix
from fedtaste.methods.method import Round
from fedtaste.methods.prompt_method import load, store
from fedtaste.methods.updates import Update, bounded
from fedtaste.settings import Settings


def update(node, samples, **steps):
    """Each step is one key and one value, both of the given size."""
    full = {m: np.full((1, 2, 1, 1), size, np.float32) for m, size in steps.items()}
    return Update(node, node.partition("-")[0], full, samples, {}, {})


UPDATES = [
    update("teacher", 1, image=4, text=8),
    update("image", 3, image=8),
    update("text", 4, text=3),
]


def aggregated(updates, name="prompts", **settings):
    state = {"hold_out": True}
    for stored in ("prompts", "pending", "unimodal"):
        store(state, stored, update("teacher", 1, image=0, text=0).steps)
    list(create_method(Settings(**settings)).aggregate(Round(1, 0, [], state), updates))
    return np.concatenate([values.ravel() for values in load(state, name).values()]).tolist()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"method": "fedtaste-paper"}, [7, 7, 4, 4]),
        ({"method": "fedavg"}, [3.5, 3.5, 2.5, 2.5]),
        ({"method": "fediot"}, [424 / 103, 424 / 103, 812 / 104, 812 / 104]),
        ({"method": "fedcola"}, [7, 1, 4, 1.6]),
        ({"method": "fedcola", "name": "unimodal"}, [7, 6, 4, 2.4]),
        ({"method": "fedtaste"}, [4, 4, 8, 8]),
        ({"method": "fedtaste", "student_step": 0.5, "name": "pending"}, [4, 4, 1.5, 1.5]),
        ({"method": "fedtaste", "student_step": 0.5, "validate_students": False}, [8, 8, 9.5, 9.5]),
    ],
)
def test_rule(settings, expected):
    assert aggregated(UPDATES, **settings) == pytest.approx(expected)


def test_the_median_rule_ignores_an_outlier():
    updates = [update(f"teacher-{n}", 1, image=n, text=n) for n in (1, 2, 900)]
    assert aggregated(updates, method="fedtaste", aggregation="median") == [2, 2, 2, 2]


def test_claims_are_bounded_by_those_of_earlier_rounds():
    settings, state = Settings(learning_rate=10), {}
    bounded([update(f"image-{n}", 10, image=2) for n in range(3)], state, settings)
    for _ in range(5):  # repeating a claim gives it no more say
        (held,) = bounded([update("image-9", 10**9, image=-1000)], state, settings)
    assert held.samples == 20
    assert held.steps["image"].ravel() == pytest.approx([-3, -3])


def test_a_lone_first_update_is_bounded_by_what_the_optimiser_could_do():
    settings = Settings(learning_rate=0.01, local_epochs=5)
    (held,) = bounded([update("image-0", 10, image=1000)], {}, settings)
    assert held.steps["image"].ravel() == pytest.approx([0.2, 0.2])


def test_creamfl_mixes_towards_the_node_that_retrieves_the_partner():
    partners = np.eye(2, dtype=np.float32)
    first, second = np.float32([[1, 0], [1, 0]]), np.float32([[0, 1], [0, 1]])
    assert mix([first, second], partners) == pytest.approx(partners, abs=1e-6)
