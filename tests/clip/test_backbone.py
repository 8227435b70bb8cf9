import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import save_file

from fedtaste.clip.backbone import load_backbone
from fedtaste.clip.checkpoint import read_checkpoint
from fedtaste.clip.towers import to_pixels
from fedtaste.errors import FedTasteError


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("hf-hub:someone/model", "built-in"),
        ("local-dir:/somewhere", "built-in"),
        ("RN50/openai", "not one of open_clip's own vision transformers"),
        ("ViT-B-16-SigLIP/webli", "not one of open_clip's own vision transformers"),
        ("ViT-L-14-CLIPA/datacomp1b", "vision_cfg.pool_type"),
        ("xlm-roberta-base-ViT-B-32/laion5b_s13b_b90k", "text_cfg.hf_model_name"),
        ("coca_ViT-B-32/laion2b_s13b_b90k", "multimodal_cfg"),
        ("ViT-B-32", "published tags: openai"),
        ("ViT-B-32/local", "--weights"),
        ("ViT-B-32-quickgelu/laion2b_s34b_b79k", "does not say which weights"),
    ],
)
def test_unusable_names_are_refused_with_the_reason(name, reason):
    with pytest.raises(FedTasteError, match=reason):
        load_backbone(name)


def test_the_gelu_is_never_guessed():
    file = Path(open_clip.download_pretrained(open_clip.get_pretrained_cfg("ViT-B-32", "openai")))
    by_tag = read_checkpoint("ViT-B-32/openai", None)
    assert by_tag.config["quick_gelu"]
    assert by_tag.digest == read_checkpoint("ViT-B-32-quickgelu/local", file).digest
    with pytest.raises(FedTasteError, match="for QuickGELU"):
        read_checkpoint("ViT-B-32", file)
    with pytest.raises(FedTasteError, match="need QuickGELU"):
        read_checkpoint("ViT-B-32/local", file)


def test_the_digest_follows_the_values_alone(tiny, tmp_path):
    model, weights = tiny
    digest = load_backbone("Tiny/local", weights, "cpu", "float32").digest
    assert load_backbone("Tiny/local", weights, "cpu", "bfloat16").digest == digest
    state = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    torch.save({"state_dict": {f"module.{k}": v for k, v in state.items()}}, tmp_path / "a.pt")
    assert load_backbone("Tiny", tmp_path / "a.pt").digest == digest
    state["token_embedding.weight"][31_337, 7] += 0.001
    save_file(state, tmp_path / "b.safetensors")
    assert load_backbone("Tiny", tmp_path / "b.safetensors").digest != digest


def test_threads_share_one_backbone(tiny):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: load_backbone("Tiny", tiny[1]), range(4)))) == 1


def test_bad_weights_files_are_explained(tiny, tmp_path):
    with pytest.raises(FedTasteError, match="no weights file"):
        load_backbone("Tiny", tmp_path / "missing.safetensors")
    (tmp_path / "cut.safetensors").write_bytes(tiny[1].read_bytes()[:100_000])
    with pytest.raises(FedTasteError, match="damaged"):
        load_backbone("Tiny", tmp_path / "cut.safetensors")
    with pytest.raises(FedTasteError, match="does not hold open_clip weights for ViT-S-32"):
        load_backbone("ViT-S-32", tiny[1])
    partial = {k: v for k, v in tiny[0].state_dict().items() if k != "visual.proj"}
    save_file(partial, tmp_path / "partial.safetensors")
    with pytest.raises(FedTasteError, match=r"visual\.proj is missing"):
        load_backbone("Tiny", tmp_path / "partial.safetensors")


@pytest.mark.parametrize("device", ["cuda:99", "gpu"])
def test_missing_devices_are_explained(device):
    with pytest.raises(FedTasteError, match=device):
        load_backbone(device=device)


@given(st.integers(3, 700), st.integers(3, 700), st.sampled_from(["shortest", "squash"]))
def test_pixels_are_open_clips(width, height, resize_mode):
    noise = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    image = Image.fromarray(noise)
    how = {"mean": (0.4, 0.5, 0.6), "std": (0.1, 0.2, 0.3), "interpolation": "bicubic"}
    theirs = open_clip.image_transform(224, is_train=False, resize_mode=resize_mode, **how)
    assert torch.equal(to_pixels(image, 224, resize_mode=resize_mode, **how), theirs(image))


def test_published_weights_embed_without_the_slow_imports():
    program = """
import sys
from fedtaste.clip.backbone import load_backbone
from fedtaste.clip.encoder import Encoder
from fedtaste.clip.model import load
from fedtaste.data.images import np, png_bytes
for modality, item in ("text", "a dog"), ("image", png_bytes(np.zeros((9, 9), np.uint8))):
    Encoder(load_backbone(device="cpu"), modality, 1, None).prepare([item])
print({"open_clip", "torchvision", "torch._dynamo"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
