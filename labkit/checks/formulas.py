"""Judging a function that returns numbers, against the right formula and its known wrong variants."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from labkit.checks import probes
from labkit.checks.report import Level
from labkit.checks.trial import Failure, Trial, describe


class Variant(NamedTuple):
    tag: str
    formula: Callable[..., Any]
    text: str
    level: Level = "wrong"


def numbers(result: Any, names: Sequence[str]) -> list[float]:
    items = list(result) if isinstance(result, tuple | list) else [result]
    if len(names) > 1 and getattr(result, "shape", None) == (len(names),):
        items = list(result)
    try:
        if len(items) == len(names) and not any(isinstance(item, str) for item in items):
            return [float(item) for item in items]
    except (TypeError, ValueError, RuntimeError):
        pass
    wanted = " and ".join(names) + (", a number each" if len(names) > 1 else ", one number")
    raise Failure("wrong_return", f"It returned {describe(result)}, but should return {wanted}.")


def judge(
    trial: Trial,
    names: Sequence[str],
    cases: Sequence[tuple[Any, ...]],
    right: Callable[..., Any],
    variants: Iterable[Variant] = (),
    tolerance: float = 1e-4,
    show: Callable[..., str] | None = None,
) -> None:
    """Run the answer on `cases`, smallest first. Each of its results is judged by itself.

    A variant is named when it gives one of the wrong results in every case. What no variant explains is shown
    on the first case that fails, described by `show(*case)`.
    """

    def columns(formula: Callable[..., Any]) -> list[tuple[float, ...]]:
        return list(zip(*(numbers(formula(*case), names) for case in cases), strict=True))

    def agree(one: Iterable[float], other: Iterable[float]) -> bool:
        return all(
            math.isclose(a, b, rel_tol=tolerance, abs_tol=1e-7) for a, b in zip(one, other, strict=True)
        )

    got = columns(lambda *case: trial.call(trial.answer, *case))
    with torch.no_grad():
        expected, known = columns(right), [(variant, columns(variant.formula)) for variant in variants]
    if len(names) == 2 and not agree(got[0], expected[0]) and all(map(agree, got[::-1], expected)):
        trial.wrong("results_swapped", f"Both numbers are right, but the order is {' then '.join(names)}.")
        return
    for index, name in enumerate(names):
        if agree(got[index], expected[index]):
            continue
        if match := next((variant for variant, values in known if agree(got[index], values[index])), None):
            trial.add(match.level, match.tag, match.text)
            continue
        case, actual, wanted = next(
            row
            for row in zip(cases, got[index], expected[index], strict=True)
            if not agree(row[1:2], row[2:])
        )
        given = show(*case) if show else f"({', '.join(map(describe, case))})"
        trial.wrong(
            "wrong_values", f"For {given}, {name} should be {wanted:.8g}, but you return {actual:.8g}."
        )


def plain(value: Any) -> Any:
    """Tensors, arrays and tuples as nested lists."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def difference(expected: Any, actual: Any, place: str = "", tolerance: float = 2e-4) -> str | None:
    """Where two nested lists first differ, in words."""
    if isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            return f"the result{place} should have {len(expected)} items, but has {len(actual)}"
        pairs = enumerate(zip(expected, actual, strict=True))
        return next(filter(None, (difference(*pair, f"{place}[{i}]", tolerance) for i, pair in pairs)), None)
    if isinstance(expected, dict) and isinstance(actual, dict) and expected.keys() == actual.keys():
        found = (difference(expected[key], actual[key], f"{place}[{key!r}]", tolerance) for key in expected)
        return next(filter(None, found), None)
    if isinstance(expected, float) and isinstance(actual, int | float):
        if math.isclose(expected, actual, rel_tol=tolerance, abs_tol=tolerance / 10) or (
            math.isnan(expected) and math.isnan(actual)
        ):
            return None
        return f"the result{place} should be {expected:.5g}, but is {actual:.5g}"
    return (
        None if expected == actual else f"the result{place} should be {expected!r:.60}, but is {actual!r:.60}"
    )


def _argument(value: Any) -> str:
    if torch.is_tensor(value):
        return f"a tensor {describe(value)}"
    return "a function" if callable(value) else repr(value)


def judge_values(
    trial: Trial,
    cases: Sequence[tuple[Any, ...]],
    right: Callable[..., Any],
    variants: Iterable[Variant] = (),
) -> None:
    """Like `judge`, for a function with one result of any kind: a tensor, a list or a truth value."""
    got = []
    for case in cases:
        result, expected = trial.call(trial.answer, *case), right(*case)
        if torch.is_tensor(expected):
            if not torch.is_tensor(result) or (result.dtype == torch.bool) != (expected.dtype == torch.bool):
                kind = f"a tensor of {result.dtype}" if torch.is_tensor(result) else describe(result)
                raise Failure(
                    "wrong_return", f"It returned {kind}, but should return a tensor of {expected.dtype}."
                )
            probes.expect_shape(result, expected.shape, "the result", case)
        got.append(plain(result))

    def differences(formula: Callable[..., Any]) -> list[str | None]:
        return [difference(plain(formula(*case)), actual) for case, actual in zip(cases, got, strict=True)]

    failing = next(((case, text) for case, text in zip(cases, differences(right), strict=True) if text), None)
    if not failing:
        return
    if match := next((variant for variant in variants if not any(differences(variant.formula))), None):
        trial.add(match.level, match.tag, match.text)
    else:
        given = ", ".join(map(_argument, failing[0]))
        trial.wrong("wrong_values", f"For ({given}), {failing[1]}.")
