"""The vectorised maths against PyG, torch and plain loops."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array, random_array

from fedtaste.data.graph import link_matrices
from fedtaste.errors import Rejected
from fedtaste.graph import neighgen, relay
from fedtaste.graph.classifier import Classifier
from fedtaste.graph.generator import Generator
from fedtaste.graph.groups import form_groups
from fedtaste.graph.impairment import choose_hidden_share, impair
from fedtaste.graph.mending import mend, missing_links
from fedtaste.graph.model_file import load_model, save_model
from fedtaste.graph.sage import View, as_parts, graph_sage
from fedtaste.graph.schema import Schema
from fedtaste.graph.sparse import Sparse
from fedtaste.graph.subgraph import classifier_gradient
from fedtaste.graph.weights import Adam, size_of
from fedtaste.settings import Settings
from graph_federation import citation_graph

seeds = st.integers(0, 2**32 - 1)


def classifier_for(graph, **settings):
    ones = np.ones(len(graph.columns), np.float32)
    classifier = Classifier(
        Schema(graph.columns, graph.classes, 0 * ones, ones), Settings(**settings)
    )
    weights = np.random.default_rng(0).normal(0, 0.2, size_of(classifier.layout))
    return classifier, weights.astype(np.float32)


def tiny_graph(nodes, edges):
    links, dangling = link_matrices(nodes, *np.array(edges).T)
    return replace(citation_graph(nodes, 8, 2).with_splits(0), links=links, dangling=dangling)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_saved_model_is_pygs_graphsage_with_the_same_loss_and_gradient(graph):
    from torch_geometric.nn import GraphSAGE
    from torch_geometric.utils import add_self_loops

    classifier, weights = classifier_for(graph, classifier_dropout=0)
    view = View.of(graph.features, graph.links)
    loss, gradient = classifier_gradient(classifier, weights, graph, view, np.random.default_rng())

    reference = GraphSAGE(120, 32, num_layers=2, out_channels=4)
    loaded = reference.load_state_dict(
        safetensors.torch.load(save_model(classifier, weights)), False
    )
    assert (loaded.missing_keys, sorted(loaded.unexpected_keys)) == ([], ["scale", "shift"])
    edges, _ = add_self_loops(torch.tensor(np.array(graph.links.nonzero())).long(), num_nodes=600)
    logits, train = (
        reference(torch.tensor(graph.features.toarray()), edges),
        graph.labelled("train"),
    )
    expected = torch.nn.functional.cross_entropy(logits[train], torch.tensor(graph.labels[train]))
    expected.backward()

    assert loss == pytest.approx(expected.item(), rel=1e-5)
    ours = safetensors.torch.load(save_model(classifier, gradient))
    for name, parameter in reference.named_parameters():
        torch.testing.assert_close(ours[name], parameter.grad)


def test_the_model_file_reads_back_and_a_damaged_one_is_refused(graph):
    classifier, weights = classifier_for(graph)
    contents = save_model(classifier, weights)
    again, same = load_model(contents, classifier.settings)
    assert np.array_equal(same, weights) and again.schema.classes == graph.classes
    later = contents.replace(b'format\\": 1', b'format\\": 2')
    for wrong in b"", contents[:-4], later, save_model(classifier, weights * np.nan):
        with pytest.raises(Rejected):
            load_model(wrong, classifier.settings)


@given(seeds)
def test_a_batchs_surroundings_give_the_outputs_of_the_whole_mended_graph(parts, seed):
    graph, random = parts["owner-00"], np.random.default_rng(seed)
    added = missing_links(graph, None)
    view = mend(graph, added, random.random((added.shape[1], 4)), random.random((4, 120)))
    classifier, weights = classifier_for(graph)
    weights, nodes = as_parts(weights, classifier.layout), random.choice(len(graph), 3, False)
    part, places = view.around(nodes)
    assert part.mean.matrix.shape[0] < view.mean.matrix.shape[0] / 3
    torch.testing.assert_close(graph_sage(weights, part)[places], graph_sage(weights, view)[nodes])


def test_adam_matches_torchs():
    random = np.random.default_rng(0)
    state = Adam.at(random.standard_normal(20, np.float32))
    reference = torch.tensor(state.weights, requires_grad=True)
    optimiser = torch.optim.Adam([reference], 0.1, (0.9, 0.99), weight_decay=0.01)
    for gradient in random.standard_normal((10, 20), np.float32):
        state = state.step(gradient, 0.1, 0.01)
        reference.grad = torch.tensor(gradient)
        optimiser.step()
    np.testing.assert_allclose(state.weights, reference.detach(), atol=1e-5)


def test_degree_loss_is_quadratic_near_the_count_and_linear_far_from_it():
    loss = neighgen.degree_loss(torch.tensor([1.5, 0.0]), torch.tensor([1, 3]))
    assert loss == pytest.approx((0.125 + 2.5) / 2)


@given(seeds)
def test_reconstruction_loss_is_the_distance_to_the_nearest_hidden_neighbour(seed):
    random = np.random.default_rng(seed)
    codes, prototypes = random.random((6, 5, 3), np.float32), random.random((3, 9), np.float32)
    targets, counts = random.random((6, 5, 9), np.float32), random.integers(1, 6, 6)
    expected = [
        min(np.sum((code @ prototypes - target) ** 2) for target in targets[node, :count])
        for node, count in enumerate(counts)
        for code in codes[node, :count]
    ]
    loss = neighgen.reconstruction_loss(
        torch.tensor(codes),
        torch.tensor(prototypes),
        Sparse(csr_array(targets.reshape(30, 9))),
        torch.tensor(np.arange(5) < counts[:, None]),
    )
    assert loss == pytest.approx(np.mean(expected), rel=1e-4)


@pytest.mark.parametrize("groups", [1, 40, 2 * relay.BLOCK + 1])
def test_a_peer_answers_with_the_gradient_of_the_nearest_distance(groups):
    random = np.random.default_rng(0)
    means = random_array((groups, 12), density=0.5, format="csr", dtype=np.float32, rng=random)
    generated = torch.tensor(random.random((16, 12), np.float32), requires_grad=True)
    (generated[:, None] - torch.tensor(means.toarray())).square().sum(2).min(1)[0].sum().backward()
    answer = relay.nearest_gradient(generated.detach().numpy(), means)
    np.testing.assert_allclose(answer, generated.grad, atol=1e-6)


@pytest.mark.parametrize("batch", [16, 10_000])
def test_impairment_lists_the_hidden_neighbours_of_what_is_left(graph, batch):
    whole = impair(graph, 0.6, 10_000, np.random.default_rng(0))
    impaired = impair(graph, 0.6, batch, np.random.default_rng(0))
    kept = set(whole.nodes)
    assert len(kept) == 240 and len(impaired.nodes) == min(batch, 240)
    for node, place, listed in zip(impaired.nodes, impaired.places, impaired.hidden, strict=True):
        neighbours = set(graph.links[[node]].indices)
        lost = listed[listed >= 0]
        assert set(lost) <= neighbours - kept and len(set(lost)) == min(5, len(neighbours - kept))
        assert impaired.view.mean.matrix[[place]].nnz == 1 + len(neighbours & kept)
        assert (impaired.view.rows.matrix[[place]] != graph.features[[node]]).nnz == 0


@pytest.mark.parametrize(
    ("dangling", "share"),
    [([], 0.15), ([(0, 7), (1, 8)], 0.25), ([(0, n) for n in range(4, 40)], 0.5)],
)
def test_the_hidden_share_follows_the_share_of_neighbours_known_to_be_missing(dangling, share):
    assert choose_hidden_share(tiny_graph(4, [(0, 1), (1, 2), (2, 3), *dangling])) == share


def test_mending_generates_a_shared_outside_node_once():
    graph = tiny_graph(4, [(0, 1), (0, 50), (2, 50), (3, 60), (3, 70)])
    added = missing_links(graph, np.full(4, 3.0))
    assert added.toarray().tolist() == [[1, 0, 0], [0, 0, 0], [1, 0, 0], [0, 0.125, 0.125]]

    prototypes = np.arange(16.0).reshape(2, 8)
    view = mend(graph, added, np.array([[1, 0], [0, 1], [0.5, 0.5]]), prototypes)
    features, real = (view.blend.matrix @ view.rows.matrix).toarray(), graph.features.toarray()
    np.testing.assert_allclose(features[:4], real)
    np.testing.assert_allclose(features[4], (real[0] + real[2] + prototypes[0]) / 2)
    np.testing.assert_allclose(view.mean.matrix[[4]].toarray()[0] * 3, [1, 0, 1, 0, 1, 0, 0])


def test_without_dangling_edges_dgen_decides_how_many_neighbours_are_added():
    added = missing_links(tiny_graph(4, [(0, 1)]), np.array([0.4, 0.6, 2.2, 80]))
    assert (added > 0).sum(axis=1).tolist() == [0, 1, 2, 5]


def test_neighgen_learns_how_many_neighbours_are_missing_and_of_which_class(graph):
    graph = replace(graph, features=graph.features / np.float32(8**0.5))
    generator = Generator(graph, form_groups(graph, 5), Settings(hidden_share=0.25), "owner")
    state = generator.start()
    for round in range(1, 6):
        request = generator.request(round)
        state, _ = generator.train(state, round, request, np.zeros((16, 120), np.float32), 0)
    weights = as_parts(state.weights, generator.layout)
    embeddings = graph_sage(weights, View.of(graph.features, graph.links))
    degrees = neighgen.missing_degrees(weights, embeddings)
    assert degrees.mean() == pytest.approx(0.25 * graph.links.nnz / len(graph), rel=0.25)
    first, second = (
        neighgen.neighbour_codes(weights, embeddings, np.random.default_rng(seed))
        for seed in (0, 1)
    )
    held_out = graph.labelled("test")
    assert np.mean(first.argmax(dim=1).numpy()[held_out] == graph.labels[held_out]) > 0.7
    assert not torch.allclose(first, second)
