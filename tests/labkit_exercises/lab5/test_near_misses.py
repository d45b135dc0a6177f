"""Mistakes that leave most outputs right: in dropout, devices, one connection or one edge case."""

import pytest

from tests.labkit_exercises.answers import assert_judged, off_spec, right, wrong
from tests.labkit_exercises.lab5.test_modules import BLOCK, INPUTS


def function(arguments, result):
    return f"from labkit import models\ndef Answer({arguments}):\n    return {result}"


def alibi(exponent):
    distances = "(torch.arange(t)[:, None] - torch.arange(t)).abs()"
    return function("n, t", f"torch.stack([-(2.0 ** ({exponent})) * {distances} for h in range(1, n + 1)])")


DECODER = """
import labkit.models

class Answer(nn.Module):
    def __init__(self, vocabulary, body, output, smoothing):
        super().__init__()
        self.body, self.output, self.smoothing = body, output, smoothing

    def run(self, ids):
        return self.body(ids, torch.ones(ids.size(1), ids.size(1)).tril().bool())

    def forward(self, ids):
        return self.output(self.run(ids)[0])

    def maps(self, ids):
        return self.run(ids)[1]

    def loss(self, ids, targets):
        scores = self(ids).flatten(0, 1)
        return labkit.models.cross_entropy(scores, targets.flatten(), self.smoothing * self.training)
"""
LEAKS = function(
    "model, ids",
    "any((model(ids.index_fill(1, ids.new_tensor([t]), 1)) - model(ids))[:, :t].abs().max() > 1e-4"
    " for t in range(1, ids.size(1)))",
)
HEAD = """
class Answer(nn.Module):
    def __init__(self, width, hidden, n):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, n))

    def forward(self, states, mask):
        return self.net((states * mask[..., None]).sum(1) / mask.sum())
"""
ANSWERS = [
    ("decoder-language-model", right(DECODER, warnings="no_device")),
    ("pre-norm-block", right(BLOCK, ("self.drop(", "("), warnings="no_dropout")),
    ("pre-norm-block", right(BLOCK, ("self.drop(y)", "y"), warnings="no_dropout")),
    ("pre-norm-block", right(BLOCK, ("self.drop(self.f", "(self.f"), warnings="no_dropout")),
    ("pre-norm-block", off_spec("dropout_on_stream", BLOCK, ("h = x + y", "h = self.drop(x + y)"))),
    ("token-inputs", off_spec("specials_hidden", INPUTS, ("ids > 3", "ids >= 3"))),
    ("token-inputs", right(INPUTS, ("rand_like(ids.float())", "rand(ids.shape)"), warnings="no_device")),
    ("future-leaks", right(LEAKS)),
    ("future-leaks", wrong("leak_missed", LEAKS, (".abs()", ""))),
    ("future-leaks", wrong("leak_missed", LEAKS, (".abs()", ".neg()"))),
    ("alibi-bias", wrong("integer_division", alibi("-8 * h // n"))),
    ("alibi-bias", wrong("slopes_fixed", alibi("-h"))),
    ("mean-head", wrong("batch_mixed", HEAD)),
]


@pytest.mark.parametrize(("name", "case"), ANSWERS, ids=[name for name, _ in ANSWERS])
def test_a_near_miss(name, case):
    assert_judged(name, case)
