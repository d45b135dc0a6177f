"""The grader's code that runs inside the student's kernel. It is loaded before any of the student's code."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from IPython import get_ipython
from IPython.core.error import StdinNotImplementedError

from labkit import context
from labkit.checks import Exercise, Report, lookup, own, runner
from labkit.support import parts_in_use
from labkit.support.check_files import CheckError, CheckFiles
from labkit_teach.course import grader_checks
from labkit_teach.grading.running import compatibility

# What makes a person review a lost point. The values are keys of `review.REASONS`.
REVIEWED_ERRORS = {ImportError: "module", OSError: "file", StdinNotImplementedError: "input"}
REVIEWED_TAGS = {"forced_cuda": "gpu", "unreadable": "unreadable", "undecided": "undecided"}


class Checker:
    """Runs the course's checks on the notebook's variables. The grader calls the public methods through `call`."""

    def __init__(self, checks: CheckFiles, names: list[str], seed: int) -> None:
        self.shell: Any = get_ipython()
        self.seed = seed
        self.examine = runner.examine
        self.dumps = json.dumps
        self.exercises: dict[str, Exercise] = {}
        self.broken: dict[str, str] = {}
        for name in names:
            try:
                exercise = grader_checks.for_grading(checks, name)
                lent = lookup.find(checks.public, name).reference
                self.exercises[name] = replace(exercise, forbidden=(*exercise.forbidden, lent))
            except Exception as error:
                self.broken[name] = str(error)[:300]
        self.originals = [(owner, dict(vars(owner))) for owner in _check_modules_and_classes()]

    def call(self, method: str, *arguments: Any) -> None:
        """Send a method's result to the grader, as a message that no cell's output can imitate."""
        reply = {"json": self.dumps(getattr(self, method)(*arguments))}
        kernel = self.shell.kernel
        kernel.session.send(kernel.iopub_socket, "labkit_reply", reply, parent=kernel.get_parent())

    def broken_checks(self) -> dict[str, str]:
        return self.broken

    def relax(self, colab: bool) -> None:
        """Make `lab.earlier` lend the reference solutions from now on, and imitate Colab if asked to."""
        os.environ["LABKIT_NOTEBOOKS"] = os.devnull
        vars(context.current())["notebooks"] = Path(os.devnull)
        if colab:
            compatibility.imitate_colab()

    def note_answered(self, name: str) -> None:
        """Make `lab.use` return the student's answer from now on, because later answers may build on it."""
        parts_in_use.answered.add(name)

    def check_reference(self, name: str) -> dict[str, str]:
        """Find out whether a check passes its own reference."""
        report = self._report(self.exercises[name], self.exercises[name].reference)
        return {"fault": str(report)[:300] if report.verdict == "wrong" else ""}

    def check(self, name: str, expression: str) -> dict[str, Any]:
        """Check the value of an expression as the answer to an exercise."""
        exercise = self.exercises[name]
        try:
            answer = eval(expression, self.shell.user_ns)
        except Exception:
            return {"verdict": "undefined"}
        answer = parts_in_use.students_own(name, answer, context.current().caveats)
        try:
            report = self._report(exercise, answer)
        except CheckError as error:
            return {"fault": str(error)[:300]}
        raised = () if report.passed else report.raised
        reasons = [why for kind, why in REVIEWED_ERRORS.items() if any(issubclass(r, kind) for r in raised)]
        reasons += [why for tag, why in REVIEWED_TAGS.items() if tag in report.mistakes]
        return {
            "verdict": report.verdict,
            "mistakes": report.mistakes,
            "message": str(report),
            "raised": bool(raised),
            "review": next(iter(reasons), ""),
            "name_error": NameError in raised,
            "out_of_memory": any(issubclass(kind, MemoryError) for kind in raised),
            "uses_labkit": report.uses_labkit,
            "is_reference": answer is exercise.reference or answer is exercise.forbidden[-1],
            "share": grader_checks.share(report),
            "held_back_cases": {case.label: case.passed for case in report.cases if case.is_held_back},
            **_held_back_findings(report),
        }

    def _report(self, exercise: Exercise, answer: Any) -> Report:
        for owner, attributes in self.originals:  # undo whatever the notebook has patched
            for attribute, value in attributes.items():
                if vars(owner).get(attribute) is not value:
                    setattr(owner, attribute, value)
        with _default_numerics(torch.float32):
            report = self.examine(exercise, answer, self.seed)
        if not report.passed and torch.get_default_dtype() != torch.float32:  # the answer may rely on it
            with _default_numerics(torch.get_default_dtype()):
                again = self.examine(exercise, answer, self.seed)
            return max(report, again, key=lambda each: (each.passed, each.verdict == "off-spec"))
        return report


