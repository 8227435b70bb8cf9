import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedtaste.clip.backbone import Backbone, load_backbone
from fedtaste.clip.checkpoint import read_checkpoint
from fedtaste.clip.coarse import CoarseProduct
from fedtaste.clip.encoder import Encoder
from fedtaste.clip.linear import Arithmetic
from tiny_clip import TEXTS, make_images

ARITHMETIC = Arithmetic(torch.device("cpu"), torch.float32, may_round=True)
pytestmark = pytest.mark.skipif(not ARITHMETIC.gains_from_8_bits, reason="needs oneDNN and AVX2")


@given(st.integers(0, 10**6), st.sampled_from([2, 64, 131]), st.sampled_from([1e-12, 1, 1e4]))
def test_the_error_is_only_that_of_rounding(seed, inputs, scale):
    random = torch.Generator().manual_seed(seed)
    weight, x = (torch.randn(rows, inputs, generator=random) for rows in (7, 12))
    weight[0], weight[1], weight[2] = 0, 1, -1
    x[1], x[2], x[3, 1:] = 0, 5, 9  # The last fills all but one input to the top of its range.
    x *= scale
    in_x, in_weight = (x.amax(1) - x.amin(1))[:, None] / 510, weight.abs().amax(1) / 127
    bound = in_x * weight.abs().sum(1) + (x.abs() + in_x).sum(1, keepdim=True) * in_weight
    error = (CoarseProduct(weight)(x) - x @ weight.T).abs()
    assert (error <= 1.001 * bound + 1e-4 * scale).all()


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_rounding_does_not_hide_a_broken_gradient(bad):
    x = torch.ones(2, 64)
    x[1, 3] = bad
    finite = CoarseProduct(torch.ones(4, 64))(x).isfinite()
    assert finite[0].all() and not finite[1].any()


@pytest.fixture(scope="module")
def rivals():
    exact = load_backbone(device="cpu", precision="float32")
    return Backbone(exact.name, read_checkpoint(exact.name, None), ARITHMETIC), exact


@pytest.mark.parametrize("modality", ["image", "text"])
def test_real_clip_keeps_its_embeddings_and_its_gradients_direction(rivals, modality):
    items = make_images(4) if modality == "image" else TEXTS
    random = torch.Generator().manual_seed(0)
    shape = (6, 2, 10, rivals[0].towers[modality].width)
    prompts = (0.1 * torch.randn(shape, generator=random)).requires_grad_()
    direction = torch.randn(len(items), 512, generator=random)

    prepared = [Encoder(backbone, modality, 6, None).prepare(items) for backbone in rivals]
    embeddings = [activations.embed(range(len(items)), prompts) for activations in prepared]
    gradients = [torch.autograd.grad(e, prompts, direction)[0].flatten(2) for e in embeddings]
    assert torch.equal(*embeddings) and not torch.equal(*gradients)
    assert torch.cosine_similarity(*gradients, dim=2).min() > 0.99
