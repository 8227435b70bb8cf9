"""A node with ten times the data

A teacher prepares its Flickr8k pairs and trains on them for one epoch, in a process of its own.
With the usual cache, which is warm, it has all five captions of each image. With a cache of 10 MB
it has one, and encodes nearly everything twice: to prepare, and again in the epoch. Memory is the
resident peak, which includes the libraries, the backbone and the mapped pages of the cache. Heap is
what the system cannot reclaim, after the epoch. The larger node's activations take 2.4 GB.
"""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rows import (
    Cost,
    Row,
    at_most,
    growth,
    in_fresh_process,
    peak_mb,
    public_data,
    report,
    status_mb,
)
from warm_cache import warm_cache

from fedtaste.clip.backbone import load_backbone
from fedtaste.data.reading import read_dataset
from fedtaste.retrieval.messages import Parcel
from fedtaste.retrieval.worker import RetrievalWorker
from fedtaste.settings import NodeSettings, Settings
from fedtaste.worker import NodeContext

GROWTH, MAX_SLOWER, MAX_LARGER, MAX_HEAP = 10, 12, 2, 1.25


def trial(pairs: int, captions: int, cache: dict[str, Any], out: str) -> tuple[Cost, float]:
    train = [s for s in read_dataset(public_data("flickr8k")).samples if s.split == "train"]
    samples = [sample._replace(texts=sample.texts[:captions]) for sample in train[:pairs]]
    assert len(samples) == pairs
    settings, own = Settings(method="fedavg", local_epochs=1), NodeSettings(**cache)
    load_backbone(settings.backbone, own.weights, own.device)
    began = time.perf_counter()
    worker = RetrievalWorker(samples, NodeContext("a", "teacher", "run", settings, own, Path(out)))
    assert worker.perform("train", 1, Parcel()).prompt_update.samples == pairs
    return (time.perf_counter() - began, peak_mb()), status_mb("RssAnon")


def measure(scratch: Path) -> Iterator[Row]:
    warm_cache(public_data("flickr8k"))
    for case, pairs, captions in ("cache warm", 320, 5), ("cache too small", 64, 1):
        results = []
        for count in pairs, GROWTH * pairs:
            small = {"cache_dir": scratch / str(count), "cache_gb": 0.01}
            cache = {} if case == "cache warm" else small
            results.append(in_fresh_process(trial, count, captions, cache, scratch))
        path = f"{GROWTH * pairs:,} images, {case}"
        costs, (few_mb, many_mb) = zip(*results, strict=True)
        against, figures = f"{pairs} images", f"{many_mb:,.0f} MB, {few_mb:,.0f} MB"
        yield from growth(path, against, *costs, MAX_SLOWER, MAX_LARGER)
        yield at_most(MAX_HEAP, many_mb / few_mb, "×", f"{path}: heap", against, figures)


if __name__ == "__main__":
    report(measure)
