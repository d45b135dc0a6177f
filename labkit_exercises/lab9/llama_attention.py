"""The exercise `llama-attention`: grouped-query attention with RoPE and a KV cache, as one layer."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from labkit import models
from labkit.checks import Cases, Exercise, Trial, probes
from labkit.models.llama import Pair
from labkit_exercises.shared.feedback import Feedback, wrong_return

WIDTH, HEADS, KV_HEADS, HEAD_SIZE = 24, 6, 2, 4
FEEDBACK = Feedback(
    layer_names="There is no `nn.Linear` called `{name}`. The weight loader finds it by that name.",
    wrong_layer_size="The weight of `{name}` has the shape {actual}, but should have {expected}. How many heads does "
    "it serve, and how large is one head?",
    has_bias="`{name}` has a bias, but a Llama has none.",
    cache_expanded="Your cache has a head for every query head, so it saves no memory. Repeat the heads only after "
    "you have built the pair that you return.",
    cache_not_extended="The pair that you return holds only the new tokens. It should hold the earlier ones too.",
    no_rope="Nothing is rotated, so the layer cannot tell how far away a token is.",
    rope_on_one="You rotate only the queries, or only the keys. A score depends on the offset only if both turn.",
    values_rotated="You rotate the values. Positions should decide where to look, not what is copied.",
    start_ignored="The new tokens are rotated as if they began the text. How many positions are in the cache?",
    keys_rotated_again="You rotate the cached keys a second time. They were rotated before they were stored.",
    keys_cached_unrotated="You store the keys before you rotate them. The cache should hold rotated keys.",
    groups_alternate="Your query heads use the key heads in turn: 0, 1, 0, 1. Adjacent query heads should share one.",
    future_leak="A token can attend to later ones. Is there a causal mask?",
    mask_not_shifted="With a cache, your first new token sees only the first cached one. `is_causal=True` and a plain "
    "`tril()` both assume that there is no cache.",
    wrong_scale="The dot products are not divided by the square root of the size of one head.",
    heads_scrambled="You reshape between (B, T, width) and (B, H, T, d) without a transpose.",
    no_output_layer="The joined heads do not pass through `output`.",
    off_spec=("has_bias",),
)
RETURNS = ("the output", "the tensor of keys", "the tensor of values")


def _rope(x: Tensor, start: int) -> Tensor:
    """Rotate with an unusual base, so that the answer has to call this function."""
    return models.rotate_halves(x, start, base=30)


def _attend(layer: Any, x: Tensor, past: Pair | None, mistake: str = "", rotated: str = "qk") -> tuple:
    """Compute the attention with the answer's weights, making at most one mistake."""
    seen = past[0].size(2) if past else 0
    start = 0 if mistake == "start_ignored" else seen
    heads = {}
    for name, linear in zip("qkv", (layer.query, layer.key, layer.value), strict=True):
        y = linear(x).unflatten(2, (-1, HEAD_SIZE))
        heads[name] = y.view(len(x), -1, x.size(1), HEAD_SIZE) if mistake == "split" else y.transpose(1, 2)
    q, k, v = (_rope(y, start) if name in rotated else y for name, y in heads.items())
    if past:
        k, v = torch.cat([past[0], k], 2), torch.cat([past[1], v], 2)
    stored = k
    if mistake in ("keys_rotated_again", "keys_cached_unrotated"):
        unrotated = torch.cat([past[0], heads["k"]], 2) if past else heads["k"]
        k = _rope(unrotated, 0)
        stored = k if mistake == "keys_rotated_again" else unrotated
    groups = torch.arange(HEADS) // (HEADS // KV_HEADS)
    if mistake == "groups_alternate":
        groups = torch.arange(HEADS) % KV_HEADS
    scores = q @ k[:, groups].mT / {"no_scale": 1, "width_scale": WIDTH}.get(mistake, HEAD_SIZE) ** 0.5
    mask = torch.ones(scores.shape[2:]).tril({"future_leak": 99, "mask_not_shifted": 0}.get(mistake, seen))
    context = scores.masked_fill(mask == 0, -torch.inf).softmax(-1) @ v[:, groups]
    joined = (context if mistake in ("split", "join") else context.transpose(1, 2)).reshape(x.shape)
    return joined if mistake == "no_output_layer" else layer.output(joined), stored, v


def _check_layers(trial: Trial, layer: nn.Module) -> None:
    rows = {"query": WIDTH, "key": KV_HEADS * HEAD_SIZE, "value": KV_HEADS * HEAD_SIZE, "output": WIDTH}
    for name, size in rows.items():
        linear = getattr(layer, name, None)
        if not isinstance(linear, nn.Linear):
            raise FEEDBACK.failure("layer_names", name=name)
        if (actual := tuple(linear.weight.shape)) != (size, WIDTH):
            raise FEEDBACK.failure("wrong_layer_size", name=name, actual=actual, expected=(size, WIDTH))
        if linear.bias is not None:
            FEEDBACK.report(trial, "has_bias", name=name)


def _read(result: Any, x: Tensor, past: Pair | None) -> tuple:
    match result:
        case (Tensor() as output, (Tensor() as keys, Tensor() as values)):
            if keys.shape[1:2] == (HEADS,):
                raise FEEDBACK.failure("cache_expanded")
            if past and keys.shape[2:3] == (x.size(1),):
                raise FEEDBACK.failure("cache_not_extended")
            return output, keys, values
    raise wrong_return(result, "the output, and a pair of keys and values")


def _probe(trial: Trial) -> None:
    layer = trial.build(WIDTH, HEADS, KV_HEADS, _rope)
    _check_layers(trial, layer)
    cases: list[tuple] = [(trial.randn(3, 5, WIDTH), None)]
    for batch, seen, new in ((3, 7, 1), (1, 5, 3)):
        x = trial.randn(batch, new, WIDTH)
        cases.append((x, tuple(trial.randn(2, batch, KV_HEADS, seen, HEAD_SIZE))))
    right = partial(_attend, layer)
    simple = ["start_ignored", "keys_rotated_again", "keys_cached_unrotated", "groups_alternate"]
    simple += ["future_leak", "mask_not_shifted", "no_output_layer"]
    mistakes = FEEDBACK.mistakes(
        no_rope=partial(right, rotated=""),
        rope_on_one=[partial(right, rotated=one) for one in "qk"],
        values_rotated=partial(right, rotated="qkv"),
        wrong_scale=[partial(right, mistake=each) for each in ("no_scale", "width_scale")],
        heads_scrambled=[partial(right, mistake=each) for each in ("split", "join")],
        **{key: partial(right, mistake=key) for key in simple},
    )
    if Cases(cases, mistakes, returns=RETURNS, read=_read)(trial, right, layer):
        probes.check_gradients(trial, layer, lambda x: trial.call(layer, x, None), {"x": cases[0][0]})


ATTENTION = Exercise(
    "llama-attention",
    "class (width, heads, kv_heads, rope) with forward(x (B,T,width), past) -> x's shape, (keys, values)",
    models.GroupedQueryAttention,
    _probe,
)
