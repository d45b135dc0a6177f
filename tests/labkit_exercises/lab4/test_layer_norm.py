import pytest

import labkit
from tests.labkit_exercises.answers import assert_judged, cases, define, off_spec, right, wrong

PLAIN = """
class Answer(nn.Module):
    def __init__(self, width, eps=1e-5):
        super().__init__()
        self.g, self.b, self.eps = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width)), eps

    def forward(self, x):
        mean = x.mean(-1, keepdim=True)
        var = x.var(-1, unbiased=False, keepdim=True)
        return self.g * (x - mean) / (var + self.eps).sqrt() + self.b
"""
PACKED = """
class Answer(nn.Module):
    def __init__(self, size, epsilon=1e-5):
        super().__init__()
        self.both, self.tiny = nn.Parameter(torch.stack([torch.ones(size), torch.zeros(size)])), epsilon

    def forward(self, x):
        rows = x.reshape(-1, x.size(-1)).double()
        rows = torch.stack([(r - r.mean()) * (r.var(correction=0) + self.tiny) ** -0.5 for r in rows])
        return (rows.float() * self.both[0] + self.both[1]).view_as(x)
"""
VARIANCE, OUT = (
    "x.var(-1, unbiased=False, keepdim=True)",
    "self.g * (x - mean) / (var + self.eps).sqrt() + self.b",
)
GAIN, BIAS = "nn.Parameter(torch.ones(width))", "nn.Parameter(torch.zeros(width))"
UNBIASED, OUTSIDE = ("unbiased=False, ", ""), ("(var + self.eps).sqrt()", "(var.sqrt() + self.eps)")

