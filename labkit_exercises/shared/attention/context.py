"""Check that the context is the weighted sum that the returned attention weights describe."""

from typing import NamedTuple

import torch
from torch import Tensor

from labkit.checks.comparison import close
from labkit_exercises.shared.attention.adapter import AttentionAdapter


class Samples(NamedTuple):
    q: Tensor
    k: Tensor
    v: Tensor
    context: Tensor
    weights: Tensor


def sample(attention: AttentionAdapter) -> Samples:
    """Run the answer on enough examples that a linear fit cannot succeed by chance."""
    unknowns = attention.heads * (attention.widths[1] + 1) + attention.widths[0] + 1
    calls = 2 + unknowns * 3 // 2 // (attention.size.batch * attention.size.queries)
    batches = [(*inputs, *attention(*inputs)) for inputs in (attention.inputs() for _ in range(calls))]
    return Samples(*(torch.cat(column).detach() for column in zip(*batches, strict=True)))


def explains(weights: Tensor, values: Tensor, context: Tensor, *extra: Tensor) -> bool:
    """Return whether the context is an affine map of each head's weighted values and any extra features."""
    with_ones = torch.cat([values, torch.ones_like(values[..., :1])], -1)
    mixed = (weights @ with_ones[:, None]).transpose(1, 2).flatten(2)  # (B, Q, H * (D + 1))
    features = torch.cat([mixed, torch.ones_like(mixed[..., :1]), *extra], -1).flatten(0, 1).double()
    target = context.flatten(0, 1).double()
    if not (features.isfinite().all() and target.isfinite().all()):
        return False
    fitted = features @ torch.linalg.lstsq(features, target, rcond=1e-6, driver="gelsd").solution
    return bool((fitted - target).abs().max() <= 1e-3 * target.abs().max())


def orient(attention: AttentionAdapter) -> None:
    """Use the context to tell which axis of square weights holds the keys, since their shape cannot show it."""
    if attention.size.queries != attention.size.keys or attention.map_layout != "BKQ":
        return
    s = sample(attention)
    as_asked = attention.has_context and explains(s.weights, s.v, s.context)
    transposed = attention.has_context and explains(s.weights.mT, s.v, s.context)
    if as_asked == transposed:
        transposed = close(s.weights.sum(-2), 1) and not close(s.weights.sum(-1), 1)
    if transposed:
        attention.map_layout = "BQK"


def check_context(attention: AttentionAdapter, projected: bool) -> None:
    watch = attention.trial.watch
    s = sample(attention)
    if explains(s.weights, s.v, s.context):
        if not projected:
            _check_unprojected(attention, s)
    elif explains(s.weights, s.k, s.context):
        attention.report("values_ignored")
    elif watch.saw("scramble"):
        seen = "Your context is not the sum that your own weights describe."
        attention.report("view_for_transpose", seen=seen)
    elif watch.saw("layer_norm") or explains(s.weights, s.v, s.context, s.q):
        attention.report("extra_sublayer")
    else:
        attention.report("context_mismatch")


def _check_unprojected(attention: AttentionAdapter, s: Samples) -> None:
    expected = s.weights[:, 0] @ s.v
    if expected.shape != s.context.shape:
        attention.report("projected_values")
    elif not close(s.context, expected):
        factor = (s.context * expected).sum() / expected.square().sum()
        key = "context_mismatch__scaled" if close(s.context, factor * expected) else "projected_values"
        attention.report(key, factor=factor)
