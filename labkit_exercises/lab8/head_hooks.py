"""The checks of looking inside GPT-2: recording and replacing its heads' outputs, and the logit lens."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from labkit.checks import Cases, Exercise, Trial
from labkit_exercises.lab8.gpt2_stand_in import HEAD_WIDTH, HEADS, LAYERS, VOCABULARY, WIDTH, StandIn
from labkit_exercises.lab8.induction_heads import Head
from labkit_exercises.shared.feedback import Feedback

FEEDBACK = Feedback(
    hooks_left="Your hooks are still on the network afterwards, and would affect every later run.",
    hooks_left_on_error="Your hooks stay on the network after an error, and would affect every later run.",
    other_hooks_removed="You removed a hook that was not yours. Keep the handles of your own hooks.",
    after_projection="You use the output of `c_proj`, where the heads are already mixed. Which hook sees its input?",
    heads_interleaved="You split the last axis as (d, H), but each head's d numbers are adjacent.",
    one_layer="Every layer has the last layer's outputs.",
    not_a_context="Your function cannot be used in a `with` statement. It needs `@contextmanager`, and a `yield`.",
    nothing_replaced="The network's output is unchanged. Does your hook return its result, and is it still "
    "registered at the `yield`?",
    values_ignored="You set the heads to zero, whatever `values` holds.",
    late_binding="Every hook uses the last of `heads`. When does a function defined in a loop read the loop variable?",
    one_head_a_layer="Of two heads in the same layer, you replace only one.",
    counted_from_one="You count layers and heads from 1, but the pairs count from 0.",
    error_swallowed="An error inside the `with` block disappeared. Remove your hooks, but let the error propagate.",
    normalised_twice="Only the last depth is wrong. What has the last hidden state already passed through?",
    norm_missing="Only the last depth is right. What lies between the residual stream and the output projection?",
    fresh_norm="Your normalization lacks the gain and bias that the network's own has learned.",
    depth_missing="You leave out the residual stream before the first layer.",
    depth_missing__last="You leave out the last depth.",
    wrong_position="You read the first position, not the last.",
    not_logits="You return probabilities or their logs. Return the logits, with no softmax.",
)


class _Interruption(Exception):
    """An error that the check raises on purpose, to see what an answer leaves behind."""


def _interrupt(*_: Any) -> None:
    raise _Interruption("the check raised this error on purpose")


def random_ids(trial: Trial, rows: int = 2) -> Tensor:
    return torch.randint(VOCABULARY, (rows, 7), generator=trial.generator)


def _hooks(network: nn.Module) -> set[int]:
    return {key for part in network.modules() for key in (*part._forward_pre_hooks, *part._forward_hooks)}


def _call_and_check_hooks(trial: Trial, tag: str, function: Callable, network: Any, *args: Any) -> Any:
    """Call a function, and check that the network keeps its weights and hooks. One hook is not the answer's."""
    weights = parameters_to_vector(network.parameters())
    with network.h[1].attn.c_proj.register_forward_pre_hook(lambda *_: None):
        before = _hooks(network)
        result = trial.guarded(function, (network, *args), "Calling it")
        if _hooks(network) - before:
            raise FEEDBACK.failure(tag)
        if before - _hooks(network):
            FEEDBACK.report(trial, "other_hooks_removed")
    if not torch.equal(weights, parameters_to_vector(network.parameters())):
        trial.input_modified(0)
    return result


def _record(network: Any, ids: Tensor, pick: Callable = lambda inputs, output: inputs[0]) -> Tensor:
    seen: list[Tensor] = []
    with ExitStack() as hooks:
        for block in network.h:
            hooks.enter_context(
                block.attn.c_proj.register_forward_hook(lambda _, *io: seen.append(pick(*io)))
            )
        network(ids)
    return torch.stack(seen).unflatten(3, (network.config.n_head, -1))


def record_heads(network: Any, ids: Tensor) -> Tensor:
    return _record(network, ids)


def _probe_record(trial: Trial) -> None:
    def interrupted(network: nn.Module, ids: Tensor) -> None:
        with suppress(_Interruption):
            trial.answer(network, ids)

    network: Any = StandIn()
    mistakes = FEEDBACK.mistakes(
        after_projection=partial(_record, pick=lambda inputs, output: output),
        heads_interleaved=lambda *case: _record(*case).flatten(3).unflatten(3, (HEAD_WIDTH, HEADS)).mT,
        one_layer=lambda *case: _record(*case)[[-1] * LAYERS],
    )
    probe = Cases([(network, random_ids(trial, rows)) for rows in (2, 1)], mistakes, shared=[0])
    if probe(trial, answer=partial(_call_and_check_hooks, trial, "hooks_left", trial.answer)):
        network.h[-1].register_forward_pre_hook(_interrupt)
        _call_and_check_hooks(trial, "hooks_left_on_error", interrupted, network, random_ids(trial))


