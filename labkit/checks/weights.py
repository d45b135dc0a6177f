"""Find and set the weights of a built answer, whatever its layers are called."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import Tensor, nn


def layers(module: nn.Module) -> list[nn.Module]:
    """Return every layer, including those that a plain list or dict hides from torch."""
    found = {}
    waiting = [module]
    while waiting:
        layer = waiting.pop()
        if id(layer) not in found:
            found[id(layer)] = layer
            waiting += layer.children()
            for value in vars(layer).values():
                if isinstance(value, list | tuple | dict):
                    held = value.values() if isinstance(value, dict) else value
                    waiting += [item for item in held if isinstance(item, nn.Module)]
    return list(found.values())


def trainable(module: nn.Module, *, scalars: bool = False) -> list[nn.Parameter]:
    """Return the weights and biases. A single number may be a scale, so it is left out unless `scalars` is set."""
    unique = {id(p): p for layer in layers(module) for p in layer.parameters(recurse=False)}
    ready = [p for p in unique.values() if p.requires_grad and not nn.parameter.is_lazy(p)]
    return [p for p in ready if p.numel() > (0 if scalars else 1)]


def is_matrix(parameter: Tensor) -> bool:
    """Return whether a parameter has more than one axis that is longer than 1."""
    return parameter.numel() > max(parameter.shape, default=1)


def count(module: nn.Module) -> int:
    """Return the number of trainable weights and biases."""
    return sum(p.numel() for p in trainable(module))


def randomise(module: nn.Module, generator: torch.Generator) -> None:
    """Draw weights that keep activations near 1, so that the answer's initialization does not affect a probe."""
    for p in trainable(module):
        noise = torch.randn(p.shape, generator=generator).to(p.dtype)
        if p.dim() > 1:
            p.data = noise / max(p.size(-1), 4) ** 0.5
        else:
            p.data = 0.2 * noise + (p.data.mean() > 0.7)  # a norm's gain stays near 1


@contextmanager
def replaced(parameters: Sequence[Tensor], new: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Give each parameter the value `new(its value)`, within the block."""
    before = [p.data for p in parameters]
    try:
        for p in parameters:
            p.data = new(p.data)
        yield
    finally:
        for p, data in zip(parameters, before, strict=True):
            p.data = data


def filled(module: nn.Module, weight: float, bias: float) -> AbstractContextManager[None]:
    """Set every weight to one number and every bias to another, within the block.

    Fused, split, transposed and per-head layers then all compute the same thing, so the right output is known
    without knowing which layer plays which part.
    """
    return replaced(trainable(module), lambda p: torch.full_like(p, weight if is_matrix(p) else bias))
