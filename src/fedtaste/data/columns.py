"""Which columns of a table, or keys of JSON objects, hold the image, texts, label and split."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fedtaste.data.images import IMAGE_SUFFIXES
from fedtaste.data.table import column_key
from fedtaste.errors import FedTasteError

if TYPE_CHECKING:
    from fedtaste.settings import ColumnSettings

# The usual names, best first.
IMAGE_NAMES = (
    *("image", "image_path", "image_file", "image_filename", "image_name", "filepath"),
    *("file_name", "img", "img_path", "img_name", "photo", "picture", "jpg", "image_id"),
)
TEXT_NAMES = (
    *("caption", "captions", "text", "texts", "sentence", "sentences", "comment", "txt"),
    *("description", "medical_abstract", "abstract", "alt_text", "report", "title"),
)
LABEL_NAMES = (
    *("label", "label_name", "class", "class_name", "category", "condition_label", "labels"),
    *("class_label", "class_id", "category_id"),
)
SPLIT_NAMES = ("split", "subset", "set", "partition")
ITEM_NAMES = ("item", "item_id")


class Columns(NamedTuple):
    """The names of columns that are not called the usual. An empty name means there is none."""

    image: str | None = None
    text: str | None = None
    label: str | None = None
    split: str | None = None

    @staticmethod
    def of(settings: "ColumnSettings") -> "Columns":
        return Columns(*(getattr(settings, f"{role}_column") for role in Columns._fields))

    def expected(self) -> list[str]:
        """Every name that may stand in a header."""
        usual = (
            *IMAGE_NAMES,
            *TEXT_NAMES,
            *LABEL_NAMES,
            *SPLIT_NAMES,
            *ITEM_NAMES,
            "path",
            "file",
            "id",
        )
        return [*filter(None, self), *usual]


USUAL_COLUMNS = Columns()


class NoSampleColumns(FedTasteError):
    """A table that is about something else, unless the user names its columns."""


class Layout(NamedTuple):
    """Positions in the header. Each list has at most one, but for texts (caption_1, caption_2)."""

    image: list[int]
    text: list[int]
    label: list[int]
    split: list[int]
    item: list[int]

    def describe(self, header: Sequence[str]) -> str:
        parts = [
            f"{role}: {', '.join(header[i] for i in positions)}"
            for role, positions in zip(self._fields, self, strict=True)
            if positions
        ]
        used = {i for positions in self for i in positions}
        if unused := [name for i, name in enumerate(header) if name and i not in used]:
            parts.append(f"not used: {_some(unused)}")
        return "; ".join(parts)


def find_layout(
    path: Path, header: Sequence[str], columns: Columns, first_value: Callable[[int], object]
) -> Layout:
    """Match the header against the given names, then the usual ones.

    `first_value` gives a column's first filled cell, by which images are told under any name.
    """
    if any(map(_is_image, header)):
        raise FedTasteError(
            f"{path} starts with data: {_some(header)}. Add a header row, such as image,caption."
        )
    keys = [column_key(name) for name in header]
    given = {column_key(name) for name in columns if name}

    def named(role: str, usual: Sequence[str]) -> list[int]:
        name = getattr(columns, role, None)
        if name and column_key(name) not in keys:
            raise FedTasteError(
                f"{path} has no column {name!r} (--{role}-column). Its columns are {_some(header)}."
            )
        if name is not None:
            return [i for i, key in enumerate(keys) if name and key == column_key(name)]
        stems = [re.sub(r"\d+$", "", key) for key in keys] if role == "text" else keys
        found = [
            [i for i, stem in enumerate(stems) if stem == wanted and keys[i] not in given]
            for wanted in map(column_key, usual)
        ]
        filled = [each for each in found if any(first_value(i) is not None for i in each)]
        return next(filter(None, filled + found), [])

    text = named("text", TEXT_NAMES)
    image = named("image", IMAGE_NAMES)
    if columns.image is None and not any(_is_image(first_value(i)) for i in image):
        others = [i for i, key in enumerate(keys) if i not in text and key not in given]
        image = [i for i in others if _is_image(first_value(i))] or image
    layout = Layout(
        image,
        text,
        named("label", LABEL_NAMES),
        named("split", SPLIT_NAMES),
        named("item", ITEM_NAMES),
    )
    for role, positions in zip(layout._fields, layout, strict=True):
        if role != "text" and len(positions) > 1:
            raise FedTasteError(
                f"{path} has several {role} columns: {_some([header[i] for i in positions])}. "
                f"Keep one{f', or choose with --{role}-column' if role != 'item' else ''}."
            )
    if not image and not text:
        raise NoSampleColumns(
            f"{path} has no column of images or texts. Its header reads {_some(header)}. "
            "Name the columns image and caption, or use --image-column and --text-column."
        )
    return layout


def _is_image(value: object) -> bool:
    if isinstance(value, dict):
        return "bytes" in value and "path" in value
    return isinstance(value, str) and value.lower().endswith(IMAGE_SUFFIXES) and "://" not in value


def _some(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:12]) + ", ..." * (len(names) > 12)
