import io

import numpy as np
import pytest
from PIL import Image

from fedtaste.data.sample import Sample
from retrieval_federation import Federation
from tiny_clip import make_tiny_clip

COLOURS = {
    "red": (200, 30, 30),
    "green": (30, 170, 60),
    "blue": (40, 60, 210),
    "gold": (220, 210, 40),
}


def make_swatches(count, seed, colours=tuple(COLOURS), *, labelled=True, split=None):
    random, samples = np.random.default_rng(seed), []
    for number in range(count):
        name, file = colours[number % len(colours)], io.BytesIO()
        pixels = np.clip(COLOURS[name] + random.normal(0, 30, (32, 32, 3)), 0, 255)
        Image.fromarray(pixels.astype(np.uint8)).save(file, "PNG")
        texts = tuple(f"{random.integers(1000)} {name} {name}" for _ in range(2))
        samples.append(Sample(file.getvalue(), texts, name if labelled else None, split))
    return samples


@pytest.fixture(scope="session")
def swatches():
    return make_swatches


@pytest.fixture(scope="session")
def parts():
    """Teachers that have never seen gold, students that have, and an evaluator."""

    def make(labelled=True):
        def some(count, seed, *colours, **options):
            return make_swatches(
                count, seed, colours or tuple(COLOURS), labelled=labelled, **options
            )

        return {
            "teacher-0": some(24, 0, "red", "green"),
            "teacher-1": some(24, 1, "green", "blue"),
            "image-0": [sample._replace(texts=()) for sample in some(32, 2)],
            "text-0": [sample._replace(image=None) for sample in some(32, 3)],
            "test": some(24, 4, split="validation") + some(24, 5, split="test"),
        }

    return make


@pytest.fixture(scope="session")
def usual(tmp_path_factory):
    folder = tmp_path_factory.mktemp("retrieval")
    _, weights = make_tiny_clip(folder)
    return {
        "backbone": "Tiny/local",
        "weights": weights,
        "cache_dir": folder / "cache",
        "device": "cpu",
        "prompt_depth": 2,
        "rounds": 3,
        "local_epochs": 3,
        "learning_rate": 0.2,
        "participation": 1,
    }


@pytest.fixture
def federate(usual, tmp_path):
    return lambda parts, **settings: Federation(parts, tmp_path, **{**usual, **settings})
