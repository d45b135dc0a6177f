"""The exercises of part 10b: the labels of a conversation, the tool loop, and the numbers that a reply invents."""

import copy
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from labkit.checks import Cases, Exercise, Failure, Trial
from labkit.data.chat import Message
from labkit_exercises.shared.feedback import Feedback, first, wrong_return

IGNORED = -100
LABEL_FEEDBACK = Feedback(
    nothing_masked="Every token has a label, as in pretraining. Which tokens does the assistant write?",
    mask_inverted="You keep the tokens that should be masked, and mask those that should be kept.",
    end_masked="<end> is masked, so the model would never learn to stop.",
    start_kept="<assistant> has a label. Our program writes that token, so the model need not predict it.",
    first_message_only="Only the assistant's first message has labels. A conversation has several.",
    last_message_only="Only the assistant's last message has labels. A conversation has several.",
    never_masked_again="After the assistant's first message, the user's tokens have labels too. What should <end> do?",
    unfinished_masked="A message that is cut off before its <end> has no labels, but it should have them.",
    labels_shifted="Your labels are shifted by one position. Here each stays at its own token's position.",
    masked_with_zero="You mask with 0, which is a real token's id. `F.cross_entropy` ignores only -100.",
)


def chat_labels(ids: list[int], assistant: int, end: int) -> list[int]:
    labels, inside = [], False
    for token in ids:
        labels.append(token if inside else IGNORED)
        inside = token == assistant or (inside and token != end)
    return labels


def _labelled(keep: Callable[..., bool], ids: list[int], assistant: int, end: int) -> list[int]:
    """Label position i if `keep(ids, i, assistant, end, whether it should have a label)`."""
    right = chat_labels(ids, assistant, end)
    return [t if keep(ids, i, assistant, end, right[i] != IGNORED) else IGNORED for i, t in enumerate(ids)]


LABEL_MISTAKES = LABEL_FEEDBACK.mistakes(
    nothing_masked=lambda ids, a, e: ids,
    mask_inverted=partial(_labelled, lambda ids, i, a, e, right: not right),
    end_masked=partial(_labelled, lambda ids, i, a, e, right: right and ids[i] != e),
    start_kept=partial(_labelled, lambda ids, i, a, e, right: right or ids[i] == a),
    first_message_only=partial(_labelled, lambda ids, i, a, e, right: right and e not in ids[:i]),
    last_message_only=partial(_labelled, lambda ids, i, a, e, right: right and a not in ids[i:]),
    never_masked_again=partial(_labelled, lambda ids, i, a, e, right: a in ids[:i]),
    unfinished_masked=partial(_labelled, lambda ids, i, a, e, right: right and e in ids[i:]),
    labels_shifted=[lambda *case: chat_labels(*case)[1:], lambda *case: [*chat_labels(*case)[1:], IGNORED]],
    masked_with_zero=lambda *case: [max(label, 0) for label in chat_labels(*case)],
)
LABEL_CASES = [
    ([90, 5, 6, 91, 7, 8, 93], 91, 93),
    ([90, 5, 91, 7, 0, 93, 92, 7, 4, 91, 4, 93, 90, 6, 91, 5, 5, 93, 90, 8], 91, 93),
    ([9, 4, 2, 8, 1, 9, 5, 2, 6, 7], 2, 1),
    ([9, 4, 2, 1, 2, 3, 1, 9, 3, 2], 2, 1),
    ([9, 4, 5], 2, 1),
]
CHAT_LABELS = Exercise(
    "chat-labels",
    "function (ids: list, assistant, end) -> a list of labels, as long as ids",
    chat_labels,
    Cases(LABEL_CASES, LABEL_MISTAKES, returns="the labels"),
)

LOOP_FEEDBACK = Feedback(
    no_limit="The model keeps calling tools, and your loop does not stop after `limit` calls of `respond`.",
    wrong_limit="With limit={limit} and a model that keeps calling tools, you called `respond` {count} times.",
    history_changed="You changed the list `messages`. Return the new messages, and leave that list as it is.",
    history_returned="Your result begins with the old messages. Return only the new ones.",
    history_not_passed="`respond` received {got} messages, where the conversation so far has {wanted}. The model "
    "must read the old messages, its own calls and their results.",
    continues_after_reply="You call `respond` again after a reply with text. It is then the user's turn.",
    stops_early="You stop after a call. The model must be asked again, so that it can use the result.",
    call_not_kept="The assistant's call is missing from the messages. It comes before its result.",
    reply_not_kept="The final reply is missing from your result.",
    wrong_role='A tool\'s result should be a message with the role "tool".',
    arguments_not_unpacked="The tool did not receive the arguments by keyword. Unpack the dictionary with `**`.",
    tool_run_twice="A tool ran more than once for one call. That would book two tables.",
    error_not_caught="With {what}, your loop crashed. The model should be told of the error instead.",
    error_not_reported='With {what}, the result\'s content should be a dictionary with the key "error".',
    result_changed="The content of the tool's message should be exactly what the tool returned.",
    wrong_messages="You returned messages with the roles {got}, but should return {wanted}.",
)
HISTORY: list[Message] = [
    {"role": "user", "content": "Hello."},
    {"role": "assistant", "content": "How can I help?"},
    {"role": "user", "content": "What is 7 minus 2?"},
]
MOST_PROMPTS = 30
REPLY: Message = {"role": "assistant", "content": "It is 5."}


