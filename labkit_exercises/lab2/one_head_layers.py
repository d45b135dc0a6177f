"""The exercises `one-head-encoder-layer` and `one-head-decoder-layer`.

The answer is given attentions whose results the probe chooses, so it is a function of x and of those results.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from labkit.checks import Exercise, Trial, difference, probes, weights
from labkit.checks.arguments import describe
from labkit_exercises.shared.batches import require_repeatable
from labkit_exercises.shared.feedback import Feedback

LayerClass = Callable[..., nn.Module]
B, T, S, H = 2, 5, 3, 14
RECTIFIERS = ("relu", "relu_", "leaky_relu", "prelu")
SMOOTH_ACTIVATIONS = ("gelu", "silu", "elu", "selu", "mish", "softplus", "tanh")
HANDWRITTEN_ACTIVATIONS = ("sigmoid", "clamp", "clamp_min", "clip", "max", "maximum", "where", "gt", "__gt__")
FEEDBACK = Feedback(
    off_spec=["mixed_norm", "no_norm", "norm_shared"],
    wrong_weights="The weights that you return are not the attentions' own, in the order that the exercise asks for.",
    positions_mixed="Outside the attention, one position changes another. Over which axis do you normalize?",
    attention_shared="One attention serves as both self-attention and cross-attention, and the other never runs.",
    attention_not_used="Each attention that you are given should be built, and should run once in each call.",
    attentions_swapped="`self_attention` reads the memory, and `cross_attention` does not.",
    self_attention_roles="In self-attention, the queries, keys and values should all be the same tensor.",
    cross_attention_roles=f"With T = {T} and S = {S}, the cross-attention got {{given}}. Where should its queries "
    "come from, and where its keys and values?",
    stale_query="The cross-attention's queries do not depend on the self-attention's result. Which x do they read?",
    stale_query__branch="The cross-attention's queries do not come from the sum of x and the self-attention's result. "
    "Which tensor do they read?",
    residual_path__attention="An attention's result is not simply added to the x that came in. Is it dropped, does it "
    "replace x, or is it added to a normalized or an older copy?",
    no_feed_forward="None of your linear layers changes the result. Do you use the feed-forward network?",
    double_residual="x reaches the result twice, but each sublayer needs only one residual connection.",
    residual_path="With the feed-forward network's weights at zero, x does not pass through the layer. What is that "
    "network's result added to?",
    residual_path__sign="When the feed-forward network's result rises, the layer's result falls. How does a residual "
    "connection combine the two?",
    no_activation="The feed-forward network has no activation function, so its two layers can do no more than one.",
    mixed_norm="The attention reads a normalized copy of x (pre-norm), but a later norm replaces x itself (post-norm).",
    no_norm="The input of one sublayer grows with x. Does each sublayer read a normalized copy?",
    norm_shared="One layer norm serves two sublayers. It learns a gain and a bias, so each sublayer needs its own.",
)


def _norm_and_feed_forward(size: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 2 * size), nn.ReLU(), nn.Linear(2 * size, size))


class OneHeadEncoderLayer(nn.Module):
    def __init__(self, hidden_size: int, attention: LayerClass) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(hidden_size)
        self.attend = attention(hidden_size)
        self.feed_forward = _norm_and_feed_forward(hidden_size)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        context, self_weights = self.attend(*[self.norm(x)] * 3)
        x = x + context
        return x + self.feed_forward(x), self_weights


class OneHeadDecoderLayer(nn.Module):
    def __init__(self, hidden_size: int, self_attention: LayerClass, cross_attention: LayerClass) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(hidden_size)
        self.attend = self_attention(hidden_size)
        self.cross_norm = nn.LayerNorm(hidden_size)
        self.cross = cross_attention(hidden_size)
        self.feed_forward = _norm_and_feed_forward(hidden_size)

    def forward(self, x: Tensor, memory: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        context, self_weights = self.attend(*[self.norm(x)] * 3)
        x = x + context
        context, cross_weights = self.cross(self.cross_norm(x), memory, memory)
        x = x + context
        return x + self.feed_forward(x), self_weights, cross_weights


class ScriptedAttention(nn.Module):
    """An attention that returns a chosen context, and records its inputs."""

    def __init__(self, trial: Trial, keys: int) -> None:
        super().__init__()
        self.context = trial.randn(B, T, H)
        self.weights = trial.randn(B, keys, T).softmax(1)
        self.calls: list[tuple[Tensor, Tensor, Tensor]] = []

    def build(self, hidden_size: int) -> nn.Module:
        """Stand in for the class that the answer calls."""
        if hidden_size != H:
            raise ValueError(f"The attention takes hidden_size, but was built with {describe(hidden_size)}.")
        return self

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        self.calls.append((queries, keys, values))
        return self.context.clone(), self.weights.clone()


class Layer:
    """Calls the answer as a function of x and of the contexts that its attentions return."""

    def __init__(self, trial: Trial, decodes: bool) -> None:
        self.trial = trial
        self.memory = [trial.randn(B, S, H)] if decodes else []
        self.attentions = [ScriptedAttention(trial, keys) for keys in (T, S)[: 1 + decodes]]
        self.module = trial.build(H, *(attention.build for attention in self.attentions))

    def results(self, x: Tensor, *contexts: Tensor) -> tuple[Tensor, ...]:
        for attention, context in zip(self.attentions, contexts, strict=True):
            attention.context = context
            attention.calls.clear()
        names = ("x", "the self-attention's weights", "the cross-attention's weights")[: 1 + len(contexts)]
        results = probes.tensors(self.trial.call(self.module, x, *self.memory), *names)
        probes.expect_shape(results[0], x.shape, "x", [x, *self.memory])
        return results

    def __call__(self, *inputs: Tensor) -> Tensor:
        return self.results(*inputs)[0]

    def queries(self) -> list[Tensor]:
        return [attention.calls[0][0] for attention in self.attentions]

    def with_queries(self, *inputs: Tensor) -> list[Tensor]:
        """Return everything that the layer's weights reach, since the scripted contexts ignore the queries."""
        return [torch.stack([self(*inputs), *self.queries()])]


