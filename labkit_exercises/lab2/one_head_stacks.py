"""The exercises `one-head-encoder` and `one-head-decoder`. The layers that they are given record their calls."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from torch import Tensor, nn

from labkit.checks import Exercise, Trial, close, difference, probes
from labkit.models import sinusoids
from labkit_exercises.shared.batches import require_repeatable, shaped
from labkit_exercises.shared.feedback import Feedback, first, wrong_return

S, H = 7, 6
FEEDBACK = Feedback(
    off_spec=["no_final_norm"],
    wrong_depth="With n_layers = {depth}, {calls} layer(s) ran.",
    layers_shared="One layer runs several times. Each layer needs its own weights, so build each one separately.",
    no_positions="The first layer gets x with no positional encoding, so it cannot tell the order of the tokens.",
    wrong_positions="The first layer should get x plus the positional encoding, with row t added at position t.",
    positions_repeated="The positional encoding is added before every layer, but it should be added only once.",
    layers_not_chained="A layer's result is not what the next layer, or the final norm, receives.",
    wrong_memory="Every layer should get the encoder's memory, unchanged.",
    unregistered_layers="Your layers are in a plain list, where no optimizer will find them. See nn.ModuleList.",
    no_final_norm="You return the last layer's result as it is, with no final layer norm.",
    wrong_final_norm="Your last step is not a layer norm over the H features of each position.",
    wrong_weights="Result {number} should list one kind of attention weights for every layer, in order.",
)


class _Stack(nn.Module):
    def __init__(self, hidden_size: int, n_layers: int, layer: Callable, positions: Callable) -> None:
        super().__init__()
        self.layers = nn.ModuleList([layer(hidden_size) for _ in range(n_layers)])
        self.positions = positions
        self.norm = nn.LayerNorm(hidden_size)

    def run(self, x: Tensor, *memory: Tensor) -> tuple[Any, ...]:
        x = x + self.positions(*x.shape[1:]).to(x)
        by_layer = []
        for layer in self.layers:
            x, *weights = layer(x, *memory)
            by_layer.append(weights)
        return self.norm(x), *map(list, zip(*by_layer, strict=True))


class OneHeadEncoder(_Stack):
    def forward(self, x: Tensor) -> tuple[Any, ...]:
        return self.run(x)


class OneHeadDecoder(_Stack):
    def forward(self, x: Tensor, memory: Tensor) -> tuple[Any, ...]:
        return self.run(x, memory)


class Call(NamedTuple):
    layer: nn.Module
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


def _positions(length: int, hidden_size: int) -> Tensor:
    return sinusoids(length, hidden_size, base=7)


def _recording_layer(calls: list[Call], decodes: bool) -> type[nn.Module]:
    class Layer(nn.Module):
        def __init__(self, hidden_size: int) -> None:
            super().__init__()
            self.mix = nn.Linear(hidden_size, hidden_size)

        def forward(self, x: Tensor, memory: Tensor | None = None) -> tuple[Tensor, ...]:
            if (memory is not None) != decodes:
                raise TypeError(f"A layer of this stack takes {'x and memory' if decodes else 'only x'}.")
            inputs = (x,) if memory is None else (x, memory)
            weights = [(keys @ x.mT / H).softmax(1) for keys in inputs]
            outputs = x + self.mix(weights[-1].mT @ inputs[-1]), *weights
            calls.append(Call(self, tuple(each.clone() for each in inputs), outputs))
            return tuple(each.clone() for each in outputs)

    return Layer


def _probe(trial: Trial, decodes: bool = False) -> None:
    for depth, batch, length in ((3, 2, 5), (1, 1, 1), (2, 2, 40)):
        x = trial.randn(batch, length, H)
        _check_stack(trial, depth, x, [trial.randn(batch, S, H)] if decodes else [])


def _check_stack(trial: Trial, depth: int, x: Tensor, memory: list[Tensor]) -> None:
    calls: list[Call] = []
    module = trial.build(H, depth, _recording_layer(calls, bool(memory)), _positions)

    def run(x: Tensor) -> tuple[Any, ...]:
        calls.clear()
        result = trial.call(module, x, *memory)
        if not isinstance(result, tuple | list) or len(result) != 2 + len(memory):
            raise wrong_return(result, trial.signature.split("-> ")[1])
        return *shaped(result[0], [x, *memory], features=x.shape), *result[1:]

    require_repeatable(trial, lambda x: run(x)[:1], [x])
    output, *weights = run(x)
    if len(calls) != depth:
        raise FEEDBACK.failure("wrong_depth", depth=depth, calls=len(calls))
    layers = {call.layer for call in calls}
    if not layers <= set(module.modules()):
        FEEDBACK.report(trial, "unregistered_layers")
    encoding = _positions(x.size(1), H)
    links = [(earlier.outputs[0], later.inputs[0]) for earlier, later in pairwise(calls)]
    last = calls[-1].outputs[0]
    (gradient,) = probes.gradients(trial, output, [last])
    key = first(
        layers_shared=len(layers) < depth,
        no_positions=not difference(x, calls[0].inputs[0]),
        wrong_positions=difference(x + encoding, calls[0].inputs[0]),
        positions_repeated=any(not difference(sent + encoding, received) for sent, received in links),
        layers_not_chained=gradient is None or any(difference(*link) for link in links),
        wrong_memory=any(difference(memory, call.inputs[1:]) for call in calls),
    )
    if key or gradient is None:
        raise FEEDBACK.failure(key)
    if close(output, last):
        FEEDBACK.report(trial, "no_final_norm")
    elif not close(gradient.sum(-1), 0.0, 1e-3) and not trial.watch.saw("rms_norm"):
        FEEDBACK.report(trial, "wrong_final_norm")
    for index, returned in enumerate(weights, 1):
        if difference([call.outputs[index] for call in calls], returned):
            FEEDBACK.report(trial, "wrong_weights", number=index + 1)
    probes.check_gradients(trial, module, run, {"x": x})


BUILT = "class (hidden_size, n_layers, layer, positions) with forward"
ENCODES = "(x (B,S,H)) -> memory, a list of weights"
DECODES = "(x (B,T,H), memory) -> features, a list of self weights, a list of cross weights"
ENCODER = Exercise("one-head-encoder", BUILT + ENCODES, OneHeadEncoder, _probe)
DECODER = Exercise("one-head-decoder", BUILT + DECODES, OneHeadDecoder, partial(_probe, decodes=True))
