from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtaste.data.demo import demo_samples
from fedtaste.data.images import image_bytes, open_image
from fedtaste.data.partition import (
    MIN_PART,
    apart_from,
    hold_out,
    partition,
    strata_from_features,
    strata_from_labels,
    write_part,
)
from fedtaste.data.reading import read_dataset
from fedtaste.data.sample import Sample
from fedtaste.errors import FedTasteError


def pairs(count, name="", split=None):
    return [
        Sample(f"{name}{i}".encode(), (f"{name}{i}", "more"), f"class {i % 10}", split)
        for i in range(count)
    ]


def divide(train, nodes=(8, 12, 12), alpha=0.5, seed=0, **pools):
    counts = dict(zip(("teachers", "image_students", "text_students"), nodes, strict=True))
    return partition(train, strata_from_labels(train), **counts, alpha=alpha, seed=seed, **pools)


def identities(samples):
    return sorted(sample.image or sample.texts[0].encode() for sample in samples)


def test_given_splits_stand_and_a_missing_one_comes_from_train():
    given_test = pairs(30, "t", "test")
    train, validation, test = hold_out(pairs(100, split="train") + given_test, 0)
    assert (len(train), test) == (90, given_test)
    assert sorted(sample.label for sample in validation) == [f"class {i}" for i in range(10)]
    assert {s.split for s in train} == {"train"} and {s.split for s in validation} == {"validation"}


def test_held_out_splits_are_bounded_and_follow_the_seed_not_the_order():
    samples = pairs(12_000)
    first = hold_out(samples, 0)
    assert [len(split) for split in first] == [10_000, 1_000, 1_000]
    assert set(hold_out(samples[::-1], 0)[2]) == set(first[2]) != set(hold_out(samples, 1)[2])


def test_copies_of_an_image_stay_on_one_side(put, monkeypatch):
    logged = []
    monkeypatch.setattr("fedtaste.data.partition.log", lambda *_, samples: logged.append(samples))
    copy = str(put("copy.png", b"t0"))
    samples = pairs(50) * 2 + pairs(5, "t", "test") + [Sample(copy, ("leak",), None, "train")]
    train, validation, test = hold_out(samples, 0)
    assert [len(train), len(validation), len(test)] == [90, 10, 5]
    assert not {s.image for s in train} & {s.image for s in validation}
    assert logged == [1]


def test_only_pairs_are_held_out():
    unpaired = [sample._replace(texts=()) for sample in pairs(200, "u")]
    _, validation, test = hold_out(pairs(40) + unpaired, 0)
    assert len(validation + test) == 8 and all(sample.texts for sample in validation + test)


@given(
    st.tuples(st.integers(1, 8), st.integers(0, 12), st.integers(0, 12)),
    st.sampled_from([0.001, 0.1, 100]),
    st.tuples(st.integers(0, 300), st.integers(0, 99), st.integers(0, 99)),
    st.integers(0, 9),
)
def test_each_sample_goes_to_one_node_that_has_enough(nodes, alpha, sizes, seed):
    train = pairs(MIN_PART * sum(nodes) + sizes[0])
    train += [sample._replace(texts=()) for sample in pairs(sizes[1], "i")]
    train += [sample._replace(image=None) for sample in pairs(sizes[2], "t")]
    parts = divide(train, nodes, alpha, seed)
    assert len(parts) == sum(nodes) and parts == divide(train, nodes, alpha, seed)
    assert identities(sample for part in parts.values() for sample in part) == identities(train)
    for name, part in parts.items():
        held = Counter((sample.image is not None, len(sample.texts)) for sample in part)
        own = {"teacher": (True, 2), "image": (True, 0), "text": (False, 2)}[name[:-3]]
        assert held[own] >= MIN_PART
        assert name.startswith("teacher") or len(held) == 1


