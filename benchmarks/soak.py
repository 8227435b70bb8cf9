"""2,000 rounds over TLS with 400 KB updates, scraped and with links cut: memory must stay flat.

Resident memory of each process is compared between round 500, when all is warm, and the end.
"""

import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from processes import Shell, free_port
from proxy import Proxy
from toy_federation import ToyFederation

ROUNDS, WARM, STRIDE = 2000, 500, 100
MAX_GROWTH = 1.1


def main() -> int:
    metrics = f"127.0.0.1:{free_port()}"
    with tempfile.TemporaryDirectory() as folder, Shell(folder, toy=True) as shell:
        shell.env["TOY_SIZE"] = "100000"
        federation = ToyFederation(shell)
        # The spare rounds keep every process alive for its last reading.
        server = federation.serve("--metrics-listen", metrics, nodes=3, rounds=2 * ROUNDS)
        with Proxy(federation.port) as proxy:
            nodes = {name: federation.join(name, address=proxy.address) for name in "abc"}
            readings: dict[int, dict[str, float]] = {}
            for number in range(STRIDE, ROUNDS + 1, STRIDE):
                while f"round={number} " not in server.output:
                    assert server.poll() is None, server.output
                    time.sleep(0.2)
                urllib.request.urlopen(f"http://{metrics}/metrics", timeout=30).read()
                readings[number] = {
                    name: psutil.Process(process.pid).memory_info().rss / 1e6
                    for name, process in {"aggregator": server, **nodes}.items()
                }
                proxy.cut()
    warm, last = readings[WARM], readings[ROUNDS]
    for name in last:
        print(f"{name}: {warm[name]:.1f} MB at round {WARM}, {last[name]:.1f} MB at {ROUNDS}")
    return any(last[name] > MAX_GROWTH * warm[name] for name in last)


if __name__ == "__main__":
    sys.exit(main())
