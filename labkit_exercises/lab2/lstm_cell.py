"""The exercise `lstm-cell`, which accepts any layout of the layers.

The new cell state is f·c_prev + i·g, so two calls give f and i·g, and h then gives o. When every weight is equal,
all four gates get the same known pre-activation, which reveals each one's activation function and inputs.
"""

from itertools import combinations, product
from typing import NamedTuple

import torch
from torch import Tensor, nn

from labkit.checks import Exercise, Trial, close, probes, weights
from labkit_exercises.shared import references
from labkit_exercises.shared.batches import batch_mixed, check_small_batches, require_repeatable, shaped
from labkit_exercises.shared.feedback import Feedback

INPUT, HIDDEN = 7, 5
WEIGHT = 0.4
COSTS = {"wrong_cell_state": 3, "wrong_hidden_state": 3}  # an unexplained result counts as three faults
ACTIVATIONS = {"sigmoid": torch.sigmoid, "tanh": torch.tanh, "ReLU": torch.relu, "no activation": torch.clone}
FEEDBACK = Feedback(
    wrong_signature="Your forward takes the state as one pair, as PyTorch's does. Here it takes x, h_prev and c_prev.",
    dims_swapped="It works only when input_size equals hidden_size. Which layers read x, and which read h_prev? "
    "{failure}",
    not_finite="When every pre-activation is 0, your cell gives NaN or infinity. Do you divide by a gate?",
    swapped_returns="Your first result behaves like the cell state, and your second like h. Check their order.",
    missing_gate="The {gate} has no effect on the result.",
    wrong_activation="Your {gate} behaves as if it had {detail}. What range should its values lie in?",
    gate_input_missing="Your {gate} does not respond to {detail}. What should it read?",
    old_cell_state__returned="The cell state that you return is c_prev, unchanged.",
    old_cell_state="Your h is computed from c_prev. Which cell state should the output gate multiply?",
    no_tanh_on_cell="Your h grows without limit as the cell state does. What keeps h between -1 and 1?",
    wrong_activation__cell="The cell state passes through the wrong function on its way to h. Can h be negative?",
    wrong_cell_state="{detail} Compare your update of the cell state with the equation.",
    wrong_hidden_state="{detail} Compare your last step with the equation for h.",
    wrong_cell_state__mixed="Each unit of c should keep a fraction of the same unit of c_prev, and yours does not. "
    "Does c_prev pass through anything but the forget gate?",
    wrong_cell_state__bounded="Your c is right for a small c_prev, but not for 50. Do you limit the cell state?",
    gates_share_layer="Your {gates} depend on the same weights, so they cannot learn different things. Does each gate "
    "use its own layers?",
)


class Fault(NamedTuple):
    key: str
    gate: str = ""
    detail: str = ""


class Candidate(NamedTuple):
    """One way in which part of the cell might have been written: the values that it gives, and its faults."""

    value: Tensor
    faults: list[Fault]


class Cell:
    """Builds the answer, and calls it. It fails at once if the answer does not run."""

    def __init__(self, trial: Trial, input_size: int) -> None:
        self.trial = trial
        self.input_size = input_size
        self.module = trial.build(input_size, HIDDEN)
        x, h, c = self.inputs()
        if failure := probes.failure_of(self, x, h, c):
            if failure.tag == "wrong_signature" and not probes.failure_of(trial.call, self.module, x, (h, c)):
                raise FEEDBACK.failure("wrong_signature")
            raise failure

    def inputs(self, batch: int = 3) -> tuple[Tensor, ...]:
        return tuple(self.trial.randn(batch, size) for size in (self.input_size, HIDDEN, HIDDEN))

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return shaped(self.trial.call(self.module, *inputs), inputs, h=inputs[1].shape, c=inputs[1].shape)


def _probe(trial: Trial) -> None:
    size, failure = probes.first_working((INPUT, HIDDEN), lambda size: Cell(trial, size))
    if failure:
        FEEDBACK.report(trial, "dims_swapped", failure=failure)
    cell = Cell(trial, size)
    inputs = cell.inputs()
    require_repeatable(trial, cell, inputs)
    check_small_batches(trial, cell, inputs)
    if probes.mixes_batch(cell, inputs, cell.inputs()):
        raise batch_mixed(trial)
    if _check_equations(trial, cell):
        _check_separate_weights(trial, cell)
        x, h_prev, c_prev = inputs
        probes.check_gradients(trial, cell.module, cell, {"x": x, "h_prev": h_prev, "c_prev": c_prev})


def _gate_candidates(
    gate: str, right: str, from_x: Tensor, from_h: Tensor, bias: float = 0
) -> list[Candidate]:
    candidates = [Candidate(torch.ones_like(from_x), [Fault("missing_gate", gate)])]
    sums = {"": from_x + from_h, "h_prev": from_x, "x": from_h}
    for (name, activation), (ignored, z) in product(ACTIVATIONS.items(), sums.items()):
        faults = [Fault("wrong_activation", gate, name)] if name != right else []
        faults += [Fault("gate_input_missing", gate, ignored)] if ignored else []
        candidates.append(Candidate(activation(z + bias if name == "sigmoid" else z), faults))
    return candidates


def _simplest_match(actual: Tensor, *factors: list[Candidate]) -> list[Fault] | None:
    """Return the fewest faults with which a product of one candidate for each factor gives these values."""
    for chosen in sorted(product(*factors), key=lambda chosen: sum(len(each.faults) for each in chosen)):
        if close(actual, torch.stack([each.value for each in chosen]).prod(0), 1e-3):
            return [fault for each in chosen for fault in each.faults]
    return None


