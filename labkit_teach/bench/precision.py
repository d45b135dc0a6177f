"""Choose the type of floats in which the benchmarks multiply matrices, and convert matrices to it."""

import timeit

import torch
from torch import Tensor

ROWS = 64


def padded(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """Convert `matrix` to `dtype`. If that makes a copy, pad it with rows of zeros to a multiple of ROWS.

    torch generates a bfloat16 kernel for each new shape, which takes longer than the product, and batches come in
    hundreds of shapes. All axes but the last count as rows.
    """
    if matrix.dtype == dtype:
        return matrix.flatten(0, -2)
    rows = matrix.shape[:-1].numel()
    copy = matrix.new_empty(rows + -rows % ROWS, matrix.size(-1), dtype=dtype)
    copy[:rows].view(matrix.shape).copy_(matrix)
    copy[rows:] = 0
    return copy


def unpad(product: Tensor, like: Tensor) -> Tensor:
    """Remove the padding from a product, and give it the type and leading axes of `like`."""
    return product[: like.shape[:-1].numel()].to(like.dtype).unflatten(0, like.shape[:-1])


def fastest_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if it makes a layer's product clearly faster, conversions included, and otherwise float32."""
    if device.type != "cpu":
        return torch.float32
    x, weight = torch.ones(1000, 128), torch.ones(256, 128)

    def seconds(dtype: torch.dtype) -> float:
        return min(timeit.repeat(lambda: unpad(padded(x, dtype) @ weight.to(dtype).T, x), number=1, repeat=8))

    return torch.bfloat16 if seconds(torch.bfloat16) < 0.75 * seconds(torch.float32) else torch.float32
