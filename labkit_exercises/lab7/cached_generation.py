"""The checks of generation with a KV cache: one attention layer, one forward pass and the decoding loop."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from labkit.checks import Exercise, Trial, difference, probes
from labkit.checks.arguments import copy_data, describe
from labkit_exercises.shared.feedback import Feedback, compare, first, wrong_return

Pair = tuple[Tensor, Tensor]
FEEDBACK = Feedback(
    part_not_used="You call `attend` {count} times. It should compute the attention, once.",
    cache_ignored="The queries attend only to the new tokens. They should also see the cached keys and values.",
    cache_order="The new keys and values come before the cached ones, so they no longer match the mask.",
    argument_order="You pass `attend` the values in place of the keys, and the keys in place of the values.",
    wrong_keys="With {old} cached tokens and {new} new ones, `attend` gets the wrong queries, keys or values. Along "
    "which axis do you join the old and the new?",
    mask_convention="Your mask is {kind}. It should always be a boolean tensor.",
    mask_shape="With {old} cached tokens and {new} new ones, your mask has the shape {shape}. It needs a row for "
    "each query and a column for each key.",
    mask_inverted="Your mask is True where attention is forbidden. It should be True where it is allowed.",
    mask_not_offset="The first new query sees only the first key, as if it were at position 0. What is its position?",
    diagonal_masked="Your mask hides each token from itself. Check its diagonal.",
    mask_flipped="Your mask lets each token see the later ones, not the earlier ones.",
    past_masked="With {old} cached tokens and {new} new ones, your mask hides a key that is not in the query's future.",
    future_leak="With {old} cached tokens and {new} new ones, a new token can see a later one. Check your mask.",
    wrong_return__context="Your first result should be the context that `attend` returned.",
    cache_not_grown="The pair that you return should be the keys and the values of all tokens so far, old and new.",
    layers_skipped="Each layer should be called once, in order. Is your `return` inside the loop?",
    positions_missing="The first layer gets the token embeddings without the positional embeddings.",
    positions_restart="Your new tokens start at position 0, although the cache already holds some tokens.",
    wrong_offset="Your new tokens start at the wrong position. Which axis of the cached keys counts the tokens?",
    one_position="All the new tokens get the same position. One call may bring several tokens.",
    wrong_values="The first layer should get each new token's embedding plus the embedding of its position.",
    wrong_layers_cache="Each layer should get its own pair from the old cache, or None if there is no cache.",
    layers_not_chained="Each layer's output should be the next layer's input, and the last one's should be returned.",
    cache_not_grown__layers="The cache that you return should hold the pair that each layer returned, in order.",
    cache_ignored__loop="The model reads the whole text at every call, and never gets its cache back.",
    text_read_again="You give the model tokens that are already in its cache, so it sees them twice.",
    stale_cache="A call did not get the cache that the previous call returned, so the model loses some tokens.",
    prompt_skipped="The first call does not read the whole prompt, although none of it is in the cache yet.",
    choose_ignored="You always take the highest logit. It is `choose` that should pick the token.",
    wrong_values__text="The result should be the prompt, followed by each token that `choose` picked from the logits.",
)


def _two(result: Any, wanted: str) -> Sequence[Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise wrong_return(result, wanted)
    return result


def cached_attention(
    q: Tensor, k: Tensor, v: Tensor, past: Pair | None, attend: Callable[..., Tensor]
) -> tuple[Tensor, Pair]:
    if past is not None:
        k = torch.cat([past[0], k], 2)
        v = torch.cat([past[1], v], 2)
    mask = torch.ones(q.size(2), k.size(2), dtype=torch.bool, device=q.device).tril(k.size(2) - q.size(2))
    return attend(q, k, v, mask), (k, v)


def _check_mask(trial: Trial, mask: Any, old: int, new: int) -> bool:
    if not torch.is_tensor(mask) or mask.dtype != torch.bool:
        kind = f"a tensor of {mask.dtype}" if torch.is_tensor(mask) else describe(mask)
        raise FEEDBACK.failure("mask_convention", kind=kind)
    if mask.shape[-2:] != (new, old + new) or mask.numel() != new * (old + new):
        raise FEEDBACK.failure("mask_shape", old=old, new=new, shape=describe(mask))
    mask = mask.reshape(new, -1)
    ones = torch.ones_like(mask)
    mistakes = FEEDBACK.mistakes(
        mask_inverted=ones.triu(old + 1),
        mask_not_offset=ones.tril(),
        diagonal_masked=ones.tril(old - 1),
        mask_flipped=ones.triu(old),
    )
    key = "future_leak" if mask.triu(old + 1).any() else "past_masked"
    return compare(trial, mask, ones.tril(old), mistakes, FEEDBACK.finding(key, old=old, new=new))


def _try_attention(trial: Trial, old: int, new: int, groups: int) -> None:
    q, context = trial.randn(2, 2, 6, new, 3)
    keys, values = trial.randn(2, 2, groups, old + new, 3)
    k, v = keys[:, :, old:], values[:, :, old:]
    past = (keys[:, :, :old], values[:, :, :old]) if old else None
    calls = []

    def attend(q: Tensor, keys: Tensor, values: Tensor, mask: Any = None) -> Tensor:
        calls.append(((q, keys, values), mask))
        return context.clone()

    result = trial.call(trial.answer, q, k, v, past, attend)
    output, pair = _two(result, "the context and a pair (keys, values)")
    if len(calls) != 1:
        raise FEEDBACK.failure("part_not_used", count=len(calls))
    mistakes = FEEDBACK.mistakes(
        cache_ignored=(q, k, v),
        cache_order=(q, keys.roll(new, 2), values.roll(new, 2)),
        argument_order=(q, values, keys),
    )
    inputs, mask = calls[0]
    otherwise = FEEDBACK.finding("wrong_keys", old=old, new=new)
    if compare(trial, inputs, (q, keys, values), mistakes, otherwise) and _check_mask(trial, mask, old, new):
        if difference(context, output):
            raise FEEDBACK.failure("wrong_return__context")
        if difference((keys, values), pair):
            raise FEEDBACK.failure("cache_not_grown")


def _probe_attention(trial: Trial) -> None:
    for sizes in ((5, 4, 6), (0, 4, 6), (5, 1, 6), (0, 1, 6), (1, 5, 3)):
        if not trial.mistaken:
            _try_attention(trial, *sizes)


def cached_forward(
    ids: Tensor,
    cache: Sequence[Pair] | None,
    words: Callable,
    positions: Callable,
    layers: Sequence[Callable],
) -> tuple[Tensor, list[Pair]]:
    seen = cache[0][0].size(2) if cache else 0
    x = words(ids) + positions(seen + torch.arange(ids.size(1), device=ids.device))
    pairs = []
    for index, layer in enumerate(layers):
        x, pair = layer(x, cache[index] if cache else None)
        pairs.append(pair)
    return x, pairs


def _try_forward(trial: Trial, old: int, new: int) -> None:
    words = trial.randn(11, 9)
    positions = trial.randn(30, 9)
    ids = torch.randint(11, (2, new), generator=trial.generator)
    outputs = list(trial.randn(3, 2, new, 9))
    grown = [tuple(trial.randn(2, 2, 4, old + new, 8)) for _ in outputs]
    pasts = [tuple(each[:, :, :old] for each in pair) if old else None for pair in grown]
    calls = []

    def layer(index: int, x: Tensor, past: Any = None) -> tuple[Tensor, Any]:
        calls.append((index, x, past))
        return copy_data((outputs[index], grown[index]))

    embeddings = [nn.Embedding.from_pretrained(table.clone()) for table in (words, positions)]
    layers = [partial(layer, index) for index in range(3)]
    # An answer may store the new pairs in the list that it is given.
    result = trial.call(trial.answer, ids, pasts if old else None, *embeddings, layers, may_change=[1])
    x, cache = _two(result, "the hidden states and the new cache")
    if [index for index, _, _ in calls] != [0, 1, 2]:
        raise FEEDBACK.failure("layers_skipped")
    mistakes = FEEDBACK.mistakes(
        positions_missing=words[ids],
        positions_restart=words[ids] + positions[:new],
        wrong_offset=[words[ids] + positions[start : start + new] for start in range(1, 30 - new)],
        one_position=words[ids] + positions[old],
    )
    expected = words[ids] + positions[old : old + new]
    if not compare(trial, calls[0][1], expected, mistakes, FEEDBACK.finding("wrong_values")):
        return
    if difference(pasts, [past for _, _, past in calls]):
        raise FEEDBACK.failure("wrong_layers_cache")
    if difference(outputs, [calls[1][1], calls[2][1], x]):
        raise FEEDBACK.failure("layers_not_chained")
    if difference(grown, cache):
        raise FEEDBACK.failure("cache_not_grown__layers")


def _probe_forward(trial: Trial) -> None:
    for sizes in ((0, 6), (5, 6), (7, 1), (0, 1)):
        if not trial.mistaken:
            _try_forward(trial, *sizes)


def generate(model: Callable, ids: Tensor, length: int, choose: Callable[[Tensor], Tensor]) -> Tensor:
    pieces = [ids]
    cache = None
    for _ in range(length):
        logits, cache = model(pieces[-1], cache)
        pieces.append(choose(logits).unsqueeze(1))
    return torch.cat(pieces, 1)


class _SpyModel:
    """A model whose cache is the ids that it has read, and whose logits depend on all of them."""

    def __init__(self) -> None:
        self.calls: list[tuple[int, int]] = []  # the numbers of cached and of new tokens

    def __call__(self, ids: Tensor, cache: list[Pair] | None = None) -> tuple[Tensor, list[Pair]]:
        if ids.dim() != 2:
            raise ValueError(f"the model needs ids of shape (B, n), but got {describe(ids)}")
        read = torch.cat([cache[0][0][:, 0, :, 0], ids], 1) if cache else ids
        self.calls.append((read.size(1) - ids.size(1), ids.size(1)))
        peak = (read.cumsum(1).sum(1, keepdim=True) + read.size(1)) % 13
        return ((torch.arange(13) - peak) % 13).float(), [(read[:, None, :, None],) * 2]


def _try_generate(trial: Trial, prompt: Tensor, length: int) -> bool:
    def choose(scores: Tensor) -> Tensor:
        return scores.argmin(-1)

    model = _SpyModel()
    ids = trial.call(trial.answer, model, prompt, length, choose)
    if not torch.is_tensor(ids) or ids.is_floating_point():
        raise wrong_return(ids, "a tensor of ids")
    later = model.calls[1:]
    key = first(
        cache_ignored__loop=any(not old and new > prompt.size(1) for old, new in later),
        text_read_again=any(old and new > 1 for old, new in later),
        stale_cache=any(old != sum(before) for before, (old, _) in pairwise(model.calls)),
        prompt_skipped=model.calls and model.calls[0][1] != prompt.size(1),
    )
    FEEDBACK.stop(key)
    expected = generate(_SpyModel(), prompt, length, choose)
    probes.expect_shape(ids, expected.shape, "the prompt with its new tokens", [prompt, length])
    mistakes = FEEDBACK.mistakes(choose_ignored=generate(_SpyModel(), prompt, length, lambda x: x.argmax(-1)))
    return compare(trial, ids, expected, mistakes, FEEDBACK.finding("wrong_values__text"))


def _probe_generate(trial: Trial) -> None:
    prompt = torch.tensor([[3, 1, 4, 1, 5, 9, 2], [2, 7, 1, 8, 2, 8, 1]])
    if _try_generate(trial, prompt, 4):
        failure = probes.failure_of(_try_generate, trial, prompt[:1], 3)
        probes.report_edge(trial, failure, "a batch of one", "batch_of_one")


ATTENTION = Exercise(
    "cached-attention",
    "function (q, k, v, past, attend) -> context, (keys, values)",
    cached_attention,
    _probe_attention,
)
FORWARD = Exercise(
    "cached-forward",
    "function (ids (B,n), cache, words, positions, layers) -> x (B,n,width), cache",
    cached_forward,
    _probe_forward,
)
GENERATE = Exercise(
    "cached-generate",
    "function (model, ids (B,T), length, choose) -> (B,T+length)",
    generate,
    _probe_generate,
)
