"""Ways to tell attention where tokens stand, and masks that say which it may see."""

from functools import lru_cache

import torch
from torch import Tensor


def sinusoids(length: int, d_model: int, base: float = 10000) -> Tensor:
    """(length, d_model): sines in the even columns and cosines in the odd, slower from left to right."""
    angles = torch.arange(length)[:, None] * base ** (-torch.arange(0, d_model, 2) / d_model)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :d_model]


@lru_cache(maxsize=256)
def _turns(length: int, width: int, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # the table may be used for training later
        table = sinusoids(length, width).to(device, torch.float32)
        return torch.complex(table[:, 1::2], table[:, ::2])


def rotate(x: Tensor, start: int = 0) -> Tensor:
    """Rotary positions: turn each pair of features of x (..., T, d) by its position times its frequency."""
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)).contiguous())
    turns = _turns(start + x.size(-2), x.size(-1), x.device)[start:]
    return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)


def causal_mask(length: int, device: torch.device | None = None) -> Tensor:
    """(length, length): True where the key is not later than the query."""
    return torch.ones(length, length, dtype=torch.bool, device=device).tril()
