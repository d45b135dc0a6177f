"""Call an attention answer in its exercise's signature, and read its results in labkit's convention.

A layout names a tensor's axes with one letter each: Batch, Head, Query, Key, D for the features, and 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from labkit.checks import probes
from labkit.checks.trial import Failure, Trial, describe
from labkit_exercises.shared.attention.messages import FEEDBACK


class Size(NamedTuple):
    batch: int
    queries: int
    keys: int


def _rearrange(tensor: Tensor, layout: str, target: str) -> Tensor:
    for axis in reversed(range(len(layout))):
        if layout[axis] == "1":
            tensor = tensor.squeeze(axis)
    layout = layout.replace("1", "")
    missing = [letter for letter in target if letter not in layout]
    tensor = tensor.reshape(*tensor.shape, *[1] * len(missing))
    return tensor.permute([[*layout, *missing].index(letter) for letter in target])


@dataclass
class AttentionAdapter:
    trial: Trial
    module: nn.Module
    widths: tuple[int, int]
    """The number of features in a query, and in a key or value."""
    size: Size
    """A size at which the answer runs."""
    outputs: Sequence[str]
    maps: Sequence[str]
    """The layouts that can be read, for the context and for the weights. The first of each is the right one."""
    arguments: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, ...]] = lambda q, k, v: (q, k, v)
    no_mask: Callable[[Tensor, Tensor], tuple[Any, ...]] = lambda q, k: ()
    """What to pass in place of a mask, for an answer that has no default."""
    heads: int = 1
    causal: bool = False
    keys_are_values: bool = False
    output_width: int | None = None
    output_layout: str = ""
    map_layout: str = ""
    swapped: bool = False
    """These three are found at the first call."""

    def inputs(self, size: Size | None = None) -> tuple[Tensor, Tensor, Tensor]:
        batch, queries, keys = size or self.size
        q = self.trial.randn(batch, queries, self.widths[0])
        k, v = self.trial.randn(2, batch, keys, self.widths[1])
        return q, k, k if self.keys_are_values else v

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, *mask: Any) -> tuple[Tensor, Tensor]:
        """Return the context (B, Q, D) and the weights (B, H, Q, K). The first call determines their layouts."""
        args = (*self.arguments(q, k, v), *(mask or self.no_mask(q, k)))
        result = self.trial.call(self.module, *args)
        pair = probes.tensors(self._stack_maps(result), "the context", "the weights")
        width = self.output_width or self.widths[1]
        sizes = {"B": len(q), "H": self.heads, "Q": q.size(1), "K": k.size(1), "D": width, "1": 1}

        def shape(layout: str) -> tuple[int, ...]:
            return tuple(sizes[letter] for letter in layout)

        if not self.output_layout:
            for swapped in (False, True):
                context, weights = pair[::-1] if swapped else pair
                output = next((layout for layout in self.outputs if shape(layout) == context.shape), "")
                maps = next((layout for layout in self.maps if shape(layout) == weights.shape), "")
                if output and maps:
                    self.output_layout, self.map_layout, self.swapped = output, maps, swapped
                    break
        context, weights = pair[::-1] if self.swapped else pair
        output, maps = self.output_layout or self.outputs[0], self.map_layout or self.maps[0]
        if (context.shape, weights.shape) != (shape(output), shape(maps)):
            raise Failure(
                "wrong_shape",
                f"On {', '.join(map(describe, args))} it returned {describe(context)} and {describe(weights)}; "
                f"expected {shape(self.outputs[0])} and {shape(self.maps[0])}.",
            )
        return _rearrange(context, output, "BQD"), _rearrange(weights, maps, "BHQK")

    def _stack_maps(self, result: Any) -> Any:
        maps = result[1] if isinstance(result, tuple | list) and len(result) == 2 else None
        if isinstance(maps, list | tuple) and len({getattr(m, "shape", None) for m in maps} ^ {None}) == 2:
            self.report("wrong_return")
            return result[0], torch.stack(list(maps), 1)
        return result

    def report(self, key: str, /, **fields: Any) -> None:
        """Add a message to the findings. It may quote the student's line of a softmax or a wrong reshape."""
        lines = {name: self.trial.watch.line(name) for name in ("softmax", "scramble")}
        FEEDBACK.report(self.trial, key, **lines, **fields)

    def attempt(self, size: Size) -> Failure | None:
        return probes.failure_of(self, *self.inputs(size))

    @property
    def has_context(self) -> bool:
        """Whether there is a context for each query. A single context for all of them cannot be checked."""
        return "Q" in self.output_layout or self.size.queries == 1

    def report_layouts(self, context: str, weights: str) -> None:
        """Report results that could be read but are not in the layouts that the arguments describe."""
        if self.swapped:
            self.report("swapped_returns")
        words = {"B": "batch", "H": "heads", "Q": "queries", "K": "keys", "D": "features", "1": "1"}
        for name, layout, right, asked in (
            ("context", self.output_layout, self.outputs[0], context),
            ("weights", self.map_layout, self.maps[0], weights),
        ):
            if layout != right and asked:
                axes = ", ".join(words[letter] for letter in layout)
                self.report("wrong_shape", name=name, axes=axes, asked=asked)


def settle(options: Sequence[AttentionAdapter]) -> tuple[AttentionAdapter, str]:
    """Return the first way of calling the answer that works, and the message from the first option if it failed."""
    return probes.first_working(options, lambda attention: attention(*attention.inputs()))
