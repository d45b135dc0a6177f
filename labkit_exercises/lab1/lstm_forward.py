"""The exercise `lstm-forward`: the forward pass of an LSTM with one unit."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from labkit.checks import Cases, Exercise, Trial, difference
from labkit.models.scalar import WEIGHTS, Step, scalar_lstm, scalar_steps
from labkit_exercises.shared.feedback import Feedback, wrong_return

Weights = Mapping[str, float]
FEEDBACK = Feedback(
    wrong_length="For {inputs} input(s) you return {steps} step(s). Which lines are inside your loop?",
    state_not_carried="It is still 0. What does each step pass on to the next?",
    recorded_too_late="It holds the new state. Record the previous state before you update it.",
    states_swapped="You use the hidden state h in place of the cell state c, or the other way round.",
    missing_gate__forget="The forget gate has no effect on it.",
    missing_gate__input="The input gate has no effect on it.",
    no_tanh_on_cell="The cell state reaches the hidden state with no activation function.",
    old_cell_state="It is computed from the previous cell state, not from the new one.",
    wrong_activation="Its pre-activation is right. Which activation function should follow?",
    gate_input_missing="Its pre-activation lacks one of its three terms.",
)


def random_weights(trial: Trial) -> dict[str, float]:
    """Draw the twelve weights of an LSTM with one unit."""
    return dict(zip(WEIGHTS, (0.8 * trial.randn(len(WEIGHTS))).tolist(), strict=True))


def sigmoid(z: float) -> float:
    return 1 / (1 + math.exp(-z))


def _wrong_values(w: Weights, step: Step, field: str) -> dict[str, Any]:
    """Return the values that the usual mistakes give to one field, given that everything before it is right."""
    if field in ("h_prev", "c_prev"):
        return {
            "state_not_carried": 0.0,
            "recorded_too_late": getattr(step, field[0]),
            "states_swapped": step.c_prev if field == "h_prev" else step.h_prev,
        }
    if field == "c":
        return {
            "missing_gate__forget": step.c_prev + step.i * step.g,
            "missing_gate__input": step.f * step.c_prev + step.g,
            "states_swapped": step.f * step.h_prev + step.i * step.g,
        }
    if field == "h":
        return {"no_tanh_on_cell": step.o * step.c, "old_cell_state": step.o * math.tanh(step.c_prev)}
    if field == "x":
        return {}
    terms = w[f"w_{field}x"] * step.x, w[f"w_{field}h"] * step.h_prev, w[f"b_{field}"]
    right, other = (math.tanh, sigmoid) if field == "g" else (sigmoid, math.tanh)
    return {
        "wrong_activation": [other(sum(terms)), sum(terms)],
        "gate_input_missing": [right(sum(terms) - term) for term in terms],
    }


def _run(trial: Trial, w: Weights, inputs: list[float]) -> Sequence[Step]:
    steps = trial.call(trial.answer, w, inputs)
    if not isinstance(steps, Sequence) or not all(hasattr(s, field) for s in steps for field in Step._fields):
        raise wrong_return(steps, "a list of Steps")
    if len(steps) != len(inputs):
        raise FEEDBACK.failure("wrong_length", inputs=len(inputs), steps=len(steps))
    return steps


def _compare(trial: Trial, name: str, actual: Any, expected: float, wrong_values: dict[str, Any]) -> bool:
    mistakes = FEEDBACK.mistakes(seen=f"The first wrong value is {name}.", **wrong_values)
    probe = Cases([()], mistakes, returns=name, show=lambda: "random weights and inputs")
    return probe(trial, lambda: expected, lambda: actual)


def _probe(trial: Trial) -> None:
    """Compare the values in the order of computation, because every value after a wrong one is wrong too."""
    for length in (5, 1):
        w = random_weights(trial)
        inputs = trial.randn(length).tolist()
        steps = _run(trial, w, inputs)
        for index, step in enumerate(scalar_lstm(w, inputs)):
            for field, expected in step._asdict().items():
                actual = getattr(steps[index], field)
                name = f"{field} at step {index + 1}"
                differs = difference(expected, actual, tolerance=2e-5, scale=1.0)  # a gate may be near 0
                if differs and not _compare(trial, name, actual, expected, _wrong_values(w, step, field)):
                    return


FORWARD = Exercise(
    "lstm-forward", "function (w, inputs) -> a list of Steps", scalar_lstm, _probe, (scalar_steps,)
)
