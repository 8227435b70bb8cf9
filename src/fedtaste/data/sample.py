"""The one record type that every image-text reader yields."""

from typing import Literal, NamedTuple

Modality = Literal["image", "text"]
MODALITIES: tuple[Modality, ...] = ("image", "text")
Split = Literal["train", "validation", "test"]

ImageSource = str | bytes
"""The path of an image file, or the contents of one."""


class Sample(NamedTuple):
    """One item: an image, the texts that describe it, or both."""

    image: ImageSource | None = None
    texts: tuple[str, ...] = ()
    label: str | None = None
    """Case-folded and without stray spaces, so that sites agree on it."""
    split: Split | None = None
    """None where the data does not say."""
