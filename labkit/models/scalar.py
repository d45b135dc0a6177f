"""An LSTM with one unit, small enough to set by hand."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch

WEIGHTS = tuple(name for gate in "ifog" for name in (f"w_{gate}x", f"w_{gate}h", f"b_{gate}"))


class Step(NamedTuple):
    x: Any
    h_prev: Any
    c_prev: Any
    i: Any
    f: Any
    o: Any
    g: Any
    c: Any
    h: Any


def scalar_steps(w: Mapping[str, Any], inputs: torch.Tensor) -> list[Step]:
    """Every step as tensors, from h = c = 0. `inputs` is (T,), or (T, B) for many strings at once."""
    h = c = torch.zeros_like(inputs[0])
    steps = []
    for x in inputs:
        i, f, o, g = (w[f"w_{gate}x"] * x + w[f"w_{gate}h"] * h + w[f"b_{gate}"] for gate in "ifog")
        i, f, o, g = i.sigmoid(), f.sigmoid(), o.sigmoid(), g.tanh()
        cell = f * c + i * g
        steps.append(Step(x, h, c, i, f, o, g, cell, o * cell.tanh()))
        h, c = steps[-1].h, cell
    return steps


def scalar_lstm(w: Mapping[str, float], inputs: Iterable[float]) -> list[Step]:
    """Every step of one sequence, as plain floats."""
    steps = scalar_steps(w, torch.tensor(list(inputs), dtype=torch.float64))
    return [Step(*map(float, step)) for step in steps]
