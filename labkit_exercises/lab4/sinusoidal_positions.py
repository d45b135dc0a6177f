"""The exercise `sinusoidal-positions`: the sinusoidal positional encoding."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from labkit import models
from labkit.checks import Cases, Exercise, Trial, close, probes
from labkit_exercises.shared.feedback import Feedback, first

LENGTH, WIDTH = 40, 16
TOLERANCE = 3e-3  # the rounding error of an angle grows with the position

FEEDBACK = Feedback(
    off_spec=["wrong_shape", "not_interleaved", "sin_cos_swapped", "starts_at_one"],
    warnings=["numpy_table"],
    numpy_table="You return a NumPy array. A model will need it as a tensor.",
    wrong_shape="Your table is {shape}. Leave the batch axis to the model.",
    not_interleaved="Your sines fill one half and your cosines the other. Alternate them.",
    sin_cos_swapped="Your even columns hold cosines. Which function does column 0 get?",
    starts_at_one="Your first row is the encoding of position 1. Positions count from 0.",
    exponent_doubled="Column 0 is right, but each later frequency is the square of the right one, so the last columns "
    "barely vary. Does your index count pairs, or does it already step by 2?",
    exponent_halved="Your exponents are half the right ones. Does your index count pairs?",
    misplaced_bracket="Beyond the first pair, your sine or cosine columns hardly change with position, so their "
    "angles are far too small. Is the division by d_model inside the exponent?",
    pair_frequencies_differ="The squares of a sine and the cosine beside it do not sum to 1, so their angles differ. "
    "Which index goes into the cosine's exponent?",
)


def _read(trial: Trial, result: Any, length: int, width: int) -> Tensor:
    if isinstance(result, np.ndarray):
        FEEDBACK.report(trial, "numpy_table")
        result = torch.tensor(result.copy())
    (table,) = probes.tensors(result, "the table")
    if table.shape in ((1, length, width), (length, 1, width)):
        FEEDBACK.report(trial, "wrong_shape", shape=tuple(table.shape))
        table = table.reshape(length, width)
    probes.expect_shape(table, (length, width), "the table", (length, width))
    probes.expect_finite([table])
    return table.detach()


def _angles(factor: float = 1, shift: int = 0) -> Tensor:
    """Return each position's angles, with `shift` added to the column index and the exponent times `factor`."""
    exponents = factor * (torch.arange(0, WIDTH, 2) + shift) / WIDTH
    return torch.arange(LENGTH)[:, None] / 10000**exponents


def _starts_at_zero(sines: Tensor, cosines: Tensor) -> bool:
    return close(sines[0], 0) and close(cosines[0], 1)


def _sines_and_cosines(trial: Trial, table: Tensor) -> tuple[Tensor, Tensor]:
    """Find the sine and cosine columns by their first row, and report any other layout than the exercise's."""
    even, odd = table[:, 0::2], table[:, 1::2]
    left, right = table.chunk(2, 1)
    if _starts_at_zero(left, right):
        FEEDBACK.report(trial, "not_interleaved")
        return left, right
    if _starts_at_zero(odd, even):
        FEEDBACK.report(trial, "sin_cos_swapped")
        return odd, even
    return even, odd


def _diagnose(trial: Trial, table: Tensor) -> bool:
    """Name each mistake that the table shows, since they often come together. Return whether they explain it."""
    if close(table, models.sinusoids(LENGTH + 1, WIDTH)[1:], TOLERANCE):
        FEEDBACK.report(trial, "starts_at_one")
        return True
    sines, cosines = _sines_and_cosines(trial, table)
    if close(sines, _angles().sin(), TOLERANCE) and close(cosines, _angles().cos(), TOLERANCE):
        return trial.found("not_interleaved", "sin_cos_swapped")

    def has_exponent(factor: float) -> bool:
        in_cosines = any(close(cosines, _angles(factor, shift).cos(), TOLERANCE) for shift in (0, 1))
        return in_cosines or close(sines, _angles(factor).sin(), TOLERANCE)

    FEEDBACK.report(trial, first(exponent_doubled=has_exponent(2), exponent_halved=has_exponent(0.5)))
    if _starts_at_zero(sines, cosines):
        is_constant = (cosines[:, 1:] > 0.99).all() or (sines[:, 1:].abs() < 0.02).all()
        is_paired = close(sines**2 + cosines**2, 1, TOLERANCE)
        key = first(misplaced_bracket=is_constant and sines.any(), pair_frequencies_differ=not is_paired)
        FEEDBACK.report(trial, key)
    return trial.found("exponent_doubled", "exponent_halved", "misplaced_bracket", "pair_frequencies_differ")


def _probe(trial: Trial) -> None:
    if _diagnose(trial, _read(trial, trial.call(trial.answer, LENGTH, WIDTH), LENGTH, WIDTH)):
        return
    compare = partial(Cases, tolerance=TOLERANCE, returns="the table", read=partial(_read, trial))
    if compare([(3, 4), (7, 10), (LENGTH, WIDTH), (130, 6)])(trial):
        failure = probes.failure_of(compare([(1, 4)]), trial)
        probes.report_edge(trial, failure, "a single position", "single_position")


SIGNATURE = "function (length, d_model) -> (length, d_model), sines and cosines interleaved"
SINUSOIDS = Exercise("sinusoidal-positions", SIGNATURE, models.sinusoids, _probe)
