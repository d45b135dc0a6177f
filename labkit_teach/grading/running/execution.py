"""Run a notebook's cells, check its answers on the way, and keep each exercise's best result."""

from collections import defaultdict
from collections.abc import Collection

from labkit_teach.grading.running import results
from labkit_teach.grading.running.kernel import Outcome
from labkit_teach.grading.running.results import Result
from labkit_teach.grading.running.script import Candidate, Script
from labkit_teach.grading.running.workspace import Workspace

MAX_HANGS = 3  # versions of one answer that may reach a limit before no more are tried
RETRIES = 3  # of the cells that failed, since one may need another that needs a third


class Execution:
    """The state of grading one notebook: each cell's outcome, and each exercise's best result so far."""

    def __init__(self, workspace: Workspace, script: Script) -> None:
        self.workspace = workspace
        self.script = script
        self.outcomes: dict[int, Outcome] = {}  # the cell that ran last is last
        self.results: dict[str, Result] = {e: {"verdict": "undefined"} for e in script.candidates}
        self.results |= {e: result for e, result in workspace.broken_checks().items() if e in self.results}
        self.hung: dict[str, set[tuple[object, ...]]] = defaultdict(set)  # the versions that reached a limit

    def open_exercises(self) -> list[str]:
        """Return the exercises whose result could still improve."""
        return [exercise for exercise, result in self.results.items() if not results.is_final(result)]

    def is_blocked(self, exercise: str) -> bool:
        """Return whether an answer lacks a name, a module or a file, which another cell may provide."""
        result = self.results[exercise]
        if result.get("name_error") or result.get("review") in ("module", "file"):
            return True
        if result["verdict"] == "undefined" and any(c.definitions for c in self.script.candidates[exercise]):
            return True
        return result["verdict"] in ("undefined", "unanswered") and self._own_cell_lacks_something()

    def _own_cell_lacks_something(self) -> bool:
        return any(each.lacks_something for n, each in self.outcomes.items() if n in self.script.own)

    def had_trouble(self) -> bool:
        """Return whether a point is lost, and an answer or a cell of the student's lacked something."""
        return any(self._own_cell_lacks_something() or self.is_blocked(e) for e in self.open_exercises())

    def run(self, script: Script, skipped: Collection[int] = ()) -> None:
        """Run the cells in the script's order for as long as a result could still change, and retry failed ones."""
        self.script = script
        ahead = set(script.code)
        for number in script.code:
            waiting = [(e, candidate) for e in self.open_exercises() for candidate in script.candidates[e]]
            if not any(candidate.check_after & ahead or self.is_blocked(e) for e, candidate in waiting):
                break
            ahead.remove(number)
            if not (number in skipped or (number in self.outcomes and self.outcomes[number].limit)):
                self._run_cell(number)
            for exercise, candidate in waiting:
                if number in candidate.check_after:
                    self._check(exercise, candidate)
        self._retry_failed_cells()

    def _run_cell(self, number: int) -> None:
        self.outcomes.pop(number, None)
        self.outcomes[number] = self.workspace.run_cell(self.script.code[number])

    def _retry_failed_cells(self) -> None:
        """Run again the cells that lacked something, because they may stand before the cells that they need."""
        for _ in range(RETRIES):
            if not (blocked := list(filter(self.is_blocked, self.open_exercises()))):
                return
            before = {n: x.errors for n, x in self.outcomes.items() if x.lacks_something and not x.limit}
            for number in before:
                self._run_cell(number)
            for exercise in blocked:
                for candidate in self.script.candidates[exercise]:
                    self._check(exercise, candidate)
            if all(self.outcomes[number].errors == errors for number, errors in before.items()):
                return

    def _check(self, exercise: str, candidate: Candidate) -> None:
        """Check a candidate as it is now. One that hung is tried again only after a cell that it depends on."""
        best, dependencies = self.results[exercise], self.script.dependencies(candidate.expression)
        version = (candidate.expression, *[number for number in self.outcomes if number in dependencies][-1:])
        if results.is_final(best) or version in self.hung[exercise] or len(self.hung[exercise]) >= MAX_HANGS:
            return
        result = self.workspace.check(exercise, candidate.expression)
        if results.hit_a_limit(result):
            self.hung[exercise].add(version)
        is_first_definition = best["verdict"] == "undefined" and candidate.definitions
        is_borrowed = result.get("is_reference") and not is_first_definition
        if results.rank(result) > results.rank(best) and not is_borrowed:
            self.results[exercise] = result
        if results.is_answered(result) and candidate is self.script.candidates[exercise][0]:
            self.workspace.note_answered(exercise)

    def final_results(self) -> dict[str, Result]:
        """Return the results, with a cause for each undefined answer. A faulty machine voids every lost point."""
        final = dict(self.results)
        for task in self.script.part.tasks:
            if self.workspace.machine_fault and final[task.exercise]["verdict"] != "correct":
                fault = f"The grader's machine had a fault: {self.workspace.machine_fault}"
                final[task.exercise] = results.failed(task.exercise, fault)
            elif final[task.exercise]["verdict"] == "undefined":
                final[task.exercise] = self._why_undefined(task.exercise, task.answer)
        return final

    def _why_undefined(self, exercise: str, answer: str) -> Result:
        cells = [number for each in self.script.candidates[exercise] for number in each.definitions]
        for outcome in (self.outcomes[number] for number in reversed(cells) if number in self.outcomes):
            if outcome.limit or outcome.error:
                what = results.LIMITS.get(outcome.limit, f"raised {outcome.error}")
                text = f"The cell that defines {answer} {what}"
                result = results.wrong(exercise, outcome.limit or "crash", text, outcome.limit)
                return result | {"name_error": True}
        message = f"○ {exercise}: no {answer} is defined."
        review = "undefined" if self.script.own else ""
        return {"verdict": "unanswered", "mistakes": [], "message": message, "review": review}
