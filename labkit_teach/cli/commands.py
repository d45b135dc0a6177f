"""The `labkit` command. Exit status: 0 for success, 1 for a failed check or run, 2 for wrong usage."""

import argparse
import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from labkit import interrupts, settings
from labkit.settings import UsageError


def parser() -> argparse.ArgumentParser:
    from labkit_teach.cli import arguments  # it takes a second, in which `main` must already answer Ctrl+C

    return arguments.parser()


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot spell
    try:
        return _explained(arguments)
    except BrokenPipeError:  # whatever was reading, such as `head`, has had enough
        for stream in (sys.stdout, sys.stderr):  # or Python complains as it flushes them
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return 1


def _explained(arguments: Sequence[str] | None) -> int:
    try:
        return _run(arguments)
    except settings.LabkitError as error:
        print(f"labkit: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        raise
    except OSError as error:
        print(f"labkit: {error.filename or 'error'}: {error.strerror or error}.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("labkit: interrupted.", file=sys.stderr)
        return 1


def _run(arguments: Sequence[str] | None) -> int:
    try:
        with interrupts.guarded():
            # nbformat's jsonschema would spend over a second on this grammar of IRIs, which no notebook needs.
            with without("rfc3987_syntax"):
                from labkit_teach.course import Course

            args = parser().parse_args(arguments)
            args.budget = args.budget or settings.budget()
            return args.action(args, Course.open(args.course) if args.course else Course.built_in())
    finally:
        print(end="", flush=True)


@contextmanager
def without(name: str) -> Iterator[None]:
    """Whatever is imported in this block finds that this optional package is missing, unless it is in use."""
    sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules[name] is None:
            del sys.modules[name]