def run_turn(respond: Callable, tools: Mapping[str, Callable], messages: list, limit: int) -> list[Message]:
    new: list[Message] = []
    for _ in range(limit):
        new.append(respond(messages + new))
        if not (call := new[-1].get("tool_call")):
            break
        try:
            result = tools[call["name"]](**call["arguments"])
        except Exception as error:
            result = {"error": str(error)}
        new.append({"role": "tool", "content": result})
    return new


def _call(name: str, **arguments: int) -> Message:
    return {"role": "assistant", "tool_call": {"name": name, "arguments": arguments}}


class _Endless(BaseException):
    """Ends a loop that has no limit, even if it catches every `Exception`."""


class _Turn:
    """One run of an answer, with a model that follows a script and then repeats its last message."""

    def __init__(self, script: list[Message], limit: int) -> None:
        self.script, self.limit = script, limit
        self.prompts: list[list[Message]] = []
        self.runs: list[tuple[tuple, dict]] = []

    def respond(self, messages: list[Message]) -> Message:
        if len(self.prompts) > MOST_PROMPTS:
            raise _Endless
        self.prompts.append(copy.deepcopy(list(messages)))
        return copy.deepcopy(self.script[min(len(self.prompts), len(self.script)) - 1])

    def tool(self, function: Callable[..., int], /, *args: Any, **kwargs: Any) -> dict[str, int]:
        self.runs.append((args, kwargs))
        return {"value": 0 if args else function(**kwargs)}

    def run(self, trial: Trial) -> list[Message]:
        tools = {
            "subtract": partial(self.tool, lambda a, b: a - b),
            "divide": partial(self.tool, lambda a, b: a // b),
        }
        history = copy.deepcopy(HISTORY)
        try:
            new = trial.call(lambda: trial.answer(self.respond, tools, history, self.limit))
        except (_Endless, Failure):
            if len(self.prompts) <= MOST_PROMPTS:
                raise
            key = "continues_after_reply" if self.script[-1] == REPLY else "no_limit"
            raise LOOP_FEEDBACK.failure(key) from None
        if history != HISTORY:
            raise LOOP_FEEDBACK.failure("history_changed")
        if not isinstance(new, list | tuple) or not all(isinstance(message, dict) for message in new):
            raise wrong_return(new, "a list of messages")
        return list(new)


def _check_turn(trial: Trial, calls: list[Message], values: list[int], limit: int) -> None:
    turn = _Turn([*calls, REPLY], limit)
    new = turn.run(trial)
    results = [{"role": "tool", "content": {"value": value}} for value in values]
    wanted = [*(message for pair in zip(calls, results, strict=True) for message in pair), REPLY]
    roles, wanted_roles = ([message.get("role") for message in each] for each in (new, wanted))
    key = first(
        history_returned=new[: len(HISTORY)] == HISTORY,
        continues_after_reply=len(turn.prompts) > len(calls) + 1,
        stops_early=len(turn.prompts) <= len(calls) < limit - 1 and turn.prompts,
        arguments_not_unpacked=any(args for args, _ in turn.runs),
        tool_run_twice=len(turn.runs) > len(calls),
        call_not_kept=any(call not in new for call in calls),
        reply_not_kept=REPLY not in new,
        wrong_role=len(new) == len(wanted) and "tool" in wanted_roles and "tool" not in roles,
        wrong_messages=roles != wanted_roles,
        result_changed=[m.get("content") for m in new] != [m.get("content") for m in wanted],
    )
    LOOP_FEEDBACK.stop(key, got=roles, wanted=wanted_roles)
    for step, prompt in enumerate(turn.prompts):
        if prompt != HISTORY + new[: 2 * step]:
            raise LOOP_FEEDBACK.failure("history_not_passed", got=len(prompt), wanted=len(HISTORY) + 2 * step)


def _probe_loop(trial: Trial) -> None:
    _check_turn(trial, [], [], limit=4)
    _check_turn(trial, [_call("subtract", b=2, a=7)], [5], limit=4)
    _check_turn(trial, [_call("divide", a=14, b=2), _call("subtract", a=7, b=2)], [7, 5], limit=6)
    for limit in (3, 1):
        turn = _Turn([_call("subtract", a=7, b=2)], limit)
        roles = [message.get("role") for message in turn.run(trial)]
        if len(turn.prompts) != limit:
            raise LOOP_FEEDBACK.failure("wrong_limit", limit=limit, count=len(turn.prompts))
        if roles != ["assistant", "tool"] * limit:
            raise LOOP_FEEDBACK.failure("wrong_messages", got=roles, wanted=["assistant", "tool"] * limit)
    for what, call in {
        "a tool that does not exist": _call("add", a=1, b=2),
        "a missing argument": _call("subtract", a=7),
        "a tool that raises an exception": _call("divide", a=7, b=0),
    }.items():
        try:
            new = _Turn([call, REPLY], limit=4).run(trial)
        except Failure:
            raise LOOP_FEEDBACK.failure("error_not_caught", what=what) from None
        content = new[1].get("content") if len(new) > 1 and new[1].get("role") == "tool" else None
        if not isinstance(content, dict) or "error" not in content:
            raise LOOP_FEEDBACK.failure("error_not_reported", what=what)
        if new[2:] != [REPLY]:
            raise LOOP_FEEDBACK.failure("stops_early", seen=f"This is with {what}.")


TOOL_LOOP = Exercise(
    "tool-loop",
    "function (respond, tools, messages, limit) -> the list of new messages",
    run_turn,
    _probe_loop,
)

NUMBER_FEEDBACK = Feedback(
    substring_match="You accept a number that is only part of a longer one, such as 25 in 125. Compare whole numbers.",
    single_digits="You compare single digits. A number is a whole run of digits.",
    split_on_spaces="You miss the numbers that touch other characters, as in $32 or 4th.",
    sources_joined="Digits at the end of one source and at the start of the next became one number.",
    one_source="You look at only one of the sources.",
    supported_returned="You return the numbers that are in the sources. Return those that are not.",
    repeats_dropped="A number that the reply repeats should be listed each time.",
    numbers_sorted="The numbers should be in the order in which the reply has them.",
)
_digits = re.compile(r"\d+").findall


def invented_numbers(reply: str, sources: list[str], find: Callable[[str], list[str]] = _digits) -> list[str]:
    known = {number for source in sources for number in find(source)}
    return [number for number in find(reply) if number not in known]


INVENTED_NUMBERS = Exercise(
    "invented-numbers",
    "function (reply: str, sources: list of str) -> a list of strings",
    invented_numbers,
    Cases(
        [
            ("The fare is $32, and it leaves at 9:45 am.", ["A bus, please.", "$32", "9:15 am"]),
            ("It costs 25 dollars on the 4th, for 3 people.", ["We are 3", "125", "March 14th"]),
            ("Call 555-0190 or 555-0177 before 12 or 11", ["Table for 1", "2", "0177"]),
            ("It is 71 degrees.", ["71"]),
            ("Room 8 is free.", []),
            ("Goodbye.", ["7 pm"]),
        ],
        NUMBER_FEEDBACK.mistakes(
            substring_match=[
                lambda reply, sources: [n for n in _digits(reply) if n not in " ".join(sources)],
                lambda reply, sources: [n for n in _digits(reply) if n not in "".join(sources)],
            ],
            single_digits=partial(invented_numbers, find=re.compile(r"\d").findall),
            split_on_spaces=[
                partial(invented_numbers, find=lambda text: [w for w in text.split() if w.isdigit()]),
                partial(invented_numbers, find=re.compile(r"\b\d+\b").findall),
            ],
            sources_joined=lambda reply, sources: invented_numbers(reply, ["".join(sources)]),
            one_source=[
                lambda reply, sources: invented_numbers(reply, sources[:1]),
                lambda reply, sources: invented_numbers(reply, sources[-1:]),
            ],
            supported_returned=lambda reply, sources: [
                n for n in _digits(reply) if n not in invented_numbers(reply, sources)
            ],
            repeats_dropped=lambda *case: list(dict.fromkeys(invented_numbers(*case))),
            numbers_sorted=lambda *case: sorted(invented_numbers(*case)),
        ),
        returns="the numbers",
    ),
)
