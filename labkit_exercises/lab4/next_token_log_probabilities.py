"""The exercise `next-logs`: the next-token log-probabilities of all the hypotheses, from one call of the model."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from labkit.checks import Cases, Exercise, Trial, close, probes
from labkit.data.text import BOS, PAD, UNK
from labkit.models.heads import TiedEmbedding
from labkit.models.seq2seq import Maps, Seq2Seq, State
from labkit_exercises.lab4.extend_beam import Beam
from labkit_exercises.shared.feedback import Feedback, wrong_return

TOKENS, WIDTH = 11, 6
BANNED = [PAD, UNK, BOS]
ALLOWED = slice(len(BANNED), None)

FEEDBACK = Feedback(
    off_spec=["not_batched"],
    not_normalised="These are logits, not log-probabilities.",
    not_logs="These are probabilities, not their logarithms.",
    softmax_wrong_axis="Your softmax is over the hypotheses.",
    wrong_position="You use the first position's logits.",
    past_forgotten="You give the model only the last id.",
    specials_allowed="PAD, UNK or BOS can still be chosen. What is the logarithm of 0?",
    wrong_rows="Some rows are wrong. Does each hypothesis get its own sentence's state?",
    not_batched="You call decode more than once, which will be very slow.",
)


def _logits(model: Seq2Seq, state: State, live: list[Beam], position: int = -1, start: int = 0) -> Tensor:
    """Return the logits at one position, (hypotheses, vocabulary), given each hypothesis's ids from `start`."""
    rows = [row for row, beam in enumerate(live) for _ in beam]
    device = next(iter(state.values())).device
    ids = torch.tensor([ids[start:] for beam in live for _, ids in beam], device=device)
    features, _, _ = model.decode(ids, {name: value[rows] for name, value in state.items()})
    return model.target_embedding.logits(features[:, position])


def next_logs(model: Seq2Seq, state: State, live: list[Beam]) -> list[Tensor]:
    logs = _logits(model, state, live).log_softmax(1)
    logs[:, BANNED] = -math.inf
    return list(logs.split([len(beam) for beam in live]))


class _Model(Seq2Seq):
    """A model whose features depend on every token so far, and on both tensors of the state."""

    def __init__(self) -> None:
        super().__init__()
        self.target_embedding = TiedEmbedding(TOKENS, WIDTH)
        self.calls = 0

    def decode(self, tokens: Tensor, state: State) -> tuple[Tensor, State, Maps]:
        self.calls += 1
        if any(len(value) != len(tokens) for value in state.values()):
            raise ValueError("decode needs a row of the state for each row of ids")
        return self.target_embedding(tokens).cumsum(1) + state["memory"] * state["gain"], state, {}


def _allowed(*case: Any, axis: int = 1, **options: Any) -> Tensor:
    """Return the log-probabilities of the tokens that are not banned, which are all that is compared."""
    return _logits(*case, **options).log_softmax(axis)[:, ALLOWED]


MISTAKES = FEEDBACK.mistakes(
    not_normalised=lambda *case: _logits(*case)[:, ALLOWED],
    not_logs=lambda *case: _allowed(*case).exp(),
    softmax_wrong_axis=partial(_allowed, axis=0),
    wrong_position=partial(_allowed, position=0),
    past_forgotten=partial(_allowed, start=-1),
)


def _read(trial: Trial, result: Any, model: _Model, state: State, live: list[Beam]) -> Tensor:
    sizes = [len(beam) for beam in live]
    is_list = isinstance(result, list | tuple) and all(map(torch.is_tensor, result))
    if not is_list or [logs.numel() for logs in result] != [size * TOKENS for size in sizes]:
        raise wrong_return(result, f"an (n, V) tensor for each sentence. Here they have {sizes} hypotheses")
    for logs, size in zip(result, sizes, strict=True):
        probes.expect_shape(logs, (size, TOKENS) if size else logs.shape, "a sentence's logs", sizes)
    logs = torch.cat([logs.reshape(-1, TOKENS) for logs in result])
    expected = _allowed(model, state, live)
    if close(logs[:, ALLOWED], expected) or close(logs[:, ALLOWED], expected.log_softmax(1)):
        if not (logs[:, BANNED] < -1e3).all():
            FEEDBACK.report(trial, "specials_allowed")
        return expected  # tokens may be banned before or after the softmax
    return logs[:, ALLOWED]


def _probe(trial: Trial) -> None:
    model = _Model().requires_grad_(False)
    state = {"memory": trial.randn(3, 1, WIDTH), "gain": trial.randn(3, 1, 1)}
    later = [[(-1.0, [BOS, 4, 5]), (-2.0, [BOS, 6, 5])], [], [(-n, [BOS, 7, n]) for n in (4, 8, 9)]]
    for live in (later, [[(0.0, [BOS])] for _ in range(3)]):
        cases = Cases([(model, state, live)], MISTAKES, read=partial(_read, trial), may_change=[0])
        if not cases(trial, _allowed):
            if trial.findings.pop("wrong_values", None):
                FEEDBACK.report(trial, "wrong_rows")
            return
    model.calls = 0
    trial.call(trial.answer, model, state, later)
    if model.calls > 1:
        FEEDBACK.report(trial, "not_batched")


NEXT = Exercise("next-logs", "function (model, state, live) -> a list of (n, V) tensors", next_logs, _probe)
