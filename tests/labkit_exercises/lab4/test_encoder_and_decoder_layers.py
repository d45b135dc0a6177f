"""A layer is judged by what its parts do, whatever they are called."""

from torch import nn

import labkit
from labkit import models
from tests.labkit_exercises.answers import assert_judged, cases, off_spec, right, wrong

LAYER = """
from labkit import models

class Heads(nn.Module):
    def __init__(self, d, h):
        super().__init__()
        self.h, self.wide, self.out = h, nn.Linear(d, 3 * d), nn.Linear(d, d)

    def forward(self, x, mask):
        q, k, v = self.wide(x).unflatten(2, (3, self.h, -1)).permute(2, 0, 3, 1, 4)
        mixed, weights = models.attend(q, k, v, mask)
        return self.out(mixed.transpose(1, 2).flatten(2)), weights

class Steady(nn.Module):
    def __init__(self, d):
        super().__init__()
        self.g = nn.Parameter(torch.ones(d))

    def forward(self, x):
        return self.g * F.normalize(x - x.sum(2, True) / x.size(2), dim=2) * x.size(2) ** 0.5

class NormalAttention(nn.Module):
    def __init__(self, d, d_ff):
        super().__init__()
        self.net, self.own = nn.Sequential(nn.Linear(d, d_ff), nn.ReLU(), nn.Linear(d_ff, d)), Steady(d)

    def forward(self, x):
        return self.net(x)

class Answer(nn.Module):
    def __init__(self, d, h, d_ff, dropout):
        super().__init__()
        self.a, self.f, self.m, self.n = Heads(d, h), NormalAttention(d, d_ff), Steady(d), Steady(d)

    def forward(self, x, mask):
        y, weights = self.a(x, mask)
        x = self.m(x + y)
        return self.n(x + self.f(x)), weights
"""
IDLE = "unused_parameters no_dropout"
PRE = (
    ("a(x, mask)", "a(self.m(x), mask)"),
    ("self.m(x + y)", "x + y"),
    ("self.n(x + self.f(x))", "x + self.f(self.n(x))"),
)
ADDS = ("return self.net(x)", "return x + self.net(x)")
ADDS_AND_NORMALISES = ("return self.net(x)", "return self.own(x + self.net(x))")
HEADS_ADD = ("return self.out(", "return x + self.out(")

ANSWERS = {
    "post-norm": right(LAYER, warnings=IDLE),
    "pre-norm": right(LAYER, *PRE, warnings=IDLE),
    "one norm of x, three times": right(
        LAYER, *PRE, ("a(self.m(x),", "a(self.m(x) - self.m(x) + self.m(x),"), warnings=IDLE
    ),
    "sum and norm inside": right(
        LAYER, ADDS_AND_NORMALISES, ("self.n(x + self.f(x))", "self.f(x)"), warnings=IDLE
    ),
    "sums inside": right(LAYER, ADDS, HEADS_ADD, ("x + y", "y"), ("x + self.f", "self.f"), warnings=IDLE),
    "no path": wrong("residual_path", LAYER, ("x + y", "y"), ("x + self.f", "self.f")),
    "no path round attention": wrong("residual_path", LAYER, ("x + y", "y")),
    "no path, norms inline": wrong("residual_path", LAYER, ("self.m(x + y)", "F.layer_norm(y, y.shape[2:])")),
    "the normalised x is added": wrong("residual_path", LAYER, *PRE, ("x = x + y", "x = self.m(x) + y")),
    "sum and norm twice": wrong("double_residual", LAYER, ADDS_AND_NORMALISES),
    "sum and norm twice, pre-norm": wrong("double_residual", LAYER, *PRE, ADDS_AND_NORMALISES),
    "sum twice": wrong("double_residual", LAYER, *PRE, ADDS),
    "attention's sum twice": wrong("double_residual", LAYER, HEADS_ADD),
    "one norm": wrong("norm_shared", LAYER, ("return self.n(", "return self.m(")),
    "no norm": wrong("no_norm", LAYER, ("self.m(", "("), ("self.n(", "(")),
}


