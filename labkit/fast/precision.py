"""Matrix products in bfloat16, for a processor that has instructions for them."""

import timeit

import torch
from torch import Tensor

ROWS = 64


def operand(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """`matrix` in `dtype`. A copy also gains rows of zeros, up to a multiple of ROWS.

    torch generates a bfloat16 kernel for each new shape, which takes longer than the product, and batches come in
    hundreds of shapes. All axes but the last count as rows.
    """
    if matrix.dtype == dtype:
        return matrix.flatten(0, -2)
    rows = matrix.shape[:-1].numel()
    padded = matrix.new_empty(rows + -rows % ROWS, matrix.size(-1), dtype=dtype)
    padded[:rows].view(matrix.shape).copy_(matrix)
    padded[rows:] = 0
    return padded


def like(product: Tensor, model: Tensor) -> Tensor:
    """A product of operands without their added rows, with the type and leading axes of `model`."""
    return product[: model.shape[:-1].numel()].to(model.dtype).unflatten(0, model.shape[:-1])


def quickest_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 if a layer's product is clearly quicker in it, conversions included. Most processors only emulate it."""
    if device.type != "cpu":
        return torch.float32
    x, weight = torch.ones(1000, 128), torch.ones(256, 128)

    def seconds(dtype: torch.dtype) -> float:
        return min(timeit.repeat(lambda: like(operand(x, dtype) @ weight.to(dtype).T, x), number=1, repeat=8))

    return torch.bfloat16 if seconds(torch.bfloat16) < 0.75 * seconds(torch.float32) else torch.float32
