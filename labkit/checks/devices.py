"""Track which device each tensor would be on if the inputs were on a GPU, without needing a GPU."""

from collections.abc import Iterable, Sequence
from enum import Enum
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from labkit import settings
from labkit.checks import weights
from labkit.checks.arguments import tensors_in

CONVERTERS = {"tensor", "as_tensor", "asarray"}
FACTORIES = CONVERTERS | {
    *("ones", "zeros", "empty", "full", "eye", "arange", "range", "linspace", "logspace"),
    *("rand", "randn", "randint", "randperm", "tril_indices", "triu_indices"),
}
# These accept tensors from the CPU beside the one that decides where the result is.
TOLERANT = {
    *("__getitem__", "__setitem__", "index_put", "index_put_", "copy_", "split", "tensor_split"),
    *("to", "type_as", "expand_as", "view_as", "reshape_as", "is_same_size"),
    *("lstm", "gru", "rnn_tanh", "rnn_relu"),
}
PACKING = {"_pack_padded_sequence", "_pad_packed_sequence"}  # they return the data, then CPU lengths
NOT_THE_ANSWER = (str(Path(torch.__file__).parent), str(Path(__file__).parent), str(settings.PACKAGES[1]))


class Place(Enum):
    INPUTS = "with the inputs"
    LEFT = "left on the CPU"


class Devices:
    """The simulated device of each tensor. A tensor whose device is unknown never causes a warning."""

    def __init__(self) -> None:
        self.places = WeakIdKeyDictionary()
        self.has_inputs = False
        self._read: dict[int, tuple[torch.device, Place | None]] = {}  # by id, since all are equal here

    def begin(self, function: Any, args: Sequence[Any]) -> None:
        """Put a call's inputs on the GPU, except rows of integers, since lengths are often kept on the CPU."""
        inputs = [x for x in tensors_in(tuple(args)) if x.dim() > 1 or x.is_floating_point()]
        self.has_inputs = bool(inputs)
        self._put(inputs, Place.INPUTS)
        for owner in (function, getattr(function, "__self__", None), *args):
            if isinstance(owner, nn.Module):
                self.move(owner)

    def move(self, module: nn.Module) -> None:
        """Move a module as `module.to` would, which leaves behind any tensor that is a plain attribute."""
        for layer in weights.layers(module):
            self._put(tensors_in([*layer._parameters.values(), *layer._buffers.values()]), Place.INPUTS)

    def read(self, tensor: Tensor, attribute: Any) -> None:
        """Give an attribute such as `.T` or `.device` the device of the tensor that it was read from."""
        if isinstance(attribute, Tensor):
            self._put([attribute], self._place(tensor))
        elif isinstance(attribute, torch.device):
            self._read[id(attribute)] = attribute, self._place(tensor)

    def clashes(self, name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any, file: str) -> bool:
        """Record the device of an operation's result, and return whether its operands' devices would differ."""
        given = list(tensors_in([*args, *kwargs.values()]))
        if any(map(nn.parameter.is_lazy, given)):  # a lazy layer is creating its weights
            return False
        made = list(tensors_in(result))
        first = self._place(given[0]) if given else None
        device = kwargs.get("device")
        if name in ("to", "type_as"):
            device = next((x for x in (*args[1:], device) if isinstance(x, str | torch.device)), None)
            first = self._place(given[-1])

        if name == "cpu" or isinstance(device, str) or (name == "type" and isinstance(args[-1], str)):
            self._put(made, None)
        elif name == "cuda" or device is not None:
            self._put(made, self._read.get(id(device), (device, Place.INPUTS))[1])
        elif name in FACTORIES and not (name in CONVERTERS and args and isinstance(args[0], Tensor)):
            self._put(made, None if file.startswith(NOT_THE_ANSWER) else Place.LEFT)
        elif name in PACKING:
            self._put(made[:1], first)
        elif name in TOLERANT and not (name == "__getitem__" and first is Place.LEFT):
            self._put(made, first)
        else:
            places = {self._place(x) for x in given if x.dim() or len(given) == 1}
            places = places or {self._place(x) for x in given} - {Place.LEFT}  # a scalar may stay on the CPU
            self._put(made, next((place for place in Place if place in places), None))
            return self.has_inputs and places >= set(Place)
        return False

    def is_left(self, tensor: Tensor) -> bool:
        """Return whether a tensor would have stayed on the CPU."""
        return self._place(tensor) is Place.LEFT

    def _place(self, tensor: Tensor) -> Place | None:
        if tensor in self.places:
            return self.places[tensor]
        from_numpy = type(tensor) is Tensor and tensor.layout == torch.strided and _borrows_memory(tensor)
        return Place.LEFT if from_numpy else None

    def _put(self, tensors: Iterable[Tensor], place: Place | None) -> None:
        for tensor in tensors:
            self.places[tensor] = place


def _borrows_memory(tensor: Tensor) -> bool:
    """Detect a result of `torch.from_numpy`, which cannot be observed, by its non-resizable storage."""
    try:
        return not tensor.untyped_storage().resizable()
    except NotImplementedError:  # inside torch.vmap
        return False