@cases(ANSWERS)
def test_encoder_layer(case):
    assert_judged("encoder-layer", case)


def test_a_layer_whose_attention_holds_its_own_norm_and_sum_is_accepted():
    class ResidualAttention(nn.Module):
        def __init__(self, d_model, n_heads):
            super().__init__()
            self.inner, self.norm = nn.ModuleList([nn.Linear(d_model, d_model)]), nn.LayerNorm(d_model)
            self.n_heads = n_heads

        def forward(self, x, mask):
            heads = self.inner[0](x).unflatten(2, (self.n_heads, -1)).transpose(1, 2)
            mixed, weights = models.attend(heads, heads, heads, mask)
            return self.norm(x + mixed.transpose(1, 2).flatten(2)), weights

    class Layer(nn.Module):
        def __init__(self, d_model, n_heads, d_ff, dropout):
            super().__init__()
            self.first, self.second = ResidualAttention(d_model, n_heads), models.FeedForward(d_model, d_ff)
            self.norm = nn.LayerNorm(d_model)

        def forward(self, x, mask):
            x, weights = self.first(x, mask)
            return self.norm(x + self.second(x)), weights

    assert labkit.check("encoder-layer", Layer).passed


DECODER = """
from labkit import models

class Answer(nn.Module):
    def __init__(self, d, h, d_ff, dropout):
        super().__init__()
        self.own, self.cross = models.MultiHeadAttention(d, h), models.MultiHeadAttention(d, h)
        self.mlp, self.drop = models.FeedForward(d, d_ff), nn.Dropout(dropout)
        self.n1, self.n2, self.n3 = (nn.LayerNorm(d) for _ in range(3))

    def forward(self, x, memory, self_mask, memory_mask):
        n = self.n1(x)
        y, first = self.own(n, n, n, self_mask)
        x = x + self.drop(y)
        y, second = self.cross(self.n2(x), memory, memory, memory_mask)
        x = x + self.drop(y)
        return x + self.drop(self.mlp(self.n3(x))), first, second
"""
NO_LAST_DROPOUT = ("self.drop(self.mlp", "(self.mlp")


@cases(
    {
        "plain": right(DECODER),
        "one norm inline": right(
            DECODER,
            (
                "        self.n1, self.n2, self.n3 = (",
                "        self.g = nn.Parameter(torch.ones(d))\n        self.n2, self.n3 = (",
            ),
            ("range(3)", "range(2)"),
            ("self.n1(x)", "F.layer_norm(x, self.g.shape, self.g)"),
        ),
        "no dropout": right(DECODER, ("self.drop(", "("), warnings="no_dropout"),
        "one dropout missing": right(DECODER, NO_LAST_DROPOUT, warnings="no_dropout"),
        "one dropout on the weights instead": right(
            DECODER, NO_LAST_DROPOUT, (", first, second", ", self.drop(first), second"), warnings="no_dropout"
        ),
        "functional dropout": right(
            DECODER, ("self.drop(y)", "torch.dropout(y, self.drop.p, self.training)")
        ),
        "dropout by hand": right(DECODER, ("nn.Dropout", "models.layers.Dropout")),
        "fixed dropout": off_spec("argument_ignored", DECODER, ("Dropout(dropout)", "Dropout(0.1)")),
        "dropout on the stream": off_spec(
            "dropout_on_stream", DECODER, ("x + self.drop(y)", "self.drop(x + y)")
        ),
        "raw keys and values": wrong("norm_unused", DECODER, ("n, n, n", "n, x, x")),
        "raw x into the network": wrong("norm_unused", DECODER, ("self.n3(x)", "x")),
        "stale queries": wrong("norm_unused", DECODER, ("self.n2(x)", "n")),
        "a norm's result dropped": wrong("norm_unused", DECODER, ("self.n2(x)", "(self.n2(x), n)[1]")),
        "rotary cross-attention": off_spec(
            "rotary_cross_attention", DECODER, ("(d, h)\n", "(d, h, rotary=True)\n")
        ),
    }
)
def test_decoder_layer(case):
    assert_judged("decoder-layer", case)
