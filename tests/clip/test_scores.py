import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtaste import scores
from fedtaste.scores import retrieval_scores


def ranked(similarity, hit):
    """Each query's hits from best to worst, the wrong item first in a tie."""
    pairs = zip(similarity, hit, strict=True)
    return [[h for _, h in sorted(zip(-s, hits, strict=True))] for s, hits in pairs]


def reference(images, texts, owner, captions, labels):
    similarity = images @ texts.T
    pairs = set(zip(owner, captions, strict=True))
    hit = np.array([[(i, caption) in pairs for caption in captions] for i in range(len(images))])
    paired = owner >= 0
    rankings = {
        "i2t": [r for r in ranked(similarity, hit) if any(r)],
        "t2i": ranked(similarity.T[paired], hit.T[paired]),
    }
    result = {
        f"{way}_r{k}": 100 * np.mean([any(r[:k]) for r in rankings[way]])
        for way in rankings
        for k in (1, 5, 10)
    }
    result["r1_sum"] = result["i2t_r1"] + result["t2i_r1"]
    rows = [i for i, label in enumerate(labels) if label is not None]
    columns = [t for t, i in enumerate(owner) if i in rows]
    if len({labels[owner[t]] for t in columns}) > 1:
        same = np.array([[labels[i] == labels[owner[t]] for t in columns] for i in rows])
        part = similarity[np.ix_(rows, columns)]
        result["class_map"] = 50 * sum(
            np.mean(
                [np.mean([np.mean(r[: n + 1]) for n in np.flatnonzero(r)]) for r in way if any(r)]
            )
            for way in (ranked(part, same), ranked(part.T, same.T))
        )
    return result


@given(st.integers(0, 10**6), st.integers(1, 40), st.integers(1, 60))
def test_scores_match_the_reference_through_ties_repeats_and_gaps(seed, image_count, text_count):
    random = np.random.default_rng(seed)
    images = random.integers(-2, 3, (image_count, 3)).astype(float)
    captions = random.integers(0, 30, text_count)
    texts = random.integers(-2, 3, (30, 3)).astype(float)[captions]
    owner = np.append(0, random.integers(-1, image_count, text_count - 1))
    labels = list(random.choice(np.array(["a", "b", "c", None]), image_count))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scores, "_BLOCK_CELLS", 1)
        ours = retrieval_scores(images, texts, owner, captions, labels)
    assert ours == pytest.approx(reference(images, texts, owner, captions, labels))


def test_a_case_worked_by_hand():
    images = np.array([[1.0, 0.0], [0.0, 1.0]])
    texts = np.array([[0.9, 0.1], [0.6, 0.8], [0.2, 0.7]])
    result = retrieval_scores(images, texts, [0, 0, 1], labels=["dog", "cat"])
    assert (result["i2t_r1"], result["t2i_r1"]) == pytest.approx((50, 200 / 3))
    assert result["class_map"] == pytest.approx(50 * ((1 + 1 / 2) / 2 + (1 + 1 / 2 + 1) / 3))


@pytest.mark.parametrize("value", [1.0, np.nan])
def test_a_collapsed_model_scores_nothing(value):
    embeddings = np.full((20, 4), value)
    assert set(retrieval_scores(embeddings, embeddings, range(20)).values()) == {0}


def test_one_label_gives_no_class_score():
    embeddings = np.eye(3)
    scores = retrieval_scores(embeddings, embeddings, range(3), labels=["dog", "dog", None])
    assert scores["r1_sum"] == 200
    assert "class_map" not in scores


def test_without_pairs_there_are_no_scores():
    assert retrieval_scores(np.ones((2, 3)), np.ones((1, 3)), [-1]) == {}
