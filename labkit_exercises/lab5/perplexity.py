"""The exercises `perplexity`, `target-chances` and `mixture-weight`, which evaluate language models."""

import math
from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from labkit.checks import Cases, Exercise, Trial
from labkit.training.loop import evaluating
from labkit_exercises.shared.batches import check_edge, one_tensor
from labkit_exercises.shared.feedback import Feedback, wrong_return

MARGIN = 0.06  # of a mixture's weight: the exercise allows 0.05, and the reference rounds to 0.01

FEEDBACK = Feedback(
    off_spec=["mode_changed", "gradients_on"],
    batch_mean="A small batch counts as much as a large one.",
    averaged_perplexities="You average the batches' perplexities. Average the losses first, and exponentiate once.",
    wrong_base="The losses are in nats, so the base is not 2.",
    not_exponentiated="That is the mean loss. One step is left.",
    not_chances="These are logits, not probabilities.",
    not_chances__logs="These are log-probabilities.",
    softmax_wrong_axis="Your softmax is over the positions. Which axis holds the vocabulary?",
    unshifted_targets="These are the probabilities of the input tokens, not of the targets.",
    dropout_on="The model runs in training mode, so dropout would spoil the measurement.",
    mode_changed="You do not leave the model in the mode in which you found it.",
    gradients_on="Your result keeps its autograd graph in memory. See torch.no_grad.",
    no_mixture="You choose one model alone, although each is better on some tokens. Do you mix first, then take "
    "logarithms, then average? And is it the best mixture that you keep?",
    results_swapped="That is the weight of q, not of p.",
)


def perplexity(losses: Sequence[float], sizes: Sequence[int]) -> float:
    return math.exp(fmean(losses, sizes))


PERPLEXITY_MISTAKES = FEEDBACK.mistakes(
    batch_mean=lambda x, _: math.exp(fmean(x)),
    averaged_perplexities=[lambda x, n: fmean(map(math.exp, x), n), lambda x, _: fmean(map(math.exp, x))],
    wrong_base=lambda *case: 2 ** fmean(*case),
    not_exponentiated=fmean,
)


def target_chances(model: nn.Module, ids: Tensor, targets: Tensor) -> Tensor:
    with evaluating(model):
        return _at(targets, model(ids).softmax(2))


def _at(targets: Tensor, values: Tensor) -> Tensor:
    return values.gather(2, targets[:, :, None])[:, :, 0]


TARGET_MISTAKES = FEEDBACK.mistakes(
    not_chances=lambda model, x, y: _at(y, model(x)),
    not_chances__logs=lambda model, x, y: _at(y, model(x).log_softmax(2)),
    softmax_wrong_axis=lambda model, x, y: _at(y, model(x).softmax(1)),
    unshifted_targets=lambda model, x, _: target_chances(model, x, x),
)


def _run(trial: Trial, model: nn.Module, ids: Tensor, targets: Tensor) -> Tensor:
    """Call the answer, and check that it evaluates the model without dropout or gradients."""
    was_training = model.training
    modes = []
    with model.register_forward_hook(lambda module, *_: modes.append(module.training)):
        result = trial.call(trial.answer, model, ids, targets)
    probabilities = one_tensor(result, ids.shape, "the probabilities", [ids, targets])
    if any(modes):
        FEEDBACK.report(trial, "dropout_on")
    if model.training != was_training:
        FEEDBACK.report(trial, "mode_changed")
    if probabilities.requires_grad:
        FEEDBACK.report(trial, "gradients_on")
    return probabilities


def _probe_targets(trial: Trial) -> None:
    model = nn.Embedding(7, 7)
    ids, targets = torch.randint(7, (2, 3, 5), generator=trial.generator)
    Cases([(model, ids, targets)], TARGET_MISTAKES)(trial, answer=partial(_run, trial))
    check_edge(trial, "batch_of_one", _run, trial, model.eval(), ids[:1], targets[:1])


def mixture_weight(p: Tensor, q: Tensor) -> float:
    weights = torch.linspace(0, 1, 101, device=p.device)
    return round(float(weights[torch.lerp(q, p, weights[:, None]).log().mean(1).argmax()]), 2)


def _read_weight(result: Any, p: Tensor, q: Tensor) -> float:
    """Round the answer's weight to the best weight of p, or of q, if it is within the margin."""
    try:
        weight = float(result)
    except (TypeError, ValueError, RuntimeError):
        raise wrong_return(result, "a number") from None
    if abs(weight) < MARGIN or abs(weight - 1) < MARGIN:
        raise FEEDBACK.failure("no_mixture")
    candidates = mixture_weight(p, q), mixture_weight(q, p)
    return next((best for best in candidates if abs(weight - best) <= MARGIN), weight)


def _two_models(wins: int) -> tuple[Tensor, Tensor]:
    """Return two models' probabilities for ten tokens. The first model is the better on `wins` of them."""
    is_won = torch.arange(10) < wins
    return torch.where(is_won, 0.5, 0.01), torch.where(is_won, 0.02, 0.3)


def _probe_mixture(trial: Trial) -> None:
    mistakes = FEEDBACK.mistakes(results_swapped=lambda p, q: mixture_weight(q, p))
    Cases([_two_models(wins) for wins in (3, 8, 6)], mistakes, returns="the weight", read=_read_weight)(trial)


CASES = [([1.0, 3.0], [30, 10]), ([5.5, 4.25, 6.0], [512, 512, 7])]
PROBE = Cases(CASES, PERPLEXITY_MISTAKES, returns="the perplexity", show="losses {} and sizes {}".format)
PERPLEXITY = Exercise("perplexity", "function (losses, sizes) -> a number", perplexity, PROBE)
TARGET_PROBABILITIES = Exercise(
    "target-chances", "function (model, ids (B,T), targets (B,T)) -> (B,T)", target_chances, _probe_targets
)
MIXTURE = Exercise(
    "mixture-weight", "function (p (N,), q (N,)) -> a number from 0 to 1", mixture_weight, _probe_mixture
)
