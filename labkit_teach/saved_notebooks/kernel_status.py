"""`lab.status()` and `lab.hand_in()`, which report on the kernel that calls them and on its saved notebook."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from IPython import get_ipython
from IPython.display import display

from labkit import checks, settings
from labkit.checks.runner import examine
from labkit.session import running_cell
from labkit.session.lab import Session
from labkit.support import caveats, edited_modules, names, outputs, parts_in_use
from labkit.support.check_files import CheckError
from labkit.support.source_hashes import digest
from labkit_teach.saved_notebooks import outline, progress, reader
from labkit_teach.saved_notebooks.answers import written_answers
from labkit_teach.saved_notebooks.outline import Outline
from labkit_teach.saved_notebooks.progress import Item, Progress
from labkit_teach.saved_notebooks.reader import Node
from labkit_teach.saved_notebooks.tasks import CHECK, Task

HOSTED = (
    "download the notebook (on Colab, File > Download > .ipynb) and hand it in with any .py file of yours that it "
    "imports; or, where labkit is installed, run `labkit hand-in NOTEBOOK --out FILE.zip` on it"
)
IN_THE_GRADER = "(The grader's own scores are at the top of this page.)"
JUST_SAVED = 10  # seconds


def show_status(lab: Session) -> None:
    words, is_done = (IN_THE_GRADER, False) if settings.in_the_grader() else Kernel(lab).status()
    display(outputs.Illustration("status", words, outputs.banner(words, "#029e73" if is_done else "#0173b2")))


def hand_in(lab: Session, out: str | Path | None) -> None:
    """Run `labkit hand-in` on this kernel's notebook, and print what it says."""
    path, words = ("", IN_THE_GRADER) if settings.in_the_grader() else Kernel(lab).to_hand_in()
    if not path:
        print(words)
        return
    print(f"Grading {Path(path).name}, as last saved, in a fresh kernel.", flush=True)
    command = [sys.executable, "-P", "-m", "labkit", "hand-in", path, *([f"--out={out}"] if out else [])]
    environment = os.environ | {"PYTHONUTF8": "1"}
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, encoding="utf-8", errors="replace"
        )
    except KeyboardInterrupt as stop:
        stop.add_note("Run this cell again to hand in.")
        raise
    print("\n".join(filter(None, [done.stdout.strip(), done.stderr.strip(), words])))


