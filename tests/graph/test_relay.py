"""What the relay gives away, and that it loses nothing by sending features instead of weights."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fedtaste.data.graph_partition import partition_graph
from fedtaste.errors import FedTasteError, Rejected
from fedtaste.graph import neighgen, relay
from fedtaste.graph.generator import Generator
from fedtaste.graph.groups import form_groups
from fedtaste.graph.sage import differentiate
from fedtaste.graph.schema import Schema
from fedtaste.settings import Settings
from fedtaste.wire import tensors
from fedtaste.wire.v1.graph_pb2 import GraphParcel, GraphSchema, RelayRequest
from graph_federation import Federation, citation_graph


def opened(parts, out, **options):
    federation = Federation(parts, out, **options)
    federation.play(0)
    return federation, GraphSchema.FromString(federation.state["schema"])


def in_raw_units(points, schema, graph):
    schema = Schema.decode(schema)
    return (points * schema.scale + schema.shift)[
        :, [schema.columns.index(c) for c in graph.columns]
    ]


def likeness(points, graph):
    """[points, rows]: cosines, so that a scaled copy of a row counts as a copy."""
    rows = graph.features.toarray()
    return torch.cosine_similarity(torch.tensor(points)[:, None], torch.tensor(rows), dim=2).numpy()


def rebuilt_by_a_requester(parts, out, min_group):
    """A requester with one peer subtracts half of each gradient from the point that it sent."""
    federation, schema = opened(parts, out, min_group=min_group)
    sent = tensors.encode(np.random.default_rng(0).standard_normal((256, 120)))
    task = GraphParcel(schema=schema, relay_request=RelayRequest(generated=sent))
    reply = federation.workers["owner-01"].perform("relay", 1, task)
    gradient = tensors.decode(reply.relay_response.gradient, [256, 120], "gradient")
    points = tensors.decode(sent, [256, 120], "points") - gradient / 2
    return in_raw_units(points, schema, parts["owner-01"])


def test_a_requester_rebuilds_a_peers_rows_at_min_group_1(parts, tmp_path):
    rows = {tuple(row) for row in parts["owner-01"].features.toarray()}
    rebuilt = {tuple(point) for point in rebuilt_by_a_requester(parts, tmp_path, 1).round()}
    assert rebuilt <= rows and len(rebuilt) > len(rows) / 2


def test_a_requester_rebuilds_no_row_by_default(parts, tmp_path):
    rebuilt = rebuilt_by_a_requester(parts, tmp_path, 5)
    rows = {tuple(row) for row in parts["owner-01"].features.toarray()}
    for threshold in 0.1, 0.3, 0.5:
        assert not rows & {tuple(point) for point in rebuilt > threshold}
    assert likeness(rebuilt, parts["owner-01"]).max() < 0.8


@pytest.mark.parametrize(("nodes", "classes"), [(20, 2), (300, 4)])
def test_what_an_owner_sends_is_no_copy_of_a_row_however_long_it_trains(nodes, classes, tmp_path):
    graph = citation_graph(nodes, classes=classes)
    parts = partition_graph(graph, owners=2, partition="random", seed=0)
    sent = []

    def listen(round, phase, name, reply):
        if (phase, name) == ("generate", "owner-00"):
            sent.append(tensors.decode(reply.relay_request.generated, [range(1, 17), 120], "sent"))
        return reply

    federation, schema = opened(parts, tmp_path, tamper=listen, local_epochs=30, peer_weight=0)
    for round in 1, 2, 3:
        federation.play(round)
    points = in_raw_units(np.vstack(sent), schema, parts["owner-00"])
    assert len(sent) == 3 and likeness(points, parts["owner-00"]).max() < 0.8


def test_groups_are_disjoint_and_count_equal_rows_once(graph):
    repeated = replace(graph, features=graph.features[np.arange(600) % 23])
    groups = form_groups(repeated, 5)
    members = [groups.mean[[group]].indices for group in range(groups.mean.shape[0])]
    assert sorted(len(set(nodes % 23)) for nodes in members) == [5, 6, 6, 6]
    assert sorted(np.concatenate(members) % 23) == list(range(23))
    assert form_groups(replace(graph, features=graph.features[np.arange(600) % 4]), 5) is None


def test_an_owner_below_min_group_sends_nothing_of_its_features(parts, tmp_path):
    heard = set()

    def listen(round, phase, name, reply):
        heard.update(field.name for field, _ in reply.ListFields() if name == "small")
        return reply

    small = parts["test"].part(np.arange(4))
    federation = Federation({**parts, "small": small}, tmp_path, tamper=listen, rounds=2)
    federation.run()
    assert not heard
    assert not federation.members["small"].ready.profile.HasField("column_statistics")
    assert len((tmp_path / "small/predictions.csv").read_text().splitlines()) == 5


def test_labels_of_fewer_nodes_than_min_group_are_not_named(parts, tmp_path):
    part = parts["owner-00"]
    people = replace(part, classes=part.ids, labels=np.arange(200))
    rare = replace(part, classes=["four", "five", "many"], labels=np.digitize(range(200), [4, 9]))
    federation = Federation({**parts, "people": people, "rare": rare}, tmp_path, rounds=1)
    assert federation.members["people"].ready.profile.classes == []
    assert federation.members["rare"].ready.profile.classes == ["five", "many"]
    assert b"paper" not in federation.run().model
    with pytest.raises(FedTasteError, match="--label-column"):
        opened({"people": people}, tmp_path)


@pytest.mark.parametrize("held_out", [4, 5])
def test_no_score_rests_on_fewer_nodes_than_min_group(graph, tmp_path, held_out):
    part = replace(graph, splits=np.where(np.arange(600) < held_out, 2, 0))
    closing = Federation({"owner": part, "test": part}, tmp_path, rounds=1).run()
    assert ("accuracy" in closing.summary["final"]) == (held_out == 5)


def test_the_aggregator_cannot_ask_for_a_gradient_over_fewer_nodes(parts, tmp_path):
    asked, least, more = (
        Federation(parts, tmp_path, min_group=40, method="fedsage", rounds=1, batch_nodes=batch)
        .run()
        .model
        for batch in (16, 40, 41)
    )
    assert asked == least != more


def test_neighgen_stays_with_an_owner_that_has_not_allowed_otherwise(parts, tmp_path):
    with pytest.raises(FedTasteError, match="--min-group 1"):
        Federation(parts, tmp_path, generator="averaged")
    assert opened(parts, tmp_path, generator="averaged", method="fedsage")[0].outcomes[0].scores
    federation, schema = opened(parts, tmp_path)
    with pytest.raises(Rejected, match="--min-group 1"):
        task = GraphParcel(schema=schema, generator=tensors.encode([]))
        federation.workers["owner-00"].perform("generate", 1, task)


@pytest.mark.parametrize("min_group", [1, 5])
def test_relaying_features_gives_the_gradient_of_relaying_weights(parts, min_group):
    owner, *peers = (
        Generator(graph, form_groups(graph, min_group), Settings(), name)
        for name, graph in parts.items()
        if name != "test"
    )
    weights, request = owner.start().weights, owner.request(1)

    def at_peer(peer):
        """The paper's relay: the peer runs the owner's generator and differentiates its weights."""
        means = torch.tensor(peer.means.toarray())

        def loss(parts):
            return (request.generate(parts)[:, None] - means).square().sum(2).min(1)[0].mean()

        return differentiate(loss, weights, owner.layout)[1]

    generated = owner.generate(weights, request)
    summed = sum(relay.nearest_gradient(generated, peer.means) for peer in peers)
    target = torch.tensor(relay.mean_target(generated, summed, len(peers)))
    _, ours = differentiate(
        lambda parts: neighgen.peer_loss(request.generate(parts), target, 2), weights, owner.layout
    )
    assert np.abs(ours).max() > 0.01
    np.testing.assert_allclose(ours, sum(map(at_peer, peers)), atol=1e-5)


@pytest.mark.parametrize(
    ("owners", "silent", "peers"), [(3, None, 2), (3, "owner-01", 1), (20, None, 16)]
)
def test_each_owner_gets_the_sum_of_the_answers_to_its_own_request(
    graph, tmp_path, owners, silent, peers
):
    """Each peer here answers with the very points that it was asked about."""
    parts = partition_graph(graph, owners=owners, partition="random", seed=0)
    federation, _ = opened(parts, tmp_path)
    requests = {
        f"owner-{n:02d}": np.full((1 + n % 3, 120), n + 1, np.float32) for n in range(owners)
    }
    play = federation.method.relay(federation.round(1), requests)
    phase = next(play)
    with pytest.raises(StopIteration) as end:
        play.send(
            {
                peer: relay.read_request(task.relay_request, 256, 120)
                for peer, task in phase.tasks.items()
                if peer != silent
            }
        )
    response = end.value.value["owner-02"]
    assert response.peers == peers and phase.optional
    np.testing.assert_allclose(relay.read_response(response, (3, 120), peers), 3 * peers, rtol=0.03)
