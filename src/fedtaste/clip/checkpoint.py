"""From a backbone's name to its architecture and checked weights."""

import posixpath
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors.torch
import torch
import xxhash
from torch import Tensor

from fedtaste.clip.catalogue import architecture_named, releases
from fedtaste.errors import FedTasteError

LOCAL = "local"
"""The tag for weights that open_clip does not list: the architecture is exactly as named."""

_QUICK = "-quickgelu"
_UNUSED = re.compile("logit_.*|input_resolution|context_length|vocab_size")
_SIZES = {"layers", "width", "mlp_ratio"}
_PLAIN_OPTIONS = {
    "vision_cfg": _SIZES | {"image_size", "patch_size", "head_width", "ls_init_value"},
    "text_cfg": _SIZES | {"context_length", "vocab_size", "heads"},
}
# A weights file does not say which GELU it was trained with. This is the default backbone's
# file, so it is the one that gets paired with a wrong name.
_OPENAI_B32 = "abc9426fc2397e52a19fbf8372dac5d3"


@dataclass(frozen=True)
class Checkpoint:
    config: dict[str, Any]
    """open_clip's description of the architecture, with the GELU that the weights need."""
    preprocessing: dict[str, Any]
    weights: dict[str, Tensor]
    digest: str
    """Covers every weight and setting that an embedding depends on."""


def read_checkpoint(name: str, file: Path | None) -> Checkpoint:
    """The checkpoint called ``ARCHITECTURE/TAG``, downloaded unless `file` holds its weights."""
    architecture, _, tag = name.partition("/")
    config = _plain_vit(name, architecture)
    release = _release(name, architecture, tag, has_file=file is not None)
    quick = bool(release.get("quick_gelu") if release else config.get("quick_gelu"))
    config["quick_gelu"] = quick
    preprocessing = {
        "mean": tuple(release.get("mean", releases.OPENAI_DATASET_MEAN)),
        "std": tuple(release.get("std", releases.OPENAI_DATASET_STD)),
        "interpolation": release.get("interpolation", "bicubic"),
        "resize_mode": release.get("resize_mode", "shortest"),
    }
    if preprocessing["resize_mode"] not in ("shortest", "squash"):
        raise FedTasteError(f"{name} cannot be the backbone: it pads images. Choose another.")
    published = file is None
    file = file or _download(name, release)
    weights = _read_weights(file)

    contents = xxhash.xxh3_128()
    for key in sorted(weights):
        contents.update(weights[key].float().contiguous().numpy().data)
    family = architecture.removesuffix(_QUICK)
    is_openai = contents.hexdigest() == _OPENAI_B32
    if not published and not (is_openai and family == "ViT-B-32"):
        _check_shapes(file, weights, architecture, config)
    if is_openai and not quick:
        raise FedTasteError(
            f"{file} holds OpenAI's weights, which need QuickGELU, but the backbone is {name}. "
            f"Name it {family}{_QUICK}/openai."
        )
    if not is_openai and (family, tag.lower()) == ("ViT-B-32", "openai"):
        raise FedTasteError(
            f"{file} does not hold the weights of {name}. Name the backbone after the release that "
            f"the file comes from, or {family}/{LOCAL} ({family}{_QUICK}/{LOCAL} if it was "
            "trained with QuickGELU)."
        )
    contents.update(repr((family, quick, preprocessing)).encode())
    return Checkpoint(config, preprocessing, weights, contents.hexdigest())


def _plain_vit(name: str, architecture: str) -> dict[str, Any]:
    if (config := architecture_named(architecture)) is None:
        raise FedTasteError(
            f"The backbone {name!r} is not one of open_clip's built-in architectures. Name one as "
            "ARCHITECTURE/TAG, such as ViT-B-16/laion2b_s34b_b88k; for weights from elsewhere, "
            f"download the file, pass it with --weights and use the tag {LOCAL}."
        )
    unusual = set(config) - {"embed_dim", "quick_gelu", *_PLAIN_OPTIONS}
    for tower, plain in _PLAIN_OPTIONS.items():
        unusual |= {f"{tower}.{option}" for option in set(config.get(tower, {})) - plain}
    if not isinstance(config.get("vision_cfg", {}).get("layers"), int):
        reason = "its image tower is not one of open_clip's own vision transformers"
    elif unusual:
        reason = f"it departs from the standard towers ({', '.join(sorted(unusual))})"
    else:
        return config
    raise FedTasteError(
        f"{architecture} cannot be the backbone: {reason}. Readout prompts need a ViT that pools "
        "its class token and CLIP's causal text tower, as in ViT-B-32, ViT-B-16 or ViT-L-14."
    )


def _release(name: str, architecture: str, tag: str, has_file: bool) -> dict[str, Any]:
    """What open_clip knows of the tagged weights; empty for weights of the user's own."""
    if release := releases.get_pretrained_cfg(architecture, tag):
        return dict(release)
    gelu_is_in_doubt = architecture_named(architecture + _QUICK) is not None
    if has_file and (tag == LOCAL or not (tag or gelu_is_in_doubt)):
        return {}
    tags = ", ".join(releases.list_pretrained_tags_by_model(architecture)) or "none"
    raise FedTasteError(
        f"The backbone {name!r} does not say which weights to use. Name it {architecture}/TAG "
        f"(published tags: {tags}), or pass a file with --weights and name it "
        f"{architecture}/{LOCAL}"
        + (f" ({architecture}{_QUICK}/{LOCAL} for QuickGELU)." if gelu_is_in_doubt else ".")
    )


def _download(name: str, release: dict[str, Any]) -> Path:
    # Asking the hub whether a published file has changed would only delay every start.
    if repository := posixpath.dirname(release.get("hf_hub", "")):
        found = huggingface_hub.try_to_load_from_cache(repository, "open_clip_model.safetensors")
        if isinstance(found, str):
            return Path(found)
    try:
        return Path(releases.download_pretrained(release))
    except Exception as error:
        raise FedTasteError(
            f"Cannot download the weights of {name}: {error}\nWithout internet access, copy "
            f"open_clip_model.safetensors from https://huggingface.co/{repository} and pass it "
            "with --weights."
        ) from error


def _read_weights(file: Path) -> dict[str, Tensor]:
    if not file.is_file():
        raise FedTasteError(f"There is no weights file at {file}. Check the path.")
    try:
        if file.suffix == ".safetensors":
            weights = safetensors.torch.load_file(file)
        else:
            import open_clip

            weights = open_clip.factory.load_state_dict(str(file))  # Never runs code from it.
        named = {key.removeprefix("module."): tensor for key, tensor in weights.items()}
        return {key: tensor.detach() for key, tensor in named.items() if not _UNUSED.fullmatch(key)}
    except Exception as error:
        raise FedTasteError(
            f"Cannot read {file} as open_clip weights: it is damaged, or not a safetensors file "
            "or a plain PyTorch state dict. Copy the model's open_clip_model.safetensors again."
        ) from error


def _check_shapes(
    file: Path, weights: dict[str, Tensor], architecture: str, config: dict[str, Any]
) -> None:
    import open_clip

    found = {key: tuple(tensor.shape) for key, tensor in weights.items()}
    with torch.device("meta"):
        expected = {k: tuple(v.shape) for k, v in open_clip.CLIP(**config).state_dict().items()}
    for key in sorted(expected | found):
        if expected.get(key) != found.get(key) and not _UNUSED.fullmatch(key):
            raise FedTasteError(
                f"{file} does not hold open_clip weights for {architecture}: {key} is "
                f"{found.get(key, 'missing')} and should be {expected.get(key, 'absent')}. "
                "Name the backbone that the file belongs to."
            )
