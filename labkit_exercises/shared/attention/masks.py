"""Check that an attention obeys the boolean mask that it is given."""

from typing import Any

import torch
from torch import Tensor

from labkit.checks import probes
from labkit.checks.probes import close
from labkit.checks.trial import Failure, describe
from labkit_exercises.shared.attention.adapter import AttentionAdapter
from labkit_exercises.shared.attention.causality import NOTHING, level_where
from labkit_exercises.shared.feedback import first


def _random_mask(attention: AttentionAdapter, *shape: int) -> Tensor:
    """Return a mask that allows each query at least two keys and hides at least two, with no key hidden from all."""
    ranks = attention.trial.randn(*shape).argsort(-1)
    mask = (ranks < 2) | ((ranks > 3) & (attention.trial.randn(*shape) > 0))
    if shape[-2] > 1 and not (mask.any(-2).all() and (~mask).any(-2).sum() > 2):
        return _random_mask(attention, *shape)
    return mask


def _hides(attention: AttentionAdapter, given: Any, allowed: Tensor) -> bool:
    """Return whether passing `given` leaves weight exactly where `allowed` is True."""
    try:
        w = attention(*attention.inputs(), given)[1]
    except Failure:
        return False
    allowed = allowed.expand_as(w)
    return bool((w[~allowed].abs() < NOTHING).all() and (w[allowed] > 0).all())


def check_masks(attention: AttentionAdapter) -> None:
    """Try a mask for each query of each sentence, and then the other shapes that broadcast to the weights."""
    batch, queries, keys = attention.size
    mask = _random_mask(attention, batch, 1, queries, keys)
    if not _hides(attention, mask, mask):
        return _diagnose(attention, mask)
    _check_effect(attention, mask)
    if attention.trial.found("softmax_over_queries", "softmax_wrong_axis"):
        return
    needed = (batch, 1, 1, keys), (1, 1, queries, keys)
    for shape in (*needed, (queries, keys), (batch, attention.heads, queries, keys)):
        mask = _random_mask(attention, *shape)
        if not _hides(attention, mask, mask):
            attention.report("mask_shape__needed" if shape in needed else "mask_shape__optional", shape=shape)


def _check_effect(attention: AttentionAdapter, mask: Tensor) -> None:
    """Check that the unmasked weights are still a softmax of the same scores, and that the output uses them."""
    q, k, v = attention.inputs()
    unmasked = attention(q, k, v)[1]
    context, w = attention(q, k, v, mask)
    axis = -1 if close(unmasked.sum(-1), 1) else -2
    if not close(unmasked.sum(axis), 1):
        return
    if not close(w.sum(axis), 1):
        attention.report("mask_with_zero__late")
    elif not close(w, unmasked * mask / (unmasked * mask).sum(axis, keepdim=True), 2e-3):
        attention.report("mask_changes_scores")
    elif axis == -1 and not attention.trial.found("view_for_transpose", "argument_order", "keys_ignored"):
        hidden = ~mask[:, 0, 0, :, None]  # from the first query
        if not close(attention(q, k + hidden, v + hidden, mask)[0][:, 0], context[:, 0]):
            attention.report("mask_ignored__output")


def _diagnose(attention: AttentionAdapter, mask: Tensor) -> None:
    inputs = attention.inputs()
    failure = probes.failure_of(attention, *inputs, mask)
    if _hides(attention, ~mask, mask):
        return attention.report("mask_inverted")
    padding = torch.arange(mask.size(-1)) < torch.arange(2, 2 + len(mask))[:, None]
    for key, words, given, allowed in (
        ("mask_shape", "(B, Q, K), and adds an axis itself", mask[:, 0], mask),
        ("mask_shape", "(Q, K), the same for every sentence", mask[0, 0], mask[:1]),
        ("mask_shape", "(B, K), one row for each sentence", padding, padding[:, None, None]),
        ("mask_convention", "floats to add to the scores", ~mask * -1e9, mask),
        ("mask_convention", "ones and zeros", mask.float(), mask),
        ("mask_convention", "lengths", padding.sum(-1), padding[:, None, None]),
    ):
        if _hides(attention, given, allowed):
            return attention.report(key, words=words, shape=describe(mask))
    if failure:
        return attention.trial.wrong(failure.tag, f"It works without a mask, but not with one. {failure}")
    context, w = attention(*inputs, mask)
    probes.expect_finite((context, w))
    key = first(mask_ignored=close(w, attention(*inputs)[1]), mask_with_zero=level_where(w, ~mask))
    attention.report(key or "mask_misapplied", weight=w[~mask.expand_as(w)].max())