def _check_equations(trial: Trial, cell: Cell) -> bool:
    """Report the faults that show when every weight is equal, and return whether there are none."""
    x, h_prev, c_prev = cell.inputs(12)
    x[0] = h_prev[0] = 0  # reveals a constant that is added to the forget gate
    c_prev = c_prev[:, :1].expand_as(c_prev)
    with weights.filled(cell.module, WEIGHT, 0):
        results = [torch.stack(cell(x, h_prev, c)) for c in (c_prev, c_prev * 0, c_prev * 0 + 1)]
    runs = torch.stack(results).detach()
    if not runs.isfinite().all():
        raise FEEDBACK.failure("not_finite")
    if not close(runs, runs[..., :1]):
        trial.cannot_tell("With all your parameters set to the same value, your hidden units still differ.")
        return False
    z = WEIGHT * x.sum(1), WEIGHT * h_prev.sum(1)
    faults = _find_faults(z, c_prev[:, 0], runs[..., 0])
    for count in (1, 2):  # biases that are stored in a matrix, such as one of shape (4, H), were filled too
        if not (faults and _find_faults((z[0] + count * WEIGHT, z[1]), c_prev[:, 0], runs[..., 0])):
            return True
    if faults:
        swapped = [Fault("swapped_returns"), *_find_faults(z, c_prev[:, 0], runs[..., 0].flip(1))]
        faults = min(faults, swapped, key=lambda found: sum(COSTS.get(each.key, 1) for each in found))
    for fault in faults:
        FEEDBACK.report(trial, fault.key, gate=fault.gate, detail=fault.detail)
    return not faults


def _find_faults(z: tuple[Tensor, Tensor], c_prev: Tensor, runs: Tensor) -> list[Fault]:
    """Return the faults that explain three runs' (h, c): for this c_prev, and for a c_prev of 0 and of 1."""
    (h, c), (_, written), (_, c_at_one) = runs
    forget = c_at_one - written
    total = z[0] + z[1]
    bias = float(forget[0].logit() - total[0]) if 0.49 < forget[0] < 0.999 else 0

    def unexplained(key: str, name: str, expected: Tensor, actual: Tensor) -> list[Fault]:
        row = (expected - actual).abs().argmax()
        given = f"With a pre-activation of {total[row]:.2f} in every gate and c_prev = {c_prev[row]:.2f}"
        detail = f"{given}, {name} should be {expected[row]:.4f}, but is {actual[row]:.4f}."
        return [Fault(key, detail=detail)]

    right_c = (total + bias).sigmoid() * c_prev + total.sigmoid() * total.tanh()
    in_forget = _simplest_match(forget, _gate_candidates("forget gate", "sigmoid", *z, bias))
    input_gates = _gate_candidates("input gate", "sigmoid", *z)
    in_input = _simplest_match(written, input_gates, _gate_candidates("candidate", "tanh", *z))
    if close(c, c_prev):
        faults = [Fault("old_cell_state__returned")]
        c = right_c
    elif in_forget is not None and in_input is not None and close(c, forget * c_prev + written):
        faults = in_forget + in_input
    else:
        faults = [] if close(c, right_c) else unexplained("wrong_cell_state", "c", right_c, c)
    activated = [
        Candidate(c.tanh(), []),
        Candidate(c, [Fault("no_tanh_on_cell")]),
        Candidate(c_prev.tanh(), [Fault("old_cell_state")]),
        Candidate(c_prev, [Fault("old_cell_state"), Fault("no_tanh_on_cell")]),
        Candidate(c.sigmoid(), [Fault("wrong_activation__cell")]),
        Candidate(c.relu(), [Fault("wrong_activation__cell")]),
    ]
    in_output = _simplest_match(h, _gate_candidates("output gate", "sigmoid", *z), activated)
    if in_output is None:
        return faults + unexplained("wrong_hidden_state", "h", total.sigmoid() * c.tanh(), h)
    return faults + in_output


def _check_separate_weights(trial: Trial, cell: Cell) -> None:
    """Find what equal weights hide: a layer that serves two gates, or a cell state that passes through a layer."""
    x, h_prev, c_prev = cell.inputs(6)
    written = cell(x, h_prev, c_prev * 0)[1]
    forget = cell(x, h_prev, c_prev * 0 + 1)[1] - written
    is_elementwise = close(cell(x, h_prev, c_prev)[1], forget * c_prev + written)
    if not is_elementwise or not close(forget, forget.clamp(0, 1)):
        return FEEDBACK.report(trial, "wrong_cell_state__mixed")
    h, c = cell(x, h_prev, c_prev * 0 + 50)
    if not close(c, forget * 50 + written, 1e-3):
        return FEEDBACK.report(trial, "wrong_cell_state__bounded")
    values = {"forget gate": forget, "input gate or candidate": written, "output gate": h / c.tanh()}
    used = {name: probes.reached(trial, cell.module, value) for name, value in values.items()}
    for one, other in combinations(used, 2):
        if (used[one] & used[other]).sum() > 2 * HIDDEN:
            FEEDBACK.report(trial, "gates_share_layer", gates=f"{one} and {other}")
    if 0 < used["input gate or candidate"].sum() < 1.75 * used["forget gate"].sum():
        FEEDBACK.report(trial, "gates_share_layer", gates="input gate and candidate")


SIGNATURE = "class (input_size, hidden_size) with forward(x, h_prev, c_prev) -> h, c"
FORBIDDEN = (nn.LSTMCell, nn.LSTM, torch.lstm_cell, torch.lstm)
LSTM_CELL = Exercise("lstm-cell", SIGNATURE, references.LSTMCell, _probe, FORBIDDEN)
