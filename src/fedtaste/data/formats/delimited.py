"""CSV and TSV manifests, among them open_clip's, Kaggle's Flickr files and Medical Abstracts."""

import ast
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import repeat
from pathlib import Path

from fedtaste.data.columns import TEXT_NAMES, Columns, find_layout
from fedtaste.data.listing import Listing, Record, limit_records
from fedtaste.data.table import column_key, read_table
from fedtaste.data.text_files import clean_label

CONDITION_NAMES_FILE = "medical_tc_labels.csv"
_CONDITIONS = {
    "1": "neoplasms",
    "2": "digestive system diseases",
    "3": "nervous system diseases",
    "4": "cardiovascular diseases",
    "5": "general pathological conditions",
}
_STRING = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'""")
_LIST = re.compile(rf"\[\s*(?:(?:{_STRING.pattern})[,\s]*)*\]")


def read_delimited(path: Path, columns: Columns) -> list[Listing]:
    table = read_table(path, columns.expected(), [columns.text] if columns.text else TEXT_NAMES)
    limit_records(path, len(table.rows))
    layout = find_layout(
        path, table.header, columns, lambda i: next(filter(None, table.columns[i]), None)
    )

    def cells(positions: list[int]) -> Iterable[str]:
        return table.columns[positions[0]] if positions else repeat("")

    labels = cells(layout.label)
    if any(column_key(table.header[i]) == "conditionlabel" for i in layout.label):
        names = _condition_names(path.with_name(CONDITION_NAMES_FILE))
        labels = [names.get(clean_label(label) or "", label) for label in labels]
    text_columns = [table.columns[i] for i in layout.text]
    texts: Iterable[Sequence[str]] = zip(*text_columns, strict=True) if layout.text else repeat(())
    if any(_LIST.fullmatch(next(filter(None, column), "")) for column in text_columns):
        texts = ([text for cell in row for text in _listed(cell)] for row in texts)
    fields = (cells(layout.image), texts, labels, cells(layout.split), cells(layout.item))
    records = list(map(Record, table.rows, *fields))
    return [Listing(path, f"a table ({layout.describe(table.header)})", "row", records)]


def _listed(cell: str) -> list[str]:
    """Data frames write a list of captions into one cell, as ['a cat', "a cat's tail"]."""
    if _LIST.fullmatch(cell):
        with suppress(SyntaxError, ValueError):
            return list(map(ast.literal_eval, _STRING.findall(cell))) or [""]
    return [cell]


def _condition_names(path: Path) -> dict[str, str]:
    """Medical Abstracts numbers its labels, and numbers would match other sites' by accident."""
    if not path.exists():
        return _CONDITIONS
    table = read_table(path, ("condition_label", "condition_name"))
    numbers = (clean_label(number) or "" for number in table.column("condition_label"))
    return dict(zip(numbers, table.column("condition_name"), strict=True))
