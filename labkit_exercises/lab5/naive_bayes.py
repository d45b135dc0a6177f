"""The exercise `naive-bayes`: a multinomial naive Bayes classifier with Laplace smoothing."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from labkit.checks import Cases, Exercise
from labkit_exercises.shared.feedback import Feedback

Rows = Sequence[tuple[list[int], int]]
Texts = Sequence[list[int]]

FEEDBACK = Feedback(
    off_spec=["prior_added"],
    smoothing_denominator="A class's probabilities do not sum to 1. How much did the smoothing add to its total count?",
    normalised_over_classes="Your probabilities sum to 1 over the classes. They should do so over the words.",
    repeats_lost="A word that occurs twice in a sentence counts once. Note that `x[ids] += 1` adds only once.",
    not_logs="You return the product, which underflows to 0.",
    argument_ignored="You add 1, whatever `extra` is.",
    prior_added="You favour the classes with more rows. Here the prior over the classes is uniform.",
)


def naive_bayes(rows: Rows, texts: Texts, n_classes: int, vocabulary_size: int, extra: float) -> Tensor:
    return _score(rows, texts, n_classes, vocabulary_size, extra)


def _counts(texts: Texts, size: int, repeats: bool) -> Tensor:
    counts = torch.stack([torch.tensor(ids, dtype=torch.long).bincount(minlength=size) for ids in texts])
    return counts.float() if repeats else counts.bool().float()


def _score(
    rows: Rows,
    texts: Texts,
    n_classes: int,
    size: int,
    extra: float,
    total: Callable[[Tensor, float], Tensor] = lambda counts, extra: (counts + extra).sum(1, keepdim=True),
    repeats: tuple[bool, bool] = (True, True),
) -> Tensor:
    """Score the texts. `repeats` says whether a repeated word counts again in the rows, and in the texts."""
    labels = torch.tensor([label for _, label in rows])
    by_row = _counts([ids for ids, _ in rows], size, repeats[0])
    counts = torch.zeros(n_classes, size).index_add(0, labels, by_row)
    return _counts(texts, size, repeats[1]) @ ((counts + extra) / total(counts, extra)).log().T


ROWS = [([4, 5, 4], 0), ([6], 1), ([5, 6, 6, 3], 0), ([3, 4], 2), ([2, 2, 5], 0)]
TEXTS = [[4], [6, 6, 5], [1, 3], [2, 4, 5, 6, 3]]
LOG_PRIOR = (torch.tensor([3, 1, 1]) / 5).log()
WRONG_TOTALS = [
    lambda counts, extra: counts.sum(1, keepdim=True),
    lambda counts, extra: counts.sum(1, keepdim=True) + extra,
    lambda counts, extra: (counts + 1).sum(1, keepdim=True),
]
MISTAKES = FEEDBACK.mistakes(
    smoothing_denominator=[partial(_score, total=total) for total in WRONG_TOTALS],
    normalised_over_classes=partial(_score, total=lambda counts, extra: (counts + extra).sum(0)),
    repeats_lost=[partial(_score, repeats=pair) for pair in ((False, True), (True, False), (False, False))],
    not_logs=lambda *case: _score(*case).exp(),
    argument_ignored=lambda rows, texts, n, size, _: _score(rows, texts, n, size, 1),
    prior_added=lambda *case: _score(*case) + LOG_PRIOR,
)
SIGNATURE = "function (rows, texts, n_classes, vocabulary_size, extra) -> (len(texts), n_classes)"
PROBE = Cases([(ROWS, TEXTS, 3, 7, 1.0), (ROWS, TEXTS, 3, 9, 0.3)], MISTAKES)
BAYES = Exercise("naive-bayes", SIGNATURE, naive_bayes, PROBE)
