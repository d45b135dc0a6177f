"""The exercises `transformer-encoder` and `transformer-decoder`: stacks of the layers that they are given."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from labkit import models
from labkit.checks import Exercise, Trial, difference, probes
from labkit.models.layers import Part
from labkit_exercises.shared import layer_spies as spies
from labkit_exercises.shared.feedback import Feedback, first, wrong_return
from labkit_exercises.shared.layer_spies import WIDTH, Call, Spy
from labkit_exercises.shared.masks import padding_mask

BATCH, LENGTH, SOURCE = 2, 5, 7
CHANGED = "A layer does not get your `{name}` unchanged, as the argument of that name."

FEEDBACK = Feedback(
    warnings=["whole_table"],
    positions_dropped="The first layer gets x unchanged. Where is the positional encoding?",
    whole_table="You add the whole positional encoding. Our recipe is tuned for half of it.",
    wrong_positions="The first layer's input is not x plus half of `positions(length, width)`.",
    layers_not_chained="Every layer gets the same x, so only the last one counts.",
    step_between_layers="Something changes x between two layers. The positional encoding is added once, and each "
    "layer has its own residual sums and norms.",
    masks_swapped=CHANGED,
    memory_changed=CHANGED,
    mask_ignored=CHANGED,
    wrong_depth="With depth={depth}, {calls} of the given layers ran.",
    layers_shared="One layer runs at every depth. Call `layer()` once for each.",
    unregistered_layers="The optimizer will not find your layers. Are they in a plain list, or made in forward?",
    wrong_maps="Result {number} is not a list of each layer's weights, in order.",
)


class _Stack(nn.Module):
    def __init__(
        self, width: int, depth: int, layer: Part, norm: Part, positions: Callable[..., Tensor]
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layer() for _ in range(depth))
        self.norm = norm(width)
        self.positions = positions

    def run(self, x: Tensor, *others: Tensor) -> tuple[Any, ...]:
        x = x + 0.5 * self.positions(*x.shape[1:]).to(x)
        maps = []
        for layer in self.layers:
            x, *weights = layer(x, *others)
            maps.append(weights)
        return self.norm(x), *map(list, zip(*maps, strict=True))


class Encoder(_Stack):
    def forward(self, x: Tensor, mask: Tensor) -> tuple[Any, ...]:
        return self.run(x, mask)


class Decoder(_Stack):
    def forward(self, x: Tensor, memory: Tensor, self_mask: Tensor, memory_mask: Tensor) -> tuple[Any, ...]:
        return self.run(x, memory, self_mask, memory_mask)


def _positions(length: int, width: int) -> Tensor:
    return models.sinusoids(length, width, base=7)


def _check_arguments(trial: Trial, layers: list[Call], x: Tensor, others: dict[str, Tensor]) -> None:
    table = _positions(*x.shape[1:])
    first_input = layers[0].arguments[0]
    key = first(
        positions_dropped=not difference(x, first_input),
        whole_table=not difference(x + table, first_input),
        wrong_positions=difference(x + table / 2, first_input),
    )
    FEEDBACK.report(trial, key)
    for previous, call in pairwise(layers):
        if not difference(previous.arguments[0], call.arguments[0]):
            FEEDBACK.report(trial, "layers_not_chained")
        elif difference(previous.results[0], call.arguments[0]):
            FEEDBACK.report(trial, "step_between_layers")
    for call in layers:
        for given, (name, wanted) in zip(call.arguments[1:], others.items(), strict=True):
            if difference(wanted, given):
                is_swapped = not all(difference(other, given) for other in others.values())
                key = first(memory_changed=name == "memory", masks_swapped=is_swapped)
                FEEDBACK.report(trial, key or "mask_ignored", name=name)


def _check_stack(trial: Trial, spy: type[Spy], depth: int, x: Tensor, others: dict[str, Tensor]) -> None:
    layers: list[Call] = []
    norms: list[Call] = []
    module = trial.build(WIDTH, depth, lambda: spy(layers), lambda width: Spy(norms, width), _positions)
    result = trial.call(module, x, *others.values())
    if not isinstance(result, tuple | list) or len(result) != 2 + ("memory" in others):
        raise wrong_return(result, trial.signature.split("-> ")[1])
    (output,) = probes.tensors(result[0], "the output")
    if len(layers) != depth:
        raise FEEDBACK.failure("wrong_depth", depth=depth, calls=len(layers))
    if len({id(call.module.linear.weight) for call in layers}) < depth:
        FEEDBACK.report(trial, "layers_shared")
    if not {call.module for call in layers + norms} <= set(module.modules()):
        FEEDBACK.report(trial, "unregistered_layers")
    _check_arguments(trial, layers, x, others)
    spies.check_final_norm(trial, output, layers[-1].results[0], norms)
    for index, maps in enumerate(result[1:], 1):
        if difference([call.results[index] for call in layers], maps):
            FEEDBACK.report(trial, "wrong_maps", number=index + 1)
    if not trial.mistaken:
        probes.check_gradients(trial, module, lambda x: trial.call(module, x, *others.values())[:1], {"x": x})


def _probe_encoder(trial: Trial) -> None:
    for depth, length in ((3, LENGTH), (1, 9)):
        x = trial.randn(BATCH, length, WIDTH)
        _check_stack(trial, spies.EncoderLayerSpy, depth, x, {"mask": padding_mask([length - 2, length])})


def _probe_decoder(trial: Trial) -> None:
    for depth, length in ((3, LENGTH), (1, 1)):
        masks = {"self_mask": models.causal_mask(length), "memory_mask": padding_mask([SOURCE - 2, SOURCE])}
        others = {"memory": trial.randn(BATCH, SOURCE, WIDTH)} | masks
        _check_stack(trial, spies.DecoderLayerSpy, depth, trial.randn(BATCH, length, WIDTH), others)


BUILT = "class (width, depth, layer, norm, positions) with forward"
ENCODES = "(x, mask) -> x and a list of maps"
DECODES = "(x, memory, self_mask, memory_mask) -> x and two lists of maps"
ENCODER = Exercise("transformer-encoder", BUILT + ENCODES, Encoder, _probe_encoder)
DECODER = Exercise("transformer-decoder", BUILT + DECODES, Decoder, _probe_decoder)
