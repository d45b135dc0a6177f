"""A stand-in encoder and decoder for `teacher-forcing` and `greedy-decoding`, which record what they are fed."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from labkit.checks import Trial
from labkit.checks.arguments import describe
from labkit.data.text import BOS, EOS

VOCABULARY = 13
MAX_CALLS = 400
SOURCE = torch.tensor([[4, 9, 7, 5, EOS], [5, 8, 8, 6, EOS], [6, 4, 9, 9, EOS], [7, 5, 4, 8, EOS]])
# What the model writes, by the source's first token.
WORDS = {4: [9, 7, 5], 5: [], 6: [4, 9, 9, 12, 6], 7: [5, 4, 8, 10] * MAX_CALLS}
NO_START_TOKEN = f"The first token that you feed to the decoder should be data.BOS ({BOS})."


@dataclass(frozen=True)
class OpaqueState:
    """A state that an answer can only pass on. A history is the source's first token, then every token fed."""

    histories: tuple[tuple[int, ...], ...]


class Encoder(nn.Module):
    def forward(self, source: Tensor) -> OpaqueState:
        return OpaqueState(tuple((first,) for first in source[:, 0].tolist()))


class Decoder(nn.Module):
    """A decoder whose logits depend on its whole history. Decoded greedily, it generates WORDS by a small margin."""

    def __init__(self, trial: Trial) -> None:
        super().__init__()
        self.noise = nn.Parameter(trial.randn(97, VOCABULARY).tanh())
        self.histories: list[tuple[int, ...]] = []  # of every row, after each call

    def forward(self, tokens: Tensor, state: OpaqueState) -> tuple[Tensor, OpaqueState, None]:
        if not isinstance(state, OpaqueState):
            raise TypeError("The decoder's second argument is the state that it or the encoder returned.")
        if tokens.dim() != 2 or len(tokens) != len(state.histories) or tokens.is_floating_point():
            got = f"{describe(tokens)} of {tokens.dtype}"
            raise ValueError(f"The decoder takes integer ids (B, T), but got {got}.")
        if len(self.histories) > MAX_CALLS:
            raise RuntimeError("The check stopped a loop that seemed endless.")
        rows = tuple(old + tuple(new) for old, new in zip(state.histories, tokens.tolist(), strict=True))
        self.histories += rows
        prefixes = [row[: end + 1] for row in rows for end in range(len(state.histories[0]), len(row))]
        noise = self.noise[[hash(prefix) % len(self.noise) for prefix in prefixes], :]
        best = nn.functional.one_hot(tokens.new_tensor(list(map(_next_token, prefixes))).long(), VOCABULARY)
        logits = noise + best * (noise.amax(1, keepdim=True) - noise + 0.05)
        return logits.view(*tokens.shape, VOCABULARY), OpaqueState(rows), None


def _next_token(history: tuple[int, ...]) -> int:
    first, *fed = history
    word = [BOS, *WORDS[first], EOS]
    return word[len(fed)] if fed == word[: len(fed)] != word else 11
