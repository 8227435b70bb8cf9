"""Finding the image files that a manifest names.

A name is relative to the manifest's folder. Public data sets also keep their images in a subfolder
or beside an annotations folder, and manifests made elsewhere have other roots, slashes and letter
case. All that is followed only while it leaves one candidate: a wrong image is worse than none.
"""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

from fedtaste.data.images import IMAGE_SUFFIXES
from fedtaste.data.listing import limit_records
from fedtaste.errors import FedTasteError

MANIFEST_FOLDER = re.compile(r"annotation|caption|metadata|^data$|(^|_)text$", re.IGNORECASE)
"""Folders that hold a data set's manifests apart from its images."""
_IMAGE_FOLDER = re.compile(r"image|img|photo|picture", re.IGNORECASE)
_PROBES = 40
_MAX_SUBFOLDERS = 200
MAX_SEARCH_DEPTH = 4


class NotFound(Exception):
    """Why a name leads to no single file."""


def folded(name: str) -> str:
    """A file name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(e.path) for e in entries if e.is_dir() and not _is_hidden(e.name))


def files_under(root: str, depth: int | None = None) -> Iterator[str]:
    """The files that are not hidden, in name order, through links but never round in a circle.

    With a `depth` this is a search, which passes over folders that it may not read.
    """

    def refuse(error: OSError) -> None:
        if depth is None:
            raise FedTasteError(f"Cannot read {error.filename}: {error.strerror}.") from error

    seen, count = set(), 0
    for folder, children, names in os.walk(root, onerror=refuse, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen or (depth is not None and folder[len(root) :].count(os.sep) > depth):
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(name for name in children if not _is_hidden(name))
        limit_records(Path(root), count := count + len(names))
        yield from (os.path.join(folder, name) for name in sorted(names) if not _is_hidden(name))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


class ImageLocator:
    """Turns the names in one manifest into absolute paths."""

    def __init__(self, manifest: Path, names: Collection[str]) -> None:
        home = Path(os.path.abspath(manifest)).parent
        self._top = home.parent if MANIFEST_FOLDER.search(home.name) else home
        self._names = names
        self._entries = cache(_entries_by_folded_name)
        probes = [_slashed(n) for n in islice(names, 0, None, max(1, len(names) // _PROBES))]

        def hits(root: Path) -> set[str]:
            return {name for name in probes if os.path.isfile(os.path.join(root, name))}

        self._root, self._may_search = str(home), False
        if 2 * len(hits(home)) > len(probes):
            return
        roots = dict.fromkeys([home, self._top, *_folders_near(self._top), Path.cwd()])
        found = {root: each for root in roots if (each := hits(root))}

        def rank(root: Path) -> tuple[bool, bool, bool]:
            named = folded(root.name) in folded(manifest.stem)
            return root == home, named, bool(_IMAGE_FOLDER.search(root.name))

        ranked = sorted(found, key=rank, reverse=True)
        # Where folders repeat names (images/ and masks/), one must stand out and serve alone.
        repeats = sum(map(len, found.values())) > len(set().union(*found.values()))
        if len(ranked) == 1 or (ranked and rank(ranked[0]) > rank(ranked[1])):
            self._root, self._may_search = str(ranked[0]), not repeats
        else:
            self._may_search = True

    def locate(self, name: str) -> str:
        name = _slashed(name)
        path = os.path.normpath(os.path.join(self._root, name))
        if os.path.isfile(path):
            return path
        if "://" in name:
            raise NotFound(f"{name} is a URL; download the images and list their paths")
        if respelled := self._respelled(path):
            return respelled
        matches = self._search(name) if self._may_search else []
        if len(matches) > 1:
            raise NotFound(f"{name} could be {matches[0]} or {matches[1]}; write the folder too")
        if not matches:
            raise NotFound(name)
        return matches[0]

    def _respelled(self, path: str) -> str | None:
        """The one file whose path differs only in letter case or in how accents are stored."""
        inside = path.startswith(self._root + os.sep)
        found = self._root if inside else Path(path).anchor
        for part in path[len(found) :].strip(os.sep).split(os.sep):
            options = self._entries(found).get(folded(part), [])
            if part not in options and len(options) != 1:
                return None
            found = os.path.join(found, part if part in options else options[0])
        return found if os.path.isfile(found) else None

    def _search(self, name: str) -> list[str]:
        """The images whose path ends with the name, or else with whose path the name ends."""
        parts = _parts(name)
        for start in range(len(parts)):
            ending = "/".join(parts[start:])
            matches = self._by_ending.get(ending, [])
            if start:  # the dropped folders were another machine's, so no others may be added
                matches = [m for m in matches if self._depth(m) == len(parts) - start]
                if matches and self._names_by_ending[ending] > 1:
                    raise NotFound(f"{name}; other rows name a {ending} in other folders")
            if matches:
                return matches
        return []

    @cached_property
    def _names_by_ending(self) -> Counter[str]:
        """How many different names end so. cat/1.jpg and dog/1.jpg cannot both be 1.jpg."""
        names = {_parts(_slashed(name)) for name in self._names}
        return Counter("/".join(parts[start:]) for parts in names for start in range(1, len(parts)))

    def _depth(self, path: str) -> int:
        return path[len(str(self._top)) :].count(os.sep)

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for path in files_under(str(self._top), MAX_SEARCH_DEPTH):
            if path.lower().endswith(IMAGE_SUFFIXES):
                parts = folded(path).split(os.sep)[-self._depth(path) :]
                for start in range(len(parts)):
                    ending = "/".join(parts[start:])
                    for key in (ending, ending.rpartition(".")[0]):  # ids have no suffix
                        index.setdefault(key, []).append(path)
        return index


def _parts(name: str) -> tuple[str, ...]:
    return tuple(part for part in folded(name).split("/") if part not in ("", "."))


def _slashed(name: str) -> str:
    name = name.replace("\\", "/")
    return os.path.expanduser(name) if name.startswith("~/") else name


def _folders_near(top: Path) -> list[Path]:
    def readable(folder: Path) -> list[Path]:
        return subfolders(folder)[:_MAX_SUBFOLDERS] if os.access(folder, os.R_OK) else []

    children = readable(top)
    return children + [
        folder
        for child in children
        if _IMAGE_FOLDER.search(child.name)
        for folder in readable(child)
    ]


def _entries_by_folded_name(folder: str) -> dict[str, list[str]]:
    entries: dict[str, list[str]] = {}
    try:
        for name in os.listdir(folder):
            entries.setdefault(folded(name), []).append(name)
    except (OSError, ValueError):
        pass
    return entries
