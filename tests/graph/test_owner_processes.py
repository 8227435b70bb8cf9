"""Three owner processes and an aggregator, with one owner killed in the middle of a relay."""

import json
import signal
import subprocess
import sys

from fedtaste.data.graph_partition import partition_graph, write_graph
from fedtaste.data.graph_reading import read_graph
from graph_federation import Federation
from processes import finished_rounds, free_port

DIES_IN_THE_SECOND_RELAY = """
import os, signal
from fedtaste.graph.site import Site
from fedtaste_node.cli import main

answer = Site.relay
Site.relay = lambda site, round, task: (
    os.kill(os.getpid(), signal.SIGKILL) if round == 2 else answer(site, round, task)
)
main()
"""


def serve_and_lose_an_owner(shell, graph, *flags):
    """The parts, the living processes, and the arguments with which the dead owner had joined."""
    parts = partition_graph(graph, owners=3, partition="louvain", seed=0)
    del parts["test"]
    address, joins = f"127.0.0.1:{free_port()}", []
    for name, part in parts.items():
        write_graph(part, shell.folder / "parts" / name)
        invite = (
            "--role",
            "owner",
            "--state",
            "run",
            "--address",
            address,
            "--out",
            f"{name}.invite",
        )
        shell.run("fedtaste-aggregator", "invite", name, *invite)
        join = f"join --role owner --data parts/{name} --invite {name}.invite --out {name}"
        joins.append(join.split())
    serve = "serve", "--state", "run", "--listen", address, "--method", "fedsage-plus"
    living = [shell.start("fedtaste-aggregator", *serve, *flags)]
    living += [shell.start("fedtaste-node", *join) for join in joins[:2]]
    command = [sys.executable, "-c", DIES_IN_THE_SECOND_RELAY, *joins[2]]
    doomed = subprocess.run(
        command, cwd=shell.folder, env=shell.env, timeout=200, capture_output=True
    )
    assert doomed.returncode == -signal.SIGKILL, doomed.stderr
    return parts, living, joins[2]


def test_an_owner_that_is_started_again_changes_nothing(shell, graph):
    parts, living, join = serve_and_lose_an_owner(shell, graph, "--rounds", 4, "--grace-s", 200)
    for process in [shell.start("fedtaste-node", *join), *living]:
        process.succeeds()
    expected = Federation(parts, shell.folder / "calm", rounds=4).run().model
    assert (shell.folder / "run/model.safetensors").read_bytes() == expected
    for name in parts:
        ours, calm = (shell.folder / run / name / "predictions.csv" for run in (".", "calm"))
        assert ours.read_text() == calm.read_text()


def test_cora_finishes_without_an_owner_that_stays_dead(shell, public_data):
    cora = read_graph(public_data / "graphs/cora.npz")
    _, living, _ = serve_and_lose_an_owner(shell, cora, "--grace-s", 0.5)
    for process in living:
        process.succeeds()
    rounds = finished_rounds(shell.folder / "run")
    assert [record["gauges"]["relay_terms"] for record in rounds[1:4]] == [6, 4, 2]
    assert rounds[2]["missed"] == ["owner-02"]
    assert json.loads((shell.folder / "run/summary.json").read_text())["final"]["accuracy"] > 80
