import itertools
import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from processes import Process


@contextmanager
def launching(folder):
    """Start any program with its output in a file of the folder, and end them all afterwards."""
    numbers = itertools.count()

    def launch(*command, **options):
        log = folder / f"{next(numbers):03}-{Path(command[0]).name}.out"
        with log.open("w") as file:
            process = Process(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                **options,
            )
        process.log = log
        stack.callback(process.wait)
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield launch


@pytest.fixture
def launch(tmp_path):
    with launching(tmp_path) as launch:
        yield launch


@pytest.fixture(scope="module")
def launch_for_module(tmp_path_factory):
    with launching(tmp_path_factory.mktemp("servers")) as launch:
        yield launch


@pytest.fixture(scope="session")
def bare_environment():
    """None of this shell's settings or proxies, but its path and its arithmetic."""
    kept = {key: value for key, value in os.environ.items() if key.startswith("OPENBLAS_")}
    # The manifests give each node two threads, which must not spin while they share a core.
    threads = {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE"}
    return {**kept, **threads, "PATH": os.environ["PATH"]}


@pytest.fixture(scope="session")
def downloaded_backbone():
    """Variables with which a node finds the default weights without a network."""
    import huggingface_hub
    import open_clip

    from fedtaste.settings import Settings

    architecture, _, tag = Settings().backbone.partition("/")
    open_clip.download_pretrained(open_clip.get_pretrained_cfg(architecture, tag))
    return {"HF_HUB_CACHE": huggingface_hub.constants.HF_HUB_CACHE, "HF_HUB_OFFLINE": "1"}


@pytest.fixture(scope="session")
def digit_parts(tmp_path_factory):
    """A teacher's, an image student's and a text student's folder, of a few digits each."""
    from fedtaste.data.demo import demo_samples
    from fedtaste.data.partition import partition, strata_from_labels, write_part

    train = [sample for sample in demo_samples() if sample.split == "train"]
    labels = sorted({sample.label for sample in train})[:2]
    train = [sample for sample in train if sample.label in labels][:48]
    counts = {"teachers": 1, "image_students": 1, "text_students": 1}
    parts = partition(train, strata_from_labels(train), **counts, alpha=100, seed=0)
    folder = tmp_path_factory.mktemp("digits")
    for name, samples in parts.items():
        write_part(samples, folder / name)
    return folder
