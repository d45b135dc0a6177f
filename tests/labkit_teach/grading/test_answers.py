"""Whatever a student wrote is shown to the marker."""

import copy
import json

import pytest

from labkit_teach.saved_notebooks import reader
from labkit_teach.saved_notebooks.answers import written_answers
from tests.labkit_teach.grading.classroom import COURSE, Work, code, text
from tests.labkit_teach.grading.manual_grading.folder import FIRST, PART, SECOND, THIRD, answered

AFTER_SECOND = "## Several heads"


def found(work):
    return written_answers(reader.parse(work.bytes()), PART)


@pytest.mark.parametrize("name", COURSE.parts)
def test_the_course_itself_adds_nothing(name):
    for part in COURSE.editions[name]:
        worked, blank = (
            written_answers(reader.parse(json.dumps(each).encode()), part)
            for each in (part.worked, part.handout)
        )
        assert worked.answers == {question.name: question.model_answer for question in part.questions}
        assert not any([*blank.answers.values(), blank.extra, worked.extra])


@pytest.mark.parametrize("strip", [False, True])
@pytest.mark.parametrize(
    "cell",
    [
        text("It is a coin toss."),
        code("# It is a coin toss."),
        code('"""\nIt is a coin toss.\n"""'),
        code("It is a coin toss."),
        text("It is a coin toss.") | {"cell_type": "raw"},
    ],
)
def test_any_cell_under_a_question_answers_it(cell, strip):
    work = Work(answered=False).insert(AFTER_SECOND, copy.deepcopy(cell))
    written = found(work.strip() if strip else work)
    assert written.answers == {FIRST: "", SECOND: "It is a coin toss.", THIRD: ""} and not written.extra


def test_code_under_a_question_is_shown_with_its_output():
    cell = code("print(1 / 2)") | {"outputs": [{"text": ["0.5\n"]}, {"data": {"image/png": "AAAA\n"}}]}
    written = found(Work(answered=False).insert(AFTER_SECOND, cell))
    assert "print(1 / 2)" in written.answers[SECOND] and "0.5" in written.answers[SECOND]
    assert list(written.attachments.values()) == [{"image/png": "AAAA"}]


def test_pictures_of_one_name_stay_apart():
    work = answered("![](attachment:image.png)", "![](attachment:image.png)")
    for cell, content in zip([c for c in work.cells if "image.png" in c["source"]], "AB", strict=True):
        cell["attachments"] = {"image.png": {"image/png": content * 4}}
    written = found(work)
    shown = [written.attachments[written.answers[name][15:-1]]["image/png"] for name in (FIRST, SECOND)]
    assert shown == ["AAAA", "BBBB"]


def test_answers_in_the_question_or_beside_it_or_quoting_it():
    work = Work(answered=False).strip().edit("be exactly $v_j$?", "be exactly $v_j$? Never.")
    work.insert(AFTER_SECOND, text("A coin"), text("toss."))
    work.insert("## Summary", text(f"> {PART.questions[2].text}\n\nEach has one job."))
    answers = found(work).answers
    assert (answers[FIRST], answers[SECOND]) == ("Never.", "A coin\n\ntoss.")
    assert answers[THIRD].endswith("Each has one job.")


def test_answers_gathered_at_the_end_go_to_their_questions():
    work = Work(answered=False)
    work.cells += [text("Sorry, all here.\n\n**Q1:** Never.\nAnswer 2. A coin."), text("### Question 3")]
    work.cells += [text("One job each.")]
    written = found(work)
    assert list(written.answers.values()) == [
        "**Q1:** Never.",
        "Answer 2. A coin.",
        "### Question 3\n\nOne job each.",
    ]
    assert written.extra == "Sorry, all here."


def test_other_text_is_kept_wherever_it_is():
    work = Work(answered=False).edit("## Summary", "## Summary\n\nI learnt nothing.")
    work.edit("# YOUR CODE HERE", "# I think it saturates").insert("import torch", text("Please read this."))
    assert found(work).extra == "Please read this.\n\nI think it saturates\n\nI learnt nothing."


def test_another_part_in_the_notebook_is_not_added_text():
    work = Work()
    work.cells += Work("3b").cells
    written = written_answers(reader.parse(work.bytes()), PART, [COURSE.parts["3b"]])
    assert written.answers == found(Work()).answers and not written.extra
