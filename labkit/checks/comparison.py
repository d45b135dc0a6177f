"""The one definition of "equal" that every check uses, and the words for how two results differ."""

import dataclasses
import math
import statistics
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

TOLERANCE = 2e-4
MASKED = -1e4  # values this low stand for minus infinity, so they say nothing about the scale of the rest


def plain(value: Any) -> Any:
    """Convert tensors, arrays and tuples to nested lists, and mappings and dataclasses to dictionaries."""
    if isinstance(value, Tensor):
        return value.tolist()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | deque):
        return [plain(item) for item in value]
    return value


def floats(value: Any) -> Iterator[float]:
    """Yield every floating-point number in a result of `plain`."""
    if isinstance(value, float):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from floats(item)


def scale_of(values: Iterable[float]) -> float:
    """Return the largest magnitude among the values, ignoring masked and non-finite ones."""
    return max((abs(value) for value in values if MASKED < value < math.inf), default=0.0)


def least_scales(column: list[Any]) -> list[float]:
    """Return a lower bound on each case's scale, since a result near zero may be only a rounding error.

    The bound comes from the other cases, and is far lower for results that were computed in double precision.
    """
    values = [list(floats(plain(result))) for result in column]
    typical = statistics.median_low([scale for scale in map(scale_of, values) if scale] or [0.0])
    is_single_precision = [
        all(float(np.float32(x)) == x for x in each[:20] if abs(x) < 1e38) for each in values
    ]
    return [typical * (0.05 if single else 1e-10) for single in is_single_precision]


def _allowance(expected: Any, tolerance: float, scale: float) -> Any:
    return tolerance * (abs(expected) + scale / 10)


def close(actual: Any, expected: Any, tolerance: float = TOLERANCE, scale: float | None = None) -> bool:
    """Return whether two tensors or numbers are equal up to rounding. Their shapes must broadcast.

    An entry may differ by `tolerance * (|expected entry| + scale / 10)`. NaN equals nothing, and an infinity
    equals only itself.

    Args:
        actual: What the answer gave.
        expected: What it should have given.
        tolerance: The relative error that is allowed.
        scale: The size of a typical value. The default is the largest expected magnitude, or 1 if all are zero.

    >>> checks.close(torch.tensor([1.00001e-6, 0.0]), torch.tensor([1e-6, 0.0]))
    True
    >>> checks.close(0.0, 1e-6)
    False
    """
    return bool(agreement(actual, expected, tolerance, scale).all())


def agreement(actual: Any, expected: Any, tolerance: float = TOLERANCE, scale: float | None = None) -> Tensor:
    """Return, for each entry, whether it is `close`."""
    actual, expected = (torch.as_tensor(each, dtype=torch.float64).detach() for each in (actual, expected))
    if scale is None:
        scale = scale_of(expected.flatten().tolist()) or 1.0
    near = (actual - expected).abs() <= _allowance(expected, tolerance, scale)
    return (actual == expected) | (near & expected.isfinite())


def difference(
    expected: Any, actual: Any, name: str = "the result", tolerance: float = TOLERANCE, scale: float = 0.0
) -> str | None:
    """Describe where two results of any structure first differ, or return None if they are equal.

    Numbers are compared as by `close`, except that whole numbers must match exactly and that an expected NaN is
    matched by NaN. Each tensor, and each value of a dictionary, has its own scale, which is at least `scale`.

    >>> checks.difference({"loss": [0.5, 0.25]}, {"loss": (0.5, 0.75)})
    "the result['loss'][1] should be 0.25, but is 0.75"
    """
    if isinstance(expected, Mapping) and isinstance(actual, Mapping):
        for key in [*expected, *actual]:
            if (key in expected) != (key in actual):
                return f"{name} should {'' if key in expected else 'not '}have the key {key!r:.60}"
        parts = [(f"{name}[{key!r}]", expected[key], actual[key]) for key in expected]
    elif (
        _holds_separate_results(expected)
        and isinstance(actual, list | tuple)
        and len(actual) == len(expected)
    ):
        parts = [(f"{name}[{i}]", *pair) for i, pair in enumerate(zip(expected, actual, strict=True))]
    else:
        expected = plain(expected)
        scale = max(scale, scale_of(floats(expected))) or 1.0
        return _first_difference(expected, plain(actual), name, tolerance, scale)
    found = (difference(wanted, got, part, tolerance, scale) for part, wanted, got in parts)
    return next(filter(None, found), None)


def _holds_separate_results(value: Any) -> bool:
    if isinstance(value, list):
        return any(isinstance(item, Tensor | np.ndarray | Mapping) for item in value)
    return isinstance(value, tuple)


def _first_difference(expected: Any, actual: Any, name: str, tolerance: float, scale: float) -> str | None:
    if isinstance(expected, dict) and isinstance(actual, dict):
        return difference(expected, actual, name, tolerance, scale)
    if isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            return f"{name} should have {len(expected)} items, but has {len(actual)}"
        pairs = enumerate(zip(expected, actual, strict=True))
        found = (_first_difference(*pair, f"{name}[{i}]", tolerance, scale) for i, pair in pairs)
        return next(filter(None, found), None)
    if expected == actual:
        return None
    if not isinstance(expected, int | float) or not isinstance(actual, int | float):
        return f"{name} should be {expected!r:.60}, but is {actual!r:.60}"
    if isinstance(expected, int) and (isinstance(actual, int) or actual.is_integer()):
        return f"{name} should be {expected}, but is {actual}"
    if math.isfinite(expected) and abs(actual - expected) <= _allowance(expected, tolerance, scale):
        return None
    if math.isnan(expected) and math.isnan(actual):
        return None
    return f"{name} should be {expected:.6g}, but is {actual:.6g}"
