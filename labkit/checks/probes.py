"""Probes that many exercises share. Most take a `run`, which maps input tensors to a tuple of outputs."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from labkit.checks import weights
from labkit.checks.arguments import describe, tensors_in
from labkit.checks.comparison import agreement, close, floats, plain, scale_of
from labkit.checks.report import Finding
from labkit.checks.trial import Failure, Trial

Run = Callable[..., Sequence[Tensor]]
T = TypeVar("T")
DETACHED = "Look for .detach(), .data, .item(), torch.no_grad(), NumPy, or torch.tensor(...) around a result."


def same(a: Iterable[Tensor], b: Iterable[Tensor]) -> bool:
    """Return whether two sequences of tensors are `close`, pair by pair."""
    return all(close(x, y) for x, y in zip(a, b, strict=True))


def failure_of(action: Callable[..., object], *args: Any) -> Failure | None:
    """Run an action, and return the Failure that it raises, if any."""
    try:
        action(*args)
    except Failure as failure:
        return failure
    return None


def first_working(options: Sequence[T], attempt: Callable[[T], object]) -> tuple[T, str]:
    """Return the first option that works, and why the first one failed. If none works, raise that failure."""
    first = failure_of(attempt, options[0])
    if first is None:
        return options[0], ""
    for option in options[1:]:
        if failure_of(attempt, option) is None:
            return option, first.text
    raise first


def tensors(result: Any, *names: str) -> tuple[Tensor, ...]:
    """Return a result as one floating-point tensor for each name, or fail with `wrong_return`."""
    items = tuple(result) if isinstance(result, tuple | list) and len(names) > 1 else (result,)
    if len(items) != len(names):
        got = "one tensor" if isinstance(result, Tensor) else describe(result)
        raise Failure("wrong_return", f"It returned {got}, but should return {' and '.join(names)}.")
    for name, item in zip(names, items, strict=True):
        if not isinstance(item, Tensor) or not item.is_floating_point():
            got = f"a tensor of {item.dtype}" if isinstance(item, Tensor) else describe(item)
            raise Failure("wrong_return", f"For {name} it returned {got}, not a tensor of floats.")
    return tuple(item.to(torch.get_default_dtype()) for item in items)


def expect_shape(tensor: Tensor, shape: Sequence[int], name: str, inputs: Iterable[Any]) -> None:
    """Fail with `wrong_shape` unless the tensor has this shape."""
    if tuple(tensor.shape) != tuple(shape):
        given = ", ".join(map(describe, inputs))
        raise Failure(
            "wrong_shape", f"On {given}, {name} came out as {describe(tensor)}; expected {tuple(shape)}."
        )


def expect_finite(outputs: Iterable[Tensor]) -> None:
    """Fail with `not_finite` if an output holds NaN or infinity."""
    if not all(output.isfinite().all() for output in outputs):
        raise Failure(
            "not_finite",
            "Ordinary inputs gave NaN or infinity. Look for a division by zero, the log or root of a negative "
            "number, infinity times zero, or a softmax over a row that is masked throughout.",
        )


def is_repeatable(trial: Trial, run: Run, inputs: Sequence[Tensor]) -> bool:
    """Return whether two runs on the same inputs agree, and report it if they do not."""
    if same(run(*inputs), run(*inputs)):
        return True
    trial.wrong(
        "not_repeatable",
        "The same input gave two different results. Does forward make a new layer or random numbers, or keep "
        f"something from the call before?{trial.watch.line('randn', 'rand', 'randn_like', 'rand_like')}",
    )
    return False


def mixes_batch(run: Run, inputs: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
    """Return whether an example's result changes with the rest of its batch. The batch axis comes first."""
    before = run(*inputs)
    for kept in (0, len(inputs[0]) - 1):
        mixed = [other.clone() for other in others]
        for new, old in zip(mixed, inputs, strict=True):
            new[kept] = old[kept]
        if not same((x[kept] for x in run(*mixed)), (x[kept] for x in before)):
            return True
    return False


def depends_on_place(run: Run, inputs: Sequence[Tensor]) -> bool:
    """Return whether an example's result changes with its index in the batch."""
    return not same(run(*(x.roll(1, 0) for x in inputs)), (y.roll(1, 0) for y in run(*inputs)))


def first_leak(run: Run, inputs: Sequence[Tensor], others: Sequence[Tensor]) -> tuple[int, int] | None:
    """Return a position along axis 1, and an earlier one whose output it changes, or None if `run` is causal."""
    before = run(*inputs)[0]
    for later in range(1, inputs[0].size(1)):
        changed = [x.clone() for x in inputs]
        for new, other in zip(changed, others, strict=True):
            new[:, later] = other[:, later]
        after = run(*changed)[0]
        for earlier in range(later):
            if not close(after[:, earlier], before[:, earlier]):
                return later, earlier
    return None


def report_edge(trial: Trial, failure: Failure | None, case: str, tag: str) -> None:
    """Report a failure on an axis of size 1, under `tag` unless a bare squeeze() explains it."""
    if failure and trial.watch.saw("bare_squeeze"):
        trial.wrong(
            "bare_squeeze",
            f"It fails for {case}. A squeeze() with no axis removes every axis of size 1, not only the one you "
            f"meant.{trial.watch.line('bare_squeeze')}\n  {failure.text}",
        )
    elif failure:
        trial.wrong(tag, f"It works on larger inputs, but fails for {case}. {failure.text}")


