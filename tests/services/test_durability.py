"""Stopping, crashing and resuming."""

import json
import os
import random
import resource
import signal
import socket
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from fedtaste.data.digest import data_digest
from fedtaste.data.sample import Sample
from fedtaste_aggregator.store import open_store
from processes import finished_rounds, wait_until
from proxy import Proxy
from toy_federation import undisturbed_model


@pytest.mark.timeout(3600)
def test_seeded_faults_change_neither_the_model_nor_the_ledger(federation):
    """`make faults` runs this with 200 faults."""
    count, seed = int(os.environ.get("FAULTS", 10)), int(os.environ.get("FAULT_SEED", 0))
    chance, names, rounds = random.Random(seed), "abc", 25 * count
    kinds = ["kill aggregator", "kill node", "pause aggregator", "pause node", "cut"]
    faults = (kinds * count)[:count]
    chance.shuffle(faults)
    limit = federation.allow(0)
    with Proxy(federation.port) as proxy:

        def start(name):
            if name == "aggregator":
                return federation.serve("--grace-s", 120, nodes=3, rounds=rounds, wait=False)
            flags = ("--connect-s", 120)
            return federation.join(name, *flags, address=proxy.address, task_s=0.01, limit=limit)

        processes = {name: start(name) for name in ["aggregator", *names]}
        history = []
        for number, fault in enumerate(faults, 1):
            federation.allow(25 * number - 1)
            # Most faults strike a running federation, and some one that is still recovering.
            if chance.random() < 0.7:
                federation.await_round(min(len(finished_rounds(federation.run)), 25 * number - 1))
            time.sleep(chance.uniform(0, 0.05))
            name = "aggregator" if "aggregator" in fault else chance.choice(names)
            assert processes[name].poll() is None, processes[name].output
            history.append(finished_rounds(federation.run)[-1:])
            if fault == "cut":
                proxy.cut()
            elif "pause" in fault:
                processes[name].send_signal(signal.SIGSTOP)
                time.sleep(chance.uniform(0, 0.5))
                processes[name].send_signal(signal.SIGCONT)
            else:
                processes[name].kill()
                processes[name].wait()
                processes[name] = start(name)
        federation.allow(rounds)
        for process in processes.values():
            process.succeeds(1800)

    for holder in ["run", *names]:
        assert np.array_equal(federation.model(holder), undisturbed_model(names, rounds))
    lines = finished_rounds(federation.run)
    assert [line["round"] for line in lines] == list(range(rounds + 1))
    assert all(line in lines for seen in history for line in seen)
    moved, uploads = Counter(), Counter()
    for entry in federation.record.ledger:
        moved[entry.round, entry.direction] += entry.bytes
        if (entry.direction, entry.kind) == ("up", "image_prompts"):
            uploads[entry.round, entry.node] += entry.bytes
    size = 4000 + 9 + 12  # the values, the rest of the tensor and, as it is alone, its framing
    assert uploads == {(number, name): size for number in range(1, rounds + 1) for name in names}
    for line in lines:
        assert line["bytes"] == {way: moved[line["round"], way] for way in ("up", "down")}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_stops_either_service_cleanly_and_the_run_resumes(federation, number):
    server, node = federation.serve(rounds=20), federation.join("a", limit=federation.allow(10))
    federation.await_round(2)
    for process in (server, node):
        process.send_signal(number)
        assert process.wait(20) == 128 + number
        assert "Traceback" not in process.output
    for process in (federation.serve(rounds=20), federation.join("a")):
        process.succeeds()
    assert np.array_equal(federation.model(), undisturbed_model("a", 20))


def test_a_folder_has_one_aggregator_and_one_set_of_settings(federation):
    server = federation.serve()
    second = ("fedtaste-aggregator", "serve", "--state", federation.run, "--listen", "127.0.0.1:0")
    assert "Another aggregator is using" in federation.shell.start(*second).fails()
    federation.join("a").succeeds()
    server.succeeds()
    summary = (federation.run / "summary.json").read_text()
    assert "with seed 0, not 1" in federation.shell.start(*second, "--seed", 1).fails()
    (federation.run / "model.safetensors").unlink()
    federation.serve(wait=False).succeeds(20)
    assert (federation.run / "summary.json").read_text() == summary
    assert np.array_equal(federation.model(), undisturbed_model("a", 3))


def test_a_disk_that_takes_no_more_spoils_nothing(federation):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    server, node = federation.serve(rounds=40, preexec_fn=small_disk), federation.join("a")
    assert "Finished rounds are safe" in server.fails()
    assert 1 < len(finished_rounds(federation.run)) < 40
    federation.serve(rounds=40).succeeds()
    node.succeeds()
    assert np.array_equal(federation.model(), undisturbed_model("a", 40))


