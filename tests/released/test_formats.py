"""What users stored with a release opens whole."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch

import labkit
from labkit.training.storage.descriptions import PARTS
from labkit_teach import cli
from labkit_teach.bench import runner
from labkit_teach.course import notebooks, stored
from tests.released import samples
from tests.sandbox import labkit_grade

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_saved_models_give_what_they_gave(release):
    parts = ("lstm-cell", "additive-attention", "scaled-dot-attention", "causal-attention")
    yours = {part.__name__: part for part in map(samples.reference, parts)}
    for name, expected in json.loads((release / "models" / "expected.json").read_bytes()).items():
        found = samples.behaviour(labkit.load(release / "models" / name, **yours))
        assert found == expected | {"loss": pytest.approx(expected["loss"], rel=1e-4)}, name


def test_a_checkpoint_is_neither_misread_nor_deleted(release):
    (path,) = (release / "checkpoints").iterdir()
    before, (fresh, _) = path.read_bytes(), samples.toy_run()
    model, history = samples.toy_run(checkpoints=path.parent)
    assert torch.equal(model.weight, fresh.weight) and history.ending == "finished"
    assert path.read_bytes() == before


def test_a_sweep_opens_with_its_trials(release):
    path = release / "sweep.json"
    before = json.loads(path.read_bytes())["trials"]
    trials = samples.toy_sweep(path, 3).trials
    assert len(trials) == 3 and [trial.setting for trial in trials[:2]] == [old["setting"] for old in before]
    assert [trial.losses for trial in trials[:2]] == [
        pytest.approx(old["losses"], rel=1e-4) for old in before
    ]


@pytest.mark.slow
def test_results_survive_another_benchmark(release, monkeypatch):
    monkeypatch.setattr(runner, "_run", runner._measure)  # in this process
    before = json.loads((release / "results.json").read_bytes())
    assert cli.main(["bench", "lab1", "--out", str(release)]) == 0
    after = json.loads((release / "results.json").read_bytes())
    assert after.pop("lab1") and after == before


def test_a_worked_notebook_keeps_its_declared_outputs(release):
    assert list(stored.faults(notebooks.read(release / "class" / "worked.ipynb"))) == []


@pytest.mark.slow
def test_notebooks_earn_the_same_marks_and_the_sheets_keep_their_cells(release):
    grades, written = rows(release / "grades.csv"), rows(release / "written.csv")
    marked = next(row for row in written if row["student"] == "worked")
    marked["mark"] = "1"
    with (release / "written.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([marked.keys(), *(row.values() for row in written)])
    assert labkit_grade(release / "class", "--out", release) == 0
    for old in grades:
        (new,) = (row for row in rows(release / "grades.csv") if row["student"] == old["student"])
        same = ("part", "points", "max_points", "status", "max_written", "max_total")
        assert old.keys() <= new.keys() and [new[name] for name in same] == [old[name] for name in same]
        assert new["written_points"] == ("1" if old["student"] == "worked" else "0")


@pytest.mark.parametrize(
    ("name", "expected"), [("classifier", 0.23605), ("borrowed-attention", 5.06314), ("lexical", 20.40158)]
)
def test_models_that_name_moved_classes_load_without_help(name, expected):
    model = labkit.load(Path(__file__).parent / "0.3.0" / "networks" / name).cpu()
    ids = torch.tensor([[4, 5, 6]])
    output = model(ids, ids)[0] if name == "lexical" else model(ids, ids > 0)
    assert output.square().sum().item() == pytest.approx(expected, rel=1e-4)


def test_every_part_that_a_released_file_can_name_is_still_known():
    released = """BiLSTM, Classifier, Committee, DecoderLayer, Embedding, EncoderLayer, FeedForward, GRUTranslator,
    LSTMCell, LSTMTranslator, LanguageModel, LexicalTransformer, MultiHeadAttention, Pretrained, SingleQueryAttention,
    Stack, StockTransformer, TaggingNetwork, TiedEmbedding, Transformer, causal_mask, hub_tokens, list, lowercased,
    one_head_transformer, rotate, sinusoids, spelling, split, tokenise, tokenise 2, tokens_and_gaps, treebank_tokens,
    treebank_tokens 2, word_tokens"""
    assert {name.strip() for name in released.split(",")} <= PARTS.keys()
