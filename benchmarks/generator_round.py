"""A FedSage+ generator round beside OpenFGL's: seconds, and bytes against the paper's relay.

    python -m venv /tmp/openfgl
    /tmp/openfgl/bin/pip install openfgl-lib==1.1.0 torch torch-geometric ogb \\
        matplotlib scikit-network pymetis munkres
    python benchmarks/generator_round.py data/graphs/Cora --openfgl /tmp/openfgl/bin/python

Both get the same three subgraphs, split and epochs, and one thread. Ours is a whole round of a
real simulation, with TLS, checkpoints, a classifier step and validation. OpenFGL's is its clients'
training alone, in one process, with its own far larger generator.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from fedtaste.data.graph_partition import partition_graph, write_graph
from fedtaste.data.graph_reading import read_graph
from fedtaste.run_folder import MB, read_run
from fedtaste_workbench.simulation import simulate

SPEED_TARGET, BYTES_TARGET = 20, 50
OWNERS, EPOCHS, ROUNDS = 3, 3, 10


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--openfgl", required=True, help="a Python that has openfgl-lib")
    parser.add_argument("--peer-rounds", type=int, default=2, help="its fastest round counts")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        chosen = {"method": "fedsage-plus", "device": "cpu", "owners": OWNERS}
        lengths = {"local_epochs": EPOCHS, "rounds": ROUNDS, "generator_rounds": ROUNDS}
        simulate(arguments.data, out=run, quiet=True, **chosen, **lengths)
        rounds = read_run(run).rounds[1 : ROUNDS + 1]
        parts = partition_graph(
            read_graph(arguments.data), owners=OWNERS, partition="louvain", seed=0
        )
        del parts["test"]
        for name, part in parts.items():
            write_graph(part, Path(scratch, name))
        script = Path(__file__).with_name("openfgl_round.py")
        output = subprocess.check_output(
            [arguments.openfgl, script, scratch, str(EPOCHS), str(arguments.peer_rounds)],
            env={**os.environ, "OMP_NUM_THREADS": "1", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"},
        )
    peer = json.loads(output.splitlines()[-1])
    seconds = statistics.median(record["seconds"] for record in rounds)
    moved = statistics.median(sum(record["bytes"].values()) for record in rounds)
    # Each generator goes up, down to each peer, up again as each peer's gradient, and down summed.
    paper = OWNERS * 2 * OWNERS * 4 * peer["generator_weights"]
    faster, fewer = min(peer["seconds"]) / seconds, paper / moved
    print(f"seconds: {seconds:.3f}, OpenFGL {min(peer['seconds']):.1f}")
    print(f"MB: {moved / MB:.2f}, the paper's relay {paper / MB:.0f}")
    print(f"{faster:.0f}x faster (target {SPEED_TARGET}), {fewer:.0f}x smaller ({BYTES_TARGET})")
    return faster < SPEED_TARGET or fewer < BYTES_TARGET


if __name__ == "__main__":
    sys.exit(main())
