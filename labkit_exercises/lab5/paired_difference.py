"""The exercise `paired-difference`: the mean difference between two designs over seeds, and its standard error."""

import statistics
from collections.abc import Sequence

from labkit.checks import Cases, Exercise
from labkit_exercises.shared.feedback import Feedback

FEEDBACK = Feedback(
    wrong_sign="You compute b minus a, not a minus b.",
    not_paired="Your standard error comes from each list's own variance. Subtract seed by seed first.",
    deviation_not_error="That is the standard deviation of one difference. The mean of several varies less.",
    population_deviation="Your variance divides by n, as NumPy's does by default. What does the sample variance "
    "divide by?",
)


def paired_difference(a: Sequence[float], b: Sequence[float]) -> tuple[float, float]:
    differences = [x - y for x, y in zip(a, b, strict=True)]
    return statistics.fmean(differences), (statistics.variance(differences) / len(differences)) ** 0.5


MISTAKES = FEEDBACK.mistakes(
    wrong_sign=lambda a, b: paired_difference(b, a),
    not_paired=lambda a, b: (None, ((statistics.variance(a) + statistics.variance(b)) / len(a)) ** 0.5),
    deviation_not_error=lambda a, b: (None, paired_difference(a, b)[1] * len(a) ** 0.5),
    population_deviation=lambda a, b: (None, paired_difference(a, b)[1] * (1 - 1 / len(a)) ** 0.5),
)
CASES = [([11.0, 22.0, 36.0], [10.0, 20.0, 30.0]), ([3.5, 1.0, 8.0, 2.0, 4.0], [4.0, 3.0, 7.5, 6.0, 4.5])]

PROBE = Cases(CASES, MISTAKES, returns=["the mean", "the standard error"])
PAIRED = Exercise("paired-difference", "function (a, b) -> mean, standard error", paired_difference, PROBE)
