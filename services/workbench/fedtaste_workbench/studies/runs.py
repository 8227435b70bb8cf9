"""A folder of runs, each named by all that decides its result, so that studies can share them."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import xxhash

from fedtaste.data.graph import Graph
from fedtaste.data.sample import Sample
from fedtaste.methods import create_method
from fedtaste.run_folder import SUMMARY
from fedtaste.settings import GraphSettings, RetrievalSettings, SplitSettings
from fedtaste_workbench.display import Display
from fedtaste_workbench.simulation import simulate_source
from fedtaste_workbench.splitting import Source
from fedtaste_workbench.studies.grid import Cell

Summary = dict[str, Any]


class Runs:
    """Several processes may work on one folder: a run is locked while it is played."""

    def __init__(self, folder: Path, source: Source) -> None:
        self._folder = folder
        self._source = source
        self._data = fingerprint(source.data)
        self._pools = [pool and fingerprint(pool) for pool in (source.image_pool, source.text_pool)]
        self._version = version("fedtaste")

    def folder(self, cell: Cell) -> Path:
        """Settings count as resolved, defaults and all, but for those that cannot matter."""
        method = create_method(cell.settings)
        other_job = RetrievalSettings if method.job == "graph" else GraphSettings
        key = method.settings.model_dump(exclude=set(other_job.model_fields))
        key |= cell.settings.model_dump(include={"min_group", "weights"})
        key |= {"data": self._data, "version": self._version}
        if not method.pooled:
            key |= cell.settings.model_dump(include=set(SplitSettings.model_fields))
        if "student" not in method.roles:
            key |= {"image_participation": None, "text_participation": None}
        elif cell.other_domain:
            key["pools"] = self._pools
        digest = xxhash.xxh3_64_hexdigest(json.dumps(key, sort_keys=True, default=str).encode())
        return self._folder / f"{method.settings.method}-{digest}"

    def finished(self, cell: Cell) -> Summary | None:
        path = self.folder(cell) / SUMMARY
        return json.loads(path.read_bytes()) if path.exists() else None

    def play(self, cell: Cell, display: Display, *, wait: bool) -> Summary | None:
        """Run or resume a cell. Without ``wait``, None means that another process is at it."""
        folder, source = self.folder(cell), self._source
        if not cell.other_domain:
            source = replace(source, image_pool=None, text_pool=None)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(folder / ".study.lock").acquire(blocking=wait)
        except filelock.Timeout:
            return None
        with held:
            return self.finished(cell) or simulate_source(source, cell.settings, folder, display)


def fingerprint(data: Graph | Sequence[Sample]) -> str:
    """An image file counts by its name, size and time of change: reading all would take long."""
    digest = xxhash.xxh3_128()
    for piece in _graph_pieces(data) if isinstance(data, Graph) else _sample_pieces(data):
        digest.update(piece)
    return digest.hexdigest()


def _graph_pieces(graph: Graph) -> Iterator[bytes]:
    yield repr((list(graph.ids), list(graph.columns), list(graph.classes))).encode()
    yield graph.labels.tobytes() + graph.splits.tobytes()
    for matrix in (graph.features, graph.links, graph.dangling):
        yield from (array.tobytes() for array in (matrix.indptr, matrix.indices, matrix.data))


def _sample_pieces(samples: Sequence[Sample]) -> Iterator[bytes]:
    for image, *rest in samples:
        if isinstance(image, str):
            status = os.stat(image)
            yield repr((Path(image).name, status.st_size, status.st_mtime_ns)).encode()
        elif image:
            yield image
        yield repr(rest).encode()
