"""The exercise `transformer-body`: the backbone that the encoder and the decoder share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from labkit.checks import Exercise, Failure, Trial, difference, probes
from labkit_exercises.shared.batches import reaches
from labkit_exercises.shared.feedback import wrong_return
from labkit_exercises.shared.layer_spies import WIDTH, Call, EncoderLayerSpy, Spy, check_final_norm
from labkit_exercises.shared.masks import padding_mask


class Body(nn.Module):
    def __init__(
        self, inputs: nn.Module, block: Callable[[], nn.Module], layers: int, norm: nn.Module
    ) -> None:
        super().__init__()
        self.inputs = inputs
        self.blocks = nn.ModuleList(block() for _ in range(layers))
        self.norm = norm

    def forward(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, list[Tensor]]:
        x = self.inputs(ids)
        maps = []
        for block in self.blocks:
            x, weights = block(x, mask)
            maps.append(weights)
        return self.norm(x), maps


def _check_depth(trial: Trial, layers: int, ids: Tensor, mask: Tensor) -> None:
    blocks: list[Call] = []
    norms: list[Call] = []
    inputs = nn.Embedding(23, WIDTH)
    module = trial.build(inputs, lambda: EncoderLayerSpy(blocks), layers, Spy(norms))
    result = trial.call(module, ids, mask)
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise wrong_return(result, "states and weights")
    (states,) = probes.tensors(result[0], "the states")
    stream = [inputs(ids), *(call.results[0] for call in blocks)]
    maps = [call.results[1] for call in blocks]
    if len(blocks) != layers:
        raise Failure("argument_ignored", f"With layers={layers}, {len(blocks)} blocks ran.")
    if len({call.module for call in blocks}) < layers:
        raise Failure("layer_shared", "One block runs again and again. How often do you call `block()`?")
    if not {call.module for call in blocks} <= set(module.modules()):
        raise Failure(
            "unregistered_layers", "The optimizer will not find your blocks. Are they in a plain list?"
        )
    if difference(stream[:-1], [call.arguments[0] for call in blocks]):
        raise Failure(
            "layers_not_chained", "A block does not read what the one before it returned, unchanged."
        )
    if any(difference(mask, call.arguments[1]) for call in blocks):
        raise Failure("mask_not_passed", "A block is not given the mask unchanged.")
    check_final_norm(trial, states, stream[-1], norms)
    if difference(maps, result[1]):
        raise Failure("wrong_maps", "Your second result is not a list of each block's weights, in order.")
    if difference(maps, trial.call(module, ids, mask)[1]):
        raise Failure("wrong_maps", "Your list of weights grows with each call. Where do you create it?")
    if not reaches(trial, states, inputs.weight):
        raise Failure("no_gradient", f"No gradient flows back to the inputs. {probes.DETACHED}")


def _probe(trial: Trial) -> None:
    ids = torch.randint(4, 23, (3, 5), generator=trial.generator)
    for layers in (3, 1, 0):
        _check_depth(trial, layers, ids, padding_mask([5, 2, 4]))


SIGNATURE = "class (inputs, block, layers, norm) with forward(ids, mask) -> states, a list of weights"
BODY = Exercise("transformer-body", SIGNATURE, Body, _probe)
