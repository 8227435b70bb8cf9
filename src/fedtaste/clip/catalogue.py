"""open_clip's lists of architectures and published weights.

Importing open_clip loads torchvision, timm and torch's compiler, which would take most of a
search's time. The lists need none of them.
"""

import importlib
import json
import sys
from types import ModuleType
from typing import Any

from fedtaste.data.tokens import open_clip_folder

# The package's folder under another name, so that its `__init__` does not run.
_bare = sys.modules["_bare_open_clip"] = ModuleType("_bare_open_clip")
_bare.__path__ = [str(open_clip_folder())]
releases = importlib.import_module("_bare_open_clip.pretrained")


def architecture_named(name: str) -> dict[str, Any] | None:
    """One that open_clip ships, or that was added with its ``add_model_config``.

    The name may come from the aggregator, so it never leads to a hub repository or a folder.
    """
    for file in (open_clip_folder() / "model_configs").glob("*.json"):
        if file.stem == name:
            return dict(json.loads(file.read_bytes()))
    import open_clip

    return open_clip.get_model_config(name) if name in open_clip.list_models() else None