ANSWERS = {
    "plain": right(PLAIN),
    "one packed parameter, and a loop": right(PACKED),
    "mean of squares": right(PLAIN, (VARIANCE, "(x * x).mean(-1, keepdim=True) - mean**2")),
    "gain as 1 + g": right(PLAIN, ("torch.ones", "torch.zeros"), ("self.g *", "(1 + self.g) *")),
    "gain as a logarithm": right(PLAIN, ("torch.ones", "torch.zeros"), ("self.g *", "self.g.exp() *")),
    "gain as a column": right(PLAIN, ("ones(width)", "ones(width, 1)"), ("self.g *", "self.g[:, 0] *")),
    "three-axis parameters": right(PLAIN, ("s(width)", "s(1, 1, width)"), warnings="extra_axes"),
    "unbiased": wrong("unbiased_variance", PLAIN, UNBIASED),
    "eps outside": wrong("eps_outside_root", PLAIN, OUTSIDE),
    "std plus eps": wrong("unbiased_variance eps_outside_root", PLAIN, UNBIASED, OUTSIDE),
    "fixed eps": wrong("eps_ignored", PLAIN, ("+ self.eps", "+ 1e-5")),
    "no eps": wrong("no_eps", PLAIN, (" + self.eps", "")),
    "eps after dividing": wrong("no_eps", PLAIN, ("(var + self.eps).sqrt()", "var.sqrt() + self.eps")),
    "another default": off_spec("wrong_default", PLAIN, ("1e-5", "1e-6")),
    "positions": wrong("wrong_axis", PLAIN, ("(-1,", "(1,")),
    "the whole sentence": wrong("wrong_axis", PLAIN, ("(-1,", "((1, 2),")),
    "the mean's axis alone": wrong("wrong_axis", PLAIN, ("mean(-1,", "mean(-2,")),
    "axis 2": wrong("fixed_axes wrong_axis", PLAIN, ("(-1,", "(2,")),
    "batch": wrong("batch_mixed", PLAIN, ("(-1,", "(0,")),
    "everything": wrong("batch_mixed", PLAIN, ("(-1, keepdim=True)", "()"), (VARIANCE, "x.var()")),
    "RMSNorm": wrong("not_centred", PLAIN, (VARIANCE, "(x * x).mean(-1, True)"), ("(x - mean)", "x")),
    "uncentred squares": wrong("wrong_spread", PLAIN, (VARIANCE, "(x * x).mean(-1, True)")),
    "no root": wrong("divided_by_variance", PLAIN, (".sqrt()", "")),
    "no gain": wrong("no_gain", PLAIN, ("self.g * ", "")),
    "no bias": wrong("no_bias", PLAIN, (" + self.b", "")),
    "one number each": wrong("scalar_gain scalar_bias", PLAIN, ("s(width)", "s(1)")),
    "one parameter twice": wrong("gain_is_bias", PLAIN, (f", {BIAS}", ", 0"), ("+ self.b", "+ self.g - 1")),
    "plain tensors": wrong("not_parameters", PLAIN, ("nn.Parameter", "")),
    "zero gain": wrong("wrong_initial_values", PLAIN, ("torch.ones", "torch.zeros")),
    "random gain": wrong("wrong_initial_values", PLAIN, ("torch.ones", "torch.randn")),
    "bias of one": wrong("wrong_initial_values", PLAIN, ("torch.zeros", "torch.ones")),
    "affine first": wrong(
        "affine_before_norm",
        PLAIN,
        (OUT, "(x - mean) / (var + self.eps).sqrt()"),
        ("        mean =", "        x = self.g * x + self.b\n        mean ="),
    ),
    "bias before dividing": wrong(
        "affine_before_norm", PLAIN, (OUT, "(self.g * (x - mean) + self.b) / (var + self.eps).sqrt()")
    ),
    "no keepdim": wrong("no_keepdim", PLAIN, (", keepdim=True", "")),
    "detached mean": wrong("statistics_detached", PLAIN, ("- mean", "- mean.detach()")),
    "detached variance": wrong("statistics_detached", PLAIN, ("(var +", "(var.detach() +")),
    "a squashed output": wrong("wrong_values", PLAIN, (OUT, f"({OUT}).tanh()")),
    "gain through a softplus": right(
        PLAIN, ("ones(width)", "full((width,), math.log(math.e - 1))"), ("self.g *", "F.softplus(self.g) *")
    ),
    "bias inside the gain": off_spec(
        "bias_before_gain", PLAIN, (OUT, "self.g * ((x - mean) / (var + self.eps).sqrt() + self.b)")
    ),
    "bias subtracted": off_spec("affine_misapplied", PLAIN, ("+ self.b", "- self.b")),
    "gain divides": off_spec("affine_misapplied", PLAIN, ("self.g * (x - mean)", "(x - mean) / self.g")),
    "gain twice": off_spec("affine_misapplied", PLAIN, ("self.g *", "self.g * self.g *")),
    "gain's data": wrong("no_gradient", PLAIN, ("self.g *", "self.g.data *")),
    "learnt eps": off_spec("eps_learnt", PLAIN, ("), eps\n", "), nn.Parameter(torch.tensor(eps))\n")),
    "negated": wrong("wrong_scale", PLAIN, ("(x - mean)", "(mean - x)")),
    "n from the batch": wrong("wrong_scale", PLAIN, (VARIANCE, "(x - mean).square().sum(-1, True) / len(x)")),
    "square of the mean": wrong("wrong_spread", PLAIN, (VARIANCE, "(x - mean).mean(-1, True) ** 2")),
    "raw x returned": wrong("not_normalised", PLAIN, (OUT, "self.g * x + self.b")),
    "bracket": wrong(
        "misplaced_bracket", PLAIN, (OUT, "self.g * (x - mean / (var + self.eps).sqrt()) + self.b")
    ),
    "a linear layer": wrong(
        "features_mixed",
        PLAIN,
        (GAIN, "nn.Linear(width, width)"),
        ("self.g * (x - mean)", "self.g(x - mean)"),
    ),
    "batch mean in training": wrong("mode_matters", PLAIN, ("mean(-1,", "mean(0 if self.training else -1,")),
    "dropout": wrong("mode_matters", PLAIN, (OUT, f"F.dropout({OUT}, 0.1, self.training)")),
    "F.layer_norm": off_spec(
        "finished_part", PLAIN, (OUT, "F.layer_norm(x, self.g.shape, self.g, self.b, self.eps)")
    ),
    "nn.LayerNorm": off_spec("finished_part", PLAIN, (GAIN, "nn.LayerNorm(width, eps)"), (OUT, "self.g(x)")),
}


@cases(ANSWERS)
def test_layer_norm(case):
    assert_judged("layer-norm", case)


@pytest.mark.parametrize(
    ("edits", "tags", "seen"),
    [
        ([UNBIASED, OUTSIDE, (BIAS, GAIN)], "unbiased_variance eps_outside_root", "a bias of 1.000"),
        ([UNBIASED, ("torch.ones", "2 * torch.ones")], "unbiased_variance", "a gain of 2.000"),
        ([("(x - mean)", "(mean - x)"), (BIAS, GAIN)], "wrong_scale", "a bias of 1.000"),
        ([(".sqrt()", ""), (BIAS, GAIN)], "divided_by_variance", "a bias of 1.000"),
        ([(f"{GAIN}, {BIAS}", f"{BIAS}, {GAIN}")], "", "a gain of 0.000 and a bias of 1.000"),
    ],
)
def test_a_wrong_formula_is_not_blamed_on_the_initial_values(edits, tags, seen):
    report = labkit.check("layer-norm", define(PLAIN, *edits))
    assert set(report.mistakes) == {"wrong_initial_values", *tags.split()}
    assert f"your output shows {seen}." in str(report)
