"""`labkit.save` and `labkit.load`. A file says how a model was built and changed, and holds its weights."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from labkit import checks, context, settings
from labkit.settings import LabkitError
from labkit.support import model_caveats
from labkit.training import Assistant, Tagger, Translator
from labkit.training.storage import archive, edits
from labkit.training.storage.descriptions import Codec

FILE = "model.safetensors"
DESCRIBED = "#"  # begins the name of a tensor that the description refers to


def save(model: Any, folder: str | Path) -> Path:
    """Save `model`, which is a Translator, a Tagger, an Assistant or any `nn.Module`, in `folder`. Return its path.

    The file holds weights, vocabularies and attributes, but no code. A model that could not be loaded as it is now,
    because it has a hook for example, is refused with a `LabkitError` that says why.

    >>> labkit.save(nn.Linear(4, 2), "my-model").name
    'model.safetensors'
    """
    path = Path(folder, FILE)
    if not isinstance(model, nn.Module) and type(model) not in (Translator, Tagger, Assistant):
        raise LabkitError(
            f"labkit saves a Translator, a Tagger, an Assistant or an nn.Module, not a {type(model).__name__}."
        )
    network = _network(model)
    codec = Codec(path, _references())
    try:
        with torch.random.fork_rng(devices=[]):  # building a model draws random numbers
            facts = {"model": codec.describe(model), "edits": []}
            copy = _network(codec.build(facts["model"]))
            for name, table, key, value in edits.between(network, copy):
                description = codec.describe(value)
                edits.apply(copy, name, table, key, codec.build(description))
                facts["edits"].append((name, table, key, description))
    except LabkitError:
        raise
    except Exception as error:
        raise LabkitError(f"The model cannot be saved, because building it again fails: {error}") from error
    facts["vocabularies"] = codec.vocabulary_facts
    facts["caveats"] = context.current().result_caveats(network)
    tensors = {f"{DESCRIBED}{number}": tensor for number, tensor in codec.tensors.items()}
    for name, weight in network.state_dict(keep_vars=True).items():
        if not torch.is_tensor(weight):
            raise LabkitError(
                f"The model's state_dict has {name}, which is not a tensor and cannot be saved."
            )
        if id(weight) not in codec.numbers:
            tensors[name] = weight
    archive.write(path, "model", facts, tensors)
    return path


def load(folder: str | Path, /, **yours: Any) -> Any:
    """Return the model that `save` put in `folder`, in eval mode. Pass your own classes and functions by name.

    >>> class Doubled(nn.Linear):
    ...     def forward(self, x):
    ...         return 2 * super().forward(x)
    >>> path = labkit.save(Doubled(4, 2), "my-model")
    >>> labkit.load("my-model", Doubled=Doubled)
    Doubled(in_features=4, out_features=2, bias=True)
    """
    path = Path(folder) if Path(folder).is_file() else Path(folder, FILE)
    if not path.is_file():
        raise LabkitError(f"There is no saved model in {folder}: it has no {FILE}.")
    facts, weights = archive.read(path, "model")
    described = {int(name[1:]): weights.pop(name) for name in list(weights) if name.startswith(DESCRIBED)}
    codec = Codec(path, _references(), yours, facts["vocabularies"], described)
    model = codec.build(facts["model"])
    network = _network(model)
    try:
        for name, table, key, description in facts.get("edits", ()):
            edits.apply(network, name, table, key, codec.build(description))
        in_place = set(map(id, described.values()))
        current = network.state_dict(keep_vars=True)
        already_loaded = {name: each for name, each in current.items() if id(each) in in_place}
        network.load_state_dict(already_loaded | weights)
    except (AttributeError, RuntimeError) as error:
        raise LabkitError(f"The weights in {path} do not fit the classes given. {error}") from None
    for name, module in network.named_modules():  # in place of edits, format 1 has each plain attribute
        for key, value in facts.get("settings", {}).get(name, {}).items():
            if isinstance(getattr(module, key, None), int | float | str | None):
                vars(module)[key] = value
    network.to(settings.device()).eval()
    model_caveats.attach(network, facts.get("caveats", ()))
    return model


def _references() -> dict[str, Any]:
    return {exercise.name: exercise.reference for exercise in checks.exercises()}


def _network(model: Any) -> nn.Module:
    return model if isinstance(model, nn.Module) else model.model
