"""A bounded store of records on disk, shared by all of a user's runs, threads and processes.

Records are appended to a few large sparse files, the segments, and read through memory maps.
A segment starts with a table of its records.

- Nothing is changed once written, so readers need no lock. Writers take one for the folder.
- A record counts only if its checksum holds. A kill, a full disk or damage therefore costs some
  encoding, and never gives a wrong value.
- The least recently used segment makes room for a new one, unless some process has it mapped.
"""

import logging
import mmap
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import platformdirs
import xxhash
from filelock import FileLock

from fedtaste.errors import FedTasteError
from fedtaste.files import allow_many_open
from fedtaste.settings import NodeSettings

FORMAT = 1
DEFAULT_BUDGET_GB: float = NodeSettings.model_fields["cache_gb"].default
KEY_BYTES = 16

_ENTRY = np.dtype([("key", f"V{KEY_BYTES}"), ("offset", "<u4"), ("size", "<u4"), ("sum", "<u8")])
_LARGEST_SEGMENT = 256 * 2**20
_BYTES_PER_ENTRY = 8192
_LEFT_FREE = 500 * 10**6
_RESIDENT = 2**30

log = logging.getLogger(__name__)


class Place(NamedTuple):
    """Where a record is. Its segment is safe from eviction for as long as this exists."""

    segment: mmap.mmap
    offset: int
    size: int

    def read(self) -> np.ndarray:
        _maps.count_read(self.size)
        return np.frombuffer(self.segment, np.uint8, self.size, self.offset)


