"""The Flickr8k protocol

The default `fedtaste simulate` on Flickr8k, cache warm. Our time is that of all rounds, with
set-up, TLS transport, storage, validation and the final test. The textbook time is an estimate,
since the real thing takes hours: the run's own passes through each tower are counted, and priced by
timing one batch of 64 under textbook prompts in 4 layers, forwards and backwards for training and
forwards alone for the rest. The textbook side pays nothing for transport, losses or image decoding.
Traffic is every byte of the run, the delivery of the model included, divided by the rounds.
"""

import threading
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import torch
from rows import Row, at_least, at_most, public_data, report
from stock_clip import BATCH, rivals_from_arguments

from fedtaste.clip import activations
from fedtaste.clip.towers import ImageTower
from fedtaste.run_folder import MB, read_run
from fedtaste.settings import configure
from fedtaste_workbench.display import Display
from fedtaste_workbench.simulation import simulate_source
from fedtaste_workbench.splitting import read_source

TARGET, TEXTBOOK_DEPTH = 60, 4
MAX_MB, PAPER_MB = 1.7, 174.58


def measure(scratch: Path) -> Iterator[Row]:
    rivals = rivals_from_arguments(__doc__, scratch)
    passes: Counter[tuple[str, bool]] = Counter()
    read_out, counting = activations.read_out, threading.Lock()

    def counted(tower, batch, prompts):
        embeddings = read_out(tower, batch, prompts)
        modality = "image" if isinstance(tower, ImageTower) else "text"
        with counting:
            passes[modality, embeddings.requires_grad] += len(embeddings)
        return embeddings

    display = Display(quiet=True)
    settings = configure({"device": str(rivals.ours.device), "prompt_depth": rivals.depth})
    source = read_source(settings, display, public_data("flickr8k"))
    with patch.object(activations, "read_out", counted):
        summary = simulate_source(source, settings, scratch / "run", display)

    textbook = 0.0
    for (modality, training), count in passes.items():
        with torch.set_grad_enabled(training):
            textbook += count / BATCH * rivals.textbook_seconds(modality, TEXTBOOK_DEPTH)
    ours, rounds = summary["seconds"]["rounds"], summary["rounds"]
    yield at_least(
        TARGET,
        textbook / ours,
        f"All {rounds} rounds, {rivals.depth} layers, {passes.total():,} passes",
        f"textbook prompts, {TEXTBOOK_DEPTH} layers",
        f"{ours:.0f} s, an estimated {textbook / 60:.0f} min",
    )
    moved = sum(summary["bytes"].values()) / MB / rounds
    training = read_run(scratch / "run").rounds[1:]
    alone = sum(sum(record["bytes"].values()) for record in training) / MB / rounds
    figures = f"{alone:.2f} MB without set-up, test and delivery"
    yield at_most(MAX_MB, moved, " MB", "Traffic a round", f"the paper's {PAPER_MB} MB", figures)


if __name__ == "__main__":
    report(measure)
