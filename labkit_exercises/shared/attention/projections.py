"""Measure the scale and the projections of a dot-product attention, without knowing its layers."""

import math

import torch
from torch import Tensor

from labkit.checks import probes, weights
from labkit.checks.comparison import close
from labkit_exercises.shared.attention.adapter import AttentionAdapter, Size
from labkit_exercises.shared.feedback import first

_FILL = 0.25
_BASE = 0.05  # added to inputs so that no score is exactly zero, which some masks take for the future


def interactions(attention: AttentionAdapter, q: Tensor, k: Tensor) -> Tensor:
    """Return the attention scores (heads, m, n) of m queries for n keys, minus the mean of each row and column.

    Centering removes the biases and the softmax's denominator. The queries come after the keys, so that no causal
    mask hides anything.
    """
    m, n = len(q), len(k)
    if attention.size.queries == 1:
        keys = k.expand(m, -1, -1)
        w = attention(q[:, None], keys, keys)[1][:, :, 0].transpose(0, 1)
    else:
        queries = torch.cat([q.new_zeros(n, q.size(1)), q]).expand(attention.size.batch, -1, -1)
        keys = torch.cat([k, k.new_zeros(m, k.size(1))]).expand(attention.size.batch, -1, -1)
        w = attention(queries, keys, keys)[1][0, :, n:, :n]
    logs = w.detach().log()
    logs = logs - logs.mean(-1, keepdim=True)
    return logs - logs.mean(-2, keepdim=True)


def _bilinear_form(attention: AttentionAdapter) -> Tensor:
    """Return the matrix M (heads, query size, key size) for which an attention score is q M k."""
    q, k = (torch.cat([torch.zeros(1, width), torch.eye(width)]) + _BASE for width in attention.widths)
    table = interactions(attention, q, k)
    return table[:, 1:, 1:] - table[:, :1, 1:] - table[:, 1:, :1] + table[:, :1, :1]


def _fits(attention: AttentionAdapter, form: Tensor) -> bool:
    q, k = (attention.trial.randn(5, width) for width in attention.widths)
    expected = (q - q.mean(0)) @ form @ (k - k.mean(0)).T
    actual = interactions(attention, q, k)
    return not actual.isfinite().all() or close(actual, expected, 1e-2)  # a weight may underflow to 0


def _cannot_measure(attention: AttentionAdapter, what: str) -> None:
    """Ask a person, unless a mistake that was already found explains why a measurement failed."""
    trial = attention.trial
    if not trial.mistaken:
        trial.cannot_tell(f"The scale of your {what} could not be measured, as it can for one projection.")


def is_dot_product(attention: AttentionAdapter) -> bool:
    form = _bilinear_form(attention)
    return bool(form.abs().max() > 0.02) and _fits(attention, form)


def _degree(low: float, high: float) -> int | None:
    """Return the number of weight matrices on a path, from its gains before and after doubling every weight."""
    exponent = math.log2(high / low) if 1e-6 < low < math.inf and 1e-6 < high < math.inf else math.nan
    return round(exponent) if math.isfinite(exponent) and abs(exponent - round(exponent)) < 0.02 else None


def _score_gain(attention: AttentionAdapter, fill: float) -> float:
    """Return q M k for two unit inputs when every weight is `fill`, which is fill² × width × scale.

    It is measured as a difference between calls, so that any positional term cancels.
    """
    q, k = (torch.eye(width)[:1] * torch.tensor([[0.0], [1.0]]) for width in attention.widths)
    with weights.filled(attention.module, fill, 0.01):
        corners = [interactions(attention, a * q + _BASE, b * k + _BASE) for a in (0, 1) for b in (0, 1)]
    table = corners[0] - corners[1] - corners[2] + corners[3]
    gains = 4 * table[:, 1, 1]  # centering a 2 × 2 table leaves a quarter in each entry
    return float(gains[gains.abs().argmax()])


