"""The exercises `encoder-layer` and `decoder-layer`, and their post-norm versions from the 2017 Transformer."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from labkit import models
from labkit.checks import Exercise, Trial, close, probes, weights
from labkit.models.layers import Part
from labkit_exercises.shared.dropout import check_dropout
from labkit_exercises.shared.feedback import Feedback
from labkit_exercises.shared.wiring import check_wiring

BATCH, LENGTH, SOURCE, WIDTH, HEADS, D_FF = 4, 5, 7, 24, 3, 22
PLAIN = models.MultiHeadAttention

FEEDBACK = Feedback(
    off_spec=["argument_ignored__heads", "rotary_cross_attention__argument", "rotary_cross_attention"],
    argument_ignored__heads="With n_heads={asked}, {name} have {got} heads.",
    batch_mixed="Changing one sentence changed another's output. Check your axes and your norm.",
    argument_ignored="Your self-attention is not built from the argument `attention`.",
    rotary_cross_attention__argument="Your cross-attention is built from `attention` too, so it would use RoPE when "
    "that does.",
    pre_norm="Your self-attention does not read x as it arrives. In the 2017 layer, each norm comes after a sum.",
    mask_ignored="Changing the padding changed the real tokens' outputs. Does the mask reach the attention?",
    cross_attention_roles="It works only when source and target have one length. In cross-attention, which of query, "
    "key and value come from the memory, and which mask goes with them?\n  {failure.text}",
    masks_swapped="Your third result is causal, and your second is not. Are the two masks swapped, or the two weights "
    "that you return?",
    causal_mask_not_passed="Changing the token at position {later} changed the output at position {earlier}, so the "
    "future leaks. Does self_mask reach the self-attention?",
    mask_ignored__memory="Changing the source's padding changed the output. Where does memory_mask go?",
    rotary_cross_attention="Reordering the memory's rows changed the output, so your cross-attention has positions of "
    "its own. Which class is it built from?",
)


class PostNormEncoderLayer(models.EncoderLayer):
    def __init__(
        self, d_model: int, n_heads: int, d_ff: int, dropout: float = 0.0, attention: Part = PLAIN
    ) -> None:
        super().__init__(d_model, n_heads, d_ff, dropout, attention)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        attended, weights = self.attention(x, x, x, mask)
        x = self.norms[0](x + self.dropout(attended))
        return self.norms[1](x + self.dropout(self.feed_forward(x))), weights


class PostNormDecoderLayer(models.DecoderLayer):
    def __init__(
        self, d_model: int, n_heads: int, d_ff: int, dropout: float = 0.0, attention: Part = PLAIN
    ) -> None:
        super().__init__(d_model, n_heads, d_ff, dropout, attention)

    def forward(
        self, x: Tensor, memory: Tensor, self_mask: Tensor | None = None, memory_mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        attended, self_weights = self.attention(x, x, x, self_mask)
        x = self.norms[0](x + self.dropout(attended))
        attended, cross_weights = self.cross_attention(x, memory, memory, memory_mask)
        x = self.norms[1](x + self.dropout(attended))
        return self.norms[2](x + self.dropout(self.feed_forward(x))), self_weights, cross_weights


def _results(
    trial: Trial, module: nn.Module, args: Sequence[Tensor], keys: dict[str, int]
) -> tuple[Tensor, ...]:
    """Call the layer. `keys` holds the name of each of its attention maps, and that map's number of keys."""
    results = probes.tensors(trial.call(module, *args), "x", *keys)
    batch, length, _ = args[0].shape
    probes.expect_shape(results[0], args[0].shape, "x", args)
    for found, (name, count) in zip(results[1:], keys.items(), strict=True):
        if found.dim() == 4 and found.size(1) != HEADS:
            FEEDBACK.report(trial, "argument_ignored__heads", asked=HEADS, name=name, got=found.size(1))
        else:
            probes.expect_shape(found, (batch, HEADS, length, count), name, args)
    probes.expect_finite(results)
    return results


def _padding(length: int) -> Tensor:
    return (torch.arange(length) < length - 2).expand(BATCH, 1, 1, length)


def _with_new_end(trial: Trial, x: Tensor) -> Tensor:
    return torch.cat([x[:, :-2], trial.randn(BATCH, 2, WIDTH)], dim=1)


def _check_layer(trial: Trial, module: nn.Module, run: probes.Run, inputs: dict[str, Tensor]) -> None:
    """Check a layer that has an attention for each of its inputs, and then a feed-forward network."""
    values = list(inputs.values())
    if not probes.is_repeatable(trial, run, values):
        return
    if probes.mixes_batch(run, values, [trial.randn(*value.shape) for value in values]):
        FEEDBACK.report(trial, "batch_mixed")
    check_wiring(trial, module, lambda x: run(x, *values[1:])[0], values[0], len(inputs) + 1, D_FF)
    probes.check_gradients(trial, module, run, inputs)
    if weights.count(trial.build(WIDTH, HEADS, D_FF + 3, 0.1)) == weights.count(module):
        FEEDBACK.report(trial, "argument_ignored__size", name="d_ff")


