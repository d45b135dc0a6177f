"""A small notebook is stored for real, then spoilt in each way that verification must catch."""

import copy
import os
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from labkit.session.figures import Claim, Figures, Number
from labkit.support import outputs
from labkit_teach.course import Course, notebooks, stored, testing
from labkit_teach.course.measurements import differences, figures_of
from labkit_teach.course.parts import part_of

CELLS = [
    "import torch, labkit\nfrom labkit import data, models, plots, training\nlab = labkit.start()",
    """from labkit_exercises.shared.corpora import grammar
pairs = [(s.text("de"), s.text("en")) for s in grammar.sentences(300)]
de, en = (data.Words(side) for side in zip(*pairs))
model = models.GRUTranslator(de, en, models.SingleQueryAttention, 24, 24, 24, 24)
translator = training.Translator(model, de, en)
valid = translator.batches(pairs[:40])
recipe = training.Recipe(epochs=3, warmup=1, rate=0.02, muon_rate=0.03)
history = training.train(model, translator.batches(pairs[40:], 32), valid, recipe)
print(len(en))""",
    'lab.figures("Result", {"loss": history.best.score.loss}, "per token", ceiling=2.4)\n'
    'lab.claim("It learns", history.losses[-1] < 0.8 * history.losses[0])',
    'plots.curves(history, "Curves")',
]
DEAF = "\nmodels.GRUTranslator.decode = lambda m, t, s, f=models.GRUTranslator.decode: f(m, 0 * t, {k: 0 * v for k, v in s.items()})"  # noqa: E501


def table(notebook):
    return notebook.cells[2].outputs[0]


def shift(notebook, by):
    figures = figures_of(table(notebook))
    moved = [replace(number, value=number.value + by) for number in figures.numbers]
    table(notebook).data = replace(figures, numbers=moved)._repr_mimebundle_()


@pytest.fixture(scope="module")
def worked(tmp_path_factory):
    path = tmp_path_factory.mktemp("stored") / "worked.ipynb"
    notebook = new_notebook(cells=list(map(new_code_cell, CELLS)))
    notebook.metadata.kernelspec = {"name": "someone-elses", "display_name": "Private"}
    notebooks.write(notebook, path)
    for seed in range(3):
        stored.store(path, seed)
    return notebooks.read(path)


@pytest.mark.slow
def test_nbval_passes_a_true_notebook_and_fails_each_false_one(worked, tmp_path):
    copies = {name: copy.deepcopy(worked) for name in ("true", "drifted", "bug", "unexecuted", "dead")}
    shift(copies["true"], 0.001)
    shift(copies["drifted"], -1.5)
    copies["drifted"].cells[1].outputs[-1].text = "12\n"
    copies["drifted"].cells[3].source = f"unshown = {CELLS[3]}"
    copies["drifted"].cells[2].source = CELLS[2].replace("0.8 *", "0.01 *")
    copies["bug"].cells[0].source += DEAF
    copies["unexecuted"].cells = [new_code_cell("1")]
    copies["dead"].cells = [new_code_cell("import os; os._exit(1)", execution_count=1)]
    for name, notebook in copies.items():
        notebooks.write(notebook, tmp_path / f"{name}.ipynb")
    report = tmp_path / "report.xml"
    options = [f"--junitxml={report}", f"--rootdir={tmp_path}"]
    assert testing.run_pytest(sorted(tmp_path.glob("*.ipynb")), "lab", options) == 1
    cases = list(ElementTree.parse(report).iter("testcase"))
    failures = {
        (c.get("classname").split(".")[0], c.get("name")): f.text for c in cases for f in c.iter("failure")
    }
    expected = {
        ("drifted", "Cell 2"): "12",
        ("drifted", "Cell 3"): "drifted",
        ("drifted", "Cell 4"): "Missing output",
        ("bug", "Cell 3"): "above its ceiling",
        ("unexecuted", "stored outputs"): "not executed",
        ("dead", "Cell 1"): "kernel died",
    }
    assert failures.keys() == expected.keys() and len(cases) == 19
    assert all(words in failures[place] for place, words in expected.items())
    assert "'It learns' is false" in failures["drifted", "Cell 3"]


