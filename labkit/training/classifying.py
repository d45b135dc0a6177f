"""Use a classifier, and score its answers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from labkit.data.batching import Batches
from labkit.training.loop import device_of, evaluating


def classify(model: nn.Module, examples: Sequence[Sequence[Any]]) -> list[int]:
    """The best-scoring class for each example, a tuple of the model's inputs, in the order given."""
    answers = torch.zeros(len(examples), dtype=torch.long)
    with evaluating(model):
        for *inputs, places in Batches((*example, i) for i, example in enumerate(examples)):
            answers[places] = model(*(field.to(device_of(model)) for field in inputs)).argmax(-1).cpu()
    return answers.tolist()


def confusion(labels: Sequence[int], answers: Sequence[int], classes: int) -> Tensor:
    """Counts, with a row for each true class and a column for each answer."""
    pairs = [label * classes + answer for label, answer in zip(labels, answers, strict=True)]
    return torch.tensor(pairs).bincount(minlength=classes**2).view(classes, classes)


def matthews(counts: Tensor) -> float:
    """The correlation between labels and answers in a confusion matrix. It is 0 for a constant answer."""
    counts = counts.double()
    total, true, said = counts.sum(), counts.sum(1), counts.sum(0)
    spread = ((total**2 - true @ true) * (total**2 - said @ said)).sqrt()
    return float((counts.trace() * total - true @ said) / spread) if spread else 0.0
