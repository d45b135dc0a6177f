"""Check that each sublayer's output is added to the residual stream as it is, with no other sign or scale.

The two terms of a sum receive the same gradient. So we cut the autograd graph after every matrix product, which leaves
only the residual path and each sublayer's last product connected to the output, and compare their gradients. This
works for pre-norm and post-norm layers, whether their parts are modules or written inline.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from labkit.checks import Trial, close
from labkit_exercises.shared.feedback import Feedback, first

PRODUCTS = {"linear", "matmul", "__matmul__", "mm", "bmm", "addmm", "einsum"}

FEEDBACK = Feedback(
    off_spec=["norm_on_branch"],
    no_gradient="No gradient flows back from the output. Look for .detach() or .data.",
    residual_path="In one residual sum, the sublayer's output counts {ratio:g} times as much as x. Add the two as "
    "they are, with no minus sign and no factor.",
    residual_path__stream="Your layer multiplies the whole residual stream by {ratio:g}.",
    relu_after_ffn="Your feed-forward network never adds a negative number. Where is its ReLU?",
    norm_on_branch="You normalize a sublayer's output, so it can never learn to add little.",
    residual_path__last="The feed-forward network's output is not simply added to x.",
)


class Product(NamedTuple):
    """The result of a matrix product, and the tensors of the stream's shape that were computed before it."""

    result: Tensor
    earlier: list[Tensor]


class _CutAtProducts(TorchFunctionMode):
    """Makes the result of each matrix product a new leaf of the autograd graph, and records those of x's shape."""

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.x = x
        self.tensors = [x]
        self.sublayer_inputs = [x]
        self.products: list[Product] = []

    def _is_like_x(self, value: Any) -> bool:
        shapes = self.x.shape, self.x.flatten(0, 1).shape
        return isinstance(value, Tensor) and value.requires_grad and value.shape in shapes

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") not in PRODUCTS:
            self.tensors += filter(self._is_like_x, [result])
            return result
        self.sublayer_inputs += filter(self._is_like_x, args)
        leaf = result.detach().requires_grad_()
        if self._is_like_x(leaf):
            self.products.append(Product(leaf, list(self.tensors)))
        return leaf.clone()


def _ratio(gradient: Tensor, other: Tensor) -> float | None:
    """Return the number that `other` is multiplied by to give `gradient`, or None if they are not proportional."""
    ratio = (gradient * other).sum() / other.square().sum()
    return round(ratio.item(), 3) if close(gradient, ratio * other) else None


def _gradients(output: Tensor, grad_output: Tensor, sources: Sequence[Tensor]) -> list[Tensor]:
    """Return the flattened gradient of each source that is still connected to the output."""
    found = torch.autograd.grad(output, sources, grad_output, allow_unused=True, retain_graph=True)
    return [gradient.flatten() for gradient in found if gradient is not None and gradient.any()]


def _trace(trial: Trial, run: Callable[[Tensor], Tensor], x: Tensor) -> tuple[_CutAtProducts, Tensor, Tensor]:
    """Run the layer with its graph cut. Return the record, the output and a random gradient for that output."""
    with _CutAtProducts(x.clone().requires_grad_()) as trace:
        output = run(trace.x)
    if not output.requires_grad:
        raise FEEDBACK.failure("no_gradient")
    return trace, output, trial.randn(*output.shape)


def check_residual_sums(trial: Trial, run: Callable[[Tensor], Tensor], x: Tensor) -> None:
    """Check a layer whose last sublayer is a feed-forward network. `run(x)` returns the layer's new x."""
    if trial.mistaken:
        return
    trace, output, grad_output = _trace(trial, run, x)
    streams = _gradients(output, grad_output, trace.sublayer_inputs)
    for product in trace.products:
        for gradient in _gradients(output, grad_output, [product.result]):
            if ratios := {_ratio(gradient, stream) for stream in streams} - {None, 1}:
                raise FEEDBACK.failure("residual_path", ratio=ratios.pop())
            if product is trace.products[-1]:
                _check_last_sum(trial, product, gradient, _gradients(output, grad_output, product.earlier))
    for gradient in _gradients(output, grad_output, [trace.x]):
        if (ratio := _ratio(gradient, grad_output.flatten())) not in (None, 1):
            FEEDBACK.report(trial, "residual_path__stream", ratio=ratio)


def _check_last_sum(trial: Trial, product: Product, gradient: Tensor, earlier: list[Tensor]) -> None:
    """The feed-forward network's output must receive the same gradient as some tensor that came before it."""
    if not any(close(gradient, other) for other in earlier):
        key = first(
            relu_after_ffn=not gradient[product.result.flatten() < 0].any(),
            norm_on_branch=close((gradient.view_as(product.result) * product.result).sum(-1), 0, 1e-2),
        )
        FEEDBACK.report(trial, key or "residual_path__last")


def returns_last_product(trial: Trial, run: Callable[[Tensor], Tensor], x: Tensor) -> bool:
    """Return whether a sublayer's output is its last matrix product, with nothing but a bias applied after it."""
    trace, output, grad_output = _trace(trial, run, x)
    if not trace.products:
        return True
    gradients = _gradients(output, grad_output, [trace.products[-1].result])
    return any(close(gradient, grad_output.flatten()) for gradient in gradients)