def gradients(trial: Trial, output: Tensor, sources: Sequence[Tensor]) -> list[Tensor | None]:
    """Return the gradient of a random mix of the output with respect to each source, or None where none arrives."""
    return _backward(output, sources, trial.randn)


def seeded_gradients(result: Any, sources: Sequence[Tensor], seed: int) -> list[Tensor | None]:
    """Like `gradients`, for all the tensors of a result. The mix depends only on the seed, so it can be recorded."""
    outputs = [x.flatten() for x in tensors_in(result) if x.is_floating_point()]
    generator = np.random.RandomState(seed)
    return _backward(
        torch.cat([torch.zeros(0), *outputs]), sources, lambda n: torch.tensor(generator.randn(n))
    )


def _backward(output: Tensor, sources: Sequence[Tensor], draw: Callable[..., Tensor]) -> list[Tensor | None]:
    if not output.requires_grad or not sources:
        return [None] * len(sources)
    loss = (output * draw(*output.shape)).sum()
    try:
        return list(torch.autograd.grad(loss, sources, allow_unused=True, retain_graph=True))
    except RuntimeError as error:
        reason = str(error).partition("\n")[0][:120]
        text = f"The forward pass runs, but the backward pass does not, so it cannot train: {reason}"
        raise Failure("backward_fails", text) from error


def gradient_fault(
    names: Sequence[str],
    expected: Sequence[Tensor | None],
    actual: Sequence[Tensor | None],
    tolerance: float,
    least_scale: float = 0.0,
) -> Finding | None:
    """Describe the first gradient that differs from the reference's, for an answer whose value is right."""
    scale = max(least_scale, scale_of(floats(plain(expected)))) or 1.0
    for name, wanted, got in zip(names, expected, actual, strict=True):
        if wanted is None or not wanted.isfinite().all():
            continue
        if got is not None and not got.isfinite().all():
            text = f"The value is right, but the gradient of {name} holds NaN or infinity."
            return Finding("wrong", "not_finite", text)
        if not close(0.0 if got is None else got, wanted, 5 * tolerance, scale):
            fault = "no gradient" if got is None else "the wrong gradient"
            return Finding(
                "wrong", "no_gradient", f"The value is right, but {fault} reaches {name}. {DETACHED}"
            )
    return None


def reached(trial: Trial, module: nn.Module, output: Tensor) -> Tensor:
    """Return, for every entry of every weight matrix, whether the output depends on it."""
    matrices = [p for p in weights.trainable(module) if weights.is_matrix(p)]
    found = zip(matrices, gradients(trial, output, matrices), strict=True)
    flat = [(torch.zeros_like(p) if grad is None else grad).flatten() for p, grad in found]
    return torch.cat([torch.zeros(0), *flat]).abs() > 5e-5


def _affect(parameters: Sequence[Tensor], output: Callable[[], Tensor]) -> bool:
    before = output()
    with weights.replaced(parameters, lambda p: 2 * p + 1):
        after = output()
    return not close(after, before) and close(output(), before)


def check_gradients(trial: Trial, module: nn.Module, run: Run, inputs: dict[str, Tensor]) -> None:
    """Report a first output that passes no gradient to a named input, and warn of unused parameters."""
    leaves = {name: x.clone().requires_grad_() for name, x in inputs.items()}
    parameters = weights.trainable(module)
    output = run(*leaves.values())[0]
    grads = gradients(trial, output, [*leaves.values(), *parameters])
    cut = [name for name, grad in zip(leaves, grads, strict=False) if grad is None]
    if cut or not output.requires_grad:
        trial.wrong(
            "no_gradient",
            f"No gradient flows back to {' or '.join(cut) or 'any weight'}, so training cannot work. Look for "
            ".detach(), .data, .item(), NumPy, or torch.tensor(...) around a result.",
        )
        return
    if not all(grad is None or grad.isfinite().all() for grad in grads):
        trial.wrong("not_finite", "The outputs are finite, but their gradients hold NaN or infinity.")
    names = {
        id(p): name.removesuffix(".weight").removesuffix(".bias") for name, p in module.named_parameters()
    }
    idle = [p for p, grad in zip(parameters, grads[len(leaves) :], strict=True) if grad is None]
    if unused := ", ".join(sorted({names[id(p)] for p in idle if id(p) in names})[:6]):
        if _affect(idle, lambda: run(*inputs.values())[0]):
            trial.wrong(
                "no_gradient",
                f"No gradient reaches {unused}, though the output depends on that. Look for .detach() or .data.",
            )
        else:
            trial.warn("unused_parameters", f"Declared but never used, so never trained: {unused}.")
    if any(id(p) not in names for p in parameters):
        trial.warn(
            "unregistered_layers",
            "Some layers sit in a plain list or dict, where the optimizer will not find them. See nn.ModuleList.",
        )


def smallest_mismatch(expected: Tensor, actual: Tensor, tolerance: float = 1e-3) -> tuple[list[int], str]:
    """Return the index of the first entry that is not `close`, and a description of its two values."""
    differs = ~agreement(actual, expected, tolerance)
    index = (differs if differs.any() else expected != actual).nonzero()[0].tolist()
    return index, f"expected {expected[tuple(index)].item():.4f}, got {actual[tuple(index)].item():.4f}"
