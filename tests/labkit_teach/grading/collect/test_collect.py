"""Who handed in what. Nothing is run."""

import copy
import io
import json
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest

from labkit.settings import LabkitError
from labkit_teach.course import Assignment
from labkit_teach.grading import parts
from labkit_teach.grading.collect import collect, exports, names, packed
from labkit_teach.grading.limits import Limits
from labkit_teach.saved_notebooks import reader
from tests.labkit_teach.grading.classroom import COURSE, Work, code, text

CLEANER, RECOGNISER = names.NameCleaner(COURSE), parts.Recogniser(COURSE)
WORK = Work().bytes()
IMPORTING = Work().insert("import", code("from mycell import *")).bytes()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as made:
        for name, content in files.items():
            made.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture
def gather(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "Recogniser", lambda course: RECOGNISER)

    def gathered(files, name="class.zip", only="", enrolled=(), assigned=(), course=COURSE):
        path = Path(tempfile.mkdtemp(dir=tmp_path), name)
        for relative, content in ({"": zipped(files)} if name.endswith(".zip") else files).items():
            (path / relative).parent.mkdir(parents=True, exist_ok=True)
            (path / relative).write_bytes(content)
        staging = Path(tempfile.mkdtemp(dir=tmp_path))
        return collect(course, path / only, tmp_path / "out", staging, Limits(), enrolled, assigned)

    return gathered


def files_of(submission):
    return {name: path.read_bytes() for name, path in submission.files.items()}


@pytest.mark.parametrize(
    "listing",
    [
        {"van_der_berg_101_9001_2a.ipynb": "101", "müllerzoë_LATE_102_9002_my_2_lab.ipynb": "102"},
        {"_103_9003_2a.ipynb": "103", "_LATE_104_9004_2a.ipynb": "104", "李_105_9005_a.ipynb": "105"},
        {"team_7_501_9001_2a.ipynb": "501", "team_7_501_9002_cell.py": "501"},
        {"blue_12_501_9001_2a.ipynb": "501", "ann_502_9002_2a.ipynb": "502"},
        {"group1_501_9001_a.ipynb": "501", "group1_501_9007_b.ipynb": "501"},
        {"ann_101_9001_12345678_2a.ipynb": "101", "bo_102_9002_2026_10_lab.ipynb": "102"},
        {"ann_101_text.html": "101", "bo_LATE_102_link.html": "102", "anon_q7_text.html": "q7"},
        {"anon_aB3xZ_50001_2a.ipynb": "aB3xZ", "LATE_anon_aB3xZ_50009_2a-1.ipynb": "aB3xZ"},
        {"Li_2_7_assignsubmission_file": "7", "Zoë_8_assignsubmission_onlinetext_": "8"},
    ],
    ids=lambda listing: next(iter(listing)),
)
def test_an_export_gives_its_ids(listing):
    assert {name: label.origin.user for name, label in exports.read(listing, CLEANER).items()} == listing


@pytest.mark.parametrize(
    "one, other",
    [
        ("lab4_2026_01_erin", "lab4_2026_01_frank"),
        ("lab4_2026_10_erin", "lab4_2026_11_frank"),
        ("nlp_2026_1015_erin", "nlp_2026_1016_frank"),
        ("nlp_3_20261015_erin", "nlp_3_20261016_frank"),
        ("nlp_224_55_erin", "nlp_224_55_frank"),
        ("cs224_3_1001_erin", "cs224_3_1002_frank"),
        ("hw_3_1001_erin", "hw_3_1002_frank"),
        ("erin_10_15_lab", "frank_10_16_lab"),
        ("Deep Learning_7_101_erin", "Deep Learning_7_102_frank"),
        ("20261015_1200_erin", "20261015_1300_frank"),
        ("student-1", "student-2"),
        ("seat_2a", "seat_2b"),
        ("3a", "3a (1)"),
        ("Untitled", "Untitled (1)"),
    ],
)
def test_names_that_could_be_two_people_are_two(gather, one, other):
    found = gather({f"{one}.ipynb": WORK, f"{other}.ipynb": WORK})
    assert len({each.hand_in.person for each in found}) == 2 and not any(
        each.hand_in.origin.user for each in found
    )


