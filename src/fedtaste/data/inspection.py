"""Finding damaged images before a run meets them.

Only decoding proves an image sound, so each is decoded once and remembered: a file by its inode,
size and times, an embedded image by its content. Reading the same data again costs a stat a file.
"""

import contextlib
import hashlib
import os
import stat
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs

from fedtaste.data.images import UnreadableImage, try_decoding
from fedtaste.data.sample import ImageSource
from fedtaste.files import write_whole

_FORMAT_VERSION = 1
_REMEMBERED_DATA_SETS = 200
_BATCH = 256
_ENDINGS = {".jpg": b"\xff\xd9", ".jpeg": b"\xff\xd9", ".png": b"IEND"}


class Inspection(NamedTuple):
    broken: dict[ImageSource, str]
    """The reason for each image that cannot be used."""
    undecoded: int
    """How many were only seen to be whole, for lack of time."""


def inspect_images(
    data: Path, images: Sequence[ImageSource], cache_dir: Path | None, seconds: float
) -> Inspection:
    """Decode the images that are new. After `seconds`, decode only those that look cut short."""
    memory = _memory_file(data, cache_dir)
    known = _recall(memory)
    marks = [_fingerprint(image) for image in images]
    broken: dict[ImageSource, str] = {
        image: "it is not a readable file"
        for image, mark in zip(images, marks, strict=True)
        if mark is None
    }
    new = {m: i for i, m in zip(images, marks, strict=True) if m is not None and m not in known}
    waiting = list(new)
    faults: dict[int | None, str] = {}
    passed_over: set[int | None] = set()
    deadline = time.monotonic() + seconds
    # Pillow decodes without holding the interpreter's lock.
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for start in range(0, len(waiting), _BATCH):
            batch = waiting[start : start + _BATCH]
            if time.monotonic() > deadline:
                passed_over.update(mark for mark in batch if _ends_properly(new[mark]))
                batch = [mark for mark in batch if mark not in passed_over]
            reasons = pool.map(_fault, [new[mark] for mark in batch])
            faults |= {mark: why for mark, why in zip(batch, reasons, strict=True) if why}
    if len(faults) + len(passed_over) < len(new):
        _remember(memory, set(marks) - {None, *faults, *passed_over})
    broken |= {image: faults[m] for image, m in zip(images, marks, strict=True) if m in faults}
    return Inspection(broken, sum(mark in passed_over for mark in marks))


def _fault(image: ImageSource) -> str | None:
    try:
        try_decoding(image)
    except UnreadableImage as error:
        return error.reason
    return None


def _ends_properly(image: ImageSource) -> bool:
    if isinstance(image, bytes):
        return any(ending in image[-16:] for ending in _ENDINGS.values())
    try:
        with open(image, "rb", buffering=0) as file:
            file.seek(-16, os.SEEK_END)
            return _ENDINGS.get(image[image.rfind(".") :].lower(), b"") in file.read(16)
    except OSError:
        return False


def _fingerprint(image: ImageSource) -> int | None:
    if isinstance(image, bytes):
        return int.from_bytes(hashlib.blake2b(image, digest_size=8).digest(), signed=True)
    try:
        status = os.stat(image)
    except OSError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    # Python hashes a tuple of integers the same in every process.
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def _memory_file(data: Path, cache_dir: Path | None) -> Path:
    name = hashlib.blake2b(os.fsencode(data.resolve()), digest_size=12).hexdigest()
    cache = cache_dir or platformdirs.user_cache_path("fedtaste")
    return cache / f"sound-images-{_FORMAT_VERSION}" / name


def _recall(memory: Path) -> set[int]:
    try:
        return set(np.fromfile(memory, dtype="<i8").tolist())
    except OSError:
        return set()


def _remember(memory: Path, marks: set[int | None]) -> None:
    """Best effort: without a writable cache, images are decoded again next time."""
    with contextlib.suppress(OSError):
        write_whole(memory, np.array(list(marks), dtype="<i8").tobytes())
        files = sorted(memory.parent.iterdir(), key=os.path.getmtime)
        for old in files[:-_REMEMBERED_DATA_SETS]:
            old.unlink()
