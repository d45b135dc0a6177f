"""The exercise `layer-norm`. The check finds the answer's formula, and then names each way in which it is wrong."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from labkit.checks import Exercise, Trial, close, difference
from labkit_exercises.shared import norms
from labkit_exercises.shared.batches import require_repeatable
from labkit_exercises.shared.feedback import Feedback, first
from labkit_exercises.shared.norms import AXIS, EPS, LARGE_EPS, SHAPE, TOLERANCE, WIDTH, Norm, fit, fits

LAST = (-1,)
OTHER_AXES = ((0,), (1,), (0, 1), (1, 2), (0, 2), (0, 1, 2))
FEEDBACK = Feedback(
    batch_mixed=f"Your mean or variance is taken across the sentences of the batch. {AXIS}",
    wrong_axis=f"Your mean or variance is taken across the positions. {AXIS}",
    not_normalised="Each vector keeps its mean and variance. Is the normalized x returned?",
    not_centred="Your vectors are scaled, but their means are not 0, as in RMSNorm.",
    wrong_spread="Your divisor comes from {spread}, not from the variance.",
    wrong_spread__exponent="A larger x still gives a larger output. What do you divide by?",
    divided_by_variance="Doubling x halves your output, so you divide by the variance.",
    unbiased_variance="Your variance divides by n - 1, as torch's var and std do by default, so your output is a "
    "little too small. The formula divides by n.",
    misplaced_bracket="Only the mean is divided by the standard deviation. Check your brackets.",
    wrong_values="Before training, {text}. Work through (1, 1, 5, 5) by hand.",
    wrong_scale="Your gain starts at 1, but your output is {factor:.2f} times the formula's. Look at your signs, at "
    "any stray factor, and at which size you take for n.",
    wrong_initial_values="Before training, your output shows {faults}. A new norm should only normalize.",
    not_parameters="The optimizer finds no gain and no bias. A plain tensor is not a parameter.",
    affine_before_norm="Once your parameters have moved, the output is no longer a gain times the normalized x, plus "
    "a bias. Are they applied last, and to each feature separately?",
    gain_is_bias="One parameter serves as both the gain and the bias.",
    eps_learnt="Your eps is a parameter, so training could push it below 0.",
    affine_misapplied="Raising your parameters by 0.05 changes the output's {name} by {change:.2f}. Is it applied "
    "once, and with the formula's operation?",
    bias_before_gain="Your gain scales the bias too. Which of the two is applied last?",
    no_eps="A constant vector gives NaN, since its variance is 0. Is eps in your divisor?",
    wrong_default="You use eps correctly, but its default is not 1e-5.",
    eps_outside_root="You add eps to the standard deviation. Where does the formula add it?",
    eps_ignored=f"With eps={LARGE_EPS}, your output is as before. Is the argument used?",
    wrong_values__eps=f"With eps={LARGE_EPS}, your output is wrong. Where does the formula add it?",
    off_spec=["eps_learnt", "affine_misapplied", "bias_before_gain", "wrong_default"],
)


class LayerNorm(nn.Module):
    def __init__(self, width: int, eps: float = EPS) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self.gain.shape, self.gain, self.bias, self.eps)


# What may stand for the variance, from x and x - mean.
SPREADS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "the mean square of x itself, before centering": lambda x, _: x.square().mean(-1, True),
    "the sum of the squares, which grows with the width": lambda _, centered: centered.square().sum(-1, True),
    "the absolute deviations": lambda _, centered: centered.abs().mean(-1, True).square(),
}


@dataclass(frozen=True)
class Formula:
    """One way to normalize. The default of each field is the right choice."""

    mean_axes: tuple[int, ...] = LAST
    variance_axes: tuple[int, ...] = LAST
    spread: str = ""  # a key of SPREADS
    correction: int = 0
    exponent: float = 0.5
    eps_outside: bool = False

    def __call__(self, x: Tensor, eps: float = EPS) -> Tensor:
        centered = x - x.mean(self.mean_axes, keepdim=True) if self.mean_axes else x
        variance = x.var(self.variance_axes, correction=self.correction, keepdim=True)
        if self.spread:
            variance = SPREADS[self.spread](x, centered)
        return centered / (variance.sqrt() + eps if self.eps_outside else (variance + eps) ** self.exponent)


RIGHT = Formula()


def _formulas() -> Iterator[Formula]:
    axes = [(LAST, LAST), ((), LAST), *(pair for a in OTHER_AXES for pair in ((a, a), (a, LAST), (LAST, a)))]
    for (mean_axes, variance_axes), correction in product(axes, (0, 1)):
        yield Formula(mean_axes, variance_axes, correction=correction)
    yield Formula((), spread=next(iter(SPREADS)))
    yield from (Formula(spread=spread) for spread in SPREADS)
    for exponent, correction in product((1, 0.25, -0.5, 0), (0, 1)):
        yield Formula(correction=correction, exponent=exponent)
    yield Formula((), exponent=0)


def _identify(trial: Trial, norm: Norm, x: Tensor) -> Formula:
    """Find the answer's formula. Some differ only by a factor, so prefer one that leaves a gain that is explained."""
    y, initial = norm(x), Norm(trial)(x)
    mixes_batch = norm.mixes_batch(x)
    possible = (each for each in _formulas() if mixes_batch == (0 in each.mean_axes + each.variance_axes))
    fitting = [each for each in possible if fits(initial, each(x)) or fits(y, each(x))]
    for each in fitting:
        if close(fit(initial, each(x))[0], 1, TOLERANCE) or norm.holds(fit(y, each(x))[0]):
            return each
    if fitting:
        return fitting[0]
    if mixes_batch:
        raise norms.FEEDBACK.failure("batch_mixed")
    norm.expect_vectors()
    if fits(initial, x - x.mean(-1, True) / x.std(-1, correction=0, keepdim=True)):
        raise FEEDBACK.failure("misplaced_bracket")
    text = difference(RIGHT(x), initial, "the output") or "it is right, but not once the parameters change"
    raise FEEDBACK.failure("wrong_values", text=text)


