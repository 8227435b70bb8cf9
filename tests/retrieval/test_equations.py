"""Each equation against values worked out by hand, or by a plain loop."""

import itertools
import math
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from fedtaste.methods.fedtaste_paper import warmed_up
from fedtaste.retrieval import losses
from fedtaste.structure.affinity import affinity, joint_anchors, laplacian, prototypes, spectrum
from fedtaste.structure.agreement import Agreement, agreement_of
from fedtaste.structure.blueprint import Payload, consolidate, edge_statistics, mean_spectrum
from fedtaste.structure.calibration import Calibration, balance
from fedtaste.structure.groups import cluster, group_means, members_of, same_domain, unit

T, E = torch.tensor, math.e
PATH = T([[0.0, 1, 0], [1, 0, 1], [0, 1, 0]])


def payload(groups, affinities, eigenvalues=()):
    return Payload(np.array(groups), np.float32(affinities), np.float32(eigenvalues))


def edges_of(blueprint):
    return dict(zip(map(tuple, blueprint.edges.T.tolist()), blueprint.affinities, strict=True))


def test_prototypes_are_plain_means_by_group():
    groups, members = members_of(np.array([7, 3, 7]))
    means = prototypes(T([[1.0, 0], [0.6, 0.8], [0, 1]]), T(members))
    assert groups.tolist() == [3, 7]
    assert means.numpy() == approx(np.array([[0.6, 0.8], [0.5, 0.5]]))


def test_joint_anchor_is_the_direction_of_the_sum():
    assert joint_anchors(T([[0.3, 0.1]]), T([[0.0, 0.3]]))[0].tolist() == approx([0.6, 0.8])


def test_affinity():
    found = affinity(T([[1.0, 0], [0.6, 0.8], [0, 1]]), 0.2)
    assert found.numpy() == approx(np.array([[0, E**3, 1], [E**3, 0, E**4], [1, E**4, 0]]))


def test_laplacian_and_spectrum_of_a_path():
    half = -math.sqrt(0.5)
    assert laplacian(PATH).numpy() == approx(
        np.array([[1, half, 0], [half, 1, half], [0, half, 1]])
    )
    assert spectrum(PATH, 5).tolist() == approx([1, 2])
    assert spectrum(PATH, 1).tolist() == approx([1])


def test_edge_statistics_count_only_teachers_that_hold_both_groups():
    (found,) = edge_statistics([payload([0, 1, 4], [2, 5, 1]), payload([0, 4], [3])])
    assert (found.first.tolist(), found.second.tolist()) == ([0, 0, 1], [1, 4, 4])
    assert found.means.tolist() == [2, 4, 1]
    assert found.variances.tolist() == [0, 1, 0]


def test_blueprint_drops_the_disputed_edge_then_keeps_each_groups_strongest():
    payloads = [payload([0, 1, 4], [2, 5, 1]), payload([0, 4], [3])]
    assert edges_of(consolidate(payloads, 1, 0.5)) == {(0, 1): 2, (1, 0): 2, (4, 1): 1}
    assert edges_of(consolidate(payloads, 1, 1)) == {(0, 4): 4, (1, 0): 2, (4, 0): 4}


@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 4))
def test_blueprint_matches_a_plain_loop(seed, teachers, neighbours):
    random, seen, payloads = np.random.default_rng(seed), {}, []
    for _ in range(teachers):
        groups = np.sort(random.choice(9, random.integers(2, 9), replace=False))
        pairs = list(itertools.combinations(groups.tolist(), 2))
        payloads.append(payload(groups, random.uniform(1, 7, len(pairs))))
        for pair, value in zip(pairs, payloads[-1].affinities, strict=True):
            seen.setdefault(pair, []).append(float(value))
    variances = sorted(np.var(values) for values in seen.values())
    limit = variances[math.ceil(0.75 * (len(variances) - 1))]
    expected = {}
    for group in range(9):
        stable = [
            (np.mean(values), sum(pair) - group)
            for pair, values in seen.items()
            if group in pair and np.var(values) <= limit
        ]
        expected |= {(group, other): mean for mean, other in sorted(stable)[-neighbours:]}
    for part in (1, 3, 1000):
        with patch("fedtaste.structure.blueprint._PART", part):
            assert edges_of(consolidate(payloads, neighbours, 0.75)) == approx(expected)


