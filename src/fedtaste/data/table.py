"""Delimited tables: read as people and spreadsheets save them, written safe for spreadsheets."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fedtaste.data.text_files import read_text
from fedtaste.errors import FedTasteError
from fedtaste.files import write_whole

SEPARATORS = ",\t;|"
MAX_ROWS_ABOVE_HEADER = 30
MAX_CELL_CHARACTERS = 1_000_000
MAX_CELLS = 500_000_000
csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))

# A spreadsheet runs a cell that starts with one of = + - @, unless an apostrophe comes first.
# Cells that already have apostrophes there get one more, so that reading can undo it exactly.
_FORMULA = re.compile(r"'*[=+\-@]")
_GUARDED = re.compile(r"'[=+\-@]")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")
_IMAGE_NAME = re.compile(r"\w\.(jpe?g|png|tiff?|bmp|gif|webp)\b", re.IGNORECASE)
_ROWS_AT_ONCE = 256
"""Rows are turned into columns while they are young, which spares the garbage collector."""


def column_key(name: str) -> str:
    """The form in which column names are compared: "Image Path" and image_path are one name."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())) or name


@dataclass(frozen=True)
class Table:
    """A table by column. Cells have no outer spaces, and a missing cell is an empty string."""

    path: Path
    header: list[str]
    columns: list[list[str]]
    rows: list[int]
    """The number that a spreadsheet shows beside each row, for messages."""

    def find(self, *names: str) -> int | None:
        """The position of the column that has the first of these names to occur."""
        keys = [column_key(name) for name in self.header]
        for name in names:
            if keys.count(column_key(name)) > 1:
                raise FedTasteError(f"{self.path} has several columns named {name}. Keep one.")
            if column_key(name) in keys:
                return keys.index(column_key(name))
        return None

    def position(self, *names: str) -> int:
        """That of a column that must be there under one of these names."""
        position = self.find(*names)
        if position is None:
            raise FedTasteError(
                f"{self.path} has no column named {' or '.join(names)}. "
                f"Its columns are {', '.join(self.header[:20])}. Add or rename one."
            )
        return position

    def column(self, *names: str) -> list[str]:
        return self.columns[self.position(*names)]


def read_table(path: Path, expected: Collection[str], free_text: Collection[str] = ()) -> Table:
    """Read the table whose header holds some of the `expected` names, best first.

    The names tell the header from a title above it, and settle the separator. If none occurs, the
    first full row is the header. In a last column named in `free_text`, a separator that was typed
    without quotes is part of the text, unless it is a tab or looks like a further column; anywhere
    else it is an error.
    """
    text = read_text(path).rstrip()
    lines = [line + "\n" for line in text.split("\n")]
    has_guards = _GUARDED.search(text) is not None
    del text
    separator, top, header = _find_header(path, lines, list(map(column_key, expected)))
    width = len(header)
    open_ended = separator != "\t" and column_key(header[-1]) in set(map(column_key, free_text))
    if width * len(lines) > MAX_CELLS:
        raise FedTasteError(f"{path} has more than {MAX_CELLS:,} cells. Split it into parts.")

    numbers: list[int] = []
    unspaced: list[int] = []  # the rows with a separator in the text and no space after it

    def too_many_cells(number: int) -> FedTasteError:
        return FedTasteError(
            f"{path}, row {number} has more cells than the header's {width}. Name each column in "
            f"the header, and put double quotes around any cell that contains {separator!r}."
        )

    def full_rows() -> Iterator[list[str]]:
        for number, (line, cells) in enumerate(_records(path, lines, separator, width), 1):
            if number <= top or not "".join(cells).strip() or (width > 1 and cells == header):
                continue
            if len(cells) > width and "".join(cells[width:]).strip():
                typed = lines[line].split(separator, width - 1)
                if not open_ended or any(cell.lstrip().startswith('"') for cell in typed):
                    raise too_many_cells(number)
                if separator in typed[-1].replace(f"{separator} ", ""):
                    unspaced.append(number)
                cells = typed
            numbers.append(number)
            yield cells if len(cells) == width else (cells + [""] * width)[:width]

    columns: list[list[str]] = [[] for _ in header]
    rows = full_rows()
    while block := list(islice(rows, _ROWS_AT_ONCE)):
        for column, cells in zip(columns, zip(*block, strict=True), strict=True):
            column.extend(map(str.strip, cells))
    if len(unspaced) == len(numbers) > 1:
        raise too_many_cells(numbers[0])
    header = [name.strip() for name in header]
    if has_guards:
        header, *columns = ([_unguard(cell) for cell in cells] for cells in (header, *columns))
    kept = [i for i, name in enumerate(header) if name or any(columns[i])]
    return Table(path, [header[i] for i in kept], [columns[i] for i in kept], numbers)


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file in which no text runs as a formula, and which `read_table` reads back."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_guard, header))
    writer.writerows([_guard(c) if isinstance(c, str) else c for c in row] for row in rows)
    text = buffer.getvalue()
    try:
        # Excel needs the byte-order mark to show accents; plain files are better off without.
        write_whole(path, text.encode("ascii" if text.isascii() else "utf-8-sig"))
    except OSError as error:
        raise FedTasteError(f"Cannot write {path}: {error.strerror}.") from error


