import gc
import multiprocessing
import os
import sys
from dataclasses import replace
from functools import partial

import pytest
import safetensors.torch
import torch

import labkit
from labkit import context, data, models, training
from labkit.training.storage import checkpoints
from labkit_teach.course import notebooks
from tests.labkit.training.storage.cells import run_cell

RECIPE = training.Recipe(steps=9, warmup=2, validate_every=2)
WORDS = data.Words(["a b c d"] * 2)
PAIRS = [("a b", "b a"), ("c", "d d"), ("d a c", "c"), ("b b", "a"), ("a", "a")]
STUDENT = """
import torch
SCALE = 2.0
def helper(x):
    return x * SCALE
class Layer(labkit.models.EncoderLayer):
    def forward(self, x, mask):
        return super().forward(helper(x), mask)
"""


def fit(folder, recipe=RECIPE, pairs=PAIRS, code=STUDENT, seed=0, dropout=0.2, **options):
    names = run_cell(code, labkit=labkit)
    torch.manual_seed(0)
    model = models.Transformer(
        WORDS, WORDS, 24, 2, 1, dropout=dropout, sample=6, encoder_layer=names["Layer"]
    )
    batches = training.Translator(model, WORDS, WORDS).batches(pairs, 2)
    history = training.train(model, batches, batches, recipe, seed=seed, checkpoints=folder, **options)
    return history, (model.state_dict(), history.losses, torch.rand(3))


