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
from fedtaste.errors import FedTasteError, Rejected
from fedtaste.retrieval.messages import BANK_BITS, centred
from fedtaste.structure.agreement import Agreement
from fedtaste.structure.calibration import Calibration, Floats
from fedtaste.wire.tensors import Precision, Shape, decode, encode
from fedtaste.wire.v1.tensor_pb2 import Tensor

FORMAT_VERSION = 1
_KEY = "fedtaste.retrieval"
_ANY = range(1, 2**31)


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
    """Values are rounded exactly as on the wire, so this is the model that was scored."""
    tensors: dict[str, NDArray[Any]] = {}
    agreement = model.calibration.agreement if model.calibration else None
    for modality in MODALITIES:
        tensors |= _packed(f"{modality}.prompts", model.prompts[modality])
        if model.calibration and model.calibration.strength:
            tensors[f"{modality}.bank_centre"], offsets = centred(model.calibration.means[modality])
            tensors |= _packed(f"{modality}.bank", offsets, BANK_BITS)
            tensors[f"{modality}.potentials"] = model.calibration.potentials[modality]
        if agreement:
            tensors |= _packed(f"{modality}.label_centre", agreement.centres[modality])
            tensors |= _packed(f"{modality}.label_directions", agreement.directions[modality])
    facts = {
        "format": FORMAT_VERSION,
        "backbone": model.backbone,
        "digest": model.digest,
        "strength": model.calibration and model.calibration.strength,
        "embedding_size": model.calibration and model.calibration.means["image"].shape[1],
        "agreement": agreement and {"threshold": agreement.threshold, "weight": agreement.weight},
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
        return _checked(tensors, facts)
    except (SafetensorError, Rejected, KeyError, TypeError, ValueError):
        raise FedTasteError(
            f"{where} is damaged, or is not the model of an image-text run. Use the "
            "model.safetensors that such a run left."
        ) from None


def _packed(name: str, values: Floats, bits: Precision = 8) -> dict[str, NDArray[Any]]:
    """The parts of the wire's Tensor message."""
    tensor = encode(values, bits)
    return {
        name: np.frombuffer(tensor.data, np.int8),
        f"{name}.shape": np.array(values.shape, np.int32),
        f"{name}.scales": np.frombuffer(tensor.scales, "<f4"),
    }


def _unpacked(
    tensors: Mapping[str, NDArray[Any]], name: str, shape: Shape, bits: Precision = 8
) -> Floats:
    tensor = Tensor(
        shape=tensors[f"{name}.shape"].tolist(),
        encoding=encode([], bits).encoding,
        data=tensors[name].tobytes(),
        scales=tensors[f"{name}.scales"].tobytes(),
    )
    return decode(tensor, shape, name)


def _checked(tensors: Mapping[str, NDArray[Any]], facts: Mapping[str, Any]) -> SavedModel:
    prompts = {m: _unpacked(tensors, f"{m}.prompts", [_ANY, 2, _ANY, _ANY]) for m in MODALITIES}
    calibration = None if facts["strength"] is None else _calibration(tensors, facts)
    return SavedModel(str(facts["backbone"]), str(facts["digest"]), prompts, calibration)


def _calibration(tensors: Mapping[str, NDArray[Any]], facts: Mapping[str, Any]) -> Calibration:
    size, strength, agreement = int(facts["embedding_size"]), _share(facts["strength"]), None
    means = {modality: np.zeros((0, size), np.float32) for modality in MODALITIES}
    potentials = {modality: np.zeros(0, np.float32) for modality in MODALITIES}
    for modality in MODALITIES if strength else ():
        offsets = _unpacked(tensors, f"{modality}.bank", [_ANY, size], BANK_BITS)
        centre, weights = (
            encode(tensors[f"{modality}.{n}"]) for n in ("bank_centre", "potentials")
        )
        means[modality] = offsets + decode(centre, [size], "the centre")
        potentials[modality] = decode(weights, [len(offsets)], "the potentials")
    if figures := facts["agreement"]:
        shape = [len(_unpacked(tensors, "image.label_directions", [_ANY, size])), size]
        agreement = Agreement(
            {m: _unpacked(tensors, f"{m}.label_centre", [size]) for m in MODALITIES},
            {m: _unpacked(tensors, f"{m}.label_directions", shape) for m in MODALITIES},
            _share(figures["threshold"]),
            _share(figures["weight"]),
        )
    return Calibration(means, potentials, strength, agreement)


def _share(value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError
    return float(value)
