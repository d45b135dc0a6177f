"""Checkpoints for a training loop that the student has written."""

import io
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import torch

from labkit import context, interrupts
from labkit.training.experiments.progress import Status
from labkit.training.storage.checkpoints import STOP_DELAY, Checkpoint


def run_steps(
    take_step: Callable[[int], object], steps: int, checkpoints: str | Path | None = None
) -> str | None:
    """Do what `for step in range(steps): take_step(step)` does, or restore the result from a checkpoint.

    The checkpoint covers everything that `take_step` refers to, such as a model, an optimizer and a list of losses.
    It is used only if all of that, and the code, is as it was when the stored run began. What `take_step` prints or
    draws is not restored, so let it record numbers, and show them afterwards.

    Args:
        take_step: a function that takes one training step, given the step's number.
        steps: the number of steps.
        checkpoints: the folder in which the run is stored. A notebook has one by default.

    Returns a remark such as "restored from an earlier run", or None after an ordinary run.

    >>> def experiment():
    ...     torch.manual_seed(0)
    ...     model = nn.Linear(2, 1)
    ...     optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    ...     def take_step(step):
    ...         optimizer.zero_grad()
    ...         model(torch.randn(8, 2)).square().mean().backward()
    ...         optimizer.step()
    ...     return training.run_steps(take_step, 20, checkpoints="runs")
    >>> experiment(), experiment()
    (None, 'restored from an earlier run')
    """

    def replay(start: int, end: int) -> None:
        with redirect_stdout(io.StringIO()):
            for step in range(start, end):
                take_step(step)

    session = context.current()
    checkpoint = Checkpoint(checkpoints or session.checkpoints, (take_step, steps), steps)
    optimizers = checkpoint.instances_of(torch.optim.Optimizer)
    session.record_training(*optimizers)
    status = Status("steps")
    done = 0
    try:
        with interrupts.guarded(STOP_DELAY if checkpoint.path else 0) as guard:
            done = checkpoint.restore(replay)
            while done < steps:
                if status.is_due():
                    status.count(done, steps, checkpoint.remark)
                take_step(done)
                done += 1
                checkpoint.after_step(done, guard, ended=done == steps)
    except KeyboardInterrupt as interrupt:
        checkpoint.save()
        session.record_training(*optimizers, stopped=done < steps)
        interrupt.add_note(f"The loop had taken {done} of {steps} steps, and your variables are kept.")
        raise
    status.count(steps, steps, checkpoint.remark)
    return checkpoint.remark or None
