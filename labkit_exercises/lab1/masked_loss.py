"""The exercise `masked-loss`: the mean cross-entropy over the tokens that are not padding."""

import torch
from torch import Tensor
from torch.nn import functional as F

from labkit.checks import Cases, Exercise, Trial, probes
from labkit_exercises.shared.feedback import Feedback
from labkit_exercises.shared.masks import real_tokens

TAGS = 5
NO_TAG = -1
FEEDBACK = Feedback(
    pad_in_loss__crash="It works only when there is no padding. Is -1 treated as a tag? {failure.text}",
    pad_in_loss="The logits at the padding change your loss. Leave those positions out.",
    pad_in_mean="You divide by the number of positions, including the padding.",
    sentence_mean="You average over sentences, so a word in a short sentence counts for more.",
    real_tag_masked="You leave out tag 0, which is a real tag. Which value marks the padding here?",
    view_for_transpose="You reshape the logits to (B, n_tags, T), which scrambles them. A reshape cannot swap axes.",
    wrong_sign="Your loss is negative. Cross-entropy is the negative log-probability of the right tag.",
)


def _token_losses(logits: Tensor, tags: Tensor) -> Tensor:
    return F.cross_entropy(logits.mT, tags, ignore_index=NO_TAG, reduction="none")


def masked_loss(scores: Tensor, tags: Tensor) -> Tensor:
    return _token_losses(scores, tags).sum() / (tags != NO_TAG).sum()


MISTAKES = FEEDBACK.mistakes(
    pad_in_loss=[
        lambda z, tags: masked_loss(z, tags.clamp(min=0)),
        lambda z, tags: masked_loss(z, tags % TAGS),
    ],
    pad_in_mean=lambda z, tags: _token_losses(z, tags).mean(),
    sum_not_mean=lambda z, tags: _token_losses(z, tags).sum(),
    sentence_mean=lambda z, tags: (_token_losses(z, tags).sum(1) / (tags != NO_TAG).sum(1)).mean(),
    real_tag_masked=lambda z, tags: masked_loss(z, tags.where(tags > 0, NO_TAG)),
    softmax_before_ce=lambda z, tags: masked_loss(z.softmax(2), tags),
    view_for_transpose=lambda z, tags: masked_loss(z.reshape(len(z), TAGS, -1).mT, tags),
    wrong_sign=lambda z, tags: -masked_loss(z, tags),
)


def _probe(trial: Trial) -> None:
    def case(*lengths: int) -> tuple[Tensor, Tensor]:
        is_real = real_tokens(lengths)
        tags = torch.randint(TAGS, is_real.shape, generator=trial.generator)
        tags[0, :2] = torch.tensor([0, TAGS - 1])
        return 2 * trial.randn(*is_real.shape, TAGS), tags.where(is_real, NO_TAG)

    cases = [case(3, 3), case(3, 7, 1, 6), case(6, 2, 4)]
    trial.call(trial.answer, *cases[0])
    if failure := probes.failure_of(trial.call, trial.answer, *cases[1]):
        raise FEEDBACK.failure("pad_in_loss__crash", failure=failure)
    Cases(cases, MISTAKES, returns="the loss", gradients=["the logits"], read=_scalar)(trial)


def _scalar(loss: Tensor, *case: Tensor) -> Tensor:
    return loss.squeeze() if torch.is_tensor(loss) else loss


LOSS = Exercise(
    "masked-loss", "function (scores (B,T,n_tags), tags (B,T)) -> the mean loss", masked_loss, _probe
)
