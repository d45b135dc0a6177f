"""The exercise `beam-search`: the search loop, for a batch of sentences."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from labkit.checks import Cases, Exercise, Mistake, Trial
from labkit.data.text import BOS, EOS
from labkit.training.beam_search import beam_search as finished_search
from labkit_exercises.lab4.extend_beam import TOKENS, Beam, extend_beam, ids_of, read_beam
from labkit_exercises.shared.feedback import Feedback, wrong_return

MOST_CALLS = 40

FEEDBACK = Feedback(
    off_spec=["not_batched"],
    extends_past_end="A hypothesis that ends in EOS went back to the model. Set it aside.",
    beam_refilled="More hypotheses end than the beam holds. How much room does `extend` get?",
    greedy_search="You follow only one hypothesis.",
    off_by_one="Your longest hypotheses miss their limit by one. BOS does not count.",
    one_limit="All your sentences stop at one length. Each has a limit of its own.",
    unfinished_dropped="A hypothesis that reaches its limit is lost. It counts as ended.",
    shared_list="Every sentence has the same hypotheses. Do they share one list?",
    stops_early="Some hypotheses are missing. Go on while any sentence has a live one.",
    not_batched="You call ask more than once a step, which will be very slow.",
)


def beam_search(
    ask: Callable[..., Any], limits: list[int], beam: int, extend: Callable[..., Beam]
) -> list[Beam]:
    live: list[Beam] = [[(0.0, [BOS])] for _ in limits]
    ended: list[Beam] = [[] for _ in limits]
    while any(live):
        for i, logs in enumerate(ask(live)):
            longer = extend(live[i], logs, beam - len(ended[i])) if live[i] else []
            live[i] = [(score, ids) for score, ids in longer if ids[-1] != EOS and len(ids) <= limits[i]]
            ended[i] += [each for each in longer if each not in live[i]]
    return ended


class _Model:
    """Fixed next-token distributions, under which some hypotheses end early and some never do."""

    def __init__(self, sentences: int) -> None:
        generator = torch.Generator().manual_seed(3)
        self.logits = 1.5 * torch.randn(sentences, 5, TOKENS, TOKENS, generator=generator)
        self.logits[..., :EOS] = -30
        self.calls = 0

    def __call__(self, live: list[Beam]) -> list[Tensor]:
        self.calls += 1
        if self.calls > MOST_CALLS:
            raise TimeoutError("the search is still going, far beyond every limit")
        if len(live) != len(self.logits):
            raise ValueError("ask takes one list for each sentence, even if that list is empty")
        if any(ids[-1] == EOS for beam in live for _, ids in beam):
            raise FEEDBACK.failure("extends_past_end")
        return [
            logits[[len(ids) % 5 for _, ids in beam], [ids[-1] for _, ids in beam]].log_softmax(1)
            for logits, beam in zip(self.logits, live, strict=True)
        ]


def _search(limits: list[int], beam: int, extend: Callable[..., Beam] = extend_beam) -> list[Beam]:
    return [sorted(ended) for ended in beam_search(_Model(len(limits)), limits, beam, extend)]


def _mistakes(limits: list[int]) -> list[Mistake]:
    def with_limits(others: list[int]) -> Callable[..., list[Beam]]:
        return lambda _, beam: _search(others, beam)

    return FEEDBACK.mistakes(
        beam_refilled=lambda _, n: _search(limits, n, lambda live, logs, _: extend_beam(live, logs, n)),
        greedy_search=lambda *_: _search(limits, 1),
        off_by_one=[with_limits([limit + shift for limit in limits]) for shift in (-1, 1)],
        one_limit=[with_limits([limit] * len(limits)) for limit in limits],
        unfinished_dropped=lambda *case: [[h for h in ended if h[1][-1] == EOS] for ended in _search(*case)],
    )


def _compare(trial: Trial, actual: list[Beam], limits: list[int], beam: int) -> bool:
    if len(actual) > 1 and actual[0] and all(ended == actual[0] for ended in actual):
        raise FEEDBACK.failure("shared_list")
    cases = Cases([(limits, beam)], _mistakes(limits), show="limits {} and a beam of {}".format)
    is_right = cases(trial, _search, lambda *_: actual)
    pairs = zip(actual, _search(limits, beam), strict=True)
    if min(map(len, actual)) < beam and all(ids in ids_of(full) for ended, full in pairs for _, ids in ended):
        FEEDBACK.explain(trial, "stops_early")
    return is_right


def _probe(trial: Trial) -> None:
    for limits, beam in (([4, 2, 7, 5], 3), ([6, 3], 1), ([5], 4), ([1, 3], 2)):
        model = _Model(len(limits))
        result = trial.call(trial.answer, model, limits, beam, extend_beam)
        if not isinstance(result, list | tuple) or len(result) != len(limits):
            raise wrong_return(result, f"a list for each of the {len(limits)} sentences")
        if not _compare(trial, [sorted(read_beam(ended)) for ended in result], limits, beam):
            return
        if model.calls > max(limits) + 1:
            FEEDBACK.report(trial, "not_batched")


SIGNATURE = "function (ask, limits, beam, extend) -> each sentence's list of (score, ids)"
SEARCH = Exercise("beam-search", SIGNATURE, beam_search, _probe, (finished_search,))