def test_blueprint_is_sparse_in_the_groups():
    far = 65_535
    assert edges_of(consolidate([payload([3, far], [2])], 8, 1)) == {(3, far): 2, (far, 3): 2}


@pytest.mark.parametrize("payloads", [[], [payload([3], [])]])
def test_blueprint_without_edges(payloads):
    assert edges_of(consolidate(payloads, 8, 0.75)) == {}


def test_mean_spectrum_skips_teachers_without_that_eigenvalue():
    assert mean_spectrum([np.float32([1, 2]), np.float32([0.5])]).tolist() == [0.75, 2]


def test_task_loss():
    features = T([[1.0, 0], [0.6, 0.8], [0, 1]])
    first = -math.log(E**1.2 / (E**1.2 + E**0))
    second = -math.log(E**1.2 / (E**1.2 + E**1.6))
    assert losses.task_loss(features, T([0, 0, 1]), 0.5) == approx((first + second) / 2)


def test_topology_loss_counts_only_the_blueprints_edges():
    own = T([[0.0, 2, 9], [2, 0, 4], [9, 4, 0]])
    assert losses.topology_loss(own, T([[0.0, 3, 0], [0, 0, 1], [0, 0, 0]])) == (1 + 9) / 2


def test_spectral_and_norm_losses_and_the_warm_up():
    assert losses.spectral_loss(T([1.0, 2]), T([0.5, 1, 7])) == 1.25
    assert losses.norm_loss(T([[1.0, -2], [2, 0]])) == 9
    assert [warmed_up(0.5, round, 10) for round in (1, 10, 40)] == [0.05, 0.5, 0.5]


def test_pair_loss_shares_its_target_between_equal_captions():
    images, texts = T([[0.02, 0], [0, 0.02]]), T([[1.0, 0], [0, 1]])  # logits of 1 and 0
    right, wrong = math.log(1 + 1 / E), math.log(1 + E)
    assert losses.pair_loss(images, texts, torch.eye(2).bool()) == approx(right)
    assert losses.pair_loss(images, texts, torch.ones(2, 2).bool()) == approx((right + wrong) / 2)


def test_anchor_loss_skips_rows_without_an_anchor():
    features, anchors = T([[0.02, 0], [0, 1]]), T([[0.5, 0], [0, 0.5]])
    matches = T([[True, False], [False, False]])
    assert losses.anchor_loss(features, anchors, matches) == approx(math.log(1 + 1 / E))


def test_squared_distance_is_a_mean_over_rows():
    assert losses.squared_distance(T([[3.0, 0], [0, 1]]), T([[0.0, 4], [0, 0]])) == 13
    assert losses.squared_distance(torch.zeros(0, 2), torch.zeros(0, 2)) == 0


def test_a_diverged_graph_does_not_stop_the_solver():
    assert len(spectrum(torch.full((30, 30), torch.nan), 5)) == 5


@pytest.mark.parametrize("groups", [[], [0], [0, 0, 0], [0, 1], [0, 1, 2, 3, 4, 5, 6]])
@pytest.mark.parametrize("alike", [False, True])
def test_degenerate_batches_give_finite_losses_and_gradients(groups, alike):
    """Equal features, or orthogonal ones, make all the eigenvalues equal."""
    features = (torch.ones(8, 8) / 8**0.5 if alike else torch.eye(8))[: len(groups)]
    features, groups = features.clone().requires_grad_(), T(groups, dtype=torch.long)
    graph = affinity(prototypes(features, T(members_of(groups.numpy())[1])), 0.5)
    total = (
        losses.task_loss(features, groups, 0.1)
        + losses.topology_loss(graph, torch.zeros_like(graph))
        + losses.spectral_loss(spectrum(graph, 5), torch.ones(5))
        + losses.pair_loss(features, features, torch.zeros(len(groups), len(groups)).bool())
    )
    total.backward()
    assert total.isfinite() and features.grad.isfinite().all()


def random_units(count, seed, shift=0):
    return unit(np.float32(np.random.default_rng(seed).normal(shift, 1, (count, 64))))


