"""Live progress: a bar, the time left and a loss curve in a notebook; one changing line in a terminal."""

import html
import sys
import time

from IPython import get_ipython
from IPython.display import display

from labkit.outputs import Illustration
from labkit.training.history import History

WIDTH, HEIGHT = 360, 56


def describe(label: str, history: History) -> str:
    done = len(history.losses)
    words = f"{label}: step {done} of {history.steps}"
    if history.ending:
        words += f", {history.ending} after {history.seconds:.0f} s"
    elif done:
        left = round(history.seconds / done * (history.steps - done))
        words += f", {left // 60}:{left % 60:02} left, training loss {history.losses[-1]:.3f}"
    if history.validations:
        words += f", best validation loss {history.best.score.loss:.3f} at step {history.best.step}"
    return words


def _curve(history: History) -> str:
    stride = max(1, history.steps // 80)
    chunks = [(i, history.losses[i : i + stride]) for i in range(0, len(history.losses), stride)]
    train = [(step, sum(chunk) / len(chunk)) for step, chunk in chunks]
    valid = [(validation.step, validation.score.loss) for validation in history.validations]
    top = max((loss for _, loss in train + valid), default=1) or 1
    lines = ""
    for points, colour in ((train, "#0173b2"), (valid, "#de8f05")):
        path = " ".join(
            f"{WIDTH * x / history.steps:.0f},{2 + (HEIGHT - 4) * (1 - y / top):.0f}" for x, y in points
        )
        lines += f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>'
    return f'<svg width="{WIDTH}" height="{HEIGHT}" role="img" aria-label="loss by step">{lines}</svg>'


class Progress:
    """Shows `history` as it grows. With no label it shows nothing."""

    def __init__(self, label: str | None, history: History) -> None:
        self.label, self.history, self.shown = label, history, time.monotonic()
        self.handle = display(self._panel(), display_id=True) if label and get_ipython() else None

    def _panel(self) -> Illustration:
        words = describe(str(self.label), self.history)
        bar = f'<progress value="{len(self.history.losses)}" max="{self.history.steps}"></progress>'
        return Illustration("training", words, f"<div>{bar} {html.escape(words)}</div>{_curve(self.history)}")

    def update(self) -> None:
        if not self.label or (time.monotonic() - self.shown < 1 and not self.history.ending):
            return
        self.shown = time.monotonic()
        if self.handle:
            self.handle.update(self._panel())
        elif sys.stderr.isatty():
            end = "\n" if self.history.ending else ""
            print(f"\r{describe(self.label, self.history):110}", end=end, file=sys.stderr)
