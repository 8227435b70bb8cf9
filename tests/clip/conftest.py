import csv

import numpy as np
import pytest
from PIL import Image

from fedtaste.clip.backbone import load_backbone
from fedtaste_workbench import simulate
from tiny_clip import make_tiny_clip

COLOURS = {
    "red": (200, 30, 30),
    "green": (30, 170, 60),
    "blue": (40, 60, 210),
    "<b>": (220, 210, 40),
}


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The stock model and its weights file."""
    return make_tiny_clip(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def backbone(tiny):
    return load_backbone("Tiny/local", tiny[1], "cpu")


@pytest.fixture(scope="session")
def swatches(tmp_path_factory):
    """A CSV file of 240 labelled pairs, of which the first 40 are test data."""
    folder, random = tmp_path_factory.mktemp("swatches"), np.random.default_rng(0)
    rows = [("image", "caption", "label", "split")]
    for number in range(240):
        name = list(COLOURS)[number % 4]
        pixels = np.clip(COLOURS[name] + random.normal(0, 20, (32, 32, 3)), 0, 255)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
        split = "test" if number < 40 else "validation" if number < 80 else "train"
        rows.append((f"{number}.png", f"swatch {number % 3} in {name}", name, split))
    with (folder / "pairs.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "pairs.csv"


@pytest.fixture(scope="session")
def trained(tiny, swatches, tmp_path_factory):
    """The summary of a real simulation on the swatches, which names its folder."""
    folder = tmp_path_factory.mktemp("trained")
    return simulate(
        swatches,
        out=folder / "run",
        quiet=True,
        backbone="Tiny/local",
        weights=tiny[1],
        cache_dir=folder / "cache",
        prompt_depth=2,
        teachers=2,
        image_students=1,
        text_students=1,
        alpha=100,
        participation=1,
        rounds=4,
        learning_rate=0.1,
    )


@pytest.fixture
def fedtaste(tiny, tmp_path, monkeypatch):
    """Runs the command in this process, which alone knows the tiny architecture."""
    from typer.testing import CliRunner

    from fedtaste_workbench.cli import app

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEDTASTE_WEIGHTS", str(tiny[1]))
    monkeypatch.setenv("FEDTASTE_CACHE_DIR", str(tmp_path / "cache"))

    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run
