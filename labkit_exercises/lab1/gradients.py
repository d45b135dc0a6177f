"""The exercises `numerical-gradient`, `gate-gradients` and `lstm-gradient`."""

import math
from collections.abc import Callable
from functools import partial

import torch

from labkit.checks import Cases, Exercise, Trial, difference
from labkit.models.scalar import Step, scalar_lstm, scalar_steps
from labkit_exercises.lab1.lstm_forward import Weights, random_weights, sigmoid
from labkit_exercises.shared.feedback import Feedback

Loss = Callable[[dict[str, float]], float]
ONE_STEP = "Your gradient is right for one step, but not for longer sequences. "
FEEDBACK = Feedback(
    off_spec=["one_sided", "argument_ignored__epsilon", "finished_part"],
    one_sided="You use a one-sided difference. It works, but its error is far larger than a central difference's.",
    factor_of_two__width="Your derivatives are twice too large. How far apart are the two points that you compare?",
    factor_of_two__start="Your derivatives are about half the right size. Does the second change start from the "
    "original weight?",
    wrong_sign="Your gradient has the right size but the wrong sign. Check the order of each subtraction.",
    misplaced_bracket="You divide by 2 and then multiply by epsilon. Check the brackets in your denominator.",
    nudged_together="Every weight gets the same derivative. Change only one weight at a time.",
    argument_ignored__epsilon="Your result does not depend on the argument epsilon.",
    derivative_missed__gate="You stop at a gate's value. Continue through its sigmoid or tanh to the pre-activation.",
    wrong_activation="You use the derivative of a sigmoid for the candidate g. Which activation function does it have?",
    squashed_twice="You apply a gate's activation function again in its derivative. The step holds the activated "
    "values.",
    new_cell_state="Your forget gate's term uses the new cell state. Which cell state does that gate multiply?",
    path_counted_twice__cell="You add the path from c through h to dc, but in this exercise dc already includes it.",
    later_steps_dropped__all=ONE_STEP
    + "Only the last step contributes, though every step uses these weights.",
    later_steps_dropped__local=ONE_STEP
    + "You treat each h as the last. How does an earlier h reach the loss?",
    later_steps_dropped__hidden=ONE_STEP
    + "You follow the cell state back, but h also feeds the next step's gates.",
    later_steps_dropped__cell=ONE_STEP + "You follow h back, but c also passes directly to the next step.",
    later_steps_dropped__gates=ONE_STEP + "You follow h into only some of the next step's gates.",
    derivative_missed__sigmoid="The derivative of the input gate's sigmoid is missing from your chain rule.",
    derivative_missed__tanh="The derivative of the tanh between c and h is missing from your chain rule.",
    input_missed="You return the gradient of the bias twice. What does the weight multiply?",
    derivative_missed__forget=ONE_STEP
    + "You pass dc back unchanged. What multiplies the previous cell state?",
    path_counted_twice__hidden=ONE_STEP
    + "You accumulate dh, but each step has its own h. Where is that one used?",
    wrong_direction=ONE_STEP + "You go from the first step to the last. At which step does the loss enter?",
    factor_of_two__loss="Your gradient is twice too large. The loss includes a factor of one half.",
    finished_part="Your answer calls autograd, but the exercise is to derive the gradient yourself.",
)


def _differences(loss: Loss, w: Weights, epsilon: float, down: int = 1, width: float = 2) -> Weights:
    def moved(name: str, steps: int) -> float:
        return loss({**w, name: w[name] + steps * epsilon})

    return {name: (moved(name, 1) - moved(name, -down)) / (width * epsilon) for name in w}


def numerical_gradient(loss: Loss, w: Weights, epsilon: float = 1e-5) -> Weights:
    return _differences(loss, w, epsilon)


def _all_moved_together(loss: Loss, w: Weights, epsilon: float) -> Weights:
    above, below = (loss({name: w[name] + change for name in w}) for change in (epsilon, -epsilon))
    return dict.fromkeys(w, (above - below) / (2 * epsilon))


def _probe_numerical(trial: Trial) -> None:
    def loss(w: Weights) -> float:
        return w["a"] ** 3 * w["b"] + math.exp(w["b"] - w["c"]) + w["a"] * w["c"]

    start = {"a": 1.5, "b": -0.5, "c": 0.25}
    w = dict(start)
    trial.guarded(trial.answer, (loss, w, 0.3), f"Calling it on a loss, {start} and 0.3")
    if difference(start, w):  # restoring a weight by subtraction may leave a rounding error
        return trial.input_modified(1)
    mistakes = FEEDBACK.mistakes(
        one_sided=partial(_differences, down=0, width=1),
        factor_of_two__width=partial(_differences, width=1),
        factor_of_two__start=partial(_differences, down=0),
        wrong_sign=partial(_differences, width=-2),
        misplaced_bracket=lambda loss, w, epsilon: _differences(loss, w, epsilon, width=2 / epsilon**2),
        nudged_together=_all_moved_together,
        argument_ignored__epsilon=lambda loss, w, epsilon: _differences(loss, w, 1e-5),
    )
    cases = [(loss, start, 0.3), (loss, {"a": -2.0, "b": 0.0, "c": 1.0}, 0.01)]
    Cases(cases, mistakes, returns={name: f"the derivative for {name}" for name in w}, may_change=[1])(trial)


def _activation_gradients(step: Step, dh: float, dc: float) -> dict[str, float]:
    return {"i": dc * step.g, "f": dc * step.c_prev, "o": dh * math.tanh(step.c), "g": dc * step.i}


