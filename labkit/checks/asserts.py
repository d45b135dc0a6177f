"""A probe made of assert statements, which run in the notebook as an nbgrader test cell does."""

import linecache
from dataclasses import dataclass

from labkit.checks.locate import failing_line
from labkit.checks.trial import Failure, Trial
from labkit.support import names

FILE = "the tests"


@dataclass(frozen=True)
class Asserts:
    """Run `code` with the notebook's variables. The answer is wrong if the code raises an exception.

    >>> probe = checks.Asserts("assert 1 + 1 == 3, 'Count again.'")
    >>> labkit.check(checks.Exercise("sum", "number", None, probe, any_value=True), 3).mistakes
    ('assertion',)
    """

    code: str

    def __call__(self, trial: Trial) -> None:
        source = names.python_source(self.code)
        linecache.cache[FILE] = (len(source), None, source.splitlines(True), FILE)  # so a line can be quoted
        trial.answer  # noqa: B018  (the code reaches it by name, but a trial requires that it be read)
        trial.guarded(_execute, (source,), "Running the tests")


def _execute(source: str) -> None:
    try:
        exec(compile(source, FILE, "exec"), names.variables())
    except AssertionError as error:
        reason = str(error).strip()[:400] or "An assertion failed."
        raise Failure("assertion", reason + failing_line(error)) from error
