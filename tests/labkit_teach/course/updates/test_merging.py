import copy
import csv
import json
import re

import nbformat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from labkit.support import names
from labkit_teach import cli
from labkit_teach.course import Course, handouts, notebooks
from labkit_teach.course.updates import merging, notes, pairing
from labkit_teach.grading import parts
from labkit_teach.saved_notebooks import answers, reader
from tests.labkit_teach.handing_out import hand_out
from tests.sandbox import labkit_grade

COURSE = Course.built_in()
OLD = {path.name: path for path in sorted((COURSE.editions_folder / "0.2.0").glob("*.ipynb"))}
NAME = "2a_lstm_cell.ipynb"
PICTURE = {"image.png": {"image/png": "aGVsbG8="}}


def answered_in_0_2_0(name):
    part = COURSE.part(OLD[name])
    notebook = copy.deepcopy(part.handout)
    for cell, worked in zip(notebook.cells, part.worked.cells, strict=True):
        cell.source = cell.source.replace("](lesson/", "](../labkit/")
        if handouts.BEGIN in worked.source and cell.cell_type == "code":
            cell.source = re.sub(r"(?m)^ *### (BEGIN|END) SOLUTION\n?", "", worked.source).rstrip()
        elif handouts.BEGIN in worked.source:
            cell.source = f"My answer to {cell.metadata.nbgrader.grade_id}."
    notebook.metadata.labkit = {"format": 1, "part": part.name, "handout": "a674509d"}
    return part, notebook


def lose_ids(notebook):
    for number, cell in enumerate(notebook.cells):
        cell.id, cell.metadata = f"lost-{number}", nbformat.NotebookNode()
    notebook.metadata = nbformat.NotebookNode()


def text_of(notebook, kind=None):
    return "\n".join(cell.source for cell in notebook.cells if kind in (None, cell.cell_type))


@pytest.mark.slow
def test_every_part_of_0_2_0_moves_into_todays_edition(tmp_path):
    begun = {name: answered_in_0_2_0(name) for name in OLD}
    for number, (name, (_, notebook)) in enumerate(begun.items()):
        if number % 2:
            lose_ids(notebook)
        notebooks.write(notebook, tmp_path / name)
    before = {name: (tmp_path / name).read_bytes() for name in OLD}
    hand_out(COURSE, tmp_path)
    recogniser = parts.Recogniser(COURSE)
    assert len(OLD) == 17
    for name, (old, notebook) in begun.items():
        merged, new = notebooks.read(tmp_path / name), COURSE.parts[old.name]
        nbformat.validate(merged)
        assert (tmp_path / "before-update" / name.replace(".ipynb", ".1.ipynb")).read_bytes() == before[name]
        for given_cell, cell in zip(old.handout.cells, notebook.cells, strict=True):
            if pairing.is_answer(given_cell):
                added = set(cell.source.split("\n")) - set(given_cell.source.split("\n"))
                assert all(line in text_of(merged, cell.cell_type) for line in added), name
        sources = [cell.source for cell in merged.cells]
        assert all(cell.source in sources for cell in new.handout.cells if not pairing.is_answer(cell)), name
        assert all(names.parse(cell.source) is not None for cell in merged.cells if cell.cell_type == "code")
        assert text_of(merged).count("- New: ") == len(new.asks - old.asks), name
        submitted = reader.parse((tmp_path / name).read_bytes())
        assert [part.edition for part in recogniser.parts_in(submitted)] == ["current"]
        written = answers.written_answers(submitted, new)
        assert written.answers == {
            q.name: f"My answer to {q.name}." * (q.name in old.asks) for q in new.questions
        }
        assert not re.search("Course update|installs labkit", written.extra)
        assert all(line in text_of(notebook) for line in written.extra.split("\n")), name
    assert hand_out(COURSE, tmp_path) == []


@pytest.mark.slow
def test_a_merged_notebook_earns_its_points_and_its_backup_is_no_hand_in(tmp_path, capsys):
    work, (old, notebook) = tmp_path / "class" / "erin", answered_in_0_2_0(NAME)
    notebooks.write(notebook, work / NAME)
    assert cli.main(["handout", str(work), "2a"]) == 0
    assert "New: Exercise: the encoder" in capsys.readouterr().out
    assert labkit_grade(work.parent, "--out", tmp_path / "out", "--budget", "smoke") == 0
    assert "1 graded." in capsys.readouterr().out
    (row,) = csv.DictReader((tmp_path / "out" / "grades.csv").read_text(encoding="utf-8-sig").splitlines())
    assert float(row["points"]) == sum(task.points for task in old.tasks), row


