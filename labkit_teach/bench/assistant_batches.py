"""The assistant's training data: which parts of the conversations it reads, and each token's weight in the loss."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from labkit import data, training
from labkit.data.chat import Conversation, Message
from labkit_teach.bench.fused_llama import Batch

# The shares of examples that end at the first call, that end at its reply, that go on, and that show a later call.
SHARES = (0.66, 0.08, 0.06, 0.2)
LONGEST_EXAMPLE = 24  # messages
SWAPPED = 0.5  # the share of values that are replaced
NOVEL = 0.2  # the share of the replacements that are new words
NOISE = 0.02  # the probability that a random token replaces one that is before the call and in no value
WEIGHTS = {"call": 2.0, "assistant": 0.5, "user": 0.1, "tool": 0.0}
TAG_WEIGHT = 0.2  # of the second loss, which teaches the model which words are the value of which argument
COPYING_STEPS = 300


def later_calls(messages: Conversation, choices: dict[str, list[str]]) -> Iterator[Conversation]:
    """Make more training examples from the calls that come after the first one.

    An example is the first call of a tool, with the turns between the previous call's reply and that call. It is
    skipped unless each of its values occurs in those turns, or is one of the argument's fixed `choices`.
    """
    calls = [index for index, message in enumerate(messages) if message.get("tool_call")]
    used = set()
    for previous, index in pairwise(calls):
        used.add(messages[previous]["tool_call"]["name"])
        call, turns = messages[index]["tool_call"], messages[previous + 3 : index]
        said = " ".join(turn["content"] for turn in turns)
        given = (value in said or value in choices.get(name, ()) for name, value in call["arguments"].items())
        if turns and call["name"] not in used and all(given):
            yield [*turns, messages[index]]


def _tags(ids: list[int], call: Message, template: data.ChatTemplate) -> list[int]:
    """Return a tag for each of `ids`: the id of the argument whose value it is part of, or else the id of <end>."""
    tags = [template.end] * len(ids)
    text = "".join(map(chr, ids))  # a string can be searched quickly
    for name, value in call["arguments"].items():
        wanted = "".join(map(chr, template.encode([{"role": "user", "content": value}])[1:]))
        start = -1
        while (start := text.find(wanted, start + 1)) >= 0:
            if tags[start] == template.end:
                tags[start : start + len(wanted)] = [template.fields[name]] * len(wanted)
    return tags


def _example(messages: Conversation, template: data.ChatTemplate, context: int) -> list[list]:
    """Return the ids, their weights and their tags. Only the text before the first call has tags."""
    ids: list[int] = []
    weights: list[float] = []
    tags: list[int] = []
    for message in messages:
        call = message.get("tool_call")
        if call and not tags:
            tags = _tags(ids, call, template)
        encoded = template.encode([message])
        ids += encoded
        weight = WEIGHTS["call" if call else message["role"]]
        # The role's token is given. The assistant's next token chooses between a reply and a call.
        message_weights = [0] + [weight] * (len(encoded) - 1)
        if message["role"] == "assistant":
            message_weights[1] = max(weight, 1)
        weights += message_weights
        if len(ids) > context:
            break
    return [ids, weights, tags]


def _shuffled_forever(items: Sequence[Conversation], rng: random.Random) -> Iterator[Conversation]:
    while True:
        yield from rng.sample(items, len(items))


def _excerpts(conversations: Sequence[Conversation], template: data.ChatTemplate) -> Iterator[Conversation]:
    """Yield parts of the conversations without end, in the proportions of SHARES, with some values replaced."""
    rng = random.Random(torch.initial_seed())
    swaps = data.ValueSwaps(conversations, SWAPPED, NOVEL)
    later = [each for messages in conversations for each in later_calls(messages, template.schema.choices)]
    openings, continuations = (
        _shuffled_forever(each, rng) for each in (conversations, later or conversations)
    )
    while True:
        (kind,) = rng.choices(range(len(SHARES)), SHARES)
        messages = next(continuations if kind == 3 else openings)
        call = training.first_call(messages)
        yield swaps(messages[: (call + 1, call + 3, LONGEST_EXAMPLE, call + 1)[kind]], rng)


def weighted_batch(ids: Tensor, weights: Tensor) -> Batch:
    """Make a batch with no tags, whose loss is the weighted mean over its tokens."""
    return Batch(ids, weights / weights[:, 1:].sum(), ids, torch.zeros(ids.shape))


def batches(
    conversations: Sequence[Conversation], template: data.ChatTemplate, tokens: int, context: int
) -> Iterator[Batch]:
    """Yield batches of about `tokens` without end. Each has an even number of rows, in one of a few shapes."""
    buckets = defaultdict(list)
    for messages in _excerpts(conversations, template):
        example = _example(messages, template, context)
        length = len(example[0]) - 1
        length = min(length + -length % (16 if length < 160 else 32), context)
        buckets[length].append([(each + [0] * (length + 1))[: length + 1] for each in example])
        if len(buckets[length]) >= max(2 * round(tokens / length / 2), 2):
            ids, weights, tags = torch.from_numpy(np.array(buckets.pop(length), np.float32)).unbind(1)
            n_text_tokens = len(template.tokenizer)
            is_noise = (torch.rand(ids.shape) < NOISE) & (tags == template.end) & (ids < n_text_tokens)
            ids = torch.where(is_noise, torch.randint(n_text_tokens, ids.shape), ids.long())
            yield weighted_batch(ids, weights * ~is_noise)._replace(
                tags=tags.long().clamp(min=template.end),
                tag_weights=TAG_WEIGHT * (tags > 0) / tags.count_nonzero().clamp(min=1),
            )


def copying_batches(n_tokens: int) -> Iterator[Batch]:
    """Yield random tokens that repeat. Without them, the step at which the model learns to copy varies widely."""
    rows, length = 16, 64
    for period in torch.randint(6, 25, (COPYING_STEPS,)).tolist():
        ids = torch.randint(n_tokens, (rows, period)).repeat(1, length)[:, : length + 1]
        yield weighted_batch(ids, (torch.arange(length + 1) > period).float().expand_as(ids))
