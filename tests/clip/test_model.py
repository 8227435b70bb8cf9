import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fedtaste.clip.evaluation import evaluate
from fedtaste.data.reading import read_dataset
from fedtaste.errors import FedTasteError
from fedtaste.retrieval.model_file import read_model, write_model
from fedtaste.scores import retrieval_scores
from fedtaste.structure.calibration import Calibration
from fedtaste_workbench import load
from tiny_clip import make_images, make_tiny_clip


@pytest.fixture(scope="module")
def model(trained, tiny):
    return load(trained["folder"], weights=tiny[1])


def altered(trained, path, **changes):
    saved = read_model(Path(trained["folder"], "model.safetensors").read_bytes())
    path.write_bytes(write_model(replace(saved, **changes)))
    return path


def test_raw_input_scores_what_training_measured(model, trained, swatches):
    test = [sample for sample in read_dataset(swatches).samples if sample.split == "test"]
    texts = [sample.texts[0] for sample in test]
    images = model.encode_image(Image.open(sample.image) for sample in test)
    folded = model.fold("image", images), model.fold("text", model.encode_text(texts))
    scores = retrieval_scores(*folded, range(40), texts, [sample.label for sample in test])
    assert scores == pytest.approx(trained["final"], abs=0.05)
    assert scores["class_map"] > trained["zero_shot"]["class_map"] + 10


def test_evaluate_repeats_the_summary(fedtaste, trained, swatches):
    found = json.loads(fedtaste("evaluate", trained["folder"], "--data", swatches, "--json"))
    assert (found["split"], found["samples"]) == ("test", 40)
    for side in ("zero_shot", "final"):
        del found[side]["accuracy"]
        assert found[side] == pytest.approx(trained[side], abs=0.05)
    table = fedtaste("evaluate", trained["folder"], "--data", swatches, "--split", "validation")
    assert "Validation data (40)" in table
    assert "Text to image R@10" in table


def test_labelled_images_alone_are_classified(fedtaste, model, trained, swatches, tmp_path):
    names = ["red", "green", "blue"]
    files = [tmp_path / "sorted" / names[n % 4] / f"{n}.png" for n in range(16) if n % 4 < 3]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(swatches.with_name(file.name), file)
    options = "--data", "sorted", "--template", "swatch 0 in {}", "--json"
    found = json.loads(fedtaste("evaluate", trained["folder"], *options))
    classes = model.encode_text(f"swatch 0 in {name}" for name in names)
    guesses = model.scores(model.encode_image(files), classes).argmax(axis=1)
    assert found["final"] == {"accuracy": pytest.approx(100 * np.mean(guesses == [0, 1, 2] * 4))}


def test_a_split_that_lacks_labels_is_still_classified_among_all(model, swatches):
    samples = [s._replace(texts=()) for s in read_dataset(swatches).samples if s.label != "<b>"]
    names, reds = ["red", "green", "blue"], [s for s in samples if s.label == "red"]
    guesses = model.scores(model.encode_image(s.image for s in reds), model.encode_text(names))
    scores = evaluate(model, reds, "{}", names)
    assert scores["final"]["accuracy"] == pytest.approx(100 * np.mean(guesses.argmax(1) == 0))


def test_scores_are_cosines_less_both_penalties(trained, tiny, tmp_path):
    bank = {"image": np.eye(1, 32, dtype="f4"), "text": np.eye(1, 32, 1, dtype="f4")}
    calibration = Calibration(bank, dict.fromkeys(bank, np.zeros(1, "f4")), 0.5)
    model = load(altered(trained, tmp_path / "m", calibration=calibration), weights=tiny[1])
    images, texts = model.encode_image(make_images(3)), model.encode_text(["one", "two"])
    expected = images @ texts.T - 0.5 * images[:, 1:2] - 0.5 * texts[:, 0]
    assert model.scores(images, texts) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("RGB", "JPEG"), ("CMYK", "JPEG"), ("RGBA", "PNG"), ("P", "PNG"), ("I;16", "PNG")],
)
def test_a_path_its_bytes_and_its_pil_image_agree(model, tmp_path, mode, kind):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 60, 4), np.uint8)
    image = Image.fromarray(pixels[..., 0] * np.uint16(200) if mode == "I;16" else pixels)
    sideways = Image.Exif()
    sideways[0x0112] = 6
    image.convert(mode).save(path := tmp_path / "photo", kind, exif=sideways)
    forms = path, str(path), path.read_bytes(), Image.open(io.BytesIO(path.read_bytes()))
    first, *others = map(model.encode_image, forms)
    assert first.shape == (1, 32)
    assert all(np.array_equal(first, other) for other in others)