EDITIONS = [
    (COURSE.part(path).handout, COURSE.parts[name.split("_")[0]].handout) for name, path in OLD.items()
]
ACTS = ("line", "lengthen", "replace", "code", "note", "split", "copy", "delete", "retype", "move")


@pytest.mark.slow
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.randoms(use_true_random=True))
def test_every_line_that_a_student_added_is_in_the_result(random):
    old, new = random.choice(EDITIONS)
    theirs = copy.deepcopy(old)
    for number in range(25):
        at, act, words = (
            random.randrange(len(theirs.cells)),
            random.choice(ACTS),
            f"mine_{number}_ = {number}",
        )
        cell = theirs.cells[at]
        lines = cell.source.split("\n")
        line = random.randrange(len(lines))
        if act in ("line", "lengthen", "replace"):
            ways = {
                "line": f"{lines[line]}\n{words}",
                "lengthen": f"{lines[line]}  # {words}",
                "replace": words,
            }
            cell.source = "\n".join([*lines[:line], ways[act], *lines[line + 1 :]])
        elif act in ("code", "note"):
            theirs.cells.insert(at, (new_code_cell if act == "code" else new_markdown_cell)(words))
        elif act in ("split", "copy"):
            theirs.cells.insert(at + 1, second := copy.deepcopy(cell))
            if act == "split":
                cell.source, second.source = "\n".join(lines[:line]), "\n".join(lines[line:])
        elif act == "retype":
            cell.cell_type = "markdown" if cell.cell_type == "code" else "code"
        else:
            theirs.cells.pop(at)
            theirs.cells[line:line] = [cell] * (act == "move")
    if random.random() < 0.5:
        lose_ids(theirs)
    merged, _ = merging.merge(old.cells, new, theirs, "kept", is_sure=random.random() < 0.8)
    nbformat.validate(nbformat.from_dict(merged))
    typed = re.findall(r"mine_\d+_ = \d+", text_of(theirs))
    assert [words for words in typed if words not in text_of(merged)] == []


def merged_cells(base, new, theirs):
    """Each is a mapping from ids to sources; an id that begins with m is Markdown."""

    def notebook(sources):
        make = {True: new_markdown_cell, False: new_code_cell}
        return new_notebook(cells=[make[name[0] == "m"](source, id=name) for name, source in sources.items()])

    return merging.merge(notebook(base).cells, notebook(new), notebook(theirs), "kept")[0]


def run(notebook):
    exec(text_of(notebook, "code"), variables := {})
    return variables


STUB = "    # YOUR CODE HERE\n    raise NotImplementedError"


def test_edits_to_given_code_join_the_courses_and_a_clash_is_shown():
    merged = merged_cells(
        {"a": "import os", "b": "use = dict(size=8, steps=1)", "c": "rate = 1"},
        {"a": "import os\nimport re", "b": "use = dict(size=8, steps=2)", "c": "rate = 2"},
        {"a": "import os\nimport math", "b": "use = dict(size=9, steps=1, borrow=True)", "c": "rate = 3"},
    )
    variables = run(merged)
    assert {"math", "re"} <= variables.keys() and variables["rate"] == 2
    assert variables["use"] == {"size": 9, "steps": 2, "borrow": True} and "rate = 3" in text_of(
        merged, "markdown"
    )


def test_code_that_leans_on_what_was_dropped_still_runs_or_stands_aside():
    base = {"a": "import math", "b": "table = list('ab')", "c": f"def f(x):\n{STUB}"}
    theirs = base | {"c": "def f(x):\n    return math.sqrt(x)", "d": "first = table[0]", "e": "print(first)"}
    merged = merged_cells(base, {"a": "import os", "c": base["c"]}, theirs)
    assert run(merged)["f"](4) == 2
    assert "first = table[0]" in text_of(merged, "markdown") and "print(first)" in text_of(merged, "markdown")


@pytest.mark.parametrize("opening", ["def f(y):", "def g(x):", "def f(x: int) -> int:"])
def test_a_split_answer_works_under_a_changed_signature(opening):
    theirs = {"a": "def f(x):\n    twice = 2 * x", "b": "    return twice"}
    merged = merged_cells({"a": f"def f(x):\n{STUB}"}, {"a": f"{opening}\n{STUB}"}, theirs)
    assert run(merged)[opening[4]](4) == 8 and opening in text_of(merged)


