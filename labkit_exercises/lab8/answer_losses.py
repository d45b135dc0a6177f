"""The checks of loss masking: the batch, its loss, and each answer's log-probability."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from labkit.checks import Cases, Exercise, Trial, probes
from labkit_exercises.shared.feedback import Feedback, wrong_return

IGNORE = -100
Rows = list[list[int]]
FEEDBACK = Feedback(
    wrong_inputs="For {case}, the inputs should be {expected}, but are {actual}.",
    prompt_counted="The prompt's tokens are targets too, so the model would learn to produce prompts.",
    padding_counted="The targets are padded with `pad`, so the model would learn to predict padding.",
    first_token_lost="The answer's first token is never a target. Which input position predicts it?",
    unshifted_targets="Each target is its own input token, not the next token.",
    masked_by_value="A real token is ignored when its id equals `pad`. Use the lengths to find the padding.",
    sum_not_mean="Your loss is the sum over the tokens, not their mean.",
    ignored_in_mean="You divide by the number of positions, including the ignored ones.",
    mean_over_rows="You divide by the number of rows, not of tokens.",
    mean_of_means="Each answer has the same weight, so a short one's tokens count more. All tokens should be equal.",
    shifted_twice="You shift the targets, but they have already been shifted.",
    softmax_before_ce="The softmax is applied twice, because cross-entropy has its own. Pass it the logits.",
    ignored_counted="Positions whose target is -100 still count.",
    id_zero_lost="Targets whose id is 0 are left out. Only -100 means that a position is ignored.",
    wrong_sign="Your result has the wrong sign. A loss is positive, and a log-probability is negative.",
    mean_not_sum="Your result is a mean over the tokens, not their sum.",
    mask_inverted="You keep the positions whose target is -100, and drop those of the answer.",
    not_normalised="You add up logits, which are not log-probabilities.",
    not_logs="You add up probabilities, not their logs.",
    softmax_wrong_axis="Your softmax is over the positions, not over the vocabulary.",
)


def _padded(rows: Rows, pad: int) -> Tensor:
    longest = max(map(len, rows))
    return torch.tensor([row + [pad] * (longest - len(row)) for row in rows])


def _joined(prompts: Rows, answers: Rows) -> Rows:
    return [prompt + answer for prompt, answer in zip(prompts, answers, strict=True)]


def _targets(prompts: Rows, answers: Rows, pad: int = IGNORE, offset: int = -1) -> Tensor:
    """Return the targets, of which each row ignores `offset` more than its prompt has tokens."""
    targets = _padded(_joined(prompts, answers), pad)[:, 1:].clone()
    for row, prompt in zip(targets, prompts, strict=True):
        row[: max(len(prompt) + offset, 0)] = IGNORE
    return targets


def answer_batch(prompts: Rows, answers: Rows, pad: int) -> tuple[Tensor, Tensor]:
    return _padded([text[:-1] for text in _joined(prompts, answers)], pad), _targets(prompts, answers)


def _read_targets(result: Any, prompts: Rows, answers: Rows, pad: int) -> Tensor:
    """Check the inputs, and return the targets. A short row may keep its last token, which has no target."""
    match result:
        case (Tensor(dtype=torch.long) as inputs, Tensor(dtype=torch.long) as targets):
            expected, _ = answer_batch(prompts, answers, pad)
        case _:
            raise wrong_return(result, "two tensors of torch.long")
    probes.expect_shape(inputs, expected.shape, "the inputs", [prompts, answers])
    with_last_token = _padded(_joined(prompts, answers), pad)[:, :-1]
    if not inputs.equal(expected) and not inputs.equal(with_last_token):
        case = (prompts, answers, pad)
        raise FEEDBACK.failure("wrong_inputs", case=case, expected=expected.tolist(), actual=inputs.tolist())
    return targets


def _probe_batch(trial: Trial) -> None:
    cases = [
        ([[7, 8, 9], [7]], [[1, 2], [3, 0]], 0),
        ([[5, 6], [8, 4, 7, 9], [3, 5, 6]], [[1, 4, 2, 3], [2], [6, 1]], 4),
    ]
    probes.failure_of(trial.call, trial.answer, *cases[0])
    if trial.mistaken:  # it changed its arguments, which would make every other finding false
        return
    mistakes = FEEDBACK.mistakes(
        prompt_counted=lambda p, a, _: _targets(p, a, offset=-9),
        padding_counted=_targets,
        first_token_lost=lambda p, a, _: _targets(p, a, offset=0),
        unshifted_targets=lambda p, a, _: F.pad(_targets(p, a), (1, 0), value=IGNORE)[:, :-1],
        masked_by_value=lambda p, a, pad: _targets(p, a).masked_fill(_targets(p, a) == pad, IGNORE),
    )
    Cases(cases, mistakes, returns="the targets", read=_read_targets)(trial, lambda p, a, _: _targets(p, a))


def answer_loss(scores: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(scores.flatten(0, 1), targets.flatten(), ignore_index=IGNORE)


def _total(table: Tensor, targets: Tensor) -> Tensor:
    """Return each row's sum of the entries that its targets select."""
    return -F.nll_loss(table.mT, targets, ignore_index=IGNORE, reduction="none").sum(1)


