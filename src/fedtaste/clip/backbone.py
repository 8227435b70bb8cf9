"""The frozen CLIP model, loaded once and shared by all of a process's nodes."""

import re
import threading
from functools import cache
from pathlib import Path
from typing import Literal

import torch

from fedtaste.clip.checkpoint import Checkpoint, read_checkpoint
from fedtaste.clip.linear import Arithmetic, has_native_bfloat16
from fedtaste.clip.towers import ImageTower, TextTower, Tower
from fedtaste.data.sample import Modality
from fedtaste.errors import FedTasteError
from fedtaste.settings import Settings

DEFAULT_BACKBONE: str = Settings.model_fields["backbone"].default
Precision = Literal["auto", "bfloat16", "float32"]

_loading = threading.Lock()


class Backbone:
    def __init__(self, name: str, checkpoint: Checkpoint, arithmetic: Arithmetic) -> None:
        self.name = name
        self.digest = checkpoint.digest
        """Equal wherever the weights are equal, whatever the device or precision."""
        self.embedding_size: int = checkpoint.config["embed_dim"]
        self.device = arithmetic.device
        self.towers: dict[Modality, Tower] = {
            "image": ImageTower(checkpoint, arithmetic),
            "text": TextTower(checkpoint, arithmetic),
        }


def load_backbone(
    name: str = DEFAULT_BACKBONE,
    weights: Path | None = None,
    device: str | torch.device = "auto",
    precision: Precision = "auto",
) -> Backbone:
    """The open_clip model ``ARCHITECTURE/TAG``, downloaded unless `weights` names its file.

    `precision` is that of the matrix products: by default bfloat16 where the hardware has it, and
    otherwise float32, with gradients in 8 bits.
    """
    where = choose_device(str(device))
    if where.type == "cuda":  # cuDNN would plan anew for each length and number of captions.
        torch.backends.cuda.enable_cudnn_sdp(False)
    if free := precision == "auto":
        precision = "bfloat16" if has_native_bfloat16(where) else "float32"
    file = None if weights is None else Path(weights).expanduser().absolute()
    changed = file.stat().st_mtime_ns if file and file.is_file() else None
    with _loading, torch.inference_mode(False):
        return _load(name, file, changed, Arithmetic(where, getattr(torch, precision), free))


@cache
def _load(name: str, file: Path | None, changed: int | None, arithmetic: Arithmetic) -> Backbone:
    """`changed` is only a key: a file that has been replaced is read again."""
    return Backbone(name, read_checkpoint(name, file), arithmetic)


def choose_device(name: str) -> torch.device:
    """The device called auto, cpu, cuda or cuda:N."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise FedTasteError(f"There is no device {name!r}. Choose auto, cpu, cuda or cuda:N.")
    index, count = int(match[1] or 0), torch.cuda.device_count()
    if index >= count:
        raise FedTasteError(
            f"The device {name} is not available: PyTorch sees {count} CUDA devices here. "
            "Use --device cpu, or check the driver."
        )
    return torch.device("cuda", index)