def unquoted(cell: str) -> str:
    """A cell without the quotes that a spreadsheet puts around the whole of it."""
    match = _QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match else cell


def _guard(cell: str) -> str:
    cell = cell.strip()
    return "'" + cell if _FORMULA.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell) else cell


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _find_header(path: Path, lines: list[str], expected: list[str]) -> tuple[str, int, list[str]]:
    """The separator, the header's row number and its cells."""
    candidates = []
    for preference, separator in enumerate(SEPARATORS):
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            head = list(islice(reader, 2 * MAX_ROWS_ABOVE_HEADER))
        except csv.Error:
            head = [line.split(separator) for line in lines[: 2 * MAX_ROWS_ABOVE_HEADER]]
        widths = [sum(bool(cell.strip()) for cell in cells) for cells in head] + [0]
        usual = Counter(width for width in reversed(widths) if width).most_common(1)
        for index, cells in enumerate(head[: MAX_ROWS_ABOVE_HEADER + 1]):
            if widths[index]:
                rank = (*_likeness(cells, index, widths, usual[0][0], expected), -index, len(cells))
                candidates.append(((*rank, -preference), separator, index + 1, cells))
    if not candidates:
        raise FedTasteError(f"{path} is empty. Export it again.")
    rank, separator, number, cells = max(candidates)
    # A cell that happens to be a column's name must not turn the rows above it into a title.
    above = [line.count(separator) for line in lines[max(number - 4, 0) : number - 1]]
    among_rows = len(cells) > 1 and above == 3 * [len(cells) - 1] and rank[0] == 1 and not rank[2]
    if above and (among_rows or any(map(_IMAGE_NAME.search, cells))):
        raise FedTasteError(
            f"{path} has no header: row {number} comes closest, but looks like data. Add a first "
            "row that names the columns, or an empty row between a title and the header."
        )
    return separator, number, cells


def _likeness(
    cells: list[str], index: int, widths: list[int], usual: int, expected: list[str]
) -> tuple[int, ...]:
    """How much a row looks like the header, given each row's number of filled cells."""
    keys = {column_key(cell[:200]) for cell in cells}
    known = [position for position, key in enumerate(expected) if key in keys]
    full = widths[index] >= usual
    if not known:
        return 0, full and usual > 1, full
    # Titles and export details hold known words too ("Title: ..."), but they are short, or a gap
    # sets them apart from a row with a better name. A known word among the data follows no gap.
    after_gap = widths[index - 1] == 0
    return (
        len(keys.intersection(expected)),
        full,
        after_gap,
        -known[0] * after_gap,
        widths[index] > 1 or widths[index + 1] > 0,
    )


def _records(
    path: Path, lines: list[str], separator: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    """Each record's cells, with the index of the line on which it starts."""
    line = 0
    while line < len(lines):
        start = line
        rest = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                end = start + reader.line_num
                if end - line > 1 and _are_rows(lines[line:end], separator, width):
                    break
                yield line, cells
                line = end
            else:
                return
        except csv.Error:
            pass
        yield line, _split_typed_line(f"{path}, line {line + 1}", lines[line], separator, width)
        line += 1


def _are_rows(lines: list[str], separator: str, width: int) -> bool:
    """Whether two stray quotes in a file without quoting have swallowed the rows between them."""
    if separator in "\t|":
        return all(0 < line.count(separator) == width - 1 for line in lines)
    # Commas are common in real cells of several lines, but an image's name on each line is not.
    return all(separator in line and _IMAGE_NAME.search(line) for line in lines)


def _split_typed_line(where: str, line: str, separator: str, width: int) -> list[str]:
    """A line whose quotes break the CSV rules, such as: a.jpg,"Stop" sign at night."""
    if len(line) > MAX_CELL_CHARACTERS:
        raise FedTasteError(f"{where}: a cell has more than {MAX_CELL_CHARACTERS:,} characters.")
    if line.count('"') % 2 and separator in ",;":
        raise FedTasteError(
            f'{where}: a quote (") is not closed. Close it, and write a quote in a text as "".'
        )
    cells = [cell.strip() for cell in line.split(separator)]
    if len(cells) != width:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return list(map(unquoted, cells))
