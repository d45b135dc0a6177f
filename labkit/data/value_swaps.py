"""Data augmentation for conversations: replace the values in calls and results, so that a model must copy them."""

import random
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from labkit.data.chat import Conversation, result_rows

FEW = 12  # a field with no more values than this is a choice from a list, such as True or False


def _values(messages: Conversation, across_tools: bool) -> Iterator[tuple[Hashable, str]]:
    """Yield each value in a call or result, after its kind. Only values of one kind replace each other."""
    for message in messages:
        if call := message.get("tool_call"):
            for name, value in call["arguments"].items():
                kind = name if across_tools else (call["name"], *call["arguments"], name)
                yield kind, str(value)
        elif message["role"] == "tool":
            for row in result_rows(message.get("content"))[1]:
                yield from ((name, str(value)) for name, value in row.items())


def _replaced(item: Any, swaps: dict[str, str]) -> Any:
    """Replace whole words in all the text inside `item`. Of two values that overlap, the longer is replaced."""
    if isinstance(item, dict):
        return {
            key: each if key in ("role", "name") else _replaced(each, swaps) for key, each in item.items()
        }
    if isinstance(item, list):
        return [_replaced(each, swaps) for each in item]
    if not isinstance(item, str) or not (found := [value for value in swaps if value in item]):
        return item
    value = max(found, key=len)
    before, _, after = item.partition(value)
    is_whole = not (before[-1:].isalnum() or after[:1].isalnum())
    return _replaced(before, swaps) + (swaps[value] if is_whole else value) + _replaced(after, swaps)


class ValueSwaps:
    """Make variants of a conversation, with values that are taken from other `conversations`.

    A value is replaced with the given `probability`, everywhere that it occurs. Of the replacements that have no
    digits, a fraction `novel` join the start of one value to the end of another, which makes a new word.
    An argument's new value comes from a call to the same tool with the same argument names. With `across_tools`,
    it may come from any argument or result field that has its name.

    >>> import random
    >>> conversations = data.load("conversations")["train"]
    >>> swaps = data.ValueSwaps(conversations, probability=0.5, novel=0.1)
    >>> variant = swaps(conversations[0], random.Random(0))
    """

    def __init__(
        self,
        conversations: Iterable[Conversation],
        probability: float,
        novel: float,
        across_tools: bool = False,
    ) -> None:
        self.probability = probability
        self.novel = novel
        self.across_tools = across_tools
        found = defaultdict(list)
        for messages in conversations:
            for kind, value in _values(messages, across_tools):
                if len(value) > 1:
                    found[kind].append(value)
        self.pools = {kind: values for kind, values in found.items() if len(set(values)) > FEW}

    def __call__(self, messages: Conversation, rng: random.Random) -> Conversation:
        said = " ".join(m["content"] for m in messages if m["role"] != "tool" and "content" in m)
        values = list(_values(messages, self.across_tools))
        kinds = {value: kind for kind, value in reversed(values) if kind in self.pools}
        swaps = {
            value: self._draw(self.pools[kind], rng)
            for value, kind in kinds.items()
            if len(value) > 1 and value in said and rng.random() < self.probability
        }
        return _replaced(messages, swaps) if swaps else messages

    def _draw(self, pool: list[str], rng: random.Random) -> str:
        value = rng.choice(pool)
        if rng.random() < self.novel and not any(map(str.isdigit, value)):
            other = rng.choice(pool)
            return value[: rng.randrange(1, len(value))] + other[rng.randrange(1, len(other)) :]
        return value
