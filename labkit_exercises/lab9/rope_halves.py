"""The exercise `rope-halves`: RoPE in Hugging Face's layout, from any starting position."""

from functools import partial

import torch
from torch import Tensor

from labkit import models
from labkit.checks import Cases, Exercise, Trial
from labkit_exercises.shared.feedback import Feedback

FEEDBACK = Feedback(
    interleaved="You pair adjacent features, as in part 4a. Here feature i is paired with feature i + d / 2.",
    output_interleaved="You pair the halves correctly, but interleave the results. Put each half back in its place.",
    start_ignored="Your positions count from 0. After `start` cached tokens, the first new one is at `start`.",
    off_by_one="Your first position is start + 1.",
    one_position="Every token gets the position `start`. It is the position of the first token only.",
    base_ignored="You use a base of 10,000, whatever `base` is.",
    wrong_direction="You rotate by the negative of the angle. Check the signs of the sines.",
    not_a_rotation="Both of your sines have the same sign, so the lengths of the pairs change.",
    wrong_frequencies="Your exponent is not -2i / d, for i = 0 to d / 2 - 1.",
    half_overwritten="Your second half is computed from the first half after that was rotated. Keep the original.",
    halves_swapped="Your two halves come out in the other order.",
)


def _rotate(
    x: Tensor, start: int, base: float, power: float = 1, step: int = 1, signs: tuple = (-1, 1)
) -> Tensor:
    length, d = x.shape[-2:]
    angles = (start + step * torch.arange(length))[:, None] * base ** (-power * torch.arange(0, d, 2) / d)
    a, b = x.chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([a * cos + signs[0] * b * sin, b * cos + signs[1] * a * sin], -1)


def _overwritten(x: Tensor, start: int, base: float) -> Tensor:
    b = x.chunk(2, -1)[1]
    a = _rotate(x, start, base).chunk(2, -1)[0]
    return torch.cat([a, _rotate(torch.cat([a, b], -1), start, base).chunk(2, -1)[1]], -1)


def _interleave(x: Tensor) -> Tensor:
    return torch.stack(x.chunk(2, -1), -1).flatten(-2)


def _separate(x: Tensor) -> Tensor:
    return torch.cat([x[..., 0::2], x[..., 1::2]], -1)


MISTAKES = FEEDBACK.mistakes(
    interleaved=[
        lambda x, *rest: _interleave(_rotate(_separate(x), *rest)),
        lambda x, *rest: _rotate(_separate(x), *rest),
    ],
    output_interleaved=lambda *case: _interleave(_rotate(*case)),
    start_ignored=lambda x, _, base: _rotate(x, 0, base),
    off_by_one=lambda x, start, base: _rotate(x, start + 1, base),
    one_position=partial(_rotate, step=0),
    base_ignored=lambda x, start, _: _rotate(x, start, 10000),
    wrong_direction=partial(_rotate, signs=(1, -1)),
    not_a_rotation=[partial(_rotate, signs=(sign, sign)) for sign in (1, -1)],
    wrong_frequencies=[partial(_rotate, power=power) for power in (0.5, 2, -1)],
    half_overwritten=_overwritten,
    halves_swapped=lambda x, *rest: _rotate(x, *rest).roll(x.size(-1) // 2, -1),
)


def _cases(trial: Trial) -> list[tuple]:
    settings = (((1, 1, 2, 4), 0, 100.0), ((2, 3, 5, 8), 4, 50.0), ((1, 2, 1, 6), 7, 100000))
    return [(trial.randn(*shape), start, base) for shape, start, base in settings]


ROPE = Exercise(
    "rope-halves",
    "function (x (B,H,T,d), start, base) -> x's shape",
    models.rotate_halves,
    Cases(_cases, MISTAKES, gradients=["x"]),
)
