"""An instructor's module, checked with `built_with` against answers whose layers are laid out differently."""

import json
from functools import cache

import pytest
import torch
from torch import nn

from labkit.checks import Cases, Exercise, Mistake, check, recorded
from labkit_teach.course import check_recording, grader_checks
from tests.labkit_exercises.answers import define

GRU = """
class Answer(nn.Module):
    def __init__(self, I, H):
        super().__init__()
        self.xz, self.xr, self.xn = (nn.Linear(I, H) for _ in range(3))
        self.hz, self.hr, self.hn = (nn.Linear(H, H) for _ in range(3))

    def forward(self, x, h):
        z = torch.sigmoid(self.xz(x) + self.hz(h))
        r = torch.sigmoid(self.xr(x) + self.hr(h))
        n = torch.tanh(self.xn(x) + self.hn(r * h))
        return (1 - z) * n + z * h
"""
FUSED_GRU = """
class Answer(nn.Module):
    def __init__(self, I, H):
        super().__init__()
        self.candidate = nn.Linear(H + I, H)
        self.gates = nn.Linear(I + H, 2 * H)

    def forward(self, x, h):
        r, z = self.gates(torch.cat([x, h], -1)).sigmoid().chunk(2, -1)
        n = self.candidate(torch.cat([r * h, x], -1)).tanh()
        return n + z * (h - n)
"""
RAW_GRU = """
class Answer(nn.Module):
    def __init__(self, I, H):
        super().__init__()
        self.b = nn.Parameter(torch.zeros(3, H))
        self.U = nn.Parameter(torch.randn(3, H, H))
        self.W = nn.Parameter(torch.randn(I, H, 3))

    def forward(self, x, h):
        a = torch.einsum("bi,ihg->gbh", x, self.W) + self.b[:, None]
        z, r = (torch.sigmoid(a[g] + h @ self.U[g]) for g in (2, 0))
        return (1 - z) * torch.tanh(a[1] + (r * h) @ self.U[1]) + z * h
"""
NORM = """
class Answer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5) * self.gain
"""
BLOCK = """
class Answer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 7), nn.ReLU(), nn.Linear(7, width))

    def forward(self, x):
        q, k, v = (each.unflatten(-1, (2, -1)).transpose(1, 2) for each in self.qkv(self.norm(x)).chunk(3, -1))
        mixed = (q @ k.mT / q.size(-1) ** 0.5).softmax(-1) @ v
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)
"""
# With equal weights, the norm's bias and the last layer's weight have the same gradient, though not the same role.
HEAD = """
class Answer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(width, 5), nn.LayerNorm(5), nn.Linear(5, 1)

    def forward(self, x):
        return self.last(self.norm(self.first(x)).relu())
"""
REFERENCES = {
    "head": (HEAD, (4,), [[(3, 4)]]),
    "gru": (GRU, (3, 5), [[(1, 3), (1, 5)], [(4, 3), (4, 5)]]),
    "fused gru": (FUSED_GRU, (3, 5), [[(2, 3), (2, 5)]]),
    "wide gru": (GRU, (48, 64), [[(4, 48), (4, 64)]]),
    "norm": (NORM, (6,), [[(2, 6)], [(2, 3, 6)]]),
    "block": (BLOCK, (6,), [[(2, 4, 6)]]),
}
SHARED_GATE = ("self.xr(x) + self.hr(h)", "self.xz(x) + self.hz(h)")


def exercise_for(name, mistakes=()):
    source, built_with, shapes = REFERENCES[name]
    generator = torch.Generator().manual_seed(0)
    cases = [tuple(torch.randn(shape, generator=generator) for shape in case) for case in shapes]
    return Exercise(name, "class", define(source), Cases(cases, mistakes, built_with=built_with))


def as_handed_out(task):
    return recorded.loads(check_recording.dumps(task, task.probe).encode(), "a.json")


@cache
def handed_out(name):
    return as_handed_out(exercise_for(name))


@pytest.mark.parametrize(
    "name, source, edits",
    [
        ("gru", FUSED_GRU, []),
        ("gru", RAW_GRU, []),
        ("gru", GRU, [("nn.Linear(H, H)", "nn.Linear(H, H, bias=False)")]),
        (
            "gru",
            FUSED_GRU,
            [("        self.gates", "        self.spare = nn.Linear(2, 2)\n        self.gates")],
        ),
        ("gru", FUSED_GRU, [("        self.gates", "        torch.manual_seed(1)\n        self.gates")]),
        ("fused gru", GRU, []),
        (
            "head",
            HEAD,
            [
                ("self.first, self.norm, self.last = ", "self.last, self.norm, self.first = "),
                (
                    "nn.Linear(width, 5), nn.LayerNorm(5), nn.Linear(5, 1)",
                    "nn.Linear(5, 1), nn.LayerNorm(5), nn.Linear(width, 5)",
                ),
            ],
        ),
        ("wide gru", RAW_GRU, []),
        ("norm", NORM, [("ones(width)", "ones(1, width)"), ("* self.gain", "* self.gain[0].flip(0)")]),
        ("norm", NORM, [("ones(width)", "zeros(width)"), ("* self.gain", "* (1 + self.gain)")]),
        ("block", BLOCK, [("q, k, v =", "v, q, k ="), ("(2, -1))", "(-1, 2)).mT")]),
    ],
)
def test_a_right_module_is_accepted_however_it_is_laid_out(name, source, edits):
    assert str(check(handed_out(name), define(source, *edits))) == f"✓ {name}: correct."


