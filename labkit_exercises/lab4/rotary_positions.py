"""The exercises `rotary-positions` and `rotary-attention`: rotary positional encoding (RoPE)."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from labkit import models
from labkit.checks import Cases, Exercise, Trial, close, probes
from labkit_exercises.lab4.multi_head_attention import HEADS, MULTI_HEAD, WIDTH
from labkit_exercises.lab4.split_and_join_heads import split_heads
from labkit_exercises.shared.batches import same_shape_runner
from labkit_exercises.shared.feedback import Feedback, first

SHAPE = (3, 5, WIDTH)
FROM_POSITION = "It should come from the token's position along axis 2."

FEEDBACK = Feedback(
    off_spec=["wrong_direction", "not_interleaved"],
    positions_added="You add the sinusoids to x. Here they are the sines and cosines of the angles to rotate it by.",
    batch_as_heads="Your angle grows along the batch or the heads. Which axis holds the positions?",
    sin_cos_swapped="Position 0 is rotated by a right angle, so your sines and cosines are swapped. Which columns "
    "hold which?",
    pairs_scattered="Your values are right, but every a comes first and then every b. Put each pair back side by side.",
    exponent_doubled="Your frequencies are the squares of the right ones. Does your index already step by 2?",
    wrong_direction="You rotate the other way. Check the signs.",
    not_interleaved="You pair column i with column i + d/2. Here a pair is two adjacent columns.",
    rope_ignores_position__values="Your angle depends on the values in x. " + FROM_POSITION,
    rope_ignores_position="Every position is rotated by the same angle. " + FROM_POSITION,
    rope_unused="You never call the `rotate` that you are given.",
    rope_before_split="You give rotate {shape}, but it takes (B, h, T, d).",
    rope_before_projection="You rotate before the projection, which mixes the pairs up again.",
    rope_on_values="You rotate the values too. Positions should affect only the attention scores.",
    rope_on_one_side="The queries and keys are not each rotated once, so the scores depend on absolute positions.",
    rope_unused__result="The rotation never reaches the scores. Do you keep what rotate returns?",
)


def _rotate(x: Tensor, factor: float = 1, sign: int = 1, axis: int = 2, halves: bool = False) -> Tensor:
    """Apply RoPE with another exponent, direction, position axis or pairing of the features."""
    positions = torch.arange(x.size(axis)).view(-1, *[1] * (3 - axis))
    angles = sign * positions * 10000 ** (-factor * torch.arange(0, x.size(3), 2) / x.size(3))
    a, b = x.chunk(2, 3) if halves else (x[..., 0::2], x[..., 1::2])
    rotated = a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()
    return torch.cat(rotated, 3) if halves else torch.stack(rotated, 4).flatten(3)


MISTAKES = FEEDBACK.mistakes(
    positions_added=lambda x: x + models.sinusoids(*x.shape[2:]),
    batch_as_heads=[partial(_rotate, axis=axis) for axis in (0, 1)],
    sin_cos_swapped=lambda x: _rotate(torch.stack([-x[..., 1::2], x[..., 0::2]], 4).flatten(3), sign=-1),
    pairs_scattered=lambda x: _rotate(x).unflatten(3, (-1, 2)).mT.flatten(3),
    exponent_doubled=partial(_rotate, factor=2),
    wrong_direction=partial(_rotate, sign=-1),
    not_interleaved=partial(_rotate, halves=True),
)


def _probe_rotation(trial: Trial) -> None:
    run = same_shape_runner(trial, trial.answer)
    a, b = trial.randn(2, 3, 2, 5, 6)
    repeated = run(a[0, 0, 0].expand_as(a))
    if not close(run((a + b) / 2), (run(a) + run(b)) / 2, 0.05):
        raise FEEDBACK.failure("rope_ignores_position__values")
    if close(repeated, repeated[0, 0, 0]):
        raise FEEDBACK.failure("rope_ignores_position")
    Cases([trial.randn(1, 1, 2, 4), a], MISTAKES, gradients=["x"])(trial)


class RotaryAttention(models.MultiHeadAttention):
    def __init__(self, d_model: int, n_heads: int, rotate: Callable[[Tensor], Tensor]) -> None:
        super().__init__(d_model, n_heads, rotate)


def _check_what_is_rotated(trial: Trial) -> None:
    """Pass a `rotate` that only scales. Doubling both queries and keys must multiply the scores by 4."""
    factor = 1.0
    given = []

    def scale(x: Tensor) -> Tensor:
        given.append(x.detach().clone())
        return factor * x

    def run(*inputs: Tensor) -> tuple[Tensor, Tensor]:
        output, weights = probes.tensors(trial.call(module, *inputs, None), "the output", "the weights")
        return output, weights.log() - weights.log().mean(-1, keepdim=True)

    module = trial.build(WIDTH, HEADS, scale)
    inputs = trial.randn(3, *SHAPE) / 2
    one_key = inputs[:, :, :1]  # with one key, the scores do not affect the output
    _, scores = run(*inputs)
    output, _ = run(*one_key)
    unprojected = [split_heads(x, HEADS) for x in inputs]
    if not given:
        raise FEEDBACK.failure("rope_unused")
    if given[0].shape[2:] != unprojected[0].shape[2:]:
        raise FEEDBACK.failure("rope_before_split", shape=tuple(given[0].shape))
    if any(torch.equal(seen, x) for seen in given for x in unprojected):
        raise FEEDBACK.failure("rope_before_projection")
    factor = 2.0
    if not close(run(*one_key)[0], output):
        FEEDBACK.report(trial, "rope_on_values")
    _, scaled = run(*inputs)
    key = first(
        rope_unused__result=close(scaled, scores, 1e-3), rope_on_one_side=not close(scaled, 4 * scores, 1e-3)
    )
    FEEDBACK.report(trial, key)


def _probe_attention(trial: Trial) -> None:
    answer = trial.answer
    module = trial.build(WIDTH, HEADS, lambda x: x)
    probes.failure_of(trial.call, module, *trial.randn(3, *SHAPE), None)  # finds a stub under its own name
    with trial.through(lambda d_model, n_heads: answer(d_model, n_heads, lambda x: x)):
        MULTI_HEAD.probe(trial)
    if not trial.mistaken:
        _check_what_is_rotated(trial)


ROTARY = Exercise("rotary-positions", "function (x (B,h,T,d)) -> (B,h,T,d)", models.rotate, _probe_rotation)
ATTENTION = Exercise(
    "rotary-attention",
    "class (d_model, n_heads, rotate) with forward(q, k, v, mask=None) -> (B,Q,d), (B,heads,Q,K)",
    RotaryAttention,
    _probe_attention,
    MULTI_HEAD.forbidden,
)
