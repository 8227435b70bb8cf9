"""From a path to checked samples: the one way in for images and texts."""

import gc
import math
import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fedtaste.data.columns import USUAL_COLUMNS, Columns
from fedtaste.data.dataset import Dataset
from fedtaste.data.formats.folder import is_picture
from fedtaste.data.inspection import inspect_images
from fedtaste.data.listing import Listing, Record
from fedtaste.data.locating import MAX_SEARCH_DEPTH, ImageLocator, NotFound, files_under
from fedtaste.data.notices import Kind, Notice, notice_lines
from fedtaste.data.recognition import read_listings
from fedtaste.data.sample import ImageSource, Sample, Split
from fedtaste.data.text_files import clean_label, clean_text, split_named
from fedtaste.data.tokens import is_cut
from fedtaste.errors import FedTasteError

__all__ = ["Columns", "Dataset", "read_dataset"]

_HELD_OUT_ORDER = (None, "train", "validation", "test")


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Records form no cycles, yet the collector's passes over them took a third of a large read."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


@_collector_paused()
def read_dataset(
    path: Path,
    columns: Columns = USUAL_COLUMNS,
    *,
    cache_dir: Path | None = None,
    decode_seconds: float = math.inf,
) -> Dataset:
    """Read a file or folder in any supported format. Rows of one image become one sample.

    Every image of the result is known to decode, unless `decode_seconds` runs out first. Which
    images have been decoded before is kept in `cache_dir`, the user's cache folder by default.
    """
    path = Path(path).expanduser()
    try:
        listings = read_listings(path, columns)
        located = _locate_images(listings)
    except OSError as error:
        raise FedTasteError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    images = dict.fromkeys(
        image
        for listing in listings
        for image in located[listing.path].values()
        if not isinstance(image, NotFound)
    )
    inspection = inspect_images(path, list(images), cache_dir, decode_seconds)

    gathering = _Gathering(inspection.broken, has_images=bool(images))
    for listing in listings:
        gathering.add(listing, located[listing.path])
    samples, notices = gathering.finish()
    total = sum(len(each.records) + sum(n.kind.skips for n in each.notices) for each in listings)
    _refuse_if_mostly_unusable(path, samples, notices, total)
    if path.is_dir() and listings[0].path != path:
        # Someone may have taken a row out on purpose, so its image is reported but not used.
        files = filter(is_picture, files_under(os.path.abspath(path), MAX_SEARCH_DEPTH))
        notices += [Notice(Kind.UNLISTED_IMAGE, file) for file in files if file not in images]
    formats = list(dict.fromkeys(listing.format for listing in listings))
    return Dataset(path, samples, notices, formats, inspection.undecoded)


_Located = dict[ImageSource, ImageSource | NotFound]


def _locate_images(listings: list[Listing]) -> dict[Path, _Located]:
    """For each file, where each image that it names is."""
    located: dict[Path, _Located] = {}
    for listing in listings:
        images = {record.image: record.image for record in listing.records if record.image}
        located.setdefault(listing.path, {}).update(images)
    for path, found in located.items():
        names = [name for name in found if isinstance(name, str)]
        if names:
            locate = os.path.abspath if path.is_dir() else ImageLocator(path, names).locate
            for name in names:
                try:
                    found[name] = locate(name)
                except NotFound as reason:
                    found[name] = NotFound(str(reason))  # a fresh one holds no traceback
    return located


