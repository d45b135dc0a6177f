"""`training.train`: the loop of `labkit/training/loop.py`, with its callbacks and speed-ups attached."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from labkit import context, fast, interrupts, settings
from labkit.data.batching import Batches
from labkit.models.heads import Loss
from labkit.support import caveats
from labkit.training import loop
from labkit.training.experiments import callbacks, resuming
from labkit.training.experiments.progress import Status, show_run
from labkit.training.history import History, Score, Validation
from labkit.training.loop import Callback, LossFunction, Run
from labkit.training.optimisers import Recipe
from labkit.training.storage.checkpoints import STOP_DELAY, Checkpoint


def train(
    model: nn.Module,
    batches: Batches,
    valid: Batches,
    recipe: Recipe,
    *,
    loss: LossFunction | None = None,
    seed: int | None = None,
    label: str | None = "Training",
    on_validation: Callable[[Validation], None] | None = None,
    checkpoints: str | Path | None = None,
) -> History:
    """Train `model` in place on `batches`, and return the `History` of the run.

    The model is left in eval mode, with the weights that scored best on `valid`, even after `Diverged` or an
    interrupt. In a program, an interrupt ends the run without an error. In a notebook, it also stops the cell.

    Args:
        recipe: the hyperparameters.
        loss: called as `loss(model, *batch)`, and returns a `models.Loss`. The default is `model.loss(*batch)`.
        seed: fixes the order of the batches and the dropout. The default is the session's seed.
        label: the title of the progress display, or None to hide it.
        on_validation: called with each new `Validation`.
        checkpoints: a folder in which the run is stored, so that the same call can resume or restore it.
            A notebook has one by default, except for a run with `on_validation`.

    >>> batches = data.Batches([([0.0, 1.0], 1), ([1.0, 0.0], 0)])
    >>> def loss(model, x, y):
    ...     return models.cross_entropy(model(x), y)
    >>> history = training.train(nn.Linear(2, 2), batches, batches, training.Recipe(steps=5), loss=loss)
    >>> history.step, history.ending
    (5, 'finished')
    """
    session = context.current()
    device = settings.device()
    seed = session.seed if seed is None else seed
    folder = checkpoints or (None if on_validation else session.checkpoints)
    call = batches, valid, recipe, loss, seed
    loss = _with_callers_autocast(loss, device)
    passes_on_interrupt = interrupts.guard() is not None
    hold = STOP_DELAY if passes_on_interrupt else interrupts.LONG
    with interrupts.guarded(hold) as guard, ExitStack() as stack:
        resuming.rewind(model, *call)
        torch.manual_seed(seed)
        run = Run(model.to(device), batches, valid, recipe, loss, seed)
        history = run.history
        start = run.best_weights, [module.training for module in model.modules()]
        stack.enter_context(torch.autocast(device.type, enabled=False))
        stack.enter_context(fast.sped_up(model))
        report = partial(callbacks.report, on_validation)
        replayed: list[Callback] = [report, callbacks.stop_early]  # the callbacks that can affect the run
        roots = run, loop.train, replayed, Validation, Score
        checkpoint = Checkpoint(None if recipe.seconds else folder, roots, history.steps)
        if folder and recipe.seconds:
            checkpoint.remark = "not saved, since a run with a time limit does not repeat"
        trained_under = session.record_training(model, history)
        title = caveats.titled(label or "", trained_under)
        progress = partial(show_run, Status("training") if label else None, title)
        interrupted = ended = False
        try:
            guard.hold = STOP_DELAY if passes_on_interrupt or checkpoint.path else 0
            callbacks.restore(checkpoint, run, replayed)
            record = partial(callbacks.record, checkpoint, guard)
            loop.train(run, [callbacks.Clock(run), *replayed, record, progress])
            ended = True
            guard.deliver()
        except KeyboardInterrupt as interrupt:
            interrupted = True
            if not ended:
                history.ending = "interrupted"
                session.record_training(model, history, stopped=True)
                checkpoint.save()
            if passes_on_interrupt:
                advice = "carry on" if checkpoint.is_saved else "train it from the start"
                interrupt.add_note(
                    f"Training had taken {history.step} of {history.steps} steps, and the model keeps its best "
                    f"weights. Run the cell again to {advice}."
                )
                if not history.validations:
                    run.best_weights = loop.weights_of(model)
                raise
            if history.validated_step < history.step:
                loop.validate(run)
                report(run)
        finally:
            loop.keep_best(run)
            if interrupted:
                resuming.keep_start(model, *start, *call)
            history.ending = history.ending or "stopped early"
            history.remark = checkpoint.remark
            progress(run)
    return history


def _with_callers_autocast(loss: LossFunction | None, device: torch.device) -> LossFunction | None:
    """Apply a `torch.autocast` that surrounds the call to the forward pass only, as PyTorch recommends."""
    if not torch.is_autocast_enabled(device.type):
        return loss
    dtype = torch.get_autocast_dtype(device.type)

    def cast(model: nn.Module, *batch: Tensor) -> Loss:
        with torch.autocast(device.type, dtype, cache_enabled=False):  # cached casts would outlive a step
            return loop.measure(model, batch, loss)

    return cast
