"""The check engine: compare an answer with a reference on some cases, and name the mistake that explains it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from labkit.checks import arguments, modules, probes
from labkit.checks.arguments import describe
from labkit.checks.comparison import TOLERANCE, difference, floats, least_scales, plain
from labkit.checks.parameters import FlatModule
from labkit.checks.report import Level
from labkit.checks.trial import Failure, Trial

Case = tuple[Any, ...]


class Mistake(NamedTuple):
    """A known wrong answer. It is reported when it gives the same results as the student's in every case.

    Args:
        tag: A short name, which appears in `report.mistakes`.
        formula: A function or class with the same signature as the reference.
        text: What the student is told.
        level: "wrong", or "off-spec" for an answer that works but is not what was asked.

    >>> checks.Mistake("summed", lambda x: x.sum(), "You add the values up, but do not divide.").level
    'wrong'
    """

    tag: str
    formula: Callable[..., Any]
    text: str
    level: Level = "wrong"


class Outcome(NamedTuple):
    """What one call did: its result, and the new state of each argument that it changed, by index."""

    result: Any
    changed: dict[int, Any]


@dataclass(frozen=True)
class Cases:
    """A probe that compares the answer with the exercise's reference.

    Args:
        cases: Tuples of arguments, smallest first, or a function of the trial that returns them.
        mistakes: Known wrong answers. The first that explains the student's results is reported.
        tolerance: The relative error that is allowed; see `close`.
        built_with: For an `nn.Module`, the arguments of its class. The answer's layers may be laid out in any way.
        points: A number for each case. The grader gives a wrong answer the share that its passing cases earn.
        returns: The result's name in messages. Several names mean a tuple, and a mapping from keys to names means
            a dictionary; each part is then compared by itself.
        show: A function of a case's arguments that describes the case in messages.
        read: A function `(result, *case)` that converts or validates the answer's result before it is compared.
        gradients: Names for the first arguments, whose gradients must match the reference's too.
        in_place: The indices of the arguments that the answer must change as the reference does.
        may_change: The indices of the arguments that the answer is free to change.
        shared: The indices of the arguments that are neither copied nor compared, such as a spy.

    >>> probe = checks.Cases([([1.0, 2.0],), ([4.0, 0.0, 5.0],)], [checks.Mistake("summed", sum, "Divide too.")])
    >>> mean = checks.Exercise("mean", "function (values) -> float", lambda x: sum(x) / len(x), probe)
    >>> labkit.check(mean, lambda values: sum(values)).mistakes
    ('summed',)
    """

    cases: Sequence[Any] | Callable[[Trial], Iterable[Any]]
    mistakes: Sequence[Mistake] = ()
    _: KW_ONLY
    tolerance: float = TOLERANCE
    built_with: tuple[Any, ...] | None = None
    points: Sequence[float] | None = None
    returns: str | Sequence[str] | Mapping[Any, str] = "the result"
    show: Callable[..., str] | None = None
    read: Callable[..., Any] | None = None
    gradients: Sequence[str] = ()
    in_place: Sequence[int] = ()
    may_change: Sequence[int] = ()
    shared: Sequence[int] = ()

    def __post_init__(self) -> None:
        if not callable(self.cases):
            object.__setattr__(self, "cases", _as_tuples(self.cases))
        count = None if callable(self.cases) else len(self.cases)
        if self.points is not None and (len(self.points) != count or min(self.points) < 0):
            raise ValueError("points must hold one number, zero or more, for each case in a list")

    def __call__(self, trial: Trial, reference: Any = None, answer: Any = None) -> Any:
        """Run the comparison, and return whether it found nothing. The defaults are those of the trial."""
        before = trial.faults
        results = self.drawn(trial).results(trial.reference if reference is None else reference)
        results(trial, answer)
        return trial.faults == before

    def drawn(self, trial: Trial) -> "Cases":
        """Return this probe with a fixed list of cases."""
        return replace(self, cases=self.listed(trial))

    def results(self, reference: Any) -> "FunctionResults | ModuleResults":
        """Run the reference, and return a probe that compares an answer with what it gave."""
        cases = cast(list[Case], self.cases)
        if self.built_with is not None:
            recording = modules.record(self.flat_module(reference))
            recordings = ((each, modules.record(self.flat_module(each.formula))) for each in self.mistakes)
            return ModuleResults(self, recording, recordings)
        known = ((each, [self.outcome(each.formula, case) for case in cases]) for each in self.mistakes)
        gradients = [self.gradients_of(reference, case) for case in cases if self.gradients]
        return FunctionResults(self, [self.outcome(reference, case) for case in cases], known, gradients)

    def flat_module(self, module_class: Any) -> FlatModule:
        """Build the reference, or a known mistake, for the comparison of modules."""

        def build() -> nn.Module:
            return module_class(*arguments.copy_all(self.built_with)).eval()

        return FlatModule(build, lambda module, case: module(*case), cast(list[Case], self.cases))

    def listed(self, trial: Trial) -> list[Case]:
        """Return the cases, drawing them first if they are random."""
        return _as_tuples(self.cases(trial) if callable(self.cases) else self.cases)

    def outcome(self, function: Callable[..., Any], case: Case) -> Outcome:
        """Call a function on its own copy of a case."""
        copies = self._copy(case)
        result = function(*copies)
        indices = [i for i in range(len(case)) if i not in self.may_change]
        changed = [i for i in indices if arguments.is_changed(case[i], copies[i])]
        return Outcome(arguments.copy_data(result), {i: arguments.state(copies[i]) for i in changed})

    def _copy(self, case: Case) -> Case:
        return tuple(value if i in self.shared else arguments.copy_all(value) for i, value in enumerate(case))

    def call_answer(self, trial: Trial, answer: Any, case: Case, *copies: Any) -> Any:
        """Call the student's code on the copies of a case, and pass its result through `read`."""
        result = trial.guarded(answer, copies, f"Calling it on {self.described(case)}")
        return self.read(result, *case) if self.read else result

    def answer_outcome(self, trial: Trial, answer: Any, case: Case) -> Outcome:
        """Like `outcome`, for the student's code."""
        return self.outcome(partial(self.call_answer, trial, answer, case), case)

    def described(self, case: Case) -> str:
        """Describe a case for a message."""
        return self.show(*case) if self.show else f"({arguments.show(*case)})"

    def gradients_of(self, function: Callable[..., Any], case: Case) -> list[Tensor | None]:
        """Return the gradients of a function's result with respect to the arguments that `gradients` names."""
        count = len(self.gradients)
        leaves = [x.detach().clone().requires_grad_() for x in case[:count]]
        result = function(*(leaf.clone() for leaf in leaves), *self._copy(case)[count:])
        return probes.seeded_gradients(result, leaves, 0)


