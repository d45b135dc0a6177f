"""Make a padding mask for a check, and validate a mask that an answer made."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from labkit.checks import Failure, Trial
from labkit.checks.arguments import describe

HEADS = 6


def real_tokens(lengths: Sequence[int]) -> Tensor:
    """Return a mask of shape (batch, position) that is True at the real tokens of each sentence."""
    return torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]


def padding_mask(lengths: Sequence[int]) -> Tensor:
    """Return `real_tokens` as an attention mask, of shape (batch, 1, 1, key)."""
    return real_tokens(lengths)[:, None, None]


def broadcast_mask(trial: Trial, mask: Any, ids: Tensor, queries: int = 0) -> Tensor:
    """Validate the answer's mask for these ids, and broadcast it to (batch, head, query, key)."""
    shape = (len(ids), HEADS, queries or ids.size(1), ids.size(1))
    if not torch.is_tensor(mask):
        raise Failure("wrong_return", f"Your mask is {describe(mask)}, but should be a tensor.")
    if mask.dtype != torch.bool:
        raise Failure("mask_convention", f"Your mask holds {mask.dtype}. The attention needs True and False.")
    if trial.watch.devices.is_left(mask):  # it meets no other tensor during the check
        trial.warn(
            "no_device",
            "This will fail on a GPU: your mask is made with no device, so it stays on the CPU. Make it with the "
            "ids' `device=`.",
        )
    try:
        return mask.expand(shape)
    except RuntimeError:
        raise Failure(
            "mask_shape",
            f"For ids of shape {describe(ids)}, your mask is {describe(mask)}, which does not broadcast to attention "
            f"weights of shape {shape}. Line the axes up from the right.",
        ) from None
