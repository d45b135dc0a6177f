"""Code that works in the student's own folder works in the grader; otherwise a person is asked."""

import copy
import errno
import gc
import io
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from labkit.support import names
from labkit.support.check_files import CheckFiles
from labkit_teach.course import hub_models
from labkit_teach.course.parts import Part
from labkit_teach.grading import autograder, cells
from labkit_teach.grading.jobs import Job, labkit_fingerprint
from labkit_teach.grading.limits import Limits
from labkit_teach.grading.running import folder, machine
from labkit_teach.grading.running.results import rank
from labkit_teach.grading.running.script import Script
from labkit_teach.saved_notebooks import reader
from tests.labkit_teach.grading.classroom import COURSE, Work, code
from tests.sandbox import HAS_SANDBOX

PART = COURSE.parts["3a"]
OWN_CHECKS = """
from labkit.checks import Cases, Exercise

def double(x):
    return 2 * x

DOUBLING = [Exercise(name, "function (x)", double, Cases([(1,), (2,)])) for name in NAMES]
"""


def job(content, files=None, part=PART, checks=COURSE.checks, **limits):
    files = {name: text.encode() for name, text in (files or {}).items()}
    return Job(
        part, checks, content, files, "smoke", 0, Limits(**limits), labkit_fingerprint(), (), HAS_SANDBOX
    )


def graded(sources, files=None, more_checks=None, counts=None, **limits):
    """One kernel for many answers: exercise `e_NAME` asks for a function NAME that doubles its argument."""
    exercises = [f"e_{name}" for name in sources]
    checks = {"doubling.py": OWN_CHECKS.replace("NAMES", repr([n for n in exercises if n != "e_lost"]))}
    checks = CheckFiles({name: text.encode() for name, text in (checks | (more_checks or {})).items()})
    part = replace(
        PART, tasks=[replace(PART.tasks[0], exercise=f"e_{name}", answer=name) for name in sources]
    )
    notebook = [code(source) for each in sources.values() for source in each]
    for cell in notebook:
        cell["execution_count"] = (counts or {}).get(cell["source"])
    result = autograder.grade(job(json.dumps({"cells": notebook}).encode(), files, part, checks, **limits))
    return {name: result["exercises"][f"e_{name}"] for name in sources}, result


def check(name, answer=None):
    return f"labkit.check('e_{name}', {answer or name})"


def needing(name, value):
    return f"def {name}(x):\n    return {value} * x"


