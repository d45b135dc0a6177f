"""Weight matrices for generation, in each precision, and the quick trial that chooses among them."""

import timeit
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from labkit.fast.quantized import dequantized_product, int8_kernel

PRECISIONS = ("int8", "bfloat16", "float32")
FEW_ROWS = 24  # up to here, the int8 kernel is faster than converting the matrix to floats
CHUNK = 512  # rows that are converted together, so that they stay in the processor's cache


def _seconds(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=5))


@cache
def _batch_dtype() -> torch.dtype:
    """Return the faster type for a product with many rows. Most processors only emulate bfloat16."""

    def seconds(dtype: torch.dtype) -> float:
        weight = torch.ones(512, 512, dtype=dtype)
        return _seconds(partial(F.linear, weight[:64].clone(), weight))

    return min(torch.float32, torch.bfloat16, key=seconds)


def _quantize(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Quantize by row. Each scale is rounded to bfloat16 first, so that its rounding adds no error."""
    scales = (weight.abs().amax(dim=1).float() / 127).clamp(min=1e-30).bfloat16()
    return weight.float().div(scales.float()[:, None]).round_().clamp_(-127, 127).to(torch.int8), scales


class Matrix:
    """A weight matrix (out, in) in one of the `PRECISIONS`, which multiplies inputs (T, in).

    `one` multiplies a single row of the type `dtype`, and `many` multiplies a prompt's rows of any type.
    """

    def __init__(self, weight: Tensor, precision: str) -> None:
        self.dtype = torch.float32 if precision == "float32" else torch.bfloat16
        self.scales: Any = None  # a tensor, for int8
        if precision == "int8":
            integers, scales = zip(*map(_quantize, weight.split(CHUNK)), strict=True)
            self.weight, self.scales = torch.cat(integers), torch.cat(scales)
        else:
            self.weight = weight.to(self.dtype)
        self.kernel = int8_kernel(self.weight) if precision == "int8" else None

    def one(self, x: Tensor) -> Tensor:
        if self.kernel:
            return self.kernel(x, self.weight, self.scales)
        return F.linear(x, self.weight) if self.scales is None else self.many(x)

    def many(self, x: Tensor) -> Tensor:
        if self.kernel and len(x) <= FEW_ROWS:
            return self.one(x.to(self.dtype))
        x = x.to(torch.float32 if self.dtype == torch.float32 else _batch_dtype())
        if self.scales is None:
            return F.linear(x, self.weight.to(x.dtype))
        return dequantized_product(x, self.weight, self.scales)


def fastest_precision(weight: Tensor) -> str:
    """Time one token's product with part of `weight` in each precision, and return the best for a whole model.

    The sample fits in the processor's cache and a model does not, so the trial tests only whether a kernel is well
    supported here. The smallest precision wins unless it takes twice as long as the fastest.
    """
    matrices = {precision: Matrix(weight[:8192], precision) for precision in PRECISIONS}
    seconds = {
        precision: _seconds(partial(matrix.one, weight[:1].to(matrix.dtype, copy=True)))
        for precision, matrix in matrices.items()
    }
    return next(precision for precision in PRECISIONS if seconds[precision] < 2 * min(seconds.values()))
