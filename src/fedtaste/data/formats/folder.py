"""Folders without a manifest: subfolders are labels and splits, and .txt files are captions."""

import os
import re
from collections import defaultdict
from pathlib import Path

from fedtaste.data.formats.lines import numbered_lines, refuse_columns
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
    captions = _caption_files(images, texts, folders) if texts else {}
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


def _caption_files(
    images: list[str], texts: list[str], folders: dict[str, tuple[str, ...]]
) -> dict[str, str]:
    """Each image's photo.jpg.txt or photo.txt: beside it, or in the same place under captions/."""
    by_place: dict[tuple[object, str], str] = {}
    for file in texts:
        folder, name = os.path.split(file)
        stem = folded(name).rpartition(".")[0]
        by_place[folder, stem] = by_place[folders[folder], stem] = file

    def caption(place: object, image: str) -> str | None:
        name = folded(os.path.basename(image))
        return by_place.get((place, name)) or by_place.get((place, name.rpartition(".")[0]))

    beside = {image: caption(os.path.dirname(image), image) for image in images}
    taken, found = set(beside.values()), {}
    for image in images:
        parallel = caption(folders[os.path.dirname(image)], image)
        if own := beside[image] or (None if parallel in taken else parallel):
            found[image] = own
    return found


def _lines(file: str, listing: Listing) -> list[tuple[int, str]]:
    try:
        lines = numbered_lines(Path(file))
        refuse_columns(Path(file), lines)
    except FedTasteError as error:
        detail = str(error).removeprefix(file).lstrip(", ")
        listing.notices.append(Notice(Kind.BAD_RECORD, file, None, detail))
        return []
    return lines


def _telling_parts(root: Path, folder: str) -> tuple[str, ...]:
    parts = map(folded, Path(folder).relative_to(root).parts)
    return tuple(part for part in parts if not _NOT_A_LABEL.fullmatch(part))


def _labels_and_splits(
    folders: dict[str, tuple[str, ...]], labelled: bool
) -> dict[str, tuple[str, str]]:
    """A folder's label is its first name that is no split and does not just wrap all the others."""
    classes = _classes_named_like_splits(set(folders.values()))
    names, splits = {}, {}
    for key, parts in folders.items():
        words = parts[:-1] if parts in classes else parts
        names[key] = [*(word for word in words if not split_named(word)), *parts[len(words) :]]
        splits[key] = next(filter(split_named, words), "")
    # Files at the top, such as notes, have no say in what wraps the rest.
    while (deep := [p for p in names.values() if p]) and min(map(len, deep)) > 1:
        if len({parts[0] for parts in deep}) > 1:
            break
        names = {key: parts[1:] for key, parts in names.items()}
    return {key: (next(iter(names[key]), "") * labelled, splits[key]) for key in folders}


def _classes_named_like_splits(places: set[tuple[str, ...]]) -> set[tuple[str, ...]]:
    """train/ beside bus/ and valid/ beside invalid/ are classes; beside test/ they are splits."""
    inside: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    for parts in places:
        for depth, name in enumerate(parts):
            inside[parts[:depth]].add(name)
    return {
        parts
        for parts in places
        if parts[-1:] in (("train",), ("valid",)) and parts not in inside
        if (others := inside[parts[:-1]] - {parts[-1]}) and not any(map(split_named, others))
    }
