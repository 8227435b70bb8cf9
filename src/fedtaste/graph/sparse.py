"""Sparse matrices that multiply tensors, with gradients."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from torch import Tensor


class Sparse:
    """A constant matrix. ``embedding_bag`` is torch's fastest sparse product, and sums in order."""

    def __init__(self, matrix: csr_array) -> None:
        self.matrix = matrix = csr_array(matrix, dtype=np.float32)
        self._columns = torch.as_tensor(matrix.indices)
        self._starts = torch.as_tensor(matrix.indptr)
        self._values = torch.as_tensor(matrix.data)

    @cached_property
    def transposed(self) -> "Sparse":
        return Sparse(self.matrix.T)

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
