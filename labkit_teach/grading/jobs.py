"""A job holds all that is needed to grade one submission, so that it can be sent to another machine."""

import hashlib
from dataclasses import dataclass, field
from functools import cache

from labkit import settings
from labkit.support.check_files import CheckFiles
from labkit_teach.course import stored
from labkit_teach.course.measurements import numbers_in
from labkit_teach.course.parts import Part
from labkit_teach.grading.limits import Limits
from labkit_teach.saved_notebooks.reader import code_in


@cache
def labkit_fingerprint() -> str:
    """Return a hash of labkit's source code."""
    files = sorted(path for package in settings.PACKAGES for path in package.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes().replace(b"\r", b"") for path in files)).hexdigest()


@dataclass(frozen=True)
class Job:
    part: Part
    checks: CheckFiles  # the course's own checks and held-back cases
    content: bytes
    modules: dict[str, bytes]
    """The student's other files: code, data and other notebooks.

    Each key is a path from the notebook's folder: "helpers.py", "data/a.txt", "../b.py".
    """
    budget: str = "smoke"
    seed: int = 0
    limits: Limits = Limits()
    labkit: str = field(default_factory=labkit_fingerprint)  # a worker with other code refuses the job
    hidden: tuple[str, ...] = ()  # paths that the submission must not see
    sandbox: bool = True  # False runs the code without isolation

    @property
    def key(self) -> str:
        """A hash of all that decides the result. Points and the course's prose do not change it."""
        worked = self.part.worked
        facts = [
            [(task.exercise, task.answer) for task in self.part.tasks],
            code_in(self.part.handout),
            (self.checks.digest, self.budget, self.seed, self.limits, self.labkit),
            hashlib.sha256(self.content).digest(),
            sorted((name, hashlib.sha256(content).digest()) for name, content in self.modules.items()),
            self.budget != "smoke" and (list(numbers_in(worked.cells)), dict(stored.spread(worked))),
        ]
        return hashlib.sha256(repr(facts).encode()).hexdigest()
