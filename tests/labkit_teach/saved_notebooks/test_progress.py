import pytest
from nbformat.v4 import new_code_cell, new_output

from labkit_teach.course import Course, notebooks
from labkit_teach.saved_notebooks import progress, reader
from labkit_teach.saved_notebooks.answers import written_answers
from labkit_teach.saved_notebooks.outline import outline_of
from tests.labkit_teach.grading.classroom import COURSE, Work, code
from tests.labkit_teach.handing_out import hand_out


def test_a_saved_table_s_mark_counts_as_borrowed_without_its_banner(tmp_path):
    hand_out(Course.built_in(), tmp_path, ["2a"])
    (path,) = tmp_path.glob("2a*")
    mine = notebooks.read(path)
    table = new_output("display_data", {"text/plain": "Words [starter data; labkit's own lstm-cell]"})
    mine.cells.append(new_code_cell("show()", outputs=[table]))
    notebooks.write(mine, path)
    notebook = reader.parse(path.read_bytes())
    (note,) = progress.of_file(notebook, outline_of(notebook, path)).notes
    assert note.startswith("Borrowed in the results: lstm-cell.")


@pytest.mark.parametrize(
    ("source", "is_answered"),
    [
        ("x = torch.ones(3)\nx.shape", False),
        ("# print(x)", False),
        ("for x in", False),
        ("# It grows with length.", True),
    ],
)
def test_scratch_code_under_a_question_is_not_an_answer(source, is_answered):
    part, work = COURSE.parts["3a"], Work(answered=False)
    question = part.questions[0]
    work.cells.insert([cell["id"] for cell in work.cells].index(question.cell_id) + 1, code(source))
    assert (question not in written_answers(reader.parse(work.bytes()), part).blank) == is_answered