def _report_formula(trial: Trial, formula: Formula) -> None:
    if axes := set(formula.mean_axes + formula.variance_axes) - {-1}:
        FEEDBACK.report(trial, "batch_mixed" if 0 in axes else "wrong_axis")
    elif not formula.mean_axes and not formula.exponent:
        FEEDBACK.report(trial, "not_normalised")
    else:
        for key in (
            first(not_centred=not formula.mean_axes, wrong_spread=formula.spread),
            first(divided_by_variance=formula.exponent == 1, wrong_spread__exponent=formula.exponent != 0.5),
            first(unbiased_variance=formula.correction),
        ):
            FEEDBACK.report(trial, key, spread=formula.spread)


def _check_initial_values(trial: Trial, norm: Norm, gain: Tensor, bias: Tensor) -> None:
    """A factor in the output is blamed on the initial gain unless that is visibly 1."""
    faults = []
    if not close(gain, 1, TOLERANCE):
        if norm.holds(gain) or not norm.holds(torch.ones(WIDTH)):
            faults.append(f"a gain of {gain[(gain - 1).abs().argmax()]:z.3f}")
        elif not trial.mistaken:
            FEEDBACK.report(trial, "wrong_scale", factor=gain[0])
    if not close(bias, 0, TOLERANCE):
        faults.append(f"a bias of {bias[bias.abs().argmax()]:z.3f}")
    if faults:
        FEEDBACK.report(trial, "wrong_initial_values", faults=" and ".join(faults))


def _check_parameters(trial: Trial, x: Tensor, normalized: Tensor) -> None:
    """Move the parameters at random, and measure what that does to each feature's gain and bias."""
    norm = Norm(trial)
    _check_initial_values(trial, norm, *fit(norm(x), normalized))
    if not norm.learned():
        FEEDBACK.report(trial, "not_parameters")
        return
    fitted = []
    for _ in range(2):
        norm.perturb()
        if not fits(norm(x), normalized):
            raise FEEDBACK.failure("affine_before_norm")
        fitted.append(torch.stack(fit(norm(x), normalized)))
    for name, change in zip(("gain", "bias"), fitted[1] - fitted[0], strict=True):
        if close(change, 0):
            trial.wrong(f"no_{name}", f"No parameter changes your {name}. Is there one, and is it used?")
        elif close(change, change[0]):
            trial.wrong(f"scalar_{name}", f"All your features share one {name}. Each needs its own.")
    if not trial.found("no_gain", "no_bias") and sum(p.numel() for p in norm.learned()) == WIDTH:
        FEEDBACK.report(trial, "gain_is_bias")
    if any(p.requires_grad and norms.is_eps(p) for p in norm.module.parameters()):
        FEEDBACK.report(trial, "eps_learnt")


def _check_affine(trial: Trial, x: Tensor) -> None:
    """Raise every parameter by 0.05, and then by 1. A gain may be stored in any rising form."""

    def raised_by(step: float) -> tuple[Tensor, Tensor]:
        norm = Norm(trial)
        for parameter in norm.learned():
            parameter.data = parameter.data + step
        return fit(norm(x), RIGHT(x))

    gain, bias = raised_by(0.05)
    for name, change in (("gain", gain.mean() - 1), ("bias", bias.mean())):
        if not 0 < change < 0.075:
            FEEDBACK.report(trial, "affine_misapplied", name=name, change=change)
    if not trial.mistaken and not close(raised_by(1)[1], 20 * bias, 0.05):
        FEEDBACK.report(trial, "bias_before_gain")


def _check_eps(trial: Trial, formula: Formula, norm: Norm) -> None:
    x = norms.inputs(trial, *SHAPE) / 4
    y = Norm(trial, WIDTH, LARGE_EPS, randomize=True)(x)
    tiny = 0.003 * trial.randn(*SHAPE)  # its variance is about the default eps
    outside = replace(formula, eps_outside=True)
    if not norm(torch.zeros(SHAPE)).isfinite().all():
        key = "no_eps"
    elif fits(y, formula(x, LARGE_EPS)):
        key = first(wrong_default=not fits(norm(tiny), formula(tiny)))
    else:
        key = first(
            eps_outside_root=fits(y, outside(x, LARGE_EPS)) or fits(norm(tiny), outside(tiny)),
            eps_ignored=fits(y, formula(x)),
            wrong_values__eps=not trial.mistaken,
        )
    FEEDBACK.report(trial, key)


def _probe(trial: Trial) -> None:
    norm, x = norms.start(trial, RIGHT)
    require_repeatable(trial, lambda x: [norm(x)], [x])
    formula = _identify(trial, norm, x)
    _report_formula(trial, formula)
    _check_parameters(trial, x, formula(x))
    if not trial.mistaken:
        _check_affine(trial, x)
    if replace(formula, correction=0) == RIGHT:
        _check_eps(trial, formula, norm)
    if not trial.mistaken:
        norms.check_training(trial, RIGHT, x, TOLERANCE)
        norms.check_shapes(trial, RIGHT, TOLERANCE)


FORBIDDEN = (
    nn.LayerNorm,
    F.layer_norm,
    torch.layer_norm,
    torch.native_layer_norm,
    F.group_norm,
    F.instance_norm,
)
NORM = Exercise("layer-norm", norms.SIGNATURE, LayerNorm, _probe, FORBIDDEN)
