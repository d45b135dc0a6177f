"""The exercises `gap-and-error`, `paired-bootstrap` and `scores-by-length`, which compare two models."""

from collections.abc import Callable, Mapping, Sequence
from math import sqrt
from statistics import fmean, pvariance, stdev, variance
from typing import Any

import torch

from labkit.checks import Cases, Exercise, Trial, close
from labkit_exercises.shared import feedback
from labkit_exercises.shared.feedback import wrong_return

Scores = Sequence[float]
FEEDBACK = feedback.Feedback(
    wrong_sign="You measure how far the first model is above the second, which is the wrong way round.",
    wrong_sign__absolute="Your gap is never negative, but the second mean may be the lower one.",
    population_variance="Your variances divide by n, but the sample variance divides by n - 1.",
    spread_not_error="That is the standard deviation for single runs. The mean of several runs varies less.",
    errors_added="You add the two standard errors, but it is their squares that add.",
    no_root="That is the square of the standard error.",
    results_swapped="The low end should come first.",
    no_replacement="Every resample gives the same gap. Is each one only a shuffle, or the same sample again?",
    unpaired="It is as wide as if each model had been given its own sample of sentences.",
    spread_not_error__bootstrap="That is the spread of single sentences' gaps. Each resample should give one mean.",
    wrong_interval="Does each resample hold N sentences, and do you cut 2.5% from each end?",
    empty_band="A band with no sentences has no score, so leave it out.",
    pairs_mismatched="`score` should get the translations first, each in the same position as its reference.",
    sentence_mean="You score one sentence at a time. Pass all of a band's sentences in one call.",
    wrong_bands="Each band should have what `score` returns for the sentences whose lengths are in that band.",
)


def gap_and_error(first: Scores, second: Scores) -> tuple[float, float]:
    return fmean(second) - fmean(first), sqrt(variance(first) / len(first) + variance(second) / len(second))


GAP_MISTAKES = FEEDBACK.mistakes(
    wrong_sign=lambda a, b: gap_and_error(b, a),
    wrong_sign__absolute=lambda a, b: tuple(map(abs, gap_and_error(a, b))),
    population_variance=lambda a, b: (None, sqrt(pvariance(a) / len(a) + pvariance(b) / len(b))),
    spread_not_error=lambda a, b: (None, sqrt(variance(a) + variance(b))),
    errors_added=lambda a, b: (None, stdev(a) / sqrt(len(a)) + stdev(b) / sqrt(len(b))),
    no_root=lambda a, b: (None, gap_and_error(a, b)[1] ** 2),
)
GAP_CASES = [([10.0, 11.0, 12.0], [11.0, 13.0, 15.0]), ([7.5, 9.0, 6.0, 8.5, 7.0], [4.0, 6.5])]


def paired_bootstrap(first: Scores, second: Scores, draws: int) -> tuple[float, float]:
    differences = torch.tensor([b - a for a, b in zip(first, second, strict=True)], dtype=torch.float)
    gaps = differences[torch.randint(len(first), (draws, len(first)))].mean(1)
    return float(gaps.quantile(0.025)), float(gaps.quantile(0.975))


def _probe_bootstrap(trial: Trial) -> None:
    """Use 36 gaps of mean 5 and standard deviation 6, whose resampled mean is nearly normal with deviation 1."""
    differences = torch.linspace(-1, 1, 36)[torch.randperm(36, generator=trial.generator)]
    first = 200 + 60 * trial.randn(36)
    second = first + 5 + 6 * differences / differences.std(correction=0)
    result = trial.call(trial.answer, first.tolist(), second.tolist(), 5000)
    try:
        low, high = map(float, result)
    except (TypeError, ValueError):
        raise wrong_return(result, "the interval's two ends") from None
    if close([low - 5, high - 5], [-1.96, 1.96], 0.09):
        return
    middle = (low + high) / 2
    radius = (high - low) / 2
    key = feedback.first(
        results_swapped=radius < -1,
        no_replacement=radius < 0.01,
        wrong_sign=abs(middle + 5) < 0.3 and radius < 3,
        unpaired=15 < radius < 60 and abs(middle - 5) < 5,
        spread_not_error__bootstrap=8 < radius < 11 and abs(middle - 5) < 1,
    )
    seen = f"On 36 sentences the interval should be about 3.0 to 7.0, but yours is {low:.2f} to {high:.2f}."
    raise FEEDBACK.failure(key or "wrong_interval", seen=seen)


def scores_by_length(
    score: Callable, lengths: list[int], translations: list[str], references: list[str], bands: dict
) -> dict[str, float]:
    members = {name: [row for row, n in enumerate(lengths) if n in band] for name, band in bands.items()}
    return {
        name: score([translations[row] for row in rows], [references[row] for row in rows])
        for name, rows in members.items()
        if rows
    }


def _probe_lengths(trial: Trial) -> None:
    calls: list[list[tuple[str, str]]] = []

    def score(translations: Any, references: Any) -> float:
        """Return a number that is different for every set of pairs."""
        calls.append(list(zip(translations, references, strict=False)))
        weights = [1 if (t[0], r) == ("t", f"r{t[1:]}") else 999 for t, r in calls[-1]]
        return float(sum(weight * 2 ** int(t[1:]) for weight, (t, _) in zip(weights, calls[-1], strict=True)))

    lengths = [4, 15, 10, 11, 3, 30, 14]
    bands = {"short": range(11), "medium": range(11, 15), "empty": range(40, 99), "long": range(15, 40)}
    case = score, lengths, *([f"{side}{row}" for row in range(len(lengths))] for side in "tr"), bands
    if not Cases([case], show=lambda *_: f"the lengths {lengths} and the bands {bands}")(trial):
        calls.clear()
        result = trial.call(trial.answer, *case)
        if not isinstance(result, Mapping):
            trial.findings.pop("wrong_values", None)
            raise wrong_return(result, "a dictionary")
        key = feedback.first(
            empty_band="empty" in result,
            pairs_mismatched=any(r != f"r{t[1:]}" for call in calls for t, r in call),
            sentence_mean=calls and all(len(call) == 1 for call in calls),
        )
        FEEDBACK.explain(trial, key or "wrong_bands")


GAP_PROBE = Cases(GAP_CASES, GAP_MISTAKES, returns=("the gap", "its standard error"))
GAP = Exercise("gap-and-error", "function (first, second) -> gap, error", gap_and_error, GAP_PROBE)
BOOTSTRAP = Exercise(
    "paired-bootstrap", "function (first, second, draws) -> low, high", paired_bootstrap, _probe_bootstrap
)
SIGNATURE = (
    "function (score, lengths, translations, references, bands) -> dict from a band's name to its score"
)
BY_LENGTH = Exercise("scores-by-length", SIGNATURE, scores_by_length, _probe_lengths)