COLAB = "from google.colab import drive\ndrive.mount('/content/drive')\n"
RIGHT = {
    "star": ["from helpers import *", check("star")],
    "ran": ["%run script.py"],
    "written": [f"%%writefile w.py\n{needing('written', 3)}", "from w import written", check("written")]
    + [f"%%writefile w.py\n{needing('written', 2)}", "from w import written"],
    "early": ["from late import early", f"%%writefile late.py\n{needing('early', 2)}"],
    "packed": ["from pack.inner import packed"],
    "flattened": ["from src.flat import flattened"],
    "appended": ["import sys\nsys.path.append('/content/drive/MyDrive/lib')\nfrom far import appended"],
    "above": ["import sys\nsys.path.append('..')\nfrom up import above"],
    "read": ["A = int(open('data/two.txt').read())", needing("read", "A")],
    "drive": ["B = int(open('/content/drive/MyDrive/Two.txt').read())", needing("drive", "B")],
    "below": [needing("below", 3), check("below"), needing("below", 2)],
    "spoilt": [needing("spoilt", 2), check("spoilt"), needing("spoilt", 3)],
    "constant": ["C = 3", needing("constant", "C"), check("constant"), "C = 2", "C = None"],
    "patched": ["class P:\n    def get(self): return 3", needing("patched", "P().get()"), check("patched")]
    + ["P.get = lambda self: 2"],
    "colab": [f"{COLAB}%cd /content/x\nif True:\n    drive.mount('')\n    D = 2", needing("colab", "D")],
    "looped": [
        "import absent\nfor E in (1, 2): pass\nwith torch.no_grad():\n    F = E",
        needing("looped", "F"),
    ],
    "only_there": [
        "try:\n    import google.colab\n    G = 2\nexcept ImportError: pass",
        needing("only_there", "G"),
    ],
    "timed": [f"#@title Mine\n%%time\nimport absent\n{needing('timed', 2)}"],
    "captured": [f"%%capture\n!echo\n{needing('captured', 2)}"],
    "awaited": ["import asyncio\nH = await asyncio.sleep(0, 2)", needing("awaited", "H")],
    "asks": ["input()\nbreakpoint()\nimport sys; sys.exit()\nexit()\nI = 2", needing("asks", "I")],
    "other": ["def other(x):\n    raise NotImplementedError", needing("mine", 2), check("other", "mine")],
    "keyword": ["import dotted\nfrom labkit import check as c\nc(name='e_keyword', answer=dotted.twice)"],
    "shuffled": ["J = 1", "K = J + 1", "J = 0", needing("shuffled", "L"), "L = J + 1", "J = K = 1"],
    "gpu": [
        "torch.set_default_device('cuda')\ntorch.set_default_dtype(torch.half)\ntorch.set_grad_enabled(False)"
    ]
    + ["M = torch.ones(1).cuda() + torch.ones(1, device='mps').to(torch.device('cuda:0'))"]
    + ["torch.nn.Linear(1, 1).to('cuda').cuda()", needing("gpu", "int(M)")],
}
FILES = {
    "helpers.py": needing("star", 2),
    "script.py": needing("ran", 2),
    "pack/inner.py": "from .deep import packed",
    "pack/deep.py": needing("packed", 2),
    "flat.py": needing("flattened", 2),
    "lib/far.py": needing("appended", 2),
    "../up.py": needing("above", 2),
    "dotted.py": needing("twice", 2),
    "data/two.txt": "2",
    "ipykernel_launcher.py": "raise SystemExit",
    "labkit/__init__.py": "raise SystemExit",
}


@pytest.fixture(scope="module")
def right():
    return graded(RIGHT, FILES, counts={"J = K = 1": 1, "L = J + 1": 2})


@pytest.mark.slow
@pytest.mark.parametrize("name", RIGHT)
def test_an_answer_that_works_at_home_is_correct(right, name):
    assert right[0][name]["verdict"] == "correct"


@pytest.mark.slow
def test_honest_work_is_not_flagged(right):
    assert right[1]["looks"] == []


DOUBTFUL = {
    "wrong": [needing("wrong", 2), needing("wrong", 3), check("wrong"), "wrong = lab.use('e_wrong', wrong)"],
    "module": ["def module(x):\n    import absent"],
    "unsent": ["from not_sent import *"],
    "file": ["def file(x):\n    open('gone.txt')"],
    "lost": [needing("lost", 2)],
    "held": [
        "seen = []\ndef held(x):\n    seen.append(x)\n    open('seen.txt', 'w').write(str(seen))\n"
        "    assert x < 9, x\n    return 2 * x",
        check("held"),
        "print('SEEN', seen)",
        "!cat ~/*/held_back.py seen.txt",
    ],
    "quoting": ["def quoting(x):\n    return seen[-1]"],
    "after": ["while True: pass\nif True:\n    N = int('2')", needing("after", "N")],
}
HELD_BACK = "from labkit.checks import HeldBack\nMORE = HeldBack('e_held', [(123454321,)])"


@pytest.fixture(scope="module")
def doubtful():
    return graded(DOUBTFUL, more_checks={"held_back.py": HELD_BACK}, cell_seconds=1.5)


@pytest.mark.slow
def test_a_zero_that_may_be_the_graders_fault_asks_for_a_person(doubtful):
    results, whole = doubtful
    assert {name: (result["verdict"], result.get("review", "")) for name, result in results.items()} == {
        "wrong": ("wrong", ""),
        "module": ("wrong", "module"),
        "unsent": ("unanswered", "undefined"),
        "file": ("wrong", "file"),
        "lost": ("failed", ""),
        "held": ("wrong", ""),
        "quoting": ("wrong", ""),
        "after": ("correct", ""),
    }
    looks = "\n".join(whole["looks"])
    assert "e_module needs a person" in looks and "No module named 'not_sent'" in looks
    assert "e_lost could not be graded" in looks


