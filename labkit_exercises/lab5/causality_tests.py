"""The exercises `map-errors` and `future-leaks`: test that a model is causal, by its weights and by its logits."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations

import torch
from torch import Tensor, nn

from labkit import data, models
from labkit.checks import Cases, Exercise, Trial
from labkit_exercises.shared.feedback import Feedback, first, wrong_return

Maps = Sequence[Tensor]
IDS = [7, 4, 9, 5, 10, 6]

FEEDBACK = Feedback(
    off_spec=["leak_missed__small"],
    sums_over_queries="You sum over the queries, not the keys.",
    signed_error="You miss a row that sums to less than 1.",
    diagonal_counted="You count the diagonal as the future.",
    mask_flipped="You measure earlier keys.",
    one_layer="You look at the weights of only one layer.",
    false_alarm="You report a leak in a causal model. A token may change the logits at its own position and after it. "
    "Do you start each test from the original ids?",
    selection_inverted="You return True for a causal model, and False for one that leaks.",
    leak_missed__all="You pass a model in which every token sees every other. Does your change reach it?",
    leak_missed__signed="You notice logits that move one way, but not the other. Do you take the absolute difference?",
    leak_missed="You pass a model whose only leak is from token {later} to the logits at position {earlier}, counting "
    "from 0. Do you try every token, and compare every position before it?",
    leak_missed__small="You pass a leak that moves a logit by 0.00017. What is your threshold?",
    exact_comparison="You call a change of a millionth a leak. Rounding alone can cause that.",
)


def map_errors(maps: Maps) -> tuple[float, float]:
    return _row_error(maps), _future_weight(maps)


def _row_error(maps: Maps, axis: int = -1) -> float:
    return max(float((weights.sum(axis) - 1).abs().max()) for weights in maps)


def _future_weight(maps: Maps, diagonal: int = 1) -> float:
    return max(float(weights.triu(diagonal).max()) for weights in maps)


def _map_cases(trial: Trial) -> Iterator[tuple[Maps]]:
    """Yield causal maps in which two rows of one layer see the future, and one of those does not sum to 1."""
    for layer, row_sum in enumerate((1.5, 0.6, 1.25)):
        maps = trial.randn(3, 2, 4, 5, 5).masked_fill(~models.causal_mask(5), -torch.inf).softmax(4)
        maps[layer, 1, 2, 1] = row_sum * torch.tensor([0.4, 0.3, 0.2, 0.0, 0.1])
        maps[layer, 0, 3, 2] = torch.tensor([0.5, 0.2, 0.2, 0.0, 0.1])
        yield (list(maps),)


MAP_MISTAKES = FEEDBACK.mistakes(
    sums_over_queries=lambda m: (_row_error(m, -2), None),
    signed_error=lambda m: (max(float(weights.sum(-1).max() - 1) for weights in m), None),
    diagonal_counted=lambda m: (None, _future_weight(m, 0)),
    mask_flipped=lambda m: (None, _future_weight([weights.mT for weights in m])),
    one_layer=[lambda m: map_errors(m[:1]), lambda m: map_errors(m[-1:])],
)


def future_leaks(model: Callable[[Tensor], Tensor], ids: Tensor) -> bool:
    positions = torch.arange(ids.size(1), device=ids.device)
    before = model(ids)
    return not all(
        torch.allclose(model(ids.where(positions != t, data.UNK))[:, :t], before[:, :t], atol=1e-4)
        for t in range(1, ids.size(1))
    )


class _LeakyModel(nn.Module):
    """A causal model with leaks: for each (earlier, later), the later token has weight `size` at the earlier."""

    def __init__(self, leaks: Sequence[tuple[int, int]], size: float) -> None:
        super().__init__()
        self.leaks = leaks
        self.size = size
        self.slopes = nn.Parameter(torch.linspace(0.03, 0.14, 11))  # a leak moves every logit the same way

    def forward(self, ids: Tensor) -> Tensor:
        mixing = torch.ones(ids.size(1), ids.size(1), device=ids.device).tril()
        for earlier, later in self.leaks:
            if later < ids.size(1):
                mixing[earlier, later] = self.size
        return mixing @ (ids[:, :, None] * self.slopes)


def _probe_leaks(trial: Trial) -> None:
    def finds(*leaks: tuple[int, int], size: float = 0.5) -> bool:
        result = trial.call(trial.answer, _LeakyModel(leaks, size).eval(), torch.tensor([IDS]))
        if getattr(result, "shape", ()) != () or result not in (True, False):
            raise wrong_return(result, "True or False")
        return bool(result)

    finds_all = finds(*combinations(range(len(IDS)), 2))
    if finds():
        raise FEEDBACK.failure("false_alarm" if finds_all else "selection_inverted")
    is_signed = finds_all != finds((0, 3), size=-0.5) and finds_all == finds((0, 3))
    FEEDBACK.stop(first(leak_missed__signed=is_signed, leak_missed__all=not finds_all))
    for earlier, later in ((0, 1), (2, 3), (4, 5), (0, 5), (0, 3), (1, 4)):
        if not finds((earlier, later)):
            raise FEEDBACK.failure("leak_missed", earlier=earlier, later=later)
    if not finds((0, 3), size=3e-4):
        FEEDBACK.report(trial, "leak_missed__small")
    elif finds((0, 3), size=2e-6):
        FEEDBACK.report(trial, "exact_comparison")


MAP_PROBE = Cases(_map_cases, MAP_MISTAKES, returns=["the row error", "the future weight"])
MAP_ERRORS = Exercise("map-errors", "function (maps) -> row error, future weight", map_errors, MAP_PROBE)
LEAKS = Exercise("future-leaks", "function (model, ids (1,T)) -> True or False", future_leaks, _probe_leaks)