@pytest.mark.parametrize("name", ["class.zip", "class"])
@pytest.mark.parametrize("inside", ["", "submissions/"])
def test_helpers_follow_their_owner(gather, name, inside):
    files = {
        "aa_11_9001_3a-1.ipynb": IMPORTING,
        "aa_11_9000_mycell.py": b"old",
        "aa_11_9002_mycell-1.py": b"aa",
        "bb_LATE_12_9003_work.zip": zipped(
            {"w/a.ipynb": IMPORTING, "w/mycell.py": "bb", "__MACOSX/._a.ipynb": ""}
        ),
        "Cy_13_assignsubmission_file_a.ipynb": IMPORTING,
        "Cy_13_assignsubmission_file_mycell.py": b"Cy",
        "Di_14_assignsubmission_file/a.ipynb": IMPORTING,
        "Di_14_assignsubmission_file/mycell.py": b"Di",
        "Di_14_assignsubmission_file/.ipynb_checkpoints/a-checkpoint.ipynb": WORK,
    }
    found = gather({inside + file: content for file, content in files.items()}, name)
    assert sorted((x.hand_in.person, files_of(x)["mycell.py"], x.hand_in.origin.late) for x in found) == [
        ("11", b"aa", False),
        ("12", b"bb", True),
        ("13", b"Cy", False),
        ("14", b"Di", False),
    ]


def test_a_class_in_a_folder_or_an_archive_is_not_one_student(gather):
    files = {"ann/a.ipynb": WORK, "bo/a.ipynb": WORK}
    for wrapped in ({"submissions (1).zip": zipped(files)}, {f"class/{name}": WORK for name in files}):
        assert [each.hand_in.person for each in gather(wrapped, "downloads")] == ["ann", "bo"]


def test_in_a_flat_folder_a_notebook_gets_what_it_imports_and_everybody_gets_a_row(gather):
    files = {"ann.ipynb": IMPORTING, "mycell.py": b"import deep.er", "deep/er.py": b"", "bo.ipynb.txt": WORK}
    files |= {"cy.pdf": b"", "di.py": b"", "ed.zip": zipped({}), "flo.zip": b"PK", "gus.zip": b""}
    files |= {"roster.csv": b"", "ann_report.pdf": b""}
    found = {each.hand_in.person: each for each in gather(files, "class")}
    assert {person: each.hand_in.status for person, each in found.items()} == {
        **dict.fromkeys(("ann", "bo"), "graded"),
        **dict.fromkeys(("cy", "di"), "missing"),
        **dict.fromkeys(("ed", "flo", "gus"), "unreadable"),
    }
    assert set(found["ann"].files) == {"mycell.py", "deep/er.py"} and not found["bo"].files
    assert [person for person, each in found.items() if not each.hand_in.looks] == ["bo"]
    assert "ann_report.pdf" in found["ann"].hand_in.looks[0]
    (alone,) = gather(files, "class", "ann.ipynb")
    assert "mycell.py" in alone.files and "di.py" not in alone.files


@pytest.mark.parametrize(
    "second",
    ["mycell (1).py", "mycell-1.py", "MyCell copy.py", "mycell - Copy.py", "bo_mycell.py", "mycell_bo.py"],
)
def test_two_versions_of_a_loose_module_hold_both_students(gather, second):
    files = {"ann.ipynb": IMPORTING, "bo.ipynb": IMPORTING, "cy.ipynb": WORK, "mycell.py": b"1", second: b"2"}
    found = gather(files, "class")
    assert [(x.hand_in.person, x.hand_in.status, x.files) for x in found] == [
        ("ann", "unreadable", {}),
        ("bo", "unreadable", {}),
        ("cy", "graded", {}),
    ]
    assert "several versions" in found[0].hand_in.remark and found[0].hand_in.looks


