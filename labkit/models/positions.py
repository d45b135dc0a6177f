"""Ways to tell attention where tokens stand, and masks that say which it may see."""

import torch
from torch import Tensor


def sinusoids(length: int, d_model: int, base: float = 10000) -> Tensor:
    """(length, d_model): sines in the even columns and cosines in the odd, slower from left to right."""
    angles = torch.arange(length)[:, None] * base ** (-torch.arange(0, d_model, 2) / d_model)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :d_model]


def rotate(x: Tensor, start: int = 0) -> Tensor:
    """Rotary positions: turn each pair of features of x (..., T, d) by its position times its frequency."""
    table = sinusoids(start + x.size(-2), x.size(-1))[start:].to(x.device)
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)).contiguous())
    return torch.view_as_real(pairs * torch.complex(table[:, 1::2], table[:, ::2])).flatten(-2).to(x.dtype)


def causal_mask(length: int, device: torch.device | None = None) -> Tensor:
    """(length, length): True where the key is not later than the query."""
    return torch.ones(length, length, dtype=torch.bool, device=device).tril()
