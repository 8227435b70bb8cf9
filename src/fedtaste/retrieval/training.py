"""A node's local training."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from fedtaste.retrieval.holdings import Towers
from fedtaste.retrieval.step import Lesson, Step
from fedtaste.structure.cells import Indices

if TYPE_CHECKING:
    from fedtaste.methods.prompt_method import Terms


def train(
    lesson: Lesson,
    loss: Callable[[Step], "Terms"],
    samples: Indices,
    random: np.random.Generator,
    lent: Tensor | None = None,
) -> tuple[Towers, Mapping[str, float]]:
    """The trained prompts, and the mean of each term of the loss.

    ``lent`` prompts are added to the node's own through a gate on each layer that starts shut.
    """
    settings = lesson.settings
    own = {m: prompts.clone().requires_grad_() for m, prompts in lesson.received.items()}
    gate = lesson.spectrum.new_zeros((settings.prompt_depth, 1, 1, 1), requires_grad=True)
    optimiser = _AdamW([*own.values(), gate], settings.learning_rate, settings.weight_decay)

    def current() -> Towers:
        return own if lent is None else {m: prompts + gate * lent for m, prompts in own.items()}

    seen: defaultdict[str, list[Tensor]] = defaultdict(list)
    for _ in range(settings.local_epochs):
        # Batches of equal size, since a small last one would take a full step on little evidence.
        batches = math.ceil(len(samples) / settings.batch_size)
        for batch in np.array_split(random.permutation(samples), batches):
            total = gate.new_zeros(())
            for name, (weight, term) in loss(Step(lesson, current(), batch, random)).items():
                if weight:
                    value = term()
                    total = total + weight * value
                    seen[name].append(value.detach())
            if total.requires_grad:
                optimiser.descend(total)
    means = {name: float(torch.stack(values).mean()) for name, values in seen.items()}
    return {m: prompts.detach() for m, prompts in current().items()}, means


class _AdamW:
    """torch.optim's classes import its compiler, which takes seconds; its function does not."""

    def __init__(self, parameters: list[Tensor], rate: float, decay: float) -> None:
        self._parameters, self._rate, self._decay = parameters, rate, decay
        self._first = [torch.zeros_like(parameter) for parameter in parameters]
        self._second = [torch.zeros_like(parameter) for parameter in parameters]
        self._steps = [parameter.new_zeros(()) for parameter in parameters]

    def descend(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        with torch.no_grad():
            adamw(
                self._parameters,
                [gradient.contiguous() for gradient in gradients],
                self._first,
                self._second,
                [],
                self._steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self._rate,
                weight_decay=self._decay,
                eps=1e-8,
                maximize=False,
            )
