"""A folder of runs, each named by all that decides its result, so that studies can share them."""

import json
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import xxhash

from fedtaste.data.digest import data_digest
from fedtaste.methods import method_class
from fedtaste.run_folder import SUMMARY
from fedtaste.settings import Settings
from fedtaste_workbench.display import Display
from fedtaste_workbench.identity import own_choices, resolved, weights_digest
from fedtaste_workbench.simulation import simulate_source
from fedtaste_workbench.splitting import Source
from fedtaste_workbench.studies.grid import Cell

Summary = dict[str, Any]


class Runs:
    """Several processes may work on one folder: a run is locked while it is played."""

    def __init__(self, folder: Path, source: Source) -> None:
        self._folder = folder
        self._source = source
        self._shared = {"data": data_digest(source.data), "version": version("fedtaste")}
        self._pools = [pool and data_digest(pool) for pool in (source.image_pool, source.text_pool)]
        self._weights_digest = cache(weights_digest)

    def folder(self, cell: Cell) -> Path:
        settings = resolved(cell.settings)
        key = settings.model_dump(include=set(Settings.model_fields)) | own_choices(settings)
        key |= {**self._shared, "weights": self._weights_digest(settings.weights)}
        if _uses_pools(cell):
            key["pools"] = self._pools
        digest = xxhash.xxh3_64_hexdigest(json.dumps(key, sort_keys=True).encode())
        return self._folder / f"{settings.method}-{digest}"

    def finished(self, cell: Cell) -> Summary | None:
        path = self.folder(cell) / SUMMARY
        return json.loads(path.read_bytes()) if path.exists() else None

    def play(self, cell: Cell, display: Display, *, wait: bool) -> Summary | None:
        """Run or resume a cell. Without ``wait``, None means that another process is at it."""
        folder, source = self.folder(cell), self._source
        if not _uses_pools(cell):
            source = replace(source, image_pool=None, text_pool=None)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(folder / ".study.lock").acquire(blocking=wait)
        except filelock.Timeout:
            return None
        with held:
            return self.finished(cell) or simulate_source(source, cell.settings, folder, display)


def _uses_pools(cell: Cell) -> bool:
    return cell.other_domain and "student" in method_class(cell.settings.method).roles
