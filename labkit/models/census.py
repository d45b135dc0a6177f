"""Count what a network really computes."""

from collections.abc import Callable
from typing import Any

from torch.overrides import TorchFunctionMode

ACTIVATIONS = ("sigmoid", "tanh", "relu", "softmax")


def census(run: Callable[[], object]) -> tuple[int, int]:
    """The units and connections used by `run()`.

    A unit is one output of a sigmoid, tanh, ReLU or softmax. A connection is one multiplication by a weight
    of an nn.Linear.
    """
    counts = [0, 0]

    class Counting(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = func(*args, **(kwargs or {}))
            if func.__name__.rstrip("_") in ACTIVATIONS:
                counts[0] += result.numel()
            elif func.__name__ == "linear":
                counts[1] += result.numel() * args[0].size(-1)
            return result

    with Counting():
        run()
    return counts[0], counts[1]
