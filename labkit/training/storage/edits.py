"""Find what has been changed in a model since it was built, by comparing it with a newly built copy."""

from collections.abc import Iterator
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from torch import nn

from labkit.settings import LabkitError
from labkit.training.storage.descriptions import is_from_transformers, is_hub_part
from labkit.training.storage.objects import Description, describe, is_hook_table
from labkit.training.storage.source import Untrackable
from labkit.training.storage.state import fingerprint

TABLES = ("_modules", "_parameters", "_buffers")
DERIVED = ("training", "made", "_flat_weights", "_flat_weight_refs")  # attributes that loading sets anyway
# A module's name, one of TABLES or "" for an attribute, a key, and its value.
Edit = tuple[str, str, str, Any]


def apply(network: nn.Module, name: str, table: str, key: str, value: Any) -> None:
    members = vars(network.get_submodule(name))
    (members[table] if table else members)[key] = value


def between(network: nn.Module, copy: nn.Module) -> Iterator[Edit]:
    """Yield the edits that make `copy` equal to `network`, except for its weights. Apply each before the next."""
    describers = [partial(_describe_within, _member_names(each)) for each in (network, copy)]

    def differ(*values: Any) -> bool:
        try:
            return values[0] is not values[1] and len(set(map(fingerprint, values, describers))) > 1
        except Untrackable:
            return True

    for name, module in network.named_modules(remove_duplicate=False):
        built = copy.get_submodule(name)
        where = f"The model's {name}" if name else "The model"
        if type(module) is not type(built):
            raise LabkitError(f"{where} is a {type(module).__name__}, which labkit cannot build again.")
        if _hooks(module) != _hooks(built):
            raise LabkitError(f"{where} has a hook, which cannot be saved. Remove the hook, and save again.")
        if lost := _attributes(built).keys() - vars(module).keys():
            raise LabkitError(f"{where} has had its attribute {min(lost)} deleted, so it cannot be saved.")
        for key, value in _attributes(module).items():
            if key not in vars(built) or differ(value, vars(built)[key]):
                yield name, "", key, value
        for table in TABLES:
            members, built_members = vars(module)[table], vars(built)[table]
            if list(members)[: len(built_members)] != list(built_members):  # one was removed or moved
                yield name, "", table, members
                continue
            for key, member in members.items():
                other = built_members.get(key)
                is_unsaved = member is not None and key in module._non_persistent_buffers_set
                is_replaced = key not in built_members or _form(member) != _form(other)
                if is_replaced or (is_unsaved and not member.cpu().equal(other.cpu())):
                    yield name, table, key, member
    if dict(network.named_parameters()).keys() != dict(copy.named_parameters()).keys():
        raise LabkitError(
            "The model's weights were tied or untied after it was built. Do that in its __init__."
        )


def _form(member: Any) -> tuple:
    """Return what must already be right in a layer or tensor before the saved weights are loaded into it."""
    if member is None or isinstance(member, nn.Module):
        return (type(member),)
    return member.shape, member.dtype, member.requires_grad


def _attributes(module: nn.Module) -> dict[str, Any]:
    found = {key: value for key, value in vars(module).items() if key not in TABLES + DERIVED}
    if is_from_transformers(module):
        # Its configuration is saved whole, and the rest is bookkeeping.
        return {key: value for key, value in found.items() if key[0] != "_" and not key.endswith("config")}
    return {key: value for key, value in found.items() if not is_hook_table(key, value)}


def _hooks(module: nn.Module) -> list[Any]:
    """Return the code of the hooks on a module and its parameters. Those of transformers only record outputs."""
    tables = [value for key, value in vars(module).items() if is_hook_table(key, value)]
    for weight in module.parameters(recurse=False):
        tables += [weight._backward_hooks or {}, weight._post_accumulate_grad_hooks or {}]
    hooks = [hook for table in tables for hook in table.values()]
    own = [hook for hook in hooks if not getattr(hook, "__module__", "").startswith("transformers.")]
    return [getattr(hook, "__code__", type(hook)) for hook in own]


def _member_names(network: nn.Module) -> dict[int, tuple[str, Any]]:
    members = [*network.named_modules(), *network.named_parameters(), *network.named_buffers()]
    return {id(member): (name, member) for name, member in members}  # keeping a member keeps its id unique


def _describe_within(members: dict[int, tuple[str, Any]], value: Any) -> Description:
    """Describe a network's own layers and weights by their names, and code by its identity."""
    if id(value) in members:
        return Description((members[id(value)][0],))
    if isinstance(value, FunctionType):
        return Description((id(value.__code__), value.__defaults__, value.__closure__))
    if isinstance(value, type | ModuleType):
        return Description((id(value),))
    return Description(("from transformers",)) if is_hub_part(value) else describe(value)