def assert_identical(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("optimiser, step", [("muon", 2), ("muon", 8), ("adam", 4), ("rmsprop", 6)])
@pytest.mark.slow
def test_a_killed_run_resumes_to_the_weights_and_random_state_of_an_unbroken_one(
    optimiser, step, tmp_path, monkeypatch
):
    recipe, watch = replace(RECIPE, optimiser=optimiser), checkpoints.Checkpoint.after_step

    def save_until_killed(self, done, *more):
        watch(self, done, *more)
        if done == step:
            raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(checkpoints.Checkpoint, "after_step", save_until_killed)
        patch.setattr(checkpoints, "SAVE_EVERY_SECONDS", 0)
        patch.setattr(checkpoints, "BYTES_PER_SECOND", float("inf"))
        fit(tmp_path, recipe)
    history, resumed = fit(tmp_path, recipe)
    assert history.remark == f"resumed at step {step - 2}" and len(history.validations) == 5
    assert_identical(resumed, fit(None, recipe)[1])


@pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="torch cannot be forked")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.slow
def test_a_process_that_dies_in_mid_write_loses_only_that_checkpoint(tmp_path, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # a pool of threads does not survive a fork
    fit(None, replace(RECIPE, steps=1))  # so that torch's lazy imports are done once, not in both processes
    write, calls = safetensors.torch.save_file, []

    def dying(tensors, path, header):
        write(tensors, path, header)
        calls.append(path)
        if len(calls) == 3:
            os.truncate(path, 1000)
            os._exit(9)

    def doomed():
        checkpoints.SAVE_EVERY_SECONDS, checkpoints.BYTES_PER_SECOND = 0, float("inf")
        safetensors.torch.save_file = dying
        fit(tmp_path)

    child = multiprocessing.get_context("fork").Process(target=doomed, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 9
    history, resumed = fit(tmp_path)
    assert history.remark == "resumed at step 2" and len(list(tmp_path.iterdir())) == 1
    assert_identical(resumed, fit(None)[1])


def test_a_finished_run_comes_back_whatever_the_comments(tmp_path):
    first, trained = fit(tmp_path)
    again, restored = fit(tmp_path, code="# my notes\n\n" + STUDENT)
    assert again == first and again.remark == "restored from an earlier run"
    assert_identical(restored, trained)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    fit(folder)
    return folder


@pytest.mark.parametrize(
    "change",
    [
        {"code": STUDENT.replace("helper(x), mask", "x, mask")},
        {"code": STUDENT.replace("x * SCALE", "x / SCALE")},
        {"code": STUDENT.replace("2.0", "3.0")},
        {"pairs": [*PAIRS[:-1], ("a", "b")]},
        {"recipe": replace(RECIPE, rate=0.001)},
        {"dropout": 0.1},
        {"seed": 1},
        {"loss": lambda model, *batch: model.loss(*batch)},
    ],
    ids=["class", "helper", "constant", "data", "recipe", "dropout", "seed", "loss"],
)
def test_any_change_trains_afresh(change, stored):
    before = len(list(stored.iterdir()))
    assert not fit(stored, **change)[0].remark and len(list(stored.iterdir())) == before + 1


def test_a_damaged_checkpoint_is_named_and_replaced(tmp_path):
    _, trained = fit(tmp_path)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    history, again = fit(tmp_path)
    assert (
        path.name in history.remark and "damaged" in history.remark and "restored" in fit(tmp_path)[0].remark
    )
    assert_identical(again, trained)


def test_a_run_that_cannot_be_saved_still_trains_and_says_so(tmp_path):
    (tmp_path / "file").touch()
    opaque = STUDENT.replace("x * SCALE", "x * SCALE if STREAM else x") + "STREAM = (i for i in ())"
    for history, _ in (fit(tmp_path / "file"), fit(tmp_path, code=opaque)):
        assert history.ending == "finished" and "not saved" in history.remark


def test_an_error_without_a_number_shows_its_text(tmp_path, monkeypatch):
    def write(*_):
        raise OSError("the drive has gone")

    monkeypatch.setattr(checkpoints.archive, "write", write)
    assert fit(tmp_path, replace(RECIPE, steps=1))[0].remark.endswith("the drive has gone")


@pytest.mark.parametrize("judged", [False, True])
def test_a_notebook_keeps_its_runs_unless_it_is_being_judged(judged, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in notebooks.kernel_environment("smoke", real_data=judged).items():
        if name.startswith("LABKIT_"):
            monkeypatch.setenv(name, value)
    lab = labkit.start()
    assert bool(lab.checkpoints) != judged
    assert [bool(fit(None)[0].remark) for _ in range(2)] == [False, not judged]
    calls = []
    fit(None, on_validation=calls.append)
    assert len(calls) == 5


def test_the_longest_unused_runs_make_room(tmp_path, monkeypatch):
    held = context.Context(checkpoints=tmp_path).open()
    monkeypatch.setattr(checkpoints, "MAX_FOLDER_BYTES", 1)
    (held.checkpoints / "notes.txt").touch()
    fit(None), fit(None, seed=1)
    assert len(list(tmp_path.iterdir())) == 2 and "restored" in fit(None, seed=1)[0].remark


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gru", "lstm", "stock", "tagger", "language model", "bert", "gpt"])
def test_each_kind_of_model_is_restored(kind, tmp_path):
    def run():
        torch.manual_seed(0)
        if kind == "tagger":
            tagged = [[("Dogs", "NOUN"), ("run", "VERB")]]
            tagger = training.Tagger(tagged, characters=True, width=4, hidden_size=3)
            model, batches = tagger.model, tagger.batches(tagged)
        elif kind == "language model":
            model = models.LanguageModel(models.Stack(WORDS, 4, frequencies=WORDS.frequencies()))
            batches = data.Batches([([4, 5], [5, 6])])
        elif kind in ("bert", "gpt"):
            model = models.Classifier(
                models.Pretrained.untrained(kind, ["a b"]), part("last-token-head")(32, 2)
            )
            batches = data.Batches([([4, 5], [True, True], 1)])
        else:
            model = {
                "gru": lambda: models.GRUTranslator(WORDS, WORDS, width=4, enc_hid_dim=3, dec_hid_dim=5),
                "lstm": lambda: models.LSTMTranslator(
                    WORDS, WORDS, part("lstm-cell"), 4, part("additive-attention")
                ),
                "stock": lambda: models.StockTransformer(WORDS, WORDS, 4, 2, (1, 1)),
            }[kind]()
            batches = training.Translator(model, WORDS, WORDS).batches(PAIRS, 2)
        return training.train(
            model, batches, batches, RECIPE, checkpoints=tmp_path
        ).remark, model.state_dict()

    def part(name):
        return labkit.checks.exercise(name).reference

    (first, trained), (second, restored) = run(), run()
    assert (first, second) == ("", "restored from an earlier run")
    assert_identical(restored, trained)


def test_a_layer_that_names_the_session_is_restored_in_the_next_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = STUDENT.replace("x * SCALE", "x * lab.pick(smoke=1, lab=1, full=1)") + "lab = labkit.start()"
    remarks = [fit(tmp_path, replace(RECIPE, steps=2), code=code)[0].remark for _ in range(2)]
    gc.collect()  # the sessions
    assert remarks == ["", "restored from an earlier run"]
