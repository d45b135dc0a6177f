"""The exercise `pre-norm-block`: a Transformer block, built from the attention and norm classes that it is given."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from labkit import models
from labkit.checks import Exercise, Trial, close, difference, probes, weights
from labkit.models.layers import Part
from labkit_exercises.shared.dropout import check_dropout
from labkit_exercises.shared.feedback import Feedback, first
from labkit_exercises.shared.masks import padding_mask
from labkit_exercises.shared.residual_sums import check_residual_sums

BATCH, LENGTH, WIDTH, HEADS, D_FF = 3, 5, 14, 2, 11
ONE_NORM = "Only one norm runs. Each of the two sublayers has its own, with its own parameters."

FEEDBACK = Feedback(
    off_spec=["part_ignored", "post_norm"],
    norm_unused__second="The second norm has no effect. What does your feed-forward network read?",
    relu_after_ffn="Your feed-forward network's output is never negative. Where is its ReLU?",
    no_activation="Your feed-forward network is linear: its two layers act as one.",
    argument_ignored=f"For a width of {WIDTH} and {HEADS} heads, you built attention({{d_model}}, {{n_heads}}).",
    part_ignored="The `{name}` that you are given never runs. Build from it.",
    mask_not_passed="Your attention is not given the block's mask, so it sees everything.",
    wrong_maps="Your second result is not the weights that the attention returned.",
    norm_unused=ONE_NORM,
    norm_shared=ONE_NORM,
    post_norm="You normalize after each sum. Here each sublayer reads a normalized copy.",
    norm_unused__first="The queries, keys and values are not all the first norm's copy of x.",
    residual_path__attention="The second norm does not read x plus the attention's output. Check that sum.",
    residual_path="With the feed-forward weights at zero, the block should return x plus the attention's output, "
    "once. What do you add the feed-forward network's output to?",
)


class Block(nn.Module):
    def __init__(
        self, width: int, heads: int, d_ff: int, dropout: float, attention: Part, norm: Part
    ) -> None:
        super().__init__()
        self.attention = attention(width, heads)
        self.feed_forward = models.FeedForward(width, d_ff)
        self.first = norm(width)
        self.second = norm(width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        normed = self.first(x)
        attended, attention_weights = self.attention(normed, normed, normed, mask)
        x = x + self.dropout(attended)
        return x + self.dropout(self.feed_forward(self.second(x))), attention_weights


def _feed_forward_mistake(module: nn.Module, added: Callable[[Tensor], Tensor], z: Tensor) -> str:
    """Name any mistake in `added(z)`, which the block adds after the attention when its second norm returns z."""
    with weights.filled(module, 0, 0):
        if not close(added(z), 0):
            return "residual_path"
    return first(
        norm_unused__second=close(added(z), added(-z)),
        relu_after_ffn=added(z).min() > -1e-4,
        no_activation=close(added(z) + added(-z), 2 * added(0 * z), scale=10),
    )


def _check_wiring(trial: Trial, x: Tensor, mask: Tensor) -> None:
    """Pass norms and an attention that return fixed tensors, so that each tensor can be followed."""
    normed, second, attended = trial.randn(3, *x.shape)
    attention_weights = trial.randn(BATCH, HEADS, LENGTH, LENGTH).softmax(3)
    seen: dict[str, Any] = {}

    class Norm(nn.Module):
        def __init__(self, width: int, eps: float = 1e-5) -> None:
            super().__init__()

        def forward(self, x: Tensor) -> Tensor:
            seen.setdefault("norm", []).append((self, x.clone()))
            return (seen["second"] if "attention" in seen else normed) + 0 * x

    class Attention(nn.Module):
        def __init__(self, d_model: int, n_heads: int) -> None:
            super().__init__()
            if (d_model, n_heads) != (WIDTH, HEADS):
                FEEDBACK.report(trial, "argument_ignored", d_model=d_model, n_heads=n_heads)

        def forward(self, q: Tensor, k: Tensor, v: Tensor, mask: Any = None) -> tuple[Tensor, Tensor]:
            seen["attention"] = [q.clone(), k.clone(), v.clone()], mask
            return attended + 0 * v, attention_weights

    def run(second: Tensor) -> tuple[Tensor, ...]:
        seen.clear()
        seen["second"] = second
        results = probes.tensors(trial.call(module, x, mask), "the states", "the weights")
        probes.expect_shape(results[0], x.shape, "the states", [x, mask])
        probes.expect_finite(results)
        return results

    module = trial.build(WIDTH, HEADS, D_FF, 0.0, Attention, Norm)
    _, returned_weights = run(second)
    if missing := sorted({"attention", "norm"} - set(seen)):
        return FEEDBACK.report(trial, "part_ignored", name=missing[0])
    qkv, given_mask = seen["attention"]
    norms, norm_inputs = zip(*seen["norm"], strict=True)
    if difference(mask, given_mask):
        FEEDBACK.report(trial, "mask_not_passed")
    if difference(attention_weights, returned_weights):
        FEEDBACK.report(trial, "wrong_maps")
    key = first(
        norm_unused=len(norms) == 1,
        norm_shared=len(set(norms)) == 1,
        post_norm=not difference([x] * 3, qkv) and not difference(x + attended, norm_inputs[0]),
        norm_unused__first=difference([normed] * 3, qkv) or difference(x, norm_inputs[0]),
        residual_path__attention=difference(x + attended, norm_inputs[-1]),
    )
    FEEDBACK.report(trial, key or _feed_forward_mistake(module, lambda z: run(z)[0] - x - attended, second))


def _probe(trial: Trial) -> None:
    def build(dropout: float, d_ff: int = D_FF) -> nn.Module:
        return trial.build(WIDTH, HEADS, d_ff, dropout, models.MultiHeadAttention, nn.LayerNorm)

    x = trial.randn(BATCH, LENGTH, WIDTH)
    mask = padding_mask([LENGTH, 2, 4])
    _check_wiring(trial, x, mask)
    if trial.mistaken:
        return
    module = build(0.0)
    probes.check_gradients(trial, module, lambda x: trial.call(module, x, mask), {"x": x})
    check_residual_sums(trial, lambda x: trial.call(module, x, mask)[0], x)
    if weights.count(build(0.0, D_FF + 2)) == weights.count(module):
        FEEDBACK.report(trial, "argument_ignored__size", name="`d_ff`")
    check_dropout(trial, build, 2, x, mask)


SIGNATURE = "class (width, heads, d_ff, dropout, attention, norm) with forward(x, mask) -> states, weights"
BLOCK = Exercise(
    "pre-norm-block", SIGNATURE, Block, _probe, (nn.TransformerEncoderLayer, models.EncoderLayer)
)
