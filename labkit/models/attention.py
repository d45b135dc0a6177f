"""The one attention core, and the modules built on it.

Batch first; a mask is True where attention is allowed; weights are (batch, head, query, key).
"""

import math

import torch
from torch import Tensor, nn


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """softmax(q kᵀ / √d) v, and the weights. A query that may see no key gets a row of zeros."""
    scores = (q / math.sqrt(q.size(-1))) @ k.transpose(-2, -1)  # (..., Q, K)
    if mask is not None:
        scores = scores.masked_fill(~mask, torch.finfo(scores.dtype).min)
    weights = scores.softmax(-1)
    if mask is not None and not mask.any(-1).all():
        weights = weights * mask
    return weights @ v, weights


class SingleQueryAttention(nn.Module):
    """Scaled dot-product attention for one decoder step, in lab 3's time-major signature."""

    def __init__(self, enc_hid_dim: int, dec_hid_dim: int, kq_dim: int = 512) -> None:
        super().__init__()
        self.query = nn.Linear(dec_hid_dim, kq_dim)
        self.key = nn.Linear(2 * enc_hid_dim, kq_dim)

    def forward(self, hidden: Tensor, encoder_outputs: Tensor) -> tuple[Tensor, Tensor]:
        values = encoder_outputs.transpose(0, 1)  # (B, S, 2E)
        context, weights = attend(self.query(hidden)[:, None], self.key(values), values)
        return context[:, 0], weights[:, 0]  # (B, 2E), (B, S)
