"""The check of a linear layer that stores integers and scales."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from labkit.checks import Cases, Exercise, Trial
from labkit.checks.arguments import tensors_in
from labkit_exercises.shared.feedback import Feedback

FEEDBACK = Feedback(
    off_spec=["not_registered"],
    scales_ignored="You multiply by the integers alone. What turns an integer back into a weight?",
    scales_divided="You divide the integers by their scales, as quantization did to the weights. Undo that step.",
    groups_interleaved="Your scales repeat as 0, 1, 2, 0, 1, 2 along a row, but a group is adjacent weights.",
    one_scale_a_row="You use one scale for a whole row. Each group has its own.",
    keeps_floats="The layer holds {found:,} bytes, but the integers and scales that it was given take {given:,}. "
    "Keep the integers as int8, and do not keep the dequantized matrix.",
    not_registered="The integers or the scales are missing from `state_dict()`, so they would not be saved or moved "
    "to a GPU. Register them as buffers.",
)


def _each_weight(scales: Tensor, integers: Tensor) -> Tensor:
    return scales.repeat_interleave(integers.size(1) // scales.size(1), dim=1)


class QuantizedLinear(nn.Module):
    def __init__(self, integers: Tensor, scales: Tensor) -> None:
        super().__init__()
        self.integers = nn.Buffer(integers)
        self.scales = nn.Buffer(scales)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.integers * _each_weight(self.scales, self.integers))


MISTAKES = FEEDBACK.mistakes(
    scales_ignored=lambda q, s, x: F.linear(x, q.float()),
    scales_divided=lambda q, s, x: F.linear(x, q / _each_weight(s, q)),
    groups_interleaved=lambda q, s, x: F.linear(x, q * s.repeat(1, q.size(1) // s.size(1))),
    one_scale_a_row=[
        lambda q, s, x: F.linear(x, q * s[:, :1]),
        lambda q, s, x: F.linear(x, q * s.mean(1, True)),
    ],
)


def _case(trial: Trial, rows: int, columns: int, groups: int, *leading: int) -> tuple[Tensor, Tensor, Tensor]:
    integers = (127 * trial.randn(rows, columns).tanh()).to(torch.int8)
    return integers, 0.01 * trial.randn(rows, groups).exp(), trial.randn(*leading, columns)


def _bytes_held(layer: nn.Module) -> int:
    tensors = set(tensors_in([vars(module) for module in layer.modules()]))
    return sum(each.nbytes for each in tensors)


def _probe(trial: Trial) -> None:
    def build_and_call(integers: Tensor, scales: Tensor, x: Tensor) -> Tensor:
        layer = trial.build(integers, scales, randomize=False)
        trial.call(layer, x)  # a second call shows whether the first changed the layer
        return trial.call(layer, x)

    cases = [_case(trial, 2, 6, 3, 4), _case(trial, 5, 8, 1, 2, 3), _case(trial, 4, 4, 2, 1, 1)]
    if not Cases(cases, MISTAKES)(trial, lambda q, s, x: QuantizedLinear(q, s)(x), build_and_call):
        return
    integers, scales, x = _case(trial, 24, 64, 2, 1)
    layer = trial.build(integers, scales, randomize=False)
    trial.call(layer, x)
    given = integers.nbytes + scales.nbytes
    if _bytes_held(layer) > 1.5 * given:
        FEEDBACK.report(trial, "keeps_floats", found=_bytes_held(layer), given=given)
    elif {each.is_floating_point() for each in layer.state_dict().values()} != {True, False}:
        FEEDBACK.report(trial, "not_registered")


QUANTIZED_LINEAR = Exercise(
    "quantized-linear",
    "class (integers (out, in), scales (out, groups)) with forward(x (..., in)) -> (..., out)",
    QuantizedLinear,
    _probe,
)