def test_folded_embeddings_give_the_calibrated_score():
    means = {"image": np.float32([[0.02, 0]]), "text": np.float32([[0.02, 0], [0, 0.04]])}
    calibration = Calibration(means, {"image": np.float32([0]), "text": np.float32([0, -1])}, 0.5)
    image = calibration.fold("image", np.float32([[1, 0]]))
    text = calibration.fold("text", np.float32([[0.6, 0.8]]))
    assert image[0] @ text[0] == approx(0.6 - 0.5 * math.log(E + 1 / E) / 50 - 0.5 * 0.6 / 50)


def test_balancing_lowers_a_hub_and_never_lifts_a_far_mean():
    images, texts = 0.3 * random_units(40, 0, shift=1), random_units(40, 1, shift=1)
    hub, far = unit(images.mean(0, keepdims=True)), -random_units(20, 2, shift=1)
    own = {"image": 40, "text": 40}
    means = {"image": images, "text": np.concatenate([texts, hub])}
    potentials = balance(means, own)
    assert potentials["text"].argmin() == 40
    wider = {"image": images, "text": np.concatenate([texts, hub, far])}
    queries = 0.3 * random_units(10, 3, shift=1)
    with_far = Calibration(wider, balance(wider, own), 1).penalty("image", queries)
    assert with_far == approx(Calibration(means, potentials, 1).penalty("image", queries), abs=1e-4)


def test_only_nodes_of_the_teachers_domain_reach_the_bank():
    teachers, alike = random_units(60, 0, shift=1), 0.8 * random_units(9, 1, shift=1)
    foreign = -random_units(9, 2, shift=1)
    mixed = np.concatenate([alike, foreign[:2]])
    kept = same_domain([foreign, alike, alike[:0], mixed], teachers)
    assert [id(means) for means in kept] == [id(alike), id(mixed)]
    assert len(same_domain([foreign], teachers[:1])) == 1


def test_group_means_are_weighted_and_leave_out_the_unknown():
    found = group_means(
        np.float32([[1], [4], [9], [7]]), np.array([5, 5, -1, 2]), np.r_[2.0, 1, 1, 3]
    )
    assert (found.groups.tolist(), found.counts.tolist()) == ([2, 5], [3, 3])
    assert found.vectors.ravel() == approx([7, 2])


@pytest.mark.parametrize("count", [0, 9000])
def test_any_number_of_rows_finds_its_nearest_group(count):
    means = group_means(np.float32([[2, 0], [0, 1]]), np.array([4, 9]))
    sides = np.arange(count) % 3 // 2
    assert means.nearest(np.eye(2, dtype=np.float32)[sides]).tolist() == (4 + 5 * sides).tolist()


def test_clusters_name_the_same_topic_in_both_modalities():
    topics = np.repeat(np.eye(2, 64, dtype=np.float32), 3, axis=0)
    images, texts = (unit(topics + 0.1 * random_units(6, seed)) for seed in (0, 1))
    centroids = cluster({"image": images, "text": texts[::-1]}, 32, np.random.default_rng(0))
    assert sorted(centroids["image"].argmax(1)) == [0, 1]
    assert centroids["text"].argmax(1).tolist() == centroids["image"].argmax(1).tolist()


def test_agreement_is_the_chance_of_the_same_label():
    images = group_means(np.float32([[1, 1], [-1, 1], [0, 2]]), np.array([0, 1, 2]))
    texts = group_means(np.float32([[2, 0], [0, 0]]), np.array([0, 1]))
    agreement = agreement_of({"image": images, "text": texts}, threshold=0.5, weight=0.25)
    assert agreement.directions["text"].tolist() == [[1, 0], [-1, 0], [0, 1]]  # the last is lent
    image = agreement.columns("image", np.float32([[0.6, 1.8]]))[0]
    text = agreement.columns("text", np.float32([[1, 3]]))[0]
    left, right = np.exp([6, -6, 8, 5]), np.exp([0, 0, 10, 5])
    assert image @ text == approx(0.25 * left @ right / left.sum() / right.sum(), rel=1e-5)
    assert agreement_of({"image": images}, 0.5, 0.25) is None


def test_agreement_over_many_labels_stays_narrow():
    directions = random_units(1000, 0)
    sides = {"image": directions, "text": directions}
    agreement = Agreement(dict.fromkeys(sides, np.zeros(64, np.float32)), sides, 0.4, 1)
    columns = agreement.columns("image", directions[:50])
    assert columns.shape == (50, 256)
    assert (columns @ columns.T).argmax(1).tolist() == list(range(50))
