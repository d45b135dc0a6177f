"""Recurrent translators."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import torch
from torch import Tensor, nn

from labkit.data.text import Vocabulary
from labkit.models.attention import SingleQueryAttention
from labkit.models.output import TiedEmbedding
from labkit.models.seq2seq import Maps, Seq2Seq, State


def for_each_step(attention: nn.Module, queries: Tensor, memory: Tensor) -> Sequence[Tensor]:
    """Apply a single-query attention to each step of `queries` (B, T, D), and stack what it returns."""
    if queries.size(1) > 1:
        # vmap runs all the steps at once and projects the keys once, but not all code can run under it.
        with suppress(RuntimeError):
            return torch.vmap(attention, (1, None), 1, randomness="different")(queries, memory)
    steps = [attention(query, memory) for query in queries.transpose(0, 1).contiguous()]
    return [torch.stack(part, dim=1) for part in zip(*steps, strict=True)]


class GRUTranslator(Seq2Seq):
    """A bidirectional GRU encoder, and a GRU decoder that attends after each of its steps.

    `attention` is a class with the signature of the single-query exercise. For `sample`, see TiedEmbedding.
    """

    takes_padding = False

    def __init__(
        self,
        source: Vocabulary,
        target: Vocabulary,
        attention: Callable[..., nn.Module] = SingleQueryAttention,
        width: int = 128,
        enc_hid_dim: int = 128,
        dec_hid_dim: int = 256,
        kq_dim: int = 64,
        dropout: float = 0.1,
        sample: int | None = 800,
    ) -> None:
        super().__init__()
        self.source_embedding = nn.Embedding(len(source), width)
        nn.init.normal_(self.source_embedding.weight, std=width**-0.5)
        self.target_embedding = TiedEmbedding(len(target), width, target.frequencies(), sample)
        self.encoder = nn.GRU(width, enc_hid_dim, batch_first=True, bidirectional=True)
        self.bridge = nn.Linear(2 * enc_hid_dim, dec_hid_dim)
        self.decoder = nn.GRU(width, dec_hid_dim, batch_first=True)
        self.attention = attention(enc_hid_dim, dec_hid_dim, kq_dim)
        self.readout = nn.Linear(dec_hid_dim + 2 * enc_hid_dim, width)
        self.dropout = nn.Dropout(dropout)

    def encode(self, source: Tensor) -> tuple[State, Maps]:
        words = self.source_embedding(source) * self.source_embedding.embedding_dim**0.5
        memory, last = self.encoder(self.dropout(words))  # (B, S, 2E), (2, B, E)
        hidden = self.bridge(torch.cat([last[0], last[1]], dim=-1)).tanh()  # (B, D)
        return {"memory": memory, "hidden": hidden}, {}

    def decode(self, tokens: Tensor, state: State) -> tuple[Tensor, State, Maps]:
        hiddens, last = self.decoder(self.dropout(self.target_embedding(tokens)), state["hidden"][None])
        memory = state["memory"].transpose(0, 1).contiguous()  # the exercise is time-major: (S, B, 2E)
        contexts, weights = for_each_step(self.attention, hiddens, memory)  # (B, T, 2E), (B, T, S)
        features = self.dropout(self.readout(torch.cat([hiddens, contexts], dim=-1)))
        return features, state | {"hidden": last[0]}, {"cross": [weights[:, None]]}
