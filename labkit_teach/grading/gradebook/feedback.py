"""Write feedback.zip: for Canvas, each student's notebook with feedback cells; for Moodle, their feedback page."""

import io
import json
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import nbformat

from labkit.support import files
from labkit_teach.grading import pages
from labkit_teach.grading.final_grades import Grade, Gradebook, format_share
from labkit_teach.grading.gradebook.roster import Results, Student
from labkit_teach.grading.rows import Row
from labkit_teach.saved_notebooks import reader
from labkit_teach.saved_notebooks.markdown import fenced

TAG = "labkit-feedback"
MOODLE = re.compile(r"(?P<folder>.+?_\d+_assignsubmission_file)(?P<rest>.*)", re.DOTALL)
Cell = dict[str, Any]


def _escaped(text: str) -> str:
    """Escape text so that Markdown shows it literally."""
    return re.sub(r"([\\`*_\[\]<>$&])", r"\\\1", " ".join(text.split()))


def _without_html(markdown: str) -> str:
    """Escape `<`, as in `<eos>`, except in code and formulas."""
    return re.sub(r"(?s)((`+).+?\2|(\$\$?).+?\3|\\.)|<", lambda found: found[1] or "&lt;", markdown)


def _summary(rows: Sequence[Row], grades: Sequence[Grade]) -> str:
    lines = ["# Feedback"]
    for row in rows:
        lines.append(f"Part {row.part}: {format_share(row.total, row.max_total)} points.")
    for grade in grades:
        lines.append(f"**{_escaped(grade.assignment)}: {grade}.**")
        lines += [f"- {_escaped(str(adjustment))}" for adjustment in grade.adjustments]
        if grade.unscored:
            lines.append(f"This may still rise: {grade.unscored} of your written answers have no score yet.")
    return "\n\n".join(lines)


def _feedback_cells(row: Row, cells: Sequence[Cell]) -> Iterator[tuple[int, str]]:
    """Yield each feedback text, with the index of the check or answer that it follows, or else of the last cell."""
    sources = ["".join(cell.get("source") or "") for cell in cells]

    def after(fits: Sequence[bool]) -> int:
        return max((index for index, fit in enumerate(fits) if fit), default=len(cells) - 1)

    for task in row.tasks:
        result = row.exercises.get(task.exercise, {})
        if result.get("verdict", "failed") != "failed":
            title = (
                f"**Feedback on {_escaped(task.exercise)}: {format_share(result['points'], task.points)}.**"
            )
            index = after([f'"{task.exercise}"' in source for source in sources])
            yield index, f"{title}\n\n{fenced(pages.for_students(result['message']), 'text')}"
    for question in row.questions:
        score = row.score(question.name)
        waiting = "no score yet" if row.written.get(question.name) else "no answer was found"
        given = waiting if score.points is None else format_share(score.points, question.points)
        title = f"**Feedback on {_escaped(question.name)}: {given}.**"
        index = after([cell.get("id") == question.cell_id for cell in cells])
        yield index, f"{title}\n\n{_without_html(score.feedback)}".strip()


def _is_feedback(cell: Cell) -> bool:
    return isinstance(cell.get("metadata"), dict) and cell["metadata"].get("tags") == [TAG]


def _as_version_4(content: bytes) -> dict[str, Any]:
    notebook = json.loads(content, strict=False)
    if "cells" in notebook:
        return notebook
    try:
        return nbformat.reads(json.dumps(notebook), as_version=4)
    except Exception:  # it is not valid nbformat 3, but its cells were graded
        new = {"code": nbformat.v4.new_code_cell, "markdown": nbformat.v4.new_markdown_cell}
        cells = [
            new.get(c.cell_type, nbformat.v4.new_raw_cell)(c.source) for c in reader.parse(content).cells
        ]
        return nbformat.v4.new_notebook(cells=cells)


def _notebook(content: bytes, rows: Sequence[Row], grades: Sequence[Grade]) -> bytes:
    notebook = _as_version_4(content)
    cells = [cell for cell in notebook["cells"] if not _is_feedback(cell)]
    remarks = [(-1, _summary(rows, grades))]
    remarks += [remark for row in rows for remark in _feedback_cells(row, cells)]
    placed = list(enumerate(cells))
    for count, (index, text) in enumerate(remarks):
        name = {"id": f"{TAG}-{count}"} if any("id" in cell for cell in cells) else {}
        placed.append((index, {"cell_type": "markdown", **name, "metadata": {"tags": [TAG]}, "source": text}))
    notebook["cells"] = [cell for _, cell in sorted(placed, key=lambda pair: pair[0])]
    return json.dumps(notebook, indent=1).encode()


def _zipped(members: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def _for_canvas(out: Path, rows: Sequence[Row], grades: Sequence[Grade]) -> Iterator[tuple[str, bytes]]:
    """Return a zip for a zip, because Canvas shows feedback under the name of the student's own file."""
    uploads: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row.origin.system == "canvas" and row.origin.attachment and row.notebook:
            uploads[row.origin.name][row.file].append(row)
    for name, notebooks in uploads.items():
        written = {}
        for file, own in notebooks.items():
            inner = PurePosixPath(file).name
            inner = f"{own[0].part}-{inner}" if inner in written else inner
            written[inner] = _notebook((out / own[0].notebook).read_bytes(), own, grades)
        yield name, _zipped(written) if name.lower().endswith(".zip") else next(iter(written.values()))


def _for_moodle(student: Student, rows: Sequence[Row], grades: Sequence[Grade]) -> dict[str, bytes]:
    if found := MOODLE.fullmatch(rows[0].origin.name):
        start = f"{found[0]}/" if found["rest"] in ("", "_") else f"{found['folder']}_"
    else:
        name = re.sub(r"[^\w ,-]|_", " ", student.name).strip()
        start = f"{name}_{student.id}_assignsubmission_file_/"
    return {f"{start}feedback.html": pages.feedback(rows, grades).encode(errors="replace")}


def write(path: Path, out: Path, system: str, results: Results, book: Gradebook) -> None:
    """Write the zip. A held grade has no feedback, and a group's feedback shows no member's own grade."""
    settled = defaultdict(list)
    for grades in results.values():
        for student, grade in grades.items():
            if grade.rows and not grade.held:
                settled[student].append(grade)
    members: dict[str, bytes] = {}
    missing = 0
    for student, theirs in settled.items():
        rows = [row for grade in theirs for row in grade.rows]
        shown = [grade for grade in theirs if not grade.shared]
        own = dict(_for_canvas(out, rows, shown)) if system == "canvas" else _for_moodle(student, rows, shown)
        members |= own
        missing += not own
    if missing:
        book.problems.append(
            f"Canvas takes feedback only for files from its own export, so {path.name} has none for {missing} "
            "student(s). Their pages are in feedback/."
        )
    with files.replacing(path) as draft:
        draft.write_bytes(_zipped(members))
