"""The exercise `rms-norm`. The check finds the answer's formula, and then tries its gain, its eps and other inputs."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from labkit import models
from labkit.checks import Exercise, Trial, close, comparison, difference, probes
from labkit_exercises.shared import norms
from labkit_exercises.shared.batches import require_repeatable
from labkit_exercises.shared.feedback import Feedback, first
from labkit_exercises.shared.norms import AXIS, EPS, LARGE_EPS, SHAPE, TOLERANCE, WIDTH, Norm, fit, fits

FEEDBACK = Feedback(
    wrong_axis=f"Your mean is taken across the positions. {AXIS}",
    mean_subtracted="You subtract the mean, as layer normalization does. RMSNorm only rescales.",
    mean_subtracted__variance="You divide by the standard deviation. `var` and `std` subtract the mean first.",
    no_root="Doubling x halves your output, so you divide by the mean square itself.",
    multiplied="A larger x gives a much larger output, so you multiply by the root mean square. `rsqrt` is 1 / sqrt.",
    not_normalized="Each vector keeps its size. Do you return the normalized x?",
    not_squared="Your divisor can be NaN, since the mean of x can be negative. What is averaged?",
    wrong_order="You square, average and take the root in another order, or leave one out. Work through (1, 7).",
    no_mean="Each feature is divided by its own magnitude. One divisor should serve the whole vector.",
    largest_magnitude="You divide by the largest magnitude in the vector, not by its root mean square.",
    sign_lost="Your output is never negative. Is it x itself that you divide?",
    residual_added="You add x to the result. The residual connection belongs to the block.",
    sum_not_mean="Your output is too small by the root of the width, so you sum the squares. An L2 norm does that too.",
    unbiased_mean="You divide the sum of the squares by width - 1. A mean divides by the width.",
    wrong_scale="Your gain starts at 1, but your output is {factor:.2f} times the formula's. Look for a stray factor.",
    wrong_values="Before training, {text}. Work through (1, 7) by hand.",
    wrong_values__input="It is right for ordinary inputs, but for {what}, {text}.",
    wrong_initial_values="Before training, your output shows a gain of {gain:z.3f}. It should start at 1.",
    not_parameters="The optimizer finds no gain. A plain tensor, a buffer or a frozen parameter is not learned.",
    no_gain="No parameter changes your gain. Is there one, and do you multiply by it?",
    gain_added="Your gain is added to the normalized x. It should multiply it.",
    scalar_gain="All your features share one gain. Each needs its own.",
    gain_before_norm="Once the gain has moved, the output is no longer a gain times the normalized x. Is the gain "
    "applied last, and to each feature separately?",
    gain_misapplied="Your gain starts at 1, but does not follow its parameter. Do you multiply by it, exactly once?",
    indirect_gain="Your gain is a function of its parameter. That can be trained, but SmolLM2's gains cannot be "
    "copied into it.",
    has_bias="Your layer has a bias, but RMSNorm has only a gain. A Llama's checkpoint has nothing to put in it.",
    extra_parameters="Your layer learns {count} numbers, but RMSNorm learns one for each of its {width} features.",
    no_eps="A vector of zeros gives NaN. Is eps in your divisor?",
    eps_outside_root="You add eps after taking the root. Where does the formula add it?",
    eps_ignored=f"With eps={LARGE_EPS}, your output is as before. Is the argument used?",
    eps_as_minimum="You use eps as a lower limit on the divisor. The formula adds it.",
    eps_misplaced=f"With eps={LARGE_EPS}, your output is wrong. To what does the formula add it?",
    wrong_default="You use eps correctly, but its default is not 1e-5.",
    wrong_dtype="After .double(), your output is not in float64. The comparison with Hugging Face needs that.",
    off_spec=("has_bias", "extra_parameters", "wrong_default"),
    warnings=("indirect_gain", "wrong_dtype"),
)


def _mean_square(x: Tensor, axes: int | tuple[int, ...] = -1) -> Tensor:
    return x.square().mean(axes, keepdim=True)


def _normalize(x: Tensor, eps: float = EPS, axes: int | tuple[int, ...] = -1) -> Tensor:
    return x / (_mean_square(x, axes) + eps).sqrt()


def _formulas(x: Tensor) -> Iterator[tuple[str, Tensor]]:
    """Yield the right output, with an empty key, and then the known wrong ones."""
    yield "", _normalize(x)
    yield "wrong_axis", _normalize(x, axes=1)
    yield "wrong_axis", _normalize(x, axes=(1, 2))
    yield "mean_subtracted", _normalize(x - x.mean(-1, True))
    yield "mean_subtracted", (x - x.mean(-1, True)) / _mean_square(x).sqrt()
    yield "mean_subtracted__variance", x / x.std(-1, correction=0, keepdim=True)
    yield "no_root", x / _mean_square(x)
    yield "multiplied", x * _mean_square(x).sqrt()
    yield "not_normalized", x
    yield "wrong_order", x / x.abs().mean(-1, True)
    yield "wrong_order", x / x.abs().mean(-1, True).sqrt()
    yield "wrong_order", x / (x.mean(-1, True).square() + EPS).sqrt()
    yield "wrong_order", x / _mean_square(x) ** 0.25
    yield "no_mean", x / (x.square() + EPS).sqrt()
    yield "largest_magnitude", x / x.abs().amax(-1, True)
    yield "sign_lost", _normalize(x).abs()
    yield "sign_lost", x * _normalize(x)
    yield "residual_added", x + _normalize(x)


def _identify(trial: Trial, norm: Norm, x: Tensor) -> str:
    """Return the key of the answer's formula, as a new layer shows it or else as `norm` does."""
    if norm.mixes_batch(x):
        raise norms.FEEDBACK.failure("batch_mixed")
    initial = Norm(trial)(x)
    for output in (initial, norm(x)):
        for key, normalized in _formulas(x):
            if fits(output, normalized):
                return key
    norm.expect_vectors()
    if not initial.any():
        raise FEEDBACK.failure("wrong_initial_values", gain=0)
    raise FEEDBACK.failure("wrong_values", text=difference(_normalize(x), initial, "the output"))


