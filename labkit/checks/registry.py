"""Define an exercise, and find the built-in ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import Any

from labkit.checks.trial import Trial
from labkit.support.check_files import CheckError

BUILT_IN = "labkit_exercises"


@dataclass(frozen=True)
class Exercise:
    """An exercise and its check.

    Args:
        name: The name that `labkit.check` is called with.
        signature: What the student passes, in the words that messages quote.
        reference: A right answer, which is a class if the answer must be one. It is None in a handed-out check.
        probe: A `Cases`, or any function of a `Trial`.
        forbidden: Finished classes and functions that an answer may not use, besides the reference.
        right_answers: Answers that `labkit test` requires the check to accept.
        wrong_answers: Answers that it must reject. A pair `(answer, tag)` must be rejected with that tag.
        any_value: Whether the answer may be any value, and not only a function or a class.

    >>> probe = checks.Cases([2, -3])
    >>> square = checks.Exercise("square", "function (x)", lambda x: x * x, probe, wrong_answers=[abs])
    >>> labkit.check(square, lambda x: x**2).verdict
    'correct'
    """

    name: str
    signature: str
    reference: Any
    probe: Callable[[Trial], object]
    forbidden: tuple[Any, ...] = ()
    _: KW_ONLY
    right_answers: Sequence[Any] = ()
    wrong_answers: Sequence[Any] = ()
    any_value: bool = False


def _search(package: str, name: str = "") -> Iterator[Exercise]:
    """Yield a package's exercises, importing each file as it is reached. Files that mention `name` come first."""
    families = sorted(Path(str(files(package))).glob("lab*/[!_]*.py"))
    families = [file for file in families if file.name != "diagrams.py"]
    for file in sorted(families, key=lambda file: f'"{name}"' not in file.read_text(encoding="utf-8")):
        family = import_module(f"{package}.{file.parent.name}.{file.stem}")
        yield from (value for value in vars(family).values() if isinstance(value, Exercise))


@cache
def _named(package: str, name: str) -> Exercise | None:
    return next((each for each in _search(package, name) if each.name == name), None)


def find(package: str, name: str) -> Exercise:
    """Return the exercise of this name in a package, or raise CheckError."""
    if isinstance(name, str) and (found := _named(package, name)):
        return found
    names = ", ".join(sorted({each.name for each in _search(package)}))
    raise CheckError(
        f"There is no exercise called {name!r}. The exercises are {names}. "
        "A course's own need its checks/ folder beside this notebook."
    )


def exercises() -> list[Exercise]:
    """Return labkit's own exercises, sorted by name.

    >>> "lstm-cell" in [each.name for each in checks.exercises()]
    True
    """
    by_name = {each.name: each for each in _search(BUILT_IN)}
    return [by_name[name] for name in sorted(by_name)]
