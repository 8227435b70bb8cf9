"""Plain text files: a text on each line, or Flickr's "photo.jpg#0<tab>caption" lines."""

import re
from collections.abc import Callable
from pathlib import Path

from fedtaste.data.columns import Columns
from fedtaste.data.formats.delimited import read_delimited
from fedtaste.data.images import IMAGE_SUFFIXES
from fedtaste.data.listing import Listing, Record, limit_records
from fedtaste.data.locating import folded
from fedtaste.data.notices import Kind
from fedtaste.data.table import MAX_ROWS_ABOVE_HEADER, SEPARATORS, column_key, unquoted
from fedtaste.data.text_files import read_text, split_in_name
from fedtaste.errors import FedTasteError

_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
# Flickr8k itself names one image "....jpg.1".
_TOKEN_LINE = re.compile(
    rf'"?([^\t]+?(?:{_SUFFIX})(?:\.\d)?)(?: *#\d+"?(?:[\s,;|]|$)|"? *\t|"?$)\s*(.*)', re.IGNORECASE
)
# A list of one split's images may give a class number after each name.
_LISTED_IMAGE = re.compile(rf'"?(.*?)(?:{_SUFFIX})"?(?:[\s{SEPARATORS}]+\d+)?$', re.IGNORECASE)
_IMAGE_CELL = re.compile(rf'(?:{_SUFFIX})(?:#\d+)?"? *(?:[{SEPARATORS}]|$)', re.IGNORECASE)


def read_lines(path: Path, columns: Columns) -> list[Listing]:
    lines = numbered_lines(path)
    if _has_header(lines, columns):
        return read_delimited(path, columns)
    if _names_images(lines):
        return [_token_listing(path, lines)]
    if _mostly(_IMAGE_CELL.search, lines):  # a table whose header is unusual or missing
        return read_delimited(path, columns)
    refuse_columns(path, lines)
    records = [Record(number, texts=(line,)) for number, line in lines]
    return [Listing(path, "a text on each line", "line", records)]


def is_manifest(path: Path, columns: Columns) -> bool:
    """Whether a text file is a table or pairs images with captions, unlike a list of names."""
    lines = numbered_lines(path)
    return _has_header(lines, columns) or (
        _names_images(lines) and not lines[-1][1].lower().endswith(IMAGE_SUFFIXES)
    )


def numbered_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, without outer spaces."""
    lines = read_text(path).split("\n")
    limit_records(path, len(lines))
    return [(n, line) for n, line in enumerate(map(str.strip, lines), 1) if line]


def refuse_columns(path: Path, lines: list[tuple[int, str]]) -> None:
    """Lines that are to be texts must not be a table without a header, such as label<tab>text."""
    if len(lines) > 1 and _mostly(_has_columns, lines):
        raise FedTasteError(
            f"{path} has tab-separated columns. Name it .tsv and add a first row that names "
            "them, such as text and label."
        )


def _has_columns(text: str) -> bool:
    return "\t" in text and unquoted(text) == text


def _has_header(lines: list[tuple[int, str]], columns: Columns) -> bool:
    expected = set(map(column_key, columns.expected()))
    given = {column_key(name) for name in columns if name}
    before = 0
    for position, (number, line) in enumerate(lines[:MAX_ROWS_ABOVE_HEADER]):
        keys = set(map(column_key, re.split(f"[{SEPARATORS}]", line[:1000])))
        # Further down, and with no gap above, such words are just a text: "sky, photo, image".
        if (position < 2 or number > before + 1) and (len(keys & expected) > 1 or keys & given):
            return True
        before = number
    return False


def _names_images(lines: list[tuple[int, str]]) -> bool:
    return _mostly(_TOKEN_LINE.match, lines)


def _mostly(test: Callable[[str], object], lines: list[tuple[int, str]]) -> bool:
    head = lines[:100]
    return 2 * sum(bool(test(line)) for _, line in head) > len(head)


def _token_listing(path: Path, lines: list[tuple[int, str]]) -> Listing:
    listing = Listing(path, "image names with captions, as in Flickr token files", "line", [])
    splits = _listed_splits(path)
    for number, line in lines:
        match = _TOKEN_LINE.match(line)
        if match and not _has_columns(match[2]):
            image, caption = match.groups()
            split = next(filter(None, map(splits.get, _keys(image))), "") if splits else ""
            texts = (unquoted(caption),) if line.strip('"') != image else ()
            listing.records.append(Record(number, image, texts, split=split))
        else:
            detail = "expected an image name, a tab and a caption"
            detail += ", but a further tab-separated column follows" * bool(match)
            listing.notices.append(listing.notice(Kind.BAD_RECORD, number, detail))
    return listing


def _listed_splits(token_file: Path) -> dict[str, str]:
    """Each image's split, from lists beside the file: Flickr_8k.testImages.txt, val.txt."""
    lists = [
        (split, path)
        for path in token_file.parent.iterdir()
        if path.suffix.lower() == ".txt" and path != token_file and not path.name.startswith(".")
        if (split := split_in_name(path.stem))
    ]
    # An image in two lists is held out: the test lists are read last.
    lists.sort(key=lambda entry: ("train", "validation", "test").index(entry[0]))
    return {
        key: split
        for split, path in lists
        for _, line in numbered_lines(path)
        for key in _keys(line)
    }


def _keys(line: str) -> tuple[str, str]:
    """The path of the image on the line, then its bare name; both without the suffix."""
    match = _LISTED_IMAGE.match(line)
    path = folded(match[1] if match else line).replace("\\", "/")
    return path, path.rpartition("/")[2]
