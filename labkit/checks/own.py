"""Import a course's own check files, and say where one of them went wrong."""

import importlib
import inspect
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from labkit.checks import recorded
from labkit.checks.arguments import has_nan
from labkit.checks.isolation import isolate
from labkit.checks.trial import Failure, Trial, Unanswered
from labkit.support.check_files import CheckError, CheckFiles, is_held_back

PACKAGE = "labkit_checks_"


class OwnChecks:
    """Imports the check files as a package. It is named after their content, so an edit is never missed."""

    def __init__(self, checks: CheckFiles) -> None:
        self.files = checks.files
        self.package = PACKAGE + checks.digest[:12]
        if self.package not in sys.modules:
            package: Any = ModuleType(self.package)
            package.scratch = tempfile.TemporaryDirectory(prefix="labkit-", ignore_cleanup_errors=True)
            package.__path__ = [package.scratch.name]
            checks.write(Path(package.scratch.name))
            sys.modules[self.package] = package
        self.folder = Path(sys.modules[self.package].__path__[0])

    def names(self, held_back: bool = False) -> list[str]:
        """Return the public files that may define an exercise, or the held-back ones."""
        return [
            name
            for name, content in self.files.items()
            if is_held_back(name) == held_back
            and (name.endswith(".py") or content.startswith(f'{{"{recorded.KEY}"'.encode()))
        ]

    def mentions(self, file: str, name: str) -> bool:
        """Return whether a file has this name as a string literal."""
        return any(f"{quote}{name}{quote}".encode() in self.files[file] for quote in "\"'")

    def contents(self, file: str, kind: type) -> list[Any]:
        """Return the objects of this kind at a file's top level, alone or in a list. Random cases are seeded."""
        if not file.endswith(".py"):
            return [recorded.loads(self.files[file], f"checks/{file}")]
        module = f"{self.package}.{file.removesuffix('.py').replace('/', '.')}"
        with ExitStack() as cleanup:
            isolate(cleanup, 0)
            try:
                values = vars(importlib.import_module(module)).values()
            except (Exception, SystemExit) as error:
                raise CheckError(f"{self.place(error, f'checks/{file}')} It does not import.") from error
        items = (item for value in values for item in (value if isinstance(value, list | tuple) else [value]))
        return list({id(item): item for item in items if isinstance(item, kind)}.values())

    def place(self, error: BaseException, otherwise: str) -> str:
        """Describe an error, with the last line in the course's files that its traceback passes through."""
        frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        words = str(error)
        if isinstance(error, SyntaxError):
            frames.append((error.filename or "", error.lineno))
            words = error.msg
        for file, line in frames:
            if Path(file).is_relative_to(self.folder):
                otherwise = f"checks/{Path(file).relative_to(self.folder).as_posix()}, line {line}"
        words = words.replace(self.package, "checks")[:240].rstrip(".")
        return f"{otherwise}: {type(error).__name__}: {words}."

    def watched(self, probe: Callable[[Trial], object], file: str) -> Callable[[Trial], None]:
        """Wrap a course's probe so that its own errors raise CheckError, and so that NaN cannot slip past it."""

        def run(trial: Trial) -> None:
            results: list[Any] = []
            trial.on_result = results.append
            try:
                probe(trial)
            except (Failure, Unanswered):
                raise
            except (Exception, SystemExit) as error:
                if trial.answer is not trial.reference and self._arose_in(trial.answer, error):
                    trial.guarded(partial(_throw, error), (), "Running it")  # the probe called it directly
                if isinstance(error, AssertionError):
                    raise
                where = self.place(error, f"checks/{file}")
                raise CheckError(f"The course's check crashed, so it gives no verdict. {where}") from error
            if not trial.mistaken and has_nan(results):  # `error > limit` is False for NaN
                trial.cannot_tell("Your answer returned NaN.")

        return run

    def _arose_in(self, answer: Any, error: BaseException) -> bool:
        """Return whether the error was raised while the answer's code, and not the course's, was running."""
        parts = vars(answer).values() if inspect.isclass(answer) else [answer]
        theirs = [
            getattr(inspect.unwrap(part), "__code__", None) for part in filter(inspect.isfunction, parts)
        ]
        for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
            if Path(frame.f_code.co_filename).is_relative_to(self.folder):
                break
            if frame.f_code in theirs:
                return True
        return False


def _throw(error: BaseException) -> None:
    raise error
