"""JSON Lines (Hugging Face's metadata.jsonl too), JSON lists, Karpathy splits and COCO captions."""

import json
import re
from pathlib import Path
from typing import Any

from fedtaste.data.columns import Columns
from fedtaste.data.formats.objects import captions, object_listing, word
from fedtaste.data.images import IMAGE_SUFFIXES
from fedtaste.data.listing import Listing, Record, limit_records
from fedtaste.data.notices import Kind
from fedtaste.data.text_files import clean_label, read_text
from fedtaste.errors import FedTasteError

_DECODER = json.JSONDecoder(strict=False)
_SPACE = re.compile(r"\s*")
_TWO_OBJECT_LINES = re.compile(r'^[{"].*[}"][ \t]*\n\s*^[{"]', re.MULTILINE)


def read_json(path: Path, columns: Columns) -> list[Listing]:
    """The content tells the kinds apart, since .json and .jsonl are often mixed up."""
    text = read_text(path)
    try:
        document, end = _DECODER.raw_decode(text, _after_space(text, 0))
    except (ValueError, RecursionError) as error:
        if path.suffix.lower() == ".json" and not _TWO_OBJECT_LINES.search(text[:100_000]):
            raise FedTasteError(
                f"{path} is not valid JSON: {_fault(error)}. Correct it."
            ) from error
    else:
        if not text[end:].strip():
            return _read_document(path, document, columns)
    limit_records(path, text.count("\n"))
    return [object_listing(path, "JSON Lines", "line", _values_by_line(text), columns)]


def _after_space(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position


def _fault(error: Exception) -> str:
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)


def _values_by_line(text: str) -> list[tuple[int, Any]]:
    """Each value with the number of its first line; a ValueError stands for a broken one."""
    # A pretty-printer spreads an object over lines, of which only the first starts with "{".
    spread = text.lstrip().startswith("{\n")
    values: list[tuple[int, Any]] = []
    number = 1
    for piece in re.split(r"\n(?=\{)", text) if spread else text.split("\n"):
        if (source := piece.strip().removesuffix(",")) and not source.startswith("//"):
            try:
                values.append((number, _DECODER.decode(source)))
            except (ValueError, RecursionError) as error:
                reason = getattr(error, "msg", None) or _fault(error)
                values.append((number, ValueError(f"it is not valid JSON ({reason})")))
        number += piece.count("\n") + 1
    return values


def _read_document(path: Path, document: Any, columns: Columns) -> list[Listing]:
    if isinstance(document, dict):
        images, annotations = document.get("images"), document.get("annotations")
        if _are_objects(images) and _are_objects(annotations):
            return _read_coco(path, document["images"], document["annotations"])
        if _are_objects(images) and any("sentences" in image for image in document["images"]):
            return [_read_karpathy(path, document["images"], columns)]
        tables = [value for value in document.values() if _are_objects(value)]
        if document and all(key.lower().endswith(IMAGE_SUFFIXES) for key in document):
            document = [{"image": key, "caption": value} for key, value in document.items()]
        elif len(tables) == 1:
            document = tables[0]
    entries = document if isinstance(document, list) else [document]
    limit_records(path, len(entries))
    return [object_listing(path, "JSON", "entry", list(enumerate(entries, 1)), columns)]


def _are_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)


def _read_karpathy(path: Path, images: list[dict[str, Any]], columns: Columns) -> Listing:
    for entry in images:
        if isinstance(entry.get("filename"), str):
            folder, name = entry.pop("filepath", None), entry.pop("filename").strip()
            entry["image"] = f"{str(folder).strip()}/{name}" if folder else name
    return object_listing(path, "Karpathy JSON", "image", list(enumerate(images, 1)), columns)


def _read_coco(
    path: Path, images: list[dict[str, Any]], annotations: list[dict[str, Any]]
) -> list[Listing]:
    if not any("caption" in annotation for annotation in annotations):
        raise FedTasteError(f"{path} has COCO annotations but no captions. Use captions_*.json.")

    def identity(value: object) -> str | None:
        return clean_label(str(value))  # 7, 7.0 and "7" are one id

    names = {identity(image.get("id")): str(image.get("file_name", "")).strip() for image in images}
    described = Listing(path, "COCO captions", "annotation", [])
    for number, annotation in enumerate(annotations, 1):
        try:
            image_id = word(annotation.get("image_id"))
            if not (name := names.get(identity(image_id)) if image_id else None):
                raise TypeError(f"no entry of images has the id {image_id!r} and a file_name")
            described.records.append(Record(number, name, captions([annotation.get("caption")])))
        except TypeError as error:
            described.notices.append(described.notice(Kind.BAD_RECORD, number, str(error)))
    used = {record.image for record in described.records}
    bare = [
        Record(number, name, ("",))
        for number, image in enumerate(images, 1)
        if (name := str(image.get("file_name", "")).strip()) not in used
    ]
    return [described, Listing(path, described.format, "image", bare)]
