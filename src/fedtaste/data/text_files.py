"""Text files: decoding them, and the one spelling of the texts, labels and splits in them."""

import re
import unicodedata
from functools import lru_cache
from pathlib import Path

from fedtaste.data.sample import Split
from fedtaste.errors import FedTasteError

MAX_FILE_BYTES = 2_000_000_000

_SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("validation", "validate", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# What data frames, databases and spreadsheets write in place of a value.
_NO_VALUE = frozenset(
    ("nan", "null", "n/a", "<na>", "#n/a", "#name?", "#value!", "#ref!", "#div/0!", "#num!")
)
# Terminal colours, control characters, zero-width spaces and halves of surrogate pairs.
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff\ud800-\udfff]")
_DECIMAL = re.compile(r"-?\d{1,9}(\.0+|(\.\d+)?e\+\d\d?|\.\d+e\d)")


def read_text(path: Path) -> str:
    """A UTF-8 file's text, with "\\n" for line ends and each accented letter as one character."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise FedTasteError(
                f"{path} is larger than {MAX_FILE_BYTES // 10**9} GB. Split it into smaller files."
            )
        text = unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FedTasteError(
            f"{path}, line {line}: the file's encoding is not UTF-8. "
            'Save it again as UTF-8 (in Excel, as "CSV UTF-8").'
        ) from error
    except OSError as error:
        raise FedTasteError(f"Cannot read {path}: {error.strerror}.") from error
    if text.startswith("```"):  # copied with its Markdown fence; lines keep their numbers
        return "\n" + text.partition("\n")[2].rstrip().removesuffix("```")
    return text


def clean_text(text: str) -> str:
    """The text on one line with single spaces; empty if it only marks a missing value."""
    if not text.isprintable():
        text = " ".join(_INVISIBLE.sub("", text).split())
    elif "  " in text:
        text = " ".join(text.split())
    text = unicodedata.normalize("NFC", text.strip())
    return "" if len(text) < 8 and text.lower() in _NO_VALUE else text


@lru_cache(maxsize=65_536)
def clean_label(label: str) -> str | None:
    """The spelling by which sites match a label. Spreadsheets turn the label 3 into 3.0."""
    label = clean_text(unicodedata.normalize("NFKC", label).casefold())
    if _DECIMAL.fullmatch(label) and float(label).is_integer():
        return str(int(float(label)))
    return label or None


def split_named(word: str) -> Split | None:
    """The split that a word such as "Val" or "train2017" stands for, if any."""
    return _SPLITS.get((clean_label(word) or "").rstrip("0123456789."))


def split_in_name(name: str) -> Split | None:
    """The split in a file name such as "captions_val2017.json" or "Flickr_8k.devImages.txt"."""
    splits = {split_named(word) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)} - {None}
    return splits.pop() if len(splits) == 1 else None
