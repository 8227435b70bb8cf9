"""One bad node

The paper's protocol on Flickr8k with default settings and seed 0. The teacher or the text student
with the most data spoils all that it sends, either with NaN or in the worst way that is not refused
outright: updates flipped and 1,000 times as long, a billion samples claimed, means flipped and
affinities inverted. The figure is the loss in R@1 sum on test data.
"""

import hashlib
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rows import ROOT, Row, at_most, public_data, report

from fedtaste.data.sample import MODALITIES
from fedtaste.retrieval.messages import Parcel
from fedtaste.settings import configure
from fedtaste.wire.tensors import decode, encode
from fedtaste_workbench.display import Display
from fedtaste_workbench.splitting import read_source, split_source

sys.path.append(str(ROOT / "tests"))
from retrieval_federation import Federation

MAX_LOSS = 2
FAULTS = {"flipped and huge": -1000.0, "NaN": np.nan}


def spoil(bad: str, factor: float, round: int, phase: str, name: str, reply: Parcel) -> Parcel:
    if name != bad:
        return reply
    spoilt = Parcel.FromString(reply.SerializeToString())
    for modality in MODALITIES:
        for tensor, by in (
            (getattr(spoilt.prompt_update, modality), factor),
            (getattr(spoilt.bank, modality).vectors, np.sign(factor)),
            (getattr(spoilt.anchors, modality).vectors, np.sign(factor)),
        ):
            if tensor.data:
                tensor.CopyFrom(encode(by * decode(tensor, tensor.shape, name)))
    if factor < 0 and (affinities := spoilt.structural_payload.affinities).data:
        affinities.CopyFrom(encode(1 / decode(affinities, affinities.shape, name)))
    if phase == "train":
        spoilt.prompt_update.samples = 10**9
    return spoilt


class Remembering:
    """Workers answer equal tasks alike, so the runs share whatever a fault leaves unchanged."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._answers: dict[tuple[str, int, bytes], Parcel] = {}

    def perform(self, phase: str, round: int, task: Parcel) -> Parcel:
        key = phase, round, hashlib.sha256(task.SerializeToString()).digest()
        if key not in self._answers:
            self._answers[key] = self._worker.perform(phase, round, task)
        return self._answers[key]


def measure(scratch: Path) -> Iterator[Row]:
    settings, display = configure({}), Display(quiet=True)
    source = read_source(settings, display, public_data("flickr8k"))
    parts = split_source(source, settings, display).parts
    federation = Federation(parts, scratch)
    federation.workers = {name: Remembering(w) for name, w in federation.workers.items()}
    clean = federation.run().summary["final"]["r1_sum"]
    for fault, factor in FAULTS.items():
        for role, prefix in (("text student", "text"), ("teacher", "teacher")):
            bad = max((n for n in parts if n.startswith(prefix)), key=lambda n: len(parts[n]))
            federation.state, federation.tamper = {}, partial(spoil, bad, factor)
            found = federation.run().summary["final"]["r1_sum"]
            figures = f"{found:.1f} against {clean:.1f}"
            yield at_most(MAX_LOSS, clean - found, " points", f"A {role}: {fault}", "none", figures)


if __name__ == "__main__":
    report(measure)
