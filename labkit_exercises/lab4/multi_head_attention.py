"""The exercise `multi-head-attention`."""

from contextlib import ExitStack
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from labkit import models
from labkit.checks import Exercise, Trial, probes, weights
from labkit.checks.trial import accepts
from labkit_exercises.shared import attention as common
from labkit_exercises.shared.attention import AttentionAdapter, Size
from labkit_exercises.shared.attention.masks import check_masks
from labkit_exercises.shared.feedback import Feedback, first

WIDTH, HEADS = 12, 2

FEEDBACK = Feedback(
    off_spec=["mask_required", "time_major", "wrong_signature", "shared_projection"],
    warnings=["mask_required__default"],
    mask_required__default="Your mask has no default, so every caller must pass one, if only None.",
    mask_required="It works only when given a mask, which should be optional. {failure}",
    wrong_shape="Your weights are (batch, queries, keys). Return one map for every head.",
    equal_lengths_assumed="It works only with as many queries as keys, so it cannot serve as cross-attention. Whose "
    "length does each reshape use? {failure}",
    time_major="You read the inputs as (length, batch, width). Here the batch comes first.",
    wrong_signature="Your first argument is not the queries. The order is q, k, v.",
    shared_projection="One layer projects both the values and the output.",
)


def _all_true(q: Tensor, k: Tensor) -> tuple[Tensor]:
    return (torch.ones(len(q), 1, q.size(1), k.size(1), dtype=torch.bool),)


def _time_major(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    return tuple(x.transpose(0, 1) for x in (q, k, v))


def _adapt(trial: Trial) -> AttentionAdapter:
    """Find a way to call the answer, and report how that way departs from the exercise's signature."""
    module = trial.build(WIDTH, HEADS)
    maps = ("BHQK", "HBQK", "BQHK", "BHKQ", "BQKH")
    usual = AttentionAdapter(trial, module, (WIDTH, WIDTH), Size(3, 5, 7), ("BQD",), maps, heads=HEADS)
    if not accepts(module, usual.inputs()) and accepts(module, (*usual.inputs(), None)):
        FEEDBACK.report(trial, "mask_required__default")
        usual.no_mask = lambda q, k: (None,)
    ways = [
        usual,
        replace(usual, arguments=lambda q, k, v: (k, q, v)),
        replace(usual, arguments=lambda q, k, v: (v, k, q)),
        replace(usual, arguments=_time_major, outputs=("QBD",)),
        replace(usual, size=Size(3, 5, 5)),
        replace(usual, maps=("BQK",)),
    ]
    attention, failure = common.settle([*ways, *(replace(way, no_mask=_all_true) for way in ways)])
    if attention.no_mask is _all_true:
        FEEDBACK.report(trial, "mask_required", failure=failure)
    if attention.map_layout == "BQK":
        raise FEEDBACK.failure("wrong_shape")
    key = first(
        equal_lengths_assumed=attention.size != usual.size,
        time_major=attention.arguments is _time_major,
        wrong_signature=attention.arguments is not usual.arguments,
    )
    FEEDBACK.report(trial, key, failure=failure)
    return attention


def _check_output_projection(attention: AttentionAdapter) -> None:
    """Report a linear layer that projects the values and also runs last, on the joined heads."""
    q, k, v = attention.inputs()
    calls: list[tuple[nn.Module, bool]] = []

    def record(layer: nn.Module, args: tuple[Tensor, ...]) -> None:
        calls.append((layer, any(torch.equal(arg.flatten(), v.flatten()) for arg in args)))

    with ExitStack() as hooks:
        for layer in weights.layers(attention.module):
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_pre_hook(record))
        attention(q, k, v)
    if calls and calls[-1][0].out_features == WIDTH and not calls[-1][1] and (calls[-1][0], True) in calls:
        FEEDBACK.report(attention.trial, "shared_projection")


def _probe(trial: Trial) -> None:
    def run_with_sizes(width: int, heads: int) -> None:
        other = replace(attention, module=trial.build(width, heads), widths=(width, width), heads=heads)
        other(*other.inputs())

    attention = _adapt(trial)
    attention.report_layouts("(batch, queries, width)", "(batch, heads, queries, keys)")
    if common.check_mixing(attention, projected=True):
        common.check_dot_product(attention, WIDTH // HEADS)
        common.check_value_path(attention, layers=2)
    if not trial.found("not_repeatable", "always_causal"):
        check_masks(attention)
    common.check_edges(attention)
    if not trial.mistaken:
        _check_output_projection(attention)
    for width, heads in ((16, 4), (8, 1)):
        failure = probes.failure_of(run_with_sizes, width, heads)
        probes.report_edge(trial, failure, f"d_model={width} and n_heads={heads}", "argument_ignored")


MULTI_HEAD = Exercise(
    "multi-head-attention",
    "class (d_model, n_heads) with forward(q, k, v, mask=None) -> (B,Q,d), (B,heads,Q,K)",
    models.MultiHeadAttention,
    _probe,
    (nn.MultiheadAttention, F.multi_head_attention_forward),
)
