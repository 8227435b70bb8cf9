"""A graph ten times as large

A whole FedSage+ simulation on a made-up citation graph of PubMed's size, and of ten times that, cut
at random (the script also takes `--partition louvain`). Each size runs in a process of its own,
with one thread. Memory is the peak above that of the loaded libraries.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from rows import Cost, Row, growth, in_fresh_process, peak_mb, report
from scipy.sparse import csr_array

from fedtaste.data.graph import UNKNOWN, Graph, link_matrices, numbered_columns
from fedtaste.data.graph_partition import write_graph

NODES, EDGES, COLUMNS, WORDS, CLASSES = 19_717, 44_324, 500, 50, 3
GROWTH, TARGET = 10, 15


def write_citations(times: int, folder: Path) -> None:
    """A tenth of the words and four fifths of the edges follow a node's class."""
    random, nodes = np.random.default_rng(0), times * NODES

    def draw(owners: np.ndarray, count: int, loyal: float) -> np.ndarray:
        alike = random.integers(count // CLASSES, size=len(owners)) * CLASSES + owners % CLASSES
        return np.where(
            random.random(len(owners)) < loyal, alike, random.integers(count, size=len(owners))
        )

    rows, sources = np.repeat(np.arange(nodes), WORDS), random.integers(nodes, size=times * EDGES)
    cells = random.random(len(rows), np.float32), (rows, draw(rows, COLUMNS, 0.1))
    graph = Graph(
        list(map(str, range(nodes))),
        numbered_columns(COLUMNS),
        list(map(str, range(CLASSES))),
        csr_array(cells, (nodes, COLUMNS)),
        np.arange(nodes) % CLASSES,
        np.full(nodes, UNKNOWN),
        *link_matrices(nodes, sources, draw(sources, nodes, 0.8)),
    )
    write_graph(graph, folder)


def trial(folder: str, partition: str) -> Cost:
    import torch

    import fedtaste.graph.worker  # noqa: F401
    from fedtaste_workbench.simulation import simulate

    torch.set_num_threads(1)
    loaded, started = peak_mb(), time.perf_counter()
    chosen = {"method": "fedsage-plus", "device": "cpu", "partition": partition}
    simulate(folder, out=Path(folder, "run"), quiet=True, **chosen)
    return time.perf_counter() - started, peak_mb() - loaded


def measure(scratch: Path) -> Iterator[Row]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--partition", choices=["random", "louvain"], default="random")
    partition, results = parser.parse_args().partition, []
    for times in 1, GROWTH:
        write_citations(times, scratch / str(times))
        results.append(in_fresh_process(trial, scratch / str(times), partition))
    yield from growth(f"{GROWTH * NODES:,} nodes", f"{NODES:,} nodes", *results, TARGET, TARGET)


if __name__ == "__main__":
    report(measure)
