"""Deep prompts as the literature has them, on open_clip's own modules: extra tokens in a layer."""

from typing import Any

import torch
from torch import Tensor


class ImageTower:
    def __init__(self, model: Any, pixels: Tensor) -> None:
        self._tower, self._pixels = model.visual, pixels
        self._blocks = list(model.visual.transformer.resblocks)

    def below(self, depth: int) -> Tensor:
        """The input of the last `depth` layers."""
        tower = self._tower
        x = tower.conv1(self._pixels).flatten(2).mT
        x = torch.cat([tower.class_embedding.expand(len(x), 1, -1), x], dim=1)
        x = tower.ln_pre(x + tower.positional_embedding)
        for block in self._blocks[:-depth]:
            x = block(x)
        return x

    def prompted(self, x: Tensor, prompts: Tensor) -> Tensor:
        tokens = x.shape[1]
        for block, prompt in zip(self._blocks[-len(prompts) :], prompts, strict=True):
            x = block(torch.cat([x[:, :tokens], prompt.expand(len(x), -1, -1)], dim=1))
        return self._tower.ln_post(x[:, 0]) @ self._tower.proj


class TextTower:
    """Prompts follow the first token. They push out padding only where the context is full."""

    def __init__(self, model: Any, ids: Tensor) -> None:
        self._model, self._ids = model, ids
        self._blocks = list(model.transformer.resblocks)

    def below(self, depth: int) -> Tensor:
        model, ids = self._model, self._ids
        x = model.token_embedding(ids) + model.positional_embedding[: ids.shape[1]]
        for block in self._blocks[:-depth]:
            x = self._through(block, x)
        return x

    def prompted(self, x: Tensor, prompts: Tensor) -> Tensor:
        model, length = self._model, prompts.shape[1]
        words = x[:, 1 : model.context_length - length]
        for block, prompt in zip(self._blocks[-len(prompts) :], prompts, strict=True):
            x = self._through(block, torch.cat([x[:, :1], prompt.expand(len(x), -1, -1), words], 1))
            words = x[:, 1 + length :]
        pooled = x[torch.arange(len(x)), self._ids.argmax(dim=1) + length]
        return model.ln_final(pooled) @ model.text_projection

    def _through(self, block: Any, x: Tensor) -> Tensor:
        return block(x, attn_mask=self._model.attn_mask[: x.shape[1], : x.shape[1]])


TOWERS = {"image": ImageTower, "text": TextTower}
