import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedtaste.clip.backbone import Backbone, load_backbone
from fedtaste.clip.checkpoint import read_checkpoint
from fedtaste.clip.encoder import Encoder
from fedtaste.clip.linear import Arithmetic, Linear
from tiny_clip import TEXTS, make_images

ARITHMETIC = Arithmetic(torch.device("cpu"), torch.float32, may_round=True)
pytestmark = pytest.mark.skipif(not ARITHMETIC.gains_from_8_bits, reason="needs oneDNN and AVX2")


@given(st.integers(0, 10**6), st.sampled_from([2, 64, 131]), st.sampled_from([1e-6, 1, 1e4]))
def test_the_error_is_only_that_of_rounding(seed, inputs, scale):
    random = torch.Generator().manual_seed(seed)
    weight, x = (torch.randn(rows, inputs, generator=random) for rows in (7, 12))
    weight[0], weight[1], weight[2] = 0, 1, -1
    x[1], x[2], x[3, 1:] = 0, 5, 9  # The last fills all but one input to the top of its range.
    exact = Linear(weight, scale * torch.randn(7, generator=random), ARITHMETIC)
    x *= scale
    coarse, expected = exact.coarse(4)(x), exact(x)
    in_x, in_weight = (x.amax(1) - x.amin(1))[:, None] / 510, weight.abs().amax(1) / 127
    bound = in_x * weight.abs().sum(1) + (x.abs() + in_x).sum(1, keepdim=True) * in_weight
    assert ((coarse - expected).abs() <= 1.001 * bound + 1e-4 * scale).all()
    assert torch.allclose(coarse[::4], expected[::4], atol=1e-4 * scale)


@pytest.fixture(scope="module")
def rivals():
    exact = load_backbone(device="cpu", precision="float32")
    return Backbone(exact.name, read_checkpoint(exact.name, None), ARITHMETIC), exact


def test_real_clip_stays_close_and_a_record_ignores_its_company(rivals):
    (coarse, exact), images = rivals, make_images(8)
    ours, expected = (Encoder(b, "image", 6, None).prepare(images) for b in (coarse, exact))
    prompts = 0.1 * torch.randn(6, 2, 10, 768, generator=torch.Generator().manual_seed(0))
    assert not torch.equal(ours.frozen, expected.frozen)
    assert (ours.frozen * expected.frozen).sum(1).min() > 0.999
    assert (ours.embed_all(prompts) * expected.embed_all(prompts)).sum(1).min() > 0.999
    alone = Encoder(coarse, "image", 6, None).prepare(images[-1:])
    assert torch.equal(alone.frozen[0], ours.frozen[-1])
    assert torch.equal(alone.embed([0], prompts), ours.embed([7], prompts))


@pytest.mark.parametrize("modality", ["image", "text"])
def test_real_clips_gradients_keep_their_direction(rivals, modality):
    items = make_images(4) if modality == "image" else TEXTS
    random = torch.Generator().manual_seed(0)
    shape = (6, 2, 10, rivals[0].towers[modality].width)
    prompts = (0.1 * torch.randn(shape, generator=random)).requires_grad_()
    direction = torch.randn(len(items), 512, generator=random)

    def gradient(backbone):
        embeddings = Encoder(backbone, modality, 6, None).prepare(items).embed(rows, prompts)
        return torch.autograd.grad(embeddings, prompts, direction)[0].flatten(2)

    rows = range(len(items))
    cosine = torch.cosine_similarity(*map(gradient, rivals), dim=2)
    assert cosine.min() > 0.99


def test_unmeasured_weights_are_encoded_exactly(tiny):
    backbone = Backbone("Tiny/local", read_checkpoint("Tiny/local", tiny[1]), ARITHMETIC)
    assert not any(tower.coarse_layers for tower in backbone.towers.values())
