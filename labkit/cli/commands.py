"""The `labkit` command. Exit status: 0 for success, 1 for a failed check or run, 2 for wrong usage."""

import argparse
import io
import sys
from collections.abc import Sequence

from labkit import interrupts, settings
from labkit.settings import UsageError


def parser() -> argparse.ArgumentParser:
    from labkit.cli import arguments  # it takes a second, in which `main` must already answer Ctrl+C

    return arguments.parser()


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot spell
    try:
        from labkit.course import Course

        args = parser().parse_args(arguments)
        args.budget = args.budget or settings.budget()
        with interrupts.guarded():
            return args.action(args, Course.open(args.course) if args.course else Course.built_in())
    except settings.LabkitError as error:
        print(f"labkit: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except OSError as error:
        print(f"labkit: {error.filename or 'error'}: {error.strerror}.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("labkit: interrupted.", file=sys.stderr)
        return 1
