import numpy as np
import platformdirs
import pytest
from PIL import Image


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    cache = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: cache)
    return cache


@pytest.fixture
def put(tmp_path):
    """Write a text, bytes or (given neither) a picture of its own under tmp_path."""
    random = np.random.default_rng(0)

    def put(name, contents=None):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if contents is None:
            Image.fromarray(random.integers(0, 256, (48, 64, 3), dtype=np.uint8)).save(path)
        else:
            path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    return put


@pytest.fixture
def read(tmp_path):
    """The samples under tmp_path as plain tuples, with image paths relative to it."""
    from fedtaste.data.reading import Columns, read_dataset

    def read(name=".", **columns):
        samples = read_dataset(tmp_path / name, Columns(**columns)).samples
        prefix = f"{tmp_path}/"
        return [
            (image.removeprefix(prefix) if isinstance(image, str) else image, *rest)
            for image, *rest in samples
        ]

    return read