def _differ(expected: object, actual: object, tolerance: float = 1e-3) -> bool:
    return bool(difference(expected, actual, tolerance=tolerance))


def _probe(trial: Trial, decodes: bool = False) -> None:
    layer = Layer(trial, decodes)
    inputs = list(trial.randn(2 + decodes, B, T, H))
    require_repeatable(trial, layer.results, inputs)
    output, *returned_weights = layer.results(*inputs)
    _check_calls(layer, inputs)
    if _differ([attention.weights for attention in layer.attentions], returned_weights):
        FEEDBACK.report(trial, "wrong_weights")
    changed = torch.stack(inputs)
    changed[:, 0, 1] = trial.randn(len(inputs), H)
    if ((layer(*changed) - output).abs().amax(-1) > 1e-3).sum() > 1:
        raise FEEDBACK.failure("positions_mixed")
    is_post_norm = bool(layer(*(1000 * x for x in inputs)).std() < 20)
    _check_attention_residuals(layer, inputs, trial.randn(B, T, H))
    _check_feed_forward(layer, inputs, trial.randn(B, T, H), is_post_norm)
    if not trial.watch.saw(*RECTIFIERS, *SMOOTH_ACTIVATIONS, *HANDWRITTEN_ACTIVATIONS):
        FEEDBACK.report(trial, "no_activation")
    _check_norms(trial, layer, inputs, is_post_norm)
    names = ("x", "the self-attention", "the cross-attention")
    probes.check_gradients(trial, layer.module, layer.with_queries, dict(zip(names, inputs, strict=False)))


def _check_calls(layer: Layer, inputs: list[Tensor]) -> None:
    counts = sorted(len(attention.calls) for attention in layer.attentions)
    if set(counts) != {1}:
        raise FEEDBACK.failure("attention_shared" if counts == [0, 2] else "attention_not_used")
    own, *cross = (attention.calls[0] for attention in layer.attentions)
    if cross and own[1].shape == (B, S, H) != cross[0][1].shape:
        raise FEEDBACK.failure("attentions_swapped")
    if _differ((own[0],) * 3, own):
        raise FEEDBACK.failure("self_attention_roles")
    if cross and [x.shape for x in cross[0]] != [(B, T, H), (B, S, H), (B, S, H)]:
        raise FEEDBACK.failure("cross_attention_roles", given=", ".join(map(describe, cross[0])))
    if cross and not _differ(cross[0][0], layer.with_queries(inputs[0], inputs[2], inputs[2])[0][2]):
        raise FEEDBACK.failure("stale_query")


