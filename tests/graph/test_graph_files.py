"""Reading, cutting and writing graphs."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from fedtaste.data.columns import Columns
from fedtaste.data.digest import data_digest
from fedtaste.data.graph_partition import partition_graph, write_graph
from fedtaste.data.graph_reading import is_graph, read_graph
from fedtaste.errors import FedTasteError

NODES = "id,label,age,score\nann,Cat,31,0.5\nbob,dog,42,-1.25\n7,,0,2\n"
EDGES = "source,target\nann,bob\nbob,ann\nbob,7\n7,7\nann,zoe\nzoe,7\n"


def tables(folder, nodes=NODES, edges=EDGES):
    (folder / "nodes.csv").write_text(nodes)
    (folder / "edges.csv").write_text(edges)
    return folder


def contents(graph):
    arrays = graph.features, graph.links, graph.dangling
    names = graph.ids, graph.columns, graph.classes
    return (
        *map(list, names),
        *(a.toarray().tolist() for a in arrays),
        *map(list, (graph.labels, graph.splits)),
    )


@pytest.mark.parametrize(
    ("nodes", "edges"),
    [
        (NODES, EDGES),
        ("\ufeff" + NODES.replace("\n", "\r\n"), "Links\n\n" + EDGES.replace(",", "\t")),
        (NODES.replace(",", ";").replace(".", ","), EDGES.replace("7", "7.0")),
        (
            NODES.replace("id,label,age", "Node ID, Class, AGE"),
            EDGES.replace("source,target", "From,To"),
        ),
        (NODES.replace("-", "−").replace(",,0", ",NaN,"), EDGES + "ann,\nzoe,max\n"),
        (
            ",id,name,age,score,label\n0,ann,A,31,.5,cat\n1,bob,B,42,-1.25,dog\n2,7,C,0,2e0,\n",
            EDGES,
        ),
    ],
)
def test_tables_read_the_same_however_they_were_saved(tmp_path, nodes, edges):
    assert contents(read_graph(tables(tmp_path, nodes, edges))) == (
        ["ann", "bob", "7"],
        ["age", "score"],
        ["cat", "dog"],
        [[31, 0.5], [42, -1.25], [0, 2]],
        [[0, 1, 0], [1, 0, 1], [0, 1, 0]],
        [[1], [0], [1]],
        [0, 1, -1],
        [-1, -1, -1],
    )


def test_named_columns_and_given_splits_are_used(tmp_path):
    tables(tmp_path, "id,kind,fold,ok\nann,a,Val,yes\nbob,b,,FALSE\n", "source,target\n")
    graph = read_graph(tmp_path / "nodes.csv", Columns(label="kind", split="fold"))
    assert contents(graph)[1:4] == (["ok"], ["a", "b"], [[1], [0]])
    assert {tuple(graph.with_splits(seed).splits) for seed in range(30)} == {(1, 0), (1, 1), (1, 2)}


def test_what_is_left_out_is_reported(tmp_path):
    graph = read_graph(
        tables(tmp_path, "id,city,age\nann,Oslo,\nbob,Rome,3\n", "from,to\nann,ANN\nx,y\n")
    )
    for note in "No labels", "city", "1 empty", "row 3 of edges.csv", "'ANN'":
        assert note in "\n".join(graph.summary_lines())


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (NODES + "ann,cat,1,1\n", EDGES, "row 5: the id 'ann' is also in row 2"),
        (NODES + ",cat,1,1\n", EDGES, "row 5 has no id"),
        (NODES.replace("42", "forty"), EDGES, "row 3, column 'age': 'forty'"),
        (NODES.replace("42", "inf"), EDGES, "row 3, column 'age'"),
        (NODES.replace("42", '"1,042"'), EDGES, "thousands separators"),
        ("id;a;b\nann;0,5;1.200\n", EDGES, "column 'b'.* like 1234,5"),
        (NODES + "Total,,73,1.25\n", EDGES, "row of totals"),
        ("id,share\nann,12%\n", EDGES, "without units"),
        ("id,label\nann,cat\n", EDGES, "no column of numbers"),
        ("id,Age,age\nann,1,2\n", EDGES, "several columns named 'age'"),
        ("id,age,split\nann,1,maybe\n", EDGES, "'maybe' is not a split"),
        ("id,age\n", EDGES, "no nodes"),
        (NODES, "ann,bob\nbob,7\n", "no column named source"),
        (NODES, "source,target\n0,1\n", "same ids"),
    ],
)
def test_bad_tables_get_a_message_with_the_place(tmp_path, nodes, edges, message):
    with pytest.raises(FedTasteError, match=message):
        read_graph(tables(tmp_path, nodes, edges))


def test_half_a_graph_is_recognised_and_explained(tmp_path):
    assert not is_graph(tmp_path) and not is_graph(tmp_path / "missing")
    np.savez(tmp_path / "images.npz", train_images=[0])
    assert not is_graph(tmp_path / "images.npz")
    (tmp_path / "nodes.csv").write_text(NODES)
    assert is_graph(tmp_path)
    with pytest.raises(FedTasteError, match=r"needs edges\.csv"):
        read_graph(tmp_path)


def test_two_tables_of_nodes_are_not_chosen_between(tmp_path):
    (tables(tmp_path) / "nodes.tsv").write_text("id\tage\nann\t1\n")
    with pytest.raises(FedTasteError, match=r"both nodes\.csv and nodes\.tsv"):
        read_graph(tmp_path / "nodes.tsv")


def test_a_path_may_start_from_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tables(tmp_path)))
    assert is_graph(Path("~")) and len(read_graph(Path("~"))) == 3


def test_an_ignored_label_column_is_no_feature(tmp_path):
    graph = read_graph(tables(tmp_path, "id,label,age\nann,1,31\nbob,0,42\n"), Columns(label=""))
    assert (graph.columns, graph.classes) == (["age"], [])


def test_a_planetoid_folder_of_other_pickles_is_refused(tmp_path):
    (tmp_path / "ind.mine.test.index").write_text("0\n")
    (tmp_path / "ind.mine.x").write_bytes(pickle.dumps([[1.0]]))
    with pytest.raises(FedTasteError, match="as a Planetoid graph"):
        read_graph(tmp_path)


def test_the_digest_changes_with_a_label_a_value_or_the_order_of_rows(tmp_path):
    header, *rows = NODES.splitlines(keepends=True)
    edits = NODES.replace("dog", "cat"), NODES.replace("42", "43"), "".join([header, *rows[::-1]])
    digests = [data_digest(read_graph(tables(tmp_path, nodes))) for nodes in (NODES, NODES, *edits)]
    assert digests[0] == digests[1] and len(set(digests)) == 4


def test_a_written_part_reads_back_equal(parts, tmp_path):
    for name, part in parts.items():
        write_graph(part, tmp_path / name)
        assert contents(read_graph(tmp_path / name)) == contents(part)


@pytest.mark.parametrize(
    "change",
    [
        {"fedtaste_format": 2},
        {"labels": np.full(200, 9)},
        {"labels": np.array([{}] * 200)},
        {"adj_shape": [200, 3]},
        {"attr_shape": [200, 10**12]},
        {"attr_matrix": np.full((200, 2), np.nan)},
        {"node_names": ["a"]},
    ],
)
def test_a_bad_archive_is_refused(parts, tmp_path, change):
    write_graph(parts["owner-00"], tmp_path)
    np.savez(tmp_path / "bad.npz", **{**np.load(tmp_path / "graph.npz"), **change})
    with pytest.raises(FedTasteError, match="Cannot read"):
        read_graph(tmp_path / "bad.npz")


def test_an_archive_with_dotted_keys_and_pickled_names_is_read_without_the_names(graph, tmp_path):
    write_graph(graph, tmp_path)
    arrays = {
        key.replace("adj_", "adj_matrix."): a for key, a in np.load(tmp_path / "graph.npz").items()
    }
    np.savez(tmp_path / "old.npz", **{**arrays, "node_names": np.array(graph.ids, object)})
    read = read_graph(tmp_path / "old.npz")
    assert read.ids[:2] == ["0", "1"] and contents(read)[1:] == contents(graph)[1:]


@pytest.mark.parametrize("owners", [1, 3, 10])
@pytest.mark.parametrize("partition", ["louvain", "random"])
def test_a_partition_keeps_every_node_edge_and_split(graph, owners, partition):
    parts = partition_graph(graph, owners=owners, partition=partition, seed=1)
    whole = parts.pop("test")
    assert sorted(id_ for part in parts.values() for id_ in part.ids) == sorted(graph.ids)
    for part in parts.values():
        nodes = [graph.ids.index(id_) for id_ in part.ids]
        assert len(part) == len(graph) / owners
        assert np.array_equal(part.splits, whole.splits[nodes])
        assert (part.links != graph.links[nodes][:, nodes]).nnz == 0
        outside = graph.links[nodes][:, np.setdiff1d(np.arange(600), nodes)]
        assert (part.dangling @ part.dangling.T != outside @ outside.T).nnz == 0
    if owners == 3:
        cut = sum(part.dangling.nnz for part in parts.values()) / graph.links.nnz
        assert cut < 0.35 if partition == "louvain" else cut > 0.6


def test_splits_are_60_20_20_and_more_owners_than_nodes_are_refused(graph):
    np.testing.assert_allclose(np.bincount(graph.splits) / 600, [0.6, 0.2, 0.2], atol=0.04)
    with pytest.raises(FedTasteError, match="--owners"):
        partition_graph(graph, owners=601, partition="random", seed=0)


@pytest.mark.parametrize("name", ["Cora", "cora.npz"])
def test_cora_reads_as_published_and_its_folder_is_left_alone(public_data, name):
    before = sorted((public_data / "graphs").rglob("*"))
    counts = read_graph(public_data / "graphs" / name).counts()
    assert list(counts.values()) == [2708, 5278, 0, 1433, 2708, 7]
    assert sorted((public_data / "graphs").rglob("*")) == before
