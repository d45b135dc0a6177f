"""The exercises `standardise`, `linear-probe`, `choose-penalty` and `matthews`: a classifier on frozen features."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from labkit.checks import Cases, Exercise, Trial, close, probes
from labkit.training import classifying
from labkit_exercises.shared.batches import shaped
from labkit_exercises.shared.feedback import Feedback, first, wrong_return

FEEDBACK = Feedback(
    off_spec=["penalty_halved", "bias_penalised", "chosen_by_accuracy"],
    own_statistics="You use the mean and standard deviation of `features` itself, so one test row would change with "
    "the other test rows. Which rows should the statistics come from?",
    own_mean="You subtract the mean of `features` itself. Which rows should the mean come from?",
    own_deviation="You divide by the standard deviation of `features` itself. Which rows should it come from?",
    one_scale="All the columns get the same mean and standard deviation. Over which axis do you compute them?",
    variance_not_deviation="You divide by the variance, which is the square of the standard deviation.",
    not_centred="The columns are scaled, but their mean has not been subtracted.",
    constant_column="That column is constant in `reference`. What should it be divided by?",
    penalty_halved="Your L2 penalty is half as strong as the formula's, as `weight_decay=` would make it.",
    bias_penalised="You penalize the bias too, so your probe cannot learn how common each class is.",
    sum_not_mean="Your L2 penalty is far too weak. The cross-entropy should be a mean over the rows, not a sum.",
    penalty_averaged="Your L2 penalty is far too weak. It should be the sum of the squared weights, not their mean.",
    no_penalty="Your probe fits its training rows too well. Is the penalty in the loss that you differentiate?",
    not_converged="Your probe is not at the minimum. Compare your loss with the formula. Do you reset the gradients "
    "each time, and allow enough iterations?",
    chosen_by_accuracy="You choose the most accurate probe. On a few rows the accuracies often tie, so use the loss.",
    selection_inverted="You choose the worst probe. A lower loss is better.",
    loss_returned="You return the lowest loss, but the exercise asks for the strength that gave it.",
    accuracy_instead="Your result is the accuracy, not the Matthews correlation.",
    root_missed="Your result is far too small. Check the square root in the denominator.",
    zero_denominator="A model that always predicts the same class should get 0. What is the denominator then?",
)


def standardise(features: Tensor, reference: Tensor) -> Tensor:
    deviation, mean = torch.std_mean(reference, dim=0)
    return (features - mean) / deviation.masked_fill(deviation == 0, 1)


def _probe_standardise(trial: Trial) -> None:
    mistakes = FEEDBACK.mistakes(
        own_statistics=lambda x, rows: standardise(x, x),
        own_mean=lambda x, rows: (x - x.mean(0)) / rows.std(0),
        own_deviation=lambda x, rows: (x - rows.mean(0)) / x.std(0),
        one_scale=lambda x, rows: (x - rows.mean()) / rows.std(),
        variance_not_deviation=lambda x, rows: (x - rows.mean(0)) / rows.var(0),
        not_centred=lambda x, rows: x / rows.std(0),
    )
    features = 2 * trial.randn(5, 3) - 1
    # Enough rows for both n and n - 1 to pass.
    reference = trial.randn(2000, 3) * torch.tensor([0.5, 2, 4]) + 3
    if Cases([(features, reference)], mistakes, tolerance=2e-3)(trial):
        reference[:, 1] = 2
        Cases([(features, reference)], tolerance=2e-3)(trial)
        FEEDBACK.explain(trial, "constant_column")


def _fit(features: Tensor, labels: Tensor, n_classes: int, l2: float, bias_l2: float = 0.0) -> nn.Linear:
    layer = nn.Linear(features.size(1), n_classes, device=features.device)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    optimizer = torch.optim.LBFGS(
        layer.parameters(), max_iter=300, history_size=20, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        layer.zero_grad()
        loss = F.cross_entropy(layer(features), labels) + l2 * layer.weight.square().sum()
        if bias_l2:
            loss = loss + bias_l2 * layer.bias.square().sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    return layer


def fit_probe(features: Tensor, labels: Tensor, n_classes: int, l2: float) -> nn.Linear:
    return _fit(features, labels, n_classes, l2)


def _probe_fit(trial: Trial) -> None:
    labels = torch.tensor([3] + [2] * 12 + [0] * 7 + [1] * 3)
    features = trial.randn(len(labels), 5) + 1.5 * F.one_hot(labels, 5)
    classes, l2 = 4, 0.07
    losses = []  # of the reference, and then of the answer

    def probabilities(logits: Tensor) -> Tensor:
        losses.append(F.cross_entropy(logits, labels))
        return logits.softmax(1)

    def read(layer: Any, *case: Any) -> Tensor:
        if not callable(layer):
            raise wrong_return(layer, "the trained layer")
        (logits,) = shaped(trial.call(layer, features), [features], logits=(len(labels), classes))
        probes.expect_finite([logits])
        return probabilities(logits)

    def fitted(*penalties: float) -> Callable[..., Tensor]:
        return lambda *_: probabilities(_fit(features, labels, classes, *penalties)(features))

    mistakes = FEEDBACK.mistakes(
        penalty_halved=fitted(l2 / 2),
        bias_penalised=fitted(l2, l2),
        sum_not_mean=fitted(l2 / len(labels)),
        penalty_averaged=fitted(l2 / (classes * features.size(1))),
    )
    case = features, labels, classes, l2
    probe = Cases(
        [case],
        mistakes,
        tolerance=0.03,
        returns="probabilities",
        read=read,
        show=lambda *_: f"{len(labels)} training rows and l2={l2}",
    )
    probe(trial, fitted(l2))
    two_softmaxes = trial.watch.saw("softmax") and trial.watch.saw("cross_entropy")
    key = first(softmax_before_ce=two_softmaxes, no_penalty=losses[1] < losses[0] / 2)
    FEEDBACK.explain(trial, key or "not_converged")


def choose_l2(fit: Callable, strengths: Sequence[float], features: Tensor, labels: Tensor) -> float:
    return min(strengths, key=lambda l2: F.cross_entropy(fit(l2)(features), labels).item())


def _probe_choice(trial: Trial) -> None:
    labels = torch.tensor([0, 2, 1, 2, 0])
    one_hot = F.one_hot(labels).float()
    lowest_loss = torch.cat([4 * one_hot[:4], torch.tensor([[0, 0.2, 0]])])  # confident, with one small error
    logits = {0.3: 0.1 * one_hot, 0.02: lowest_loss, 0.001: -3 * one_hot, 7.0: 0 * one_hot}

    def fit(l2: float) -> nn.Linear:
        layer = nn.Linear(5, 3)
        layer.load_state_dict({"weight": logits[l2].T, "bias": torch.zeros(3)})
        return layer

    mistakes = FEEDBACK.mistakes(
        chosen_by_accuracy=lambda *_: 0.3,
        selection_inverted=lambda *_: 0.001,
        loss_returned=lambda *_: F.cross_entropy(lowest_loss, labels),
    )
    orders = ([0.3, 0.02, 0.001, 7.0], [0.02, 7.0, 0.3, 0.001], [0.001, 0.3, 0.02])
    Cases([(fit, order, torch.eye(5), labels) for order in orders], mistakes, returns="the strength")(trial)


def matthews(counts: Tensor) -> float:
    return classifying.matthews(counts)


def _probe_matthews(trial: Trial) -> None:
    mistakes = FEEDBACK.mistakes(
        accuracy_instead=lambda m: m.trace() / m.sum(),
        root_missed=lambda m: matthews(m) ** 2 / (m.trace() * m.sum() - m.sum(0) @ m.sum(1)),
    )
    tables = ([[3, 1], [2, 6]], [[5, 0, 2], [1, 0, 3], [4, 1, 9]], [[1, 7, 0], [3, 0, 2], [6, 2, 1]])
    if Cases([torch.tensor(table) for table in tables], mistakes, returns="the correlation")(trial):
        call = trial.answer, torch.tensor([[0, 4], [0, 9]])
        if probes.failure_of(trial.call, *call) or not close(trial.call(*call), 0.0, 0.01):
            FEEDBACK.report(trial, "zero_denominator")


STANDARDISE = Exercise(
    "standardise", "function (features (N,F), reference (M,F)) -> (N,F)", standardise, _probe_standardise
)
FIT_SIGNATURE = "function (features (N,F), labels (N,), n_classes, l2) -> a trained layer"
FIT = Exercise("linear-probe", FIT_SIGNATURE, fit_probe, _probe_fit)
CHOOSE = Exercise(
    "choose-penalty", "function (fit, strengths, features, labels) -> a strength", choose_l2, _probe_choice
)
MATTHEWS = Exercise(
    "matthews", "function (counts (C,C)) -> a number", matthews, _probe_matthews, (classifying.matthews,)
)
