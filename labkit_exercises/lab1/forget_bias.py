"""The exercise `forget-bias`. An `nn.LSTM` adds two bias vectors, and any split between them is right."""

import torch
from torch import Tensor, nn

from labkit.checks import Exercise, Trial, close, probes
from labkit_exercises.shared.feedback import Feedback, first

FEEDBACK = Feedback(
    off_spec=["random_bias_left"],
    weights_changed="A weight matrix changed, but only the biases should.",
    no_gradient="A parameter no longer requires a gradient, so it will not be trained.",
    nothing_changed="The LSTM's biases are unchanged. Do you modify a copy?",
    wrong_gate="With {hidden} units, you changed the biases of {gates}. Which quarter belongs to the forget gate?",
    bias_doubled="For bias={bias}, the forget gate's two biases add up to twice that value.",
    random_bias_left="For bias={bias}, the forget gate's two biases add up to {total}. Is one of them still random?",
    wrong_values="For bias={bias}, the forget gate's two biases add up to {total}.",
)


@torch.no_grad()
def set_forget_bias(lstm: nn.LSTM, bias: float) -> None:
    lstm.get_parameter("bias_ih_l0").view(4, -1)[1] = bias
    lstm.get_parameter("bias_hh_l0").view(4, -1)[1] = 0


def _biases(lstm: nn.LSTM) -> Tensor:
    return (lstm.get_parameter("bias_ih_l0") + lstm.get_parameter("bias_hh_l0")).detach().view(4, -1)


def _probe(trial: Trial) -> None:
    for hidden, bias in ((5, 4.0), (7, -1.5)):
        lstm = nn.LSTM(3, hidden)
        before = _biases(lstm)
        matrices = [p.clone() for p in lstm.parameters() if p.dim() > 1]
        trial.call(trial.answer, lstm, bias)
        after = _biases(lstm)
        changed = [gate for gate, old, new in zip("ifgo", before, after, strict=True) if not close(new, old)]
        key = first(
            weights_changed=not probes.same((p for p in lstm.parameters() if p.dim() > 1), matrices),
            no_gradient=not all(p.requires_grad for p in lstm.parameters()),
            nothing_changed=not changed,
            wrong_gate=changed != ["f"],
            bias_doubled=close(after[1], 2 * bias),
            wrong_values=not close(after[1], bias, 0.2),
            random_bias_left=not close(after[1], bias),
        )
        if key:
            total = after[1].numpy().round(2)
            gates = ", ".join(changed)
            return FEEDBACK.report(trial, key, hidden=hidden, bias=bias, gates=gates, total=total)


FORGET_BIAS = Exercise("forget-bias", "function (lstm, bias) that changes lstm", set_forget_bias, _probe)
