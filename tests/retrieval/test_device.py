"""A training step on torch's meta device, which stands in for a GPU.

Its tensors have no values, so whatever would wait for a GPU's result raises.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fedtaste.retrieval.step import Step


class OnlyMeta(TorchDispatchMode):
    """Refuses a host tensor anywhere but in the lesson's ``send``."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if operation is not torch.ops.aten.lift_fresh.default:  # torch.from_numpy
            assert all(tensor.is_meta for tensor in tensors), operation
        return operation(*args, **kwargs or {})


def send(tensor):
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def embed(rows, prompts):
    return prompts.sum() * prompts.new_ones((len(rows), 32))


@pytest.mark.parametrize("method", ["fedtaste", "fedprox", "creamfl"])
@pytest.mark.parametrize("name", ["teacher-0", "text-0"])
def test_a_step_never_waits_for_the_device(federate, parts, swatches, method, name):
    federation = federate(parts(), method=method, public=swatches(16, 9), first_order_weight=1)
    federation.play(0)
    worker, member = federation.workers[name], federation.members[name]
    task = federation.method.tasks(federation.round(1), [member])[name]
    lesson = worker._lesson(1, task, worker._train)
    lesson = replace(
        lesson,
        received={m: send(prompts) for m, prompts in lesson.received.items()},
        spectrum=send(lesson.spectrum),
        anchors={m: (send(means), groups) for m, (means, groups) in lesson.anchors.items()},
        public_features={m: send(features) for m, features in lesson.public_features.items()},
        send=send,
    )
    for holdings in (lesson.holdings, lesson.public):
        for activations in holdings.activations.values():
            activations.embed = embed
            activations.embed_all = lambda prompts: embed(range(16), prompts)
    prompts = {m: received.clone().requires_grad_() for m, received in lesson.received.items()}

    with OnlyMeta():
        step = Step(lesson, prompts, np.arange(12), np.random.default_rng(0))
        terms = [term for _, term in federation.method.loss(step).values()]
        terms += [step.distillation] if method == "creamfl" else []
        sum(term() for term in terms).backward()
    assert all(tower.grad.is_meta for tower in prompts.values())
