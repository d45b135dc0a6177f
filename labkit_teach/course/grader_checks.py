"""Build the check that the grader runs: an exercise's public probe, its held-back cases, and their points."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from typing import Any

from labkit.checks import Cases, Exercise, HeldBack, Report, Trial, lookup
from labkit.checks.cases import FunctionResults
from labkit.checks.own import OwnChecks
from labkit.checks.report import UNDECIDED, CaseResult, Finding
from labkit.checks.runner import examine
from labkit.support.check_files import CheckError, CheckFiles

NAMED = re.compile(rb"""HeldBack\(\s*["']""")  # a broken file that spells out its exercises stops only those
Probe = Callable[[Trial], object]


@dataclass(frozen=True)
class Group:
    """The cases, or the probe, from one place in a course's checks."""

    label: str
    probe: Probe
    wrap: Callable[[Probe], Probe]
    points: Sequence[float] | None
    is_held_back: bool

    def run(self, trial: Trial) -> list[Finding]:
        """Return the mistakes that the group finds, and record whether the answer passes each of its cases."""
        findings = _run_apart(trial, self.wrap(self.probe))
        self.score(trial, bool(findings))
        return findings

    def score(self, trial: Trial, has_failed: bool) -> None:
        """Record a result for each case. After a failure, each is run by itself, so a crash costs only its own."""
        listed = isinstance(self.probe, Cases) and not callable(self.probe.cases)
        count = len(self.probe.listed(trial)) if isinstance(self.probe, Cases) and listed else 1
        for index in range(count):
            passed = not has_failed
            if has_failed and count > 1:
                passed = not _run_apart(trial, self.wrap(partial(_one_case, self.probe, index)))
            label = f"{self.label}, case {index + 1}" if listed else self.label
            points = self.points[index] if self.points else None
            trial.cases.append(CaseResult(label, passed, points, self.is_held_back))


def _run_apart(trial: Trial, probe: Probe) -> list[Finding]:
    """Run a probe, and return the mistakes that it finds without recording them."""
    kept = trial.findings
    trial.findings = {}
    try:
        trial.run(probe)
        return [finding for finding in trial.findings.values() if finding.level != "warning"]
    finally:
        trial.findings = kept


def _one_case(probe: Any, index: int, trial: Trial) -> None:
    results = None if probe.built_with is not None else probe.results(trial.reference)
    if isinstance(results, FunctionResults):  # the other cases still set the scale of a result near zero
        replace(results, mistakes=())(trial, only=index)
    else:
        replace(probe, cases=[probe.cases[index]], mistakes=(), points=None)(trial)


def for_grading(checks: CheckFiles, name: str) -> Exercise:
    """Return an exercise with its held-back cases. Raises CheckError if that fails its own reference."""
    written, file = lookup.locate(checks, name)
    task = lookup.find(checks, name)
    usual = written.probe if isinstance(written.probe, Cases) else None
    wrap = partial(OwnChecks(checks).watched, file=file) if file else lambda probe: probe
    public = Group(name, written.probe, wrap, usual.points if usual else None, is_held_back=False)
    further = [_group(checks, where, held, usual) for where, held in _held_back(checks, name)]
    if further or public.points:
        named = {mistake.tag for mistake in usual.mistakes} if usual else set()
        task = replace(task, probe=partial(_run_groups, public, further, named))
    if (file or further) and task.reference is not None:
        require_pass(task, task.reference, f"The check of {name} fails its own reference.")
    return task


def _group(checks: CheckFiles, file: str, held: HeldBack, usual: Cases | None) -> Group:
    probe: Any = held.cases
    try:
        if not callable(probe):
            probe = replace(usual or Cases(probe), cases=probe, points=held.points)
        elif held.points is not None and len(held.points) != 1:
            raise ValueError("a probe counts as one case, so its points must be a list of one number")
    except ValueError as error:
        raise CheckError(f"checks/{file}: {error}.") from None
    wrap = partial(OwnChecks(checks).watched, file=file)
    return Group(f"checks/{file}", probe, wrap, held.points, is_held_back=True)


def _run_groups(public: Group, further: list[Group], named: set[str], trial: Trial) -> None:
    """Run every group. Of what the held-back ones find, the student reads only the named mistakes."""
    trial.run(public.wrap(public.probe))
    shown = set(trial.findings)
    is_wrong = any(finding.level == "wrong" for finding in trial.findings.values())
    if any(group.points for group in (public, *further)):
        public.score(trial, is_wrong)
    elif is_wrong:
        return
    hidden = [finding for group in further for finding in group.run(trial)]
    if is_wrong:
        return
    for finding in sorted(hidden, key=lambda each: each.level != "wrong"):
        if finding.tag in shown and trial.findings[finding.tag].level == finding.level:
            continue
        if finding.tag == UNDECIDED:
            text = "A further case, which was held back, gave no clear result."
            trial.add(finding.level, "held_back", text)
            trial.cannot_tell("It differs from the reference there.")
            continue
        text = "It passes the check in your notebook, but not a further case that was held back."
        trial.add(finding.level, "held_back", text)
        if finding.tag in named:
            trial.report(finding)


def share(report: Report) -> float | None:
    """Return the fraction of an exercise's points that its cases earn, or None if the verdict decides the points."""
    if UNDECIDED in report.mistakes:
        return 0.0
    is_scored = any(case.points is not None for case in report.cases)
    if not is_scored or report.verdict != "wrong" or "finished_part" in report.mistakes:
        return None
    points = [(1 if case.points is None else case.points, case.passed) for case in report.cases]
    total = sum(worth for worth, _ in points)
    if not total or all(case.passed for case in report.cases):
        return None
    return sum(worth for worth, passed in points if passed) / total


def require_pass(task: Exercise, answer: object, otherwise: str) -> None:
    """Raise CheckError unless the check accepts a reference, which is off-spec only because it is finished."""
    report = examine(task, answer, 0)
    reasons = [each.text for each in report.findings if each.level == "wrong" or each.tag == UNDECIDED]
    if reasons or report.verdict == "unanswered":
        raise CheckError(" ".join([otherwise, *reasons, *_failed_cases(report.cases)]))


def require_listed_answers(task: Exercise, where: str) -> None:
    """Raise CheckError unless the check accepts each of its `right_answers` and rejects each `wrong_answers`."""
    for number, answer in enumerate(task.right_answers, 1):
        report = examine(task, answer, 0)
        if not report.passed:
            text = f"{where}: right answer {number} of {task.name} is not accepted."
            raise CheckError(" ".join([text, *_failed_cases(report.cases)]) + f"\n{report}")
    for number, entry in enumerate(task.wrong_answers, 1):
        answer, tag = entry if isinstance(entry, tuple) else (entry, None)
        report = examine(task, answer, 0)
        is_rejected = report.verdict == "wrong" or (report.mistakes and UNDECIDED not in report.mistakes)
        if not (tag in report.mistakes if tag else is_rejected):
            wanted = f"rejected as {tag}" if tag else "rejected"
            raise CheckError(f"{where}: wrong answer {number} of {task.name} is not {wanted}.\n{report}")


def _failed_cases(cases: Sequence[CaseResult]) -> list[str]:
    return [f"It fails {case.label}." for case in cases if not case.passed]


def refuse_held_back(own: OwnChecks, file: str) -> None:
    """Raise CheckError if a public file has held-back cases, which would never be run and might be handed out."""
    for held in own.contents(file, HeldBack):
        raise CheckError(
            f"checks/{file}: move the HeldBack of {held.exercise!r} to a file in checks/held_back/."
        )


def _held_back(checks: CheckFiles, name: str) -> Iterator[tuple[str, HeldBack]]:
    if not checks.files:
        return
    own = OwnChecks(checks)
    for file in own.names():
        if b"HeldBack" in checks.files[file] and own.mentions(file, name):
            refuse_held_back(own, file)
    for file in own.names(held_back=True):
        try:
            entries = own.contents(file, HeldBack)
        except CheckError:
            if own.mentions(file, name) or not NAMED.search(checks.files[file]):
                raise
            continue
        for held in entries:
            if held.exercise == name:
                yield file, held
            elif get_close_matches(str(held.exercise), [name]):  # a typo, unless it names another exercise
                try:
                    lookup.locate(checks, held.exercise)
                except CheckError as error:
                    if not any(own.mentions(each, held.exercise) for each in own.names()):
                        raise CheckError(f"checks/{file}: {error}") from None
