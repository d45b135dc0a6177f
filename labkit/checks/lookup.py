"""Find an exercise by name: among a course's own checks, and then among labkit's."""

from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from labkit import context, settings
from labkit.checks import registry
from labkit.checks.own import OwnChecks
from labkit.checks.registry import Exercise
from labkit.checks.report import Finding, Report, Withheld
from labkit.checks.runner import examine
from labkit.support import edited_modules, parts_in_use, source_hashes
from labkit.support.check_files import CheckError, CheckFiles


def check(name: str | Exercise, answer: Any, seed: int | None = None) -> Report:
    """Check an answer to an exercise, and name any mistake that is found.

    Args:
        name: The exercise's name, or the `Exercise` itself.
        answer: A function, or a class that has not been instantiated.
        seed: The seed of the random inputs. The default is the session's.

    >>> labkit.check("sinusoidal-positions", lambda length, d_model: torch.zeros(length, d_model)).verdict
    'wrong'
    """
    task = exercise(name)
    conditions = context.current()
    if task.name in conditions.withheld:
        return Withheld(task.name)
    answer = parts_in_use.students_own(task.name, answer, conditions.caveats)
    report = examine(task, answer, conditions.seed if seed is None else seed)
    notes = (Finding("warning", "edited_module", words) for words in edited_modules.warnings())
    return replace(report, findings=(*report.findings, *notes), cells=source_hashes.of(answer))


def exercise(name: str | Exercise) -> Exercise:
    """Return the course's exercise of this name, or else labkit's.

    >>> checks.exercise("lstm-cell").reference.__name__
    'LSTMCell'
    """
    if isinstance(name, Exercise):
        return name
    folder = context.current().checks
    return find(CheckFiles.read(folder if folder.is_dir() else settings.checks()).public, name)


def locate(checks: CheckFiles, name: str) -> tuple[Exercise, str]:
    """Return the exercise as its author wrote it, and its file, which is "" for one of labkit's.

    The course's own exercise wins over a built-in one of the same name. The files that mention the name are searched
    first, so that a broken file does not affect the other exercises.
    """
    if not checks.files:
        return registry.find(registry.BUILT_IN, name), ""
    own = OwnChecks(checks)
    likely = [file for file in own.names() if own.mentions(file, name)]
    defined, broken = _defined_in(own, likely)
    if not broken and all(task.name != name for task, _ in defined):
        defined, broken = _defined_in(own, own.names())
        if all(task.name != name for task, _ in defined):
            with suppress(CheckError):
                return registry.find(registry.BUILT_IN, name), ""
    found = [(task, file) for task, file in defined if task.name == name]
    if len(found) > 1:
        files = " and ".join(f"checks/{file}" for _, file in found)
        raise CheckError(f"The exercise {name!r} is defined twice, in {files}.")
    if found:
        return found[0]
    if broken:
        raise broken[0]
    known = [task.name for task, _ in defined] + [task.name for task in registry.exercises()]
    close = get_close_matches(str(name), known, 1)
    hint = f"Did you mean {close[0]!r}?" if close else "Is its file in checks/?"
    raise CheckError(f"There is no exercise called {name!r}. {hint}")


def _defined_in(own: OwnChecks, files: list[str]) -> tuple[list[tuple[Exercise, str]], list[CheckError]]:
    """Return each exercise with the first of these files that has it, and the errors of the broken files."""
    defined: dict[int, tuple[Exercise, str]] = {}
    broken = []
    for file in files:
        try:
            for task in own.contents(file, Exercise):
                defined.setdefault(id(task), (task, file))
        except CheckError as error:
            broken.append(error)
    return list(defined.values()), broken


def find(checks: CheckFiles, name: str) -> Exercise:
    """Return an exercise as a student's notebook runs it. Raises CheckError if it is missing or broken."""
    task, file = locate(checks, name)
    return replace(task, probe=OwnChecks(checks).watched(task.probe, file)) if file else task