@dataclass(frozen=True)
class FunctionResults:
    """A probe that holds what a reference function and the known mistakes gave, but none of their code."""

    probe: Cases
    expected: list[Outcome]
    mistakes: Iterable[tuple[Mistake, list[Outcome]]]
    gradients: list[list[Tensor | None]]

    def __call__(self, trial: Trial, answer: Any = None, only: int | None = None) -> None:
        """Compare the answer in every case, or only in the case with this index."""
        probe = self.probe
        cases = probe.listed(trial)
        answer = trial.answer if answer is None else answer
        chosen = range(len(cases)) if only is None else [only]
        actual = list(self.expected)
        for index in chosen:
            actual[index] = probe.answer_outcome(trial, answer, cases[index])
        before = trial.faults
        Comparison(probe, trial, cases, self.expected, actual).report(self.mistakes)
        for index in chosen if self.gradients and trial.faults == before else ():
            call = partial(replace(probe, read=None).call_answer, trial, answer, cases[index])
            got = probe.gradients_of(call, cases[index])
            trial.report(probes.gradient_fault(probe.gradients, self.gradients[index], got, probe.tolerance))


@dataclass(frozen=True)
class ModuleResults:
    """A probe that holds recordings of a reference module and of the known mistakes, but none of their code."""

    probe: Cases
    expected: modules.Recording
    mistakes: Iterable[tuple[Mistake, modules.Recording]]

    def __call__(self, trial: Trial, answer: Any = None) -> None:
        probe = self.probe
        cases = probe.listed(trial)

        def build() -> nn.Module:
            with trial.through(answer or trial.answer):
                return trial.build(*arguments.copy_all(probe.built_with), randomize=False)

        def call(module: nn.Module, case: Case) -> Any:
            return probe.call_answer(trial, module, case, *case)

        module = build()
        actual = [probe.answer_outcome(trial, module, case) for case in cases]
        for step in self.expected.steps[:1]:
            expected = [Outcome(result, {}) for result in step.results]
            Comparison(probe, trial, cases, expected, actual).check_types()
        flat = FlatModule(build, call, cases, self.expected.spread)
        replay = modules.Replay(flat, probe.tolerance, probe.described)
        if fault := replay.fault(self.expected):
            named = (mistake for mistake, recording in self.mistakes if replay.fault(recording) is None)
            mistake = next(named, fault)
            trial.add(mistake.level, mistake.tag, mistake.text)


