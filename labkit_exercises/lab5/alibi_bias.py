"""The exercise `alibi-bias`: attention with linear biases (ALiBi)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from labkit import models
from labkit.checks import Cases, Exercise, Trial, difference
from labkit_exercises.shared.feedback import Feedback

FEEDBACK = Feedback(
    off_spec=["signed_distance", "earlier_keys_only"],
    wrong_sign="Your bias rewards distance. Check its sign.",
    signed_distance="Later keys get a positive bias. A causal mask would hide that, but an encoder would not.",
    integer_division="Your slopes are right only when the number of heads divides 8. Is a division rounded?",
    slopes_fixed="Your slopes halve from head to head, which is right for eight heads only. Where does n come in?",
    heads_from_zero="You count the heads from 0.",
    bias_scaled="Your bias is divided by a square root. It is added after the attention scores are scaled.",
    one_slope="All your heads have the same slope, so none can look further than another.",
    earlier_keys_only="Only earlier keys are penalized by their distance. A decoder would not notice, but an encoder "
    "would. What should a key three positions later get?",
)


def alibi_bias(n_heads: int, length: int) -> Tensor:
    return _with_exponents(lambda h, n: -8 * h / n)(n_heads, length)


def _with_exponents(exponent: Callable[[Tensor, int], Tensor]) -> Callable[[int, int], Tensor]:
    """Return an ALiBi in which head h of n, counting from 1, has the slope `2 ** exponent(h, n)`."""

    def bias(n_heads: int, length: int) -> Tensor:
        slopes = 2.0 ** exponent(torch.arange(1, n_heads + 1), n_heads)
        return -slopes[:, None, None] * (torch.arange(length)[:, None] - torch.arange(length)).abs()

    return bias


MISTAKES = FEEDBACK.mistakes(
    wrong_sign=lambda n, t: -alibi_bias(n, t),
    signed_distance=lambda n, t: alibi_bias(n, t).tril() - alibi_bias(n, t).triu(),
    integer_division=[_with_exponents(lambda h, n: -(8 // n) * h), _with_exponents(lambda h, n: -8 * h // n)],
    slopes_fixed=_with_exponents(lambda h, _: -h),
    heads_from_zero=_with_exponents(lambda h, n: -8 * (h - 1) / n),
    bias_scaled=[lambda n, t: alibi_bias(n, t) / n**0.5, lambda n, t: alibi_bias(n, t) / t**0.5],
)


def _accept_papers_slopes(result: Any, n_heads: int, length: int) -> Any:
    """When the head count is no power of two, the paper's code adds every other slope of the next power."""
    power = 2 ** (n_heads.bit_length() - 1)
    papers = torch.cat([alibi_bias(power, length), alibi_bias(2 * power, length)[::2]])[:n_heads]
    is_papers = torch.is_tensor(result) and not difference(papers, result)
    return alibi_bias(n_heads, length) if is_papers else result


def _probe(trial: Trial) -> None:
    bias = trial.call(trial.answer, 4, 3)
    if torch.is_tensor(bias) and bias.shape == (4, 3, 3) and (bias == bias[0]).all():
        raise FEEDBACK.failure("one_slope")

    def right_for_earlier_keys(n: int, t: int) -> Tensor:
        return alibi_bias(n, t).where(models.causal_mask(t), trial.call(trial.answer, n, t))

    mistakes = MISTAKES + FEEDBACK.mistakes(earlier_keys_only=right_for_earlier_keys)
    if Cases([(2, 3), (4, 6), (8, 5), (16, 7), (1, 4), (3, 1)], mistakes)(trial):
        Cases([(3, 4), (6, 5)], read=_accept_papers_slopes)(trial)


ALIBI = Exercise("alibi-bias", "function (n_heads, length) -> (n_heads, length, length)", alibi_bias, _probe)
