"""Simulations on real Ray clusters, each shut in namespaces of its own.

Ray would otherwise listen on every interface. When a test's command ends, so does all of Ray.
"""

import csv
import os
import re
import secrets
import shlex
import subprocess
import tempfile

import open_clip
import pytest

from fedtaste.clip.backbone import DEFAULT_BACKBONE
from fedtaste.data.graph_partition import write_graph
from fedtaste.errors import FedTasteError
from fedtaste_workbench import simulate
from fedtaste_workbench.ray_hosting import Seat, seats
from graph_federation import citation_graph
from processes import BIN
from tiny_clip import make_images

SHUT_IN = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec"]
LOOPBACK = "ip link set lo up"
HEAD = "127.0.0.1:6379"
# Left to the default range, two Ray nodes of one host can give two workers the same port.
MACHINE = (
    "--num-cpus 1 --node-ip-address 127.0.0.1 --disable-usage-stats "
    "--min-worker-port 0 --max-worker-port 0 --dashboard-agent-listen-port 0"
)
TWO_MACHINES = [
    f"ray start --head --include-dashboard false {MACHINE}",
    f"ray start --address {HEAD} {MACHINE}",
]


@pytest.fixture
def shut_in():
    """Runs lines of shell where there is no network but loopback."""
    if subprocess.run(shlex.join([*SHUT_IN, LOOPBACK]), shell=True).returncode:
        pytest.skip("cannot make a network namespace")
    with tempfile.TemporaryDirectory() as scratch:  # short, since Ray keeps sockets in it
        env = {
            **os.environ,
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "TMPDIR": scratch,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),  # not whichever the user's home may hold
            "RAY_worker_niceness": "0",  # or a busy machine starves the actors
            "RAY_memory_monitor_refresh_ms": "0",  # or other programs' memory gets them killed
        }

        def run(*lines):
            script = "\n".join([LOOPBACK, *lines])
            done = subprocess.run(
                [*SHUT_IN, script], env=env, capture_output=True, text=True, timeout=900
            )
            assert done.returncode == 0, done.stdout + done.stderr
            assert not [name for name in os.listdir(scratch) if name.startswith("fedtaste-")]

        yield run


def command(data, **settings):
    flags = (f"--{name.replace('_', '-')}={value}" for name, value in settings.items())
    return shlex.join(["fedtaste", "simulate", f"--data={data}", *flags])


def results(folder):
    """Every model, table of predictions and study's table in it."""
    return {
        file.relative_to(folder): file.read_bytes()
        for name in ("model.safetensors", "predictions.csv", "graph-generator.csv")
        for file in folder.rglob(name)
    }


