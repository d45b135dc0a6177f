"""Read a handed-out check: a JSON file that holds an exercise's cases and results, but none of its author's code."""

import json
import operator
import pkgutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

from labkit.checks import weights
from labkit.checks.cases import Cases, FunctionResults, Mistake, ModuleResults, Outcome
from labkit.checks.modules import Recording, Step
from labkit.checks.registry import Exercise
from labkit.checks.trial import Trial
from labkit.support.check_files import CheckError

KEY = "labkit_check"
FORMAT = 2
CONTAINERS = {"tuple": tuple, "set": set, "frozenset": frozenset, "bytes": bytes, "dict": dict}
SETTINGS = ("tolerance", "built_with", "returns", "gradients", "in_place", "may_change")  # of `Cases`


def _unpacked(value: Any) -> Any:
    if isinstance(value, list):
        return [_unpacked(item) for item in value]
    if not isinstance(value, dict):
        return value
    kind, items = value["kind"], _unpacked(value["items"])
    if kind == "tensor":
        tensor = torch.tensor(items, dtype=getattr(torch, value["dtype"])).reshape(value["shape"])
        return tensor.requires_grad_(value["gradient"])
    if kind == "array":
        return np.array(items, value["dtype"]).reshape(value["shape"])
    return CONTAINERS[kind](items)


def _named(address: str) -> Any:
    with suppress(ImportError, AttributeError, ValueError):
        return pkgutil.resolve_name(address)
    return SimpleNamespace(__name__=address.partition(":")[2])  # torch's built-ins are watched by name


def _recording(fields: tuple) -> Recording:
    spread, size, steps, fixed_values, initial_results, offset_steps = fields
    steps, offset_steps = (list(map(Step._make, each)) for each in (steps, offset_steps))
    return Recording(spread, size, steps, fixed_values, initial_results, offset_steps)


def _mistake(finding: list[Any]) -> Mistake:
    level, tag, text = finding
    return Mistake(tag, NotImplemented, text, level)


def _probe(facts: dict[str, Any]) -> Callable[[Trial], object]:
    cases = _unpacked(facts["cases"])

    def show(*case: Any) -> str:
        pairs = zip(cases, facts["descriptions"], strict=True)
        return next((text for known, text in pairs if all(map(operator.is_, known, case))), "a case")

    settings = {name: _unpacked(facts[name]) for name in SETTINGS}
    probe = Cases(cases, show=show if facts["descriptions"] else None, **settings)
    right = _unpacked(facts["right"])
    mistakes = [(_mistake(finding), _unpacked(values)) for finding, values in facts["mistakes"]]
    if probe.built_with is not None:
        recordings = [(mistake, _recording(fields)) for mistake, fields in mistakes]
        return ModuleResults(probe, _recording(right), recordings)
    known = [(mistake, list(map(Outcome._make, rows))) for mistake, rows in mistakes]
    return FunctionResults(probe, list(map(Outcome._make, right)), known, _unpacked(facts["right_gradients"]))


def _probe_of_format_1(facts: dict[str, Any]) -> Callable[[Trial], object]:
    """Format 1 holds only return values. Those of a module were recorded with every weight set to 0.1."""

    def outcomes(results: list[Any]) -> list[Outcome]:
        return [Outcome(result, {}) for result in _unpacked(results)]

    probe = Cases(_unpacked(facts["cases"]), tolerance=facts["tolerance"])
    known = [(_mistake(finding), outcomes(results)) for finding, results in facts["mistakes"]]
    results = FunctionResults(probe, outcomes(facts["right"]), known, [])
    built_with = _unpacked(facts["built_with"])
    return results if built_with is None else partial(_with_equal_weights, results, built_with)


def _with_equal_weights(results: FunctionResults, built_with: tuple, trial: Trial) -> None:
    module = trial.build(*built_with)
    biases = [layer.bias for layer in weights.layers(module) if isinstance(layer, nn.Linear)]
    for parameter in (*weights.trainable(module), *(bias for bias in biases if bias is not None)):
        parameter.data = torch.full_like(parameter.data, 0.1)
    results(trial, module)


def loads(content: bytes, file: str) -> Exercise:
    """Read an exercise from the content of a file. `file` is its name in messages."""
    try:
        facts = json.loads(content)
        if facts[KEY] > FORMAT:
            raise CheckError(f"{file} was written by a later labkit. Update labkit, and restart the kernel.")
        probe = _probe_of_format_1(facts) if facts[KEY] == 1 else _probe(facts)
        forbidden = tuple(map(_named, facts["forbidden"]))
        return Exercise(facts["name"], facts["signature"], None, probe, forbidden)
    except (ValueError, KeyError, TypeError):
        raise CheckError(f"{file} is damaged. Take a fresh copy from the hand-out.") from None
