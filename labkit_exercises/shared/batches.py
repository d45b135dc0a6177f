"""Probes for any module that takes a batch. A `run` maps batch-first input tensors to a tuple of outputs."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from labkit.checks import Failure, Trial, close, probes
from labkit_exercises.shared.feedback import Feedback

MIXED = "The result for one example depends on the other examples in its batch."
EDGES = {"batch_of_one": "a batch of one", "single_step": "a sequence of length one"}
FEEDBACK = Feedback(
    batch_mixed=MIXED + " Along which axis do you loop, join or normalize?",
    view_for_transpose=MIXED
    + " A view or reshape cannot swap two axes, so look for one that tries to.{line}",
    batch_of_two="It works on larger batches, but fails for a batch of exactly two. {failure.text}",
)


def shaped(result: Any, inputs: Sequence[Any], **shapes: Sequence[int]) -> tuple[Tensor, ...]:
    """Return a result as a tuple of tensors, or fail unless it has one of each of these names and shapes."""
    outputs = probes.tensors(result, *shapes)
    for output, (name, shape) in zip(outputs, shapes.items(), strict=True):
        probes.expect_shape(output, shape, name, inputs)
    return outputs


def one_tensor(result: Any, shape: Sequence[int], name: str, inputs: Sequence[Any]) -> Tensor:
    """Return a result as a tensor of floats, or fail unless it is one with this shape."""
    return shaped(result, inputs, **{name: shape})[0]


def same_shape_runner(trial: Trial, answer: Callable[..., Any]) -> Callable[[Tensor], Tensor]:
    """Return a function that calls the answer on x, and requires a finite tensor of x's shape."""

    def run(x: Tensor) -> Tensor:
        output = one_tensor(trial.call(answer, x), x.shape, "the output", [x])
        probes.expect_finite([output])
        return output

    return run


def require_repeatable(trial: Trial, run: probes.Run, inputs: Sequence[Tensor]) -> None:
    """End the check unless the outputs are finite, and are the same on a second call."""
    probes.expect_finite(run(*inputs))
    if not probes.is_repeatable(trial, run, inputs):
        raise Failure("not_repeatable", trial.findings["not_repeatable"].text)


def batch_mixed(trial: Trial) -> Failure:
    """Return the failure for outputs that depend on the rest of the batch."""
    key = "view_for_transpose" if trial.watch.saw("scramble") else "batch_mixed"
    return FEEDBACK.failure(key, line=trial.watch.line("scramble"))


def check_edge(trial: Trial, tag: str, action: Callable[..., object], *args: Any) -> None:
    """Report a failure on arguments that have an axis of size 1, which the tag names."""
    probes.report_edge(trial, probes.failure_of(action, *args), EDGES[tag], tag)


def check_small_batches(trial: Trial, run: probes.Run, inputs: Sequence[Tensor]) -> None:
    """Try batches of one and two examples, which a squeeze or the unpacking of a pair can mishandle."""
    check_edge(trial, "batch_of_one", run, *(x[:1] for x in inputs))
    if failure := probes.failure_of(run, *(x[:2] for x in inputs)):
        FEEDBACK.report(trial, "batch_of_two", failure=failure)


def are_probabilities(logits: Tensor, axis: int = -1) -> bool:
    """Return whether the values are what a softmax over this axis would give."""
    return bool((logits >= 0).all()) and close(logits.sum(axis), 1.0, 1e-5)


def reaches(trial: Trial, output: Tensor, *sources: Tensor) -> bool:
    """Return whether a gradient flows from the output back to every one of the sources."""
    return all(gradient is not None for gradient in probes.gradients(trial, output, sources))
