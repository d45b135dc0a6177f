"""Heads that turn a state for each token into a score for each class."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from labkit.checks import probes
from labkit.checks.registry import Exercise
from labkit.checks.trial import Trial

WIDTH, CLASSES, LENGTHS = 7, 3, (6, 2, 4, 1, 5)
Head = Callable[[Tensor, Tensor], tuple[Tensor, ...]]


class LastTokenHead(nn.Module):
    def __init__(self, width: int, n_classes: int) -> None:
        super().__init__()
        self.score = nn.Linear(width, n_classes)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        return self.score(states[torch.arange(len(states)), mask.sum(1) - 1])


def _batch(trial: Trial, lengths: tuple[int, ...] = LENGTHS) -> tuple[Tensor, Tensor]:
    return trial.randn(len(lengths), max(lengths), WIDTH), torch.arange(max(lengths)) < torch.tensor(lengths)[
        :, None
    ]


def _common(trial: Trial, module: nn.Module) -> Head:
    """What holds for any head: shapes, raw scores, independent rows, gradients."""

    def run(states: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        scores = probes.tensors(trial.call(module, states, mask), "the scores")
        probes.expect_shape(scores[0], (len(states), CLASSES), "the scores", (states, mask))
        probes.expect_finite(scores)
        return scores

    states, mask = _batch(trial)
    (scores,) = run(states, mask)
    if scores.min() >= 0 and probes.close(scores.sum(1), 1):
        trial.wrong(
            "softmax_before_ce",
            "Your scores are positive and sum to 1. The loss applies its own softmax, so return raw scores.",
        )
    if probes.is_repeatable(trial, run, (states, mask)) and probes.mixes_batch(
        run, (states, mask), _batch(trial)
    ):
        trial.wrong(
            "batch_mixed", "One text's scores changed when only the other texts did. Check your axes."
        )
    probes.report_edge(trial, probes.failure_of(run, *_batch(trial, (6,))), "a batch of one", "batch_of_one")
    probes.report_edge(
        trial, probes.failure_of(run, *_batch(trial, (6, 3))), "a batch of two", "batch_of_two"
    )
    probes.check_gradients(trial, module, lambda x: run(x, mask), {"the states": states})
    return run


def _positions_read(trial: Trial, run: Head) -> list[list[int]]:
    """For each text, the positions whose states move its scores."""
    states, mask = _batch(trial)
    (before,) = run(states, mask)
    read: list[list[int]] = [[] for _ in LENGTHS]
    for position in range(max(LENGTHS)):
        changed = states.clone()
        changed[:, position] += 3 * trial.randn(len(LENGTHS), WIDTH)
        for row, after in enumerate(run(changed, mask)[0]):
            if not probes.close(after, before[row]):
                read[row].append(position)
    return read


def _probe_last_token(trial: Trial) -> None:
    read = _positions_read(trial, _common(trial, trial.build(WIDTH, CLASSES)))
    if all(positions == [max(LENGTHS) - 1] for positions in read):
        trial.wrong(
            "reads_padding", "You read the last column, which is padding for a short text. Use the mask."
        )
    elif all(positions == [0] for positions in read):
        trial.wrong("first_token", "You read the first token. Under a causal mask, what has that token seen?")
    elif wrong := [
        (n, positions) for n, positions in zip(LENGTHS, read, strict=True) if positions != [n - 1]
    ]:
        length, positions = wrong[0]
        pooled = positions == list(range(length))
        trial.add(
            "off-spec" if pooled else "wrong",
            "pools_tokens" if pooled else "wrong_position",
            f"For a text of {length} tokens, your scores depend on positions {positions}, counting from 0. "
            "They should depend on its last token alone.",
        )


LAST_TOKEN = Exercise(
    "last-token-head",
    "class (width, n_classes) with forward(states (B,T,width), mask (B,T)) -> (B,n_classes)",
    LastTokenHead,
    _probe_last_token,
)
