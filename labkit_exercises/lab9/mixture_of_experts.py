"""The exercise `mixture-of-experts`: send each token to its k best experts, and mix their outputs."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from labkit.checks import Cases, Exercise, Trial
from labkit_exercises.shared.feedback import Feedback

WIDTH, EXPERTS = 6, 5
FEEDBACK = Feedback(
    not_renormalized="The weights of a token's k experts sum to less than 1. Which logits go into the softmax?",
    all_experts="Every expert contributes to every token, so k has no effect.",
    equal_weights="The chosen experts get equal weights, so no gradient would reach the router.",
    no_softmax="You weight the experts by their logits. Turn those into probabilities.",
    worst_experts="You choose the experts with the smallest logits.",
    softmax_over_tokens="Your weights sum to 1 over the tokens, not over one token's experts.",
    overwritten="Only one expert contributes to each token. Does a later expert overwrite an earlier one?",
    not_sparse="The values are right, but the experts processed {actual} rows where {needed} were needed. Give each "
    "expert only its own tokens.",
    off_spec=("not_sparse",),
)


def mixture(x: Tensor, router_logits: Tensor, experts: Sequence[Callable], k: int) -> Tensor:
    best, chosen = router_logits.topk(k)
    weights = best.softmax(-1)
    output = torch.zeros_like(x)
    for index, expert in enumerate(experts):
        rows, ranks = torch.where(chosen == index)
        output = output.index_add(0, rows, weights[rows, ranks, None] * expert(x[rows]))
    return output


def _mix(weigh: Callable, x: Tensor, logits: Tensor, experts: Sequence[Callable], k: int) -> Tensor:
    """Mix every expert's output by `weigh(logits, k)`, which is (N, E)."""
    return torch.einsum("ne,enw->nw", weigh(logits, k), torch.stack([expert(x) for expert in experts]))


def _top(logits: Tensor, k: int, weigh: Callable = torch.ones_like, largest: bool = True) -> Tensor:
    """Return `weigh` of each token's k best logits at those experts, and 0 at the others."""
    best, chosen = logits.topk(k, largest=largest)
    return torch.zeros_like(logits).scatter(1, chosen, weigh(best))


def _last_only(logits: Tensor, k: int) -> Tensor:
    return _top(logits, k, nn.Softmax(1)) * (_top(logits, k).cumsum(1) == k)


MISTAKES = FEEDBACK.mistakes(
    not_renormalized=partial(_mix, lambda logits, k: logits.softmax(1) * _top(logits, k)),
    all_experts=partial(_mix, lambda logits, k: logits.softmax(1)),
    equal_weights=[partial(_mix, lambda logits, k: _top(logits, k) / k), partial(_mix, _top)],
    no_softmax=partial(_mix, lambda logits, k: logits * _top(logits, k)),
    worst_experts=partial(_mix, lambda logits, k: _top(logits, k, nn.Softmax(1), largest=False)),
    softmax_over_tokens=partial(_mix, lambda logits, k: _top(logits, k, nn.Softmax(0))),
    overwritten=partial(_mix, _last_only),
)


def _probe(trial: Trial) -> None:
    rows_seen: list[int] = []

    def expert(matrix: Tensor) -> Callable[[Tensor], Tensor]:
        def run(x: Tensor) -> Tensor:
            rows_seen.append(x.numel() // WIDTH)
            return (x @ matrix).tanh()

        return run

    experts = [expert(matrix / 3) for matrix in trial.randn(EXPERTS, WIDTH, WIDTH)]
    cases = [
        (trial.randn(n, WIDTH), trial.randn(n, EXPERTS), experts, k) for n, k in ((9, 2), (1, 3), (4, 1))
    ]
    if Cases(cases, MISTAKES, gradients=["x", "router_logits"], shared=[2])(trial):
        rows_seen.clear()
        trial.call(trial.answer, *cases[0])
        if sum(rows_seen) > 9 * 2:
            FEEDBACK.report(trial, "not_sparse", actual=sum(rows_seen), needed=9 * 2)


MIXTURE = Exercise(
    "mixture-of-experts",
    "function (x (N,width), router_logits (N,E), experts, k) -> x's shape",
    mixture,
    _probe,
)