@dataclass(frozen=True)
class HeldBack:
    """Further cases for an exercise, or a further probe, which only the grader runs.

    Args:
        exercise: The exercise's name.
        cases: Tuples of arguments, or a function of a `Trial`.
        points: A number for each case, as in `Cases`. A probe counts as one case.

    >>> checks.HeldBack("entropy", [(torch.tensor([1.0, 0.0]),)]).exercise
    'entropy'
    """

    exercise: str
    cases: Sequence[Any] | Callable[[Trial], None]
    points: Sequence[float] | None = field(default=None, kw_only=True)


def _as_tuples(cases: Iterable[Any]) -> list[Case]:
    listed = [case if isinstance(case, tuple) else (case,) for case in cases]
    if not listed:
        raise ValueError("Cases needs at least one case")
    return listed


Column = list[Any]  # one part of the outcome, for every case


class Comparison:
    """The outcomes of the reference and of the answer, split into named parts that are compared one by one."""

    def __init__(
        self, probe: Cases, trial: Trial, cases: list[Case], expected: list[Outcome], actual: list[Outcome]
    ) -> None:
        self.probe = probe
        self.trial = trial
        self.cases = cases
        self.returns_nothing = all(outcome.result is None for outcome in expected)
        self.in_place = self._arguments_to_compare(expected, actual)
        self.expected = self._columns(expected)
        self.actual = self._columns(actual)
        self.scales = {name: least_scales(column) for name, column in self.expected.items()}

    def _arguments_to_compare(self, expected: list[Outcome], actual: list[Outcome]) -> list[int]:
        """Return the indices of the arguments that must change, and report a change to any other."""
        by_reference = {index for outcome in expected for index in outcome.changed}
        by_answer = {index for outcome in actual for index in outcome.changed}
        for index in sorted(by_answer - by_reference - set(self.probe.in_place)):
            self.trial.input_modified(index)
        required = set(self.probe.in_place) | {
            i for i in by_reference if self.returns_nothing or i in by_answer
        }
        for index in sorted(by_reference - required):
            self.trial.cannot_tell(
                f"The reference changes argument {index + 1} in place, and yours does not."
            )
        return sorted(required)

    def _columns(self, outcomes: list[Outcome]) -> dict[str, Column]:
        rows = [self._parts(outcome.result) for outcome in outcomes]
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        for index in self.in_place:
            columns[f"argument {index + 1} after the call"] = [
                outcome.changed.get(index, arguments.state(case[index]))
                for case, outcome in zip(self.cases, outcomes, strict=True)
            ]
        return columns

    def _parts(self, result: Any) -> dict[str, Any]:
        names = self.probe.returns
        if self.returns_nothing and self.in_place:
            return {}
        if isinstance(names, Mapping):
            if isinstance(result, Mapping) and all(key in result for key in names):
                return {name: result[key] for key, name in names.items()}
            got = f"the keys {list(result)}" if isinstance(result, Mapping) else describe(result)
            raise Failure(
                "wrong_return", f"It returned {got}, but should return a dictionary of {list(names)}."
            )
        names = [names] if isinstance(names, str) else names
        if len(names) == 1:
            return {names[0]: result}
        is_vector = getattr(result, "shape", None) == (len(names),)
        if is_vector or (isinstance(result, tuple | list) and len(result) == len(names)):
            return dict(zip(names, result, strict=True))
        got = "one tensor" if torch.is_tensor(result) else describe(result)
        raise Failure("wrong_return", f"It returned {got}, but should return {' and '.join(names)}.")

    def _differences(self, name: str, wanted: Column, got: Column) -> list[str | None]:
        return [
            difference(one, _unwrapped(one, other), name, self.probe.tolerance, scale)
            for one, other, scale in zip(wanted, got, self.scales[name], strict=True)
        ]

    def _matching(self, columns: dict[str, Column]) -> set[str]:
        """Return the names of the parts in which the answer agrees with these columns."""
        return {
            name for name in columns if not any(self._differences(name, columns[name], self.actual[name]))
        }

    def report(self, mistakes: Iterable[tuple[Mistake, list[Outcome]]]) -> None:
        """Add a finding for each wrong part. The mistakes are only evaluated if there is one."""
        names = list(self.expected)
        right = self._matching(self.expected)
        wrong = [name for name in names if name not in right]
        if not wrong:
            self.check_types()
            self._require_evidence()
            return
        explained = []
        for mistake, outcomes in mistakes:
            matching = self._matching(self._columns(outcomes))
            if len(matching) == len(names):
                self.trial.add(mistake.level, mistake.tag, mistake.text)
                return
            explained.append((mistake, matching))
        if len(self._matching(dict(zip(names, reversed(self.expected.values()), strict=True)))) == len(names):
            self.trial.wrong(
                "results_swapped", f"The values are right, but the order is {' then '.join(names)}."
            )
            return
        for name in wrong:
            if named := next((mistake for mistake, matching in explained if name in matching), None):
                self.trial.add(named.level, named.tag, named.text)
            else:
                self._check_types(name)
                self._report_values(name)

    def _require_evidence(self) -> None:
        """Do not let an answer pass because it agrees with a reference that gave nothing to compare."""
        numbers = list(floats(plain(list(self.expected.values()))))
        if numbers and all(map(math.isnan, numbers)):
            self.trial.cannot_tell("The reference gives only NaN for these cases.")
        elif self.returns_nothing and not (self.in_place or self.probe.shared):
            self.trial.cannot_tell("The reference returns nothing and changes nothing in these cases.")

    def check_types(self) -> None:
        """Fail if a part of the answer's result has the wrong type or shape."""
        for name in self.expected:
            self._check_types(name)

    def _check_types(self, name: str) -> None:
        for case, wanted, got in zip(self.cases, self.expected[name], self.actual[name], strict=True):
            if torch.is_tensor(wanted) and wanted.dim():
                if not torch.is_tensor(got) or (got.dtype == torch.bool) != (wanted.dtype == torch.bool):
                    kind = f"a tensor of {got.dtype}" if torch.is_tensor(got) else describe(got)
                    raise Failure(
                        "wrong_return", f"It gave {kind}, but {name} should be a tensor of {wanted.dtype}."
                    )
                probes.expect_shape(got, wanted.shape, name, case)
            elif _is_number(wanted) and not _is_number(_unwrapped(wanted, got)):
                raise Failure("wrong_return", f"It gave {describe(got)}, but {name} should be one number.")

    def _report_values(self, name: str) -> None:
        texts = self._differences(name, self.expected[name], self.actual[name])
        case, text = next((case, text) for case, text in zip(self.cases, texts, strict=True) if text)
        self.trial.wrong("wrong_values", f"For {self.probe.described(case)}, {text}.")


def _is_number(value: Any) -> bool:
    return isinstance(plain(value), int | float)


def _unwrapped(expected: Any, actual: Any) -> Any:
    """Accept a tensor with one entry where a Python number is expected."""
    is_single = torch.is_tensor(actual) and actual.numel() == 1
    return actual.item() if is_single and isinstance(expected, int | float) else actual