def test_damage_is_reported_and_left_as_it_is(federation):
    server = federation.serve(rounds=1000)
    federation.join("a", task_s=0.01)
    federation.await_round(2)
    server.terminate()
    server.wait()
    database = federation.run / "run.sqlite"
    whole = database.read_bytes()
    vector = undisturbed_model("a", len(finished_rounds(federation.run)) - 1).tobytes()
    flipped = whole.replace(vector[-100:], bytes(100))
    assert flipped != whole
    garbled = whole.replace(b'{"', b"??")
    for damaged in (flipped, garbled, whole[: len(whole) // 2], b"x" * len(whole), b""):
        database.write_bytes(damaged)
        lines = finished_rounds(federation.run)
        assert "is damaged" in federation.serve(rounds=1000, wait=False).fails()
        assert finished_rounds(federation.run) == lines
        assert database.stat().st_size == len(damaged)
    database.write_bytes(whole)
    federation.serve(rounds=1000)
    wait_until(lambda: len(finished_rounds(federation.run)) > len(lines))


def test_files_of_other_runs_are_not_overwritten(federation):
    for folder in (federation.run, federation.shell.folder / "a"):
        folder.mkdir()
        (folder / "model.safetensors").write_text("precious")
    assert "would overwrite" in federation.serve(wait=False).fails()
    (federation.run / "model.safetensors").unlink()
    federation.serve()
    assert "holds the model of another run" in federation.join("a").fails()


def test_a_finished_node_does_not_take_the_next_run_for_its_own(federation):
    for process in (federation.serve(), federation.join("a")):
        process.succeeds()
    assert "complete" in federation.join("a").succeeds(20)
    for file in filter(Path.is_file, list(federation.run.iterdir())):
        file.unlink()  # the invitations stay valid
    federation.serve()
    assert "holds the model of another run" in federation.join("a").fails()


def test_a_killed_aggregators_local_invitation_does_not_lock_out_the_next(federation):
    shell, killed = federation.shell, federation.serve()
    killed.kill()
    killed.wait()
    (shell.folder / "a.json").write_text("{}")
    node = shell.start("fedtaste-node", "join", "--role", "teacher", "--data", "a.json")
    time.sleep(2)  # for it to read the stale one
    federation.run = shell.folder / "next"
    federation.serve().succeeds(60)
    node.succeeds()


def test_connections_do_not_use_up_the_files_that_a_round_needs(federation):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 128))

    server = federation.serve(rounds=20, preexec_fn=few_files)
    node = federation.join("a", limit=federation.allow(1))
    federation.await_round(1)
    with ExitStack() as stack:
        for _ in range(200):
            stack.enter_context(socket.create_connection(("127.0.0.1", federation.port)))
        time.sleep(0.5)  # for it to accept them
        federation.allow(20)
        node.succeeds()
        server.succeeds()


def test_a_node_may_correct_itself_before_its_first_task_but_not_after(federation):
    federation.serve()
    assert "backbone is not the toy" in federation.join("a", backbone="other").fails()
    first = federation.join("a", samples="these", limit=federation.allow(1))
    first.await_output("worked round=1")
    first.kill()
    for flags, samples in ((["--min-group", 6], "these"), ([], "these and one more")):
        refusal = federation.join("a", *flags, samples=samples).fails()
        assert "could expose single samples" in refusal
    federation.join("a", samples="these").succeeds()


def test_a_nodes_data_is_known_by_its_contents_wherever_it_lies(tmp_path):
    for name, contents in (("here", b"one"), ("there", b"one"), ("other", b"two")):
        (tmp_path / name).write_bytes(contents)
    here, there, other = (
        Sample(str(tmp_path / name), ("a caption",)) for name in ("here", "there", "other")
    )
    assert data_digest([here]) == data_digest([there])
    changes = [{"texts": ("another",)}, {"label": "a"}, {"split": "test"}, {"image": None}]
    sets = [[here], [other], [here, other], *([here._replace(**change)] for change in changes)]
    assert len({data_digest(samples) for samples in sets}) == len(sets)


def test_other_settings_before_the_set_up_make_another_run(tmp_path):
    ids = []
    for seed in (0, 0, 1):
        with open_store(tmp_path) as store:
            store.begin({"seed": seed}, "retrieval", {})
            ids.append(store.facts["run_id"])
    assert ids[0] == ids[1] != ids[2]


def test_a_lingering_aggregator_serves_a_latecomer_and_still_ends_as_complete(federation):
    server = federation.serve("--linger-s", 600)
    federation.join("a").succeeds()
    server.await_output("complete")
    before = federation.record.summary
    federation.join("late").succeeds()
    server.terminate()
    server.succeeds(20)
    after = json.loads((federation.run / "summary.json").read_text())
    assert np.array_equal(federation.model("late"), federation.model())
    assert after["seconds"] == before["seconds"]
    assert after["bytes"]["down"] > before["bytes"]["down"]
