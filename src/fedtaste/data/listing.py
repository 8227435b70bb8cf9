"""What a format's reader hands over: records as the file states them, not yet checked."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fedtaste.data.notices import Kind, Notice
from fedtaste.data.sample import ImageSource
from fedtaste.errors import FedTasteError

MAX_RECORDS = 20_000_000


class Record(NamedTuple):
    place: int | str
    """The number of its row, or the path of a file that is a record by itself."""
    image: ImageSource = ""
    texts: Sequence[str] = ()
    label: str = ""
    split: str = ""
    item: str = ""
    """Texts without an image belong together if they share this."""


@dataclass
class Listing:
    path: Path
    format: str
    """How the file was understood, for the user to confirm."""
    unit: str
    records: list[Record]
    notices: list[Notice] = field(default_factory=list)
    default_split: str = ""
    """The split that the file's name or folder gives to records that state none."""

    def notice(self, kind: Kind, place: int | str, detail: str = "") -> Notice:
        if isinstance(place, str):
            return Notice(kind, place, None, detail)
        return Notice(kind, str(self.path), place, detail, self.unit)


def limit_records(path: Path, count: int) -> None:
    if count > MAX_RECORDS:
        raise FedTasteError(f"{path} has more than {MAX_RECORDS:,} records. Use a part of it.")
