"""The data of the demo: the handwritten digits that scikit-learn ships."""

import numpy as np

from fedtaste.data.images import png_bytes
from fedtaste.data.partition import hold_out
from fedtaste.data.sample import Sample

_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
# Every image has all of its digit's captions: nothing in an image could tell a choice among them.
_CAPTIONS = (
    "a handwritten {name}",
    "the digit {digit}, written by hand",
    "a blurry scan of the number {name}",
    "a small grey picture of a {digit}",
    "someone wrote the numeral {name} in dark ink",
)


def demo_samples() -> list[Sample]:
    """1,797 images of 8 × 8 pixels, with labels, splits and captions made from the labels."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    ink_on_paper = np.rint(255 - digits.images * (255 / 16)).astype(np.uint8)
    samples = [
        Sample(
            png_bytes(pixels),
            tuple(caption.format(name=_NAMES[digit], digit=digit) for caption in _CAPTIONS),
            _NAMES[digit],
        )
        for pixels, digit in zip(ink_on_paper, digits.target, strict=True)
    ]
    return [sample for split in hold_out(samples, seed=0) for sample in split]
