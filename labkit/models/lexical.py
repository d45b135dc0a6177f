"""A Transformer that is given a dictionary: the translator of the shortest speedruns."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from labkit.data.text import PAD, Vocabulary
from labkit.models.seq2seq import Maps, State
from labkit.models.transformer import Transformer

MEANINGS = 3  # of a source token


def dictionary(batches: Iterable[Sequence[Tensor]], sources: int, targets: int, rounds: int = 3) -> Tensor:
    """(sources, targets): the chance that one token is translated as another, by IBM Model 1 (Brown and others, 1993).

    Each round shares every target token among its sentence's source tokens, by the chances so far and by nearness.
    """
    pairs, nearness = [], []
    for source, target in batches:
        here, there = (torch.arange(side.size(1)) / side.size(1) for side in (source, target))
        real = (source != PAD)[:, None, :] & (target != PAD)[:, :, None]  # (B, T, S)
        pairs.append(source[:, None, :] * targets + target[:, :, None])
        nearness.append(real * (-2 * (here - there[:, None]).abs()).exp())
    chances = torch.ones(sources, targets)
    for _ in range(rounds):
        counts = torch.zeros(sources, targets)
        for pair, near in zip(pairs, nearness, strict=True):
            counts.put_(pair, F.normalize(chances.take(pair) * near, p=1, dim=2), accumulate=True)
        chances = counts.div_(counts.sum(1, keepdim=True) + 1)  # the 1 makes a rare token less sure
    return chances


class LexicalTransformer(Transformer):
    """Most of translating is looking words up, which a Transformer is slow to learn. This one starts out knowing it.

    A source token's vector is its own, plus those of its likeliest translations in the *target's* table. And what the
    last attention looks at goes straight to the output (Nguyen and Chiang, 2018). Call `look_up` before training.
    """

    meanings: Tensor
    chances: Tensor

    def __init__(self, source: Vocabulary, target: Vocabulary, width: int = 128, **options: Any) -> None:
        super().__init__(source, target, width, neighbours=True, readout=True, **options)
        self.register_buffer("meanings", torch.zeros(len(source), MEANINGS, dtype=torch.long))
        self.register_buffer("chances", torch.zeros(len(source), MEANINGS))
        self.shortcut = nn.Parameter(torch.full((width,), 0.3))

    def look_up(self, batches: Iterable[Sequence[Tensor]]) -> None:
        """Make the dictionary from the training batches."""
        best = dictionary(batches, len(self.meanings), len(self.target_embedding.bias)).topk(MEANINGS)
        self.meanings.copy_(best.indices)
        self.chances.copy_(best.values)

    def encode(self, source: Tensor) -> tuple[State, Maps]:
        tokens, places = source.unique(return_inverse=True)
        meanings = self.target_embedding(self.meanings[tokens])  # (tokens, MEANINGS, width)
        vectors = self.source_embedding(tokens) + (self.chances[tokens, :, None] * meanings).sum(1)
        words = F.embedding(places, vectors)  # (B, S, width)
        state, maps = self._encode(words, source)
        return state | {"words": words}, maps

    def _features(self, x: Tensor, cross_weights: list[Tensor], state: State) -> Tensor:
        looked_at = cross_weights[-1].mean(1) @ state["words"]  # (B, T, width)
        return super()._features(x, cross_weights, state) + self.shortcut * looked_at