def test_notes_and_pictures_stay_and_a_dropped_answer_is_not_taken_for_another():
    old, theirs = answered_in_0_2_0(NAME)
    first, second = (n for n, cell in enumerate(theirs.cells) if cell.source.startswith("My answer"))
    theirs.cells[first].update(source="![mine](attachment:image.png)", attachments=PICTURE)
    theirs.cells[second - 1].source += " Ask about this."
    new = copy.deepcopy(old.handout)
    del new.cells[first + 1 : second + 1]
    merged, changes = merging.merge(old.handout.cells, new, theirs, "kept")
    assert merged.cells[first + 1].attachments == PICTURE
    assert changes[0].startswith("No longer asked: Question 2")
    written = answers.written_answers(reader.parse(json.dumps(merged).encode()), old)
    assert "failure-mode" not in written.answers["small-against-large"]
    assert "My answer to failure-mode." in text_of(merged) and "Ask about this." in text_of(merged)


def test_an_instructors_updates_merge_again_when_an_open_notebook_is_saved_over_them(tmp_path):
    course, work, name = tmp_path / "course", tmp_path / "work", "3a_what_attention_can_do.ipynb"
    (course / "notebooks").mkdir(parents=True)
    worked = notebooks.read(COURSE.notebooks / name)

    def release(words, as_name=name):
        worked.cells[0].source = f"# 3a\n\n{words}"
        notebooks.write(worked, course / "notebooks" / as_name)
        return hand_out(Course(course), work)

    release("The first edition.")
    still_open = notebooks.read(work / name)
    for note in ("One note.", "Another note."):
        still_open.cells.append(new_markdown_cell(note))
        notebooks.write(still_open, work / name)
        assert len(release("The second edition.")) == 1 and release("The second edition.") == []
    (course / "notebooks" / name).unlink()
    release("The third edition.", "3a_renamed.ipynb")
    text = text_of(notebooks.read(work / "3a_renamed.ipynb"))
    assert text.endswith("One note.\nAnother note.") and text.count(notes.UPDATE) == 1
    assert re.findall(r"The (\w+) edition\.", text) == ["third"] and not (work / name).exists()
    assert len({path.read_bytes() for path in (work / "before-update").iterdir()}) == 3


def edition(formula="a + b", rate="1", tail="Done."):
    cells = [
        new_markdown_cell(f"# 9a\n\n## The rule\n\n$c = {formula}$\n\n## Exercise: add", id="m1"),
        new_code_cell(f"def f(x):\n{STUB}", id="answer"),
        new_code_cell(f"rate = {rate}", id="rate"),
        new_markdown_cell(f"## Summary\n\n{tail}", id="m2"),
    ]
    return new_notebook(cells=cells)


def answered_and_run():
    theirs = edition()
    theirs.cells[1].source = "def f(x):\n    return x"
    for count, cell in enumerate(theirs.cells[1:3], 1):
        cell.outputs, cell.execution_count = [nbformat.v4.new_output("stream", text="result")], count
    return theirs


def test_two_updates_in_a_row_are_both_listed_and_a_changed_formula_counts():
    second, third = edition("a - b"), edition("a - b", tail="The end.")
    merged, changes = merging.merge(edition().cells, second, answered_and_run(), "kept")
    assert changes == ['Text or given code has changed in: "The rule"']
    merged, changes = merging.merge(second.cells, third, merged, "kept")
    (news,) = (cell.source for cell in merged.cells if notes.UPDATE in cell.source)
    assert "The rule" not in str(changes) and news.index('"Summary"') < news.index('"The rule"')


@pytest.mark.parametrize(
    ("change", "counts"),
    [({"tail": "Over."}, [1, 2]), ({"rate": "1  # why"}, [1, 2]), ({"rate": "2"}, [1, None])],
)
def test_outputs_stay_above_the_first_change_to_the_code(change, counts):
    merged, _ = merging.merge(edition().cells, edition(**change), answered_and_run(), "kept")
    code = [cell for cell in merged.cells if cell.cell_type == "code"]
    assert [(cell.execution_count, bool(cell.outputs)) for cell in code] == [(n, bool(n)) for n in counts]
    assert ("outputs are kept" in text_of(merged)) == all(counts)


def test_an_unreadable_notebook_is_left_alone_with_its_cause(tmp_path):
    (tmp_path / NAME).write_bytes(content := b'{"cells": [\n<<<<<<< HEAD\n')
    assert "line 2: a merge conflict" in hand_out(COURSE, tmp_path, ["2a"])[0]
    assert (tmp_path / NAME).read_bytes() == content
