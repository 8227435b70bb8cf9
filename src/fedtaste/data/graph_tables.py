"""A user's own graph: nodes.csv with ids, labels and features, and edges.csv with pairs of ids."""

import math
import re
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from fedtaste.data.columns import LABEL_NAMES, Columns
from fedtaste.data.graph import (
    MAX_VALUE,
    SPLITS,
    UNKNOWN,
    Graph,
    Indices,
    column_name,
    index_labels,
    link_matrices,
)
from fedtaste.data.notices import printable
from fedtaste.data.table import Table, column_key, read_table
from fedtaste.data.text_files import clean_text, split_named
from fedtaste.errors import FedTasteError

ID_NAMES = ("id", "node_id", "node")
SOURCE_NAMES = ("source", "src", "from", "source_id", "node1", "id1")
TARGET_NAMES = ("target", "dst", "to", "target_id", "node2", "id2", "destination")
WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0, "": math.nan, "na": math.nan}
TOTALS = ("total", "totals", "sum", "grandtotal")

_WHOLE_AS_DECIMAL = re.compile(r"^(-?\d+)\.0$")
_LOOKS_NUMERIC = re.compile(r"\W{0,3}\d[\d.,'’ ]*(\W{0,2}|[eE][-+]?\d+| \w{1,4})")  # noqa: RUF001
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d+,(\d{1,2}|\d{4,}))([eE][-+]?\d+)?")


def read_tables(nodes_path: Path, edges_path: Path, named: Columns) -> Graph:
    label_names = LABEL_NAMES if named.label is None else (named.label,)
    table = read_table(nodes_path, [*ID_NAMES, *label_names, "split"])
    if not table.rows:
        raise FedTasteError(f"{nodes_path} has no nodes. Add a row for each.")
    notes: list[str] = []
    place_of = _places(table)
    label = _position(table, named.label, LABEL_NAMES)
    split = _position(table, named.split, ("split",))
    if label is None:
        notes.append(f"No labels: {nodes_path.name} has no column named label")
    blank = [""] * len(table.rows)
    classes, labels = index_labels(blank if label is None else table.columns[label])
    taken = {table.position(*ID_NAMES), label, split}
    if named.label == "":  # ignored, not a feature
        taken.add(table.find(*LABEL_NAMES))
    columns, features = _features(table, taken, notes)
    links, dangling = _edges(edges_path, place_of, notes)
    last = next(reversed(place_of))
    if column_key(last) in TOTALS and not links[[-1]].nnz + dangling[[-1]].nnz:
        raise FedTasteError(
            f"{nodes_path}, row {table.rows[-1]}: {last!r} looks like a row of totals. Remove it."
        )
    splits = _splits(table, blank if split is None else table.columns[split])
    lines = list(map(printable, notes))
    return Graph(list(place_of), columns, classes, features, labels, splits, links, dangling, lines)


def _position(table: Table, given: str | None, usual: tuple[str, ...]) -> int | None:
    """An empty name means that there is no such column. Any other given one must be there."""
    if given is None:
        return table.find(*usual)
    return table.position(given) if given else None


def _ids(table: Table, *names: str) -> list[str]:
    """Data frames write the id 3 as 3.0 in a column that has gaps."""
    ids = list(map(clean_text, table.column(*names)))
    return [_WHOLE_AS_DECIMAL.sub(r"\1", id_) if id_.endswith(".0") else id_ for id_ in ids]


def _places(table: Table) -> dict[str, int]:
    place_of: dict[str, int] = {}
    for place, (id_, row) in enumerate(zip(_ids(table, *ID_NAMES), table.rows, strict=True)):
        if not id_:
            raise FedTasteError(f"{table.path}, row {row} has no id. Add one or remove the row.")
        if place_of.setdefault(id_, place) != place:
            raise FedTasteError(
                f"{table.path}, row {row}: the id {id_[:80]!r} is also in row "
                f"{table.rows[place_of[id_]]}. Keep one row for each node."
            )
    return place_of


def _splits(table: Table, cells: list[str]) -> Indices:
    place_of = {}
    for cell in dict.fromkeys(cells):
        split = split_named(cell)
        if split is None and clean_text(cell):
            raise FedTasteError(
                f"{table.path}, row {table.rows[cells.index(cell)]}: {cell[:80]!r} is not a split. "
                "Write train, validation or test."
            )
        place_of[cell] = UNKNOWN if split is None else SPLITS.index(split)
    return np.array([place_of[cell] for cell in cells])


