from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import open_clip
import pytest
import torch
import torch.nn.functional as F

from fedtaste.clip.backbone import load_backbone
from fedtaste.clip.encoder import Encoder
from fedtaste.clip.linear import Arithmetic
from fedtaste.clip.readout import base_keys
from fedtaste.data.images import open_image
from fedtaste.data.reading import read_dataset
from fedtaste.errors import FedTasteError
from fedtaste.scores import retrieval_scores
from fedtaste.spare_cores import lend
from tiny_clip import TEXTS, make_images, make_tiny_clip

ITEMS = {"image": make_images(5), "text": TEXTS}
both_towers = pytest.mark.parametrize("modality", ITEMS)


def stock_embeddings(model, modality, items):
    if modality == "text":
        return F.normalize(model.encode_text(open_clip.tokenize(items)))
    transform = open_clip.image_transform(model.visual.image_size, is_train=False)
    return F.normalize(model.encode_image(torch.stack([transform(open_image(i)) for i in items])))


def reference(model, modality, item, prompts):
    """The definition: one item, on stock modules, with every token's key and value projected."""
    tower = model.visual if modality == "image" else model
    blocks, inputs = list(tower.transformer.resblocks)[-len(prompts) :], []
    hooks = [b.ln_1.register_forward_hook(lambda _, x, y: inputs.append(x[0][0])) for b in blocks]
    stock_embeddings(model, modality, [item])
    for hook in hooks:
        hook.remove()
    pooled = 0 if modality == "image" else int(open_clip.tokenize([item]).argmax())
    others = slice(1, None) if modality == "image" else slice(0, pooled)
    bases = base_keys(len(prompts), *prompts.shape[2:], prompts.device)

    x = inputs[0][pooled]
    for block, frozen, base, (offsets, values) in zip(blocks, inputs, bases, prompts, strict=True):
        tokens = block.ln_1(torch.cat([x[None], frozen[others]]))
        q, k, v = F.linear(tokens, block.attn.in_proj_weight, block.attn.in_proj_bias).chunk(3, 1)
        heads = []
        for head in torch.arange(len(x)).chunk(block.attn.num_heads):
            query = q[0, head] / len(head) ** 0.5
            heads.append(
                (k[:, head] @ query).softmax(0) @ v[:, head]
                + ((base + offsets)[:, head] @ query).softmax(0) @ values[:, head]
            )
        x = x + block.ls_1(block.attn.out_proj(torch.cat(heads)))
        x = x + block.ls_2(block.mlp(block.ln_2(x)))
    if modality == "image":
        return F.normalize(tower.ln_post(x) @ tower.proj, dim=0)
    return F.normalize(model.ln_final(x) @ model.text_projection, dim=0)


def random_prompts(backbone, modality, depth):
    shape = (depth, 2, 5, backbone.towers[modality].width)
    return (0.5 * torch.randn(shape, generator=torch.Generator().manual_seed(0))).requires_grad_()


def assert_matches_reference(model, backbone, modality, depth, tolerance):
    items, prompts = ITEMS[modality], random_prompts(backbone, modality, depth)
    activations = Encoder(backbone, modality, depth, None).prepare(items)
    ours = activations.embed(range(len(items)), prompts).cpu()
    expected = torch.stack([reference(model, modality, item, prompts) for item in items])
    assert (ours - expected).norm(dim=1).max() < tolerance
    assert (ours - activations.frozen.cpu()).norm(dim=1).min() > 0.05
    direction = torch.randn(ours.shape, generator=torch.Generator().manual_seed(1))
    got, wanted = (torch.autograd.grad(e, prompts, direction)[0] for e in (ours, expected))
    assert ((got - wanted).norm(dim=(2, 3)) < 3 * tolerance * wanted.norm(dim=(2, 3))).all()


@both_towers
@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("bfloat16", 3e-2)])
def test_outputs_and_gradients_match_the_reference(tiny, modality, depth, precision, tolerance):
    backbone = load_backbone("Tiny/local", tiny[1], "cpu", precision)
    assert_matches_reference(tiny[0], backbone, modality, depth, tolerance)


@both_towers
def test_quick_gelu_and_layer_scale_without_onednn(tmp_path, monkeypatch, modality):
    monkeypatch.setattr(Arithmetic, "packs_weights", False)
    model, weights = make_tiny_clip(tmp_path, "Odd", vision={"ls_init_value": 1}, quick_gelu=True)
    backbone = load_backbone("Odd", weights, "cpu", "float32")
    assert_matches_reference(model, backbone, modality, 3, 1e-3)


@both_towers
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_matches_the_reference_and_never_waits(tiny, modality):
    backbone = load_backbone("Tiny/local", tiny[1], "cuda")
    assert_matches_reference(tiny[0], backbone, modality, 3, 3e-2)
    activations = Encoder(backbone, modality, 3, None).prepare(ITEMS[modality])
    prompts = random_prompts(backbone, modality, 3).detach().cuda().requires_grad_()
    torch.cuda.set_sync_debug_mode("error")
    try:
        activations.embed([3, 0, 2], prompts).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.fixture(scope="module")
def openai():
    return open_clip.create_model("ViT-B-32-quickgelu", "openai").eval().requires_grad_(False)


@both_towers
def test_zero_prompts_reproduce_real_open_clip(openai, modality):
    backbone, items = load_backbone(device="cpu"), ITEMS[modality]
    activations = Encoder(backbone, modality, 4, None).prepare(items)
    zeros = torch.zeros(4, 2, 10, backbone.towers[modality].width)
    expected = stock_embeddings(openai, modality, items)
    for ours in (activations.frozen, activations.embed(range(len(items)), zeros)):
        assert (ours * expected).sum(1).min() > 0.9998
    assert torch.equal(activations.embed_all(zeros), activations.frozen)


