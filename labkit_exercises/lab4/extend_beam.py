"""The exercise `extend-beam`: one step of beam search."""

from typing import Any

import torch
from torch import Tensor

from labkit.checks import Cases, Exercise, Failure, Trial, difference
from labkit.checks.arguments import describe
from labkit.data.text import BOS, EOS
from labkit_exercises.shared.feedback import Feedback, first

Hypothesis = tuple[float, list[int]]
Beam = list[Hypothesis]
TOKENS = 7

FEEDBACK = Feedback(
    off_spec=["tensor_ids"],
    wrong_score="You keep the right hypotheses, but a score is not parent plus token.",
    not_sorted="You keep the right hypotheses, but the best is not first.",
    score_forgotten="You rank by the last token alone. Add each parent's score.",
    flat_index="A new token is beyond the vocabulary: it indexes the flattened scores.",
    one_child_each="Each parent gets only its likeliest token, but several may share a parent.",
    wrong_count="With a beam of {beam} you return {kept} hypotheses, not {best}.",
    wrong_parent="Your new tokens are right, but follow the wrong ids. Which row was each in?",
    worst_kept="Your first hypothesis is not among the best. A higher score is better.",
    tensor_ids="Your ids hold tensors. They should be lists of plain ints: see .tolist().",
)


def extend_beam(hypotheses: Beam, logs: Tensor, beam: int) -> Beam:
    totals = logs.new_tensor([score for score, _ in hypotheses])[:, None] + logs
    best, indices = totals.flatten().topk(min(beam, totals.numel()))
    extended = []
    for total, index in zip(best.tolist(), indices.tolist(), strict=True):
        parent, token = divmod(index, logs.size(1))
        extended.append((total, [*hypotheses[parent][1], token]))
    return extended


def read_beam(result: Any) -> Beam:
    """Convert what an answer gave to a list of (score, ids) pairs of Python numbers."""
    try:
        return [(float(score), [int(token) for token in ids]) for score, ids in result]
    except (TypeError, ValueError, RuntimeError):
        text = f"It gave {describe(result)}, where a list of (score, ids) pairs belongs."
        raise Failure("wrong_return", text) from None


def ids_of(beam: Beam) -> list[list[int]]:
    return [ids for _, ids in beam]


def _read(result: Any, parents: Beam, logs: Tensor, beam: int) -> Beam:
    """Name the mistakes that show in a property of the result, whatever formula produced it."""
    actual, expected = read_beam(result), extend_beam(parents, logs, beam)
    if difference(expected, actual):
        kept, best = ids_of(actual), ids_of(expected)
        greedy = [[*ids, int(row.argmax())] for ids, row in zip(ids_of(parents), logs, strict=True)]
        key = first(
            wrong_score=kept == best,
            not_sorted=sorted(kept) == sorted(best),
            score_forgotten=kept == ids_of(extend_beam([(0.0, ids) for ids in ids_of(parents)], logs, beam)),
            flat_index=any(ids[-1] >= TOKENS for ids in kept if ids),
            one_child_each=len(kept) > 1 and all(ids in greedy for ids in kept),
            wrong_count=len(kept) != len(best),
            wrong_parent=[ids[-1:] for ids in kept] == [ids[-1:] for ids in best],
            worst_kept=actual and actual[0][0] < expected[-1][0],
        )
        FEEDBACK.stop(key, beam=beam, kept=len(kept), best=len(best))
    return actual


def _probe(trial: Trial) -> None:
    parents = [(-0.9, [BOS, 4]), (-0.5, [BOS, 6]), (-4.0, [BOS, 5])]
    logs = -5 - torch.arange(3.0 * TOKENS).view(3, TOKENS) / 8
    logs[[1, 0, 1, 2, 0], [5, 6, EOS, 4, 4]] = torch.tensor([-0.7, -0.6, -1.3, -0.1, -1.6])
    start = trial.randn(1, TOKENS).log_softmax(1)
    cases = [(parents, logs, 4), (parents, logs, 2), (parents, logs, TOKENS + 2)]
    cases += [([(0.0, [BOS])], start, beam) for beam in (3, 1, TOKENS + 2)]
    result = trial.call(trial.answer, *cases[0])  # appending to a parent's ids is reported before its effects
    if trial.mistaken or not Cases(cases, returns="the beam", read=_read)(trial):
        return
    if any(torch.is_tensor(value) for _, ids in result for value in (ids, *ids)):
        FEEDBACK.report(trial, "tensor_ids")


EXTEND = Exercise(
    "extend-beam", "function (hypotheses, logs (n,V), beam) -> a list of (score, ids)", extend_beam, _probe
)
