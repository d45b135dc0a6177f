"""The exercise `best-hypothesis`: choose among the ended hypotheses with a length penalty."""

from collections.abc import Callable
from functools import partial

from labkit.checks import Cases, Exercise, Mistake
from labkit.data.text import BOS, EOS
from labkit_exercises.lab4.extend_beam import Beam, Hypothesis


def best_hypothesis(ended: Beam, length_penalty: float) -> list[int]:
    return _best(ended, length_penalty)


def _best(
    ended: Beam,
    penalty: float,
    uncounted: int = 1,
    pick: Callable[..., Hypothesis] = max,
    trim: Callable[[list[int]], list[int]] = lambda ids: ids[1:-1] if ids[-1] == EOS else ids[1:],
) -> list[int]:
    return trim(pick(ended, key=lambda each: each[0] / max(len(each[1]) - uncounted, 1) ** penalty)[1])


SHORT, LONG, UNFINISHED = [BOS, 4, EOS], [BOS, 5, 6, 7, EOS], [BOS, 8, 9, 8]
CASES = [
    *(([(-3.0, SHORT), (-4.0, LONG), (-9.0, UNFINISHED)], penalty) for penalty in (0.0, 1.0)),
    *(([(-5.0, LONG), (-3.0, SHORT)], penalty) for penalty in (0.6, 0.9)),
    *(([(-3.0, SHORT), (score, LONG)], 1.0) for score in (-5.5, -6.5)),
    ([(-3.0, SHORT), (-2.0, UNFINISHED)], 1.0),
]
SPECIALS_KEPT = "Your result still holds BOS or EOS."
OFF_BY_ONE = "Your length is off by one: EOS counts, and BOS does not."
MISTAKES = [
    Mistake(
        "no_length_penalty", lambda ended, _: _best(ended, 0), "You rank by raw score, so short ones win."
    ),
    Mistake("penalty_ignored", lambda ended, _: _best(ended, 1), "You never use `length_penalty`."),
    Mistake("worst_kept", partial(_best, pick=min), "You pick the worst. A higher score is better."),
    *(Mistake("off_by_one", partial(_best, uncounted=n), OFF_BY_ONE, "off-spec") for n in (0, 2)),
    Mistake("last_token_lost", partial(_best, trim=lambda ids: ids[1:-1]), "You always drop the last id."),
    Mistake("specials_kept", partial(_best, trim=list), SPECIALS_KEPT),
    Mistake("specials_kept", partial(_best, trim=lambda ids: ids[1:]), SPECIALS_KEPT),
    Mistake("specials_kept", lambda *case: [BOS, *_best(*case)], SPECIALS_KEPT),
]
SIGNATURE = "function (ended, length_penalty) -> a list of ids"
BEST = Exercise("best-hypothesis", SIGNATURE, best_hypothesis, Cases(CASES, MISTAKES, may_change=[0]))
