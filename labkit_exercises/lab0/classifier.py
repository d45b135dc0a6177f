"""The parts of a classifier: `two-layer-mlp`, `row-softmax`, `mean-cross-entropy` and `point-dataset`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import Dataset, TensorDataset

from labkit.checks import Cases, Exercise, Trial
from labkit_exercises.shared.feedback import Feedback, agrees, wrong_return

FEEDBACK = Feedback(
    off_spec=["wrong_activation", "overflow", "underflow"],
    no_activation="Your network is a linear function of its input. What belongs between the two layers?",
    wrong_activation="Your hidden layer has another activation function, but the exercise asks for ReLU.",
    activation_on_logits="Your logits are never negative. The last layer should have no activation function.",
    wrong_axis="Your columns add up to 1, but each row should. Which axis holds the classes?",
    no_keepdim="You divide each column by the sum of a row. How does a sum of shape (B,) broadcast against (B, C)?",
    global_sum="Your whole result adds up to 1, but each row should.",
    no_exponential="You divide the logits by their sum. What makes them positive first?",
    overflow="It is right for small logits, but not for logits near 1000 or -1000. Which number can you subtract "
    "from each row, without changing its probabilities?",
    wrong_sign="Your loss is negative. The logarithm of a probability is at most 0, and the loss is its opposite.",
    no_logarithm="You average the probabilities of the right classes, not their logarithms.",
    not_normalized="You use the logits as if they were log-probabilities. Where is the softmax?",
    all_pairs="You read every label in every row. Index with one row number and one label for each example.",
    underflow="It is right for small logits, but not when the right class has a probability that rounds to 0. "
    "Compute the log-probabilities directly, without taking the logarithm of a softmax.",
    wrong_length="For {rows} points, len() gives {got}. It should count the examples.",
    pair_swapped="Your example is (label, point), but it should be (point, label).",
    index_ignored="Every index gives the same point or the same label. Do you use the index for both?",
)


class MLP(nn.Module):
    def __init__(self, n_inputs: int, hidden_size: int, n_classes: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(n_inputs, hidden_size)
        self.output = nn.Linear(hidden_size, n_classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.hidden(x).relu())


def _wrong_mlp(between: Callable[[], nn.Module], after: Callable[[], nn.Module] = nn.Identity) -> Any:
    return lambda d, h, c: nn.Sequential(nn.Linear(d, h), between(), nn.Linear(h, c), after())


MLP_MISTAKES = FEEDBACK.mistakes(
    no_activation=_wrong_mlp(nn.Identity),
    softmax_before_ce=_wrong_mlp(nn.ReLU, partial(nn.Softmax, dim=-1)),
    activation_on_logits=[_wrong_mlp(nn.ReLU, nn.ReLU), _wrong_mlp(nn.Identity, nn.ReLU)],
    wrong_activation=[_wrong_mlp(nn.Tanh), _wrong_mlp(nn.Sigmoid)],
)


def _probe_mlp(trial: Trial) -> None:
    cases = [trial.randn(6, 4), trial.randn(1, 4)]
    Cases(cases, MLP_MISTAKES, built_with=(4, 7, 5), returns="the logits")(trial)


def softmax(logits: Tensor) -> Tensor:
    return (logits - logits.logsumexp(1, keepdim=True)).exp()


SOFTMAX_MISTAKES = FEEDBACK.mistakes(
    wrong_axis=lambda z: z.softmax(0),
    no_keepdim=[
        lambda z: z.exp() / z.exp().sum(1),
        lambda z: _shifted(z) / _shifted(z).sum(1),
        lambda z: (z - z.amax(1)).exp() / (z - z.amax(1)).exp().sum(1),
    ],
    global_sum=[lambda z: z.exp() / z.exp().sum(), lambda z: _shifted(z) / _shifted(z).sum()],
    no_exponential=lambda z: z / z.sum(1, keepdim=True),
)


def _shifted(logits: Tensor) -> Tensor:
    return (logits - logits.amax(1, keepdim=True)).exp()


def _probe_softmax(trial: Trial) -> None:
    # With square logits, a missing keepdim gives wrong values, which can be named, instead of a crash.
    for cases in ([trial.randn(3, 3)], [trial.randn(5, 3), trial.randn(1, 4)]):
        if not Cases(cases, SOFTMAX_MISTAKES if len(cases) == 1 else (), gradients=["the logits"])(trial):
            return
    if not agrees(trial, torch.tensor([[1000.0, 1001, 0], [-1000, -999, -1002]]), tolerance=1e-3):
        FEEDBACK.report(trial, "overflow")


def _chosen(values: Tensor, labels: Tensor) -> Tensor:
    return values.gather(1, labels[:, None]).mean()


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return -_chosen(logits.log_softmax(1), labels)


LOSS_MISTAKES = FEEDBACK.mistakes(
    sum_not_mean=lambda z, y: len(y) * cross_entropy(z, y),
    wrong_sign=lambda z, y: -cross_entropy(z, y),
    no_logarithm=lambda z, y: -_chosen(z.softmax(1), y),
    not_normalized=lambda z, y: -_chosen(z, y),
    wrong_axis=lambda z, y: -_chosen(z.log_softmax(0), y),
    softmax_before_ce=lambda z, y: cross_entropy(z.softmax(1), y),
    all_pairs=lambda z, y: -z.log_softmax(1)[:, y].mean(),
)


def _probe_loss(trial: Trial) -> None:
    cases = [(2 * trial.randn(len(y), 4), torch.tensor(y)) for y in ([3, 0, 1], [1, 1, 2, 0, 3], [2])]
    is_right = Cases(cases, LOSS_MISTAKES, returns="the loss", gradients=["the logits"])(trial)
    if is_right and not agrees(trial, torch.tensor([[0.0, 200], [1, 0]]), torch.tensor([0, 0])):
        FEEDBACK.report(trial, "underflow")


class PointDataset(Dataset):
    def __init__(self, points: Tensor, labels: Tensor) -> None:
        self.examples = list(zip(points.clone(), labels.clone(), strict=True))

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        point, label = self.examples[index]
        return point.clone(), label


def _probe_dataset(trial: Trial) -> None:
    for rows in (5, 8):
        points, labels = trial.randn(rows, 3), torch.randperm(rows, generator=trial.generator)
        dataset = trial.call(trial.answer, points, labels)
        if (length := trial.guarded(len, (dataset,), "Calling len() on it")) != rows:
            raise FEEDBACK.failure("wrong_length", rows=rows, got=length)
        got = [trial.guarded(dataset.__getitem__, (i,), f"Reading example {i}") for i in range(rows)]
        if not isinstance(got[0], tuple | list) or len(got[0]) != 2:
            raise wrong_return(got[0], "a pair (point, label)")
        if [torch.as_tensor(part).numel() for part in got[0]] == [1, 3]:
            raise FEEDBACK.failure("pair_swapped")
        if any(torch.as_tensor(a).equal(torch.as_tensor(b)) for a, b in zip(*got[:2], strict=True)):
            raise FEEDBACK.failure("index_ignored")
        expected = list(zip(points, labels.tolist(), strict=True))
        probe = Cases(range(rows), returns=("the point", "the label"), show="index {}".format)
        probe(trial, expected.__getitem__, got.__getitem__)


NETWORK = Exercise(
    "two-layer-mlp", "class (n_inputs, hidden_size, n_classes) with forward(x) -> logits", MLP, _probe_mlp
)
SOFTMAX_SIGNATURE = "function (logits (B,C)) -> probabilities (B,C)"
SOFTMAX = Exercise(
    "row-softmax", SOFTMAX_SIGNATURE, softmax, _probe_softmax, (torch.softmax, torch.log_softmax)
)
LOSS_SIGNATURE = "function (logits (B,C), labels (B,)) -> the mean loss"
LOSS = Exercise(
    "mean-cross-entropy", LOSS_SIGNATURE, cross_entropy, _probe_loss, (F.cross_entropy, F.nll_loss)
)
DATASET_SIGNATURE = "class (points, labels) with __len__ and __getitem__"
DATASET = Exercise("point-dataset", DATASET_SIGNATURE, PointDataset, _probe_dataset, (TensorDataset,))
