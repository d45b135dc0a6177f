"""The exercise `parity-weights`: weights, chosen by hand, with which a one-unit LSTM computes parity."""

from collections.abc import Mapping

import torch

from labkit.checks import Exercise, Trial
from labkit.data.tasks import bit_strings
from labkit.models.scalar import WEIGHTS, scalar_steps
from labkit_exercises.shared.feedback import Feedback, first, wrong_return

FEEDBACK = Feedback(
    wrong_return__missing="These weights are missing from your dictionary, or are not numbers: {names}.",
    parity_inverted="Every answer is the opposite of the right one.",
    state_drifts="Shorter strings work, so an error builds up over the steps. Are your gates saturated?",
    wrong_values="Run models.scalar_lstm on that string, and look for a gate whose value surprises you.",
)


def parity_weights() -> dict[str, float]:
    return dict(zip(WEIGHTS, (30, 30, -12, 0, 0, -30, -30, -30, 42, 0, 0, 30), strict=True))


def _probe(trial: Trial) -> None:
    given = trial.call(trial.answer)
    if not isinstance(given, Mapping):
        raise wrong_return(given, "a dictionary of weights")
    if missing := [name for name in WEIGHTS if not hasattr(given.get(name), "__float__")]:
        raise FEEDBACK.failure("wrong_return__missing", names=", ".join(missing))
    w = {name: float(given[name]) for name in WEIGHTS}
    strings = bit_strings(14).double()  # every shorter string is a prefix of one of these
    odd = strings.cumsum(1) % 2 == 1
    hidden = torch.stack([step.h for step in scalar_steps(w, strings.T)], dim=1)
    wrong = ((hidden >= 0.5) != odd) | hidden.isnan()
    if wrong.any():
        step, row = wrong.T.nonzero()[0].tolist()
        text = "".join(str(int(bit)) for bit in strings[row, : step + 1])
        parity = "odd" if odd[row, step] else "even"
        seen = f'The shortest failing string is "{text}": its parity is {parity}, but h is {hidden[row, step]:.3f}.'
        key = first(parity_inverted=wrong.all(), state_drifts=step >= 2)
        raise FEEDBACK.failure(key or "wrong_values", seen=seen)


PARITY = Exercise(
    "parity-weights", "function () -> a dictionary of the twelve weights", parity_weights, _probe
)
