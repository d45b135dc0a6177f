"""`labkit chat`: a conversation in the terminal. Replies go to standard output, and remarks to standard error."""

import argparse
import io
import math
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import labkit
from labkit.settings import LabkitError, UsageError
from labkit_teach.course import Course

Answerer = Callable[[str], None]  # shows the reply to one line


def chat(args: argparse.Namespace, course: Course) -> int:
    if min(args.max_tokens, args.context) < 1 or not 0 <= args.temperature < math.inf:
        raise UsageError("--max-tokens and --context must be at least 1, and --temperature at least 0.")
    notes: list[str] = []
    is_saved_by_labkit = Path(args.model).exists() and not Path(args.model, "config.json").exists()
    answer = _saved_assistant(args.model) if is_saved_by_labkit else _hub_model(args, notes)
    in_terminal = sys.stdin.isatty()
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    if in_terminal:
        with suppress(ImportError):
            import readline  # noqa: F401  It gives `input` line editing and a history.
        _flush_notes([*notes, "Ctrl+C stops a reply. At the prompt, Ctrl+C or Ctrl+D ends the conversation."])
    notes.clear()
    try:
        while True:
            line = input("\nYou: " if in_terminal else "").removeprefix("\ufeff").strip()
            if line:
                _reply(answer, line, in_terminal)
                _flush_notes(notes)
    except (EOFError, KeyboardInterrupt) as ending:
        if in_terminal:
            print()
        elif isinstance(ending, KeyboardInterrupt):
            raise
        return 0


def _reply(answer: Answerer, line: str, in_terminal: bool) -> None:
    try:
        answer(line)
    except KeyboardInterrupt:
        if not in_terminal:  # or it would take a Ctrl+C for each line of the pipe
            raise
    finally:
        _show("\n")


def _show(piece: str) -> None:
    print(piece, end="", flush=True)


def _flush_notes(notes: list[str]) -> None:
    while notes:
        print(f"[{notes.pop(0)}]", file=sys.stderr, flush=True)


def _hub_model(args: argparse.Namespace, notes: list[str]) -> Answerer:
    from labkit_teach.chat.backends import open_backend
    from labkit_teach.chat.conversation import Conversation

    backend = open_backend(args.model, args.context, args.precision, args.temperature)
    notes.append(f"{args.model}, with {backend.description} and a context of {backend.context:,} tokens.")
    if not backend.template:
        notes.append("This model has no chat template, so it was probably not trained for conversation.")
    return Conversation(backend, args.max_tokens, _show, notes.append).answer


def _saved_assistant(folder: str) -> Answerer:
    assistant = labkit.load(folder)
    if not hasattr(assistant, "converse"):
        raise LabkitError(
            f"{folder} holds a {type(assistant).__name__}, but a conversation needs an Assistant."
        )
    assistant.frequency_penalty = 1.0  # or a small model can repeat a word until the reply is cut off
    messages: list[dict[str, Any]] = []

    def answer(line: str) -> None:
        messages.append({"role": "user", "content": line})
        for piece in assistant.converse(messages):
            _show(piece)

    return answer
