"""Round overhead

Eight node processes each get 400 KB and return 400 KB, with no training, on loopback. The figure is
the mean round of 200, after 20 to warm up, in the median of five turns each. Ours are the real
`serve` and `join` commands with the tests' toy method: TLS, each update checked, and each round
flushed to disk before the next begins.
Flower runs FedAvg and stores nothing. Its deprecated gRPC streaming API, with TLS, is the fair
rival. SuperLink, its current API, polls and starts a process for each message; it runs without
TLS, and the second of two rounds counts.
"""

import shlex
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from rows import ROOT, Row, at_least, peer, report

sys.path.append(str(ROOT / "tests"))
from processes import Shell, finished_rounds, free_port, wait_until
from toy_federation import ToyFederation

NODES, SIZE = 8, 100_000
WARM, ROUNDS, TURNS = 20, 220, 5
TARGET = 2

FLOWER = ROOT / "benchmarks/peers/flower_round.py"
NO_CALLS_HOME = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
CERTIFY = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem "
    "-out certificate.pem -subj /CN=flower -addext subjectAltName=IP:127.0.0.1"
)
APP = """
[project]
name = "round-overhead"
version = "1.0.0"
[tool.flwr.app]
publisher = "fedtaste"
[tool.flwr.app.components]
serverapp = "flower_round:server_app"
clientapp = "flower_round:client_app"
[tool.flwr.app.config]
nodes = {nodes}
size = {size}
rounds = 2
log = "{log}"
"""
CONNECTION = """
[superlink]
default = "here"
[superlink.here]
address = "127.0.0.1:{port}"
insecure = true
"""


def our_round(folder: Path) -> float:
    with Shell(folder, toy=True) as shell:
        shell.env["TOY_SIZE"] = str(SIZE)
        federation = ToyFederation(shell)
        server = federation.serve(nodes=NODES, rounds=ROUNDS)
        for number in range(NODES):
            federation.join(f"node-{number}", idle=True)
        server.succeeds()
    records = finished_rounds(federation.run)[WARM + 1 :]
    assert all(len(record["nodes"]) == NODES for record in records)
    assert all(min(record["bytes"].values()) > 4 * SIZE * NODES for record in records)
    return statistics.mean(record["seconds"] for record in records)


def streaming_round(folder: Path) -> float:
    subprocess.run(shlex.split(CERTIFY), cwd=folder, check=True, capture_output=True)
    port = free_port()
    with flower_shell(folder) as shell:
        python, address = peer("flower"), f"127.0.0.1:{port}"
        server = shell.start(python, FLOWER, "server", address, NODES, SIZE, ROUNDS)
        wait_until(lambda: listening(port))
        for _ in range(NODES):
            shell.start(python, FLOWER, "node", address)
        server.succeeds()
    ends = round_ends(folder)
    return (ends[ROUNDS - 1] - ends[WARM - 1]) / (ROUNDS - WARM)


def superlink_round(folder: Path) -> float:
    app, port = folder / "app", free_port()
    app.mkdir()
    shutil.copy(FLOWER, app)
    (app / "pyproject.toml").write_text(APP.format(nodes=NODES, size=SIZE, log=folder / "ends.txt"))
    (folder / "config.toml").write_text(CONNECTION.format(port=port))
    local = ("--insecure", "--host", "127.0.0.1", "--port")
    with flower_shell(folder) as shell:
        superlink, supernode = (peer("flower", f"flower-super{end}") for end in ("link", "node"))
        services = [
            shell.start(superlink, *local, port, "--disable-runtime-dependency-installation")
        ]
        wait_until(lambda: listening(port))
        for _ in range(NODES):
            link = ("--superlink", f"127.0.0.1:{port}")
            services.append(shell.start(supernode, *local, free_port(), *link))
        shell.run(peer("flower", "flwr"), "run", app)
        wait_until(lambda: len(round_ends(folder)) == 2, timeout=600)
        for service in services:  # the shell ends these, but not the processes that they started
            for child in psutil.Process(service.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
    first, second = round_ends(folder)
    return second - first


def flower_shell(folder: Path) -> Shell:
    shell = Shell(folder)
    path = f"{peer('flower').parent}:{shell.env['PATH']}"
    shell.env |= {**NO_CALLS_HOME, "FLWR_HOME": str(folder), "PATH": path}
    return shell


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def round_ends(folder: Path) -> list[float]:
    log = folder / "ends.txt"
    return [float(line) for line in log.read_text().split()] if log.exists() else []


def measure(scratch: Path) -> Iterator[Row]:
    def folder() -> Path:
        return Path(tempfile.mkdtemp(dir=scratch))

    turns = [(our_round(folder()), streaming_round(folder())) for _ in range(TURNS)]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    path = "A round of 8 nodes, 400 KB each way"
    figures = f"{1000 * ours:.1f} ms, {1000 * theirs:.1f} ms"
    yield at_least(TARGET, theirs / ours, path, "Flower's gRPC streaming API", figures)
    theirs = superlink_round(folder())
    figures = f"{1000 * ours:.1f} ms, {theirs:.1f} s"
    yield at_least(None, theirs / ours, path, "Flower's SuperLink", figures)


if __name__ == "__main__":
    report(measure)
