"""Check what any attention must do: weight one sentence's keys by the query, whatever their order."""

from torch import Tensor

from labkit.checks import probes
from labkit.checks.comparison import close
from labkit.checks.probes import same
from labkit.checks.watch import RESHAPES
from labkit_exercises.shared.attention import causality
from labkit_exercises.shared.attention.adapter import AttentionAdapter, Size
from labkit_exercises.shared.attention.context import check_context, orient
from labkit_exercises.shared.attention.projections import interactions
from labkit_exercises.shared.feedback import first

_LEAKS = ("diagonal_masked", "mask_flipped", "mask_with_zero", "mask_ignored", "future_leak", "past_masked")
_AXES = ("softmax_over_queries", "softmax_wrong_axis", "not_normalised", "view_for_transpose")
_IGNORED = ("scores_discarded", "queries_ignored", "keys_ignored", "no_activation")
_ROLES = (*_IGNORED, "argument_order", "qk_swapped")


def check_mixing(attention: AttentionAdapter, projected: bool, additive: bool = False) -> bool:
    """Run the probes in an order in which one fault is not mistaken for another.

    Return whether the attention scores can be recovered from the weights, to check their scale and projections.
    """
    trial = attention.trial
    inputs = attention.inputs()
    results = attention(*inputs)
    if attention.causal:
        causality.check_diagonal(attention, results[1])
        is_nan = results[1].isnan()
        if trial.found("diagonal_masked") and is_nan.any():
            return False
        if (is_nan != is_nan[:1]).any():  # one sentence has NaN weights where another has none
            attention.report("mask_wrong_axes")
            return False
    probes.expect_finite(results)
    if not probes.is_repeatable(trial, attention, inputs) or not _check_batch(attention, results[1]):
        return False
    orient(attention)
    w = attention(*inputs)[1].detach()
    _check_sums(attention, w)
    if close(w, 1):
        return False
    _check_roles(attention, additive)
    if attention.causal:
        causality.check_triangle(attention, w)
    if not trial.found(*_ROLES) and not _ignores_order(attention):
        _report_order(attention, w)
    if attention.has_context and not trial.found("view_for_transpose", "argument_order", "keys_ignored"):
        check_context(attention, projected)
    if attention.causal and attention.has_context and not trial.found(*_LEAKS, *_AXES):
        causality.check_outputs(attention)
    if not trial.found(*_ROLES, "values_ignored"):
        _check_gradients(attention)
    unmeasurable = "view_for_transpose", "not_normalised", "softmax_wrong_axis", "always_causal"
    return not trial.found(*_ROLES, *unmeasurable)


def check_edges(attention: AttentionAdapter) -> None:
    """Try the smallest sizes, which are rare in training but always occur in decoding."""
    trial = attention.trial
    batch, queries, keys = attention.size
    if batch == queries == keys:
        return
    probes.report_edge(trial, attention.attempt(Size(1, queries, keys)), "a batch of one", "batch_of_one")
    if failure := attention.attempt(Size(2, queries, keys)):
        attention.report("batch_of_two", failure=failure)
    if queries > 1:
        single = Size(batch, 1, 1 if queries == keys else keys)
        probes.report_edge(trial, attention.attempt(single), "a single query", "single_query")
    if queries == keys:
        return
    if queries > 1 and (failure := attention.attempt(Size(batch, keys, queries))):
        attention.report("equal_lengths_assumed", failure=failure)
    if not trial.found("bare_squeeze") and (failure := attention.attempt(Size(batch, queries, 1))):
        attention.report("single_key", failure=failure)


def _report_over_queries(attention: AttentionAdapter) -> None:
    hint = " A softmax over axis 1 is right only when the keys come first."
    attention.report("softmax_over_queries", hint=hint if attention.maps[0] == "BKQ" else "")


def _check_batch(attention: AttentionAdapter, w: Tensor) -> bool:
    """Return whether each sentence's result is independent of the other sentences, and of its index."""
    watch = attention.trial.watch
    inputs = attention.inputs()
    if probes.mixes_batch(attention, inputs, attention.inputs()):
        seen = "Changing one sentence changed the result for another in its batch."
        key = first(softmax_wrong_axis__batch=close(w.sum(0), 1), view_for_transpose=watch.saw(*RESHAPES))
        attention.report(key or "batch_mixed", seen=seen)
        return False
    if probes.depends_on_place(attention, inputs):
        attention.report("mask_wrong_axes" if attention.causal else "batch_mixed__index")
        orient(attention)
        if attention.causal and not close((w := attention(*inputs)[1]).sum(-1), 1) and close(w.sum(-2), 1):
            _report_over_queries(attention)
        if watch.saw("scramble"):
            seen = "One of your reshapes also mixes positions with features."
            attention.report("view_for_transpose", seen=seen)
        return False
    return True


