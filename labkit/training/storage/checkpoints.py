"""Store a training run on disk, so that it can be resumed or restored. docs/reference/saving.md explains the method."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from labkit import context, settings
from labkit.interrupts import Guard
from labkit.training.storage import archive
from labkit.training.storage.objects import as_tensor, is_hook_table
from labkit.training.storage.source import Untrackable
from labkit.training.storage.state import Changes, Record, State

REPLAYED_STEPS = 2  # in each segment: the second step shows what the first did to the optimizer
STOP_DELAY = 2.0  # the most seconds that Stop waits for those steps
SAVE_EVERY_SECONDS = 15.0
BYTES_PER_SECOND = 10**6  # of trained weights: a large model is saved less often
LARGE_MODEL_BYTES = 30 * 10**6
MAX_FOLDER_BYTES = 2 * 10**9  # for a notebook's automatic folder


@dataclass
class Segment:
    """The state of a run after `start` steps, and a hash of its state after `end` steps."""

    start: int
    changes: Changes
    end: int = 0
    outcome: str = ""


class Checkpoint:
    """Records three short segments of a run: its first steps, those half-way through, and its latest.

    The file is named by a hash of everything that `roots` refer to. With no folder, nothing is recorded.
    """

    def __init__(self, folder: str | Path | None, roots: tuple, steps: int) -> None:
        self.path: Path | None = None
        self.remark = ""  # what happened, for the progress display
        self.timings: list[float] = []  # stored for the caller, and never compared
        self.steps = steps
        self.ended = False
        self.recording: list[Segment] = []
        self.segments: list[Segment] = []
        if folder:
            with self._giving_up_on_error():
                self.state = State(archive.FORMATS["checkpoint"], roots, _torch_settings())
                self.state.require_no_input()
                weights = (each for each in self.state.objects if isinstance(each, nn.Parameter))
                size = sum(weight.nbytes for weight in weights if weight.requires_grad)
                self.middle = steps // 2 if size < LARGE_MODEL_BYTES else 0
                self.interval = max(SAVE_EVERY_SECONDS, size / BYTES_PER_SECOND)
                self.due = time.monotonic() + self.interval
                self.path = Path(folder, f"{self.state.key}.checkpoint")

    @property
    def is_saved(self) -> bool:
        return bool(self.path and self.path.is_file())

    def instances_of(self, kind: type) -> list[Any]:
        return [each for each in self.state.objects if isinstance(each, kind)] if self.path else []

    @contextmanager
    def _giving_up_on_error(self) -> Iterator[None]:
        """A run can refer to any object at all, and a failure to record it must not stop the training."""
        try:
            yield
        except Exception as error:
            what = error if isinstance(error, Untrackable) else f"a value that raised {type(error).__name__}"
            self.remark = f"not saved, since a change to {what} could not be followed"
            self.path = None
            self.recording.clear()

    def restore(self, take_steps: Callable[[int, int], None]) -> int:
        """Bring the run as far as the file allows, and return the number of steps that are then done.

        `take_steps(start, end)` replays a segment. Unless each one gives the stored result, the run is left as it was.
        """
        step = None
        if self.path and self.path.is_file():
            self.remark = "trained afresh, since the stored run did not repeat"
            try:
                step = self._replay(self.path, take_steps)
            except archive.Damaged:
                self.remark = f"the checkpoint {self.path} is damaged, so training started afresh"
            except Exception:  # if the student's code is at fault, training will raise the error again
                pass
            finally:
                if step is None:
                    self.state.restore({})
        if not self.ended:
            self._begin_segment(step or 0)
        return step or 0

    def _replay(self, path: Path, take_steps: Callable[[int, int], None]) -> int | None:
        facts, tensors = archive.read(path, "checkpoint")
        segments = []
        for start, records, end, outcome in facts["segments"]:
            changes = {
                n: Record(fixed, contents, bytearray(tensors.pop(f"{start}/{n}").numpy()))
                for n, fixed, contents in records
            }
            self.state.restore(changes)
            take_steps(start, end)
            if self.state.digest_of_changes() != outcome:
                return None
            segments.append(Segment(start, changes, end, outcome))
        last = segments[-1]
        if not facts["ended"]:  # the replay has only shown that training can resume from the segment's start
            self.state.restore(last.changes)
        with suppress(OSError):
            path.touch()
        self.segments = segments
        self.ended = facts["ended"]
        self.timings = facts["timings"]
        self.remark = "restored from an earlier run" if self.ended else f"resumed at step {last.start}"
        return last.end if self.ended else last.start

    def after_step(self, step: int, guard: Guard, ended: bool, may_end: bool = False) -> None:
        """Record a step. `may_end` says that the run may stop early, after `REPLAYED_STEPS` more.

        An interrupt that is waiting at `guard` is let through as soon as stopping would lose no work.
        """
        if self.recording and (ended or self.recording[0].start + REPLAYED_STEPS == step):
            with self._giving_up_on_error():
                segment = self.recording.pop(0)
                segment.end, segment.outcome = step, self.state.digest_of_changes()
                earlier = [each for each in self.segments if each.start in {0, self.middle} - {segment.start}]
                self.segments, self.ended = [*earlier, segment], ended
                if ended or time.monotonic() >= self.due:
                    self.save()
        if ended:
            return
        if guard.since and (not self.path or (self.segments and self.segments[-1].end == step)):
            guard.deliver()
        if self.path:
            is_due = not self.recording and (guard.since or time.monotonic() >= self.due)
            if is_due or may_end or step in (self.middle, self.steps - REPLAYED_STEPS):
                self._begin_segment(step)

    def _begin_segment(self, step: int) -> None:
        if self.path:
            with self._giving_up_on_error():
                self.recording.append(Segment(step, dict(self.state.changes())))

    def save(self) -> None:
        """Write the segments that are complete."""
        if not self.path or not self.segments:
            return
        facts: dict[str, Any] = {"segments": [], "ended": self.ended, "timings": self.timings}
        tensors: dict[str, torch.Tensor] = {}
        for segment in self.segments:
            records = [(n, record.fixed, record.contents) for n, record in segment.changes.items()]
            facts["segments"].append((segment.start, records, segment.end, segment.outcome))
            tensors |= {f"{segment.start}/{n}": as_tensor(each.data) for n, each in segment.changes.items()}
        try:
            archive.write(self.path, "checkpoint", facts, tensors)
            if self.path.parent == context.current().checkpoints:
                _remove_least_recently_used(self.path.parent)
        except OSError as error:
            self.remark = f"not saved: {self.path.parent}: {error.strerror or error}"
        self.due = time.monotonic() + self.interval


def _torch_settings() -> tuple:
    """Return what affects a run although its code does not name it: settings, generators, hooks and patches."""
    device = settings.device()
    generators = torch.default_generator, *getattr(torch.get_device_module(device), "default_generators", ())
    modes = torch.is_grad_enabled(), torch.is_autocast_enabled(device.type)
    numerics = (
        torch.get_default_dtype(),
        torch.get_num_threads(),
        torch.are_deterministic_algorithms_enabled(),
        torch.get_float32_matmul_precision(),
    )
    owners = vars(nn.modules.module) | vars(sys.modules[torch.optim.Optimizer.__module__])
    hooks = tuple(tuple(table.values()) for name, table in owners.items() if is_hook_table(name, table))
    return sys.version, device, generators, modes, numerics, hooks, torch, nn.functional, nn.utils


def _remove_least_recently_used(folder: Path) -> None:
    with suppress(FileNotFoundError):  # another kernel is doing the same
        newest_first = sorted(folder.glob("*.checkpoint*"), key=lambda path: -path.stat().st_mtime)
        total = 0
        for path in newest_first:
            total += path.stat().st_size
            if total > MAX_FOLDER_BYTES and path != newest_first[0]:
                path.unlink()
