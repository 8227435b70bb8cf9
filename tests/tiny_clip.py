"""A CLIP small enough to make at random for a test, and inputs for it."""

import io
import json

import numpy as np
import open_clip
import torch
from PIL import Image
from safetensors.torch import save_file

TEXTS = [
    "a dog",
    "",
    "two girls play on a beach at sunset",
    "a man rides a red bicycle",
    "long " * 100,
    "café ☕ in the rain",
]


def make_tiny_clip(folder, architecture="Tiny", seed=0, vision=(), **config):
    """Register the architecture with open_clip; return the stock model and its weights file."""
    config |= {
        "embed_dim": 32,
        "vision_cfg": {
            "image_size": 32,
            "layers": 4,
            "width": 64,
            "head_width": 16,
            "patch_size": 8,
        }
        | dict(vision),
        "text_cfg": {
            "context_length": 77,
            "vocab_size": 49408,
            "width": 48,
            "heads": 3,
            "layers": 3,
        },
    }
    description = folder / f"{architecture}.json"
    description.write_text(json.dumps(config))
    open_clip.add_model_config(description)
    model = open_clip.CLIP(**config).eval().requires_grad_(False)
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in model.named_parameters():
        is_gain = name.endswith("gamma") or ("ln_" in name and name.endswith("weight"))
        parameter.normal_(float(is_gain), 0.15, generator=generator)
    weights = folder / f"{architecture}-{seed}.safetensors"
    save_file(model.state_dict(), weights)
    return model, weights


def make_images(count, seed=0):
    random = np.random.default_rng(seed)
    files = [io.BytesIO() for _ in range(count)]
    for file in files:
        coarse = Image.fromarray(random.integers(0, 256, (6, 6, 3), np.uint8))
        coarse.resize(tuple(random.integers(30, 90, 2))).save(file, "PNG")
    return [file.getvalue() for file in files]
