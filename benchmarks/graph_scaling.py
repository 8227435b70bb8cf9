"""Time and memory of a whole FedSage+ simulation at PubMed's size, and at ten times that.

    python benchmarks/graph_scaling.py [--partition louvain]

Each size runs in a process of its own, with one thread. Memory is the peak above that of the
loaded libraries. The target is that neither grows more than 15 times.
"""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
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


def measure(folder: Path, partition: str) -> tuple[float, float, float]:
    """Seconds, MB and accuracy."""
    import torch

    import fedtaste.graph.worker  # noqa: F401
    from fedtaste_workbench.simulation import simulate

    torch.set_num_threads(1)
    loaded, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    chosen = {"method": "fedsage-plus", "device": "cpu", "partition": partition}
    summary = simulate(folder, out=folder / "run", quiet=True, **chosen)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - loaded
    return time.perf_counter() - started, peak * 1024 / 1e6, summary["final"]["accuracy"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--partition", choices=["random", "louvain"], default="random")
    partition, results = parser.parse_args().partition, []
    fresh = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with fresh, tempfile.TemporaryDirectory() as scratch:
        for times in 1, GROWTH:
            folder = Path(scratch, str(times))
            fresh.submit(write_citations, times, folder).result()
            results.append(fresh.submit(measure, folder, partition).result())
            seconds, megabytes, accuracy = results[-1]
            print(f"{times * NODES:,} nodes: {seconds:.1f} s, {megabytes:.0f} MB, {accuracy:.1f}%")
    slower, larger, _ = np.divide(results[1], results[0])
    print(f"time grew {slower:.1f}x and memory {larger:.1f}x (target: at most {TARGET})")
    return int(max(slower, larger) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
