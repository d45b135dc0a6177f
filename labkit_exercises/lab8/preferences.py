"""The checks of learning from preferences: making pairs, the DPO loss, and that loss for a model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from labkit.checks import Cases, Exercise, Trial, close, probes
from labkit_exercises.shared.feedback import Feedback, agrees, wrong_return

FEEDBACK = Feedback(
    pair_swapped__pairs="You choose the worst answer, and reject the best.",
    ties_kept="A group whose rewards are all equal gives a pair, although it shows no preference.",
    offset_missed="Every pair's answers come from the first group. From where does a slice's `argmax` count?",
    no_mean="You return a loss for each pair. Return their mean.",
    log_twice="You take the logs of the arguments, which gives NaN. They are already log-probabilities.",
    pair_swapped="Your loss falls as the rejected answer becomes more likely. Are the answers, or the models, swapped?",
    wrong_sign="Your loss is negative, which suggests that a minus sign is missing.",
    wrong_sign__inside="Your loss is negative, and has no lower bound. Is the minus sign inside the sigmoid?",
    no_reference="The reference model's log-probabilities have no effect.",
    reference_sign="The reference model's preference is added, not subtracted. Are its two arguments swapped?",
    reference_sign__both="Both of the reference model's terms are subtracted. Check your brackets.",
    rejected_ignored="The rejected answer has no effect.",
    rejected_sign="Your loss falls as either answer becomes more likely. Check the sign of the rejected one.",
    no_beta="Your loss is the same whatever beta is passed.",
    beta_outside="Beta scales your loss, but should scale the margin.",
    beta_inverted="You divide the margin by beta.",
    beta_on_part="Beta multiplies only a part of the margin. Check your brackets.",
    sum_not_mean="Your loss is the sum over the pairs, so it grows with the batch size.",
    mean_too_early="You average before the sigmoid or before the log, so an easy pair hides a wrong one.",
    sigmoid_on_each="Each answer has its own sigmoid. The preference should depend only on their difference.",
    no_log="You take the sigmoid, but not its log, so the worst pairs get almost no gradient.",
    no_sigmoid="Your loss is the margin itself, so it has no lower bound.",
    logs_divided="You divide the arguments, which are already log-probabilities. What is the log of a ratio?",
    not_logs="You compare the ratios of the probabilities, not the logs of those ratios.",
    overflow="Your formula is right, but fails in float32 at a margin of -400, or on log-probabilities near -300, as "
    "long answers have. A value rounds to 0 or infinity before you take its log, or is clamped. See F.logsigmoid.",
    reference_is_model="Your loss is log 2, as it is when both sets of log-probabilities come from the same model.",
    no_gradient=f"The value is right, but the model's gradient is not. {probes.DETACHED}",
    reference_not_frozen="A gradient reaches the reference model, which must stay frozen.",
)


def _pairs(prompts: list, answers: list, rewards: Tensor, group: int, step: int, ties: bool = False) -> list:
    return [
        (prompts[i * group], answers[i * step + int(row.argmax())], answers[i * step + int(row.argmin())])
        for i, row in enumerate(rewards.view(-1, group))
        if ties or row.max() > row.min()
    ]


def preference_pairs(prompts: list, answers: list, rewards: Tensor, group: int) -> list[tuple]:
    return _pairs(prompts, answers, rewards, group, step=group)


def _groups(*groups: list[float]) -> tuple[list, list, Tensor, int]:
    """Return a case in which answers with equal rewards are equal, so that a tie may break any way."""
    prompts = [[i] for i, rewards in enumerate(groups) for _ in rewards]
    answers = [[i, round(10 * reward)] for i, rewards in enumerate(groups) for reward in rewards]
    return prompts, answers, torch.tensor(groups).flatten(), len(groups[0])


PAIR_CASES = Cases(
    [
        _groups([0.0, 1.0], [1.0, 1.0], [1.0, 0.0]),
        _groups([1.0, 0.0, 1.0], [0.0, 0.0, 0.0], [0.5, 0.2, 0.9], [-0.3, -0.1, -0.7]),
    ],
    FEEDBACK.mistakes(
        pair_swapped__pairs=lambda p, a, rewards, group: preference_pairs(p, a, -rewards, group),
        ties_kept=lambda p, a, rewards, group: _pairs(p, a, rewards, group, step=group, ties=True),
        offset_missed=partial(_pairs, step=0),
    ),
)


def dpo_loss(
    chosen: Tensor, rejected: Tensor, reference_chosen: Tensor, reference_rejected: Tensor, beta: float
) -> Tensor:
    return F.softplus(beta * (rejected - reference_rejected - chosen + reference_chosen)).mean()


def _of_margin(*losses: Callable[[Tensor, float], Tensor]) -> list[Callable[..., Tensor]]:
    """Make whole formulas from functions of the margin and beta."""
    return [lambda c, r, rc, rr, beta, loss=loss: loss(c - rc - r + rr, beta).mean() for loss in losses]


def _of_logit(logit: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *case: -F.logsigmoid(logit(*case)).mean()


DPO_MISTAKES = FEEDBACK.mistakes(
    pair_swapped=_of_margin(lambda m, b: -F.logsigmoid(-b * m)),
    wrong_sign=_of_margin(lambda m, b: F.logsigmoid(b * m)),
    wrong_sign__inside=_of_margin(lambda m, b: F.logsigmoid(-b * m)),
    no_reference=_of_logit(lambda c, r, rc, rr, b: b * (c - r)),
    reference_sign=_of_logit(lambda c, r, rc, rr, b: b * (c - r + rc - rr)),
    reference_sign__both=_of_logit(lambda c, r, rc, rr, b: b * (c - r - rc - rr)),
    rejected_ignored=_of_logit(lambda c, r, rc, rr, b: b * (c - rc)),
    rejected_sign=_of_logit(lambda c, r, rc, rr, b: b * (c - rc + r - rr)),
    no_beta=_of_margin(lambda m, b: -F.logsigmoid(m), lambda m, b: -F.logsigmoid(0.1 * m)),
    beta_outside=_of_margin(lambda m, b: -b * F.logsigmoid(m)),
    beta_inverted=_of_margin(lambda m, b: -F.logsigmoid(m / b)),
    beta_on_part=[
        _of_logit(lambda c, r, rc, rr, b: b * (c - rc) - (r - rr)),
        _of_logit(lambda c, r, rc, rr, b: b * (c - r) - (rc - rr)),
    ],
    sum_not_mean=_of_margin(lambda m, b: -F.logsigmoid(b * m).sum()),
    mean_too_early=_of_margin(
        lambda m, b: -F.logsigmoid(b * m.mean()), lambda m, b: -(b * m).sigmoid().mean().log()
    ),
    sigmoid_on_each=lambda c, r, rc, rr, b: (F.logsigmoid(b * (r - rr)) - F.logsigmoid(b * (c - rc))).mean(),
    no_log=_of_margin(
        *(lambda m, b, s=s, t=t: s * (t * b * m).sigmoid() for s, t in ((-1, 1), (1, -1), (1, 1)))
    ),
    no_sigmoid=_of_margin(lambda m, b: -b * m),
    logs_divided=[
        _of_logit(lambda c, r, rc, rr, b: b * (c / rc - r / rr)),
        _of_logit(lambda c, r, rc, rr, b: b * ((c / rc).log() - (r / rr).log())),
    ],
    not_logs=_of_logit(lambda c, r, rc, rr, b: b * ((c - rc).exp() - (r - rr).exp())),
)


def _probe_dpo(trial: Trial) -> None:
    def case(margins: list[float], beta: float, level: float = -9) -> tuple[Any, ...]:
        rejected, reference_chosen, reference_rejected = level - trial.randn(3, len(margins)).abs()
        chosen = torch.tensor(margins) + reference_chosen + rejected - (reference_rejected - 1)
        return chosen, rejected, reference_chosen, reference_rejected - 1, beta

    margins = [2.0, -3.0, 0.4, 4.0, -0.7]
    cases = [case([1.5], 0.5), case(margins, 0.3), case([-1.2, 0.6, 2.5], 1.7)]
    result = trial.call(trial.answer, *cases[1])
    if getattr(result, "shape", None) == (len(margins),):
        raise FEEDBACK.failure("no_mean")
    if isinstance(result, tuple | list):
        raise wrong_return(result, "the loss alone")
    if torch.is_tensor(result) and not result.isfinite().all():
        probabilities = [x.exp() for x in cases[1][:4]]
        if agrees(trial, *probabilities, 0.3, reference=lambda *_: dpo_loss(*cases[1]), tolerance=1e-3):
            raise FEEDBACK.failure("log_twice")
        probes.expect_finite([result])
    probe = Cases(
        cases, DPO_MISTAKES, tolerance=1e-3, returns="the loss", gradients=["`chosen`", "`rejected`"]
    )
    extremes = [case([-400.0, 400.0], 0.5), case(margins, 0.3, level=-309)]
    if probe(trial) and not all(agrees(trial, *extreme, tolerance=1e-3) for extreme in extremes):
        FEEDBACK.report(trial, "overflow", "warning")


def preference_loss(
    model: nn.Module, reference: nn.Module, pairs: list, beta: float, log_probability: Callable, dpo: Callable
) -> Tensor:
    prompts, *sides = map(list, zip(*pairs, strict=True))
    with torch.no_grad():
        before = [log_probability(reference, prompts, answers) for answers in sides]
    return dpo(*(log_probability(model, prompts, answers) for answers in sides), *before, beta)


def _log_probability(model: nn.Embedding, prompts: list, answers: list) -> Tensor:
    return torch.stack([model.weight[p, a] for (p,), (a,) in zip(prompts, answers, strict=True)])


def _probe_preference_loss(trial: Trial) -> None:
    model, reference = (nn.Embedding.from_pretrained(-3 * trial.randn(3, 6).abs(), False) for _ in range(2))
    pairs = [([2], [0], [4]), ([0], [5], [1]), ([1], [3], [2])]
    case = (model, reference, pairs, 0.7, _log_probability, dpo_loss)
    mistakes = FEEDBACK.mistakes(
        pair_swapped=lambda model, reference, *rest: preference_loss(reference, model, *rest),
        reference_is_model=lambda model, reference, *rest: preference_loss(model, model, *rest),
    )
    if not Cases([case], mistakes, returns="the loss")(trial):
        return
    loss = trial.call(trial.answer, *case)
    tables = [model.weight, reference.requires_grad_().weight]  # the answer may have frozen the reference
    gradient, leak = probes.seeded_gradients(loss, tables, seed=0)
    (expected,) = probes.seeded_gradients(preference_loss(*case), [model.weight], seed=0)
    if gradient is None or not close(gradient, expected):
        FEEDBACK.report(trial, "no_gradient")
    if leak is not None:
        FEEDBACK.report(trial, "reference_not_frozen", "off-spec")


PAIRS = Exercise(
    "preference-pairs",
    "function (prompts, answers, rewards (B,), group) -> a list of (prompt, chosen, rejected)",
    preference_pairs,
    PAIR_CASES,
)
DPO = Exercise(
    "dpo-loss",
    "function (chosen, rejected, reference_chosen, reference_rejected, beta) -> the batch's mean loss",
    dpo_loss,
    _probe_dpo,
)
PREFERENCE_LOSS = Exercise(
    "preference-loss",
    "function (model, reference, pairs, beta, log_probability, dpo) -> the loss",
    preference_loss,
    _probe_preference_loss,
)
