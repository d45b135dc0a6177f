"""Copy the arguments of a call, notice whether the call changed them, and describe them in messages."""

import copy
import inspect
import math
import textwrap
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from labkit.checks.comparison import difference, floats, plain

SEQUENCES = list | tuple | deque
ATOMS = int | float | complex | str | bytes | bytearray | range | set | frozenset | np.generic | None


def _is_function(value: Any) -> bool:
    return inspect.ismodule(value) or (callable(value) and not isinstance(value, nn.Module))


def _has_behaviour(value: Any) -> bool:
    """Return whether this is a model, a spy or an iterator, as opposed to data."""
    if isinstance(value, ATOMS | SEQUENCES | dict | Tensor | np.ndarray):
        return isinstance(value, nn.Parameter)
    methods = (name for name, _ in inspect.getmembers(type(value), inspect.isroutine))
    return any(
        not name.startswith("_") or name in ("__call__", "__iter__", "__getitem__") for name in methods
    )


def _contents(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, SEQUENCES) else getattr(value, "__dict__", {}).values()


def _copy(value: Any, is_shared: Callable[[Any], bool], copy_tensor: Callable[[Tensor], Tensor]) -> Any:
    memo: dict[int, Any] = {}
    seen = set()
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, ATOMS) or id(item) in seen:
            continue
        seen.add(id(item))
        if _is_function(item) or is_shared(item):
            memo[id(item)] = item
        elif isinstance(item, Tensor):
            memo[id(item)] = copy_tensor(item)
        else:
            waiting += _contents(item)
    return copy.deepcopy(value, memo)


def copy_data(value: Any) -> Any:
    """Copy data at every depth. Gradients flow back to the original, and objects with methods stay shared."""
    return _copy(value, _has_behaviour, lambda tensor: tensor.clone(memory_format=torch.contiguous_format))


def copy_all(value: Any) -> Any:
    """Copy everything but functions, so that nothing done to the copy can reach the original."""
    return _copy(value, lambda _: False, _independent)


def _independent(tensor: Tensor) -> Tensor:
    result = tensor.detach().clone(memory_format=torch.contiguous_format).requires_grad_(tensor.requires_grad)
    if isinstance(tensor, nn.Parameter):
        result = nn.Parameter(result, tensor.requires_grad)
    if tensor.is_leaf and tensor.grad is not None:
        result.grad = tensor.grad.clone()
    return result


def state(value: Any, parents: tuple[int, ...] = ()) -> Any:
    """Return what an argument holds, as containers of numbers and tensors that `difference` can compare."""
    if isinstance(value, ATOMS | np.ndarray):
        return value
    if _is_function(value) or id(value) in parents:
        return None
    parents = (*parents, id(value))
    if isinstance(value, Tensor):
        has_gradient = value.is_leaf and value.grad is not None
        return {"data": value.detach(), "grad": value.grad} if has_gradient else value.detach()
    if isinstance(value, nn.Module):
        return state(value.state_dict(keep_vars=True), parents)
    if isinstance(value, defaultdict) and value.default_factory:  # merely reading a missing key adds it
        default = state(value.default_factory())
        value = {key: item for key, item in value.items() if difference(default, state(item), tolerance=0)}
    if isinstance(value, SEQUENCES):
        return [state(item, parents) for item in value]
    if not isinstance(value, Mapping):
        names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
        value = {name: getattr(value, name, None) for name in names if not name.startswith("_")}
    return {key: state(item, parents) for key, item in value.items()}


def is_changed(before: Any, after: Any) -> bool:
    """Return whether a copy of an argument no longer holds exactly what the original does."""
    if before is after:
        return False
    if isinstance(before, Tensor) and torch.equal(before, after) and not before.requires_grad:
        return False
    return difference(state(before), state(after), tolerance=0) is not None


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Yield the tensors in nested lists, tuples and dictionaries. The order of a dictionary does not matter."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict):
        yield from tensors_in([value[key] for key in sorted(value, key=repr)])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def has_nan(value: Any) -> bool:
    """Return whether a value holds NaN at any depth."""
    return any(map(math.isnan, floats(plain(value))))


def describe(value: Any) -> str:
    """Describe a value's kind or shape in a few words."""
    if isinstance(value, Tensor):
        return str(tuple(value.shape))
    if isinstance(value, list | tuple) and not all(isinstance(item, int) for item in value):
        return f"a {type(value).__name__} of {len(value)}"
    if value is None or isinstance(value, int | float | list | tuple):
        return textwrap.shorten(str(value), 40, placeholder=" ...")
    if isinstance(value, str):
        return repr(value[:40])
    if inspect.isfunction(value):
        return "a function"
    return f"an object of type {type(value).__name__}"


def show(*values: Any) -> str:
    """Write out the arguments of a call, so that a student can repeat it. Large tensors are given by shape."""
    texts = map(_literal, values)
    return ", ".join(text if len(text) <= 200 else f"{text[:200]}..." for text in texts)


def _literal(value: Any) -> str:
    if isinstance(value, Tensor):
        if value.dim() > 2 or value.numel() > (8 if value.is_floating_point() else 24):
            return f"a tensor {describe(value)}"
        return f"tensor({_literal(value.tolist())})"
    if isinstance(value, float):
        return repr(float(f"{value:.6g}"))
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_literal, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if callable(value) or " at 0x" in repr(value):
        return describe(value)
    return repr(value)
