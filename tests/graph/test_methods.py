"""The four methods with real workers: accuracy, faults, and owners that differ or misbehave."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array

from fedtaste.data.graph_partition import partition_graph
from fedtaste.data.table import read_table
from fedtaste.errors import FedTasteError, Rejected
from fedtaste.graph.worker import check_role
from fedtaste.methods import METHODS
from fedtaste.methods.method import Member
from fedtaste.wire import tensors
from fedtaste.wire.v1.graph_pb2 import GraphParcel, GraphSchema, RelayRequest, RelayResponse
from graph_federation import Federation

SHORT = {"rounds": 4, "generator_rounds": 3, "local_epochs": 2}


def final(parts, out, **options):
    return Federation(parts, out, **{"rounds": 25, **options}).run().summary["final"]


@pytest.fixture(scope="module")
def undisturbed(parts, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    return Federation(parts, out, **SHORT).run().model, out


def test_federating_beats_training_alone_and_mending_helps_on_the_own_subgraph(graph, tmp_path):
    parts = partition_graph(graph, owners=8, partition="random", seed=0)
    alone, sage, plus = (
        final(parts, tmp_path / method, method=method)
        for method in ("locsage", "fedsage", "fedsage-plus")
    )
    assert min(sage["accuracy"], plus["accuracy"]) > max(85, alone["accuracy"] + 10)
    assert plus["own_accuracy"] > sage["own_accuracy"] + 5


def test_a_round_of_fedsage_is_a_central_step_on_the_subgraphs_side_by_side(graph, tmp_path):
    edgeless = replace(graph, links=csr_array((600, 600), dtype=np.float32))
    losses = []
    for owners in 1, 4:
        parts = partition_graph(edgeless, owners=owners, partition="random", seed=0)
        federation = Federation(parts, tmp_path, method="fedsage", rounds=10, classifier_dropout=0)
        federation.run()
        losses.append([outcome.losses["classifier"] for outcome in federation.outcomes[1:-1]])
    assert losses[0][-1] < losses[0][0] / 2
    np.testing.assert_allclose(*losses, rtol=0.1)


def test_each_owner_ends_with_predictions_that_match_its_score(parts, tmp_path):
    parts = {name: part for name, part in parts.items() if name != "test"}
    parts["owner-00"] = replace(parts["owner-00"], ids=["=1+1", *parts["owner-00"].ids[1:]])
    scores, hits = final(parts, tmp_path, **SHORT), []
    for name, part in parts.items():
        table = read_table(tmp_path / name / "predictions.csv", ["id"])
        assert table.column("id") == part.ids
        rows = zip(*map(table.column, ("predicted", "label", "split")), strict=True)
        hits += [predicted == label for predicted, label, split in rows if split == "test"]
    assert scores["accuracy"] == scores["own_accuracy"] == pytest.approx(100 * np.mean(hits))
    assert "'=1+1" in (tmp_path / "owner-00/predictions.csv").read_text()


@pytest.mark.parametrize("method", ["locsage", "fedsage-plus"])
def test_the_worker_follows_the_method_and_not_its_name(parts, tmp_path, monkeypatch, method):
    monkeypatch.setitem(METHODS, "renamed", METHODS[method])
    predictions = set()
    for name in method, "renamed":
        Federation(parts, tmp_path / name, method=name, **SHORT).run()
        predictions.add(
            tuple((tmp_path / name / owner / "predictions.csv").read_text() for owner in parts)
        )
    assert len(predictions) == 1


def test_held_out_labels_do_not_reach_the_model(parts, tmp_path, undisturbed):
    def scrambled(part):
        return replace(part, labels=np.where(part.splits == 0, part.labels, part.labels[::-1]))

    parts = {name: scrambled(part) for name, part in parts.items()}
    assert Federation(parts, tmp_path, **SHORT).run().model == undisturbed[0]


def test_the_peers_answers_change_the_model(parts, tmp_path, undisturbed):
    assert Federation(parts, tmp_path, **SHORT, peer_weight=0).run().model != undisturbed[0]


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "locsage"}, {"generator": "averaged", "min_group": 1}, {"batch_nodes": 32}],
)
def test_replayed_rounds_and_restarted_owners_change_nothing(parts, tmp_path, options):
    expected = Federation(parts, tmp_path / "calm", **SHORT, **options).run().model

    def restart(round, phase, name, reply):
        if name == "owner-01":
            federation.start(name)
        return reply

    federation = Federation(parts, tmp_path / "rough", tamper=restart, **SHORT, **options)
    for round in range(5):
        before = dict(federation.state)
        federation.play(round)
        federation.state = before
        federation.play(round)
    assert federation.run(first=5).model == expected
    for name in "owner-00", "owner-01":
        calm, rough = (tmp_path / run / name / "predictions.csv" for run in ("calm", "rough"))
        assert calm.read_text() == rough.read_text()


def test_an_owner_keeps_two_checkpoints_and_explains_a_damaged_one(parts, undisturbed):
    _, out = undisturbed
    _, last = sorted((out / "owner-02").glob("neighgen*"))
    last.write_bytes(last.read_bytes()[:100])
    with pytest.raises(FedTasteError, match="damaged"):
        Federation(parts, out, **SHORT).workers["owner-02"].finish(undisturbed[0])


@pytest.mark.parametrize("lost", ["generate", "relay", "train", "validate"])
@pytest.mark.parametrize("whose", [("owner-01",), ("owner-00", "owner-01", "owner-02", "test")])
@pytest.mark.parametrize("reply", [None, GraphParcel()])
def test_missing_and_empty_replies_never_end_a_run(parts, tmp_path, lost, whose, reply):
    def lose(round, phase, name, real):
        return reply if round == 1 and phase == lost and name in whose else real

    federation = Federation(parts, tmp_path, tamper=lose, rounds=2, local_epochs=1)
    assert federation.run().summary["final"]["accuracy"] > 30
    terms = (
        {"generate": 2, "relay": 4}[lost] * (len(whose) == 1)
        if lost in ("generate", "relay")
        else 6
    )
    assert [outcome.gauges["relay_terms"] for outcome in federation.outcomes[1:3]] == [terms, 6]


def test_a_late_owner_with_other_columns_and_classes_trains_and_predicts(parts, tmp_path):
    late = parts["owner-02"]
    late = replace(late, columns=["new", *late.columns[1:]], classes=["new", *late.classes[1:]])
    federation = Federation(
        {n: p for n, p in parts.items() if n != "owner-02"}, tmp_path, rounds=15
    )
    for round in range(8):
        federation.play(round)
    federation.parts["owner-02"] = late
    federation.start("owner-02")
    federation.run(first=8)
    table = read_table(tmp_path / "owner-02/predictions.csv", ["id"])
    predicted, given = np.array(table.column("predicted")), np.array(table.column("label"))
    assert np.mean((predicted == given)[given != "new"]) > 0.7 and "new" not in predicted


def test_columns_and_classes_are_matched_by_name(parts, tmp_path):
    part = parts["owner-01"]
    mirrored = replace(
        part,
        columns=part.columns[::-1],
        features=part.features[:, ::-1],
        classes=part.classes[::-1],
        labels=3 - part.labels,
    )
    first, second = (
        Federation({**parts, "owner-01": graph}, tmp_path, method="fedsage", **SHORT).run().model
        for graph in (part, mirrored)
    )
    assert first == second


def test_columns_in_any_units_are_learned_from(graph, tmp_path):
    noise = np.random.default_rng(0).standard_normal((600, 3))
    values = [1.7e9 + 1e6 * noise[:, 0], 1e-4 * (graph.labels + noise[:, 1] / 8), np.full(600, 7)]
    features = csr_array(np.array(values, np.float32).T)
    graph = replace(graph, columns=["time", "dose", "constant"], features=features)
    parts = partition_graph(graph, owners=3, partition="louvain", seed=0)
    assert final(parts, tmp_path, rounds=50)["accuracy"] > 85


@pytest.mark.parametrize("factor", [np.nan, 1e30, 400, -1, -400])
def test_one_bad_owner_among_ten_costs_little(graph, tmp_path, factor):
    def spoil(round, phase, name, reply):
        for tensor in reply.classifier_gradient, reply.relay_response.gradient:
            if name == "owner-00" and tensor.data:
                tensor.CopyFrom(tensors.encode(factor * tensors.decode(tensor, tensor.shape, "")))
        return reply

    parts = partition_graph(graph, owners=10, partition="random", seed=0)
    federation = Federation(parts, tmp_path, tamper=spoil, rounds=12, generator_rounds=1)
    profile = federation.members["owner-00"].ready.profile
    if factor < -1:
        profile.column_statistics.CopyFrom(
            tensors.encode(np.ones((3, 120)) * [[1], [1e12], [1e12]])
        )
    elif factor > 0:
        profile.training_nodes = 10**9
    assert federation.run().summary["final"]["accuracy"] > 85
    assert {name for name, _ in federation.rejected} <= {"owner-00"}


def test_an_owner_refuses_malformed_tasks(parts, tmp_path):
    federation = Federation(parts, tmp_path)
    federation.play(0)
    schema = GraphSchema.FromString(federation.state["schema"])
    weights, encode = tensors.encode(federation.state["weights"]), tensors.encode
    tasks = [
        ("finish", {}),
        ("train", {"schema": None, "classifier": weights}),
        ("train", {"classifier": encode([1.0])}),
        ("test", {"classifier": encode(federation.state["weights"] * np.nan)}),
        ("relay", {"relay_request": RelayRequest(generated=encode(np.ones((257, 120))))}),
        ("relay", {"relay_request": RelayRequest(generated=encode(np.full((1, 120), 1e9)))}),
        ("train", {"classifier": weights, "relay_response": RelayResponse(peers=1)}),
        ("train", {"classifier": weights, "relay_response": RelayResponse(peers=99)}),
    ]
    for phase, fields in tasks:
        with pytest.raises(Rejected):
            federation.workers["owner-00"].perform(
                phase, 1, GraphParcel(**{"schema": schema, **fields})
            )
    with pytest.raises(Rejected):
        federation.workers["test"].perform(
            "train", 1, GraphParcel(schema=schema, classifier=weights)
        )


@pytest.mark.parametrize(
    ("profile", "reason"),
    [
        ({"columns": ["age"]}, "matched by name"),
        ({}, "at least one feature column"),
        ({"columns": ["1 of 120"] * 2}, "distinct"),
        ({"columns": ["1 of 120"], "classes": map(str, range(499))}, "at most 500 classes"),
        ({"columns": ["1 of 120"], "classes": ["a"], "training_nodes": 9}, "statistics"),
    ],
)
def test_unusable_profiles_are_refused(parts, tmp_path, profile, reason):
    federation = Federation(parts, tmp_path)
    with pytest.raises(Rejected, match=reason):
        member = Member("new", "owner", GraphParcel(profile=profile))
        federation.method.admit(member, list(federation.members.values()))


def test_a_graph_without_labels_can_be_predicted_but_not_learned_from(parts, tmp_path):
    blank = replace(parts["owner-00"], labels=np.full(200, -1), classes=[])
    assert final({**parts, "owner-00": blank}, tmp_path)["accuracy"] > 85
    with pytest.raises(FedTasteError, match="Label more nodes"):
        final({"owner-00": blank}, tmp_path)
    for role in "evaluator", "student":
        with pytest.raises(FedTasteError, match=role):
            check_role(blank, role)
