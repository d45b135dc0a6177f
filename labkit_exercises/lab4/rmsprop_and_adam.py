"""The exercises `rmsprop-update` and `adam-update`: one step of each optimizer, on one tensor."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from labkit.checks import Cases, Exercise, Trial, close
from labkit_exercises.shared.feedback import Feedback

EPSILON = 1e-8
Results = tuple[Tensor, ...]
FEEDBACK = Feedback(
    shares_swapped="Your running average forgets almost everything at each step. Which term does beta multiply?",
    root_missed="You divide by the mean square, not by its square root.",
    old_average="You divide by the running average from before this gradient, which is 0 at the first step.",
    wrong_sign="The caller subtracts the direction, so it should have the gradient's sign.",
    no_bias_correction="A running average that started at 0 is used as it is. Both need bias correction.",
    step_ignored="You use the first step's bias correction at every step.",
    off_by_one="You use the next step's correction. `step` counts from 1.",
    correction_stored="The direction is right, but you return the corrected averages, so the next step would correct "
    "them again.",
    no_epsilon="A weight whose gradient is 0 gets NaN. What do you divide it by?",
    epsilon_misplaced="Only tiny gradients give the wrong step. Is epsilon 1e-8, and added outside the square root?",
    off_spec=["epsilon_misplaced"],
)


def rmsprop_update(gradient: Tensor, square: Tensor, beta: float) -> Results:
    square = gradient.square().lerp(square, beta)
    return gradient / (square.sqrt() + EPSILON), square


def _rmsprop_with(direction: Callable, gradient: Tensor, old: Tensor, beta: float) -> Results:
    """Run RMSprop with another direction, computed from the gradient and the old and new mean squares."""
    _, new = rmsprop_update(gradient, old, beta)
    return direction(gradient, old, new), new


RMSPROP_MISTAKES = FEEDBACK.mistakes(
    shares_swapped=lambda g, v, beta: rmsprop_update(g, v, 1 - beta),
    root_missed=partial(_rmsprop_with, lambda g, old, new: g / new),
    old_average=partial(_rmsprop_with, lambda g, old, new: g / old.sqrt()),
    wrong_sign=partial(_rmsprop_with, lambda g, old, new: -g / new.sqrt()),
)


def adam_update(
    gradient: Tensor, mean: Tensor, square: Tensor, step: int, beta1: float, beta2: float
) -> Results:
    mean = gradient.lerp(mean, beta1)
    square = gradient.square().lerp(square, beta2)
    return mean / (1 - beta1**step) / ((square / (1 - beta2**step)).sqrt() + EPSILON), mean, square


def _adam_with(change: Callable[..., Results]) -> Callable[..., Results]:
    """Return Adam with other results. `change` takes the right three, and the two bias corrections' divisors."""
    return lambda g, m, v, t, b1, b2: change(*adam_update(g, m, v, t, b1, b2), 1 - b1**t, 1 - b2**t)


ADAM_MISTAKES = FEEDBACK.mistakes(
    no_bias_correction=[
        _adam_with(lambda d, m, v, c1, c2: (d * c1 / c2**0.5, m, v)),
        _adam_with(lambda d, m, v, c1, c2: (d * c1, m, v)),
        _adam_with(lambda d, m, v, c1, c2: (d / c2**0.5, m, v)),
    ],
    step_ignored=lambda g, m, v, t, *betas: adam_update(g, m, v, 1, *betas),
    off_by_one=lambda g, m, v, t, *betas: adam_update(g, m, v, t + 1, *betas),
    correction_stored=_adam_with(lambda d, m, v, c1, c2: (d, m / c1, v / c2)),
    root_missed=_adam_with(lambda d, m, v, c1, c2: (d / (v / c2).sqrt(), m, v)),
)


def _check_epsilon(trial: Trial, factors: Sequence[float], *others: Any) -> None:
    """Take a first step on tiny gradients. The last is far below epsilon, and may be off by one of `factors`."""
    gradient = torch.tensor([0, 3e-5, -5e-5, 1e-11])
    direction = trial.call(trial.answer, gradient, *others)[0]
    if not direction.isfinite().all():
        raise FEEDBACK.failure("no_epsilon")
    expected = trial.reference(gradient, *others)[0]
    has_epsilon = any(close(direction[3], factor * expected[3], 0.02) for factor in factors)
    if not trial.mistaken and not (has_epsilon and close(direction[:3], expected[:3], 0.02)):
        FEEDBACK.report(trial, "epsilon_misplaced")


def _probe_rmsprop(trial: Trial) -> None:
    settings = (((3,), 0.9), ((2, 5), 0.7))
    cases = [(trial.randn(*shape), 0.2 + trial.randn(*shape).abs(), beta) for shape, beta in settings]
    Cases(cases, RMSPROP_MISTAKES, returns=["the direction", "the new square"])(trial)
    _check_epsilon(trial, [1], torch.zeros(4), 0.9)


def _probe_adam(trial: Trial) -> None:
    settings = (((3,), 1, 0.8, 0.9), ((2, 5), 4, 0.7, 0.95), ((3,), 3, 0.0, 0.9))
    cases = [(*trial.randn(2, *shape), 0.2 + trial.randn(*shape).abs(), *rest) for shape, *rest in settings]
    Cases(cases, ADAM_MISTAKES, returns=["the direction", "the new mean", "the new square"])(trial)
    # The paper adds epsilon after the bias correction, and also gives a form that adds it before.
    _check_epsilon(trial, [1, (1 - 0.9) ** 0.5], torch.zeros(4), torch.zeros(4), 1, 0.8, 0.9)


RMSPROP = Exercise(
    "rmsprop-update", "function (gradient, square, beta) -> direction, square", rmsprop_update, _probe_rmsprop
)
ADAM = Exercise(
    "adam-update",
    "function (gradient, mean, square, step, beta1, beta2) -> direction, mean, square",
    adam_update,
    _probe_adam,
)
