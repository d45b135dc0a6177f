"""Faults of other courses that only show on someone else's machine."""

import ast
import asyncio
import multiprocessing
import os
import re
import socket
import sys
from functools import cache
from types import SimpleNamespace

import pytest
import torch
from nbformat.v4 import new_code_cell, new_notebook

from labkit import data, models, settings, training
from labkit_teach.course import Course, notebooks, runner

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def sources():
    for package in settings.PACKAGES:
        yield from ((path.name, path.read_text(encoding="utf-8")) for path in package.rglob("*.py"))
    for path in Course.built_in().find():
        yield (
            path.name,
            "\n".join(cell.source for cell in notebooks.read(path).cells if cell.cell_type == "code"),
        )


@cache
def calls():
    return [
        (name, node)
        for name, text in sources()
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call)
    ]


def test_every_text_file_is_opened_with_an_encoding():
    opening = [
        (name, ast.unparse(call))
        for name, call in calls()
        if re.search(r"(^|\.)(open|read_text|write_text)$", ast.unparse(call.func))
        and not re.match(
            r"(?!Path)(context\.)?_?[A-Z]\w*\(.*\)\.open\(\)$", ast.unparse(call)
        )  # a session, not a file
    ]
    # Labkit's own, and those that give bytes.
    ours = (
        "read_text(",
        "write_text(",
        "files.write_text(",
        "archive.open(",
        "Course.open(",
        "cls.open(",
        "Image.open(",
        "os.open(",
        "metadata.distribution(",  # its read_text is always UTF-8
        "distribution.read_text(",
        "lab.open(",
    )
    unstated = [
        each
        for each in opening
        if not each[1].startswith(ours) and not re.search(r"encoding=|'[rwa]\+?b'", each[1])
    ]
    assert len(opening) > 10 and not unstated


def test_nothing_is_unpickled_and_no_device_or_loader_is_hard_coded():
    banned = r"(torch\.load|pickle\.loads?|DataLoader|\.cuda|nltk\.download|spacy\.load)$"
    # Notebooks teach these two, in the forms that run no code from a file and start no worker.
    taught = r"torch\.load\(.*weights_only=True\)|DataLoader\((?!.*num_workers).*\)"
    assert not [
        (name, ast.unparse(call))
        for name, call in calls()
        if re.search(banned, ast.unparse(call.func))
        and not (name.endswith(".ipynb") and re.fullmatch(taught, ast.unparse(call)))
    ]
    assert not [
        (name, text)
        for name, call in calls()
        if re.search(r"(\.to\(|device=)'(cuda|mps)", text := ast.unparse(call))
    ]


@pytest.mark.parametrize("device", DEVICES)
def test_packing_takes_lengths_in_any_order_and_on_any_device(device):
    lstm, x, lengths = (
        torch.nn.LSTM(2, 3, batch_first=True).to(device),
        torch.randn(3, 5, 2, device=device),
        [2, 5, 1],
    )
    expected = lstm(x)[0][range(3), [length - 1 for length in lengths]]
    for given in (lengths, torch.tensor(lengths, device=device)):
        torch.testing.assert_close(lstm(models.pack(x, given))[1][0][0], expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_mask_works_in_half_precision(dtype):
    x = torch.randn(1, 2, 4, 8).to(dtype)
    mixed, weights = models.attend(x, x, x, models.causal_mask(4))
    assert mixed.isfinite().all() and not weights.triu(1).any() and weights.dtype == dtype


def test_tokenising_and_training_need_no_download_and_no_second_process(monkeypatch):
    for owner, name in (
        (socket.socket, "connect"),
        (multiprocessing.process.BaseProcess, "start"),
        (os, "fork"),
    ):
        monkeypatch.setattr(
            owner, name, lambda *_, name=name: pytest.fail(f"{name} was called"), raising=False
        )
    words = data.Vocabulary(["We can't wait."], data.treebank_tokens)
    translator = training.Translator(models.Transformer(words, words, 8, 2), words, words)
    batches = translator.batches([("We wait.", "wait")])
    assert (
        "n't" in words
        and training.train(translator.model, batches, batches, training.Recipe()).ending == "finished"
    )


@pytest.mark.slow
def test_a_notebook_runs_in_this_interpreter_whatever_kernel_it_names():
    private = {"kernelspec": {"name": "my-own-env", "display_name": "Mine"}}
    notebook = new_notebook(cells=[new_code_cell("import sys; print(sys.executable)")], metadata=private)
    assert notebooks.execute(notebook, notebooks.kernel_environment("smoke")) is None
    assert notebook.cells[0].outputs[0].text.strip() == sys.executable


@pytest.mark.parametrize("name", ["gpu", "CPU", "cuda:x", "cuda:99", "meta", "xla", "hpu", "mps:99"])
def test_a_device_that_cannot_be_used_gets_a_sentence(monkeypatch, name):
    monkeypatch.setenv("LABKIT_DEVICE", name)
    with pytest.raises(settings.UsageError, match=f"LABKIT_DEVICE is '{name}'"):
        settings.device()


@pytest.mark.parametrize("name", DEVICES)
def test_a_device_that_is_there_is_used(monkeypatch, name):
    monkeypatch.setenv("LABKIT_DEVICE", name)
    assert settings.device() == torch.device(name)


@pytest.mark.parametrize("too_old", [True, False])
def test_a_gpu_is_tried_once_and_one_that_is_too_old_gives_way_to_the_cpu(monkeypatch, capsys, too_old):
    trials = []

    def ones(size, device):
        trials.append(device.type)
        if too_old:
            raise RuntimeError("CUDA error: no kernel image is available\nFor debugging, consider...")
        return torch.zeros(size)

    monkeypatch.setattr(settings, "_gpu_works", cache(settings._gpu_works.__wrapped__))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", ones)
    assert [settings.device().type for _ in range(2)] == ["cpu" if too_old else "cuda"] * 2
    said = capsys.readouterr().err
    assert trials == ["cuda"] and len(said.splitlines()) == said.count("no kernel image") == too_old


def test_a_notebook_runs_on_the_event_loop_that_pyzmq_supports(monkeypatch):
    loops = []

    async def execute(**_):
        loops.append(type(asyncio.get_running_loop()))

    default = type("Proactor", (asyncio.SelectorEventLoop,), {})
    monkeypatch.setattr(asyncio.events, "new_event_loop", default)
    runner.run(SimpleNamespace(async_execute=execute))
    assert loops == [asyncio.SelectorEventLoop]