def _check_initial_gain(trial: Trial, norm: Norm, gain: Tensor) -> None:
    """A constant factor is blamed on the gain if a parameter holds it, and otherwise on the formula."""
    key = first(
        wrong_initial_values=norm.holds(gain) or not close(gain, gain[0], TOLERANCE),
        sum_not_mean=close(gain, WIDTH**-0.5, TOLERANCE),
        unbiased_mean=close(gain, (1 - 1 / WIDTH) ** 0.5, TOLERANCE),
        wrong_scale=all(close(p, 1) for p in norm.learned()) and not close(gain, 2),
    )
    if not close(gain, 1, TOLERANCE):
        furthest = gain[(gain - 1).abs().argmax()]
        FEEDBACK.report(trial, key or "wrong_initial_values", gain=furthest, factor=gain[0])


def _check_parameters(trial: Trial, x: Tensor) -> None:
    """Move the parameters at random, and measure what that does to each feature's gain and bias."""
    norm, normalized = Norm(trial), _normalize(x)
    initial_gain, initial_bias = fit(norm(x), normalized)
    _check_initial_gain(trial, norm, initial_gain)
    if not norm.learned():
        raise FEEDBACK.failure("not_parameters")
    norm.perturb()
    if not fits(norm(x), normalized):
        norm.expect_vectors()
        raise FEEDBACK.failure("gain_before_norm")
    gain, bias = fit(norm(x), normalized)
    has_gain, has_bias = not close(gain, initial_gain, TOLERANCE), not close(bias, initial_bias, scale=10)
    count = sum(p.numel() for p in norm.module.parameters() if p.requires_grad)
    key = first(
        gain_added=has_bias and not has_gain,
        no_gain=not has_gain,
        scalar_gain=close(gain / initial_gain, gain[0] / initial_gain[0]),
        wrong_values=not close(initial_bias, 0, TOLERANCE),
        has_bias=has_bias,
        extra_parameters=count != WIDTH,
    )
    FEEDBACK.report(trial, key, count=count, width=WIDTH, text="something is added to the normalized x")


