"""Sparse matrices that multiply tensors, with gradients."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array
from torch import Tensor


class Sparse:
    """A constant matrix. ``embedding_bag`` is torch's fastest sparse product, and sums in order."""

    def __init__(self, matrix: csr_array, device: torch.device | None = None) -> None:
        self.matrix = matrix = csr_array(matrix, dtype=np.float32)
        self._columns = torch.as_tensor(matrix.indices, device=device)
        self._starts = torch.as_tensor(matrix.indptr, device=device)
        self._values = torch.as_tensor(matrix.data, device=device)

    @cached_property
    def transposed(self) -> "Sparse":
        # Made during the backward pass, which is outside the worker's device context.
        return Sparse(self.matrix.T, self._values.device)

    def __matmul__(self, dense: Tensor) -> Tensor:
        product: Tensor = _Product.apply(dense, self)
        return product

    def times(self, dense: Tensor) -> Tensor:
        """The product, outside autograd."""
        return torch.nn.functional.embedding_bag(
            self._columns,
            dense.detach().contiguous(),
            self._starts,
            mode="sum",
            per_sample_weights=self._values,
            include_last_offset=True,
        )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, dense: Tensor, sparse: Sparse) -> Tensor:
        context.sparse = sparse
        return sparse.times(dense)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.sparse.transposed.times(gradients[0]), None


def row_means(matrix: csr_array) -> csr_array:
    """The matrix with each row scaled to a sum of 1, so that multiplying by it takes means."""
    return csr_array(diags_array(1 / np.maximum(matrix.sum(axis=1), 1e-12)) @ matrix)


def used_columns(matrix: csr_array) -> NDArray[np.int64]:
    """The columns that hold an entry, in order."""
    return np.flatnonzero(np.bincount(matrix.indices))