def check_dot_product(attention: AttentionAdapter, width: int) -> None:
    """Check that the scores are dot products of separate projections of this size, divided by its square root."""
    form = _bilinear_form(attention)
    if not form.isfinite().all():
        return _cannot_measure(attention, "attention scores")
    if not attention.trial.found("position_added_to_qk"):
        if not _fits(attention, form):
            return attention.report("not_dot_product")
        is_square = form.size(1) == form.size(2)
        if is_square and (form - form.mT).abs().max() < 1e-2 * form.abs().max() and not _is_diagonal(form):
            attention.report("shared_projection")
        if attention.heads > 1:
            _check_heads(attention, form)
            if (torch.linalg.matrix_rank(form, rtol=5e-3) > width).all():
                width = attention.widths[0]  # every head is as wide as the model
    low, high = _score_gain(attention, _FILL), _score_gain(attention, 2 * _FILL)
    degree = _degree(abs(low), abs(high))
    if degree == 2:
        _check_scale(attention, width * _FILL**2 / low, width)
    elif degree == 1:
        attention.report("no_projection__one")
    elif degree == 0 and _is_diagonal(form):
        attention.report("no_projection__neither")
    else:
        _cannot_measure(attention, "attention scores")


def _is_diagonal(form: Tensor) -> bool:
    return close(form.triu(1), 0) and close(form.tril(-1), 0)


def _check_heads(attention: AttentionAdapter, form: Tensor) -> None:
    tiny = 1e-3 * form.abs().max()
    if (form - form[:1]).abs().max() < tiny:
        attention.report("heads_share_projection")
    elif (form.abs().amax(-1) < tiny).any(-1).all() and not _is_diagonal(form):
        attention.report("heads_share_projection__slices")


def _check_scale(attention: AttentionAdapter, divisor: float, width: int) -> None:
    def is_root_of(size: int) -> bool:
        return math.isclose(divisor, math.sqrt(size), rel_tol=0.02)

    if not is_root_of(width):
        key = first(
            no_scale=is_root_of(1),
            scale_d_model=attention.heads > 1 and is_root_of(attention.widths[0]),
            wrong_scale=not attention.trial.found("position_added_to_qk"),  # a rotation changes the gain too
        )
        attention.report(key, width=width, heads=attention.heads, divisor=divisor, right=math.sqrt(width))


def _value_gain(attention: AttentionAdapter, fill: float) -> float:
    q, k, v = (torch.full_like(x, 0.1) for x in attention.inputs())
    with weights.filled(attention.module, fill, 0.01):
        change = attention(q, k, v + torch.eye(v.size(-1))[0])[0] - attention(q, k, v)[0]
    return float(change[0, -1].detach().abs().max())


def check_value_path(attention: AttentionAdapter, layers: int) -> None:
    """Check that the values pass through this many layers, none of which projects the queries or keys."""
    trial = attention.trial
    if not attention.has_context or trial.found("context_mismatch", "extra_sublayer", "values_ignored"):
        return
    low, high = _value_gain(attention, _FILL), _value_gain(attention, 2 * _FILL)
    degree = _degree(low, high)
    is_average = not trial.found("softmax_over_queries", "mask_with_zero")
    if degree is None:
        return _cannot_measure(attention, "values")
    if degree < layers:
        _report_missing_layer(attention, degree, layers)
    elif degree > layers and 2 in trial.watch.linear_uses.values():
        attention.report("projection_twice", degree=degree, layers=layers)
    elif degree == layers == 1 and is_average and not math.isclose(low, _FILL, rel_tol=0.02):
        attention.report("context_mismatch__scaled", factor=low / _FILL)
    _check_own_layer(attention)


def _heads_are_mixed(attention: AttentionAdapter, context: Tensor, w: Tensor) -> bool:
    """Return whether the first output feature depends on most of the weights behind the attention scores."""
    for_scores = probes.reached(attention.trial, attention.module, w)
    for_feature = probes.reached(attention.trial, attention.module, context[..., 0])
    return bool((for_feature & for_scores).sum() > 0.75 * for_scores.sum())


def _report_missing_layer(attention: AttentionAdapter, degree: int, layers: int) -> None:
    q, k, v = attention.inputs()
    context, w = attention(q, k, v.requires_grad_())
    if layers == 2:
        can_tell = degree == 1 and not attention.trial.found("heads_share_projection")
        is_mixed = can_tell and _heads_are_mixed(attention, context, w)
        attention.report("no_projection__values" if is_mixed else "no_output_projection")
    elif close(context, w[:, 0] @ v):
        attention.report("no_projection__values")


def _check_own_layer(attention: AttentionAdapter) -> None:
    """Find a projection that the values share. With one key, no other projection affects the output."""
    alone = Size(attention.size.batch, 1, 1)
    if attention.attempt(alone):
        return
    for_values = probes.reached(attention.trial, attention.module, attention(*attention.inputs(alone))[0])
    for_scores = probes.reached(attention.trial, attention.module, attention(*attention.inputs())[1])
    if (for_values & for_scores).sum() > attention.widths[1]:
        attention.report("shared_projection__values")
