"""The exercise `masked-attention`: scaled dot-product attention for all heads at once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from labkit import models
from labkit.checks import Cases, Exercise, Mistake, Trial, close, probes
from labkit_exercises.shared.feedback import Feedback

RESULTS = ("the output", "the weights")

FEEDBACK = Feedback(
    no_scale="You do not divide the attention scores by anything.",
    wrong_scale="Your attention scores have the wrong divisor. What is d here?",
    softmax_over_queries="Your weights sum to 1 over the queries. Which axis holds the keys?",
    softmax_wrong_axis="Your weights sum to 1 over the heads. Which axis holds the keys?",
    mask_ignored="The mask changes nothing. Do you keep what masked_fill returns?",
    mask_inverted="You hide the keys where the mask is True, but True means that attention is allowed.",
    mask_with_zero="Masked keys still get weight. What does the softmax make of a score of 0?",
    mask_convention="You add the mask to the scores, which adds only 0 or 1. A masked key needs a score of minus "
    "infinity.",
    mask_after_softmax="With a mask, your weights sum to less than 1. Is it applied before the softmax?",
    swapped_returns="You return the weights first. The output comes first.",
    context_mismatch="Your output is not the sum of v, weighted by the weights you return.",
)


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    divisor: float = 0,
    softmax: Callable[[Tensor, Any], Tensor] = lambda scores, mask: scores.softmax(3),
) -> tuple[Tensor, Tensor]:
    """Compute attention with another divisor, or with another way to turn scores and a mask into weights."""
    weights = softmax(q @ k.mT / (divisor or q.size(3) ** 0.5), mask)
    return weights @ v, weights


def _unmasked_mistakes(q: Tensor, k: Tensor) -> list[Mistake]:
    d = q.size(3)
    divisors = [d, d**2, d**-0.5, *(n**0.5 for n in (d * q.size(1), *q.shape[:3], k.size(2)))]
    return FEEDBACK.mistakes(
        no_scale=partial(_attend, divisor=1),
        wrong_scale=[partial(_attend, divisor=n) for n in divisors],
        softmax_over_queries=partial(_attend, softmax=lambda scores, _: scores.softmax(2)),
        softmax_wrong_axis=partial(_attend, softmax=lambda scores, _: scores.softmax(1)),
    )


MASK_MISTAKES = FEEDBACK.mistakes(
    mask_ignored=_attend,
    mask_inverted=lambda q, k, v, mask: models.attend(q, k, v, ~mask),
    mask_with_zero=partial(_attend, softmax=lambda scores, mask: (scores * mask).softmax(3)),
    mask_convention=partial(_attend, softmax=lambda scores, mask: (scores + mask).softmax(3)),
    mask_after_softmax=partial(_attend, softmax=lambda scores, mask: scores.softmax(3) * mask),
)


def _read(result: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Any:
    output, weights = probes.tensors(result, *RESULTS)
    shape = (*q.shape[:3], k.size(2))
    if (output.shape, weights.shape) == (shape, q.shape):
        raise FEEDBACK.failure("swapped_returns")
    probes.expect_shape(output, q.shape, "the output", [q, k, v, mask])
    probes.expect_shape(weights, shape, "the weights", [q, k, v, mask])
    probes.expect_finite([weights])
    if not close(output, weights @ v):
        raise FEEDBACK.failure("context_mismatch")
    return output, weights


def _probe(trial: Trial) -> None:
    q = trial.randn(2, 3, 5, 4)
    k, v = trial.randn(2, 2, 3, 7, 4)
    padding = (torch.arange(7) < torch.tensor([[4], [6]]))[:, None, None]
    stages: list[tuple[list[Any], list[Mistake]]] = [
        ([(q, k, v, None)], _unmasked_mistakes(q, k)),
        ([(q, k, v, padding), (q, k, v, models.causal_mask(7)[1:6])], MASK_MISTAKES),
        ([(trial.randn(1, 1, 1, 9), *trial.randn(2, 1, 1, 2, 9), None)], []),
    ]
    for cases, mistakes in stages:
        if not Cases(cases, mistakes, returns=RESULTS, read=_read, gradients=["q", "k", "v"])(trial):
            return


SIGNATURE = "function (q (B,h,Q,d), k, v, mask=None) -> (B,h,Q,d), (B,h,Q,K)"
ATTENTION = Exercise("masked-attention", SIGNATURE, models.attend, _probe, (F.scaled_dot_product_attention,))
