"""Remember the caveats that a model was trained under, without changing the model.

They are recorded against its parameters, so they also cover its layers and any model that is built from those.
"""

from collections.abc import Iterable
from typing import Any

from torch import nn, optim
from torch.utils.weak import WeakIdKeyDictionary

from labkit.support.caveats import CUT_SHORT

_recorded = WeakIdKeyDictionary()


def attach(thing: Any, caveats: Iterable[str]) -> None:
    """Add caveats to the parameters that a model or an optimizer trains, or to another object, such as a history.

    They replace "cut short", because a model that is trained again no longer ends where it was stopped.
    """
    caveats = list(caveats)
    keys = [thing]
    if isinstance(thing, nn.Module):
        keys = [each for each in thing.parameters() if each.requires_grad]
    elif isinstance(thing, optim.Optimizer):
        keys = [each for group in thing.param_groups for each in group["params"]]
    for key in keys:
        earlier = [caveat for caveat in _recorded.pop(key, ()) if caveat != CUT_SHORT]
        if earlier or caveats:
            _recorded[key] = list(dict.fromkeys(earlier + caveats))


def of(thing: Any) -> list[str]:
    """Return the caveats that were attached to an object or, for a model, to its parameters or layers' classes."""
    keys = [*thing.parameters(), *map(type, thing.modules())] if isinstance(thing, nn.Module) else [thing]
    return list(dict.fromkeys(caveat for key in keys if key in _recorded for caveat in _recorded[key]))


def any_recorded() -> bool:
    return bool(_recorded)
