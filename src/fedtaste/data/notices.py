"""What a reader left out or changed, and where."""

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple


class Kind(Enum):
    MISSING_IMAGE = "skipped: the image is missing"
    BROKEN_IMAGE = "skipped: the image cannot be read"
    EMPTY_CAPTION = "skipped: the caption is empty"
    BAD_RECORD = "skipped: the record cannot be used"
    NO_CAPTION = "used as an image alone: the caption is empty"
    NO_IMAGE = "used as text alone: no image is named"
    NO_LABEL = "used without a label"
    CONFLICT = "at odds with another row of the same item"
    CUT_TEXT = "cut at CLIP's limit of 77 tokens"
    UNLISTED_IMAGE = "not read: an image that no row names"
    IGNORED_FILE = "not read: not part of the data"

    @property
    def skips(self) -> bool:
        """Whether nothing of such a record is used."""
        return self.value.startswith("skipped")


class Notice(NamedTuple):
    kind: Kind
    file: str
    row: int | None = None
    detail: str = ""
    unit: str = "row"
    """What `row` counts in this format: rows, lines, entries."""

    def __str__(self) -> str:
        place = self.file if self.row is None else f"{self.file}, {self.unit} {self.row}"
        return printable(f"{place}: {self.detail}" if self.detail else place)


def printable(text: str) -> str:
    """Users' text with anything that could steer a terminal spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def notice_lines(notices: Iterable[Notice], examples: int) -> list[str]:
    """A count for each kind of notice, and its first few places."""
    by_kind: dict[Kind, list[Notice]] = {kind: [] for kind in Kind}
    for notice in notices:
        by_kind[notice.kind].append(notice)
    lines = []
    for kind, found in by_kind.items():
        if found:
            lines.append(f"{len(found):,} {kind.value}")
            lines += [f"  {notice}" for notice in found[:examples]]
        if len(found) > examples:
            lines.append(f"  and {len(found) - examples:,} more")
    return lines