def test_a_cluster_that_cannot_see_our_files_trains_the_same_model(shut_in, tmp_path):
    with (tmp_path / "pairs.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["image", "caption", "label"])
        for number, image in enumerate(make_images(60)):
            (tmp_path / f"{number}.png").write_bytes(image)
            rows.writerow([f"{number}.png", f"pattern {number}", number % 2])
    weights = open_clip.download_pretrained(
        open_clip.get_pretrained_cfg(*DEFAULT_BACKBONE.split("/"))
    )
    (link := tmp_path / os.path.basename(weights)).symlink_to(weights)
    settings = {"teachers": 1, "image_students": 1, "text_students": 1, "alpha": 100, "rounds": 2}
    settings |= {"local_epochs": 1, "prompt_depth": 2, "weights": link, "device": "cpu"}
    settings |= {"cache_dir": tmp_path / "cache", "keep_best": False}
    simulate(tmp_path / "pairs.csv", out=tmp_path / "plain", quiet=True, **settings)
    del settings["keep_best"]

    blind = [f"mount -t tmpfs none {tmp_path}", "export HF_HOME=/nowhere HF_HUB_OFFLINE=1"]
    shut_in(
        shlex.join(["unshare", "--mount", "sh", "-ec", "\n".join([*blind, *TWO_MACHINES])]),
        command(tmp_path / "pairs.csv", out=tmp_path / "ray", ray=HEAD, **settings)
        + " --no-keep-best",
    )
    model = (tmp_path / "plain/model.safetensors").read_bytes()
    copies = list((tmp_path / "ray").rglob("model.safetensors"))
    assert [copy.read_bytes() == model for copy in copies] == [True] * 5


def test_an_interrupted_local_run_resumes_to_the_same_model_and_predictions(shut_in, tmp_path):
    write_graph(citation_graph(), tmp_path / "graph")
    settings = {"rounds": 40, "generator_rounds": 40, "device": "cpu"}
    simulate(tmp_path / "graph", out=tmp_path / "plain", quiet=True, **settings)
    on_ray = command(tmp_path / "graph", out=tmp_path / "ray", ray="local", **settings)
    shut_in(
        f"env --default-signal=INT {on_ray} &",
        f"until grep -qs '\"round\": 3,' {tmp_path}/ray/rounds.jsonl",
        "do kill -0 $!; sleep 0.02; done",
        "test -z \"$(ss -Hltn | grep -v '127.0.0.1]*:')\"",
        "kill -INT $!; wait $! || true",
        f"test ! -e {tmp_path}/ray/summary.json",
        on_ray,
    )
    plain, ray = (results(tmp_path / out) for out in ("plain", "ray"))
    assert len(plain) == 9 and ray == plain


STUDY = """
import sys, threading, time
from dataclasses import replace
from pathlib import Path

from fedtaste.settings import configure
from fedtaste_workbench.display import Display
from fedtaste_workbench.studies import STUDIES
from fedtaste_workbench.studies.running import run_study

study = STUDIES["graph-generator"]
study = replace(study, columns=study.columns[:1], seeds=1)
folder = Path(sys.argv[1])

def play(out, **more):
    settings = configure({"rounds": 3, "device": "cpu", **more})
    assert not run_study(study, settings, folder / out, Display(True), folder / "graph").failures

play("plain")

import ray

ray.init("auto")
taken = ray.util.placement_group([{"CPU": 1}])
assert taken.wait(60)
playing = threading.Thread(target=play, args=["ray"], kwargs={"ray": "auto"})
playing.start()
while playing.is_alive() and len(ray.util.placement_group_table()) < 2:
    time.sleep(0.05)
# While the study waits for the whole cluster, it holds none of it.
rest = ray.util.placement_group([{"CPU": 1}])
assert rest.wait(60)
for group in (taken, rest):
    ray.util.remove_placement_group(group)
playing.join()
assert len(ray.util.placement_group_table()) == 4  # ours, and one for each cell
"""


def test_a_study_waits_for_a_busy_cluster_and_finds_the_same(shut_in, tmp_path):
    write_graph(citation_graph(), tmp_path / "graph")
    shut_in(*TWO_MACHINES, shlex.join(["python", "-c", STUDY, str(tmp_path)]))
    plain, ray = (results(tmp_path / out) for out in ("plain", "ray"))
    assert len(plain) == 19 and ray == plain


@pytest.mark.parametrize("name", ["simulate", "study graph-methods"])
def test_a_head_that_is_not_there_is_reported_at_once(shut_in, tmp_path, name):
    write_graph(citation_graph(), tmp_path / "graph")
    on_ray = f"fedtaste {name} --data {tmp_path}/graph --out {tmp_path}/ray --ray {HEAD}"
    shut_in(f"timeout -s KILL 120 {on_ray} 2>&1 | grep '^Error: Cannot use the Ray cluster at'")


def test_a_cluster_that_refuses_our_token_is_reported(shut_in, tmp_path):
    write_graph(citation_graph(), tmp_path / "graph")
    on_ray = command(tmp_path / "graph", out=tmp_path / "ray", ray=HEAD)
    shut_in(
        TWO_MACHINES[0], f"! RAY_AUTH_TOKEN=another timeout -s KILL 120 {on_ray} 2> {tmp_path}/said"
    )
    said = (tmp_path / "said").read_text()
    assert "Traceback" not in said
    assert re.search("^Error: Cannot use the Ray cluster .* token", said, re.MULTILINE)


def test_actors_take_the_gpus_if_there_are_any_and_else_the_cores():
    machines = {"head": {}, "large": {"CPU": 20}, "gpus": {"CPU": 6, "GPU": 2}}
    assert seats(machines, "auto") == [Seat("gpus", 3, 1)] * 2
    assert seats(machines, "cpu") == [Seat("gpus", 6, 0), *[Seat("large", 6, 0)] * 3]
    with pytest.raises(FedTasteError, match="no GPU"):
        seats({"large": {"CPU": 20}}, "cuda")
    with pytest.raises(FedTasteError, match="no CPU"):
        seats({"head": {}}, "auto")
