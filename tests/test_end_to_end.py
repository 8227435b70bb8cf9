"""The default method with real CLIP, as real processes."""

import csv
import json
import re
from pathlib import Path

import pytest
from safetensors.numpy import save_file

from fedtaste.data.demo import demo_samples
from fedtaste.data.partition import write_part
from processes import finished_rounds, free_port, wait_until
from proxy import Proxy

ROOT = Path(__file__).parent.parent
ROLES = {"teacher-00": "teacher", "image-00": "student", "text-00": "student"}


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """A few of the demo's samples, to keep the runs short."""
    folder = tmp_path_factory.mktemp("digits") / "digits"
    samples = [s._replace(split=None) for s in demo_samples() if s.label in ("zero", "one", "six")]
    write_part(samples[:180], folder)
    return folder


def partition(shell, digits):
    counts = ("--teachers", 1, "--image-students", 1, "--text-students", 1, "--alpha", 100)
    shell.run("fedtaste", "partition", "--data", digits, *counts, "--out", "sites")


def test_the_readmes_serve_and_three_joins_finish_a_run(shell, digits):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (block,) = [block for block in blocks if "serve" in block]
    lines = block.replace("partition", f"partition --data {digits} --alpha 100").splitlines()
    shell.env["FEDTASTE_LISTEN"] = f"127.0.0.1:{free_port()}"
    started = []
    for line in lines[:-1]:
        started.append(shell.start(*line.removesuffix("&").split()))
        if not line.endswith("&"):
            started[-1].succeeds()
    for process in started:
        process.succeeds()
    run = shell.folder / "runs/federation"
    summary = json.loads((run / "summary.json").read_text())
    assert summary["final"]["r1_sum"] >= summary["zero_shot"]["r1_sum"]
    copies = [path.read_bytes() for path in shell.folder.glob("runs/nodes/*/model.safetensors")]
    assert copies == 3 * [(run / "model.safetensors").read_bytes()]
    assert "<svg" in (run / "report.html").read_text()


def test_a_killed_aggregator_changes_nothing_and_the_ledger_matches_the_wire(shell, digits):
    partition(shell, digits)

    def federate(run, port, address, kill_after=None):
        serve = ("fedtaste-aggregator", "serve", "--state", run, "--listen", f"127.0.0.1:{port}")
        server = shell.start(*serve, "--rounds", 6, "--local-epochs", 2)
        nodes = []
        for name, role in ROLES.items():
            invite = f"{run}-{name}.invite"
            where = ("--state", run, "--address", address, "--out", invite)
            shell.run("fedtaste-aggregator", "invite", name, "--role", role, *where)
            join = ("fedtaste-node", "join", "--invite", invite, "--data", f"sites/{name}")
            nodes.append(shell.start(*join))
        if kill_after:
            wait_until(lambda: len(finished_rounds(shell.folder / run)) > kill_after, 240)
            server.kill()
            server.wait()
            assert not (shell.folder / run / "summary.json").exists()
            server = shell.start(*serve)
        for process in (*nodes, server):
            process.succeeds()
        return (shell.folder / run / "model.safetensors").read_bytes()

    port = free_port()
    with Proxy(port) as proxy:
        undisturbed = federate("calm", port, proxy.address)
    with (shell.folder / "calm/ledger.csv").open() as file:
        ledger = list(csv.DictReader(file))
    counted = sum(int(entry["bytes"]) for entry in ledger)
    assert counted < proxy.up + proxy.down < 1.01 * counted
    senders = {entry["role"] for entry in ledger if entry["kind"] == "structural_payload"}
    assert senders == {"teacher"}
    assert json.loads((shell.folder / "calm/summary.json").read_text())["chosen"]["round"] > 0
    assert federate("killed", port, f"127.0.0.1:{port}", kill_after=2) == undisturbed


def test_a_mismatched_backbone_gets_one_message(shell, digits):
    shell.start("fedtaste-aggregator", "serve", "--listen", "127.0.0.1:0").await_output("listening")
    join = ("fedtaste-node", "join", "--role", "teacher", "--data", digits)
    save_file({}, shell.folder / "other.safetensors")
    named = shell.start(*join, "--name", "a", "--backbone", "ViT-B-16/openai")
    loaded = shell.start(*join, "--name", "b", "--weights", "other.safetensors")
    assert "the aggregator's is ViT-B-32-quickgelu/openai" in named.fails()
    assert "other.safetensors" in loaded.fails()
