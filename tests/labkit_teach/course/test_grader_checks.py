"""A course's own probes, held-back cases, points by case and listed answers."""

import math

import pytest

from labkit.checks import lookup
from labkit.checks.runner import examine
from labkit.support.check_files import CheckError, CheckFiles
from labkit_teach.course import check_release, grader_checks
from labkit_teach.course.grader_checks import for_grading

PROBE = """
def probe(trial):
    assert trial.call(trial.answer, 0) == 0, "Twice zero is zero."
    if abs(trial.call(trial.answer, 2) - 4) > 1e-6:
        trial.wrong("not_double", "Twice two is four.")
"""


def course(probe="Cases([1, 2])", more="", held_back="", name='"double"', before=""):
    imports = "from labkit.checks import Cases, Exercise, HeldBack\n"
    reference = "def reference(x):\n    return x + x\n"
    files = {
        "a.py": f"{imports}{before}\n{reference}A = Exercise({name}, 'function', reference, {probe}, {more})"
    }
    if held_back:
        files["held_back/a.py"] = f"{imports}MORE = HeldBack({name}, {held_back})"
    return CheckFiles({file: text.encode() for file, text in files.items()})


def graded(checks, answer):
    return examine(for_grading(checks, "double"), answer, 0)


def test_a_failed_assertion_makes_the_answer_wrong_with_its_message():
    report = graded(course("probe", before=PROBE), lambda x: x + 2)
    assert report.verdict == "wrong" and "Twice zero is zero. [assertion]" in str(report)


def test_a_held_back_assertion_keeps_its_message_from_the_student():
    checks = course(held_back="lambda trial: __import__('numpy').testing.assert_equal(trial.answer(77), 154)")
    report = graded(checks, lambda x: min(2 * x, 4))
    assert report.mistakes == ("held_back",) and "154" not in str(report)


def test_nan_does_not_slip_past_a_probe():
    assert graded(course("probe", before=PROBE), lambda x: x and math.nan).mistakes == ("undecided",)


def test_an_undecided_held_back_probe_asks_for_a_person_without_quoting_its_case():
    checks = course(held_back="lambda trial: trial.answer(77) == 154 or trial.cannot_tell('77 is odd.')")
    report = graded(checks, lambda x: min(2 * x, 4))
    assert report.mistakes == ("held_back", "undecided") and "77" not in str(report)


@pytest.mark.parametrize(
    "answer, share",
    [
        (lambda x: 2 * x, None),
        (lambda x: 2 * abs(x), 0.6),
        (lambda x: 2 * x * x // x, 0.9),  # it crashes on the first case
        (lambda x: x * x, 0.3),
        (lambda x: 7, 0.0),
    ],
)
def test_a_wrong_answer_earns_the_points_of_the_cases_that_it_passes(answer, share):
    checks = course("Cases([0, 2], points=[1, 2])", held_back="[3, -3], points=[3, 4]")
    assert grader_checks.share(graded(checks, answer)) == share


def test_without_points_a_wrong_answer_earns_nothing_and_each_held_back_case_is_recorded():
    report = graded(course(held_back="[3, -3]"), lambda x: 2 * abs(x))
    assert grader_checks.share(report) is None
    assert [case.label for case in report.cases if not case.passed] == ["checks/held_back/a.py, case 2"]


@pytest.mark.parametrize(
    "listed, words",
    [
        ("right_answers=[lambda x: 2 * x, lambda x: 2 * abs(x)]", "right answer 2 .*a.py, case 1"),
        ("wrong_answers=[abs, lambda x: x * 2]", "wrong answer 2 of double is not rejected"),
        ("wrong_answers=[(abs, 'crash')]", "is not rejected as crash"),
    ],
)
def test_a_listed_answer_that_is_misjudged_stops_the_handout(listed, words):
    with pytest.raises(CheckError, match=words):
        check_release.for_students(course(more=listed, held_back="[-3]"), "double")


def test_listed_answers_are_not_handed_out_with_a_probe():
    before = f"{PROBE}\ndef shifted(x):\n    return x << 1\nRIGHT = [shifted]\n"
    checks = course("probe", "right_answers=[*RIGHT, lambda x: 2 * x], wrong_answers=[abs]", before=before)
    given = check_release.for_students(checks, "double")["a.py"]
    assert b"<<" not in given and b"2 * x" not in given and b"Twice two" in given


@pytest.mark.parametrize("name", ['"layer-norm"', '"layer" + "-norm"'])
def test_a_courses_exercise_wins_over_a_built_in_one_of_its_name(name):
    checks = course(name=name, held_back="[-3]")
    given = CheckFiles(check_release.for_students(checks, "layer-norm"))
    for task in (for_grading(checks, "layer-norm"), lookup.find(given, "layer-norm")):
        assert examine(task, lambda x: 2 * x, 0).passed
