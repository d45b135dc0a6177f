"""The checks of symmetric quantization: to int8 with a scale for each row, and to any width with one for each group."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from labkit.checks import Cases, Exercise, Mistake, Trial, close, probes
from labkit.checks.arguments import describe
from labkit_exercises.shared.feedback import Feedback, wrong_return

FEEDBACK = Feedback(
    not_int8="Your integers have the type {dtype}. They save memory only once they are converted to torch.int8.",
    results_swapped="You return the scales first. The order is the integers, then the scales.",
    wrong_shape="For a weight of shape {weight}, your scales are {got}, but should have the shape {wanted}.",
    truncated="Your integers are rounded towards zero, which is what a conversion to int8 does. Round them first.",
    rounded_one_way="You do not always round to the nearest integer. Try a negative weight, and a positive one.",
    sign_lost="Your integers are never negative. Only the scale should come from magnitudes.",
    one_scale="The whole matrix shares one scale, so its largest weight sets the step for every row.",
    scale_by_column="Your scales come from the columns. Along which axis do the weights of one row lie?",
    scale_by_row="The groups of a row all share one scale. Each should have its own.",
    groups_interleaved="Your groups take every n-th weight of a row. A group should be adjacent weights.",
    no_absolute_value="Your scale comes from the largest value. A negative weight can have the largest magnitude.",
    norm_not_max="Your scale comes from the L2 norm, so even the largest weight does not use the whole range.",
    multiplied="You multiply the weights by the scale. How many steps of that size is a weight from 0?",
    mean_not_max="Your scale comes from the mean magnitude, so the larger weights do not fit in the range.",
    asymmetric="Your scale comes from the distance between the smallest and largest weights. That needs a zero "
    "point. Here the range is symmetric around 0.",
    range_too_wide="You map the largest magnitude beyond the largest positive integer, which is 127 for 8 bits and "
    "7 for 4 bits.",
    range_too_narrow="You map the largest magnitude to less than the largest integer, which wastes a level.",
    bits_ignored="You use the same range of integers whatever `bits` is.",
    scale_inverted="You return the reciprocals of the scales. An integer times its scale should give the weight.",
    scale_is_maximum="You return the largest magnitudes. A scale is the step between two adjacent integers.",
    zero_weights="Weights that are all 0 do not come back as 0 when your integers are multiplied by their scale. "
    "Look for a division by zero.",
    large_epsilon="Weights of about {size} are not mapped to the full range. If you add a small number to the "
    "scale, or clamp it, make that number much smaller.",
)
Quantized = tuple[Tensor, Tensor]


def _largest(groups: Tensor) -> Tensor:
    return groups.abs().amax(-1, keepdim=True)


def _quantize(
    weight: Tensor,
    bits: int,
    group_size: int,
    extent: Callable[[Tensor], Tensor] = _largest,
    top: Callable[[int], float] = lambda bits: 2 ** (bits - 1) - 1,
    to_integer: Callable[[Tensor], Tensor] = torch.round,
    reported: Callable[[Tensor, float], Tensor] = lambda scales, top: scales,
    clamp: Callable[[Tensor, int], Tensor] = lambda integers, limit: integers,
) -> Quantized:
    """The reference, in steps that a mistake can replace."""
    groups = weight.unflatten(1, (-1, group_size))
    scales = extent(groups).expand(*groups.shape[:2], 1) / top(bits)
    integers = clamp(to_integer(groups / scales.where(scales != 0, 1)), 2 ** (bits - 1))
    return integers.flatten(1).long().to(torch.int8), reported(scales, top(bits)).squeeze(2)


def quantize_groups(weight: Tensor, bits: int, group_size: int) -> Quantized:
    return _quantize(weight, bits, group_size)


def _by_row(function: Callable[..., Quantized], weight: Tensor) -> Quantized:
    integers, scales = function(weight, 8, weight.size(1))
    return integers, scales.squeeze(1)


def quantize_int8(weight: Tensor) -> Quantized:
    return _by_row(_quantize, weight)


CLAMPS = (lambda x, n: x, lambda x, n: x.clamp(-n, n - 1), lambda x, n: x.clamp(1 - n, n - 1))


def _ways(step: str, *functions: Any) -> list[Callable]:
    """Return a wrong answer for each replacement of one step, with and without clamping to the range."""
    return [partial(_quantize, clamp=clamp, **{step: each}) for each in functions for clamp in CLAMPS]


def _half_range(groups: Tensor) -> Tensor:
    return (groups.amax(-1, keepdim=True) - groups.amin(-1, keepdim=True)) / 2


def _by_column(weight: Tensor) -> Quantized:
    integers, scales = quantize_int8(weight.T)
    return integers.T, scales


def _multiplied(weight: Tensor) -> Quantized:
    _, scales = quantize_int8(weight)
    return (weight * scales[:, None]).round().to(torch.int8), scales


def _interleaved(weight: Tensor, bits: int, size: int) -> Quantized:
    integers, scales = _quantize(weight.unflatten(1, (size, -1)).mT.flatten(1), bits, size)
    return integers.unflatten(1, (-1, size)).mT.flatten(1), scales


SHARED_MISTAKES = FEEDBACK.mistakes(
    truncated=_ways("to_integer", torch.trunc),
    rounded_one_way=_ways("to_integer", torch.floor, torch.ceil, lambda x: (x + 0.5).trunc()),
    one_scale=_ways("extent", lambda groups: groups.abs().max()),
    no_absolute_value=_ways(
        "extent",
        lambda x: x.amax(-1, keepdim=True),
        lambda x: x.amax(-1, keepdim=True).abs(),
        lambda x: x.amax(-1, keepdim=True).clamp(min=1e-10),
    ),
    sign_lost=_ways("to_integer", lambda x: x.round().abs(), lambda x: x.round().relu()),
    norm_not_max=_ways("extent", lambda groups: groups.norm(dim=-1, keepdim=True)),
    mean_not_max=_ways("extent", lambda groups: groups.abs().mean(-1, keepdim=True)),
    asymmetric=[
        *_ways("extent", _half_range),
        partial(_quantize, extent=_half_range, top=lambda bits: 2 ** (bits - 1) - 0.5),
    ],
    range_too_wide=_ways("top", lambda n: 2 ** (n - 1), lambda n: 2 ** (n - 1) - 0.5, lambda n: 2**n - 1),
    range_too_narrow=_ways("top", lambda bits: 2 ** (bits - 1) - 2),
    scale_inverted=_ways("reported", lambda scales, top: 1 / scales),
    scale_is_maximum=_ways("reported", torch.mul),
)
ROW_MISTAKES = [Mistake(each.tag, partial(_by_row, each.formula), each.text) for each in SHARED_MISTAKES]
ROW_MISTAKES += FEEDBACK.mistakes(scale_by_column=_by_column, multiplied=_multiplied)
GROUP_MISTAKES = SHARED_MISTAKES + FEEDBACK.mistakes(
    scale_by_row=_ways("extent", lambda groups: groups.abs().amax((1, 2), keepdim=True)),
    groups_interleaved=_interleaved,
    bits_ignored=_ways("top", lambda bits: 7, lambda bits: 127),
)


def _weights(trial: Trial, rows: int, groups: int, size: int, bits: int, magnitude: float = 1.0) -> Tensor:
    """Draw weights that are far from a tie in rounding. Half of the largest magnitudes are negative."""
    top = 2 ** (bits - 1) - 1
    whole = (trial.randn(rows, groups, size).tanh() * (top - 1)).round()
    levels = whole + 0.4 * trial.randn(rows, groups, size).tanh()
    index = torch.arange(rows * groups).view(rows, groups, 1)
    levels.scatter_(2, (size - 1 + index) % size, top * (2.0 * (index % 2) - 1))
    return (levels * magnitude * 1.7 ** (index % 5) / top).flatten(1)


def _read(result: Any, weight: Tensor, bits: int = 8, group_size: int = 0) -> Quantized:
    if not (isinstance(result, tuple | list) and len(result) == 2 and torch.is_tensor(result[0])):
        raise wrong_return(result, "two tensors: the integers and the scales")
    integers, scales = result
    if getattr(scales, "dtype", None) == torch.int8 and integers.is_floating_point():
        raise FEEDBACK.failure("results_swapped")
    if integers.dtype != torch.int8:
        raise FEEDBACK.failure("not_int8", dtype=integers.dtype)
    probes.expect_shape(integers, weight.shape, "the integers", [weight])
    (scales,) = probes.tensors(torch.tensor(scales) if isinstance(scales, float) else scales, "the scales")
    wanted = (len(weight), weight.size(1) // group_size) if group_size else (len(weight),)
    if scales.numel() == 1 and len(weight) > 1:
        raise FEEDBACK.failure("one_scale")
    if not group_size and scales.numel() == weight.size(1) != len(weight):
        raise FEEDBACK.failure("scale_by_column")
    if scales.shape != wanted:
        raise FEEDBACK.failure("wrong_shape", weight=tuple(weight.shape), got=describe(scales), wanted=wanted)
    return integers, scales.detach()


def _compare(trial: Trial, cases: list[tuple], mistakes: list[Mistake]) -> bool:
    return Cases(cases, mistakes, tolerance=1e-3, returns=("the integers", "the scales"), read=_read)(trial)


def _check_extremes(trial: Trial, groups: int, bits: int, *settings: int) -> None:
    """Check zeros, and small weights, where a guard against zeros can do harm."""
    weight = _weights(trial, 3, groups, 4, bits)
    weight[1, :4] = 0
    integers, scales = _read(trial.call(trial.answer, weight, *settings), weight, *settings)
    expected_integers, expected_scales = trial.reference(weight, *settings)
    restored = integers.view(-1, 4) * scales.reshape(-1, 1)
    if not close(restored, expected_integers.view(-1, 4) * expected_scales.view(-1, 1), 1e-3):
        FEEDBACK.report(trial, "zero_weights")
    for size in (0.02, 0.0001):  # the first is typical of a trained model
        weight = _weights(trial, 3, groups, 4, bits, magnitude=size)
        integers, _ = _read(trial.call(trial.answer, weight, *settings), weight, *settings)
        if not integers.equal(trial.reference(weight, *settings)[0]):
            FEEDBACK.report(trial, "large_epsilon", "wrong" if size > 0.01 else "warning", size=size)


def _probe_int8(trial: Trial) -> None:
    first = torch.tensor([[0.5, -1.27, 0.018, -0.333], [0.2, 0.07, -0.031, 0.005], [-3.0, -8.0, -0.3, -1.1]])
    cases = [(first,), (_weights(trial, 5, 1, 5, 8),)]
    large = _weights(trial, 70, 1, 140, 8, magnitude=200)
    edges = [(_weights(trial, 1, 1, 6, 8),), (_weights(trial, 3, 1, 1, 8),), (first.abs(),), (large,)]
    if _compare(trial, cases, ROW_MISTAKES) and _compare(trial, edges, []):
        _check_extremes(trial, 1, 8)


def _probe_groups(trial: Trial) -> None:
    def cases(*sizes: tuple[int, int, int, int]) -> list[tuple]:
        return [(_weights(trial, rows, groups, size, bits), bits, size) for rows, groups, size, bits in sizes]

    ordinary = cases((2, 3, 4, 4), (5, 2, 16, 3), (3, 4, 8, 8))
    if _compare(trial, ordinary, GROUP_MISTAKES) and _compare(trial, cases((3, 1, 6, 4), (1, 2, 3, 2)), []):
        _check_extremes(trial, 2, 4, 4, 4)


FORBIDDEN = (torch.quantize_per_channel, torch.quantize_per_tensor)
QUANTIZE_INT8 = Exercise(
    "quantize-int8",
    "function (weight (out, in)) -> (int8 (out, in), scales (out,))",
    quantize_int8,
    _probe_int8,
    FORBIDDEN,
)
QUANTIZE_GROUPS = Exercise(
    "quantize-groups",
    "function (weight (out, in), bits, group_size) -> (int8 (out, in), scales (out, in / group_size))",
    quantize_groups,
    _probe_groups,
    FORBIDDEN,
)
