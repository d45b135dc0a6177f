"""Remember stopped work in the kernel, so that running the cell again continues it."""

import uuid
from typing import Any

from torch import Tensor, nn

from labkit import context
from labkit.support import stop_button
from labkit.training.loop import weights_of
from labkit.training.storage.state import State


def _key(*roots: Any) -> str:
    session = context.current()
    try:
        state = State(*roots, session.seed, session.budget, tuple(sorted(session.caveats)))
        state.require_no_input()
    except Exception:  # what cannot be compared is treated as changed
        return uuid.uuid4().hex
    return state.key


def keep_start(model: nn.Module, weights: dict[str, Tensor], modes: list[bool], *call: Any) -> None:
    """Remember the `weights` and train or eval `modes` with which a stopped `call` began."""
    if button := stop_button.installed():
        button.models[model] = _key(weights_of(model), *call), weights, modes


def rewind(model: nn.Module, *call: Any) -> None:
    """If the same call was stopped, and the model has not changed since, put it back to where that call began."""
    button = stop_button.installed()
    if not button or model not in button.models:
        return
    key, weights, modes = button.models.pop(model)
    if key == _key(weights_of(model), *call):
        model.load_state_dict(weights, strict=False)
        for module, mode in zip(model.modules(), modes, strict=False):
            module.training = mode


def keep_finished(results: Any, *experiment: Any) -> None:
    if button := stop_button.installed():
        button.finished[_key(*experiment)] = results


def finished(*experiment: Any) -> Any:
    """Return what `keep_finished` was given, or None if anything that the experiment refers to has changed."""
    button = stop_button.installed()
    return button.finished.pop(_key(*experiment), None) if button and button.finished else None