def _check_sums(attention: AttentionAdapter, w: Tensor) -> None:
    totals = w.sum(-1)
    if close(totals, 1) and (w >= 0).all():
        return
    is_scrambled = attention.trial.watch.saw("scramble")
    zeroed = attention.causal and close(w.triu(1), 0) and bool((w >= 0).all())
    if close(w, 1) and attention.size.queries == 1:
        attention.report("softmax_wrong_axis")
    elif close(w.sum(-2), 1):
        _report_over_queries(attention)
        if is_scrambled and attention.causal:
            seen = "The weights reach the values with queries and keys the wrong way round."
            attention.report("view_for_transpose", seen=seen)
    elif close(w.sum(1), 1):
        attention.report("softmax_wrong_axis__heads")
    elif zeroed and (close(totals[..., -1], 1) or close(w[..., 0].sum(-1), 1)):
        attention.report("mask_with_zero__causal")
        if not close(totals[..., -1], 1):
            _report_over_queries(attention)
    elif is_scrambled:
        attention.report("view_for_transpose", seen="Your weights do not sum to 1 along any axis.")
    else:
        attention.report("not_normalised", low=w.min(), high=w.max(), total=totals.flatten()[0])


def _check_roles(attention: AttentionAdapter, additive: bool) -> None:
    (q, k, v), (q2, k2, v2) = attention.inputs(), attention.inputs()
    w = attention(q, k, v)[1]

    def moves(*inputs: Tensor) -> bool:
        return not close(attention(*inputs)[1], w, 1e-5)

    def is_uniform(*inputs: Tensor) -> bool:
        row = attention(*inputs)[1][:, :, -1, :-1]
        return close(row, row[..., :1], 1e-5)

    by_queries, by_keys = moves(3 * q2, k, v), moves(q, k2, v)
    key = first(
        argument_order=moves(q, k, v2),
        scores_discarded=not by_queries and not by_keys,
        no_activation=not by_queries and additive,
        queries_ignored=not by_queries,
        keys_ignored=not by_keys,
    )
    attention.report(key)
    if key or attention.size.queries != attention.size.keys or not close(w.sum(-1), 1):
        return
    if is_uniform(q[:, :1].expand_as(q), k, v) and not is_uniform(q, k[:, :1].expand_as(k), v):
        attention.report("qk_swapped")
        if not attention.causal:
            _report_over_queries(attention)


def _ignores_order(attention: AttentionAdapter) -> bool:
    if attention.causal:  # the mask ties positions down, so look only at pairs that it allows
        q, k = attention.trial.randn(2, 3, attention.widths[0])
        before, after = interactions(attention, q, k), interactions(attention, q.roll(1, 0), k.flip(0))
        if not before.isfinite().all():
            return True  # `check_triangle` reports a mask that hides these pairs
        return close(after, before.roll(1, 1).flip(2), 2e-3, scale=10)
    q, k, v = attention.inputs()
    context, w = attention(q, k, v)
    keys = attention(q, k.roll(1, 1), v.roll(1, 1))
    queries = attention(q.roll(1, 1), k, v)
    return same(keys, (context, w.roll(1, 3))) and same(queries, (context.roll(1, 1), w.roll(1, 2)))


def _report_order(attention: AttentionAdapter, w: Tensor) -> None:
    watch = attention.trial.watch
    if not attention.causal and w.size(-2) > 1 and close(w.triu(1), 0, causality.NOTHING):
        return attention.report("always_causal")
    is_scrambled = watch.saw("scramble") or (attention.heads == 1 and watch.saw(*RESHAPES))
    key = "view_for_transpose" if is_scrambled else "position_added_to_qk"
    attention.report(key, seen="Reordering the words did more than reorder the result.")


def _check_gradients(attention: AttentionAdapter) -> None:
    named = dict(zip(("the queries", "the keys", "the values"), attention.inputs(), strict=True))
    if attention.keys_are_values:
        del named["the values"]
    probes.check_gradients(
        attention.trial, attention.module, lambda q, k, v=None: attention(q, k, k if v is None else v), named
    )
