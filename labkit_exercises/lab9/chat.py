"""The exercises `chat-template` and `generate-until`, which turn a language model into a chat model."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from labkit.checks import Cases, Exercise, Trial
from labkit_exercises.shared.feedback import Feedback, first, wrong_return

START, END, TOKENS = "<|im_start|>", "<|im_end|>", 23
GENERATION_PROMPT = f"{START}assistant\n"
Messages = Sequence[Mapping[str, str]]
FEEDBACK = Feedback(
    no_generation_prompt="Your text ends after the last message, so the model does not know that it is its turn.",
    reply_closed="Your text closes the assistant's new turn, so there is nothing left for the model to write.",
    newline_missing="A newline is missing. One follows each role, and one follows each <|im_end|>.",
    newline_escaped="You write a backslash and an n. In the template, \\n stands for one newline character.",
    no_default_system="A conversation that has no system message should begin with the default one.",
    system_twice="You add the default system message even when the conversation has its own.",
    content_changed="You strip the messages' text. The template leaves it as it is.",
    no_cache="A call gets no cache, or a new list. Pass the same list to every call.",
    tokens_repeated="You pass the model tokens that are already in its cache. After the prefill, pass only the newest.",
    prompt_returned="Your result begins with the prompt. Return only the new ids.",
    stop_returned="Your result ends with the stop token, which is not part of the reply.",
    stop_ignored="You continue after a stop token. `stops` holds Python integers; is your token one too?",
    wrong_length="With limit={limit}, you return {length} ids.",
    wrong_token="You return {actual}, but greedy decoding gives {expected}. Which position's logits do you use?",
    wasted_calls="The reply is right, but you go on calling the model after the stop token.",
    off_spec=("wasted_calls",),
)


def _render(messages: Messages) -> str:
    turns = (f"{START}{message['role']}\n{message['content']}{END}\n" for message in messages)
    return "".join(turns) + GENERATION_PROMPT


def _with_system(messages: Messages, system: str) -> Messages:
    return [{"role": "system", "content": system}, *messages]


def chat_template(messages: Messages, default_system: str) -> str:
    return _render(messages if messages[0]["role"] == "system" else _with_system(messages, default_system))


def _conversation(**turns: str) -> list[dict[str, str]]:
    return [{"role": role.rstrip("_"), "content": content} for role, content in turns.items()]


CONVERSATIONS = [
    (_conversation(user="Hi"), "Be kind."),
    (_conversation(system="Be brief.", user="Hi"), "Be kind."),
    (_conversation(user="1 + 1?", assistant="2", user_=" And {x}?\n"), "Count."),
]
TEMPLATE_MISTAKES = FEEDBACK.mistakes(
    no_generation_prompt=lambda *case: chat_template(*case).removesuffix(GENERATION_PROMPT),
    reply_closed=lambda *case: chat_template(*case) + f"{END}\n",
    newline_missing=[
        lambda *case: chat_template(*case).replace(f"{END}\n", END),
        lambda *case: chat_template(*case).rstrip(),
    ],
    newline_escaped=lambda *case: chat_template(*case).replace("\n", "\\n").replace("?\\n", "?\n"),
    no_default_system=lambda messages, _: _render(messages),
    system_twice=lambda *case: _render(_with_system(*case)),
    content_changed=lambda *case: chat_template(*case).replace(" And {x}?\n", "And {x}?"),
)


def generate_until(model: Callable, ids: Tensor, stops: Collection[int], limit: int) -> list[int]:
    reply: list[int] = []
    cache: list[Any] = []
    while len(reply) < limit:
        ids = model(ids, cache)[:, -1:].argmax(-1)
        if ids.item() in stops:
            break
        reply.append(int(ids))
    return reply


def _following(text: Sequence[int]) -> int:
    """Return the scripted model's next token, which depends on the whole text."""
    return (sum(text) + len(text)) % TOKENS


class _ScriptedModel:
    """A model whose cache holds the ids that it has read. `caches` has the list that each call was given."""

    def __init__(self) -> None:
        self.caches: list[Any] = []

    def __call__(self, ids: Tensor, cache: list | None = None) -> Tensor:
        if cache is None or any(cache is not each for each in self.caches):
            raise FEEDBACK.failure("no_cache")
        batch, length = ids.shape
        if cache and length > 1:
            raise FEEDBACK.failure("tokens_repeated")
        cache += ids[0].tolist()
        self.caches.append(cache)
        following = [_following(cache[: end + 1]) for end in range(len(cache) - length, len(cache))]
        return F.one_hot(torch.tensor([following] * batch), TOKENS).float()


def _probe_generation(trial: Trial) -> None:
    prompt, text = [3, 1, 4], [3, 1, 4]
    for _ in range(8):
        text.append(_following(text))
    new = text[len(prompt) :]
    cases = ({TOKENS}, 4, 4), ({TOKENS, new[3]}, 7, 3), ({new[0], 3}, 2, 0), ({4}, 1, 1)
    for stops, limit, length in cases:
        model = _ScriptedModel()
        actual = trial.call(trial.answer, model, torch.tensor([prompt]), stops, limit)
        if not isinstance(actual, list) or not all(isinstance(each, int) for each in actual):
            raise wrong_return(actual, "a list of Python integers")
        is_prefix = actual == new[: len(actual)]
        key = first(
            prompt_returned=actual[: len(prompt)] == prompt,
            wrong_token=not is_prefix,
            stop_returned=length < limit and len(actual) == length + 1,
            stop_ignored=length < limit and len(actual) > length,
            wrong_length=len(actual) != length,
        )
        FEEDBACK.stop(key, limit=limit, length=len(actual), actual=actual, expected=new[:length])
        if len(model.caches) > length + 2:
            FEEDBACK.report(trial, "wasted_calls")


TEMPLATE = Exercise(
    "chat-template",
    "function (messages, default_system) -> str",
    chat_template,
    Cases(CONVERSATIONS, TEMPLATE_MISTAKES, returns="the text"),
)
GENERATION = Exercise(
    "generate-until",
    "function (model, ids (1,T), stops, limit) -> list of ids",
    generate_until,
    _probe_generation,
)
