"""The check of verification in speculative decoding: which draft tokens to accept, and what to sample next."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from labkit.checks import Cases, Exercise, Trial, difference, probes
from labkit_exercises.shared.feedback import Feedback, wrong_return

FEEDBACK = Feedback(
    coins_ignored__random="You sample random numbers of your own. Use the `coins` that you are given.",
    ratio_inverted="You accept with probability q / p. A token that the draft proposes too often should be at risk.",
    selection_inverted="You accept a draft token when its coin is above the ratio. Check your comparison.",
    draft_ignored="You accept with the target's probability alone, whatever the draft's probability was.",
    coins_ignored="You reject every token that is less likely under the target than under the draft. Use the coins.",
    one_coin="One coin decides every draft token. Each token has its own.",
    goes_on_after_rejection="You accept tokens after a rejection, but they follow a token that is no longer there.",
    off_by_one="Your count includes the token that is still to be sampled.",
    off_by_one__rejected="Your count includes the rejected token.",
    wrong_bonus="When every draft token is accepted, your distribution is wrong. Which row of `target` comes next?",
    resampled_from_target="After a rejection you sample from the target itself, so the tokens that the draft favours "
    "are sampled too often.",
    only_guess_removed="You remove only the rejected token. Acceptance has already given the others some probability.",
    not_renormalised="Your residual distribution does not sum to 1.",
    residual_reversed="Your residual holds the tokens that the draft proposes too often, not too rarely.",
    residual_not_clamped="A token that the draft proposes too often should get probability 0 in the residual, but "
    "yours does not. What does p - q sum to?",
    softmax_again="You take a softmax of the residual, which gives its zeros a positive probability.",
)
# The draft tokens 2, 0, 4 and 1 have ratios p / q of 0.5, 2, 0.25 and 0.8.
DRAFT = [[2, 2, 12, 2, 1, 1], [4, 6, 2, 3, 3, 2], [1, 3, 2, 4, 8, 2], [2, 10, 2, 2, 4, 0]]
TARGET = [[7, 1, 6, 4, 2, 0], [8, 2, 4, 2, 2, 2], [6, 2, 5, 4, 2, 1], [1, 8, 6, 1, 2, 2], [4, 2, 1, 8, 3, 2]]
COINS = [[0.7, 0.3, 0.15, 0.2], [0.45, 0.95, 0.6, 0.3], [0.2, 0.7, 0.15, 0.9], [0.4, 0.9, 0.2, 0.7]]


def _leading(passed: Tensor) -> int:
    return int(passed.cumprod(0).sum())


def _normalized(weights: Tensor) -> Tensor:
    return weights / weights.sum()


def _count(rule: Callable, guesses: list[int], draft: Tensor, target: Tensor, coins: Tensor) -> int:
    """Apply a rule `(p, q, coins)` to the draft tokens' probabilities under the target and the draft."""
    rows = list(range(len(guesses)))
    return rule(target[rows, guesses], draft[rows, guesses], coins)


def review(guesses: list[int], draft: Tensor, target: Tensor, coins: Tensor) -> tuple[int, Tensor]:
    kept = _count(lambda p, q, coins: _leading(coins < p / q), guesses, draft, target, coins)
    return kept, target[kept] if kept == len(guesses) else _normalized((target[kept] - draft[kept]).relu())


def _residual(rule: Callable, guesses: list[int], draft: Tensor, target: Tensor, coins: Tensor) -> Tensor:
    """Apply a rule `(p, q, i)` to the two distributions at the rejected token, whose id is i."""
    kept, _ = review(guesses, draft, target, coins)
    return rule(target[kept], draft[kept], torch.tensor(guesses[kept]))


COUNT_MISTAKES = FEEDBACK.mistakes(
    ratio_inverted=partial(_count, lambda p, q, coins: _leading(coins < q / p)),
    selection_inverted=partial(_count, lambda p, q, coins: _leading(coins > p / q)),
    draft_ignored=partial(_count, lambda p, q, coins: _leading(coins < p)),
    coins_ignored=partial(_count, lambda p, q, coins: _leading(p >= q)),
    one_coin=partial(_count, lambda p, q, coins: _leading(coins[0] < p / q)),
    goes_on_after_rejection=partial(_count, lambda p, q, coins: int((coins < p / q).sum())),
    off_by_one=partial(_count, lambda p, q, coins: _leading(coins < p / q) + 1),
    off_by_one__rejected=partial(_count, lambda p, q, coins: min(_leading(coins < p / q) + 1, len(p))),
)
RESIDUAL_MISTAKES = FEEDBACK.mistakes(
    resampled_from_target=partial(_residual, lambda p, q, i: p),
    only_guess_removed=partial(_residual, lambda p, q, i: _normalized(p.index_fill(0, i, 0))),
    not_renormalised=partial(_residual, lambda p, q, i: (p - q).relu()),
    residual_reversed=partial(_residual, lambda p, q, i: _normalized((q - p).relu())),
    residual_not_clamped=partial(_residual, lambda p, q, i: _normalized((p - q).abs())),
    softmax_again=partial(_residual, lambda p, q, i: (p - q).relu().softmax(0)),
)


def _read_count(result: Any, *_: Any) -> Any:
    if not isinstance(result, tuple | list) or len(result) != 2 or isinstance(result[0], list):
        raise wrong_return(result, "a count and a distribution")
    return result[0]


def _read_distribution(result: Any, *_: Any) -> Tensor:
    (distribution,) = probes.tensors(result[1], "the distribution")
    if (distribution < 0).any() or not distribution.isfinite().all():
        raise FEEDBACK.failure("residual_not_clamped")
    return distribution


def _probe(trial: Trial) -> None:
    draft = torch.tensor(DRAFT) / 20
    target = torch.tensor(TARGET) / 20
    cases = [([2, 0, 4, 1], draft, target, torch.tensor(coins)) for coins in COINS]
    cases += [
        ([token], draft[:1], target[:2], torch.tensor([coin])) for token, coin in ((5, 0.01), (0, 0.99))
    ]
    trial.call(trial.answer, *cases[0])
    if trial.watch.saw("rand", "rand_like", "bernoulli", "uniform_"):
        raise FEEDBACK.failure("coins_ignored__random")
    rejections = [case for case in cases if review(*case)[0] < len(case[0])]
    counts = Cases(cases, COUNT_MISTAKES, returns="the count", read=_read_count)
    residuals = Cases(rejections, RESIDUAL_MISTAKES, returns="the distribution", read=_read_distribution)
    if counts(trial, lambda *case: review(*case)[0]) and residuals(trial, lambda *case: review(*case)[1]):
        for case in cases:
            if difference(review(*case)[1], trial.call(trial.answer, *case)[1]):
                raise FEEDBACK.failure("wrong_bonus")


SIGNATURE = "function (guesses, draft (n,V), target (n+1,V), coins (n,)) -> accepted, distribution (V,)"
REVIEW = Exercise("speculative-review", SIGNATURE, review, _probe)
