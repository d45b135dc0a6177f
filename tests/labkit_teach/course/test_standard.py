"""What each part of the built-in course must be, as a lesson and as a test."""

import re

import pytest

import labkit
from labkit_teach.course import Course, handouts, notebooks, stored
from labkit_teach.course.site import front_page

COURSE = Course.built_in()


@pytest.fixture(params=COURSE.parts.values(), ids=COURSE.parts)
def part(request):
    return request.param


def test_verify_can_fail_it(part):
    assert list(stored.weaknesses(part.worked)) == []


def test_each_exercise_gives_its_points_its_time_and_a_hint(part):
    cells, start = part.worked.cells, 0
    for index, cell in enumerate(cells):
        if facts := cell.metadata.get("labkit"):
            text = "\n".join(each.source for each in cells[start:index] if each.cell_type == "markdown")
            assert f"({cell.metadata.nbgrader.points} point" in text and " minutes)" in text, facts.exercise
            assert "<details>" in text, facts.exercise
            start = index


@pytest.mark.slow
def test_a_blank_handout_runs_to_its_end_on_borrowed_parts(part, run_here):
    variables = run_here(part.handout)
    for task in part.tasks:
        assert labkit.check(task.exercise, variables[task.answer]).verdict == "unanswered", task.exercise


def test_students_write_at_least_550_lines():
    def lines(notebook):
        code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
        stripped = (line.strip() for line in code.splitlines())
        return sum(bool(line) and not line.startswith("#") and line != handouts.STUB[1] for line in stripped)

    assert sum(lines(part.worked) - lines(part.handout) for part in COURSE.parts.values()) >= 550


def test_the_index_gives_the_parts_own_needs_and_times(part):
    opening = part.worked.cells[0].source
    row = opening[opening.index("| You need first") :].split("\n")[2]
    (listed,) = (
        line for line in COURSE.guides["index.ipynb"].cells[0].source.split("\n") if f"[{part.name}. " in line
    )
    assert listed.endswith(row)


def test_each_term_of_the_glossary_links_to_a_heading():
    headings = {
        (path.stem, heading.replace(" ", "-"))  # the anchor that Jupyter gives it
        for path in COURSE.find()
        for cell in notebooks.read(path).cells
        if cell.cell_type == "markdown"
        for heading in re.findall(r"^#+ (.*)", cell.source, re.MULTILINE)
    }
    index = COURSE.guides["index.ipynb"]
    terms = front_page.glossary_terms(index)
    assert len(terms) == index.cells[-1].source.count("\n- ") > 200
    assert [term for term, page, anchor in terms if (page, anchor) not in headings] == []
