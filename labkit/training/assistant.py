"""A language model with a chat template, which answers messages and calls tools."""

import codecs
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from labkit.data.chat import ChatTemplate, Message
from labkit.data.database import made_up_tools
from labkit.data.readers.conversations import message_fault
from labkit.settings import LabkitError
from labkit.training.call_grammar import CallGrammar

Tools = Mapping[str, Callable[..., Any]]
LONGEST_MESSAGE = 80  # the most tokens that are generated for one message
MOST_CALLS = 3  # in one turn
BEAM_GAP = 3.0  # a call is dropped when its log-probability is this far below the best one's
APOLOGY = "Sorry, I could not do that. Could you say it in another way?"


class _Candidate(NamedTuple):
    log_probability: float
    ids: list[int]
    cache: list[Any]  # of everything before the last id


def greedy(logits: Tensor) -> int:
    return int(logits.argmax())


def call_text(call: Message) -> str:
    """Write a tool call as Python would.

    >>> training.call_text({"name": "GetWeather", "arguments": {"city": "Paris"}})
    "GetWeather(city='Paris')"
    """
    arguments = ", ".join(f"{name}={value!r}" for name, value in call["arguments"].items())
    return f"{call['name']}({arguments})"


@dataclass(repr=False)
class Assistant:
    """A trained model, with all that it needs to hold a conversation.

    `labkit.save` stores everything but `sample` and `frequency_penalty`.

    Args:
        model: a language model that is called as `model(ids, cache)`, as `models.Llama` is.
        template: the chat template with which it was trained.
        context: the most tokens that it reads. The oldest messages of a longer conversation are left out.
        constrained: whether a call must fit the tools' schema, with values that occur in the conversation.
        beam: the beam size for calls.
        sample: a function that chooses the next token of a reply, given the logits (V,).
        frequency_penalty: the amount by which a token's logit is lowered for each time that the reply has used it.

    >>> encode_word, merge_pair = (checks.exercise(name).reference for name in ("bpe-encode", "bpe-merge-pair"))
    >>> template = data.ChatTemplate(data.BytePairs([], encode_word, merge_pair), data.tool_schema([]))
    >>> model = models.Llama(len(template), width=8, layers=1, heads=2, kv_heads=2, hidden=16)
    >>> training.Assistant(model, template).respond([{"role": "user", "content": "Hello"}])["role"]
    'assistant'
    """

    model: nn.Module
    template: ChatTemplate
    context: int = 256
    constrained: bool = True
    beam: int = 1
    sample: Callable[[Tensor], int] = greedy
    frequency_penalty: float = 0.0

    def respond(self, messages: Sequence[Message]) -> Message:
        """Return the assistant's next message, which has either "content" or a "tool_call"."""
        pieces = self._generate(messages)
        while True:
            try:
                next(pieces)
            except StopIteration as finished:
                return finished.value

    def converse(self, messages: list[Message], tools: Tools | None = None) -> Iterator[str]:
        """Answer the user's last message, running any calls, and yield the text to show as it is generated.

        Each call and each row of its result is yielded as a whole line. New messages are appended to `messages`
        once they are complete. `tools` maps names to functions, and defaults to `data.made_up_tools()`.
        """
        tools = made_up_tools() if tools is None else tools
        for _ in range(MOST_CALLS):
            message = yield from self._generate(messages)
            if "tool_call" not in message:
                messages.append(message)
                return
            call = message["tool_call"]
            yield f"[call] {call_text(call)}\n"
            try:
                result = tools[call["name"]](**call["arguments"])
            except Exception as error:  # the model is told, and the conversation goes on
                result = {"error": f"{type(error).__name__}: {error}"}
            messages += [message, {"role": "tool", "content": result}]
            for row in result["rows"] if isinstance(result, dict) and "rows" in result else [result]:
                yield f"[result] {row}\n"
        messages.append({"role": "assistant", "content": APOLOGY})
        yield APOLOGY

    def prompt(self, messages: Sequence[Message]) -> list[int]:
        """Return the ids of the latest messages that fit in the context, followed by <assistant>."""
        for number, message in enumerate(messages, 1):
            if fault := message_fault(message):
                raise LabkitError(f"Message {number} is not valid: {fault}.")
        ids: list[int] = []
        for message in reversed(messages):
            encoded = self.template.encode([message])[: self.context // 2]
            if len(encoded) + len(ids) >= self.context:
                break
            ids = encoded + ids
        start = ids.index(self.template.user) if self.template.user in ids else 0
        return [*ids[start:], self.template.assistant]

    @torch.no_grad()
    def _logits(self, ids: list[int], cache: list[Any]) -> Tensor:
        device = next(self.model.parameters()).device
        return self.model(torch.tensor([ids], device=device), cache)[0, -1].float().cpu()

    def _generate(self, messages: Sequence[Message]) -> Generator[str, None, Message]:
        """Yield the pieces of a reply, or none for a call, and return the message."""
        template = self.template
        cache: list[Any] = []
        logits = self._logits(self.prompt(messages), cache)
        wants_call = greedy(logits) in template.tools.values()
        if wants_call and (call := self._call(logits, cache, CallGrammar(template, messages))):
            return template.decode(call)
        bias = torch.zeros(len(template))
        bias[len(template.tokenizer) :] = -torch.inf  # a reply has no special tokens
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")  # a character may span tokens
        text = ""
        for _ in range(LONGEST_MESSAGE):
            token = self.sample(logits + bias)
            if token == template.end:
                break
            piece = decoder.decode(template.tokens[token])
            piece = piece if text else piece.lstrip()
            text += piece
            yield piece
            bias[template.end] = 0
            bias[token] -= self.frequency_penalty
            logits = self._logits([token], cache)
        return {"role": "assistant", "content": text}

    def _call(self, logits: Tensor, cache: list[Any], grammar: CallGrammar) -> list[int] | None:
        """Find a probable call by beam search, and return its ids, or None if no call could be finished."""
        end = self.template.end
        first = logits.log_softmax(0).tolist()
        beam = [_Candidate(first[tool], [tool], cache) for tool in self.template.tools.values()]
        for _ in range(LONGEST_MESSAGE):
            beam = sorted(beam, key=lambda each: -each.log_probability)[: self.beam]
            if not beam or beam[0].ids[-1] == end:
                return beam[0].ids[:-1] if beam else None
            lowest = beam[0].log_probability - BEAM_GAP
            beam = [
                new for old in beam if old.log_probability >= lowest for new in self._extend(old, grammar)
            ]
        return None

    def _extend(self, call: _Candidate, grammar: CallGrammar) -> list[_Candidate]:
        if call.ids[-1] == self.template.end:
            return [call]
        cache = list(call.cache)
        scores = self._logits(call.ids[-1:], cache).log_softmax(0)
        longer: list[_Candidate] = []
        for token in scores.argsort(descending=True).tolist():
            total = call.log_probability + float(scores[token])
            if len(longer) == self.beam or (longer and total < longer[0].log_probability - BEAM_GAP):
                break
            if not self.constrained or grammar.permits(call.ids, token):
                longer.append(_Candidate(total, [*call.ids, token], cache))
        return longer
