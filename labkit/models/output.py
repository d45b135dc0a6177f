"""An embedding that is also the output layer, and its cross-entropy."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from labkit.data.text import PAD


class Loss(NamedTuple):
    """Sums over a batch, so that an average over batches weighs every prediction alike."""

    total: Tensor
    size: int
    correct: int | None = None


def cross_entropy(logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Loss:
    """The loss of logits (N, classes) against targets (N,), with the number right."""
    total = F.cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing)
    return Loss(total, len(targets), int((logits.max(-1).indices == targets).sum()))


class Embedding(nn.Module):
    """Token vectors, stored with unit length and served with unit variance, so that they learn quickly."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.table = nn.Embedding(size, width)
        nn.init.normal_(self.table.weight, std=width**-0.5)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.table(tokens) * self.table.embedding_dim**0.5


class TiedEmbedding(Embedding):
    """One table that turns tokens into vectors, and scores vectors against tokens.

    Given the tokens' `frequencies`, the untrained model already predicts each at its overall rate.
    Given `sample`, a training step scores only about that many tokens, since scoring a whole vocabulary
    costs more than all the rest of a small network. In eval mode the loss is always exact.
    """

    chances: Tensor

    def __init__(
        self, size: int, width: int, frequencies: Sequence[int] | None = None, sample: int | None = None
    ) -> None:
        super().__init__(size, width)
        counts = torch.tensor(frequencies or [1] * size)
        self.bias = nn.Parameter((counts / counts.sum()).log())
        self.sampled = sample is not None and sample < size
        roots = counts.sqrt()
        self.register_buffer(
            "chances", (roots * (sample or size) / roots.sum()).clamp(max=1), persistent=False
        )

    def logits(self, features: Tensor) -> Tensor:
        return F.linear(features, self.table.weight, self.bias)

    def loss(self, features: Tensor, targets: Tensor) -> Loss:
        """Cross-entropy of features (B, T, width) against targets (B, T), padding left out."""
        real = targets != PAD
        features, targets = features[real], targets[real]
        if not (self.training and self.sampled):
            return cross_entropy(self.logits(features), targets)
        # Keep the batch's own tokens, and draw the others by chance. A token drawn with chance p stands
        # for 1/p like it, so the softmax's denominator is right on average.
        chances = self.chances.index_fill(0, targets, 1.0)
        drawn = (torch.rand_like(chances) < chances).nonzero()[:, 0]
        logits = F.linear(features, self.table(drawn), self.bias[drawn] - chances[drawn].log())
        return Loss(
            F.cross_entropy(logits, torch.searchsorted(drawn, targets), reduction="sum"), len(targets)
        )
