"""Live progress: a bar, the time left and a loss curve in a notebook; one changing line in a terminal."""

import html
import math
import sys
import time

from IPython import get_ipython
from IPython.display import display

from labkit.support.outputs import Illustration
from labkit.training.history import History
from labkit.training.loop import Run

WIDTH, HEIGHT = 360, 56


def _time_left(seconds: float, done: int, total: int) -> str:
    minutes, seconds = divmod(round(seconds / done * (total - done)), 60)
    return f"{minutes}:{seconds:02} left"


def describe(label: str, history: History) -> str:
    done = len(history.losses)
    text = f"{label}: step {done} of {history.steps}"
    if history.ending:
        text += f", {history.ending} after {history.seconds:.0f} s"
    elif done:
        left = _time_left(history.seconds, done, history.steps)
        text += f", {left}, training loss {history.losses[-1]:.3f}"
    if history.validations:
        text += f", best validation loss {history.best.score.loss:.3f} at step {history.best.step}"
    return f"{text} ({history.remark})" if history.remark else text


def _curve(history: History) -> str:
    stride = max(1, history.steps // 80)
    chunks = [(i, history.losses[i : i + stride]) for i in range(0, len(history.losses), stride)]
    train = [(step, sum(chunk) / len(chunk)) for step, chunk in chunks]
    valid = [(validation.step, validation.score.loss) for validation in history.validations]
    top = max((loss for _, loss in train + valid), default=1) or 1
    lines = ""
    for points, colour in ((train, "#0173b2"), (valid, "#de8f05")):
        pixels = ((WIDTH * x / history.steps, 2 + (HEIGHT - 4) * (1 - y / top)) for x, y in points)
        path = " ".join(f"{x:.0f},{y:.0f}" for x, y in pixels)
        lines += f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>'
    return f'<svg width="{WIDTH}" height="{HEIGHT}" role="img" aria-label="loss by step">{lines}</svg>'


class Status:
    """One output that is rewritten as the work proceeds."""

    def __init__(self, kind: str) -> None:
        self.kind, self.began, self.shown = kind, time.monotonic(), -math.inf
        self.handle = display(Illustration(kind, "", "&nbsp;"), display_id=True) if get_ipython() else None

    def is_due(self) -> bool:
        return time.monotonic() - self.shown >= 1

    def show(self, text: str, done: int, total: int, picture: str = "", last: bool = False) -> None:
        self.shown = time.monotonic()
        if self.handle:
            line = f'<div><progress value="{done}" max="{total}"></progress> {html.escape(text)}</div>'
            self.handle.update(Illustration(self.kind, text, line + picture))
        elif sys.stderr.isatty():
            print(f"\r{text:110}", end="\n" if last else "", file=sys.stderr)

    def count(self, done: int, total: int, remark: str = "") -> None:
        seconds = time.monotonic() - self.began
        timing = f"in {seconds:.0f} s" if done == total else _time_left(seconds, done, total) if done else ""
        text = ", ".join(filter(None, [f"{done} of {total} {self.kind} done", timing, remark]))
        self.show(text, done, total, last=done == total)


def show_run(status: Status | None, label: str, run: Run) -> None:
    history = run.history
    if status and (history.ending or status.is_due()):
        text = describe(label, history)
        status.show(text, history.step, history.steps, _curve(history), last=bool(history.ending))
