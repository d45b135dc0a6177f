"""Linear layers whose kernels read integer weights directly, and never build the matrix of floats.

The kernels have private names in PyTorch, and are fast only for bfloat16 inputs. Where one is missing or does not
fit the matrix, the layer dequantizes its weights at each call instead.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

VECTOR = 16  # the int8 kernel reads this many weights at once, and does not check that they are there


def int8_kernel(integers: Tensor) -> Callable[[Tensor, Tensor, Tensor], Tensor] | None:
    """Return PyTorch's kernel for `dequantized_product`, if it can safely multiply by this int8 matrix."""
    is_safe = integers.size(1) % VECTOR == 0 and integers.is_contiguous() and integers.is_cpu
    return getattr(torch, "_weight_int8pack_mm", None) if is_safe else None


def dequantized_product(x: Tensor, integers: Tensor, scales: Tensor) -> Tensor:
    return F.linear(x, integers.to(x.dtype)).mul_(scales)


class Int8Linear(nn.Module):
    """Multiply `x` (..., in) by the matrix that `integers` (out, in) and one scale a row, (out,), stand for.

    >>> from labkit.fast import Int8Linear
    >>> Int8Linear(torch.ones(1, 16), scales=torch.tensor([0.5]))(torch.ones(16))
    tensor([8.])
    """

    def __init__(self, integers: Tensor, scales: Tensor) -> None:
        super().__init__()
        self.integers = nn.Buffer(integers.to(torch.int8, copy=True, memory_format=torch.contiguous_format))
        self.scales = nn.Buffer(scales.bfloat16().flatten().contiguous())

    def forward(self, x: Tensor) -> Tensor:
        if not (kernel := int8_kernel(self.integers)):
            return dequantized_product(x, self.integers, self.scales)
        rows = x.reshape(-1, x.size(-1)).bfloat16().contiguous()
        return kernel(rows, self.integers, self.scales.bfloat16()).to(x.dtype).view(*x.shape[:-1], -1)


class Int4Linear(nn.Module):
    """Multiply `x` (..., in) by a matrix of 4-bit `integers` (out, in), with one scale a group, (out, groups).

    The integers run from -8 to 7, and the kernel packs them two to a byte.

    >>> from labkit.fast import Int4Linear
    >>> Int4Linear(torch.ones(16, 32), scales=torch.full((16, 1), 0.5))(torch.ones(32))[:2]
    tensor([16., 16.])
    """

    def __init__(self, integers: Tensor, scales: Tensor) -> None:
        super().__init__()
        self.group_size = integers.size(1) // scales.size(1)
        fits = len(integers) % VECTOR == 0 and self.group_size in (32, 64, 128, 256)
        self.has_kernel = fits and integers.is_cpu and hasattr(torch, "_weight_int4pack_mm_for_cpu")
        if self.has_kernel:  # it takes integers from 0 to 15, and an offset beside each scale
            integers = torch._convert_weight_to_int4pack_for_cpu(integers.int().contiguous() + 8, 1)
            scales = torch.stack([scales.T, torch.zeros_like(scales.T)], dim=2)
        self.integers = nn.Buffer(integers)
        self.scales = nn.Buffer(scales.bfloat16().contiguous())

    def forward(self, x: Tensor) -> Tensor:
        if not self.has_kernel:
            return F.linear(x, self.integers.to(x.dtype) * self.scales.repeat_interleave(self.group_size, 1))
        rows = x.reshape(-1, x.size(-1)).bfloat16().contiguous()
        product = torch._weight_int4pack_mm_for_cpu(rows, self.integers, self.group_size, self.scales)
        return product.to(x.dtype).view(*x.shape[:-1], -1)