@contextmanager
def replace_heads(network: Any, heads: Sequence[Head], values: Tensor) -> Iterator[None]:
    with ExitStack() as hooks:
        for layer, head in heads:
            hook = partial(_overwrite, values[layer], head)
            hooks.enter_context(network.h[layer].attn.c_proj.register_forward_pre_hook(hook))
        yield


def _overwrite(values: Tensor, head: int, _: nn.Module, inputs: Any, output: Tensor | None = None) -> Tensor:
    """Replace a head in a layer's input or, as a forward hook, in its output."""
    heads = (inputs[0] if output is None else output).unflatten(2, values.shape[2:]).clone()
    heads[:, :, head] = values[:, :, head]
    return heads.flatten(2)


def _probe_replace(trial: Trial) -> None:
    ids = random_ids(trial)

    def run(network: Any, heads: list[Head], values: Tensor, replace: Callable = replace_heads) -> Tensor:
        manager = replace(network, heads, values)
        if not isinstance(manager, AbstractContextManager):
            raise FEEDBACK.failure("not_a_context")
        with manager:
            network(ids.flip(1))  # the hooks must last for more than one run
            return network(ids).last_hidden_state

    def after_projection(network: Any, heads: list[Head], values: Tensor) -> Tensor:
        with ExitStack() as hooks:
            for layer, head in heads:
                hook = partial(_overwrite, values[layer], head)
                hooks.enter_context(network.h[layer].attn.c_proj.register_forward_hook(hook))
            return network(ids).last_hidden_state

    def late(same_head: bool, same_layer: bool, network: Any, heads: list[Head], values: Tensor) -> Tensor:
        last_layer, last_head = heads[-1] if heads else (0, 0)
        heads = [(layer, last_head if same_head else head) for layer, head in heads]
        return run(network, heads, values[last_layer].expand_as(values) if same_layer else values)

    def propagates(network: nn.Module, heads: list[Head], values: Tensor) -> bool:
        with suppress(_Interruption):
            with trial.answer(network, heads, values):
                _interrupt()
            return False
        return True

    mistakes = FEEDBACK.mistakes(
        nothing_replaced=lambda net, heads, values: run(net, [], values),
        values_ignored=lambda net, heads, values: run(net, heads, 0 * values),
        late_binding=[partial(late, True, False), partial(late, True, True), partial(late, False, True)],
        one_head_a_layer=lambda net, heads, values: run(net, list(dict(heads).items()), values),
        counted_from_one=lambda net, heads, values: run(net, [(n - 1, h - 1) for n, h in heads], values),
        after_projection=after_projection,
    )
    network = StandIn()
    heads = [(2, 3), (0, 2), (2, 0), (1, 1)]
    choices = [(heads, ids.shape), (heads[:2], (1, 1)), (heads[1:], (1, 7)), ([], (1, 1))]
    cases = [(network, chosen, trial.randn(LAYERS, *shape, HEADS, HEAD_WIDTH)) for chosen, shape in choices]
    answer = partial(_call_and_check_hooks, trial, "hooks_left", partial(run, replace=trial.answer))
    is_right = Cases(cases, mistakes, returns="the network's output", shared=[0])(trial, run, answer)
    if is_right and not _call_and_check_hooks(trial, "hooks_left_on_error", propagates, *cases[0]):
        FEEDBACK.report(trial, "error_swallowed")


def _streams(network: Any, ids: Tensor) -> Tensor:
    return torch.stack([x[:, -1] for x in network(ids, output_hidden_states=True).hidden_states])


def _lens(network: Any, ids: Tensor, norm: Callable | None = None) -> Tensor:
    streams = _streams(network, ids)
    return torch.cat([(norm or network.ln_f)(streams[:-1]), streams[-1:]]) @ network.wte.weight.T


def logit_lens(network: Any, ids: Tensor) -> Tensor:
    return _lens(network, ids)


LENS_CASES = Cases(
    lambda trial: [(StandIn(), random_ids(trial, rows)) for rows in (2, 1)],
    FEEDBACK.mistakes(
        normalised_twice=lambda network, ids: network.ln_f(_streams(network, ids)) @ network.wte.weight.T,
        norm_missing=partial(_lens, norm=torch.clone),
        fresh_norm=partial(_lens, norm=lambda x: nn.functional.layer_norm(x, [WIDTH])),
        depth_missing=lambda *case: _lens(*case)[1:],
        depth_missing__last=lambda *case: _lens(*case)[:-1],
        wrong_position=lambda network, ids: _lens(network, ids[:, :1]),
        not_logits=[lambda *case: _lens(*case).softmax(2), lambda *case: _lens(*case).log_softmax(2)],
    ),
    returns="the logits",
)

RECORD = Exercise(
    "record-heads", "function (network, ids (B,T)) -> (layers,B,T,H,d)", record_heads, _probe_record
)
REPLACE = Exercise(
    "replace-heads",
    "context manager (network, heads, values (layers,B,T,H,d))",
    replace_heads,
    _probe_replace,
)
LENS = Exercise("logit-lens", "function (network, ids (B,T)) -> (layers+1,B,V)", logit_lens, LENS_CASES)
