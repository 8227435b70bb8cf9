"""Image files as cameras, scanners and editors save them, turned into upright 8-bit RGB."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fedtaste.data.sample import ImageSource
from fedtaste.errors import FedTasteError

MAX_PIXELS = 150_000_000
MAX_ASPECT_RATIO = 1_000
"""Resizing scales the short side up, so a sliver of an image would take gigabytes."""

# Pillow knows many more formats, some of which it opens by running another program.
FORMAT_SUFFIXES = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "WEBP": (".webp",),
    "TIFF": (".tif", ".tiff"),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "JPEG2000": (".jp2",),
    "AVIF": (".avif",),
}
IMAGE_SUFFIXES = tuple(suffix for suffixes in FORMAT_SUFFIXES.values() for suffix in suffixes)
_SENSOR_BITS = (8, 10, 12, 14, 16)


class UnreadableImage(FedTasteError):
    """An image that is missing, damaged or past a limit."""

    def __init__(self, source: ImageSource, reason: str) -> None:
        name = source if isinstance(source, str) else f"of {len(source):,} bytes"
        super().__init__(f"Cannot read the image {name}: {reason}. Replace it or leave it out.")
        self.reason = reason


def image_bytes(source: ImageSource) -> bytes:
    """The contents of the image's file, undecoded."""
    if isinstance(source, bytes):
        return source
    try:
        with open(source, "rb") as file:
            return file.read()
    except OSError as error:
        raise UnreadableImage(source, error.strerror or str(error)) from error


def open_image(source: ImageSource) -> Image.Image:
    """The image as a viewer shows it: upright, in RGB, with white behind transparent parts."""
    with _opened(source) as image:
        return _upright_rgb(image)


def try_decoding(source: ImageSource) -> None:
    """Fail wherever `open_image` would, but faster: a JPEG is decoded at an eighth of its size."""
    with _opened(source) as image:
        image.draft(None, (1, 1))
        _upright_rgb(image)


def png_bytes(pixels: np.ndarray) -> bytes:
    """A PNG file of uint8 pixels, shape (height, width) or (height, width, 3)."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def suffix_of(contents: bytes) -> str:
    """The usual ending of a file with these contents."""
    with _opened(contents) as image:
        return FORMAT_SUFFIXES.get(image.format or "", FORMAT_SUFFIXES["JPEG"])[0]  # MPO is JPEG


def _upright_rgb(image: Image.Image) -> Image.Image:
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "F" or image.mode.startswith("I"):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


@contextmanager
def _opened(source: ImageSource) -> Iterator[Image.Image]:
    """The image with only its header read. Any failure to decode it becomes `UnreadableImage`."""
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    Image.init()
    try:
        with Image.open(file, formats=[f for f in FORMAT_SUFFIXES if f in Image.OPEN]) as image:
            width, height = image.size
            if width * height > MAX_PIXELS:
                raise ValueError(f"{width} × {height} is more than {MAX_PIXELS:,} pixels")
            if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
                raise ValueError(f"{width} × {height} is narrower than 1:{MAX_ASPECT_RATIO}")
            yield image
    except UnidentifiedImageError as error:
        raise UnreadableImage(source, "it is not an image in a known format") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImage(source, f"it has more than {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # Pillow's decoders raise all sorts on damaged files.
        raise UnreadableImage(source, getattr(error, "strerror", None) or str(error)) from error


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns most 16-bit images white.

    Scanners keep 10 to 14 bits in 16-bit files, so white is the top of the smallest usual range
    that holds the pixels. Other ranges, such as signed CT values, are stretched.
    """
    pixels = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
    low, high = float(pixels.min()), float(pixels.max())
    whites = [1] * (image.mode == "F") + [2**bits - 1 for bits in _SENSOR_BITS]
    if low >= 0 and high <= whites[-1]:
        low, high = 0, next(white for white in whites if high <= white)
    return Image.fromarray(np.rint((pixels - low) * (255 / (high - low or 1))).astype(np.uint8))
