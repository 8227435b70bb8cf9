"""Each format goes through `check` and one round of a real federation."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from fedtaste.data.demo import demo_samples
from fedtaste.data.images import open_image
from fedtaste.data.table import write_table
from fedtaste_workbench.cli import app

COUNT = 24
PAIRED = [
    "pairs.csv",
    "open_clip.tsv",
    "results.csv",
    "metadata.jsonl",
    "embedded.parquet",
    "karpathy.json",
    "coco.json",
    "captions.token",
    "images",
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The same digits in every format, so that the backbone encodes each only once."""
    root = tmp_path_factory.mktemp("site")
    samples = [sample for sample in demo_samples() if sample.label in ("one", "two")][:COUNT]
    rows = [(f"images/{s.label}/{i}.png", s.texts[0], s.label) for i, s in enumerate(samples)]
    for (name, caption, _), sample in zip(rows, samples, strict=True):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(sample.image)
        (root / name).with_suffix(".txt").write_text(caption)

    def lines(name, header, pattern):
        (root / name).write_text("\n".join([header, *(pattern.format(*row) for row in rows)]))

    write_table(root / "pairs.csv", ["image", "caption", "label"], rows)
    lines("open_clip.tsv", "filepath\ttitle", "{}\t{}")
    lines("results.csv", "image_name| comment_number| comment", "{}| 0| {}")
    lines("metadata.jsonl", "", '{{"file_name": "{}", "text": "{}"}}')
    lines("captions.token", "", "{}#0\t{}")
    lines("lines.txt", "", "a note on {0} of {2}")
    lines("medical_tc_test.csv", "condition_label,medical_abstract", "4,a case of {2}")
    embedded = [{"image": {"bytes": s.image, "path": None}, "text": s.texts[0]} for s in samples]
    pq.write_table(pa.Table.from_pylist(embedded), root / "embedded.parquet")
    karpathy = [{"filename": name, "sentences": [{"raw": text}]} for name, text, _ in rows]
    (root / "karpathy.json").write_text(json.dumps({"images": karpathy}))
    coco = {
        "images": [{"id": i, "file_name": row[0]} for i, row in enumerate(rows)],
        "annotations": [{"image_id": i, "caption": row[1]} for i, row in enumerate(rows)],
    }
    (root / "coco.json").write_text(json.dumps(coco))
    pixels = np.stack([np.asarray(open_image(sample.image))[..., 0] for sample in samples])
    np.savez(root / "organcmnist.npz", train_images=255 - pixels, train_labels=np.arange(COUNT) % 2)
    return root


def fedtaste(site, *arguments):
    result = CliRunner().invoke(
        app, [*map(str, arguments), "--cache-dir", str(site / ".cache")], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return result.stdout


def counts(site, name):
    facts = json.loads(fedtaste(site, "check", site / name, "--json"))
    return facts["images"], facts["texts"], facts["skipped"], facts["role"]


def one_round(site, out, *arguments):
    nodes = (
        "--teachers",
        1,
        "--image-students",
        1,
        "--text-students",
        1,
        "--min-group",
        1,
        "--alpha",
        100,
    )
    fedtaste(site, "simulate", *arguments, *nodes, "--rounds", 1, "--local-epochs", 1, "--out", out)
    summary = json.loads((out / "summary.json").read_text())
    assert summary["rounds"] == 1 and summary["bytes"]["up"] > 0
    assert 0 < summary["final"]["r1_sum"] <= 200


@pytest.mark.parametrize("name", PAIRED)
def test_pairs_in_each_format(site, tmp_path, name):
    assert counts(site, name) == (COUNT, COUNT, 0, "teacher")
    one_round(site, tmp_path / "run", "--data", site / name)


@pytest.mark.parametrize("texts", ["lines.txt", "medical_tc_test.csv"])
def test_students_data_in_each_format(site, tmp_path, texts):
    assert counts(site, "organcmnist.npz") == (COUNT, 0, 0, "student")
    assert counts(site, texts) == (0, COUNT, 0, "student")
    sources = ("--image-data", site / "organcmnist.npz", "--text-data", site / texts)
    one_round(site, tmp_path / "run", "--data", site / "pairs.csv", *sources)
