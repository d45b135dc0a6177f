"""Check how a Transformer layer connects its norms, sublayers and residual sums.

Each part is recognized by what it does, so it may have any name.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from itertools import combinations, product
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from labkit.checks import Trial, close, probes, weights
from labkit_exercises.shared.feedback import Feedback, first
from labkit_exercises.shared.residual_sums import check_residual_sums

NORMALIZING = ("layer_norm", "rms_norm", "batch_norm", "mean", "std", "var", "var_mean", "std_mean", "rsqrt")
Layer = Callable[[Tensor], Tensor]

FEEDBACK = Feedback(
    off_spec=["mixed_norm", "norm_on_branch"],
    residual_path="The output is not the input plus each sublayer's output, in either order of norm and sum. Follow x "
    "through your forward: is every output added, and to the x from before the norm?",
    double_residual="Your {name} adds its input to its output, and the layer then adds it again. Each sublayer needs "
    "one sum and one norm: inside it or around it, not both.",
    no_feed_forward="Your feed-forward network never affects the output. Is its result added?",
    sublayer_twice="Your {name} is applied again to its own output.",
    no_norm="Nothing is normalized, so the sums grow with every layer.",
    norm_unused="Your layer has {count} sublayers, but a learned norm for only {norms} of them.",
    norm_unused__bypassed="You normalize x, but then give a sublayer the x from before the norm.",
    norm_unused__dropped="One norm's output reaches no sublayer. Does each read its own norm's copy of x?",
    mixed_norm="One sublayer is normalized before it runs, and another after its sum. Choose one order.",
    norm_on_branch="You normalize each sublayer's output, so it can never learn to add little.",
    relu_after_ffn="The feed-forward network never adds a negative number. Where does its ReLU belong?",
    double_residual__sum="A sublayer's input is added to its output twice.",
    norm_shared="One layer norm runs twice, so two places share its weights. Each needs its own.",
    attention_shared="One attention runs twice, so two places share its weights. Each needs its own.",
)


class Call(NamedTuple):
    """One call of a submodule."""

    part: nn.Module
    args: list[Tensor]
    result: Tensor  # the first, if there are several


def _calls(module: nn.Module, run: Layer, x: Tensor) -> list[Call]:
    """Return each call of a submodule whose result has x's shape, in the order in which they finish."""
    calls: list[Call] = []

    def record(part: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        given = [value.detach().clone() for value in (*args, *kwargs.values()) if torch.is_tensor(value)]
        output = result[0] if isinstance(result, tuple | list) and result else result
        if given and torch.is_tensor(output) and output.shape == x.shape:
            calls.append(Call(part, given, output.detach().clone()))

    with ExitStack() as hooks:
        for part in weights.layers(module)[1:]:
            hooks.enter_context(part.register_forward_hook(record, with_kwargs=True))
        run(x)
    return calls


def _matrices(part: nn.Module) -> list[nn.Parameter]:
    return [p for p in weights.trainable(part) if weights.is_matrix(p)]


def _is_norm(call: Call) -> bool:
    """A norm has no weight matrix, and its output does not depend on the scale of its input."""
    if not _matrices(call.part) and len(call.args) == 1:
        with suppress(Exception), torch.no_grad():
            return close(call.part(30 * call.args[0]), call.part(90 * call.args[0]), 2e-3)
    return False


def _is_attention(call: Call, d_ff: int) -> bool:
    """An attention has more than one projection, and no matrix of the feed-forward network's size."""
    matrices = _matrices(call.part)
    if isinstance(call.part, nn.Linear) or any(d_ff in p.shape or 2 * d_ff in p.shape for p in matrices):
        return False
    return sum(p.numel() for p in matrices) > call.result.size(-1) ** 2


def _innermost(calls: list[Call]) -> list[Call]:
    """Drop the calls of wrappers, and repeated calls such as one norm of x for each of q, k and v."""
    kept: list[Call] = []
    for call in calls:
        is_wrapper = any(other.part in weights.layers(call.part)[1:] for other in calls)
        is_repeat = any(other.part is call.part and torch.equal(other.result, call.result) for other in kept)
        if not is_wrapper and not is_repeat:
            kept.append(call)
    return kept


def _has_inline_norm(module: nn.Module, calls: list[Call]) -> bool:
    """Return whether a module that is neither a norm nor a linear layer holds a vector that may be a gain."""
    parts = [module, *(call.part for call in calls if not _is_norm(call))]
    own = [p for part in parts if not isinstance(part, nn.Linear) for p in part.parameters(recurse=False)]
    return not all(map(weights.is_matrix, own))


def _sublayers_with_sums(trial: Trial, module: nn.Module, run: Layer, x: Tensor) -> list[nn.Module]:
    """Return the sublayers that add x to their own output.

    With every weight matrix at zero, only residual sums carry x through the layer.
    """
    swapped = x[:, [1, 0, *range(2, x.size(1))]]  # no mean over the tokens changes at position 1

    def gets_through() -> bool:
        return not close(run(x)[:, 1], run(swapped)[:, 1])

    def zero_output(part: nn.Module, args: Any, result: Any) -> Any:
        return (0 * result[0], *result[1:]) if isinstance(result, tuple | list) else 0 * result

    with weights.filled(module, 0, 1):
        if not gets_through():
            FEEDBACK.report(trial, "residual_path")
        with_sums = [
            one.part
            for one, other in zip(_calls(module, run, x), _calls(module, run, swapped), strict=True)
            if _matrices(one.part) and not close(one.result[:, 1], other.result[:, 1])
        ]
        for part in with_sums:
            with part.register_forward_hook(zero_output):
                if gets_through():
                    FEEDBACK.report(trial, "double_residual", name=type(part).__name__)
    return with_sums


def _check_feed_forward(
    trial: Trial, module: nn.Module, calls: list[Call], output: Tensor, d_ff: int
) -> None:
    """The feed-forward network must run exactly once."""
    matrices = [p for p in _matrices(module) if d_ff in p.shape]
    if matrices and all(gradient is None for gradient in probes.gradients(trial, output, matrices)):
        FEEDBACK.report(trial, "no_feed_forward")
    for one, other in combinations(calls, 2):
        if one.part is other.part and _matrices(one.part) and torch.equal(one.result, other.args[0]):
            FEEDBACK.report(trial, "sublayer_twice", name=type(one.part).__name__)


def check_wiring(trial: Trial, module: nn.Module, run: Layer, x: Tensor, count: int, d_ff: int) -> None:
    """Check a layer of `count` sublayers, of which the last is a feed-forward network."""
    calls = _calls(module, run, x)
    norms = _innermost([call for call in calls if _is_norm(call)])
    attentions = _innermost([call for call in calls if _is_attention(call, d_ff)])
    for key, found in (("norm_shared", norms), ("attention_shared", attentions)):
        learned = [call.part for call in found if weights.count(call.part)]
        if len(set(learned)) < len(learned):
            FEEDBACK.report(trial, key)
    if not norms and not trial.watch.saw(*NORMALIZING):
        FEEDBACK.report(trial, "no_norm")
    with_sums = _sublayers_with_sums(trial, module, run, x)
    if 0 < len(norms) < count and not trial.found("residual_path") and not _has_inline_norm(module, calls):
        FEEDBACK.report(trial, "norm_unused", count=count, norms=len(norms))

    inside = {layer for call in attentions for layer in weights.layers(call.part)}
    down = [call for call in calls if isinstance(call.part, nn.Linear) and call.part not in inside]
    usual = len(attentions) == count - 1 and len(down) == 1 and len(norms) >= count
    is_hidden = inside & {*with_sums, *(call.part for call in norms)}
    if usual and down[0].args[0].size(-1) == d_ff and not is_hidden and not trial.found("double_residual"):
        _check_sums(trial, calls, norms, [call.result for call in attentions + down], x, run(x))
    if not trial.mistaken:
        _check_feed_forward(trial, module, calls, run(x), d_ff)
    check_residual_sums(trial, run, x)


def _check_sublayer_inputs(trial: Trial, calls: list[Call], norms: list[Call], count: int) -> None:
    """In a pre-norm layer, each of the `count` sublayers must read its own normalized copy of the stream."""
    parts = {norm.part for norm in norms}
    bare = [call for call in calls if parts.isdisjoint(weights.layers(call.part))]
    sublayers = [call for call in bare if _matrices(call.part)]
    given = [arg for call in sublayers for arg in call.args if arg.shape == call.result.shape]
    if any(close(arg, norm.args[0]) for arg in given for norm in norms[:count]):
        FEEDBACK.report(trial, "norm_unused__bypassed")
    elif any(not any(close(arg, norm.result) for arg in given) for norm in norms[: count - 1]):
        FEEDBACK.report(trial, "norm_unused__dropped")


def _check_sums(
    trial: Trial, calls: list[Call], norms: list[Call], branches: list[Tensor], x: Tensor, output: Tensor
) -> None:
    """Rebuild the output from the norms' results and the sublayers' results, which are `branches`."""
    count = len(branches)
    entering = [call.args[0] for call in norms]
    leaving = [call.result for call in norms]

    def explains(styles: Sequence[str], branches: list[Tensor] = branches, again: int = -1) -> bool:
        stream = x
        for index, (style, branch) in enumerate(zip(styles, branches, strict=True)):
            if index == again:
                branch = branch + stream
            wanted = {"pre": stream, "post": stream + branch, "branch": branch}[style]
            if not close(entering[index], wanted):
                return False
            streams = {"pre": stream + branch, "post": leaving[index], "branch": stream + leaving[index]}
            stream = streams[style]
        final = len(norms) > count and close(entering[count], stream) and close(output, leaving[count])
        return final or close(output, stream)

    pure = [["pre"] * count, ["post"] * count]
    if explains(pure[0]):
        _check_sublayer_inputs(trial, calls, norms, count)
    elif not explains(pure[1]):
        key = first(
            mixed_norm=any(map(explains, product(("pre", "post"), repeat=count))),
            norm_on_branch=explains(["branch"] * count),
            relu_after_ffn=any(explains(styles, [*branches[:-1], branches[-1].relu()]) for styles in pure),
            double_residual__sum=any(explains(styles, again=n) for styles in pure for n in range(count)),
            residual_path=not trial.found("norm_shared", "attention_shared"),
        )
        FEEDBACK.report(trial, key)
