"""Judge an answer by what it returns for some cases. These checks can be handed out without their reference."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from torch import nn

from labkit.checks import formulas, probes, weights
from labkit.checks.report import Finding
from labkit.checks.trial import Failure, Trial, describe

Mistake = formulas.Variant
WEIGHT = 0.1


@dataclass(frozen=True)
class Results:
    """What the reference and each named mistake return for each case. It is a probe that holds no code."""

    cases: list[tuple[Any, ...]]
    right: list[Any]
    mistakes: list[tuple[Finding, list[Any]]]
    tolerance: float
    built_with: tuple[Any, ...] | None

    def __call__(self, trial: Trial) -> None:
        answer = trial.answer if self.built_with is None else _levelled(trial.build(*self.built_with))
        got = [trial.call(answer, *copy.deepcopy(case)) for case in self.cases]

        def differences(results: list[Any]) -> list[str | None]:
            pairs = zip(formulas.plain(results), formulas.plain(got), strict=True)
            return [formulas.difference(*pair, tolerance=self.tolerance) for pair in pairs]

        wrong = [(case, text) for case, text in zip(self.cases, differences(self.right), strict=True) if text]
        if wrong and (
            named := next((m for m, results in self.mistakes if not any(differences(results))), None)
        ):
            trial.add(named.level, named.tag, named.text)
            return
        for case, right, result in zip(self.cases, self.right, got, strict=True):
            if torch.is_tensor(right) and right.dim():
                if not torch.is_tensor(result):
                    raise Failure(
                        "wrong_return", f"It returned {describe(result)}, but should return a tensor."
                    )
                probes.expect_shape(result, right.shape, "the result", case)
        if wrong:
            case, text = wrong[0]
            trial.wrong("wrong_values", f"For ({', '.join(map(_shown, case))}), {text}.")


@dataclass(frozen=True)
class Cases:
    """A probe that compares the answer with the exercise's reference. Each case is a tuple of arguments."""

    cases: Sequence[Any]
    mistakes: Sequence[Mistake] = ()
    _: KW_ONLY
    tolerance: float = 2e-4  # relative; near zero, a tenth of it is allowed
    built_with: tuple[Any, ...] | None = None  # for a module: the arguments of its class

    def __post_init__(self) -> None:
        object.__setattr__(self, "cases", [c if isinstance(c, tuple) else (c,) for c in self.cases])
        if not self.cases:
            raise ValueError("Cases needs at least one case")

    def __call__(self, trial: Trial) -> None:
        self.results(trial.reference)(trial)

    def results(self, reference: Any) -> Results:
        def of(formula: Any) -> list[Any]:
            function = formula if self.built_with is None else _levelled(formula(*self.built_with).eval())
            return [function(*copy.deepcopy(case)) for case in self.cases]

        named = [(Finding(each.level, each.tag, each.text), of(each.formula)) for each in self.mistakes]
        return Results(list(self.cases), of(reference), named, self.tolerance, self.built_with)


@dataclass(frozen=True)
class HeldBack:
    """Further cases for an exercise, or a further probe, which only the grader runs."""

    exercise: str
    cases: Sequence[Any] | Callable[[Trial], None]


def _levelled(module: nn.Module) -> nn.Module:
    """With every weight equal, the output does not depend on how the layers are named or arranged."""
    biases = [layer.bias for layer in weights.layers(module) if isinstance(layer, nn.Linear)]
    for parameter in (*weights.trainable(module), *(bias for bias in biases if bias is not None)):
        parameter.data = torch.full_like(parameter.data, WEIGHT)
    return module


def _shown(value: Any) -> str:
    if not torch.is_tensor(value):
        return f"{value!r:.120}"
    if value.numel() > 8 or value.dim() > 1:
        return f"a tensor {describe(value)}"
    return f"tensor([{', '.join(f'{item:.5g}' for item in value.flatten().tolist())}])"