def _held_back_findings(report: Report) -> dict[str, Any]:
    """Return the findings that the held-back cases added. Their texts are fixed, and quote no case."""
    tags = [finding.tag for finding in report.findings]
    if "held_back" not in tags:
        return {}
    added = replace(report, findings=report.findings[tags.index("held_back") :])
    return {"held_back": {"message": str(added), "mistakes": added.mistakes}}


def _check_modules_and_classes() -> Iterator[Any]:
    for name, module in list(sys.modules.items()):
        if name.startswith(("labkit.checks.", "labkit_exercises.", grader_checks.__name__, own.PACKAGE)):
            yield module
            yield from (
                each for each in vars(module).values() if isinstance(each, type) and each.__module__ == name
            )


@contextmanager
def _default_numerics(dtype: torch.dtype) -> Iterator[None]:
    """Set up arithmetic as the checks' tolerances expect it, whatever the notebook has switched on."""
    with ExitStack() as afterwards:
        afterwards.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(dtype)
        with suppress(RuntimeError):  # torch refuses to answer once its newer switches have been used
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                afterwards.callback(torch.set_float32_matmul_precision, precision)
                torch.set_float32_matmul_precision("highest")
        afterwards.enter_context(torch.autocast("cpu", enabled=False))
        afterwards.enter_context(torch.autograd.set_detect_anomaly(False))
        afterwards.enter_context(np.errstate(all="ignore"))
        yield


def prepare(
    key: str, checks: dict[str, bytes], names: list[str], seed: int, output_bytes: int, file_bytes: int
) -> None:
    """Apply the limits, and leave a `Checker` for the named exercises in `sys.modules[key]`."""
    sys.dont_write_bytecode = True  # a module that is written twice in one second would look unchanged
    shell: Any = get_ipython()
    shell.ask_exit = lambda: None  # exit() would otherwise end the kernel during the next cell
    _limit_messages(shell.kernel.session, output_bytes)
    with suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))
    sys.modules[key] = Checker(CheckFiles(checks), names, seed)  # type: ignore[assignment]


def allow_student_files(files: list[str], mentions_gpu: bool) -> None:
    """Make the student's files importable. This comes last, so that none of them shadows a module of the grader's."""
    shell: Any = get_ipython()
    folder = Path.cwd()
    del os.environ["PYTHONSAFEPATH"]
    packages = next((n for n, path in enumerate(sys.path) if path.endswith("-packages")), 0)
    sys.path.insert(packages, "")  # where IPython puts it
    sys.path += sorted({str(folder), *(str((folder / f).parent) for f in files if f.endswith(".py"))})
    shell.ast_transformers += [
        compatibility.RedirectPaths(folder, files),
        compatibility.ContinueAfterErrors(),
    ]
    shell.events.register("post_run_cell", compatibility.ReloadModules(folder.parent))
    if mentions_gpu:  # it slows every operation a little
        compatibility.KeepOnCpu().__enter__()


def _limit_messages(session: Any, limit: int) -> None:
    """Cut oversized outputs before they are sent, so that the grader never has to receive one whole."""
    serialize = session.serialize

    def limited(message: dict[str, Any], *args: Any, **options: Any) -> Any:
        content = message["content"]
        if isinstance(content, dict):
            if len(content.get("text", "")) > limit:
                message["content"] = content | {"text": content["text"][: limit + 1]}
            elif len(str(content.get("data", ""))) > limit:
                message["content"] = content | {"data": {"text/plain": "[This output was over the limit.]"}}
        return serialize(message, *args, **options)

    session.serialize = limited
