"""Find the caveats that the running cell inherits from the models and stopped cells that it uses."""

from collections.abc import Iterable, Iterator
from functools import partial
from types import FunctionType, MethodType
from typing import Any
from weakref import WeakSet

from IPython import get_ipython
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from labkit import context, interrupts
from labkit.support import model_caveats, names, stop_button
from labkit.support.caveats import CUT_SHORT
from labkit.support.names import variables

LONGEST_COLLECTION = 100  # a longer one holds data, not models


class RunningCell:
    """Watches a kernel's cells and optimizer steps. A kernel has one of these, which outlasts its sessions."""

    def __init__(self) -> None:
        self.info: Any = None
        self.ids_before: dict[str, int] = {}  # of each variable's value, when the cell began
        self.optimizers: WeakSet[Optimizer] = WeakSet()  # those that have taken a step in this cell
        self.training: Optimizer | None = None  # the latest of them, whose loop may not have finished

    def __call__(self, info: Any) -> None:
        self.info = info
        self.ids_before = {name: id(value) for name, value in variables().items()}

    def after_cell(self, result: Any) -> None:
        if self.training and result and isinstance(result.error_in_exec, KeyboardInterrupt):
            context.current().record_training(self.training, stopped=True)
        self.training = None
        self.optimizers.clear()


def caveats() -> list[str]:
    """Return the caveats that the running cell inherits or, in a script, those of every global variable."""
    cell, button, values = installed(), stop_button.installed(), variables()
    if not (cell and button):
        return caveats_held_by(values.values())
    if not (cell.info and (button.stopped.cells or model_caveats.any_recorded())):
        return []
    used = names.of(cell.info.raw_cell)
    # A variable that the cell has yet to assign still holds the result of the cell's previous run.
    pending = {name for name in used.sets if id(values.get(name)) == cell.ids_before.get(name)}
    found = caveats_held_by(values.get(name) for name in sorted(used.reads - pending))
    return found + ([CUT_SHORT] if button.stopped.causes(cell.info, used.reads - used.sets) else [])


def installed() -> RunningCell | None:
    shell = get_ipython()
    hooks = shell.events.callbacks["pre_run_cell"] if shell else ()
    return next((hook for hook in hooks if isinstance(hook, RunningCell)), None)


def install() -> None:
    """Start watching this IPython shell, if there is one and it is not watched already."""
    shell: Any = get_ipython()
    if shell and not installed():
        cell = RunningCell()
        shell.events.register("pre_run_cell", cell)
        shell.events.register("post_run_cell", cell.after_cell)
        register_optimizer_step_pre_hook(_before_step)
        register_optimizer_step_post_hook(_after_step)


def _before_step(*_: Any) -> None:
    """Make Stop wait, because half a step would update only some of the parameters."""
    if guard := interrupts.guard():
        guard.in_optimizer_step = True


def _after_step(optimizer: Optimizer, *_: Any) -> None:
    """Record the caveats of a model that the student's own loop is training, and let a waiting Stop through."""
    cell, guard = installed(), interrupts.guard()
    if cell and optimizer not in cell.optimizers and not (guard and guard.hold):  # `train` and checks hold it
        context.current().record_training(optimizer)
        cell.optimizers.add(optimizer)
        cell.training = optimizer
    if guard:
        guard.in_optimizer_step = False
        if not guard.hold:
            guard.deliver()


def caveats_held_by(values: Iterable[Any]) -> list[str]:
    """Return the caveats of the models and histories that these values are, contain or refer to."""
    if not model_caveats.any_recorded():
        return []
    return list(dict.fromkeys(caveat for each in _within(values) for caveat in model_caveats.of(each)))


def _within(values: Iterable[Any]) -> Iterator[Any]:
    waiting, seen = list(values), set()
    for value in waiting:  # the list grows during the loop
        if id(value) in seen:
            continue
        seen.add(id(value))
        match value:
            case nn.Module():
                yield value
            case list() | tuple() | dict() if len(value) <= LONGEST_COLLECTION:
                waiting += value.values() if isinstance(value, dict) else value
            case FunctionType() if value.__globals__ is variables():
                waiting += [variables().get(name) for name in sorted(names.read_by(value.__code__))]
            case partial():
                waiting += [value.func, value.args, value.keywords]
            case MethodType():
                waiting.append(value.__self__)
            case _ if type(value).__module__.startswith(("labkit.training", "__main__")):
                yield value
                waiting.append(getattr(value, "__dict__", None))
