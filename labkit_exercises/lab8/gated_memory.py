"""The checks of a state that forgets or overwrites: the parallel scan, the gate and the delta rule."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from labkit.checks import Cases, Exercise, Mistake, Trial, close, probes
from labkit_exercises.lab8.sequences import check_sequences, result_sizes
from labkit_exercises.shared.feedback import Feedback, agrees

FEEDBACK = Feedback(
    gates_not_joined="You update b in every round, but never a. What is the a of two consecutive steps?",
    new_gate_used="The new b is computed with this round's new a. It needs the a from before the round.",
    steps_swapped="You combine the two steps in the wrong order. Which step's a multiplies which step's b?",
    wraps_round="The end of the sequence wraps around to its start, as with roll. The first positions have no partner.",
    gate_ignored="The gate has no effect, so your result is a plain cumulative sum.",
    own_gate="Each write is scaled by its own position's gate. Only the earlier state should be.",
    gate_shifted="Each step uses the gate of the position before it.",
    read_before_write="Each position reads the state before writing to it, so the first finds it empty.",
    wrong_round_count="It is right for lengths 4 and 8, but not for {length}. How many rounds do you run?",
    power_of_two_only="It is right for lengths 4, 8 and 64, but not for {length}. Is a last round missing?",
    gates_underflow="It fails when a gate is 0, or many are small. Do you divide by their product, or take a log?",
    sequential="Your values are right, but the number of tensor operations grows from {short} to {long} for eight "
    "times the length. Each operation should work on all positions at once.",
    quadratic="Your values are right, but you build a T by T matrix, which a scan should avoid.",
    gate_inverted="You keep 1 - gate of the state. The gate is the fraction that is kept.",
    gate_inverted__grows="Old writes grow, but should decay. Which cumulative sum is subtracted from which?",
    gate_squashed="You take the sigmoid of the gate, but it is already between 0 and 1.",
    write_scaled="You scale each write by 1 - gate, as a GRU does. Here it is added whole.",
    qk_swapped="The queries and the keys have changed roles.",
    diagonal_masked="No position reads its own write. Check the diagonal.",
    state_scrambled="You flatten each write as (V, K), but reshape the states as (K, V). A reshape cannot swap axes.",
    scan_shapes="You give the scan the shapes {a} and {b}. It only has to work on (B,T,1) and (B,T,D).",
    argument_ignored="Your values are right, but they do not come from the `scan` that you are given.",
    future_leak="The weights above the diagonal are not zero, so each position reads later ones.",
    mask_with_zero="Later keys keep their whole dot product. You mask the logs with 0, and the exponential of 0 is 1.",
    log_missing="You take the exponential of a sum of gates. It should be a sum of their logs.",
    gates_underflow__weights="It fails on a long run of small gates, whose product is 0 in float32. Do you divide by "
    "that product, or mask the future only after the exponential?",
    masked_after_exp="On a long run of small gates your weights are right, but their gradient is NaN. An infinity "
    "that is masked afterwards still spoils the backward pass. When do you mask the future?",
    nothing_erased="You add the new value, but never subtract the old one.",
    beta_ignored="Beta has no effect.",
    beta_on_one_term="Beta scales only the new value or only the old one. It should scale their difference.",
    wrong_sign="You write the old value minus the new one.",
    old_read_by_query="You look up the old value with the query. Under which vector is it about to be replaced?",
    old_not_removed="You add a blend of the old and the new value to a state that still holds the old one.",
    wrong_scale="You divide by the square root of the key size. Nothing is scaled here.",
    diagonal_kept="Each write is corrected for itself. Only earlier writes overlap it, so what is A's diagonal?",
    beta_on_columns="Beta scales the columns of A. Row t is the equation of position t, so whose beta belongs in it?",
    wrong_sign__system="You solve with I - A, which adds the old value instead of subtracting it.",
)


def _gates(trial: Trial, *shape: int) -> Tensor:
    return 0.5 + 0.45 * torch.rand(shape, generator=trial.generator)


def _inputs(trial: Trial, length: int = 7) -> tuple[Tensor, ...]:
    q, k = F.normalize(trial.randn(2, 2, length, 3), dim=3)
    return q, k, trial.randn(2, length, 5), _gates(trial, 2, length)


def _delayed(x: Tensor, steps: int = 1, fill: float = 0) -> Tensor:
    return torch.cat([torch.full_like(x[:, :steps], fill), x[:, :-steps]], 1)


def _new_a(a: Tensor, n: int) -> Tensor:
    return a * _delayed(a, n, 1)


def _new_b(a: Tensor, b: Tensor, n: int) -> Tensor:
    return a * _delayed(b, n) + b


def _rounds(a: Tensor, b: Tensor, new_a: Callable = _new_a, new_b: Callable = _new_b) -> Tensor:
    for power in range((b.size(1) - 1).bit_length()):
        b = new_b(a, b, 2**power)
        a = new_a(a, 2**power)
    return b


def scan(a: Tensor, b: Tensor) -> Tensor:
    return _rounds(a, b)


def _is_sequential(trial: Trial, short: list[int], long: list[int]) -> bool:
    if len(long) > 4 * len(short):
        FEEDBACK.report(trial, "sequential", "off-spec", short=len(short), long=len(long))
    return trial.found("sequential")


def _probe_scan(trial: Trial) -> None:
    def case(length: int) -> tuple[Tensor, Tensor]:
        return _gates(trial, 2, length, 1) ** (4 / max(length, 4)), trial.randn(2, length, 3)

    rolled = partial(_rounds, new_b=lambda a, b, n: a * b.roll(n, 1) + b)
    mistakes = FEEDBACK.mistakes(
        gates_not_joined=partial(_rounds, new_a=lambda a, n: a),
        new_gate_used=partial(_rounds, new_b=lambda a, b, n: _new_b(_new_a(a, n), b, n)),
        steps_swapped=partial(_rounds, new_b=lambda a, b, n: _delayed(a, n, 1) * b + _delayed(b, n)),
        wraps_round=[rolled, partial(rolled, new_a=lambda a, n: a * a.roll(n, 1))],
        gate_ignored=lambda a, b: b.cumsum(1),
        own_gate=lambda a, b: scan(a, a * b),
        gate_shifted=lambda a, b: scan(_delayed(a), b),
        read_before_write=lambda a, b: _delayed(scan(a, b)),
    )
    if not Cases([case(4), case(8)], mistakes, returns="h")(trial):
        return
    for length in (2, 64, 5, 6, 7, 13, 33):
        key = "wrong_round_count" if length in (2, 64) else "power_of_two_only"
        if not agrees(trial, *case(length)):
            raise FEEDBACK.failure(key, length=length)
    a, b = case(40)
    if not agrees(trial, a.index_fill(1, torch.tensor([2, 9]), 0), b) or not agrees(trial, a / 100, b):
        raise FEEDBACK.failure("gates_underflow")
    check_sequences(trial, Cases([case(7)], returns="h"), "ab")
    short, long = (result_sizes(trial, _gates(trial, 1, n, 1), trial.randn(1, n, 1)) for n in (24, 192))
    if not _is_sequential(trial, short, long) and max(long) >= 192 * 192:
        FEEDBACK.report(trial, "quadratic", "off-spec")


def gated_memory(q: Tensor, k: Tensor, v: Tensor, gate: Tensor, scan: Callable) -> Tensor:
    writes = torch.einsum("btk,btv->btkv", k, v)
    return torch.einsum("btk,btkv->btv", q, scan(gate[:, :, None], writes.flatten(2)).reshape(writes.shape))


def _log_decay(gate: Tensor) -> Tensor:
    totals = gate.log().cumsum(1)
    return totals[:, :, None] - totals[:, None]


def gated_weights(q: Tensor, k: Tensor, gate: Tensor) -> Tensor:
    return (q @ k.mT * _log_decay(gate).tril().exp()).tril()


WEIGHT_MISTAKES = FEEDBACK.mistakes(
    gate_ignored=lambda q, k, g: (q @ k.mT).tril(),
    own_gate=lambda q, k, g: gated_weights(q, k, g) * g[:, None],
    gate_shifted=lambda q, k, g: gated_weights(q, k, _delayed(g, fill=1)),
    gate_inverted=lambda q, k, g: gated_weights(q, k, 1 - g),
    gate_inverted__grows=lambda q, k, g: gated_weights(q, k, 1 / g),
    gate_squashed=lambda q, k, g: gated_weights(q, k, g.sigmoid()),
    write_scaled=lambda q, k, g: gated_weights(q, k, g) * (1 - g[:, None]),
    qk_swapped=lambda q, k, g: gated_weights(k, q, g),
    diagonal_masked=lambda q, k, g: gated_weights(q, k, g).tril(-1),
)


def _probe_gated_memory(trial: Trial) -> None:
    def given_scan(a: Tensor, b: Tensor) -> Tensor:
        if a.shape != (*b.shape[:2], 1) or b.dim() != 3:
            FEEDBACK.report(trial, "scan_shapes", "warning", a=tuple(a.shape), b=tuple(b.shape))
        return scan(a, b)

    inputs = q, k, v, gate = _inputs(trial)
    mistakes = [m._replace(formula=lambda *_, f=m.formula: f(q, k, gate) @ v) for m in WEIGHT_MISTAKES]
    scrambled = gated_memory(q, k, v, gate, lambda a, b: scan(a, b).unflatten(2, (k.size(2), -1)).mT)
    probe = Cases([(*inputs, given_scan)], mistakes + FEEDBACK.mistakes(state_scrambled=scrambled))
    if check_sequences(trial, probe, ["q", "k", "v", "gate"]):
        doubled = trial.call(trial.answer, *inputs, lambda a, b: 2 * scan(a, b))
        if close(doubled, gated_memory(q, k, v, gate, scan)):
            FEEDBACK.report(trial, "argument_ignored", "off-spec")


def _probe_gated_weights(trial: Trial) -> None:
    mistakes = WEIGHT_MISTAKES + FEEDBACK.mistakes(
        future_leak=lambda q, k, g: q @ k.mT * _log_decay(g).exp(),
        mask_with_zero=lambda q, k, g: q @ k.mT * _log_decay(g).tril().exp(),
        log_missing=lambda q, k, g: gated_weights(q, k, g.exp()),
    )
    q, k, _, gate = _inputs(trial)
    cases = [(q, k, gate), (q, k, gate.index_fill(1, torch.tensor(4), 1))]
    if not check_sequences(trial, Cases(cases, mistakes, returns="the weights"), ["q", "k", "gate"]):
        return
    q, k, _, gate = _inputs(trial, 26)
    gate = (gate / 100).requires_grad_()
    weights = trial.call(trial.answer, q, k, gate)
    if not close(weights, gated_weights(q, k, gate)):
        FEEDBACK.report(trial, "gates_underflow__weights")
    elif not all(grad is None or grad.isfinite().all() for grad in probes.gradients(trial, weights, [gate])):
        FEEDBACK.report(trial, "masked_after_exp")


def _recurrent(write: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor, beta: Tensor) -> Tensor:
    """Run a memory that adds `write(value, beta, state, key, query)` under each key."""
    state = k.new_zeros(len(k), k.size(2), v.size(2))
    outputs = []
    for query, key, value, rate in zip(*(x.split(1, 1) for x in (q, k, v, beta[:, :, None])), strict=True):
        state = state + key.mT * write(value, rate, state, key, query)
        outputs.append(query @ state)
    return torch.cat(outputs, 1)


def delta_rule(q: Tensor, k: Tensor, v: Tensor, beta: Tensor) -> Tensor:
    return _recurrent(lambda v, beta, state, k, q: beta * (v - k @ state), q, k, v, beta)


DELTA_MISTAKES = FEEDBACK.mistakes(
    nothing_erased=partial(_recurrent, lambda v, b, s, k, q: b * v),
    beta_ignored=partial(_recurrent, lambda v, b, s, k, q: v - k @ s),
    beta_on_one_term=[
        partial(_recurrent, lambda v, b, s, k, q: b * v - k @ s),
        partial(_recurrent, lambda v, b, s, k, q: v - b * k @ s),
    ],
    wrong_sign=partial(_recurrent, lambda v, b, s, k, q: b * (k @ s - v)),
    old_read_by_query=partial(_recurrent, lambda v, b, s, k, q: b * (v - q @ s)),
    old_not_removed=partial(_recurrent, lambda v, b, s, k, q: b * v + (1 - b) * k @ s),
    read_before_write=lambda q, *rest: _delayed(delta_rule(q.roll(-1, 1), *rest)),
    qk_swapped=lambda q, k, *rest: delta_rule(k, q, *rest),
    wrong_scale=lambda q, *rest: delta_rule(q / q.size(2) ** 0.5, *rest),
)


def _probe_delta(trial: Trial, mistakes: list[Mistake] = DELTA_MISTAKES) -> None:
    q, k, v, beta = _inputs(trial)
    cases = [(q, k, v, beta), (q, k.index_fill(1, torch.tensor(4), 0), v, beta)]  # a question has a zero key
    check_sequences(trial, Cases(cases, mistakes, returns="the outputs"), ["q", "k", "v", "beta"])


def _solved(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    beta: Tensor,
    overlaps: Callable = lambda dots, beta: (beta * dots).tril(-1),
    mask: Callable = torch.tril,
) -> Tensor:
    system = torch.eye(k.size(1), device=k.device) + overlaps(k @ k.mT, beta[:, :, None])
    return mask(q @ k.mT) @ torch.linalg.solve_triangular(system, beta[:, :, None] * v, upper=False)


def parallel_delta_rule(q: Tensor, k: Tensor, v: Tensor, beta: Tensor) -> Tensor:
    return _solved(q, k, v, beta)


def _probe_parallel_delta(trial: Trial) -> None:
    mistakes = FEEDBACK.mistakes(
        diagonal_kept=partial(_solved, overlaps=lambda dots, beta: (beta * dots).tril()),
        beta_on_columns=partial(_solved, overlaps=lambda dots, beta: (beta.mT * dots).tril(-1)),
        wrong_sign__system=partial(_solved, overlaps=lambda dots, beta: -(beta * dots).tril(-1)),
        future_leak=partial(_solved, mask=torch.clone),
    )
    _probe_delta(trial, DELTA_MISTAKES + mistakes)
    if not trial.mistaken:
        _is_sequential(trial, *(result_sizes(trial, *_inputs(trial, length)) for length in (12, 96)))


SCAN = Exercise("parallel-scan", "function (a (B,T,1), b (B,T,D)) -> (B,T,D)", scan, _probe_scan)
GATED = Exercise(
    "gated-memory", "function (q, k, v, gate (B,T), scan) -> (B,T,V)", gated_memory, _probe_gated_memory
)
WEIGHTS = Exercise(
    "gated-weights", "function (q, k, gate (B,T)) -> (B,T,T)", gated_weights, _probe_gated_weights
)
DELTA = Exercise("delta-rule", "function (q, k, v, beta (B,T)) -> (B,T,V)", delta_rule, _probe_delta)
PARALLEL_DELTA = Exercise(
    "parallel-delta-rule",
    "function (q, k, v, beta (B,T)) -> (B,T,V)",
    parallel_delta_rule,
    _probe_parallel_delta,
)