def test_two_versions_of_a_data_file_hold_a_student_unless_the_folder_is_theirs(gather):
    reading = Work().insert("import", code("open('words.txt')")).bytes()
    versions = {"words.txt": b"1", "words (1).txt": b"2"}
    assert [x.hand_in.status for x in gather({"ann.ipynb": reading, **versions}, "class")] == ["unreadable"]
    assert [x.hand_in.status for x in gather({"3a.ipynb": reading, **versions}, "ann")] == ["graded"]


def test_one_module_that_two_students_import_is_shown_to_neither(gather):
    files = {"ann.ipynb": IMPORTING, "bo.ipynb": IMPORTING}
    for each in gather(files | {"mycell.py": b"SCALE = 20"}, "class"):
        assert "mycell.py" in each.files and not each.modules and "imports too" in each.hand_in.looks[0]
    with_answer = gather(files | {"mycell.py": b"def copy_query(keys, j): pass"}, "class")
    assert [each.hand_in.status for each in with_answer] == ["unreadable"] * 2
    identical = gather(files | dict.fromkeys(("mycell.py", "mycell (1).py"), b"SCALE = 20"), "class")
    assert [(list(each.modules), each.hand_in.looks) for each in identical] == [(["mycell.py"], [])] * 2


def test_a_zips_earlier_notebook_is_graded_only_if_its_part_is_being_collected(gather, tmp_path):
    earlier = Work("4a").bytes()
    packed.write(tmp_path / "both.zip", "4b.ipynb", Work("4b").bytes(), {"4a.ipynb": earlier})
    files = {"ann_11_9001_work.zip": (tmp_path / "both.zip").read_bytes()}
    joined = copy.copy(COURSE)
    vars(joined)["syllabus"] = SimpleNamespace(assignments=[Assignment("lab4", "Lab 4", ("4a", "4b"))])

    def graded(files, **options):
        return sorted(
            each.hand_in.file.partition("_900")[2]
            for each in gather(files, **options)
            if each.hand_in.person == "11"
        )

    both = ["1_work.zip/4a.ipynb", "1_work.zip/4b.ipynb"]
    assert graded(files) == both[1:]
    assert graded(files, course=joined) == graded(files, assigned=["4a", "4b"]) == both
    assert graded(files | {"bo_12_9002_4a.ipynb": earlier}) == both
    assert graded(files | {"ann_11_9002_4a.ipynb": earlier}, course=joined) == [both[1], "2_4a.ipynb"]


@pytest.mark.parametrize(
    "files",
    [
        {"3a_what_attention_can_do.ipynb": IMPORTING, "mycell.py": "", "spare.py": "", "report.pdf": ""},
        {"attention.ipynb": IMPORTING, "mycell.py": "", "data/words.txt": ""},
        {"work/3a.ipynb": IMPORTING, "work/mycell.py": "", "work/earlier/1a.ipynb": Work("1a").bytes()},
        {"lab.ipynb": IMPORTING, "lab_old.ipynb": IMPORTING, "mycell.py": ""},
        {"notebooks/3a.ipynb": IMPORTING, "src/mycell.py": ""},
    ],
)
def test_one_students_zip_is_one_student(gather, files):
    for name, person in (("ann_3a.zip", "ann"), ("ann_11_9001_work.zip", "11")):
        found = gather(files, name)
        assert {(each.hand_in.person, each.hand_in.status) for each in found} == {(person, "graded")}
        assert "mycell.py" in next(each for each in found if each.hand_in.part == "3a").files


@pytest.mark.parametrize("keep", [lambda cell: True, lambda cell: "SOLUTION" in cell["source"]])
def test_two_parts_in_one_notebook_are_both_found(keep):
    cells = [cell for part in ("1a", "3a") for cell in Work(part).cells if keep(cell)]
    found = RECOGNISER.parts_in(reader.parse(json.dumps({"cells": cells}).encode()))
    assert sorted(part.name for part in found) == ["1a", "3a"]


def test_no_edition_of_a_part_is_taken_to_hold_another():
    for part in (part for editions in COURSE.editions.values() for part in editions):
        assert [each.name for each in RECOGNISER.parts_in(part.worked)] == [part.name]