def test_many_items_keep_their_order(model):
    texts = [f"number {n % 2100}" for n in range(2200)]
    embeddings = model.encode_text(texts)
    assert np.array_equal(embeddings[0], embeddings[2100])
    assert embeddings[2050] == pytest.approx(model.encode_text("number 2050")[0], abs=0.02)
    assert model.encode_text([]).shape == (0, 32)


def test_mistakes_are_explained(model, trained, tiny, tmp_path):
    wide = {modality: np.ones((2, 2, 3, 100), "f4") for modality in ("image", "text")}
    (tmp_path / "notes.txt").write_text("not a model")
    with Image.open(io.BytesIO(make_images(1)[0])) as closed:
        pass
    mistakes = {
        "no model at": lambda: load(tmp_path),
        "not the model of an image-text run": lambda: load(tmp_path / "notes.txt"),
        "other weights": lambda: load(
            trained["folder"], weights=make_tiny_clip(tmp_path, seed=1)[1]
        ),
        "does not fit": lambda: load(
            altered(trained, tmp_path / "m", prompts=wide), weights=tiny[1]
        ),
        "fromarray": lambda: model.encode_image(np.zeros((8, 8, 3))),
        "takes strings": lambda: model.encode_text(["a", None]),
        "read an open file": lambda: model.encode_image(io.BytesIO(make_images(1)[0])),
        "not NoneType": lambda: model.encode_image(None),
        "given None": lambda: model.encode_text(None),
        "closed or damaged": lambda: model.encode_image(closed),
        "missing.png": lambda: model.encode_image("missing.png"),
        r"\[n, 32\]": lambda: model.scores(np.ones(32), np.ones(32)),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(FedTasteError, match=message):
            mistake()


def test_search_needs_only_the_gallery(fedtaste, model, trained, swatches, tmp_path):
    run, copy = trained["folder"], shutil.copytree(swatches.parent, tmp_path / "copy")
    assert "40 images, 12 texts" in fedtaste("embed", run, "--data", copy, "--split", "test")
    files = [copy / f"{n}.png" for n in range(40)]
    expected = model.scores(model.encode_image(files), model.encode_text("swatch 1 in red"))[:, 0]
    shutil.rmtree(copy)

    hits = json.loads(fedtaste("search", run, "--text", "swatch 1 in red", "--top", 3, "--json"))
    best = np.argsort(-expected)[:3]
    assert [hit["image"] for hit in hits] == [str(files[row]) for row in best]
    assert [hit["score"] for hit in hits] == pytest.approx(expected[best], abs=1e-5)
    query = swatches.with_name("5.png")
    assert len(fedtaste("search", run, "--image", query, "--top", 99).splitlines()) == 12
    for source in ([], ["--data", swatches]):
        lines = fedtaste("search", run, "--image", query, "--among", "images", *source).splitlines()
        assert lines[0].split()[1] == "1.000"
        assert Path(lines[0].split()[2]).name == "5.png"


def test_galleries_are_not_mixed_up_and_overwrite_nothing_else(
    fedtaste, trained, swatches, tmp_path
):
    run, other = trained["folder"], altered(trained, tmp_path / "other", backbone="Tiny")
    with pytest.raises(FedTasteError, match="fedtaste embed"):
        fedtaste("search", run, "--text", "red")
    embed = ("embed", run, "--data", swatches, "--split", "test")
    fedtaste(*embed)
    with pytest.raises(FedTasteError, match="already"):
        fedtaste(*embed)
    fedtaste(*embed, "--out", "gallery.safetensors")
    with pytest.raises(FedTasteError, match="not both"):
        fedtaste("search", run, "--text", "red", "--data", swatches, "--gallery", "g")
    with pytest.raises(FedTasteError, match="another model"):
        fedtaste("search", other, "--text", "red")
    with pytest.raises(FedTasteError, match="not a gallery"):
        fedtaste("embed", run, "--data", swatches, "--out", other)
    with pytest.raises(FedTasteError, match="one query"):
        fedtaste("search", run)
