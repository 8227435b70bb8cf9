"""CLIP's two transformers: from input to tokens, and from the pooled token to an embedding."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from fedtaste.clip.checkpoint import Checkpoint
from fedtaste.clip.layer import Layer, Norm
from fedtaste.clip.linear import Arithmetic, Linear
from fedtaste.data.images import image_bytes, open_image
from fedtaste.data.sample import ImageSource
from fedtaste.data.tokens import tokenize

Item = str | ImageSource
"""A text for the text tower; an image's path or contents for the image tower."""


class Tower(ABC):
    causal: bool
    """Causal towers pool their last token, the others their first."""
    shortest: int
    """The fewest tokens that an item usually has."""
    longest: int

    def __init__(
        self, checkpoint: Checkpoint, arithmetic: Arithmetic, prefix: str, layers: int, heads: int
    ) -> None:
        weights = checkpoint.weights
        self.arithmetic = arithmetic
        self.layers = layers
        self.heads = heads
        self._checkpoint = checkpoint
        self._prefix = prefix
        self._positions = arithmetic.exact(weights[f"{prefix}positional_embedding"])
        self.longest, self.width = self._positions.shape
        self._last_norm = Norm(weights, "visual.ln_post" if prefix else "ln_final", arithmetic)
        projection = weights["visual.proj" if prefix else "text_projection"]
        self.embedding_size = projection.shape[1]
        self._projection = Linear(projection.T, None, arithmetic.float32)
        self._built: dict[int, Layer] = {}
        self._lock = threading.Lock()

    def layer(self, index: int) -> Layer:
        """Built when first needed: with a warm cache, only the prompted layers ever are."""
        with self._lock, torch.inference_mode(False):
            if index not in self._built:
                prefix = f"{self._prefix}transformer.resblocks.{index}."
                weights = {
                    key.removeprefix(prefix): tensor
                    for key, tensor in self._checkpoint.weights.items()
                    if key.startswith(prefix)
                }
                quick_gelu = self._checkpoint.config["quick_gelu"]
                self._built[index] = Layer(weights, self.heads, quick_gelu, self.arithmetic)
            return self._built[index]

    def project(self, pooled: Tensor) -> Tensor:
        """Unit embeddings [n, embedding size] from the pooled token's last state [n, width]."""
        return F.normalize(self._projection(self._last_norm(pooled)), dim=1)

    @abstractmethod
    def content(self, item: Item) -> bytes:
        """All that the item's embedding depends on."""

    @abstractmethod
    def measure(self, item: Item) -> tuple[int, Any]:
        """The item's number of tokens, and what `first_states` needs to make them."""

    @abstractmethod
    def first_states(self, inputs: Sequence[Any], rows: int) -> Tensor:
        """The first layer's input [rows, width]: the items' tokens end to end, then padding."""


class ImageTower(Tower):
    causal = False

    def __init__(self, checkpoint: Checkpoint, arithmetic: Arithmetic) -> None:
        config, weights = checkpoint.config["vision_cfg"], checkpoint.weights
        heads = config["width"] // config.get("head_width", 64)
        super().__init__(checkpoint, arithmetic, "visual.", config["layers"], heads)
        self.shortest = self.longest
        self._image_size = config["image_size"]
        self._patch_size = config["patch_size"]
        # In bfloat16 this one product would cause more error than all the layers together.
        self._patch = Linear(weights["visual.conv1.weight"].flatten(1), None, arithmetic.float32)
        self._offsets = self._positions.clone()
        self._offsets[0] += arithmetic.exact(weights["visual.class_embedding"])
        self._first_norm = Norm(weights, "visual.ln_pre", arithmetic)

    def content(self, item: Item) -> bytes:
        return image_bytes(item)

    def measure(self, item: Item) -> tuple[int, Item]:
        return self.longest, item

    def first_states(self, inputs: Sequence[Item], rows: int) -> Tensor:
        size = self._patch_size
        # The class token's patch stays zero, so that one product serves all tokens.
        shape = (rows // self.longest, self.longest, 3, size, size)
        patches = torch.zeros(shape)

        def cut(index: int) -> None:
            image = open_image(inputs[index])
            pixels = to_pixels(image, self._image_size, **self._checkpoint.preprocessing)
            grid = pixels.unfold(1, size, size).unfold(2, size, size).permute(1, 2, 0, 3, 4)
            patches[index, 1:].view(grid.shape).copy_(grid)

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(cut, range(len(inputs))))
        tokens = self._patch(self.arithmetic.send(patches).view(rows, -1))
        states = tokens.view(-1, self.longest, self.width) + self._offsets
        return self._first_norm(states.flatten(0, 1))


def to_pixels(
    image: Image.Image,
    size: int,
    mean: Sequence[float],
    std: Sequence[float],
    interpolation: str,
    resize_mode: str,
) -> Tensor:
    """[3, size, size], as open_clip's transform gives, whose import would take seconds."""
    width = height = size
    if resize_mode == "shortest":
        width, height = (int(size * side / min(image.size)) for side in image.size)
    resized = np.asarray(image.resize((width, height), Image.Resampling[interpolation.upper()]))
    left, top = round((width - size) / 2), round((height - size) / 2)
    pixels = resized[top : top + size, left : left + size].transpose(2, 0, 1)
    scaled = pixels.astype(np.float32, order="C") / 255
    centre, spread = np.array([mean, std], np.float32)[:, :, None, None]
    return torch.from_numpy((scaled - centre) / spread)


class TextTower(Tower):
    causal = True
    shortest = 8

    def __init__(self, checkpoint: Checkpoint, arithmetic: Arithmetic) -> None:
        config = checkpoint.config["text_cfg"]
        super().__init__(checkpoint, arithmetic, "", config["layers"], config["heads"])
        self._vocabulary = checkpoint.weights["token_embedding.weight"]

    def content(self, item: Item) -> bytes:
        return str(item).encode(errors="surrogatepass")

    def measure(self, item: Item) -> tuple[int, np.ndarray]:
        ids = np.array(tokenize(str(item), self.longest))
        return len(ids), ids

    def first_states(self, inputs: Sequence[np.ndarray], rows: int) -> Tensor:
        table = np.zeros((2, rows), np.int64)
        used = sum(map(len, inputs))
        table[0, :used] = np.concatenate(inputs)
        table[1, :used] = np.concatenate([np.arange(len(ids)) for ids in inputs])
        ids, positions = torch.from_numpy(table)
        send = self.arithmetic.send
        return send(self._vocabulary[ids].float()) + self._positions[send(positions)]