def answer_log_probability(scores: Tensor, targets: Tensor) -> Tensor:
    return -F.cross_entropy(scores.mT, targets, ignore_index=IGNORE, reduction="none").sum(1)


def _means(logits: Tensor, targets: Tensor) -> Tensor:
    return answer_log_probability(logits, targets) / (targets != IGNORE).sum(1)


def _cases(right: Any, **formulas: Any) -> Cases:
    """Return the probe of a function of logits and targets, with the mistakes that both exercises share."""

    def draw(trial: Trial) -> list[tuple[Tensor, Tensor]]:
        targets = _targets([[1, 2, 3], [4, 2], [5, 1]], [[0, 6, 2], [3], [6, 0]])
        large = torch.tensor([[IGNORE, 100, 3]])  # an id of 100 is not -100
        return [(2 * trial.randn(3, 5, 7), targets), (2 * trial.randn(1, 3, 101), large)]

    shared = FEEDBACK.mistakes(
        shifted_twice=lambda x, t: right(x[:, :-1], t[:, 1:]),
        softmax_before_ce=lambda x, t: right(x.softmax(2), t),
        ignored_counted=lambda x, t: right(x, t.clamp(min=0)),
        id_zero_lost=lambda x, t: right(x, t.where(t > 0, IGNORE)),
        wrong_sign=lambda x, t: -right(x, t),
    )
    return Cases(draw, shared + FEEDBACK.mistakes(**formulas), gradients=["the logits"])


LOSS_CASES = _cases(
    answer_loss,
    sum_not_mean=lambda x, t: -answer_log_probability(x, t).sum(),
    ignored_in_mean=lambda x, t: -answer_log_probability(x, t).sum() / t.numel(),
    mean_over_rows=lambda x, t: -answer_log_probability(x, t).mean(),
    mean_of_means=lambda x, t: -_means(x, t).mean(),
)
SUM_CASES = _cases(
    answer_log_probability,
    mean_not_sum=[_means, lambda x, t: answer_log_probability(x, t) / t.size(1)],
    mask_inverted=lambda x, t: answer_log_probability(x, torch.where(t == IGNORE, 0, IGNORE)),
    not_normalised=_total,
    not_logs=lambda x, t: _total(x.softmax(2), t),
    softmax_wrong_axis=lambda x, t: _total(x.log_softmax(1), t),
)

BATCH = Exercise(
    "answer-batch",
    "function (prompts, answers, pad) -> inputs (B,T), targets (B,T)",
    answer_batch,
    _probe_batch,
)
LOSS = Exercise(
    "answer-loss", "function (scores (B,T,V), targets (B,T)) -> the loss", answer_loss, LOSS_CASES
)
LOG_PROBABILITY = Exercise(
    "answer-log-probability",
    "function (scores (B,T,V), targets (B,T)) -> (B,)",
    answer_log_probability,
    SUM_CASES,
)