def _check_attention_residuals(layer: Layer, inputs: list[Tensor], shift: Tensor) -> None:
    """Check that what is added to x can be taken from an attention's result, as it can in a sum."""
    x, own, *cross = inputs
    output = layer(*inputs)
    if _differ(output, layer(x + shift, own - shift, *cross)):
        raise FEEDBACK.failure("residual_path__attention")
    query = layer.queries()[-1]
    if cross and _differ(query, layer.with_queries(*inputs)[0][2]):
        raise FEEDBACK.failure("stale_query__branch")
    if cross and _differ(output, layer(x + shift, own, cross[0] - shift)):
        post_norm_shift = layer.queries()[-1] - query
        if _differ(output, layer(x + shift, own, cross[0] - post_norm_shift)):
            raise FEEDBACK.failure("residual_path__attention")


def _check_feed_forward(layer: Layer, inputs: list[Tensor], shift: Tensor, is_post_norm: bool) -> None:
    """Switch the feed-forward network off, and then make it add a positive amount to feature 0 alone."""
    x, *contexts = inputs
    matrices = [p for p in weights.trainable(layer.module) if weights.is_matrix(p)]
    if not matrices or all(g is None for g in probes.gradients(layer.trial, layer(*inputs), matrices)):
        raise FEEDBACK.failure("no_feed_forward")
    with weights.filled(layer.module, 0, 1):
        idle = layer(*inputs)
        moved = layer(x + shift, *contexts) - idle
        for matrix in matrices:
            matrix.data[tuple(0 if size == H else slice(None) for size in matrix.shape)] = 1
        added = (layer(*inputs) - idle)[..., 0].mean()
    if not _differ(2 * shift, moved):
        raise FEEDBACK.failure("double_residual")
    if not _differ(idle, idle + moved) or (_differ(shift, moved) and not is_post_norm):
        raise FEEDBACK.failure("residual_path")
    if added < 0:
        raise FEEDBACK.failure("residual_path__sign")


def _check_norms(trial: Trial, layer: Layer, inputs: list[Tensor], is_post_norm: bool) -> None:
    def branches(scale: int) -> list[Tensor]:
        """Return what each attention reads, and what the feed-forward network adds."""
        added = layer(*(scale * x for x in inputs)) - scale * torch.stack(inputs).sum(0)
        return [*layer.queries(), added]

    grows = [_differ(a, b, 0.02) for a, b in zip(branches(1), branches(4), strict=True)]
    if is_post_norm and not grows[0]:
        FEEDBACK.report(trial, "mixed_norm")
    elif not is_post_norm and any(grows):
        return FEEDBACK.report(trial, "no_norm")
    norms = [part for part in weights.layers(layer.module) if isinstance(part, nn.LayerNorm)]
    gains = [norm.weight for norm in norms if norm.weight is not None and norm.weight.requires_grad]
    gradients = probes.gradients(trial, layer.with_queries(*inputs)[0], gains)
    if 0 < sum(gradient is not None for gradient in gradients) < len(inputs):
        FEEDBACK.report(trial, "norm_shared")


FORBIDDEN = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)
ENCODER_SIGNATURE = "class (hidden_size, attention) with forward(x (B,S,H)) -> x, weights"
ENCODER_LAYER = Exercise("one-head-encoder-layer", ENCODER_SIGNATURE, OneHeadEncoderLayer, _probe, FORBIDDEN)
DECODER_LAYER = Exercise(
    "one-head-decoder-layer",
    "class (hidden_size, self_attention, cross_attention) with forward(x (B,T,H), memory (B,S,H)) "
    "-> x, self weights, cross weights",
    OneHeadDecoderLayer,
    partial(_probe, decodes=True),
    FORBIDDEN,
)
