"""The privacy floor: nothing that leaves a node is about fewer samples than its min_group."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtaste.clip.backbone import load_backbone
from fedtaste.errors import FedTasteError
from fedtaste.retrieval.messages import Parcel, Shapes
from fedtaste.structure.cells import UNKNOWN, cut_cells
from fedtaste.structure.groups import unit
from fedtaste.wire.v1.retrieval_pb2 import Groups, Orders


@given(st.integers(0, 10**6), st.integers(0, 80), st.integers(1, 7))
def test_cells_are_disjoint_and_differ_in_content_and_item(seed, count, floor):
    random = np.random.default_rng(seed)
    contents, items = random.integers(40, size=count), random.integers(25, size=count)
    labels = random.integers(UNKNOWN, 3, size=25)[items]
    features = unit(np.float32(random.normal(size=(40, 8))))[contents]
    cells = cut_cells(features, items, labels, floor)
    assert cells.rows.shape[1] == floor
    assert len(set(contents[cells.rows.ravel()])) == cells.rows.size
    for rows, label in zip(cells.rows, cells.labels, strict=True):
        assert len(set(items[rows])) == floor
        assert label == UNKNOWN or set(labels[rows]) == {label}


def test_cells_gather_similar_rows_also_when_there_are_many():
    topics = np.arange(5000) % 4
    noise = np.random.default_rng(0).normal(0, 0.05, (5000, 4))
    features = unit(np.float32(np.eye(4)[topics] + noise))
    cells = cut_cells(features, np.arange(5000), np.full(5000, UNKNOWN), 5)
    assert len(cells.rows) == 1000
    assert np.mean([len(set(topics[rows])) == 1 for rows in cells.rows]) > 0.98


def test_captions_that_all_samples_share_still_make_a_cell():
    features, items = np.tile(np.eye(5, dtype=np.float32), (6, 1)), np.repeat(np.arange(6), 5)
    assert len(cut_cells(features, items, np.zeros(30, int), 5).rows) == 1


def released(worker, *requests):
    """All the means that these requests draw out of a node, under plain CLIP."""
    shapes, means = Shapes.of(worker._settings, worker.describe().profile), []
    for orders, labels in requests:
        reply = worker.perform("survey", 0, Parcel(orders=orders, groups=Groups(labels=labels)))
        means.append(shapes.bank(reply.bank, 1000)["image"])
        means += [part.vectors for part in shapes.anchors(reply.anchors, len(labels)).values()]
    return np.concatenate(means)


@pytest.mark.parametrize("floor", [5, 8])
def test_every_release_is_made_of_whole_cells(federate, swatches, floor):
    samples = [s._replace(texts=()) for s in swatches(23, 0, ("red", "red", "blue"))]
    worker = federate({"image-0": samples}, min_group=floor).workers["image-0"]
    means = released(
        worker,
        *((Orders(bank_cells=cells), []) for cells in (1, 2, 1000)),
        *((Orders(send_anchors=True), labels) for labels in (["red"], ["blue", "red"])),
    )
    features = worker._train.activations["image"].frozen.numpy()
    cells = features[worker._releases.cells["image"].rows].mean(axis=1)
    assert len(cells) == 23 // floor and len(means) > len(cells)
    shares = np.linalg.lstsq(cells.T, means.T)[0]
    assert np.abs(shares.T @ cells - means).max() < 0.004
    assert np.linalg.norm(means[:, None] - features, axis=2).min() > 0.02


def test_copies_do_not_make_a_rare_label_known(federate, swatches):
    samples = swatches(4, 0, ("red",)) * 10 + swatches(5, 1, ("blue",))
    worker = federate({"teacher-0": samples}).workers["teacher-0"]
    assert worker.describe().profile.labels == ["blue"]
    assert not len(released(worker, (Orders(send_anchors=True), ["red"])))


@pytest.mark.parametrize("name", ["teacher-0", "image-0", "text-0", "test"])
def test_a_node_below_its_floor_sends_nothing_at_all(federate, parts, name):
    samples = parts()[name]
    with pytest.raises(FedTasteError, match="fewer than 5, its --min-group"):
        federate({name: samples[:4] if name == "test" else samples[:2] * 10})


def test_a_teacher_needs_its_floor_in_pairs(federate, parts):
    given = parts()
    with pytest.raises(FedTasteError, match="too few different pairs"):
        federate({"teacher-0": given["teacher-0"][:4] + given["image-0"] + given["text-0"]})


def test_a_student_sends_nothing_about_its_few_samples_of_the_other_modality(federate, parts):
    given = parts()
    worker = federate({"text-0": given["text-0"] + given["image-0"][:4]}).workers["text-0"]
    assert not worker.describe().profile.has_images
    update = worker.perform("train", 1, Parcel()).prompt_update
    assert update.HasField("text") and not update.HasField("image")


@pytest.mark.parametrize("labelled", [4, 5])
def test_no_score_or_loss_is_a_mean_over_a_few_labelled_samples(federate, parts, labelled):
    given, losses = parts(), {}
    for name in ("image-0", "test"):
        given[name][labelled:] = [sample._replace(label=None) for sample in given[name][labelled:]]

    def watch(round, phase, name, reply):
        losses.update(reply.prompt_update.losses if name == "image-0" else {})
        return reply

    federation = federate(given, tamper=watch)
    federation.play(0)
    assert ("class_map" in federation.play(1).scores) == (labelled == 5)
    assert (losses["anchors"] > 0) == (labelled == 5)


def test_a_node_that_comes_back_on_other_hardware_keeps_its_cells(federate, swatches, monkeypatch):
    def start(precision):
        load = partial(load_backbone, precision=precision)
        monkeypatch.setattr("fedtaste.retrieval.worker.load_backbone", load)
        return federate({"teacher-0": swatches(100, 0)}).workers["teacher-0"]

    def cells(worker):
        return {m: cells.rows.tolist() for m, cells in worker._releases.cells.items()}

    first = start("bfloat16")
    assert cells(start("float32")) != cells(first)  # nothing has left yet
    first.perform("survey", 0, Parcel(orders=Orders(bank_cells=100)))
    assert cells(start("float32")) == cells(first)


def test_stored_cells_serve_only_their_own_data(federate, swatches, tmp_path):
    federate({"teacher-0": swatches(20, 0)}).workers["teacher-0"].perform("survey", 0, Parcel())
    other = federate({"teacher-0": swatches(40, 0)}).workers["teacher-0"]
    assert len(other._releases.cells["image"].rows) == 8
    (tmp_path / "teacher-0/cells.safetensors").write_bytes(b"half a file")
    with pytest.raises(FedTasteError, match=r"cells\.safetensors is damaged"):
        federate({"teacher-0": swatches(20, 0)})


def test_a_student_sends_no_payload_even_if_told_to(federate, parts):
    worker = federate(parts()).workers["image-0"]
    reply = worker.perform("survey", 0, Parcel(orders=Orders(send_payload=True)))
    assert not reply.ListFields()