class _Gathering:
    """Joins records into samples, and notes each record that cannot be used as it stands."""

    def __init__(self, broken: dict[ImageSource, str], has_images: bool) -> None:
        self._broken = broken
        self._has_images = has_images
        self._notices: list[Notice] = []
        self._samples: list[Sample] = []
        self._positions: dict[Hashable, int] = {}
        self._more_texts: dict[int, list[str]] = {}
        self._uncaptioned: list[tuple[int, Listing, Record]] = []
        self._unlabelled: list[tuple[int, Listing, int | str]] = []

    def add(self, listing: Listing, located: _Located) -> None:
        self._notices += listing.notices
        words = {record.split for record in listing.records}
        words_meant = {word: clean_text(word) or listing.default_split for word in words}
        splits = {word: (split_named(meant), meant) for word, meant in words_meant.items()}
        for record in listing.records:
            image = located[record.image] if record.image else None
            texts = tuple(filter(None, map(clean_text, record.texts)))
            split, word = splits[record.split]
            if isinstance(image, NotFound):
                self._note(listing, Kind.MISSING_IMAGE, record, str(image))
            elif image in self._broken:
                detail = self._broken[image]
                if isinstance(record.image, str) and record.image != record.place:
                    detail = f"{record.image}: {detail}"
                self._note(listing, Kind.BROKEN_IMAGE, record, detail)
            elif word and not split:
                detail = f"the split {word[:40]!r} is none of train, validation and test"
                self._note(listing, Kind.BAD_RECORD, record, detail)
            elif image is None and not texts:
                self._note(
                    listing, Kind.EMPTY_CAPTION if record.texts else Kind.MISSING_IMAGE, record
                )
            else:
                self._keep(listing, record, Sample(image, texts, clean_label(record.label), split))

    def _keep(self, listing: Listing, record: Record, sample: Sample) -> None:
        key = sample.image or (record.item and (listing.path, record.item.strip()))
        position = len(self._samples)
        # Embedded images repeat to take more captions; without any, each row is a sample.
        if key and (record.texts or not isinstance(key, bytes)):
            position = self._positions.setdefault(key, position)
        if position == len(self._samples):
            self._samples.append(sample)
            if sample.label is None:
                self._unlabelled.append((position, listing, record.place))
        else:
            self._more_texts.setdefault(position, []).extend(sample.texts)
            first = self._samples[position]
            if sample.label != first.label or sample.split != first.split:
                self._samples[position] = self._reconcile(listing, record, first, sample)
        for text in sample.texts:
            if is_cut(text):
                self._note(listing, Kind.CUT_TEXT, record, text[:40] + "...")
        if record.texts and not sample.texts:
            self._uncaptioned.append((position, listing, record))
        elif sample.image is None and self._has_images:
            self._note(listing, Kind.NO_IMAGE, record)

    def _reconcile(self, listing: Listing, record: Record, first: Sample, later: Sample) -> Sample:
        """The first label stands. So does the most held-out split, lest test data be trained on."""
        split: Split | None = max(first.split, later.split, key=_HELD_OUT_ORDER.index)
        if first.label and later.label and first.label != later.label:
            detail = f"the label {first.label!r} is used, not {later.label!r}"
            self._note(listing, Kind.CONFLICT, record, detail)
        if first.split and later.split and first.split != later.split:
            detail = f"it is in {first.split} and in {later.split}, and is used in {split} only"
            self._note(listing, Kind.CONFLICT, record, detail)
        return first._replace(label=first.label or later.label, split=split)

    def _note(self, listing: Listing, kind: Kind, record: Record, detail: str = "") -> None:
        self._notices.append(listing.notice(kind, record.place, detail))

    def finish(self) -> tuple[list[Sample], list[Notice]]:
        samples = self._samples
        for position, more in self._more_texts.items():
            image, texts, label, split = samples[position]
            samples[position] = Sample(image, (*texts, *more), label, split)
        for position, listing, record in self._uncaptioned:
            kind = Kind.EMPTY_CAPTION if samples[position].texts else Kind.NO_CAPTION
            self._note(listing, kind, record)
        if any(sample.label for sample in samples):
            self._notices += [
                listing.notice(Kind.NO_LABEL, place)
                for position, listing, place in self._unlabelled
                if samples[position].label is None
            ]
        return samples, self._notices


def _refuse_if_mostly_unusable(
    path: Path, samples: list[Sample], notices: list[Notice], total: int
) -> None:
    skipped = [notice for notice in notices if notice.kind.skips]
    if 2 * len(skipped) > total:
        advice = "Correct or remove them, or name the right columns with the --*-column options."
        if any(notice.kind is Kind.MISSING_IMAGE for notice in skipped):
            advice += " Image paths start from the folder that the file is in."
        head = f"Most of {path} cannot be used: {len(skipped):,} of {total:,} records."
        raise FedTasteError("\n".join([head, *notice_lines(skipped, 3), advice]))
    if not samples:
        head = f"{path} holds no images or texts. Check the path, or export the data again."
        raise FedTasteError("\n".join([head, *notice_lines(notices, 3)]))
