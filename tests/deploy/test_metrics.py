"""The collector, on run folders that the real store writes."""

import socket
import sqlite3
import tracemalloc
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from deploy.programs import fetch
from fedtaste.errors import FedTasteError
from fedtaste_aggregator.metrics import RECENT_ROUNDS, RunCollector, serve_metrics
from fedtaste_aggregator.rounds import Checkpoint, Commit
from fedtaste_aggregator.status import Status
from fedtaste_aggregator.store import open_store
from processes import free_port

ROUNDS = 2000
STATUS = Status("running", 0, ROUNDS, {}, nodes={"n0": ("teacher", "awaited")})


@pytest.fixture
def store(tmp_path):
    with open_store(tmp_path) as store:
        store._database.execute("PRAGMA synchronous = OFF")
        store.begin({"method": "toy", "rounds": ROUNDS}, "retrieval", {})
        yield store


def traffic(size, nodes=2):
    return Counter({(f"n{node}", "teacher", "up", "prompts"): size for node in range(nodes)})


def play(store, rounds, nodes=2, **measures):
    """In round r, each node sends r + 1 bytes."""
    for number in rounds:
        record = {"round": number, "seconds": 0.5, "nodes": ["n0"], "missed": [], "rejected": {}}
        record |= {"losses": {}, "scores": {}, "gauges": {}, **measures}
        store.commit(Commit(record, Checkpoint(number + 1), None), traffic(number + 1, nodes))


def values(families, name, *labels):
    return {
        tuple(sample.labels[key] for key in labels): sample.value
        for family in families
        for sample in family.samples
        if sample.name == name
    }


def test_an_unfinished_round_counts_once_it_finishes_and_the_closing_as_it_grows(store):
    collector = RunCollector(store.folder, lambda: STATUS)
    play(store, range(3))
    store.account(3, traffic(100))  # as when the aggregator is stopped in round 3
    by_part = values(collector.collect(), "fedtaste_bytes_total", "part")
    assert by_part == {("setup",): 2, ("training",): 2 * (2 + 3)}

    play(store, [3])
    for delivered in (1, 2):
        store.account(ROUNDS + 1, traffic(1000))
        found = collector.collect()
        assert values(found, "fedtaste_bytes_total", "part") == {
            ("setup",): 2,
            ("training",): 2 * (2 + 3 + 104),
            ("closing",): 2000 * delivered,
        }
    assert values(found, "fedtaste_round_bytes", "round")["3",] == 208
    assert values(found, "fedtaste_node_bytes_total", "node") == {("n0",): 2110, ("n1",): 2110}
    assert values(found, "fedtaste_training_seconds_total") == {(): 1.5}


def test_a_scrape_is_no_larger_after_2000_rounds_and_reads_only_what_is_new(store, monkeypatch):
    steps, connect = Counter(), sqlite3.connect

    def counting(*arguments):
        database = connect(*arguments)
        database.set_progress_handler(lambda: steps.update(["steps"]), 100)
        return database

    monkeypatch.setattr(sqlite3, "connect", counting)
    collector, costs, played = RunCollector(store.folder, lambda: STATUS), [], 0
    for end in (300, ROUNDS):
        play(store, range(played, end), nodes=20)
        tracemalloc.start()
        collector.collect()
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        play(store, [end], nodes=20)
        steps.clear()
        found, played = collector.collect(), end + 1
        costs.append((sum(len(family.samples) for family in found), steps["steps"], kept))
    for early, late in zip(*costs, strict=True):
        assert 0 < late <= 1.2 * early

    assert RunCollector(store.folder, lambda: STATUS).collect() == found  # as after a restart
    assert values(found, "fedtaste_bytes_total", "part")["training",] == 20 * sum(range(2, 2002))
    assert values(found, "fedtaste_round_bytes", "round") == {
        (str(number),): 20 * (number + 1) for number in range(2001 - RECENT_ROUNDS, 2001)
    }


def test_a_scrape_that_fails_halfway_doubles_nothing(store):
    collector = RunCollector(store.folder, lambda: STATUS)
    play(store, range(3))
    with store._database as database:
        database.execute("ALTER TABLE rounds RENAME line TO hidden")
    with pytest.raises(FedTasteError):
        collector.collect()
    with store._database as database:
        database.execute("ALTER TABLE rounds RENAME hidden TO line")
    by_part = values(collector.collect(), "fedtaste_bytes_total", "part")
    assert by_part == {("setup",): 2, ("training",): 10}


def test_text_stays_text_and_reasons_stay_out(store):
    name = 'a"} 1\nfedtaste_forged{b="\\'
    play(store, [0], losses={name: 0.25}, rejected={"n1": "the node's own words"})
    port = free_port()
    with serve_metrics(("127.0.0.1", port), store.folder, lambda: STATUS):
        page = fetch(port, "/metrics")
    found = list(text_string_to_metric_families(page))
    assert values(found, "fedtaste_loss", "name") == {(name,): 0.25}
    assert values(found, "fedtaste_forged") == {}
    assert values(found, "fedtaste_node_incidents_total", "node", "kind") == {("n1", "rejected"): 1}
    assert "own words" not in page
    assert fetch(port, "/metrics") is None


def test_a_taken_port_gives_one_clear_message(toy_shell):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        flags = ["--method=toy", "--listen=127.0.0.1:0", f"--metrics-listen={address}"]
        message = toy_shell.start("fedtaste-aggregator", "serve", *flags).fails()
    assert address in message
    assert "--metrics-listen" in message
