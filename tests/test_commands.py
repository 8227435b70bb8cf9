"""The three commands as a new user meets them."""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from processes import BIN

ROOT = Path(__file__).parent.parent
COMMANDS = ("fedtaste", "fedtaste-aggregator", "fedtaste-node")


@pytest.mark.parametrize("command", COMMANDS)
def test_help_imports_nothing_heavy(command):
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", BIN / command, "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert "typer" in imported and "Usage" in shown.stdout
    assert not imported & {"torch", "numpy", "grpc", "scipy", "PIL"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fedtaste simulate --data nowhere", "nowhere"),
        ("fedtaste simulate --rounds many", "--rounds cannot be 'many'"),
        ("fedtaste simulate --participation 25", "less than or equal to 1"),
        ("fedtaste simulate --method fedtaste2", "Choose one of"),
        ("fedtaste simulate --method fedsage", "fedsage cannot use this data"),
        ("fedtaste simulate --config missing.toml", "missing.toml"),
        ("fedtaste simulate --weights texts.txt", "Cannot read"),
        ("fedtaste partition --out .", "is not empty"),
        ("fedtaste-aggregator serve --listen 7878", "must be HOST:PORT"),
        ("fedtaste-aggregator status --state nowhere", "not a run folder"),
        ("fedtaste-aggregator invite a/b --role student", "cannot name a node"),
        ("fedtaste-aggregator invite a --role student --address 0.0.0.0:1", "cannot dial"),
        ("fedtaste-node join --role student --data nowhere", "nowhere"),
        ("fedtaste-node join --data texts.txt --invite texts.txt", "not an invitation"),
        ("fedtaste-node join --role student --data texts.txt --connect-s 0.1", "running none"),
    ],
)
def test_a_mistake_gets_one_clear_message(shell, command, message):
    (shell.folder / "texts.txt").write_text("".join(f"text number {n}\n" for n in range(20)))
    assert message in shell.start(*command.split()).fails()


def test_nothing_forks():
    """gRPC does not survive a fork, and these are the usual ways to one."""
    forks = re.compile(r"multiprocessing|ProcessPool|DataLoader|NeighborLoader|os\.fork|n_jobs")
    files = [path for folder in ("src", "services") for path in (ROOT / folder).rglob("*.py")]
    assert files and not [path for path in files if forks.search(path.read_text())]


def test_a_wheel_works_outside_the_checkout(tmp_path):
    """The new venv borrows this one's dependencies, but not its view of the source."""
    run = {"cwd": tmp_path, "check": True, "capture_output": True, "text": True}
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", "dist", ROOT], **run)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "new"], **run)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    install = ["--python", "new/bin/python", "install", "--no-deps", "--no-index", wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], **run)
    (packages,) = (tmp_path / "new").glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(tmp_path / "dist")

    where = subprocess.run(["new/bin/python", "-c", "import fedtaste; print(fedtaste)"], **run)
    assert str(packages) in where.stdout
    for command in COMMANDS:
        assert "Usage" in subprocess.run([f"new/bin/{command}", "--help"], **run).stdout
    nodes = "".join(f"n{n},{n % 2},{n % 2},{n % 3}\n" for n in range(60))
    (tmp_path / "nodes.csv").write_text("id,label,x,y\n" + nodes)
    edges = "".join(f"n{n},n{n + 2}\n" for n in range(58))
    (tmp_path / "edges.csv").write_text("source,target\n" + edges)
    simulate = ["simulate", "--data", "nodes.csv", "--rounds", "2", "--out", "run"]
    subprocess.run(["new/bin/fedtaste", *simulate], **run)
    assert "<svg" in (tmp_path / "run/report.html").read_text()