def _deltas(step: Step, dh: float, dc: float, twice: bool = False) -> dict[str, float]:
    deltas = _activation_gradients(step, dh, dc)
    for gate in "ifo":
        value = sigmoid(getattr(step, gate)) if twice else getattr(step, gate)
        deltas[gate] *= value * (1 - value)
    deltas["g"] *= 1 - (math.tanh(step.g) if twice else step.g) ** 2
    return deltas


def gate_gradients(step: Step, dh: float, dc: float) -> Weights:
    return _deltas(step, dh, dc)


def _probe_gates(trial: Trial) -> None:
    steps = [scalar_lstm(random_weights(trial), trial.randn(3).tolist())[-1] for _ in range(4)]
    mistakes = FEEDBACK.mistakes(
        derivative_missed__gate=_activation_gradients,
        wrong_activation=lambda s, dh, dc: _deltas(s, dh, dc) | {"g": dc * s.i * s.g * (1 - s.g)},
        squashed_twice=partial(_deltas, twice=True),
        new_cell_state=lambda s, dh, dc: _deltas(s._replace(c_prev=s.c), dh, dc),
        path_counted_twice__cell=lambda s, dh, dc: _deltas(s, dh, dc + dh * s.o * (1 - math.tanh(s.c) ** 2)),
    )
    cases = [(step, *trial.randn(2).tolist()) for step in steps]
    names = {gate: f'the entry "{gate}"' for gate in "ifog"}
    Cases(cases, mistakes, returns=names, show=lambda *_: "a random step, dh and dc")(trial)


@torch.enable_grad()
def by_autograd(w: Weights, steps: list[Step], y: float) -> tuple[float, float]:
    leaves = {name: torch.tensor(value, dtype=torch.float64, requires_grad=True) for name, value in w.items()}
    last = scalar_steps(leaves, torch.tensor([step.x for step in steps], dtype=torch.float64))[-1]
    weight, bias = torch.autograd.grad((last.h - y) ** 2 / 2, [leaves["w_ix"], leaves["b_i"]])
    return float(weight), float(bias)


def _backpropagate(
    w: Weights, steps: list[Step], y: float, paths: str = "cifog", fault: str = ""
) -> list[float]:
    """Backpropagate through time along these paths (the cell state and the gates), with an optional fault."""
    weight = bias = dc = 0.0
    dh = error = (steps[-1].h - y) * {"negated": -1, "doubled": 2}.get(fault, 1)
    for step in steps if fault == "forwards" else reversed(steps):
        dc += dh * step.o * (1 if fault == "tanh" else 1 - math.tanh(step.c) ** 2)
        deltas = _deltas(step, dh, dc) | ({"i": dc * step.g} if fault == "sigmoid" else {})
        weight += deltas["i"] * (1 if fault == "input" else step.x)
        bias += deltas["i"]
        previous = sum(w[f"w_{gate}h"] * delta for gate, delta in deltas.items() if gate in paths)
        dh = {"local": error, "accumulated": dh + previous}.get(fault, previous)
        dc *= (1 if fault == "forget" else step.f) * ("c" in paths)
    return [weight, bias]


def _probe_through_time(trial: Trial) -> None:
    cases = []
    for length in (1, 2, 3, 6):
        w = random_weights(trial)
        cases.append((w, scalar_lstm(w, trial.randn(length).tolist()), 0.9))
    some_gates = ("ci", "cig", "cifo", "cifg", "ciog", "cfog")
    mistakes = FEEDBACK.mistakes(
        later_steps_dropped__all=partial(_backpropagate, paths=""),
        later_steps_dropped__local=partial(_backpropagate, paths="", fault="local"),
        later_steps_dropped__hidden=partial(_backpropagate, paths="c"),
        later_steps_dropped__cell=partial(_backpropagate, paths="ifog"),
        later_steps_dropped__gates=[partial(_backpropagate, paths=paths) for paths in some_gates],
        derivative_missed__sigmoid=partial(_backpropagate, fault="sigmoid"),
        derivative_missed__tanh=partial(_backpropagate, fault="tanh"),
        input_missed=partial(_backpropagate, fault="input"),
        derivative_missed__forget=partial(_backpropagate, fault="forget"),
        path_counted_twice__hidden=partial(_backpropagate, fault="accumulated"),
        wrong_direction=partial(_backpropagate, fault="forwards"),
        wrong_sign=partial(_backpropagate, fault="negated"),
        factor_of_two__loss=partial(_backpropagate, fault="doubled"),
    )
    names = ("dL/dw_ix", "dL/db_i")
    Cases(cases, mistakes, returns=names, show=lambda w, s, y: f"random weights and {len(s)} step(s)")(trial)
    if trial.watch.saw("backward", "grad"):
        FEEDBACK.report(trial, "finished_part")


NUMERICAL_SIGNATURE = "function (loss, w, epsilon=1e-5) -> a dictionary of partial derivatives"
NUMERICAL = Exercise("numerical-gradient", NUMERICAL_SIGNATURE, numerical_gradient, _probe_numerical)
GATES = Exercise(
    "gate-gradients", "function (step, dh, dc) -> a dictionary of four numbers", gate_gradients, _probe_gates
)
THROUGH_TIME = Exercise(
    "lstm-gradient", "function (w, steps, y) -> dL/dw_ix, dL/db_i", by_autograd, _probe_through_time
)
