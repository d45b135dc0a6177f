"""How a training run meets Stop: between two steps, once a checkpoint holds its place."""

from labkit.interrupts import Guard
from labkit.training.loop import Run
from labkit.training.storage.checkpoints import Checkpoint

HOLD = 2.0  # seconds for those steps. A slower run is stopped where it is, and goes on from an earlier checkpoint


class Stopper:
    """A watcher that lets a waiting interrupt through."""

    def __init__(self, guard: Guard, checkpoint: Checkpoint) -> None:
        self.guard, self.checkpoint = guard, checkpoint

    def __call__(self, run: Run) -> None:
        if self.guard.since and not run.history.ending and self.checkpoint.holds_place():
            self.guard.deliver()


def what_is_kept(run: Run, checkpoint: Checkpoint) -> str:
    history = run.history
    saved = checkpoint.path and checkpoint.path.is_file()
    return (
        f"Training had taken {history.step} of {history.steps} steps, and the model keeps its best weights. "
        f"Run the cell again to {'carry on' if saved else 'train it from the start'}."
    )