def _check_first_sublayer(trial: Trial, x: Tensor, *others: Tensor) -> None:
    """In a post-norm layer, the given attention must be the self-attention only, and must read x as it arrives."""
    seen: list[tuple[Tensor, Tensor, Tensor]] = []

    class Spy(models.MultiHeadAttention):
        def forward(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Any:
            seen.append((q, k, v))
            return super().forward(q, k, v, mask)

    trial.call(trial.build(WIDTH, HEADS, D_FF, 0.0, Spy), x, *others)
    if not seen or seen[0][1].shape != x.shape:
        FEEDBACK.report(trial, "argument_ignored")
    elif len(seen) > 1:
        FEEDBACK.report(trial, "rotary_cross_attention__argument")
    elif not all(close(given, x) for given in seen[0]):
        FEEDBACK.report(trial, "pre_norm")


def _probe_encoder(trial: Trial, post_norm: bool = False) -> None:
    module = trial.build(WIDTH, HEADS, D_FF, 0.1)
    x = trial.randn(BATCH, LENGTH, WIDTH)

    def run(x: Tensor) -> tuple[Tensor, ...]:
        return _results(trial, module, (x, _padding(LENGTH)), {"the weights": LENGTH})

    if not close(run(_with_new_end(trial, x))[0][:, :-2], run(x)[0][:, :-2]):
        FEEDBACK.report(trial, "mask_ignored")
    _check_layer(trial, module, run, {"x": x})
    check_dropout(trial, partial(trial.build, WIDTH, HEADS, D_FF), 2, x, _padding(LENGTH))
    if post_norm and not trial.mistaken:
        _check_first_sublayer(trial, x, _padding(LENGTH))


def _probe_decoder(trial: Trial, post_norm: bool = False) -> None:
    module = trial.build(WIDTH, HEADS, D_FF, 0.1)
    x, memory = trial.randn(BATCH, LENGTH, WIDTH), trial.randn(BATCH, SOURCE, WIDTH)
    causal = models.causal_mask(LENGTH)

    def run(x: Tensor, memory: Tensor) -> tuple[Tensor, ...]:
        keys = {"the self-attention weights": LENGTH, "the cross-attention weights": memory.size(1)}
        return _results(trial, module, (x, memory, causal, _padding(memory.size(1))), keys)

    if failure := probes.failure_of(run, x, memory):
        if probes.failure_of(run, x, memory[:, :LENGTH]):
            raise failure
        _, own, cross = run(x, memory[:, :LENGTH])
        key = "masks_swapped" if own.triu(1).any() and not cross.triu(1).any() else "cross_attention_roles"
        raise FEEDBACK.failure(key, failure=failure)
    if leak := probes.first_leak(lambda x: run(x, memory), [x], [trial.randn(*x.shape)]):
        FEEDBACK.report(trial, "causal_mask_not_passed", later=leak[0], earlier=leak[1])
    if not close(run(x, _with_new_end(trial, memory))[0], run(x, memory)[0]):
        FEEDBACK.report(trial, "mask_ignored__memory")
    _check_layer(trial, module, run, {"x": x, "the memory": memory})
    reordered = memory[:, [2, 0, 1, *range(3, SOURCE)]]
    if not trial.mistaken and not close(run(x, reordered)[0], run(x, memory)[0]):
        FEEDBACK.report(trial, "rotary_cross_attention")
    check_dropout(trial, partial(trial.build, WIDTH, HEADS, D_FF), 3, x, memory, causal, _padding(SOURCE))
    if post_norm and not trial.mistaken:
        _check_first_sublayer(trial, x, memory, causal, _padding(SOURCE))


FORBIDDEN = (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer, nn.MultiheadAttention)
ENCODES = "class (d_model, n_heads, d_ff, dropout{}) with forward(x, mask) -> x, weights"
DECODES = "class (d_model, n_heads, d_ff, dropout{}) with forward(x, memory, self_mask, memory_mask) -> x and two maps"
ENCODER = Exercise("encoder-layer", ENCODES.format(""), models.EncoderLayer, _probe_encoder, FORBIDDEN)
DECODER = Exercise("decoder-layer", DECODES.format(""), models.DecoderLayer, _probe_decoder, FORBIDDEN)
POST_NORM_ENCODER = Exercise(
    "post-norm-encoder-layer",
    ENCODES.format(", attention"),
    PostNormEncoderLayer,
    partial(_probe_encoder, post_norm=True),
    FORBIDDEN,
)
POST_NORM_DECODER = Exercise(
    "post-norm-decoder-layer",
    DECODES.format(", attention"),
    PostNormDecoderLayer,
    partial(_probe_decoder, post_norm=True),
    FORBIDDEN,
)
