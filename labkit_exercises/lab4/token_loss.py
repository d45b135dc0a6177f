"""The exercise `token-loss`: the mean cross-entropy of the tokens that are not padding."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from labkit.checks import Cases, Exercise, Trial
from labkit.data.text import PAD
from labkit_exercises.shared.feedback import Feedback

TOKENS = 9
TARGETS = [[4, 1, 3], [3, 0, 0]], [[8, 3, 0, 0, 0], [5, 2, 7, 1, 3], [6, 6, 4, 3, 0], [3, 0, 0, 0, 0]]

FEEDBACK = Feedback(
    pad_in_loss="You compute the loss on the padding too.",
    pad_in_loss__count="Padding is out of your sum, but in your count.",
    sentence_mean="You average over sentences, so the tokens of a short one count for more.",
    wrong_base="That is in bits, not in nats.",
)


def token_loss(logits: Tensor, targets: Tensor) -> float:
    return float(F.cross_entropy(logits.transpose(1, 2), targets, ignore_index=PAD))


def _losses(logits: Tensor, targets: Tensor, ignore: int = PAD) -> Tensor:
    return F.cross_entropy(logits.transpose(1, 2), targets, reduction="none", ignore_index=ignore)


def _cases(trial: Trial) -> Iterator[tuple[Tensor, Tensor]]:
    for targets in map(torch.tensor, TARGETS):
        yield 2 * trial.randn(*targets.shape, TOKENS), targets


MISTAKES = FEEDBACK.mistakes(
    pad_in_loss=lambda x, y: _losses(x, y, -1).mean(),
    pad_in_loss__count=lambda x, y: _losses(x, y).mean(),
    sentence_mean=lambda x, y: (_losses(x, y).sum(1) / (y != PAD).sum(1)).mean(),
    sum_not_mean=lambda x, y: _losses(x, y).sum(),
    softmax_before_ce=lambda x, y: token_loss(x.softmax(2), y),
    wrong_base=lambda x, y: token_loss(x, y) / math.log(2),
)
SIGNATURE = "function (logits (B,T,V), targets (B,T)) -> a number"
LOSS = Exercise("token-loss", SIGNATURE, token_loss, Cases(_cases, MISTAKES, returns="the loss"))