def test_an_edition_is_recognised_after_its_text_has_been_rewritten():
    old = COURSE.parts["3a"]

    def edition(name, rewrite, *added):
        cells = [cell | {"source": rewrite(cell)} for cell in old.handout.cells] + list(map(code, added))
        return replace(old, edition=name, handout=reader.parse(json.dumps({"cells": cells}).encode()))

    common_line = "weights = torch.softmax(scores, dim=-1)"
    older = edition("older", lambda cell: cell.source)
    extended = edition("extended", lambda cell: cell.source, *(f"{common_line} * {n}" for n in range(9)))
    new = edition("current", lambda cell: cell.source if cell.cell_type == "code" else cell.source.upper())
    recogniser = parts.Recogniser(SimpleNamespace(editions={"3a": [new, extended, older]}, guides={}))
    for part in (older, extended, new):
        notebook = reader.parse(
            json.dumps({"cells": [*part.handout.cells, code(f"{common_line} * 1")]}).encode()
        )
        assert [each.edition for each in recogniser.parts_in(notebook)] == [part.edition]


def test_an_index_of_any_edition_is_a_guide():
    links = [text(f"- [Part]({path.name})") for path in COURSE.find()]
    assert RECOGNISER.is_guide(reader.parse(json.dumps({"cells": links}).encode()))
    assert not RECOGNISER.is_guide(reader.parse(json.dumps({"cells": links[:2]}).encode()))


NEAT = json.dumps({"cells": [code("x = 'é'")]}, indent=1, ensure_ascii=False).encode()


@pytest.mark.parametrize(
    "content, words",
    [
        (
            NEAT.replace(b'   "source"', b'<<<<<<< HEAD\n=======\n>>>>>>> b\n   "source"'),
            "line 5: a merge conflict",
        ),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (b"import torch\n", "Python source"),
        (b"%PDF-1.7\xff", "a PDF"),
        (zipped({"a": ""}), "zip archive"),
        (b"", "empty"),
        (NEAT.replace(b'"code",', b'"code"'), "line 5: the notebook's JSON is broken"),
        (NEAT.decode().encode("cp1252"), "line 5: this is not UTF-8"),
        *((NEAT[:size], "cut short") for size in range(1, len(NEAT), 9)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_gets_its_cause(content, words):
    with pytest.raises(LabkitError, match=words):
        reader.parse(content)


def test_other_ways_of_saving_simply_work():
    old = nbformat.v3.new_notebook(worksheets=[nbformat.v3.new_worksheet(cells=[])])
    old.worksheets[0].cells.append(nbformat.v3.new_code_cell("x = 'é'"))
    for content in (b"\xef\xbb\xbf" + NEAT, NEAT.decode().encode("utf-16"), json.dumps(old).encode()):
        assert [cell.source for cell in reader.parse(content).cells] == ["x = 'é'"]


@pytest.mark.parametrize("titles", [("erin", "frank"), ("attention_erin", "attention_frank"), ("12", "13")])
def test_only_a_roster_joins_unrelated_titles_under_one_id(gather, titles):
    files = {f"nlp_224_500{i}_{title}.ipynb": IMPORTING for i, title in enumerate(titles)}
    files |= {"nlp_224_5009_mycell.py": b"", "bo_7_5010_a.ipynb": WORK, "bo_7_5011_a_fixed.ipynb": WORK}
    for enrolled, people in (((), {f"nlp_224_{title}" for title in titles}), (("224",), {"224"})):
        found = gather(files, enrolled=enrolled)
        assert {each.hand_in.person for each in found} == {"7", *people}
        assert all(x.hand_in.looks and "mycell.py" in x.files for x in found if x.hand_in.person != "7")


def test_one_attachment_id_is_one_file(gather):
    found = gather({"nlp_224_5001_12.ipynb": WORK, "nlp_224_5001_13.ipynb": WORK}, enrolled=["224"])
    assert len({each.hand_in.person for each in found}) == 2
