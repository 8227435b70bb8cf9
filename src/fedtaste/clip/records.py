"""What is kept of one item's frozen pass, and how it is laid out in bytes.

A record is float32 [embedding size + 3 × width], then 16-bit [depth − 1, length − 1, width]:

- the frozen embedding;
- the pooled token's input, query and attention output in the first prompted layer;
- every other token, normalised, as each later layer's attention sees it.
"""

import math
import weakref
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fedtaste.clip.towers import Tower

_spare: defaultdict[torch.dtype, deque[np.ndarray]] = defaultdict(lambda: deque(maxlen=16))


@dataclass(frozen=True)
class Batch:
    """Records side by side on the device."""

    start: Tensor
    """[n, 3, width]: input, query and attention output."""
    tokens: Tensor
    """[depth − 1, n, longest, width], in 16 bits. Token 0 is left for the pooled token."""
    padding: Tensor | None
    """[n, 1, longest], true past each item's end; None if all are equally long."""

    def operands(self, layer: int, pooled: Tensor) -> Tensor:
        """One layer's tokens after `pooled` [n, width], in its type. Valid until the next call.

        Widening a layer again is quicker than fetching it: it then stays in the processor's cache.
        """
        tokens = self.tokens[layer]
        if tokens.dtype != pooled.dtype:
            tokens = self._widened.copy_(tokens)
        tokens[:, 0] = pooled
        return tokens

    @cached_property
    def _widened(self) -> Tensor:
        shape = self.tokens.shape[1:]
        return _borrow(shape, torch.float32) if self.start.is_cpu else self.start.new_empty(shape)


@dataclass(frozen=True)
class Layout:
    tower: Tower
    depth: int

    def pack(self, vectors: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        return np.concatenate([vectors.view(np.uint8), tokens.ravel().view(np.uint8)])

    def embedding(self, record: np.ndarray) -> np.ndarray:
        return record[: 4 * self.tower.embedding_size].view(np.float32)

    def length(self, size: int) -> int:
        """The number of tokens, the pooled one included, in a record of `size` bytes."""
        return 1 + (size - self._head) // max(1, 2 * (self.depth - 1) * self.tower.width)

    def gather(self, records: Sequence[np.ndarray]) -> Batch:
        arithmetic, width, head = self.tower.arithmetic, self.tower.width, self._head
        lengths = np.array([self.length(len(record)) for record in records])
        start = torch.empty(len(records), 3, width)
        shape = (self.depth - 1, len(records), int(lengths.max()), width)
        tokens = _borrow(shape, torch.int16)
        start_bytes, token_bytes = start.numpy().view(np.uint8), tokens.numpy().view(np.uint8)
        for row, (record, length) in enumerate(zip(records, lengths.tolist(), strict=True)):
            start_bytes[row] = record[head - 12 * width : head].reshape(3, -1)
            token_bytes[:, row, 1:length] = record[head:].reshape(shape[0], length - 1, 2 * width)
            token_bytes[:, row, length:] = 0
        sent = arithmetic.send(tokens).view(arithmetic.half)
        return Batch(arithmetic.send(start), sent, self.padding(lengths))

    def padding(self, lengths: np.ndarray) -> Tensor | None:
        if lengths.min() == lengths.max():
            return None
        past_end = np.arange(lengths.max()) >= lengths[:, None, None]
        return self.tower.arithmetic.send(torch.from_numpy(past_end))

    @property
    def _head(self) -> int:
        return 4 * (self.tower.embedding_size + 3 * self.tower.width)


def _borrow(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Uninitialised memory that is used again once the tensor and its views are gone.

    In a thread, malloc returns so large a block to the system at every step, and faulting it in
    again takes a fifth of the step's time.
    """
    spare, count = _spare[dtype], math.prod(shape)
    try:
        memory = spare.pop()
    except IndexError:
        memory = None
    if memory is None or len(memory) < count:
        memory = torch.empty(count, dtype=dtype).numpy()
    part = memory[:count]
    weakref.finalize(part, spare.append, memory)
    return torch.from_numpy(part).view(*shape)
