"""Commands

Whole commands, from start to exit, with warm caches. The small input is 50 COCO images with their
captions, and the large one is Flickr8k: 4,700 images and 23,500 captions. `evaluate` and `report`
use its 1,000 test images, and `search` all 4,700, without a stored gallery. The graph methods run
with their defaults on Cora and on PubMed, in one process that has already started.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from rows import Row, at_most, public_data, report, seconds
from warm_cache import warm_cache

from fedtaste_workbench.simulation import simulate

MAX_HELP_S = 0.5
GRAPH_METHODS = ("fedsage-plus", "fedsage", "locsage", "globsage")


def timed(program: str, *arguments: object) -> float:
    command = [Path(sys.executable).with_name(program), *map(str, arguments)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return seconds(lambda: subprocess.run(command, check=True, **quiet))


def both(path: str, times: list[float]) -> Row:
    return Row(path, "", "{:.1f} s small, {:.1f} s large".format(*times))


def measure(scratch: Path) -> Iterator[Row]:
    programs = ("fedtaste", "fedtaste-aggregator", "fedtaste-node")
    slowest = max(min(timed(program, "--help") for _ in range(2)) for program in programs)
    yield at_most(MAX_HELP_S, slowest, " s", "`--help`, the slowest of the three", "")

    inputs, run = [public_data("coco"), public_data("flickr8k")], scratch / "run"
    for data in inputs:
        warm_cache(data)
    nodes = {"teachers": 2, "image_students": 0, "text_students": 0}
    # Without keep_best, so that the model has prompts for the commands to apply.
    simulate(inputs[0], out=run, quiet=True, rounds=1, keep_best=False, **nodes)
    few = [f"--{name.replace('_', '-')}={count}" for name, count in nodes.items()]
    fedtaste = partial(timed, "fedtaste")
    yield both("`check`", [fedtaste("check", data) for data in inputs])
    small = fedtaste("partition", "--data", inputs[0], "--out", scratch / "small", *few)
    large = fedtaste("partition", "--data", inputs[1], "--out", scratch / "large")
    yield both("`partition`", [small, large])
    for command, *flags in ("evaluate",), ("search", "--text", "a dog"), ("report",):
        yield both(f"`{command}`", [fedtaste(command, run, "--data", d, *flags) for d in inputs])

    # PyG writes beside the files that it reads.
    graphs = [shutil.copytree(public_data("graphs") / n, scratch / n) for n in ("Cora", "PubMed")]
    for method in GRAPH_METHODS:
        runs = [
            partial(simulate, g, out=f"{g}-{method}", quiet=True, method=method) for g in graphs
        ]
        yield both(f"`simulate --method {method}`", [seconds(work) for work in runs])


if __name__ == "__main__":
    report(measure)
