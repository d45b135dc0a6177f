"""The exercise `translator-loss`: the summed cross-entropy under teacher forcing, and the number of tokens."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from labkit.checks import Cases, Exercise, Trial
from labkit.data.text import BOS, EOS, PAD
from labkit_exercises.shared.batches import check_edge, reaches
from labkit_exercises.shared.feedback import Feedback

Transform = Callable[[Tensor], Tensor]
TARGETS = [[5, 9, 4, EOS], [7, EOS, PAD, PAD]], [[6, 1, EOS, PAD, PAD], [10, 4, 4, 8, EOS], [EOS, *[PAD] * 4]]
FEEDBACK = Feedback(
    unshifted_targets="At each step the decoder is fed the very word that it must predict, so it would learn to copy.",
    no_start_token="The first token that the decoder is fed is not the start token.",
    unshifted_targets__column="After the start token, the decoder is fed the very words that it must predict. Which "
    "column of the target should be dropped?",
    pad_in_loss="The padding is in your total or your count, so the loss depends on the rest of the batch.",
    end_token_dropped="The end token is left out, so the model would never learn to stop.",
    first_word_dropped="The first word is never predicted. These targets have no start token, so you must add one.",
    mean_not_sum="Your total is already divided by the count, but the training loop does that.",
    not_normalised="You treat the logits as log-probabilities. What makes a step's probabilities sum to 1?",
    softmax_wrong_axis="Your probabilities sum to 1 over the steps, not over the vocabulary.",
    wrong_sign="Your total is the log-likelihood, which training would decrease. The loss is its negative.",
    no_gradient="The total is right, but no gradient flows from it. Look for .item(), float() or .detach().",
)


def _shift_right(target: Tensor) -> Tensor:
    return F.pad(target[:, :-1], (1, 0), value=BOS)


def translator_loss(predict: Transform, target: Tensor) -> tuple[Tensor, int]:
    logits = predict(_shift_right(target)).flatten(0, 1)
    total = F.cross_entropy(logits, target.flatten(), ignore_index=PAD, reduction="sum")
    return total, int((target != PAD).sum())


def _loss(
    predict: Transform,
    target: Tensor,
    shift: Transform = _shift_right,
    normalize: Transform = lambda logits: logits.log_softmax(2),
    is_counted: Transform = lambda target: target != PAD,
) -> tuple[float, int]:
    """Compute the total and the count, with room for a mistake at each step."""
    log_probabilities = normalize(predict(shift(target))).gather(2, target[..., None])
    return -log_probabilities[is_counted(target)].sum().item(), int(is_counted(target).sum())


MISTAKES = FEEDBACK.mistakes(
    unshifted_targets=partial(_loss, shift=lambda target: target),
    no_start_token=[
        partial(_loss, shift=lambda t: t.roll(1, 1)),
        partial(_loss, shift=lambda t: F.pad(t, (1, -1))),
    ],
    unshifted_targets__column=partial(_loss, shift=lambda target: F.pad(target[:, 1:], (1, 0), value=BOS)),
    pad_in_loss=partial(_loss, is_counted=lambda target: target >= PAD),
    end_token_dropped=partial(_loss, is_counted=lambda target: (target != PAD) & (target != EOS)),
    first_word_dropped=lambda predict, target: _loss(predict, target[:, 1:], shift=lambda _: target[:, :-1]),
    mean_not_sum=lambda *case: (_loss(*case)[0] / _loss(*case)[1], None),
    softmax_before_ce=partial(_loss, normalize=lambda logits: logits.softmax(2).log_softmax(2)),
    not_normalised=partial(_loss, normalize=lambda logits: logits),
    softmax_wrong_axis=partial(_loss, normalize=lambda logits: logits.log_softmax(1)),
    wrong_sign=partial(_loss, normalize=lambda logits: -logits.log_softmax(2)),
)


def _probe(trial: Trial) -> None:
    table = trial.randn(11, 11).requires_grad_()

    def predict(tokens: Tensor) -> Tensor:
        """Return logits that depend on all the tokens so far, as a decoder's do."""
        return F.embedding(tokens, table).cumsum(1)

    cases = [(predict, torch.tensor(rows)) for rows in TARGETS]
    if Cases(cases, MISTAKES, returns=("the total", "the count"))(trial, _loss):
        total, _ = trial.call(trial.answer, *cases[0])
        if not torch.is_tensor(total) or not reaches(trial, total, table):
            FEEDBACK.report(trial, "no_gradient")
        check_edge(trial, "batch_of_one", trial.call, trial.answer, predict, torch.tensor([[8, 5, EOS]]))


LOSS = Exercise(
    "translator-loss", "function (predict, target (B,T)) -> total, count", translator_loss, _probe
)
