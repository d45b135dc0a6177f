import re

import pytest

import labkit
from labkit import data, models, training
from labkit_teach.course import Course, notebooks


def table(path, rows):
    path.write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")
    return path


def test_missing_parts_are_cut_from_training_and_nothing_is_lost(tmp_path):
    pairs = [(f"Satz {i}", f"sentence {i}") for i in range(50)]
    corpus = data.load("multi30k", train=table(tmp_path / "mine.tsv", pairs))
    assert [len(corpus[part]) for part in ("train", "valid", "test")] == [41, 4, 5]
    assert sorted(sum(corpus.parts.values(), [])) == sorted(pairs) and not corpus.leak()


def test_labels_of_any_name_become_numbers():
    corpus = data.load("speeches", train=[("sad", "a"), ("glad", "b")], test=[("sad", "c")])
    assert (corpus.classes, corpus["train"], corpus.test_texts) == (
        ["glad", "sad"],
        [("1", "a"), ("0", "b")],
        {"sad": ["c"]},
    )


@pytest.mark.parametrize(
    "name, train, test",
    [
        ("ted", [("a", "x")], [("a", "y"), ("b", "x")]),
        ("ted", [["a dog", "x"]], [["a dog", "y"], ["b", "x"]]),
        ("arithmetic", [("0", "a")], [("1", "a"), ("0", "b")]),
        ("udpos", [[("a", "X")]], [[("a", "Y")], [("b", "X")]]),
    ],
)
def test_loading_warns_of_test_rows_that_are_in_training(name, train, test, capsys):
    parts = {"train": train, "test": test} | ({} if name == "arithmetic" else {"valid": train})
    with pytest.warns(UserWarning, match="1 of the 2 test rows"):
        data.load(name, **parts)
    lab = labkit.start()
    lab.load(name, **parts)
    assert "1 of the 2 test rows" in capsys.readouterr().out and lab.caveats == ["your own data"]


def test_an_over_long_sentence_meets_a_stated_limit(tmp_path):
    with pytest.raises(labkit.LabkitError, match="mine.tsv, line 2: 1,002 tokens, where the limit is 1,000"):
        data.load("ted", train=table(tmp_path / "mine.tsv", [("a", "b"), ("a " * 1001, "b")]))
    words = data.Words(["a a"])
    translator = training.Translator(models.Transformer(words, words, 8, 2), words, words)
    with pytest.raises(labkit.LabkitError, match="limit is 1,000"):
        translator.translate(["a " * 1001])


def test_a_wrong_part_is_explained():
    with pytest.raises(labkit.LabkitError, match="give train="):
        data.load("ted", training="mine.tsv")


@pytest.mark.slow
def test_one_changed_line_runs_a_lab_on_two_classes_of_your_own(tmp_path, pairs):
    table(
        tmp_path / "Sätze 1.tsv",
        [("label", "text"), *((name, pair[i]) for pair in pairs[:40] for i, name in enumerate(("de", "en")))],
    )
    notebook = notebooks.read(*Course.built_in().find(["5a"]))
    for cell in notebook.cells:
        cell.source = cell.source.replace('lab.load("speeches")', 'lab.load("speeches", train="Sätze 1.tsv")')
    environment = notebooks.kernel_environment("smoke") | {
        "LABKIT_NOTEBOOKS": str(Course.built_in().notebooks)
    }
    assert notebooks.execute(notebook, environment, tmp_path) is None
    assert re.search(r"Accuracy \(%\) \[[^]]*your own data", str(notebook))
