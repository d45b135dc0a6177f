"""Compare a class's submissions, part by part, and write copying.html and copying.csv."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib.resources import files as package_files
from pathlib import Path
from typing import Any

from labkit import settings
from labkit.session import lesson_copy
from labkit.support import sheets
from labkit.support.templating import render
from labkit_teach.course import Course
from labkit_teach.course.parts import Part
from labkit_teach.grading.copying import fragments, search
from labkit_teach.grading.copying.evidence import Background, Match
from labkit_teach.grading.copying.fragments import Fragment, Given
from labkit_teach.grading.rows import Row
from labkit_teach.saved_notebooks import reader
from labkit_teach.saved_notebooks.answers import written_answers
from labkit_teach.saved_notebooks.reader import Node, defines

FORMAT = 1
PARTNERS = 3  # in a large group of similar submissions, each is shown beside only its closest few

Cells = frozenset[tuple[str, str]]  # the type and the source of each


@dataclass(frozen=True)
class Pair:
    part: str
    student: str
    other: str
    matches: list[Match]


def write(course: Course, out: Path, rows: Sequence[Row]) -> None:
    pairs = find(course, out, rows)
    page = render("labkit_teach.grading", "copying.html", pairs=pairs)
    (out / "copying.html").write_text(page, encoding="utf-8", errors="replace")
    lines = (
        [pair.part, pair.student, pair.other, ". ".join(dict.fromkeys(m.what for m in pair.matches)), FORMAT]
        for pair in pairs
    )
    sheets.write(out / "copying.csv", ["part", "student", "alike_to", "shared", "format"], lines)


def count(out: Path) -> int:
    """Return the number of pairs that the last `write` found."""
    page = out / "copying.html"
    return page.read_bytes().count(b'<section class="pair">') if page.exists() else 0


def find(course: Course, out: Path, rows: Sequence[Row]) -> list[Pair]:
    by_part: dict[str, dict[str, Row]] = defaultdict(dict)
    for row in rows:
        if row.edition and row.notebook and row.status != "superseded" and not row.is_gone:
            by_part[row.part][row.person] = row
    given, background, lesson = course_text(course)
    pairs: list[Pair] = []
    for name, own in by_part.items():
        supplied = given | _supplied_modules(list(own.values()))
        work = {person: _fragments(out, row, supplied) for person, row in own.items()}
        pairs += _pairs_of_students(name, own, work, background)
        worked = [x for part in course.editions[name] for x in fragments.of_cells(part.worked.cells, given)]
        for title, source in (("the worked notebook", worked), ("labkit's own code", lesson)):
            for person, matches in search.similar_to(work, source):
                pairs.append(Pair(name, own[person].student, title, matches))
    return pairs


def course_text(course: Course) -> tuple[Given, Background, list[Fragment]]:
    """Return the text that any edition gives to students, what anybody might write, and the lesson code."""

    def distinct(notebooks: Iterable[Any]) -> Cells:
        return frozenset((cell.cell_type, cell.source) for notebook in notebooks for cell in notebook.cells)

    editions = [edition for part in course.editions.values() for edition in part]
    given = distinct([*course.guides.values(), *(part.handout for part in editions)])
    return _indexed(given, distinct(part.worked for part in editions) - given)


@lru_cache(maxsize=1)
def _indexed(given: Cells, solutions: Cells) -> tuple[Given, Background, list[Fragment]]:
    def split(cells: Cells) -> list[Fragment]:
        nodes = (Node(cell_type=kind, source=source) for kind, source in cells)
        return fragments.of_cells(nodes, Given())

    paths = [path for name in lesson_copy.PACKAGES for path in sorted((settings.PACKAGE / name).glob("*.py"))]
    paths.append(Path(str(package_files("labkit_exercises") / "shared" / "references.py")))
    sources = {f"{path.parent.name}/{path.name}": path.read_text(encoding="utf-8") for path in paths}
    lesson, handed_out = fragments.of_files(sources, Given()), split(given)
    return Given(handed_out), Background([*lesson, *handed_out, *split(solutions)]), lesson


def _supplied_modules(rows: Sequence[Row]) -> Given:
    """Return the modules that most of the class submits unchanged. They are taken to be the instructor's."""
    copies = Counter(source for row in rows for source in set(row.helpers.values()))
    supplied = [source for source, count in copies.items() if count > max(2, len(rows) / 2)]
    return Given([each for source in supplied for each in fragments.of_files({"": source}, Given())])


def _fragments(out: Path, row: Row, given: Given) -> list[Fragment]:
    notebook = reader.parse((out / row.notebook).read_bytes())
    asides = _asides(notebook, row.edition) if row.edition else set()
    return fragments.of_cells(notebook.cells, given, asides) + fragments.of_files(row.helpers, given)


def _asides(notebook: Node, part: Part) -> set[int]:
    """Find the cells before the first exercise and after the last that answer no question, such as a cover page."""

    def is_exercise(cell: Node) -> bool:
        named = (defines(cell.source, task.answer) or task.exercise in cell.source for task in part.tasks)
        return cell.cell_type == "code" and any(named)

    exercises = [number for number, cell in enumerate(notebook.cells) if is_exercise(cell)]
    answers = "\n".join(written_answers(notebook, part).answers.values())
    return {
        number
        for number, cell in enumerate(notebook.cells)
        if not (exercises and exercises[0] <= number <= exercises[-1])
        and max(cell.source.split("\n"), key=len).strip("#\"' ") not in answers
    }


def _pairs_of_students(
    part: str, rows: Mapping[str, Row], work: search.Work, background: Background
) -> Iterator[Pair]:
    mistakes = {
        person: {task.answer: row.exercises.get(task.exercise, {}).get("mistakes") for task in row.tasks}
        for person, row in rows.items()
    }
    found = search.similar_pairs(work, background, mistakes)
    shown: Counter[str] = Counter()
    for person, other, matches in sorted(found, key=lambda pair: -sum(match.score for match in pair[2])):
        if min(shown[person], shown[other]) < PARTNERS:
            shown.update((person, other))
            yield Pair(part, rows[person].student, rows[other].student, matches)