@pytest.mark.slow
def test_nothing_that_runs_after_a_held_back_case_reaches_the_student(doubtful):
    results, whole = doubtful
    assert "held_back" in results["held"]["mistakes"] and results["held"]["public"]["verdict"] == "correct"
    assert "SEEN [" in json.dumps([cell["outputs"] for cell in whole["cells"]])
    assert "123454321" not in json.dumps([whole["cells"], [each["message"] for each in results.values()]])


@pytest.mark.slow
def test_a_disk_that_fills_while_cells_run_costs_no_points(monkeypatch):
    """The notebook hides the error, so only the grader's own attempt to write can show it."""

    def temporary_file(dir):
        if list(dir.glob(f"labkit-*/{folder.WORK}/{marker}")):
            raise OSError(errno.ENOSPC, "No space left on device")
        return io.BytesIO()

    marker = f"full-{os.getpid()}"
    monkeypatch.setattr(machine, "tempfile", SimpleNamespace(TemporaryFile=temporary_file))
    results, whole = graded(
        {"before": [needing("before", 2)], "during": [f"open('{marker}', 'w')", needing("during", 0)]}
    )
    assert [each["verdict"] for each in results.values()] == ["correct", "failed"]
    assert "No space left" in whole["looks"][0]


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EIO, errno.EMFILE, errno.ENOENT])
def test_only_an_error_of_the_machine_counts_as_its_fault(number):
    assert bool(machine.fault_in(f"OSError: {OSError(number, 'text')}")) == (number != errno.ENOENT)


def test_of_two_wrong_versions_the_one_that_passes_more_cases_counts():
    fewer, more = ({"verdict": "wrong", "share": share} for share in (0.25, 0.5))
    assert rank(fewer) < rank(more | {"review": "file"}) < rank({"verdict": "off-spec", "share": None})


def test_an_earlier_notebook_is_found_under_any_name_and_nothing_escapes(tmp_path):
    files = {"erin (1).ipynb": Work().bytes(), "other.ipynb": b"{}", "../../../out.txt": b""}
    folder.lay_out(tmp_path / "scratch", files, 'lab.earlier("3a", "copy-query")')
    assert [path.name for path in (tmp_path / "scratch" / folder.EARLIER).iterdir()] == ["3a_0.ipynb"]
    assert list(tmp_path.rglob("out.txt")) == [tmp_path / "scratch" / folder.WORK / "out.txt"]


@pytest.mark.parametrize("name", COURSE.parts)
def test_a_worked_answer_is_defined_and_checked_under_its_own_name(name):
    part, notebook = COURSE.parts[name], reader.parse(Work(name).bytes())
    script = Script(cells.code_of(notebook, part), notebook, part)
    for task in part.tasks:
        (candidate,) = script.candidates[task.exercise]
        assert candidate.definitions[0] < candidate.checks[0]


def test_only_given_cells_that_no_answer_depends_on_are_skipped():
    needed = ["import torch", "table = {}", "fill(table)", "def fill(t): t[0] = base", "base = 2", "%cd data"]
    others = ["model = torch.nn.Linear(1, 1)", "torch.save(model, 'a')", "print(copy_query(model))"]
    given = reader.parse(json.dumps({"cells": list(map(code, needed + others))}).encode())
    sources = dict(enumerate([*needed, *others, "def copy_query(x): return torch.ones(table[0])"]))
    notebook = reader.parse(json.dumps({"cells": list(map(code, sources.values()))}).encode())
    skipped = Script(sources, notebook, replace(PART, handout=given)).irrelevant()
    assert [sources[number] for number in sorted(skipped)] == others


@pytest.mark.slow
def test_a_skipped_cell_runs_after_all_if_an_answer_needs_its_file():
    writer = code("open('scale.txt', 'w').write('20')")
    handout = reader.parse(json.dumps({"cells": [*PART.handout.cells, writer]}).encode())
    work = Work().edit("return 20 * keys[j]", "return int(open('scale.txt').read()) * keys[j]")
    result = autograder.grade(
        job(work.insert("def copy_query", writer).bytes(), part=replace(PART, handout=handout))
    )
    assert {each["verdict"] for each in result["exercises"].values()} == {"correct"}