def _features(
    table: Table, taken: set[int | None], notes: list[str]
) -> tuple[list[str], csr_array]:
    """Every other named column of numbers. A column without a name is a data frame's row number."""
    names, columns, unused, gaps = [], [], [], 0
    free = {position: name for position, name in enumerate(table.header) if position not in taken}
    with_commas = (cells for p in free if "," in "".join(cells := table.columns[p]))
    decimal_comma = any(any(map(_DECIMAL_COMMA.fullmatch, cells)) for cells in with_commas)
    for position, name in free.items():
        numbered = not name or name.startswith("Unnamed: ")
        values = None if numbered else _numbers(table, position, decimal_comma)
        if values is None:
            unused.append(name or "(no name)")
        else:
            gaps += int(np.isnan(values).sum())
            names.append(column_name(name))
            columns.append(csr_array(np.nan_to_num(values[None]), dtype=np.float32))
    if not names:
        raise FedTasteError(f"{table.path} has no column of numbers. Add the nodes' features.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise FedTasteError(f"{table.path} has several columns named {name!r}. Keep one.")
    if unused:
        notes.append(f"{len(unused):,} columns are not features: {', '.join(unused[:10])}")
    if gaps:
        notes.append(f"{gaps:,} empty feature cells count as 0")
    return names, csr_array(vstack(columns).T)


def _numbers(table: Table, position: int, decimal_comma: bool) -> NDArray[np.float64] | None:
    """A column's values, with NaN for empty cells. None if it holds text and no numbers."""
    cells = table.columns[position]
    value_of = {cell: _number(cell, decimal_comma) for cell in set(cells)}
    if not any(math.isfinite(v) or _LOOKS_NUMERIC.fullmatch(c) for c, v in value_of.items()):
        return None
    values = np.fromiter(map(value_of.__getitem__, cells), np.float64, len(cells))
    if (wrong := np.flatnonzero(np.abs(values) > MAX_VALUE)).size:
        raise FedTasteError(
            f"{table.path}, row {table.rows[wrong[0]]}, column {table.header[position]!r}: "
            f"{cells[wrong[0]][:80]!r} is not a plain number within ±{MAX_VALUE:g}. Write it like "
            f"1234{',' if decimal_comma else '.'}5, as elsewhere in the file, without units or "
            "thousands separators, or leave the cell empty."
        )
    return values


def _number(cell: str, decimal_comma: bool) -> float:
    """NaN for no value, and infinity for what is not a number."""
    text = unicodedata.normalize("NFKC", cell).replace("−", "-")
    try:
        return float(text.replace(".", "?").replace(",", ".") if decimal_comma else text)
    except ValueError:
        return WORDS.get(clean_text(text).lower(), math.inf)


def _edges(path: Path, place_of: dict[str, int], notes: list[str]) -> tuple[csr_array, csr_array]:
    table = read_table(path, [*SOURCE_NAMES, *TARGET_NAMES])
    nodes, place_of = len(place_of), {**place_of, "": UNKNOWN}
    sources, targets = (
        np.array([place_of.setdefault(id_, len(place_of)) for id_ in _ids(table, *names)], np.int64)
        for names in (SOURCE_NAMES, TARGET_NAMES)
    )
    first = np.minimum(sources, targets)
    usable = (first != UNKNOWN) & (first < nodes)
    if table.rows and not usable.any():
        raise FedTasteError(
            f"No edge in {path} touches a node of the nodes table. Use the same ids in both."
        )
    if not usable.all():
        notes.append(
            f"{np.count_nonzero(~usable):,} edges are skipped because an end is empty or both are "
            f"unknown, the first in row {table.rows[usable.argmin()]} of {path.name}"
        )
    loose = [column_key(id_).lstrip("0") for id_ in place_of]
    known = set(loose[:nodes])
    outside = zip(list(place_of)[nodes + 1 :], loose[nodes + 1 :], strict=True)
    if alike := [id_ for id_, spelling in outside if spelling in known]:
        notes.append(
            f"{len(alike):,} ids in {path.name}, such as {alike[0][:80]!r}, differ from a node's "
            "only in case, punctuation or leading zeros; they count as nodes held elsewhere"
        )
    return link_matrices(nodes, sources[usable], targets[usable])
