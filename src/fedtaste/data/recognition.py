"""Telling from a path which files hold the data, and in which format."""

import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from fedtaste.data.columns import Columns, NoSampleColumns
from fedtaste.data.formats.delimited import CONDITION_NAMES_FILE, read_delimited
from fedtaste.data.formats.folder import is_about_the_data, is_picture, read_tree
from fedtaste.data.formats.json_files import read_json
from fedtaste.data.formats.lines import is_manifest, read_lines
from fedtaste.data.formats.medmnist import read_medmnist
from fedtaste.data.formats.parquet import read_parquet
from fedtaste.data.images import IMAGE_SUFFIXES
from fedtaste.data.listing import Listing
from fedtaste.data.locating import MANIFEST_FOLDER, MAX_SEARCH_DEPTH, files_under, subfolders
from fedtaste.data.notices import Kind, Notice
from fedtaste.data.text_files import split_in_name, split_named
from fedtaste.errors import FedTasteError

_READERS: dict[str, Callable[[Path, Columns], list[Listing]]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), read_delimited),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json),
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    **dict.fromkeys((".txt", ".token"), read_lines),
    ".npz": read_medmnist,
}
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_USUAL_MANIFEST = re.compile(r"(samples|metadata|captions)\.\w+|.*\.token(\.txt)?")
# Files that come with public data sets but do not list their samples.
_NO_MANIFEST = re.compile(
    r"(dataset_infos?|dataset_dict|state|instances_.*|person_keypoints_.*)\.json"
    rf"|.*\.lemma\.token\.txt|{re.escape(CONDITION_NAMES_FILE)}"
)
_MAX_TEXT_MANIFESTS = 20
"""A folder with more text files than this is a collection of texts."""


def read_listings(path: Path, columns: Columns) -> list[Listing]:
    if not path.exists():
        raise FedTasteError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        try:
            listings = _read_manifests(path, columns)
        except NoSampleColumns:
            # Settings or notes beside the images do not stop this being a folder of images.
            if any(columns) or not any(map(is_picture, files_under(str(path)))):
                raise
            listings = []
        if listings and (any(columns) or not _only_describe(path, listings)):
            return listings
        return read_tree(path, labelled=columns.label != "")
    reader = _READERS.get(path.suffix.lower())
    if reader and path.is_file():
        return reader(path, columns)
    if path.suffix.lower() in _WORKBOOKS:
        raise FedTasteError(f'{path} is a workbook. Save its sheet as "CSV UTF-8" and use that.')
    raise FedTasteError(
        f"{path} is not in a known format. "
        f"Give a folder, or a file that ends in {', '.join(_READERS)}."
    )


def _only_describe(folder: Path, listings: list[Listing]) -> bool:
    """Whether these are notes on a folder of images: they name none, and have fewer rows."""
    for listing in listings:
        if not listing.records or any(record.image for record in listing.records):
            return False  # an empty or broken manifest is to be refused, not passed over
    pictures = filter(is_picture, files_under(str(folder), MAX_SEARCH_DEPTH))
    return any(islice(pictures, sum(len(listing.records) for listing in listings), None))


def _read_manifests(folder: Path, columns: Columns) -> list[Listing]:
    """The listings of the folder's manifests; none if its files speak for themselves."""
    children = subfolders(folder)
    found = _manifests_in(folder, columns) or [
        path
        for child in children
        if MANIFEST_FOLDER.search(child.name)
        for path in _manifests_in(child, columns)
    ]
    if found:
        chosen = _choose(folder, found)
        parts = [(split_in_name(path.stem), read_listings(path, columns)) for path in chosen]
        parts[0][1][0].notices += [
            Notice(Kind.IGNORED_FILE, str(p)) for p in found if p not in chosen
        ]
    else:
        # Hugging Face's layout has a manifest in each split's folder.
        splits = [child for child in children if split_named(child.name)]
        if not any(_manifests_in(child, columns) for child in splits):
            return []
        parts = [(split_named(child.name), read_listings(child, columns)) for child in splits]
    # A lone test file is all the data that the user has, so its name holds nothing out.
    if {split for split, _ in parts} not in ({"validation"}, {"test"}):
        for split, listings in parts:
            for listing in listings:
                listing.default_split = split or ""
    return [listing for _, listings in parts for listing in listings]


def _manifests_in(folder: Path, columns: Columns) -> list[Path]:
    names = sorted(path.name for path in folder.iterdir() if not is_about_the_data(path.name))
    # A file named after an image describes that image alone.
    images = {n.lower().rpartition(".")[0] for n in names if n.lower().endswith(IMAGE_SUFFIXES)}
    files = [
        folder / name
        for name in names
        if name.lower().endswith(tuple(_READERS)) and not _NO_MANIFEST.fullmatch(name.lower())
        if name.lower().rpartition(".")[0] not in images and (folder / name).is_file()
    ]
    texts = [path for path in files if path.suffix.lower() == ".txt"]
    if len(texts) > _MAX_TEXT_MANIFESTS:
        texts = []
    return [
        path
        for path in files
        if path.suffix.lower() != ".txt" or (path in texts and is_manifest(path, columns))
    ]


def _choose(folder: Path, found: list[Path]) -> list[Path]:
    """One manifest, or several that are the splits or shards of one table."""

    def series(path: Path) -> tuple[str, ...]:
        words = re.findall(r"[^\W\d_]+", path.name.lower())
        return tuple(word for word in words if not split_named(word))

    shards = all(re.search(r"\d-of-\d|^part-\d", path.name) for path in found)
    splits = {split_in_name(path.stem) for path in found}
    one_for_each_split = None not in splits and len(splits) == len(found)
    if len({path.suffix for path in found}) == 1 and shards:
        return found
    if len(found) == 1 or (one_for_each_split and len(set(map(series, found))) == 1):
        return found
    usual = [path for path in found if _USUAL_MANIFEST.fullmatch(path.name.lower())]
    if len(usual) == 1:
        return usual
    names = ", ".join(str(path.relative_to(folder)) for path in found[:8])
    raise FedTasteError(f"{folder} has several data files: {names}. Give the path of one.")
