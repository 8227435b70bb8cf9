"""Folders without a manifest: subfolders are labels and splits, and .txt files are captions."""

import os
import re
from pathlib import Path

from fedtaste.data.formats.lines import numbered_lines
from fedtaste.data.images import IMAGE_SUFFIXES
from fedtaste.data.listing import Listing, Record
from fedtaste.data.locating import files_under, folded
from fedtaste.data.notices import Kind, Notice
from fedtaste.data.text_files import split_named
from fedtaste.errors import FedTasteError

# Pictures that cannot be decoded here count as skipped, not as stray files.
_PICTURES = (*IMAGE_SUFFIXES, ".heic", ".heif", ".dcm", ".svg", ".psd", ".dng", ".cr2", ".nef")
_NOT_A_LABEL = re.compile(r"images?|imgs?|photos|pictures|captions|texts|data|dataset|files")
_ABOUT_THE_DATA = re.compile(r"(readme|licen[sc]e|copying)(\.\w+)?|thumbs\.db|desktop\.ini")


def is_about_the_data(name: str) -> bool:
    return name.startswith((".", "~$")) or bool(_ABOUT_THE_DATA.fullmatch(name.lower()))


def is_picture(name: str) -> bool:
    return name.lower().endswith(_PICTURES)


def read_tree(root: Path, labelled: bool) -> list[Listing]:
    """Every image and text below the folder."""
    images: list[str] = []
    texts: list[str] = []
    listing = Listing(root, "a folder of files", "file", [])
    for file in files_under(str(root)):
        name = os.path.basename(file).lower()
        if is_picture(name):
            images.append(file)
        elif is_about_the_data(name):
            continue
        elif name.endswith((".txt", ".caption")) and os.path.isfile(file):
            texts.append(file)
        else:
            listing.notices.append(Notice(Kind.IGNORED_FILE, file))
    folders = {
        folder: _telling_parts(root, folder) for folder in set(map(os.path.dirname, images + texts))
    }
    meaning = _labels_and_splits(folders, labelled)

    def keys(file: str) -> tuple[object, object]:
        """A caption lies beside its image, or in the same place under captions/."""
        folder, name = os.path.split(file)
        stem = folded(name).rpartition(".")[0]
        stem = stem.rpartition(".")[0] if stem.endswith(_PICTURES) else stem
        return (folder, stem), (folders[folder], stem)

    captions: dict[str, str] = {}
    if texts:
        by_key = {key: file for file in texts for key in keys(file)}
        taken = {by_key.get(keys(file)[0]) for file in images}
        for file in images:
            beside, parallel = map(by_key.get, keys(file))
            if caption := beside or (None if parallel in taken else parallel):
                captions[file] = caption
    for file in images:
        lines = _lines(captions[file], listing) if file in captions else []
        found = tuple(line for _, line in lines) or ("",) * bool(captions)
        listing.records.append(Record(file, file, found, *meaning[os.path.dirname(file)]))

    listings = [listing]
    for file in sorted(set(texts) - set(captions.values())):
        # Among images without captions, a text file is notes or a list of names.
        lines = [] if images and not captions else _lines(file, listing)
        if not lines or is_picture(lines[0][1]):
            listing.notices.append(Notice(Kind.IGNORED_FILE, file))
            continue
        label, split = meaning[os.path.dirname(file)]
        item = file if images else ""  # among captions, a file is one item
        records = [Record(number, "", (line,), label, split, item) for number, line in lines]
        listings.append(Listing(Path(file), listing.format, "line", records))
    return listings


def _lines(file: str, listing: Listing) -> list[tuple[int, str]]:
    try:
        return numbered_lines(Path(file))
    except FedTasteError as error:
        listing.notices.append(Notice(Kind.BAD_RECORD, file, None, str(error).removeprefix(file)))
        return []


def _telling_parts(root: Path, folder: str) -> tuple[str, ...]:
    parts = map(folded, Path(folder).relative_to(root).parts)
    return tuple(part for part in parts if not _NOT_A_LABEL.fullmatch(part))


def _labels_and_splits(
    folders: dict[str, tuple[str, ...]], labelled: bool
) -> dict[str, tuple[str, str]]:
    """A folder's label is its first name that is no split and does not just wrap all the others."""
    names = {key: [p for p in parts if not split_named(p)] for key, parts in folders.items()}
    # Files at the top, such as notes, have no say in what wraps the rest.
    while (deep := [p for p in names.values() if p]) and min(map(len, deep)) > 1:
        if len({parts[0] for parts in deep}) > 1:
            break
        names = {key: parts[1:] for key, parts in names.items()}
    return {
        key: (next(iter(names[key]), "") * labelled, next(filter(split_named, parts), ""))
        for key, parts in folders.items()
    }
