"""Check that a causal attention hides the future, and find the reason if it does not."""

import torch
from torch import Tensor

from labkit.checks import probes, weights
from labkit.checks.comparison import close
from labkit_exercises.shared.attention.adapter import AttentionAdapter

NOTHING = 1e-7


def level_where(w: Tensor, where: Tensor) -> bool:
    """Return whether the chosen weights are equal within each row or each column, as for equal scores."""
    logs = w.clamp_min(1e-30).log()
    for axis in (-1, -2):
        highest = logs.masked_fill(~where, -torch.inf).amax(axis)
        lowest = logs.masked_fill(~where, torch.inf).amin(axis)
        if (highest - lowest).max() < 1e-3:
            return True
    return False


def check_diagonal(attention: AttentionAdapter, w: Tensor) -> None:
    if (w.diagonal(dim1=-2, dim2=-1)[..., 1:-1].abs() < NOTHING).all():
        attention.report("diagonal_masked")


def check_triangle(attention: AttentionAdapter, w: Tensor) -> None:
    future = torch.ones(w.shape[-2:], dtype=torch.bool).triu(1)
    past = future.T.clone()
    if attention.trial.found("diagonal_masked"):  # a wholly masked row or column says nothing more
        future[0], future[:, -1], past[-1], past[:, 0] = False, False, False, False
    hides_past = bool((w[..., past].abs() < NOTHING).all())
    if (w[..., future].abs() < NOTHING).all():
        if hides_past or (w[..., past].abs().amax((0, 1)) == 0).any():
            attention.report("past_masked")
    elif hides_past:
        attention.report("mask_flipped")
    elif level_where(w, future) and not level_where(w, past):
        attention.report("mask_with_zero__future")
    elif level_where(w, past) and not level_where(w, future):
        attention.report("mask_with_zero__past")
        attention.report("mask_flipped__past")
    else:
        key = "mask_ignored__causal" if (w[..., future] > 0).all() else "future_leak"
        attention.report(key, weight=w[..., future].max())


def check_outputs(attention: AttentionAdapter) -> None:
    """Check that the outputs ignore the future too, which triangular weights alone do not prove."""
    if leak := probes.first_leak(attention, attention.inputs(), attention.inputs()):
        key = "view_for_transpose" if attention.trial.watch.saw("scramble") else "future_leak__output"
        seen = "Changing the word at position {} changed the output at position {}, so the future leaks."
        return attention.report(key, seen=seen.format(*leak))
    with weights.filled(attention.module, 0, 0):
        w = attention(*attention.inputs())[1]
    if not close(w.triu(1), 0) or not close(w.sum(-1), 1):
        attention.report("mask_from_scores")