@pytest.mark.parametrize(
    "name, source, edits, tag",
    [
        ("gru", GRU, [SHARED_GATE], "too_few_parameters"),
        ("wide gru", GRU, [SHARED_GATE], "too_few_parameters"),
        ("gru", GRU, [("self.hr(h)", "self.hz(h)")], "too_few_parameters"),
        ("gru", GRU, [("self.hn(r * h)", "r * h @ self.hn.weight.data")], "too_few_parameters"),
        ("gru", GRU, [("        z = ", "        h = h.detach()\n        z = ")], "no_gradient"),
        ("gru", FUSED_GRU, [("r * h", "r * h.detach()")], "no_gradient"),
        ("gru", FUSED_GRU, [("r * h", "z * h"), ("z * (h - n)", "z * h - r * n")], "wrong_values"),
        ("gru", RAW_GRU, [("(r * h) @ self.U[1]", "r * (h @ self.U[1])")], "wrong_values"),
        (
            "gru",
            FUSED_GRU,
            [("return n + z * (h - n)", "return (n + z * (h - n)) * math.nan")],
            "not_finite",
        ),
        ("gru", FUSED_GRU, [("return n + z * (h - n)", "return n[0]")], "wrong_shape"),
        ("norm", NORM, [("ones(width)", "zeros(width)")], "wrong_initial_values"),
        ("norm", NORM, [("ones(width)", "randn(width)")], "wrong_initial_values"),
        ("norm", NORM, [("ones(width)", "ones(1)")], "too_few_parameters"),
        ("norm", NORM, [("nn.Parameter(torch.ones(width))", "torch.ones(width)")], "too_few_parameters"),
        ("norm", NORM, [("x.pow(2)", "x.detach().pow(2)")], "no_gradient"),
        ("norm", NORM, [("x.pow(2)", "(x * self.gain).pow(2)")], "wrong_values"),
        (
            "block",
            BLOCK,
            [("        self.qkv =", "        self.norm.weight.data *= 2\n        self.qkv =")],
            "wrong_initial_values",
        ),
        ("block", BLOCK, [(" / q.size(-1) ** 0.5", "")], "wrong_values"),
    ],
)
def test_a_wrong_module_is_rejected(name, source, edits, tag):
    report = check(handed_out(name), define(source, *edits))
    assert (report.verdict, report.mistakes) == ("wrong", (tag,))


@pytest.mark.parametrize(
    "name, source, edits",
    [
        ("gru", FUSED_GRU, [("nn.Linear(H + I, H)", "nn.Sequential(nn.Linear(H + I, H), nn.Linear(H, H))")]),
        ("gru", RAW_GRU, [("randn(3", "zeros(3"), ("randn(I", "zeros(I")]),
        ("norm", NORM, [("ones(width)", "zeros(width)"), ("* self.gain", "* self.gain.exp()")]),
    ],
)
def test_a_person_decides_what_the_check_cannot(name, source, edits):
    report = check(handed_out(name), define(source, *edits))
    assert (report.passed, report.mistakes, grader_checks.share(report)) == (False, ("undecided",), 0)


def test_a_known_mistake_is_named_in_any_layout_with_or_without_the_reference():
    task = exercise_for("gru", [Mistake("one_gate", define(GRU, SHARED_GATE), "There are two gates.")])
    answer = define(FUSED_GRU, ("r * h", "z * h"))
    assert check(task, answer).mistakes == check(as_handed_out(task), answer).mistakes == ("one_gate",)
    assert check(task, define(RAW_GRU)).passed


def test_inputs_that_saturate_the_gates_do_not_fail_a_right_module():
    cases = [(torch.ones(1, 2), torch.zeros(1, 3)), (10 * torch.randn(2, 2), torch.randn(2, 3))]
    assert check(
        Exercise("gru", "class", define(GRU), Cases(cases, built_with=(2, 3))), define(FUSED_GRU)
    ).passed


def test_cases_that_leave_a_matrix_untested_are_not_handed_out():
    probe = Cases([(torch.randn(2, 3), torch.zeros(2, 5))], built_with=(3, 5))
    with pytest.raises(ValueError, match=r"weight affects no case"):
        as_handed_out(Exercise("gru", "class", define(GRU), probe))


def test_a_module_check_that_was_handed_out_in_format_1_still_runs():
    def tensor(*items):
        return {
            "kind": "tensor",
            "dtype": "float32",
            "shape": [len(items)],
            "gradient": False,
            "items": items,
        }

    facts = {
        "labkit_check": 1,
        "name": "layer",
        "signature": "class",
        "forbidden": [],
        "tolerance": 2e-4,
        "built_with": {"kind": "tuple", "items": [2, 1]},
        "cases": [{"kind": "tuple", "items": [tensor(1.0, 2.0)]}],
        "right": [tensor(0.4)],
        "mistakes": [[["wrong", "no_bias", "Add the bias."], [tensor(0.3)]]],
    }
    task = recorded.loads(json.dumps(facts).encode(), "layer.json")
    assert check(task, nn.Linear).passed
    assert check(task, lambda *sizes: nn.Linear(*sizes, bias=False)).mistakes == ("no_bias",)