def test_flickr8k_zero_shot_is_the_published_score(public_data):
    test = [s for s in read_dataset(public_data / "flickr8k").samples if s.split == "test"]
    images, texts = [s.image for s in test], [text for s in test for text in s.texts]
    embeddings = (
        Encoder(load_backbone(), modality, 1, None).prepare(items).frozen.cpu().numpy()
        for modality, items in (("image", images), ("text", texts))
    )
    scores = retrieval_scores(*embeddings, np.repeat(range(1000), 5), texts)
    assert scores["r1_sum"] == pytest.approx(125.3, abs=0.5)


@both_towers
def test_a_record_does_not_depend_on_its_company(backbone, modality):
    crowd = make_images(70, seed=1) if modality == "image" else [f"{'x ' * n}" for n in range(70)]
    encoder, items = Encoder(backbone, modality, 3, None), ITEMS[modality]
    prompts = random_prompts(backbone, modality, 3)
    together = encoder.prepare(crowd + items)
    for row, item in enumerate(items, len(crowd)):
        alone = encoder.prepare([item])
        assert torch.equal(alone.frozen[0], together.frozen[row])
        assert torch.equal(alone.embed([0], prompts), together.embed([row], prompts))


@pytest.mark.parametrize(("items", "rows"), [(["a"], 8), (list("abcde"), 40), (["x " * 90], 80)])
def test_a_query_pays_only_for_its_own_tokens(backbone, monkeypatch, items, rows):
    tower, encoder = backbone.towers["text"], Encoder(backbone, "text", 3, None)
    steady = encoder.prepare(items).frozen
    monkeypatch.setattr(tower, "first_states", spy := Mock(wraps=tower.first_states))
    assert torch.allclose(encoder.prepare(items, steady=False).frozen, steady, atol=0.02)
    assert spy.call_args.args[1] == rows


def test_spare_cores_change_no_bit(backbone):
    texts = [f"{'x ' * (number % 20)}{number}" for number in range(500)]
    activations = Encoder(backbone, "text", 3, None).prepare(texts)
    prompts, started = random_prompts(backbone, "text", 3), []
    with (
        ThreadPoolExecutor(3, initializer=started.append, initargs=[None]) as spare,
        ThreadPoolExecutor(1, initializer=lend, initargs=[spare]) as node,
    ):
        spread = node.submit(activations.embed_all, prompts).result()
    assert started and not spread.requires_grad
    assert torch.equal(spread, activations.embed_all(prompts))


@both_towers
def test_frozen_embeddings_and_so_partitions_do_not_depend_on_the_depth(modality):
    encoders = (Encoder(load_backbone(), modality, depth, None) for depth in (1, 6))
    assert torch.equal(*(encoder.prepare(ITEMS[modality]).frozen for encoder in encoders))


@both_towers
@pytest.mark.parametrize("depth", [1, 3])
def test_records_kept_on_the_device_give_the_same(backbone, modality, depth):
    activations = Encoder(backbone, modality, depth, None).prepare(ITEMS[modality])
    prompts, rows = random_prompts(backbone, modality, depth), [4, 0, 0, 1]
    before = activations.embed(rows, prompts)
    activations.keep_on_device()
    assert torch.equal(activations.embed(rows, prompts), before)


def test_embed_all_keeps_rows_in_order_and_repeats_equal(backbone):
    texts = [f"{'so ' * (n % 9)}{n % 70}" for n in range(700)]
    activations = Encoder(backbone, "text", 2, None).prepare(texts)
    prompts = random_prompts(backbone, "text", 2)
    everything = activations.embed_all(prompts)
    assert torch.allclose(everything, activations.embed(range(700), prompts), atol=0.02)
    assert torch.equal(everything[0], everything[630])
    assert torch.allclose(activations.embed_all(prompts, [9, 2]), everything[[9, 2]], atol=0.02)


def test_a_later_batch_does_not_disturb_an_earlier_ones_gradient(backbone):
    activations = Encoder(backbone, "image", 3, None).prepare(ITEMS["image"])
    prompts = random_prompts(backbone, "image", 3)
    (expected,) = torch.autograd.grad(activations.embed([0, 1], prompts).sum(), prompts)
    first = activations.embed([0, 1], prompts)
    activations.embed([2, 3], prompts)
    assert torch.equal(torch.autograd.grad(first.sum(), prompts)[0], expected)


def test_no_items_give_no_embeddings(backbone):
    activations = Encoder(backbone, "image", 2, None).prepare([])
    prompts = random_prompts(backbone, "image", 2)
    assert activations.embed_all(prompts).shape == activations.embed([], prompts).shape == (0, 32)


def test_prompts_and_depths_that_do_not_fit_are_refused(backbone):
    with pytest.raises(FedTasteError, match="from 1 to 3"):
        Encoder(backbone, "text", 4, None)
    with pytest.raises(FedTasteError, match=r"\[2, 2, length, 48\]"):
        Encoder(backbone, "text", 2, None).prepare(TEXTS).embed([0], torch.zeros(3, 2, 5, 48))


def test_the_keys_that_saved_models_rely_on_are_fixed():
    keys = base_keys(2, 3, 4, torch.device("cpu"))
    assert keys.flatten()[:2].tolist() == pytest.approx([0.3 * 1.76405235, 0.3 * 0.40015721])
