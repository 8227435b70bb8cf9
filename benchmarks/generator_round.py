"""A FedSage+ generator round

OpenFGL 1.1.0 and we get the same three subgraphs of Cora, split and epochs, and one thread. Ours is
the median whole round of a real simulation, with TLS, checkpoints, a classifier step and
validation. OpenFGL's is the faster of two rounds of its clients' training alone, in one process,
with its own far larger generator. The paper's relay is counted from that generator's size.
"""

import json
import os
import shutil
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

import torch
from rows import ROOT, Row, at_least, peer, public_data, report

from fedtaste.data.graph_partition import partition_graph, write_graph
from fedtaste.data.graph_reading import read_graph
from fedtaste.run_folder import MB, read_run
from fedtaste_workbench.simulation import simulate

SPEED_TARGET, BYTES_TARGET = 20, 50
OWNERS, EPOCHS, ROUNDS, PEER_ROUNDS = 3, 3, 10, 2


def measure(scratch: Path) -> Iterator[Row]:
    torch.set_num_threads(1)
    # PyG writes beside the files that it reads.
    data, run = shutil.copytree(public_data("graphs/Cora"), scratch / "Cora"), scratch / "run"
    chosen = {"method": "fedsage-plus", "device": "cpu", "owners": OWNERS}
    lengths = {"local_epochs": EPOCHS, "rounds": ROUNDS, "generator_rounds": ROUNDS}
    simulate(data, out=run, quiet=True, **chosen, **lengths)
    rounds = read_run(run).rounds[1 : ROUNDS + 1]
    parts = partition_graph(read_graph(data), owners=OWNERS, partition="louvain", seed=0)
    del parts["test"]
    for name, part in parts.items():
        write_graph(part, scratch / name)
    script = ROOT / "benchmarks/peers/openfgl_round.py"
    output = subprocess.check_output(
        [peer("openfgl"), script, scratch, str(EPOCHS), str(PEER_ROUNDS)],
        env={**os.environ, "OMP_NUM_THREADS": "1", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"},
    )
    openfgl = json.loads(output.splitlines()[-1])
    ours = statistics.median(record["seconds"] for record in rounds)
    theirs = min(openfgl["seconds"])
    yield at_least(SPEED_TARGET, theirs / ours, "Speed", "OpenFGL", f"{ours:.3f} s, {theirs:.1f} s")
    moved = statistics.median(sum(record["bytes"].values()) for record in rounds)
    # Each generator goes up, down to each peer, up again as each peer's gradient, and down summed.
    paper = OWNERS * 2 * OWNERS * 4 * openfgl["generator_weights"]
    figures = f"{moved / MB:.2f} MB, {paper / MB:,.0f} MB"
    yield at_least(BYTES_TARGET, paper / moved, "Traffic", "the paper's relay", figures)


if __name__ == "__main__":
    report(measure)
