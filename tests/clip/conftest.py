import pytest

from fedtaste.clip.backbone import load_backbone
from tiny_clip import make_tiny_clip


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The stock model and its weights file."""
    return make_tiny_clip(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def backbone(tiny):
    return load_backbone("Tiny/local", tiny[1], "cpu")
