"""Where one submission runs: a scratch folder, and a kernel that is restarted whenever it dies."""

import ast
import re
import secrets
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from labkit.support import names
from labkit_teach.course import extra_files
from labkit_teach.course.handouts import STUB
from labkit_teach.grading import cells
from labkit_teach.grading.jobs import Job
from labkit_teach.grading.running import folder, machine, results, sandbox
from labkit_teach.grading.running.kernel import Kernel, Outcome
from labkit_teach.grading.running.results import Result
from labkit_teach.saved_notebooks.reader import code_in

MAX_RESTARTS = 12
SETUP_SECONDS = 300
SALVAGE_SECONDS = 5  # for the assignments of a cell that hung
KILLED = "another process killed the kernel, as happens when the machine runs out of memory"


class Workspace:
    """Runs cells and checks. After a kernel dies, the cells so far are replayed in a new one."""

    def __init__(self, job: Job, scratch: Path, budget: str, withheld: Collection[str], code: str) -> None:
        self.job = job
        self.scratch = scratch
        self.budget = budget
        self.withheld = withheld
        self.key = f"_{secrets.token_hex(8)}"
        self.kernel: Kernel | None = None
        self.starts = 0
        self.history: list[str] = []
        self.answered: set[str] = set()
        self.machine_fault = ""  # the first sign that this machine is not working properly
        self.reference_faults: dict[str, str] = {}  # of the checks that have been tried on their references
        modules = [data for name, data in job.modules.items() if name.endswith(".py")]
        sources = "\n".join([code, *(data.decode(errors="replace") for data in modules)])
        self.may_kill_itself = bool(re.search(r"kill\w*[ (]|raise_signal", sources))  # a way to restart Colab
        files = folder.lay_out(scratch, job.modules, code)
        job.checks.public.write(scratch / folder.CHECKS)
        # The hand-out's first cell runs before the student's code, because they may have deleted the imports.
        imports = [source for source in code_in(job.part.handout)[:1] if code and STUB[1] not in source]
        if set(files).intersection(extra_files.imported_files("".join(imports))):
            self.history, imports = imports, []  # the course's own modules are importable only after set-up
        self.setup = self._setup_code(files, imports, bool(re.search(r"cuda|\bmps\b", sources)))

    def _setup_code(self, files: list[str], imports: list[str], mentions_gpu: bool) -> list[str]:
        job, module = self.job, "__import__('labkit_teach.grading.running.in_kernel', fromlist=[''])"
        sizes = int(job.limits.output_mb * 1e6), int(job.limits.file_mb * 1e6)
        exercises = [task.exercise for task in job.part.tasks]
        return [
            f"{module}.prepare{(self.key, job.checks.files, exercises, job.seed, *sizes)!r}",
            *imports,
            f"{module}.allow_student_files{(files, mentions_gpu)!r}",
        ]

    def _live_kernel(self) -> Kernel:
        while not (self.kernel and self.kernel.alive):
            self.starts += 1
            sandbox.compile_labkit()
            prefix = sandbox.user_prefix(self.scratch)
            if self.job.sandbox:
                prefix += sandbox.bubblewrap_prefix(self.scratch, self.job.hidden)
            environment = sandbox.environment(self.scratch, self.budget, self.job.seed, self.withheld)
            self.kernel = Kernel(self.scratch, prefix, environment, self.job.limits)
            for code in self.setup:
                outcome = self.kernel.run(code, SETUP_SECONDS, silent=True)
                if outcome.error or outcome.limit:
                    raise RuntimeError(f"the course's own set-up failed ({outcome.limit or outcome.error})")
            for code in list(self.history):
                if self.kernel.alive and self._execute(self.kernel, code, self.job.limits.cell_seconds).limit:
                    self.history.remove(code)
        return self.kernel

    def _execute(self, kernel: Kernel, code: str, seconds: float, silent: bool = False) -> Outcome:
        """Run code, and note any sign that the machine was at fault."""
        outcome = kernel.run(code, seconds, silent)
        messages = "\n".join([*outcome.errors.values(), (outcome.reply or {}).get("message", "")])
        killed = KILLED if outcome.was_killed and not self.may_kill_itself else ""
        fault = machine.fault_in(messages) or machine.disk_fault(self.scratch.parent) or killed
        self.machine_fault = self.machine_fault or fault
        return outcome

    def stop(self) -> None:
        if self.kernel:
            self.kernel.stop()

    def run(self, code: str, seconds: float) -> Outcome:
        outcome = self._execute(self._live_kernel(), code, seconds)
        if "MemoryError" in outcome.errors:
            self.stop()  # whatever it did allocate would count against later cells
            outcome.limit = "memory"
        if not outcome.limit:
            self.history.append(code)
        return outcome

    def run_cell(self, source: str) -> Outcome:
        """Run a cell. If it hangs, kills the kernel or has a syntax error, its definitions are still made."""
        seconds = self.job.limits.cell_seconds
        code = source if self.starts <= MAX_RESTARTS else cells.salvage(source, with_calls=False)
        outcome = self.run(code, seconds)
        if outcome.limit:
            for salvaged in dict.fromkeys(cells.salvage(source, with_calls) for with_calls in (True, False)):
                if not salvaged or not self.run(salvaged, min(seconds, SALVAGE_SECONDS)).limit:
                    break
        elif outcome.error and names.parse(source) is None:
            outcome.limit = self.run("\n".join(map(ast.unparse, cells.readable(source))), seconds).limit
        return outcome

    def _code_for(self, *call: Any) -> str:
        return f"__import__('sys').modules[{self.key!r}].call{call!r}"

    def _call(self, method: str, *arguments: Any) -> Outcome:
        """Call a method of the `Checker` in the kernel."""
        code = self._code_for(method, *arguments)
        return self._execute(self._live_kernel(), code, self.job.limits.cell_seconds, silent=True)

    def broken_checks(self) -> dict[str, Result]:
        """Return a result for each exercise whose check cannot be loaded."""
        faults = self._call("broken_checks").reply or {}
        return {exercise: results.failed(exercise, fault) for exercise, fault in faults.items()}

    def relax(self, colab: bool) -> None:
        self.run(self._code_for("relax", colab), self.job.limits.cell_seconds)

    def note_answered(self, exercise: str) -> None:
        """Tell this kernel, and any that replaces it, that `lab.use` need not borrow a part for the exercise."""
        if exercise not in self.answered:
            self.answered.add(exercise)
            self.run(self._code_for("note_answered", exercise), self.job.limits.cell_seconds)

    def check(self, exercise: str, expression: str) -> Result:
        """Check an answer. If it raised an error or reached a limit, first make sure that the check itself works."""
        outcome = self._call("check", exercise, expression)
        result = outcome.reply
        if result and "fault" in result:
            return results.failed(exercise, result["fault"])
        if not result or result.get("out_of_memory"):
            self.stop()
            limit = "memory" if result else outcome.limit
            what = results.LIMITS.get(limit, f"could not be checked: {outcome.error}")
            result = results.wrong(
                exercise, limit or "crash", f"Your {expression} {what}", limit or "unreadable"
            )
        elif not result.get("raised"):
            return result
        if not self.reference_fault(exercise):
            return result
        with opened(replace(self.job, modules={}), self.budget, self.withheld) as clean:
            fault = clean.reference_fault(exercise)
        if fault:
            return results.failed(exercise, f"The course's check fails on its own reference ({fault})")
        return result | {"review": "disturbed"}

    def reference_fault(self, exercise: str) -> str:
        """Say how the check fails on its own reference in this kernel, or return "" if it passes."""
        if exercise not in self.reference_faults:
            outcome = self._call("check_reference", exercise)
            fault = outcome.reply["fault"] if outcome.reply else outcome.limit or outcome.error
            self.reference_faults[exercise] = " ".join(fault.split())
        return self.reference_faults[exercise]


@contextmanager
def opened(job: Job, budget: str, withheld: Collection[str], code: str = "") -> Iterator[Workspace]:
    """Yield a new workspace for running `code`. The notebook's own checks skip the `withheld` exercises."""
    with tempfile.TemporaryDirectory(prefix="labkit-", ignore_cleanup_errors=True) as scratch:
        workspace = Workspace(job, Path(scratch).resolve(), budget, withheld, code)
        try:
            yield workspace
        finally:
            workspace.stop()
