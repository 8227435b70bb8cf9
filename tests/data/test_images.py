import io

import numpy as np
import pytest
from PIL import Image

from fedtaste.data import images
from fedtaste.data.images import image_bytes, open_image, try_decoding
from fedtaste.errors import FedTasteError

RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("pixels", "format"),
    [
        (RAMP, "PNG"),
        (RAMP.astype(np.uint16) * 257, "PNG"),
        ((RAMP.astype(np.uint16) * 257).astype(">u2"), "TIFF"),
        (np.rint(RAMP * (4095 / 255)).astype(np.uint16), "PNG"),
        (RAMP.astype(np.uint16), "PNG"),
        (RAMP.astype(np.float32) / 255, "TIFF"),
        (RAMP.astype(np.int32) * 8 - 1024, "TIFF"),
    ],
    ids=["grey", "16-bit", "big-endian", "12-bit", "8-in-16", "float", "signed"],
)
def test_every_depth_of_grey_gives_the_same_picture(pixels, format):
    contents = saved(Image.fromarray(pixels), format)
    try_decoding(contents)
    assert np.array_equal(open_image(contents), np.stack([RAMP] * 3, axis=-1))


@pytest.mark.parametrize(("mode", "format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "GIF")])
def test_other_colour_models_keep_their_colour(mode, format):
    contents = saved(Image.new("RGB", (16, 16), (204, 51, 0)).convert(mode), format)
    try_decoding(contents)
    assert open_image(contents).getpixel((8, 8)) == pytest.approx((204, 51, 0), abs=3)


@pytest.mark.parametrize(
    ("mode", "options"), [("RGBA", {}), ("LA", {}), ("P", {"transparency": 0})]
)
def test_transparent_parts_are_white(mode, options):
    assert (
        open_image(saved(Image.new(mode, (4, 4)), "PNG", **options)).getpixel((0, 0)) == (255,) * 3
    )


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WEBP"])
def test_exif_rotation_is_applied_once(format):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    stored = Image.new("RGB", (32, 16))
    stored.paste("white", (0, 0, 16, 16))
    shown = open_image(saved(stored, format, exif=exif))
    assert shown.size == (16, 32)
    assert shown.getpixel((8, 4))[0] > 240 and shown.getpixel((8, 28))[0] < 15


@pytest.mark.parametrize("reader", [open_image, try_decoding])
def test_failures_name_the_file(put, reader, monkeypatch):
    whole = put("whole.jpg")
    faults = {
        put("cut.jpg", whole.read_bytes()[:1200]): "truncated",
        put("page.jpg", "<html>404</html>"): "not an image",
        put("vector.jpg", saved(Image.new("RGB", (4, 4)), "EPS")): "not an image",
        put("sliver.png", saved(Image.new("L", (2000, 1)), "PNG")): "narrower",
        whole.with_name("gone.jpg"): "No such file",
    }
    for path, reason in faults.items():
        with pytest.raises(FedTasteError, match=f"{path.name}: .*{reason}"):
            reader(str(path))
    monkeypatch.setattr(images, "MAX_PIXELS", 3000)
    with pytest.raises(FedTasteError, match="more than 3,000 pixels"):
        reader(str(whole))


def test_image_bytes_are_the_file(put):
    path = put("a.png")
    assert image_bytes(str(path)) == image_bytes(path.read_bytes()) == path.read_bytes()
    with pytest.raises(FedTasteError, match=r"b\.png"):
        image_bytes(str(path.with_name("b.png")))