def _check_gain(trial: Trial, x: Tensor) -> None:
    """Give the parameter large values of both signs, as a checkpoint does. It may be the gain, or the gain less 1."""
    norm = Norm(trial)
    if text := difference(_normalize(x), norm(x), "the output"):  # too small for the fits to notice
        FEEDBACK.report(trial, "wrong_values", text=text)
        return
    parameter = norm.learned()[0]
    initial = parameter.data
    step = torch.linspace(-2.5, 9, WIDTH)
    parameter.data = initial + step.view_as(initial)
    if close(norm(x), (1 + step) * _normalize(x)):
        return
    parameter.data = initial + 0.1
    is_rising = (fit(norm(x), _normalize(x))[0] > 1).all()
    FEEDBACK.report(trial, "indirect_gain" if is_rising and not close(initial, 1) else "gain_misapplied")


def _check_eps(trial: Trial) -> None:
    x = trial.randn(*SHAPE) * torch.logspace(-1.5, 0.5, SHAPE[1])[:, None]
    default = Norm(trial)
    if not default(torch.zeros(SHAPE)).isfinite().all():
        raise FEEDBACK.failure("no_eps")
    y = Norm(trial, WIDTH, LARGE_EPS)(x)
    rms = _mean_square(x).sqrt()
    if not close(y, _normalize(x, LARGE_EPS)):
        key = first(
            eps_outside_root=close(y, x / (rms + LARGE_EPS)),
            eps_ignored=close(y, default(x)),
            eps_as_minimum=any(close(y, x / rms.clamp(min=low)) for low in (LARGE_EPS, LARGE_EPS**0.5)),
        )
        raise FEEDBACK.failure(key or "eps_misplaced")
    tiny = x / 100  # its mean squares are on both sides of the default eps
    if text := difference(_normalize(tiny), default(tiny), "the output"):
        is_right_if_given = close(Norm(trial, WIDTH, EPS)(tiny), _normalize(tiny))
        key = "wrong_default" if is_right_if_given else "wrong_values__input"
        FEEDBACK.report(trial, key, what="very small ones", text=text)


def _check_real_inputs(trial: Trial) -> None:
    """Try the large and uneven values of a real model's residual stream."""
    x = norms.inputs(trial, 2, 3, 200)
    x[0, :, 0] = 20_000
    if text := difference(_normalize(x), Norm(trial, 200)(x), "the output"):
        FEEDBACK.report(trial, "wrong_values__input", what="a vector with one huge feature", text=text)


def _keeps_float64(trial: Trial, x: Tensor) -> bool:
    case = Norm(trial).module.double(), x.double()
    return not probes.failure_of(trial.call, *case) and trial.call(*case).dtype == torch.double


def _probe(trial: Trial) -> None:
    norm, x = norms.start(trial, _normalize)
    if not norm(x).isfinite().all() and norm(x.abs()).isfinite().all():
        raise FEEDBACK.failure("not_squared")
    require_repeatable(trial, lambda x: [norm(x)], [x])
    FEEDBACK.stop(_identify(trial, norm, x))
    _check_parameters(trial, x)
    if not trial.mistaken:
        _check_gain(trial, x)
    if any(finding.level == "wrong" for finding in trial.findings.values()):
        return
    _check_eps(trial)
    norms.check_shapes(trial, _normalize, comparison.TOLERANCE)
    if not trial.mistaken:
        _check_real_inputs(trial)
    norms.check_training(trial, _normalize, x, comparison.TOLERANCE)
    if not _keeps_float64(trial, x):
        FEEDBACK.report(trial, "wrong_dtype")


RMS_NORM = Exercise(
    "rms-norm", norms.SIGNATURE, models.RMSNorm, _probe, (nn.RMSNorm, F.rms_norm, torch.rms_norm)
)