@pytest.mark.parametrize("alpha", [0.1, 0.5, 10])
def test_shares_of_a_label_have_the_dirichlet_second_moment(alpha):
    train = pairs(5_000)
    squares = [
        (count / 500) ** 2
        for seed in range(8)
        for part in divide(train, (8, 0, 0), alpha, seed).values()
        for count in Counter(sample.label for sample in part).values()
    ]
    assert sum(squares) / 80 == pytest.approx((alpha + 1) / (8 * alpha + 1), rel=0.12)


def test_pools_replace_the_students_and_leave_the_teachers():
    train, pool = pairs(1_000), pairs(2_000, "p") + pairs(500, "held", "test")
    plain, mixed = divide(train), divide(train, image_pool=pool)
    assert all(mixed[name] == plain[name] for name in plain if not name.startswith("image"))
    drawn = [s for name in mixed if name.startswith("image") for s in mixed[name]]
    assert len(drawn) == sum(len(plain[name]) for name in plain if name.startswith("image"))
    assert all(sample.image.startswith(b"p") and not sample.texts for sample in drawn)


@pytest.mark.parametrize("modality", ["image", "text"])
def test_a_pool_brings_in_nothing_that_is_held_out(put, modality):
    pool = [Sample(str(put(f"{i}.png", f"image {i}")), (f"text {i}",)) for i in range(3)]
    held_out = [Sample(b"image 1", ("other", "text 1"), None, "test")]
    assert apart_from(held_out, pool, modality) == [pool[0], pool[2]]


def test_too_little_data_is_explained():
    with pytest.raises(FedTasteError, match=r"too few for 32 nodes.*--teachers"):
        divide(pairs(159))
    with pytest.raises(FedTasteError, match="--text-data has 0 training texts"):
        divide(pairs(500), text_pool=[Sample(b"image")] * 100)
    with pytest.raises(FedTasteError, match="too few to hold out"):
        hold_out(pairs(50, split="test"), 0)


def test_strata_follow_the_direction_of_features():
    random = np.random.default_rng(0)
    truth = np.arange(40) % 4
    features = (np.eye(4)[truth] + random.normal(0, 0.01, (40, 4))) * random.uniform(1, 99, (40, 1))
    strata = strata_from_features(features, 0)
    assert len(set(zip(truth, strata, strict=True))) == len(set(strata)) == 4


@pytest.mark.parametrize("kinds", [[0, 1], [2], [3, 4], [3, 0, 2, 4, 1]])
def test_a_part_reads_back_equal_after_a_move(put, tmp_path, kinds):
    photo, embedded = str(put("source/=é 1.jpg")), put("source/2.png").read_bytes()
    samples = [
        Sample(photo, ("=1+1", 'say "hi", café', "'=x", "=1+1"), "-ve", "validation"),
        Sample(embedded, ("caption",), None, "test"),
        Sample(photo, (), "label"),
        Sample(None, ("twice", "- a list"), "3", "train"),
        Sample(None, ("twice",)),
    ]
    samples = [samples[kind] for kind in kinds]
    write_part(samples, tmp_path / "out/part")
    back = read_dataset((tmp_path / "out/part").rename(tmp_path / "moved")).samples
    assert [sample[1:] for sample in back] == [sample[1:] for sample in samples]
    assert [s.image and image_bytes(s.image) for s in back] == [
        s.image and image_bytes(s.image) for s in samples
    ]


def test_a_part_overwrites_nothing_and_leaves_no_half(put, tmp_path):
    mine = put("out/part/samples.csv", "mine")
    with pytest.raises(FedTasteError, match="already exists"):
        write_part([Sample(None, ("a",))], mine.parent)
    with pytest.raises(FedTasteError, match=r"gone\.jpg"):
        write_part([Sample(str(put("a.jpg"))), Sample("gone.jpg")], tmp_path / "out/other")
    assert mine.read_text() == "mine" and list((tmp_path / "out").iterdir()) == [mine.parent]


def test_the_demo_is_labelled_captioned_and_split():
    samples = demo_samples()
    assert Counter(s.split for s in samples) == {"train": 1437, "validation": 180, "test": 180}
    assert len({s.label for s in samples}) == 10 and all(s.label in s.texts[0] for s in samples)
    assert open_image(samples[0].image).size == (8, 8)
