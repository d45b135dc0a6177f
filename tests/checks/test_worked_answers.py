"""Each worked notebook's answer, spoilt by one edit, must be told the right tag; rewritten, it must pass."""
# ruff: noqa: E501

import math

import pytest
import torch
from torch import nn

import labkit
from labkit import checks, models
from labkit.course import notebooks


def worked_answers():
    found = {}
    for path in notebooks.find():
        cells = notebooks.read(path).cells
        for answer, check in zip(cells, cells[1:], strict=False):
            if facts := check.metadata.get("labkit"):
                found[facts.exercise] = (facts.answer, answer.source)
    return found


WORKED = worked_answers()

# exercise, text in the worked answer, its replacement, the tag (None: still correct)
EDITS = [
    ("encoder-size", "5 * H * K, 4 * H * (D + H) * K", "K * (4 * H + H), 4.0 * K * (H * D + H**2)", None),
    ("encoder-size", " * K", "", "not_unrolled"),
    ("encoder-size", "5 *", "4 *", "activation_missed"),
    ("encoder-size", "4 * H", "H", "gates_missed"),
    ("encoder-size", "(D + H)", "(D + H + 1)", "biases_counted"),
    ("encoder-size", "(D + H)", "D", "wrong_values"),
    ("encoder-size", "return 5 * H * K,", "return", "wrong_return"),
    (
        "attention-decoder-size",
        "return K * units, K * connections",
        "return [units * K, connections * K]",
        None,
    ),
    ("attention-decoder-size", "K * units, K * connections", "K * connections, K * units", "results_swapped"),
    ("attention-decoder-size", "K * units, K * connections", "units, connections", "not_unrolled"),
    ("attention-decoder-size", "= K * (", "= (", "one_key"),
    ("attention-decoder-size", "5 * H", "4 * H", "activation_missed"),
    ("attention-decoder-size", "(2 * H + H)", "(H + H)", "context_missed"),
    ("attention-decoder-size", " + H * H + H * V", "", "output_missed"),
    (
        "last-token-head",
        "states[torch.arange(len(states)), last]",
        "torch.stack([s[m][-1] for s, m in zip(states, mask)])",
        None,
    ),
    (
        "last-token-head",
        "self.score(states[torch.arange(len(states)), last])",
        "self.score(states)[range(len(last)), last]",
        None,
    ),
    ("last-token-head", "[torch.arange(len(states)), last]", "[:, -1]", "reads_padding"),
    ("last-token-head", "[torch.arange(len(states)), last]", "[:, 0]", "first_token"),
    ("last-token-head", "[torch.arange(len(states)), last]", "[:, last]", "wrong_shape"),
    (
        "last-token-head",
        "states[torch.arange(len(states)), last]",
        "(states * mask[..., None]).sum(1)",
        "pools_tokens",
    ),
    ("last-token-head", "- 1", "- 2", "wrong_position"),
    ("last-token-head", "last])", "last]).softmax(1)", "softmax_before_ce"),
    ("last-token-head", "last])", "last]).squeeze()", "bare_squeeze"),
]


def judge(exercise, old="", new="", seed=0):
    name, source = WORKED[exercise]
    assert old in source
    names = {"torch": torch, "nn": nn, "math": math, "models": models, "labkit": labkit}
    exec(source.replace(old, new), names)
    return labkit.check(exercise, names[name], seed=seed)


@pytest.mark.parametrize("exercise", WORKED)
def test_the_worked_answer_passes_and_labkits_own_is_only_borrowed(exercise):
    assert {str(judge(exercise, seed=seed)) for seed in range(4)} == {f"✓ {exercise}: correct."}
    assert labkit.check(exercise, checks.exercise(exercise).reference).mistakes == ("finished_part",)


@pytest.mark.parametrize("exercise, old, new, tag", EDITS, ids=[f"{edit[0]}-{edit[3]}" for edit in EDITS])
def test_an_edited_answer(exercise, old, new, tag):
    for seed in (0, 1):
        report = judge(exercise, old, new, seed)
        assert report.passed if tag is None else tag in report.mistakes, str(report)
