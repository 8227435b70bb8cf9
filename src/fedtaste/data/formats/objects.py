"""Tables whose cells have types: JSON objects and Parquet rows."""

from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

from fedtaste.data.columns import Columns, find_layout
from fedtaste.data.listing import Listing, Record
from fedtaste.data.notices import Kind
from fedtaste.data.sample import ImageSource


def typed_listing(
    listing: Listing,
    header: Sequence[str],
    numbers: Iterable[int],
    columns: Columns,
    values: Callable[[str], list[Any]],
    first_value: Callable[[str], object],
) -> Listing:
    """Fill the listing from the columns that `values` gives by name."""
    layout = find_layout(listing.path, header, columns, lambda i: first_value(header[i]))
    listing.format += f" ({layout.describe(header)})"

    def cells(positions: list[int]) -> Iterable[Any]:
        return values(header[positions[0]]) if positions else repeat(None)

    texts = (
        zip(*(values(header[i]) for i in layout.text), strict=True) if layout.text else repeat(())
    )
    fields = (cells(layout.image), texts, *map(cells, (layout.label, layout.split, layout.item)))
    for number, image, text, label, split, item in zip(numbers, *fields, strict=False):
        try:
            if isinstance(label, list) and len(label) > 1:
                detail = "it has several labels, and the first is used"
                listing.notices.append(listing.notice(Kind.CONFLICT, number, detail))
            label = next(iter(label), None) if isinstance(label, list) else label
            words = (word(label), word(split), word(item))
            listing.records.append(Record(number, _image(image), captions(text), *words))
        except TypeError as error:
            listing.notices.append(listing.notice(Kind.BAD_RECORD, number, str(error)))
    return listing


def object_listing(
    path: Path, form: str, unit: str, objects: list[tuple[int, Any]], columns: Columns
) -> Listing:
    """The listing of numbered JSON values, each of which should be an object or a text."""
    listing = Listing(path, form, unit, [])
    numbers, rows = [], []
    for number, value in objects:
        if isinstance(value, dict | str):
            numbers.append(number)
            rows.append(value if isinstance(value, dict) else {"text": value})
        else:
            detail = str(value) if isinstance(value, ValueError) else "it is not a JSON object"
            listing.notices.append(listing.notice(Kind.BAD_RECORD, number, detail))
    if not rows:
        return listing
    header = list(dict.fromkeys(key for keys in dict.fromkeys(map(tuple, rows)) for key in keys))
    return typed_listing(
        listing,
        header,
        numbers,
        columns,
        lambda key: [row.get(key) for row in rows],
        lambda key: next((row[key] for row in rows[:1000] if row.get(key) not in (None, "")), None),
    )


def word(value: object) -> str:
    """A single value as text."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | dict | bytes):
        raise TypeError(f"expected a text or a number, not {repr(value)[:60]}")
    return "" if value is None else str(value)


def captions(cells: Iterable[object]) -> tuple[str, ...]:
    """The texts in cells that each hold a text, a list of texts, or Karpathy's sentences."""
    texts = []
    for cell in cells:
        if isinstance(cell, str):
            texts.append(cell)
            continue
        for text in (cell or [""]) if isinstance(cell, list) else [cell]:
            if isinstance(text, dict):
                text = next((text[key] for key in ("raw", "caption", "text") if key in text), text)
            texts += map(word, text) if isinstance(text, list) else [word(text)]
    return tuple(texts)


def _image(value: object) -> ImageSource:
    if isinstance(value, dict) and ("bytes" in value or "path" in value):
        value = value.get("bytes") or value.get("path")  # Hugging Face's Image feature
    return value if isinstance(value, bytes) else word(value).strip()
