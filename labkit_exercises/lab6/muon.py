"""The exercises `newton-schulz` and `muon-step`: orthogonalize an update, and take one step of Muon with it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from labkit.checks import Cases, Exercise, Mistake, Trial
from labkit.training import optimisers
from labkit_exercises.shared.feedback import Feedback

Orthogonalize = Callable[[Tensor], Tensor]

FEEDBACK = Feedback(
    off_spec=["finished_part", "no_look_ahead", "no_gain"],
    batch_mixed="You divide by the whole stack's norm, so one matrix changes another's result. Which axes are its own?",
    not_normalised="You do not normalize first, so a large singular value would diverge.",
    finished_part="That is the exact answer, by a singular value decomposition. The exercise is the faster iteration.",
    blows_up="The entries diverge. Is every product a matrix product, and is b negative?",
    not_finite="A matrix of zeros gives NaN. What do you divide it by?",
    not_orthogonalised="That is plain momentum. Do you use what `orthogonalise` returns?",
    momentum_ignored="The step follows this gradient alone.",
    no_look_ahead="The step follows the momentum alone. Mix the gradient in once more.",
    no_gain="Wide matrices are right, but a tall one moves too little. Look at the gain.",
    wrong_sign="You step along the gradient, which raises the loss.",
    old_average="You return `velocity` unchanged, so it would stay at 0.",
)


def newton_schulz(matrices: Tensor) -> Tensor:
    return optimisers.orthogonalise(matrices)


def _iterate(x: Tensor) -> Tensor:
    """Take the five steps without normalizing first."""
    for _ in range(5):
        gram = x @ x.mT
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x


ITERATION_MISTAKES = FEEDBACK.mistakes(
    batch_mixed=lambda x: _iterate(x / x.norm()),
    not_normalised=_iterate,
    finished_part=lambda x: torch.matmul(*torch.linalg.svd(x, full_matrices=False)[::2]),
) + [
    Mistake("wrong_step_count", partial(optimisers.orthogonalise, steps=n), f"Your step count is {n}, not 5.")
    for n in (0, 1, 2, 3, 4, 6)
]


def _read(result: Any, matrices: Tensor) -> Any:
    if torch.is_tensor(result) and result.is_floating_point() and not (result.abs() < 10).all():
        raise FEEDBACK.failure("blows_up")
    return result


def _probe_iteration(trial: Trial) -> None:
    # The singular values are clear of zero, where rounding errors grow, and small enough for every mistake.
    cases = [0.05 * trial.randn(*shape) + 0.3 * torch.eye(*shape[1:]) for shape in ((2, 3, 5), (3, 4, 7))]
    is_right = Cases(cases, ITERATION_MISTAKES, read=_read)(trial)
    if is_right and not trial.call(trial.answer, torch.zeros(2, 3, 5)).isfinite().all():
        FEEDBACK.report(trial, "not_finite")


def muon_step(
    weight: Tensor, gradient: Tensor, velocity: Tensor, rate: float, orthogonalise: Orthogonalize
) -> tuple[Tensor, Tensor]:
    return _step(weight, gradient, velocity, rate, orthogonalise)


def _step(
    weight: Tensor,
    gradient: Tensor,
    velocity: Tensor,
    rate: float,
    orthogonalise: Orthogonalize,
    look_ahead: float = 0.1,
    gain_exponent: float = 0.5,
) -> tuple[Tensor, Tensor]:
    velocity = velocity.lerp(gradient, 0.1)
    direction = velocity.lerp(gradient, look_ahead)[None]
    rows, columns = weight.shape
    update = orthogonalise(direction.mT).mT if rows > columns else orthogonalise(direction)
    return weight - rate * max(1, rows / columns) ** gain_exponent * update[0], velocity


STEP_MISTAKES = FEEDBACK.mistakes(
    not_orthogonalised=lambda w, g, v, rate, _: _step(w, g, v, rate, torch.clone),
    momentum_ignored=partial(_step, look_ahead=1),
    no_look_ahead=partial(_step, look_ahead=0),
    no_gain=partial(_step, gain_exponent=0),
    wrong_sign=lambda w, g, v, rate, orthogonalise: _step(w, g, v, -rate, orthogonalise),
    old_average=lambda w, g, v, *rest: (_step(w, g, v, *rest)[0], v),
)


def _probe_step(trial: Trial) -> None:
    sizes = ((2, 5), 0.3), ((7, 3), 0.2), ((4, 4), 0.1)
    orthogonalize = partial(optimisers.orthogonalise, steps=3)
    cases = [(*trial.randn(3, *shape), rate, orthogonalize) for shape, rate in sizes]
    Cases(cases, STEP_MISTAKES, returns=["the new weight", "the new velocity"])(trial)


NEWTON_SCHULZ = Exercise(
    "newton-schulz", "function (matrices (N, r, c)) -> (N, r, c)", newton_schulz, _probe_iteration
)
SIGNATURE = "function (weight, gradient, velocity, rate, orthogonalise) -> weight, velocity"
MUON = Exercise("muon-step", SIGNATURE, muon_step, _probe_step)