class Kernel:
    """This kernel, and the saved notebook that it is running."""

    def __init__(self, lab: Session) -> None:
        shell: Any = get_ipython()
        self.lab, self.variables = lab, names.variables()
        typed = shell.history_manager.input_hist_raw if shell else []
        self.history = list(map(reader.without_installer, typed))
        name = self.variables.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME") or ""
        self.path, self.part = self._find(lab.notebooks, Path(name))
        self.notebook = reader.parse(self.path.read_bytes()) if self.path else None

    def _verdicts(self, task: Task) -> list[tuple[str, str]]:
        """Return the verdict and the mistakes of each variable that may hold the answer, as it is now."""
        checked = dict(pair for source in self.history for pair in CHECK.findall(source))
        defined = sorted({task.answer, checked.get(task.exercise, task.answer)} & self.variables.keys())
        if not defined:
            return []
        try:
            exercise = checks.exercise(task.exercise)
            values = [self.variables[name] for name in defined]
            answers = [parts_in_use.students_own(exercise.name, value, self.lab.caveats) for value in values]
            reports = [examine(exercise, answer, self.lab.seed) for answer in answers]
        except CheckError as error:
            return [("failed", str(error))]
        return [(each.verdict, ", ".join(each.mistakes)) for each in reports]

    def status(self) -> tuple[str, bool]:
        """Return the report, and whether everything is done."""
        if not self.part:
            why = "Nothing shows yet which part this is, or what it is worth."
            return f"{why}\nNext: run the cells from the top, save the notebook, and run this again.", False
        verdicts = {task.exercise: self._verdicts(task) for task in self.part.tasks}
        session_caveats = self.lab.caveats + parts_in_use.edited()
        held = (value for name, value in self.variables.items() if name != "Out" and name[0] != "_")
        model_caveats = running_cell.caveats_held_by(held)
        items = [self._item(task, verdicts[task.exercise], self.part) for task in self.part.tasks]
        borrowed = caveats.exercises_in(session_caveats + model_caveats, caveats.BORROWED, caveats.STAND_IN)
        blank = written_answers(self.notebook, self.part).blank if self.notebook else None
        now = Progress(items, self.part.questions, blank, progress.borrowing_notes(borrowed, items))
        steps = []
        if edited := edited_modules.warnings():
            now.notes.extend(edited)
            steps.append("restart the kernel, and run the cells from the top")
        if not self.path:
            now.notes.append(
                "This notebook's file cannot be found, as on Colab, so your written answers were not read. "
                "The points are those of labkit's own edition; a heading says if your course gives others."
            )
        elif self._has_unsaved_code():
            now.notes.append(f"Unsaved or not run: an answer in {self.path.name} differs from the kernel's.")
            steps.append("run any answer that you have edited, save, and run this again")
        else:
            now.notes.append(f"Written answers are read from {self.path.name}, as last saved.")
        if any(not verdicts[item.task.exercise] and item.state != "unanswered" for item in items):
            steps.append("run the cells from the top")
        steps.append(now.next_step())
        replaced = caveats.exercises_in(session_caveats, caveats.BORROWED, caveats.STAND_IN, caveats.EDITED)
        if ready := [item.task.exercise for item in items if item.points and item.task.exercise in replaced]:
            steps.append(f"run `lab.use` for {ready[0]} again, without `borrow`, and the cells below it")
        if outdated := [caveat for caveat in model_caveats if caveat not in session_caveats]:
            now.notes.append(f"A model that was trained earlier is still labelled {caveats.label(outdated)}.")
            steps.append("restart the kernel and run all cells, to train that model again")
        last = "save, and run `lab.hand_in()`"
        if not self.path:
            last = f"look over your written answers, then {HOSTED}"
        next_step = next(filter(None, steps), last)
        lines = [f"Part {self.part.name}: {now.summary()}.", *now.details(), f"Next: {next_step}."]
        return "\n".join(lines), not any(steps)

    def to_hand_in(self) -> tuple[str, str]:
        """Return the notebook's path and a warning or, if it cannot be packed, no path and the reason."""
        if not find_spec("nbformat"):
            return "", f"Nothing was packed: this kernel lacks the grader's packages. Instead, {HOSTED}."
        if not (self.path and self.part):
            return "", (
                "Nothing was packed: this notebook's file cannot be found. Run its cells, save it and try again. "
                f"On Colab or Kaggle, {HOSTED}."
            )
        if self._has_unsaved_code():
            return "", (
                f"Nothing was packed: an answer in {self.path.name} differs from the one in this kernel. "
                "Run any answer that you have edited, save the notebook, and run this again."
            )
        # A kernel never sees Markdown cells, so the file's age is the only sign of an unsaved written answer.
        seconds = time.time() - self.path.stat().st_mtime
        age = f"{seconds:.0f} seconds" if seconds < 120 else f"{seconds / 60:.0f} minutes"
        warning = (
            f"WARNING: {self.path.name} was last saved {age} ago. A written answer that you have typed or "
            "changed since then is not in the zip. If there is one, save the notebook and run this again."
        )
        return str(self.path), warning if seconds > JUST_SAVED else ""

    def _item(self, task: Task, verdicts: list[tuple[str, str]], part: Outline) -> Item:
        """Take the best of the kernel's verdicts or, if it has none, the verdict that was saved."""
        if verdicts:
            return Item(task, *min(verdicts, key=lambda each: list(progress.STATES).index(each[0])))
        if not self.notebook:
            return Item(task, "unchecked", "not run since the kernel started")
        item = progress.as_saved(self.notebook, part, task)
        is_verdict = item.state in ("correct", "off-spec", "wrong")
        return replace(item, note="as last saved; not run since the kernel started") if is_verdict else item

    def _has_unsaved_code(self) -> bool:
        """Return whether the version of some answer that was run last is missing from the file."""
        saved = set(map(digest, reader.code_in(self.notebook)))
        for task in self.part.tasks if self.part else []:
            versions = [source for source in self.history if reader.defines(source, task.answer)]
            if versions and digest(versions[-1]) not in saved:
                return True
        return False

    def _cells_run(self, notebooks: dict[Path, Node]) -> dict[Path, int]:
        """Count how many of each notebook's cells this kernel has run."""
        run = set(map(digest, self.history)) - set(map(digest, ("", "lab.status()", "lab.hand_in()")))
        return {path: len(run & set(map(digest, reader.code_in(each)))) for path, each in notebooks.items()}

    def _find(self, folder: Path, name: Path) -> tuple[Path | None, Outline | None]:
        """Go by the cells that have run, because the name is out of date once the notebook has been renamed."""
        named = (name if name.is_file() else folder / name.name).resolve()
        local = outline.readable({named, *folder.glob("*.ipynb")})
        run = self._cells_run(local)
        path = max(local, key=lambda each: (run[each], each == named, each.stat().st_mtime), default=None)
        if path == named:
            return path, outline.outline_of(local[path], path)
        if not self.history[1:]:
            return None, None
        shipped = outline.shipped()
        run_shipped = self._cells_run(shipped)
        most = max(run_shipped.values(), default=0)
        likeliest = [outline.of_shipped(p, shipped[p]) for p in shipped if most and run_shipped[p] == most]
        parts = {each.name for each in likeliest}
        if path and run[path] and (found := outline.outline_of(local[path], path)):
            tied = (outline.outline_of(local[each], each) for each in local if run[each] == run[path])
            is_clear = {each.name for each in tied if each} == {found.name}
            if is_clear and (run[path] >= most or found.name in parts):
                return path, found
        return None, likeliest[0] if len(parts) == 1 else None