@pytest.mark.parametrize(
    "spoil, fault",
    [
        (lambda nb: table(nb).data.update({"text/plain": "loss 0.1"}), "does not show the numbers"),
        (lambda nb: table(nb).data[outputs.MIME]["numbers"][0].update(ceiling=None), "neither a floor"),
        (lambda nb: nb.metadata.labkit.seeds.pop("2"), "3 seeds"),
        (lambda nb: nb.metadata.labkit.claims.pop("2"), "not been tried with 3 seeds"),
        (lambda nb: nb.metadata.labkit.claims["1"].update({"It learns": False}), "does not hold"),
        (lambda nb: nb.cells[1].update(execution_count=9), "top to bottom"),
        (lambda nb: nb.cells[1].metadata.update(tags=["nbval-ignore-output"]), "nbval marker"),
        (lambda nb: nb.cells[1].update(source="# NBVAL_SKIP"), "nbval marker"),
        (lambda nb: nb.cells[1].outputs.append(new_output("stream", name="stderr")), "warning"),
    ],
)
@pytest.mark.slow
def test_a_stored_notebook_cannot_dodge_the_comparison(worked, spoil, fault):
    notebook = copy.deepcopy(worked)
    assert list(stored.faults(notebook)) == []
    spoil(notebook)
    assert fault in " ".join(stored.faults(notebook))


@pytest.mark.parametrize(
    "fresh, problem",
    [
        ([Number("", "BLEU", 39.9, 30)], ""),
        ([Number("", "BLEU", 40.1, 30)], "drifted"),
        ([Number("", "BLEU", None, 30)], "not a number"),
        ([Number("", "BLEU", 37, 3)], "other limits"),
        ([], "did not report"),
    ],
)
def test_the_tolerance_is_six_deviations_over_seeds(fresh, problem):
    was = Figures("Test", "", [Number("", "BLEU", 37, 30)], [], True)
    found = " ".join(differences(was, replace(was, numbers=fresh), {"Test / BLEU": [36.5, 37, 37.5]}))
    assert problem in found and bool(problem) == bool(found)


@pytest.mark.parametrize(
    "number, values, weakness",
    [
        (Number("", "x", 10, 1), [10, 10.3, 9.7], ""),
        (Number("", "x", 10, 1), [10, 11, 9], "over 25%"),
        (Number("", "x", 10, 1, within=3), [10, 10, 10], "over 25%"),
        (Number("", "x", 10, 9.8), [10, 10.3, 9.7], "outside its limits"),
        (Number("", "x", 0.1, -5, band=1), [0.1, -0.1, 0.2], ""),
        (Number("", "x", 0.1, -5, band=1), [0.1, -0.4, 0.2], "half of its band"),
    ],
)
def test_a_tolerance_that_cannot_fail_or_cannot_pass_is_a_weakness(number, values, weakness):
    shown = [Figures("T", "", [number], [], True), *(Claim(words, True, [], True) for words in "ab")]
    cell = new_code_cell(outputs=[new_output("display_data", each._repr_mimebundle_()) for each in shown])
    seeds = {str(seed): {"T / x": value} for seed, value in enumerate(values)}
    notebook = new_notebook(cells=[cell], metadata={"labkit": {"seeds": seeds}})
    found = " ".join(stored.weaknesses(notebook))
    assert weakness in found and bool(weakness) == bool(found)
    notebook.cells[0].outputs.pop()
    assert "fewer than 2 claims" in " ".join(stored.weaknesses(notebook))


@pytest.mark.parametrize("path", Course.built_in().find(), ids=part_of)
def test_committed_notebooks_are_executed_and_measured(path):
    assert list(stored.faults(notebooks.read(path))) == []


def test_importing_labkit_loads_nothing_heavy():
    code = "import sys, labkit; print(sorted({'torch', 'matplotlib', 'torchtext'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], env=os.environ).strip() == b"[]"
