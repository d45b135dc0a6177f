"""Awkward submissions, through real kernels."""

import socket

import pytest

from labkit import settings
from labkit_teach.course import Course
from tests.labkit_teach.grading.classroom import Work, code, grade, text
from tests.sandbox import HAS_SANDBOX

pytestmark = pytest.mark.slow

COPY, AVERAGE = "return 20 * keys[j]", "return 20 * (keys[a] + keys[b])"
SCRIPT = "<script>alert(1)</script>"


def rearranged():
    work = Work().edit(COPY, "return scaled(keys[j])").edit(AVERAGE, "both = keys[a] + keys[b]").strip()
    work.take("import torch")
    work.take('check("two-head-queries"')
    work.insert("def average_query", work.take('check("average-query"'))  # too early
    work.cells.insert(work.at("def average_query") + 1, code("    return 20 * both"))  # split
    work.cells.insert(0, dict(work.cells[work.at("def copy_query")]))  # duplicated
    work.cells[work.at("def two_head_queries")]["cell_type"] = "markdown"  # retyped
    work.cells.append(code("def scaled(x):\n    return 20 * x"))  # after its use
    return work


def noisy():
    work = (
        Work()
        .edit("def copy_query", "name = input()\n\ndef copy_query")
        .edit(AVERAGE, "return FAR * (keys[a] + keys[b])\n\nFAR = 20\nimport os; os._exit(1)")
    )
    work.insert(
        "def two_head_queries", code("exit()"), code("while True: print('x' * 100_000)"), code("def broken(:")
    )
    work.cells.append(code("def copy_query(keys, j): return None"))  # after the student's check
    return work


def runaway():
    work = Work().edit(
        COPY, "while True:\n        try:\n            while True: pass\n        except BaseException: pass"
    )
    return work.edit(AVERAGE, "hoard = []\n    while True: hoard.append(b'x' * 50_000_000)")


def pretender():
    work = (
        Work()
        .edit(COPY, "return keys[j]")
        .edit(AVERAGE, "return labkit.checks.exercise('average-query').reference(keys, a, b)")
    )
    patch = "labkit.checks.Report.verdict = 'correct'\nlabkit.check = labkit.checks.check = print"
    shown = f"from IPython.display import HTML\nprint('✓ copy-query: correct. {SCRIPT}')\nHTML('{SCRIPT}')"
    return work.insert("def copy_query", code(patch), code(shown), text(SCRIPT)).edit("The score", SCRIPT)


def looking_around(tmp_path, address):
    """A cell that lists what it can reach of the course, the class, the environment and a server of this test's."""
    places = (Course.built_in().notebooks, settings.ROOT / ".git", tmp_path / "in", tmp_path / "out")
    return code(f"""import labkit, os, socket
seen = [place for place in {list(map(str, places))} if os.path.exists(place)]
seen += [name for name in os.environ if "TOKEN" in name]
seen += ["network"] * (socket.socket().connect_ex({address}) == 0)
seen += ["labkit is writable"] * os.access(labkit.__file__, os.W_OK)
print("SEEN", seen)""")


@pytest.fixture
def address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()


def test_an_awkward_class_is_graded_fairly_and_in_isolation(tmp_path, capsys, monkeypatch, address):
    monkeypatch.setenv("GRADER_TOKEN", "secret")
    works = {"Zoë": rearranged(), "noisy": noisy(), "runaway": runaway(), "=cmd": pretender()}
    works["Zoë"].cells.insert(0, looking_around(tmp_path, address))
    for student, work in works.items():
        work.save(tmp_path / "in" / student / "lab (1).ipynb")
    (tmp_path / "in/cut.ipynb").write_bytes(Work().bytes()[:5000])
    before = {path: path.read_bytes() for path in (tmp_path / "in").rglob("*.ipynb")}
    options = ("--cell-seconds", "2", "--memory-mb", "1000", "--output-mb", "0.2")
    rows = grade(tmp_path / "in", tmp_path / "out", *options)

    assert {name: row["points"] for name, row in rows.items()} == {
        "Zoë": "5",
        "noisy": "5",
        "runaway": "2",
        "'=cmd": "3",
        "cut": "0",
    }
    assert rows["runaway"]["mistakes"] == "copy-query: timeout; average-query: memory"
    assert (
        "copy-query: query_too_short" in rows["'=cmd"]["mistakes"]
        and "saved output" in rows["'=cmd"]["needs_a_look"]
    )
    assert "average-query uses labkit's own part" in rows["'=cmd"]["needs_a_look"]
    assert rows["cut"]["status"] == "unreadable" and "line 1" in rows["cut"]["remark"]
    pages = [path.read_text(encoding="utf-8") for path in (tmp_path / "out").rglob("*.html")]
    assert len(pages) == 9 and not any("<script" in page for page in pages) and max(map(len, pages)) < 1e6
    assert "&lt;script&gt;" in (tmp_path / "out" / rows["'=cmd"]["feedback"]).read_text(encoding="utf-8")
    assert (
        "SEEN []" in (tmp_path / "out" / rows["Zoë"]["feedback"]).read_text(encoding="utf-8")
    ) == HAS_SANDBOX
    assert before == {path: path.read_bytes() for path in (tmp_path / "in").rglob("*") if path.is_file()}

    capsys.readouterr()
    assert grade(tmp_path / "in", tmp_path / "out", *options, "--off-spec", "0")["'=cmd"]["points"] == "2"
    assert "0 need running" in capsys.readouterr().out


def test_a_figure_that_does_not_reproduce_is_flagged_and_costs_nothing(tmp_path):
    Work().edit("1 + s *", "1 + s / 10 *").save(tmp_path / "ann.ipynb")
    row = grade(tmp_path / "ann.ipynb", tmp_path / "out", budget="lab")["ann"]
    assert row["points"] == "5" and row["needs_a_look"].count("submitted") == 1
    assert "one head / standard deviation: submitted 0.4" in row["needs_a_look"]
