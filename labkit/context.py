"""The conditions that code runs under: those of the notebook's session, or else those of the environment."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from weakref import WeakValueDictionary

from labkit import settings
from labkit.support import model_caveats
from labkit.support.caveats import CUT_SHORT


@dataclass(eq=False)
class Context:
    """The budget, seed, folders and caveats that training, plots and checks follow."""

    budget: str = field(default_factory=settings.budget)
    seed: int = field(default_factory=settings.seed)
    starter_allowed: bool = field(default_factory=settings.starter_allowed)
    checkpoints: Path | None = None  # where `train` keeps its runs when it is given no folder
    caveats: list[str] = field(default_factory=list)
    """Why new results may not match the course's text: starter data or a borrowed part, for example."""
    fresh: bool = field(default_factory=settings.fresh)
    """True if the run is being tested or graded, so that it may not reuse any earlier result."""
    withheld: frozenset[str] = field(default_factory=settings.withheld)
    """Exercises that only the grader may run: `check` skips them, and `use` borrows labkit's part."""
    checks: Path = field(default_factory=settings.checks, kw_only=True)  # the folder of the course's own

    def result_caveats(self, *models: Any) -> list[str]:
        """Return the caveats of a result that is shown or saved now.

        They are the session's, and those of these `models` or else of the models that the running cell uses.
        In a script, every model in a global variable counts.

        >>> labkit.start().result_caveats(nn.Linear(2, 2))
        labkit ...
        []
        """
        return list(dict.fromkeys(self._caveats_now() + self._caveats_of(models)))

    def record_training(self, *trained: Any, stopped: bool = False) -> list[str]:
        """Make a model, and its history if given, keep the caveats that apply now. Return all of their caveats.

        `training.train` calls this before and after a run. With `stopped`, the run was cut short.

        >>> labkit.start().record_training(nn.Linear(2, 2), stopped=True)
        labkit ...
        ['cut short']
        """
        caveats = self._caveats_now() + ([CUT_SHORT] if stopped else [])
        for each in trained:
            model_caveats.attach(each, caveats)
        return self.result_caveats(*trained)

    def open(self) -> Self:
        """Make this the `current` context, for as long as a variable refers to it.

        >>> first, second = labkit.start(), labkit.start()
        labkit ...
        >>> first.open() is labkit.context.current()
        True
        """
        _opened.pop(id(self), None)
        _opened[id(self)] = self
        return self

    def _caveats_now(self) -> list[str]:
        return list(self.caveats)

    def _caveats_of(self, models: tuple) -> list[str]:
        return [caveat for model in models for caveat in model_caveats.of(model)]


_opened: WeakValueDictionary[int, Context] = WeakValueDictionary()


def current() -> Context:
    """Return the latest session that is still referred to, or else a context made from the environment.

    A notebook calls `training.train` and `plots.canvas` without passing `lab`, so they ask for it here.
    """
    return next(reversed(list(_opened.values())), None) or Context()
