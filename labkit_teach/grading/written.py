"""Give the rows their written answers, and the scores entered in written.csv or on the grading page."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from labkit.support import files
from labkit_teach.grading import own_work
from labkit_teach.grading.manual_grading import sheet, sheet_reader, slots
from labkit_teach.grading.manual_grading.log import SLOT, Log
from labkit_teach.grading.manual_grading.scores import Score
from labkit_teach.grading.rows import Row, WrittenScore
from labkit_teach.saved_notebooks import answers, reader

SHEET = "written.csv"


class _SheetChanged(Exception):
    """Somebody saved the sheet after it was read."""


def check(out: Path) -> None:
    """Raise any error in the sheet now, before the notebooks are run. Nothing is saved."""
    log = Log(out, "labkit")
    sheet.import_edits(log, [line for line in sheet_reader.read_all(out) if log.current([line["key"]], SLOT)])


def _find_answers(out: Path, row: Row, rows: Sequence[Row]) -> None:
    if not row.edition:
        row.extra = "\n\n".join(row.texts)
        return
    others = [each.edition for each in rows if each.edition and each is not row and each.file == row.file]
    notebook = reader.parse((out / row.notebook).read_bytes())
    found = answers.written_answers(notebook, row.edition, others)
    row.figures = own_work.figures(row, notebook)
    row.written = found.answers
    row.attachments = found.attachments
    row.extra = "\n\n".join([found.extra, *row.texts]).strip()


def _synchronize(log: Log, out: Path, rows: Sequence[Row]) -> None:
    """Import the sheet's edits and rewrite it, unless it has been saved again in the meantime."""
    before = sheet_reader.content(out / SHEET)
    lines = sheet_reader.read_all(out)
    with log.saving():
        sheet.add_unknown_slots(log, lines)
        slots.assign(log, rows)
        sheet.import_edits(log, lines)
    columns = [name for line in lines[:1] for name in line.cells if not re.fullmatch(r"column \d+", name)]
    with files.replacing(out / SHEET) as draft:
        sheet.write(log, draft, {(row.person, row.part): row.extra for row in rows if row.counts}, columns)
        if sheet_reader.content(out / SHEET) != before:
            raise _SheetChanged


def merge(out: Path, rows: Sequence[Row]) -> None:
    """Synchronize the sheet with the log, and give the rows their answers and scores."""
    for row in rows:
        _find_answers(out, row, rows)
    log = Log(out, "labkit")
    while True:
        with suppress(_SheetChanged):
            _synchronize(log, out, rows)
            break
    known = slots.by_owner(log)
    for row in (row for row in rows if row.counts):
        flags = []
        blank = []
        for question in row.questions:
            score = Score(log, known[row.person, row.part, question.name])
            row.scores[question.name] = WrittenScore(score.points, score.feedback, score.is_stale)
            flags += score.flags
            if score.points is None and not row.written[question.name]:
                blank.append(question.name)
        if blank and row.extra:
            flags.append(f"no answer was found to {', '.join(blank)}, but there is other added text")
        row.looks += [flag for flag in dict.fromkeys(flags) if flag not in row.looks]
