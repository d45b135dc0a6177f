"""Observe every torch operation that an answer runs, keep it on the CPU, and turn off its dropout.

The observations name a mistake and locate its line. Only the outputs decide whether there is a mistake.
"""

import math
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from types import CodeType, FrameType
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from labkit.checks.devices import Devices
from labkit.checks.locate import current_line, is_gpu

RESHAPES = ("view", "reshape", "view_as", "reshape_as", "resize", "resize_")
_DEPTH = 12  # frames between an operation and a finished part that it may be running in


def scrambles(before: Sequence[int], after: Sequence[int]) -> bool:
    """Return whether a reshape moves one axis past another, which needs a transpose."""

    def strides(shape: Sequence[int]) -> dict[int, int]:
        return {n: math.prod(shape[i + 1 :]) for i, n in enumerate(shape) if n > 1 and shape.count(n) == 1}

    old, new = strides(before), strides(after)
    return any(old[n] != new[n] for n in old.keys() & new.keys())


class Watch(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[str, str] = {}
        """For each operation's name, the student's line that first ran it. Five events are kept here too:
        "gpu", "no_device", "live_dropout", "bare_squeeze" and "scramble"."""
        self.callers: dict[int, CodeType] = {}
        """The functions that operations ran in, by id, since hashing code is slow."""
        self.linear_uses: Counter[int] = Counter()
        """How often each weight, by id, was applied since the counter was last cleared."""
        self.devices = Devices()
        self._softmaxed: Tensor | None = None

    def saw(self, *names: str) -> bool:
        """Return whether any of these operations or events occurred."""
        return any(name in self.lines for name in names)

    def line(self, *names: str) -> str:
        """Quote the student's line that first ran one of these operations."""
        return next((self.lines[name] for name in names if name in self.lines), "")

    def _note(self, event: str) -> None:
        if event not in self.lines:
            self.lines[event] = current_line(sys._getframe())

    def _note_callers(self) -> None:
        frame: FrameType | None = sys._getframe(2)
        for _ in range(_DEPTH):
            if frame is None:
                return
            self.callers[id(frame.f_code)] = frame.f_code
            frame = frame.f_back

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        kwargs = dict(kwargs or {})
        if name == "__get__":
            result = func(*args, **kwargs)
            self.devices.read(args[0], result)
            return result
        self._note(name)
        self._note_callers()

        if name == "cuda":
            self._note("gpu")
            self.devices.clashes(name, args, kwargs, args[0], "")
            return args[0]
        if is_gpu(kwargs.get("device")):
            self._note("gpu")
            kwargs["device"] = "cpu"
        if name in ("to", "_parse_to") and any(map(is_gpu, args)):
            self._note("gpu")
            args = ["cpu" if is_gpu(arg) else arg for arg in args]
        if name == "type" and len(args) == 2 and ".cuda." in str(args[1]):
            self._note("gpu")
            args = args[0], "torch." + getattr(args[1], "__name__", str(args[1])).rpartition(".")[2]
        if name == "dropout" and args:
            if kwargs.get("training") and kwargs.get("p"):
                self._note("live_dropout")
            return args[0]
        if name == "scaled_dot_product_attention" and kwargs.pop("dropout_p", 0):
            self._note("live_dropout")

        result = func(*args, **kwargs)
        caller = sys._getframe(1)
        while caller.f_code.co_name == "__torch_function__" and caller.f_back:  # a probe's own mode
            caller = caller.f_back
        if self.devices.clashes(name, args, kwargs, result, caller.f_code.co_filename):
            self._note("no_device")
        if name == "softmax":
            self._softmaxed = result
        elif name == "linear" and len(args) > 1:
            self.linear_uses[id(args[1])] += 1
        elif name in ("squeeze", "squeeze_") and len(args) == 1 and not kwargs:
            self._note("bare_squeeze")
        elif name in RESHAPES and args and self._stands_for_transpose(args[0], result):
            self._note("scramble")
        return result

    def _stands_for_transpose(self, before: Tensor, after: Tensor) -> bool:
        square = before.dim() > 1 and before.shape == after.shape and before.size(-1) == before.size(-2) > 1
        return scrambles(before.shape, after.shape) or (square and before is self._softmaxed)
