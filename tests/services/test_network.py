"""Bad links, slow nodes and large messages."""

import json
import signal

import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc

from processes import free_port
from proxy import Proxy
from toy_federation import undisturbed_model

QUICK = ("--heartbeat-s", 0.5)


def test_updates_beyond_grpcs_message_limit_arrive_and_the_ledger_matches_the_wire(federation):
    federation.shell.env["TOY_SIZE"] = "1500000"  # 6 MB
    server = federation.serve(nodes=2)
    with Proxy(federation.port) as proxy:
        for process in [*(federation.join(name, address=proxy.address) for name in "ab"), server]:
            process.succeeds()
    assert np.array_equal(federation.model("a"), undisturbed_model("ab", 3, 1_500_000))
    run = federation.record
    for direction in ("up", "down"):
        counted = sum(entry.bytes for entry in run.ledger if entry.direction == direction)
        assert counted == run.summary["bytes"][direction]
        assert counted < getattr(proxy, direction) < 1.01 * counted


def test_heartbeats_hold_the_stream_through_long_work_behind_an_impatient_proxy(federation):
    server = federation.serve(rounds=1)
    with Proxy(federation.port, idle_timeout=2.5) as proxy:
        federation.join("a", *QUICK, address=proxy.address, prepare_s=3, task_s=3).succeeds()
    server.succeeds()
    assert proxy.connections == 1
    beats = {(e.round, e.direction) for e in federation.record.ledger if e.kind == "heartbeat"}
    assert beats >= {(0, "up"), (0, "down"), (1, "up"), (1, "down")}


def test_cut_and_silenced_links_lose_no_result_and_repeat_no_work(federation):
    server = federation.serve(*QUICK, rounds=4)
    with Proxy(federation.port) as proxy:
        node = federation.join("a", *QUICK, address=proxy.address, limit=federation.allow(1))
        node.await_output("worked round=1")
        proxy.cut()
        node.await_output("reconnecting")
        federation.allow(2)
        federation.await_round(2)
        proxy.silence()
        federation.allow(4)
        log = node.succeeds(40)
    server.succeeds()
    assert proxy.connections >= 3
    assert log.count("loading") == 1
    assert log.count("worked") == 4 and log.count("reconnecting") >= 2
    assert np.array_equal(federation.model(), undisturbed_model("a", 4))


def test_a_restarted_node_replaces_its_old_connection(federation):
    server = federation.serve()
    stuck = federation.join("a", task_s=600)
    federation.await_presence("a", "awaited")
    federation.join("a").succeeds()
    assert "another node has now joined as a" in stuck.fails(30)
    server.succeeds()
    assert np.array_equal(federation.model(), undisturbed_model("a", 3))
    assert "complete" in federation.join("a").succeeds()  # a supervisor may start it once more


def test_a_long_first_pass_is_not_late_but_a_frozen_node_is(federation):
    server = federation.serve("--deadline-s", 2, nodes=2, rounds=6)
    steady = federation.join("steady", prepare_s=3, task_s=0.3)
    frozen = federation.join("frozen", limit=federation.allow(1))
    federation.await_round(1)
    frozen.send_signal(signal.SIGSTOP)
    server.await_output("missed")
    federation.allow(6)
    frozen.send_signal(signal.SIGCONT)
    for process in (steady, frozen, server):
        process.succeeds()
    rounds = federation.record.rounds
    assert rounds[1]["nodes"] == ["frozen", "steady"]
    assert [line["missed"] for line in rounds if line["missed"]] == [["frozen"]]
    assert np.array_equal(federation.model("frozen"), federation.model())


def test_a_waiting_aggregator_says_who_has_joined_and_who_is_awaited(federation):
    federation.invite("expected", "student")
    health = f"127.0.0.1:{free_port()}"
    server = federation.serve("--health-listen", health, nodes=2)
    federation.join("early")
    server.await_output('need="1 more of 2 nodes" ready=early invited=expected')
    federation.await_presence("early", "ready")
    status = ("fedtaste-aggregator", "status", "--state", federation.run)
    words = [line.split() for line in federation.shell.run(*status).splitlines()]
    assert " ".join(words[0]) == "Run waiting for 1 more of 2 nodes"
    assert words[3:] == [
        ["Node", "early", "teacher", "ready"],
        ["Node", "expected", "student", "invited"],
    ]
    with grpc.insecure_channel(health) as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), 10)
    assert answer.status == answer.SERVING
    federation.join("expected").succeeds()
    server.succeeds()
    final = json.loads(federation.shell.run(*status, "--json"))
    assert (final["stage"], final["bytes"]) == ("complete", federation.record.summary["bytes"])


def test_a_port_in_use_and_an_unreachable_aggregator_are_explained(federation):
    assert "Cannot reach the aggregator" in federation.join("a", "--connect-s", 0.5).fails()
    federation.serve()
    for flags in (["--listen"], ["--listen", "127.0.0.1:0", "--metrics-listen"]):
        second = ("fedtaste-aggregator", "serve", "--method", "toy", *flags, federation.address)
        message = federation.shell.start(*second).fails()
        assert "in use" in message and flags[-1] in message
