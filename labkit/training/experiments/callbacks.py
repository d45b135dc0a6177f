"""The callbacks that `training.train` attaches to the loop: timing, early stopping, reporting and checkpoints."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from labkit.interrupts import Guard
from labkit.training.history import Validation
from labkit.training.loop import Callback, Run, train, validate
from labkit.training.storage.checkpoints import REPLAYED_STEPS, Checkpoint


class Clock:
    """Updates `history.seconds`, and ends the run at its recipe's time limit."""

    def __init__(self, run: Run) -> None:
        self.began = time.perf_counter() - run.history.seconds

    def __call__(self, run: Run) -> None:
        history = run.history
        if run.recipe.seconds and time.perf_counter() - self.began >= run.recipe.seconds:
            history.steps = history.step
            history.ending = "finished"
            if history.validated_step < history.step:
                validate(run)
        history.seconds = time.perf_counter() - self.began
        if history.validated_step == history.step:
            history.validations[-1] = replace(history.validations[-1], seconds=history.seconds)


def stop_early(run: Run) -> None:
    """End the run after `patience` validations in a row without a lower loss."""
    history, patience = run.history, run.recipe.patience
    if patience and history.validated_step == history.step and not history.ending:
        best = history.best.step
        if sum(validation.step > best for validation in history.validations) >= patience:
            history.ending = "stopped early"


def report(on_validation: Callable[[Validation], None] | None, run: Run) -> None:
    if on_validation and run.history.validated_step == run.history.step:
        on_validation(run.history.validations[-1])


def record(checkpoint: Checkpoint, guard: Guard, run: Run) -> None:
    """Tell a checkpoint about a step. Timings never repeat, so they are stored beside the run's state."""
    history = run.history
    interval = run.recipe.validate_every or history.steps_per_epoch
    may_stop_early = bool(run.recipe.patience) and (history.step + REPLAYED_STEPS) % interval == 0
    checkpoint.timings = [history.seconds, *(each.seconds for each in history.validations)]
    checkpoint.after_step(history.step, guard, bool(history.ending), may_stop_early)
    history.remark = checkpoint.remark


class _EndOfReplay(Exception):
    pass


def restore(checkpoint: Checkpoint, run: Run, replayed: Sequence[Callback]) -> None:
    """Bring a run as far as its checkpoint allows. `replayed` are the callbacks that can affect the run."""

    def halt(end: int, run: Run) -> None:
        if run.history.step == end or run.history.ending:
            raise _EndOfReplay  # so that the loop does not go on to load the best weights

    def replay(start: int, end: int) -> None:
        with suppress(_EndOfReplay):
            train(run, [*replayed, partial(halt, end)])

    checkpoint.restore(replay)
    for timed, seconds in zip([run.history, *run.history.validations], checkpoint.timings, strict=False):
        vars(timed)["seconds"] = seconds  # a Validation is frozen
