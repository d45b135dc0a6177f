"""Check that a layer's dropout follows its argument, and acts on each sublayer's output but not on the stream."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from labkit.checks import Trial, close, probes, weights
from labkit_exercises.shared.feedback import Feedback

FEEDBACK = Feedback(
    off_spec=["argument_ignored", "dropout_on_stream"],
    warnings=["no_dropout", "no_dropout__sublayer"],
    argument_ignored="With a `dropout` of 0, features are still dropped in training.",
    no_dropout="Dropout is never applied, so the argument `dropout` does nothing.",
    dropout_on_stream="In training, dropout zeroes features of the residual stream itself. It belongs on each "
    "sublayer's output, before the sum.",
    no_dropout__sublayer="Dropout is applied to the outputs of only {dropped} of your {count} sublayers. Each needs "
    "it, before its residual sum.",
)


class _LiveDropout(TorchFunctionMode):
    """Applies dropout by an operation that the check does not switch off, and records the size of each input."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: list[int] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.dropout and kwargs["training"]:
            return self._drop(args[0], kwargs["p"], True)
        return (self._drop if func is torch.dropout else func)(*args, **kwargs)

    def _drop(self, input: Tensor, p: float, train: bool) -> Tensor:
        if p and train:
            self.sizes.append(input.numel())
        return torch.native_dropout(input, p, train)[0]

    def call(self, trial: Trial, module: nn.Module, *args: Any) -> Any:
        def run(*copies: Any) -> Any:
            with self:
                return module(*copies)

        for layer in weights.layers(module):
            layer.training = True
        return trial.call(run, *args)


def call_in_training(trial: Trial, module: nn.Module, *args: Any) -> Any:
    """Call a built answer in training mode, with its dropout switched on."""
    return _LiveDropout().call(trial, module, *args)


def check_dropout(trial: Trial, build: Callable[[float], nn.Module], count: int, *args: Any) -> None:
    """Check a layer of `count` sublayers. `build(rate)` builds it, and `args` are the arguments of its forward."""
    if trial.mistaken:
        return

    def is_random(module: nn.Module) -> bool:
        outputs = [call_in_training(trial, module, *args)[0] for _ in range(2)]
        probes.expect_finite(outputs)
        return not close(*outputs)

    module = build(0.5)
    if is_random(build(0.0)):
        return FEEDBACK.report(trial, "argument_ignored")
    if not is_random(module):
        return FEEDBACK.report(trial, "no_dropout")
    with weights.filled(module, 0, 0):
        if is_random(module):
            return FEEDBACK.report(trial, "dropout_on_stream")
    dropout = _LiveDropout()
    dropout.call(trial, module, *args)
    dropped = dropout.sizes.count(args[0].numel())  # 0 if the dropout is written by hand
    if 0 < dropped < count:
        FEEDBACK.report(trial, "no_dropout__sublayer", dropped=dropped, count=count)
