"""Write an exercise of `Cases` as the JSON file that `labkit.checks.recorded` reads."""

import json
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

from labkit.checks import Cases, Exercise, Trial
from labkit.checks.isolation import isolate
from labkit.checks.recorded import CONTAINERS, FORMAT, KEY, SETTINGS

LIBRARIES = ("torch", "numpy", "labkit")


def is_from_a_library(part: Any) -> bool:
    """Return whether students have this function or class too."""
    package = (getattr(part, "__module__", None) or "torch").partition(".")[0]
    return hasattr(part, "__name__") and package in LIBRARIES


def dumps(task: Exercise, probe: Cases) -> str:
    """Run the reference and the known mistakes on the cases, and return the file's text."""
    if probe.read or probe.shared:
        raise TypeError("`read` and `shared` need code, so these Cases cannot be handed out. Write a probe")
    with ExitStack() as cleanup:
        isolate(cleanup, 0)
        trial = Trial(None, task.signature, 0, cleanup, task.reference)
        probe = probe.drawn(trial)
        cases = probe.listed(trial)
        if probe.built_with is not None:
            _require_coverage(probe, task.reference)
        results = probe.results(task.reference)
        mistakes = [[[each.level, each.tag, each.text], _packed(rows)] for each, rows in results.mistakes]
    finished = (part for part in (task.reference, *task.forbidden) if is_from_a_library(part))
    facts = {
        KEY: FORMAT,
        "name": task.name,
        "signature": task.signature,
        "forbidden": [f"{getattr(part, '__module__', '')}:{part.__name__}" for part in finished],
        **{name: _packed(getattr(probe, name)) for name in SETTINGS},
        "cases": _packed(cases),
        "descriptions": [probe.described(case) for case in cases if probe.show],
        "right": _packed(results.expected),
        "right_gradients": _packed(getattr(results, "gradients", [])),
        "mistakes": mistakes,
    }
    return json.dumps(facts) + "\n"


def _require_coverage(probe: Cases, reference: Any) -> None:
    """Refuse cases that leave a weight matrix without effect, as a hidden state of zeros does in a GRU."""
    flat = probe.flat_module(reference)
    names = {id(parameter): name for name, parameter in flat.module.named_parameters()}
    masks = flat.split(flat.is_used), flat.split(flat.in_matrix)
    for parameter, used, in_matrix in zip(flat.tensors, *masks, strict=True):
        if in_matrix.all() and not used.any():
            name = names.get(id(parameter), "weight matrix")
            raise ValueError(
                f"the reference's {name} affects no case, so a mistake there would pass. Add a case with random inputs"
            )


def _packed(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list):
        return [_packed(item) for item in value]
    if isinstance(value, torch.Tensor | np.ndarray):
        return {
            "kind": "tensor" if torch.is_tensor(value) else "array",
            "dtype": str(value.dtype).removeprefix("torch."),
            "shape": list(value.shape),
            "gradient": getattr(value, "requires_grad", False),
            "items": _packed(value.flatten().tolist()),
        }
    for kind, container in CONTAINERS.items():
        if isinstance(value, container):
            items: Any = value.items() if isinstance(value, dict) else value
            items = sorted(items, key=repr) if isinstance(value, set | frozenset) else items
            return {"kind": kind, "items": [_packed(item) for item in items]}
    raise TypeError(
        f"a {type(value).__name__} cannot be handed out as a case or a result. Use numbers, text, tensors, "
        "arrays and their containers, or write a probe"
    )
