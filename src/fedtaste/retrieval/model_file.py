"""model.safetensors of an image-text run: the prompts, the calibration and the backbone's name."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from fedtaste.data.sample import MODALITIES, Modality
from fedtaste.errors import FedTasteError
from fedtaste.structure.calibration import Calibration, Floats

FORMAT_VERSION = 1
_KEY = "fedtaste.retrieval"


@dataclass(frozen=True)
class SavedModel:
    backbone: str
    """open_clip's ``architecture/weights``."""
    digest: str
    """Of the frozen weights that the prompts were trained on."""
    prompts: Mapping[Modality, Floats]
    """[depth, 2, length, width] for each tower."""
    calibration: Calibration | None


def write_model(model: SavedModel) -> bytes:
    """Prompts are kept in half precision. The bank, most of the file, takes a byte a value."""
    tensors: dict[str, NDArray[Any]] = {}
    for modality in MODALITIES:
        tensors[f"{modality}.prompts"] = model.prompts[modality].astype(np.float16)
        if model.calibration:
            means = model.calibration.means[modality]
            scales = np.maximum(np.abs(means).max(axis=0), 1e-12) / np.float32(127)
            tensors[f"{modality}.bank"] = np.rint(means / scales).astype(np.int8)
            tensors[f"{modality}.bank_scales"] = scales
            tensors[f"{modality}.potentials"] = model.calibration.potentials[modality]
    facts = {
        "format": FORMAT_VERSION,
        "backbone": model.backbone,
        "digest": model.digest,
        "strength": model.calibration.strength if model.calibration else 0,
    }
    # Several metadata keys would be written in any order, and equal models must be equal files.
    return safetensors.numpy.save(tensors, {_KEY: json.dumps(facts)})


def read_model(contents: bytes, where: str = "The model") -> SavedModel:
    """The model in a file's contents. ``where`` names the file in errors."""
    try:
        tensors = safetensors.numpy.load(contents)
        header = json.loads(contents[8 : 8 + int.from_bytes(contents[:8], "little")])
        facts = json.loads(header["__metadata__"][_KEY])
        if facts["format"] != FORMAT_VERSION:
            raise FedTasteError(
                f"{where} has format {facts['format']!r}, but this release reads format "
                f"{FORMAT_VERSION}. Upgrade FedTaste."
            )
        return _checked({name: t.astype(np.float32) for name, t in tensors.items()}, facts)
    except (SafetensorError, KeyError, TypeError, ValueError):
        raise FedTasteError(
            f"{where} is damaged, or is not the model of an image-text run. Use the "
            "model.safetensors that such a run left."
        ) from None


def _checked(tensors: Mapping[str, Floats], facts: Mapping[str, Any]) -> SavedModel:
    prompts = {m: tensors[f"{m}.prompts"] for m in MODALITIES}
    sound = all(t.size and np.isfinite(t).all() for t in tensors.values())
    sound &= all(p.ndim == 4 and p.shape[1] == 2 for p in prompts.values())
    calibration = None
    if strength := float(facts["strength"]):
        means = {m: tensors[f"{m}.bank"] * tensors[f"{m}.bank_scales"] for m in MODALITIES}
        potentials = {m: tensors[f"{m}.potentials"] for m in MODALITIES}
        size = tensors["image.bank_scales"].shape
        sound &= all(means[m].shape == potentials[m].shape + size for m in MODALITIES)
        sound &= 0 < strength <= 1 and means["image"].ndim == 2
        calibration = Calibration(means, potentials, strength)
    if not sound:
        raise ValueError
    return SavedModel(str(facts["backbone"]), str(facts["digest"]), prompts, calibration)
