"""The exercises `additive-attention`, `scaled-dot-attention` and `causal-attention`, whose weights are (B, S, k)."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from labkit import models
from labkit.checks import Exercise, Failure, Trial, close, probes, weights
from labkit_exercises.shared import attention as common
from labkit_exercises.shared import references
from labkit_exercises.shared.attention import AttentionAdapter, Size
from labkit_exercises.shared.batches import check_edge
from labkit_exercises.shared.feedback import Feedback

HIDDEN = 6
FEEDBACK = Feedback(
    off_spec=["not_additive", "finished_part", "no_2d_query__causal"],
    warnings=["weights_queries_first"],
    not_additive="Your attention scores are dot products. Here a small network should score each query-key pair.",
    squashed_scores="No key can get more than e times the weight of another, so your attention scores lie between 0 "
    "and 1. Do they pass through a sigmoid, or through a softmax twice?",
    no_softmax="Your weights sum to 1, but no softmax or exponential ran. How do you turn the attention scores into "
    "weights?",
    sums_over_queries="For several queries you return one context vector for each sentence, but each query needs its "
    "own. Which axis does your weighted sum remove?",
    equal_lengths_assumed="It works only with as many queries as keys. {failure}",
    no_3d_query="It takes one query (B, H), but not several queries (B, k, H). {failure}",
    mask_wrong_axes="It works only when the batch size equals the sequence length. Which two axes does your mask "
    "cover? {failure}",
    weights_queries_first="Your weights are (batch, queries, keys), but the plots expect the keys first.",
    no_2d_query="It takes queries (B, k, H), but not the single query (B, H) of a recurrent decoder. {failure}",
    no_2d_query__causal="It takes queries (B, k, H), but the exercise also allows a single query (B, H). {failure}",
    no_2d_query__differs="A query (B, H) gives a different result from the same query as (B, 1, H).",
    finished_part="You call PyTorch's scaled_dot_product_attention, but the exercise is to write that step yourself.",
)


def _single_query(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    return q[:, 0], k, v


def _probe_additive(trial: Trial) -> None:
    layouts = ("B1D", "BD", "BD1"), ("BK1", "BK", "B1K")
    attention = AttentionAdapter(trial, trial.build(10), (10, 10), Size(3, 1, 7), *layouts, _single_query)
    common.settle([attention])
    attention.report_layouts("(batch, 1, features)", "(batch, keys, 1)")
    if common.check_mixing(attention, projected=False, additive=True):
        if common.is_dot_product(attention):
            FEEDBACK.report(trial, "not_additive")
        elif _has_squashed_scores(attention):
            FEEDBACK.report(trial, "squashed_scores")
        elif not re.search("softmax|exp|pow|scaled_dot", " ".join(trial.watch.lines)):
            FEEDBACK.report(trial, "no_softmax")
    common.check_edges(attention)


def _has_squashed_scores(attention: AttentionAdapter) -> bool:
    """Return whether the attention scores span a range of exactly 1 when the layers' weights are very large."""
    before = [(weight, weight.data) for weight in weights.trainable(attention.module)]
    for weight, data in before:
        weight.data = 30 * data
    logs = torch.cat([attention(*attention.inputs())[1].detach().log() for _ in range(4)])
    for weight, data in before:
        weight.data = data
    return close((logs.amax(-1) - logs.amin(-1)).max(), 1, 1e-3)


def _probe_dot_product(trial: Trial, causal: bool = False) -> None:
    layouts = ("BQD", "BDQ", "BD", "B1D"), ("BKQ", "BQK")
    size = Size(3, 5, 5 if causal else 7)
    usual = AttentionAdapter(trial, trial.build(HIDDEN), (HIDDEN, HIDDEN), size, *layouts, causal=causal)
    square = replace(usual, size=Size(5 if causal else 3, 5, 5))
    single = replace(usual, size=Size(3, 1, 1 if causal else 7), arguments=_single_query)
    with suppress(Failure):
        context, _ = probes.tensors(trial.call(usual.module, *usual.inputs()), "the context", "the weights")
        if context.shape in ((size.batch, HIDDEN), (size.batch, 1, HIDDEN)):
            FEEDBACK.report(trial, "sums_over_queries")
    attention, failure = common.settle([usual, square] if causal else [usual, square, single])
    has_wrong_mask = causal and attention is square
    if attention is single:
        FEEDBACK.report(trial, "no_3d_query", failure=failure)
    elif attention is square:
        FEEDBACK.report(trial, "mask_wrong_axes" if causal else "equal_lengths_assumed", failure=failure)
    attention.report_layouts("(batch, queries, features)" if attention.has_context else "", "")
    if common.check_mixing(attention, projected=True) and not has_wrong_mask:
        common.check_dot_product(attention, HIDDEN)
        common.check_value_path(attention, layers=1)
    if attention.map_layout == "BQK":
        FEEDBACK.report(trial, "weights_queries_first")
    if attention is not single and not has_wrong_mask:
        _check_single_query(trial, attention, single.size)
    common.check_edges(attention)
    has_own_softmax = trial.watch.saw("softmax", "exp", "log_softmax")
    if trial.watch.saw("scaled_dot_product_attention") and not has_own_softmax:
        FEEDBACK.report(trial, "finished_part")


def _check_single_query(trial: Trial, attention: AttentionAdapter, size: Size) -> None:
    """Check that a query (B, H) behaves like the same query as (B, 1, H)."""
    single = replace(attention, size=size, arguments=_single_query)
    inputs = single.inputs()
    if failure := probes.failure_of(single, *inputs):
        FEEDBACK.report(trial, "no_2d_query__causal" if attention.causal else "no_2d_query", failure=failure)
    elif not attention.attempt(size):
        expected = attention(*inputs)
        if probes.same(single(*inputs), expected):
            check_edge(trial, "batch_of_one", single, *single.inputs(size._replace(batch=1)))
        elif expected[0].isfinite().all():
            FEEDBACK.report(trial, "no_2d_query__differs")
        elif not trial.mistaken:
            probes.expect_finite(expected)


ADDITIVE_SIGNATURE = "class (hidden_size) with forward(queries (B,H), keys, values) -> (B,1,H), (B,S,1)"
SIGNATURE = "class (hidden_size) with forward(queries (B,H) or (B,k,H), keys, values) -> (B,k,H), (B,S,k)"
FORBIDDEN = (nn.MultiheadAttention, F.multi_head_attention_forward, models.attend)
ADDITIVE = Exercise(
    "additive-attention", ADDITIVE_SIGNATURE, references.AdditiveAttention, _probe_additive, FORBIDDEN
)
SCALED_DOT = Exercise(
    "scaled-dot-attention", SIGNATURE, references.ScaledDotAttention, _probe_dot_product, FORBIDDEN
)
CAUSAL = Exercise(
    "causal-attention",
    SIGNATURE,
    references.CausalAttention,
    partial(_probe_dot_product, causal=True),
    FORBIDDEN,
)