class ActivationCache:
    def __init__(self, folder: Path | None = None, budget_gb: float = DEFAULT_BUDGET_GB) -> None:
        root = Path(folder or platformdirs.user_cache_dir("fedtaste")).expanduser().absolute()
        self.folder = root / f"activations-{FORMAT}"
        self._budget = int(min(budget_gb * 10**9, sys.maxsize))
        self._segment_size = min(_LARGEST_SEGMENT, self._budget // 4)
        self._warned = False
        allow_many_open()  # Each segment in use holds one.
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            self.folder.chmod(0o700)  # Samples can be reconstructed from their activations.
        except OSError as error:
            raise FedTasteError(
                f"Cannot keep the activation cache in {self.folder}: {error.strerror}. "
                "Choose another folder with --cache-dir."
            ) from error

    def find(self, keys: Iterable[bytes]) -> Iterator[tuple[bytes, Place]]:
        """Those of the records that are there and intact."""
        wanted = set(keys)
        prefixes = np.frombuffer(b"".join(key[:8] for key in wanted), np.uint64)
        for path in self._segments():
            if not wanted:
                return
            try:
                with path.open("rb") as file:
                    table = _read_table(file)
                    table = table[np.isin(table.view(np.uint64)[::4], prefixes)]
                    if not len(table):
                        continue
                    segment = _maps.of(file)
                os.utime(path)
            except (OSError, ValueError):  # Evicted just now, or damaged.
                continue
            for key, offset, size, checksum in table.tolist():
                place = Place(segment, offset, size)
                if (
                    key in wanted
                    and offset + size <= len(segment)
                    and _checksum(key, place.read()) == checksum
                ):
                    wanted.remove(key)
                    yield key, place

    def add(self, records: Mapping[bytes, np.ndarray]) -> dict[bytes, Place]:
        """Store as many of the records as there is room for."""
        places: dict[bytes, Place] = {}
        waiting = dict(records)
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            needed = sum(map(len, waiting.values()))
            with FileLock(self.folder / "lock"):
                if shutil.disk_usage(self.folder).free < _LEFT_FREE + needed:
                    raise OSError("the disk is nearly full")
                for path in self._segments()[-1:]:
                    places |= _append(path, waiting)
                while waiting:
                    places |= _append(self._new_segment(waiting), waiting)
        except OSError as error:
            if not self._warned:
                self._warned = True
                log.warning(
                    "The activation cache in %s has no room: %s. What does not fit is encoded "
                    "again at each use, with the same result but far more slowly. Raise "
                    "--cache-gb, or choose a larger disk with --cache-dir.",
                    self.folder,
                    error.strerror or error,
                )
        return places

    def _segments(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob("*.segment"))

    def _new_segment(self, waiting: Mapping[bytes, np.ndarray]) -> Path:
        size = self._segment_size
        if max(map(len, waiting.values())) + _BYTES_PER_ENTRY > size * 0.99:
            raise OSError("its budget is too small")
        stats = {path: path.stat() for path in self._segments()}
        excess = sum(stat.st_size for stat in stats.values()) + size - self._budget
        for path in sorted(stats, key=lambda path: stats[path].st_mtime_ns):
            if excess > 0 and _evict(path):
                excess -= stats[path].st_size
        if excess > 0:
            raise OSError(f"all of its {self._budget / 10**9:g} GB are in use")
        path = self.folder / f"{time.time_ns():020}.segment"
        path.touch(0o600, exist_ok=False)
        os.truncate(path, size)
        return path


def _checksum(key: bytes, record: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(record.data, seed=int.from_bytes(key[8:]))


def _size(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def _read_table(file: BinaryIO) -> np.ndarray:
    """The entries in use; a size of zero marks the end."""
    slots, parts = _size(file) // _BYTES_PER_ENTRY, [np.empty(0, _ENTRY)]
    for first in range(0, slots, 4096):
        parts.append(np.fromfile(file, _ENTRY, min(4096, slots - first)))
        if not parts[-1]["size"].all():
            break
    table = np.concatenate(parts)
    return table[np.logical_and.accumulate(table["size"] > 0)]


def _append(path: Path, waiting: dict[bytes, np.ndarray]) -> dict[bytes, Place]:
    """Move records from `waiting` to the segment until it is full.

    They are written to the file, not the map, where a full disk would kill the process.
    """
    with path.open("r+b") as file:
        table, capacity = _read_table(file), _size(file)
        slots = capacity // _BYTES_PER_ENTRY
        ends = table["offset"].astype(np.int64) + table["size"]
        end = int(ends.max(initial=slots * _ENTRY.itemsize))
        entries = []
        for key, record in list(waiting.items())[: slots - len(table)]:
            offset = end + -end % 64
            end = offset + len(record)
            if end > capacity:
                break
            file.seek(offset)
            file.write(waiting.pop(key).data)
            entries.append((key, offset, len(record), _checksum(key, record)))
        if not entries:
            return {}
        file.seek(table.nbytes)
        file.write(np.array(entries, _ENTRY).tobytes())
        file.flush()
        segment = _maps.of(file)
    return {key: Place(segment, offset, size) for key, offset, size, _ in entries}


def _claim(file: BinaryIO, alone: bool) -> None:
    """Lock until the file and its map are closed. Windows never deletes a mapped file."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)


def _evict(path: Path) -> bool:
    with suppress(OSError):
        with path.open("r+b") as file:
            _claim(file, alone=True)
        path.unlink()
        return True
    return False


class _Maps:
    """The process's maps: one for each segment in use, as each holds a file descriptor."""

    def __init__(self) -> None:
        self._open: WeakValueDictionary[tuple[str, int], mmap.mmap] = WeakValueDictionary()
        self._lock = threading.Lock()
        self._read = 0

    def of(self, file: BinaryIO) -> mmap.mmap:
        name = file.name, _size(file)
        with self._lock:
            if (segment := self._open.get(name)) is None:
                _claim(file, alone=False)
                segment = self._open[name] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return segment

    def count_read(self, size: int) -> None:
        """Hand pages back now and then, or resident memory would grow to the size of the data."""
        self._read += size
        if self._read > _RESIDENT and sys.platform != "win32":
            with self._lock:
                self._read = 0
                for segment in list(self._open.values()):
                    segment.madvise(mmap.MADV_DONTNEED)


_maps = _Maps()