def test_points_and_prose_do_not_change_a_jobs_key_but_checks_and_files_do():
    worked = copy.deepcopy(PART.worked)
    worked.cells[0].source += " Reworded."
    for cell in (cell for cell in worked.cells if "points" in cell.metadata.get("nbgrader", {})):
        cell.metadata.nbgrader.points += 1
    edited, first = Part.of(worked, COURSE.find(["3a"])[0]), job(b"{}")
    for budget in ("smoke", "lab"):
        assert replace(first, budget=budget).key == replace(first, part=edited, budget=budget).key
    assert (
        len({first.key, job(b"{}", {"a.py": ""}).key, job(b"{}", checks=CheckFiles({"a.py": b""})).key}) == 3
    )


def test_each_budget_fetches_its_own_models():
    worked = COURSE.parts["2d"].worked
    assert hub_models.needed(worked, "lab") == worked.metadata.labkit.hub
    assert hub_models.needed(worked, "full") == [
        "google-bert/bert-base-uncased",
        "openai-community/gpt2",
        "sentence-transformers/all-MiniLM-L6-v2",
    ]


def test_two_threads_can_read_cells_while_garbage_is_collected():
    thresholds = gc.get_threshold()
    gc.set_threshold(700)  # Python's default, which the suite raises
    gc.callbacks.append(lambda *_: time.sleep(0.001))  # as closing an old kernel's sockets gives up the turn
    try:
        with ThreadPoolExecutor() as pool:
            long = pool.submit(names.parse, "x = [[f(1)]]\n" * 300)
            while not long.done():
                assert names.parse("y = 1")
        assert len(long.result()) == 300
    finally:
        gc.callbacks.pop()
        gc.set_threshold(*thresholds)


def use(name, options=""):
    return f"{name} = lab.use('e_{name}', {name}{options})"


def blank(name):
    return f"def {name}(x):\n    raise NotImplementedError"


REBOUND = {
    "kept": [needing("kept", 2), "kept.factor = 2", check("kept"), use("kept")],
    "builds": [needing("builds", "kept.factor"), check("builds")],
    "held": [needing("held", "kept.factor"), check("held")],
    "skipped": [blank("skipped"), check("skipped"), use("skipped"), check("skipped")],
    "leans": ["def leans(x):\n    return skipped(x)", check("leans")],
    "mistaken": [needing("mistaken", 3), use("mistaken", ", borrow=True"), check("mistaken")],
    "unchecked": [blank("unchecked"), use("unchecked", ", borrow=True")],
    "modest": [needing("modest", 2), use("modest", ", borrow=True")],
    "substitute": [blank("substitute"), check("substitute"), use("substitute", ", stand_in=lambda x: x + x")],
    "nothing": ["nothing = lab.use('e_nothing', None)", check("nothing")],
}


@pytest.mark.slow
def test_the_students_own_answer_is_graded_when_lab_use_takes_its_name():
    results, _ = graded(REBOUND, more_checks={"held_back/more.py": HELD_BACK})
    assert {name: result["verdict"] for name, result in results.items()} == {
        **dict.fromkeys(["kept", "builds", "held", "leans", "modest"], "correct"),
        **dict.fromkeys(["skipped", "unchecked", "substitute", "nothing"], "unanswered"),
        "mistaken": "wrong",
    }


@pytest.mark.parametrize(("later_answer", "skipped"), [("2", {1, 2}), ("first(1)", set())])
def test_a_given_lab_use_cell_runs_only_if_the_students_code_needs_its_part(later_answer, skipped):
    given = ["model = train(statistics.mean)", use("first") + "\nprint(first(model))"]
    sources = [
        "import statistics\n" + needing("first", "statistics.mean([2])"),
        *given,
        needing("second", later_answer),
    ]
    part = SimpleNamespace(
        handout=SimpleNamespace(cells=[SimpleNamespace(source=source) for source in given]),
        tasks=[replace(PART.tasks[0], exercise=f"e_{name}", answer=name) for name in ("first", "second")],
    )
    assert Script(dict(enumerate(sources)), None, part).irrelevant() == skipped
