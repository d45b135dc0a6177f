"""Describe one object without looking inside its parts, and put back the contents that it had earlier."""

import dataclasses
import hashlib
import inspect
import io
import json
import logging
import pickle
import random
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, partial
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, UntypedStorage, nn

from labkit.context import Context
from labkit.data.batching import Batches
from labkit.data.subwords import Pieces
from labkit.training.history import History, Validation
from labkit.training.storage.source import Untrackable, is_library, is_students, source_of, version_of

# Python writes these methods for a dataclass or a named tuple, from its fields, so they have no source.
GENERATED = {f"__{name}__" for name in "init new eq lt le gt ge hash setattr delattr".split()}  # noqa: SIM905
IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


class Description(NamedTuple):
    """What an object consists of. Both tuples hold numbers, text, tuples and other objects."""

    fixed: tuple  # if this changes, the change can be noticed but not restored
    contents: tuple = ()  # `refill` can put back this and the data
    data: bytes | bytearray = b""


def describe(value: Any) -> Description:
    kind = type(value)
    match value:
        case FunctionType() | type() | ModuleType():
            return _describe_code(value)
        case UntypedStorage():
            return Description((kind,), (str(value.device),), bytes_of(value))
        case Tensor():
            hooks = _hooks(value._backward_hooks, value._post_accumulate_grad_hooks)
            layout = value.storage_offset(), tuple(value.shape), value.stride()
            gradient = (value.requires_grad, value.grad) if value.is_leaf else (False, None)
            flags = ("conjugate",) * value.is_conj() + ("negative",) * value.is_neg()
            contents = value.untyped_storage(), value.dtype, layout, *gradient
            return Description(_kind(value) + hooks + flags, contents)
        case dict():
            attributes = tuple(getattr(value, "__dict__", {}).items())  # a `state_dict` has one
            items = tuple(value), tuple(value.values())
            return Description(_kind(value, attributes=False), (*items, attributes))
        case list() | deque():
            return Description(_kind(value), tuple(value))
        case set():
            return Description(_kind(value), tuple(sorted(value, key=repr)))
        case CellType():
            with suppress(ValueError):  # the variable has no value yet
                return Description((kind, "cell"), (value.cell_contents,))
            return Description((kind, "cell"))
        case np.ndarray() if kind is np.ndarray and not value.dtype.hasobject:
            return Description((kind, str(value.dtype), value.shape), data=value.tobytes())
        case torch.Generator():
            return Description((kind, value.device), tuple(value.get_state().tolist()))
        case random.Random():
            return Description(_kind(value), value.getstate())
        case np.random.RandomState() | np.random.Generator():
            state = value.bit_generator.state if kind is np.random.Generator else value.get_state(False)  # type: ignore[union-attr]
            return Description((kind, "generator"), (json.dumps(state, default=np.ndarray.tolist),))
    if (parts := _fixed_parts(value)) is not None:
        return Description((kind, parts))
    fixed: tuple = (kind,)
    if isinstance(value, nn.Module):
        fixed += (tuple(_hooks(hooks) for name, hooks in vars(value).items() if is_hook_table(name, hooks)),)
    if isinstance(value, Batches):
        fixed += (repr(value.lengths), *map(_hash_column, zip(*value.examples, strict=True)))
    return Description(fixed, _variables(value))


def refill(value: Any, contents: tuple, data: bytes | bytearray) -> None:
    """Give an object the contents and data of an earlier description of it."""
    match value:
        case UntypedStorage():
            if value.nbytes() != len(data):
                value.resize_(len(data))
            value.copy_(as_tensor(data).untyped_storage())
        case Tensor():
            storage, dtype, layout, requires_grad, gradient = contents
            value.data = torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *layout)
            if gradient is not None and not gradient.numel():
                # It is refilled later, but its shape must fit now.
                gradient.data = torch.empty_like(value)
            if value.is_leaf:
                value.requires_grad, value.grad = requires_grad, gradient
        case dict():
            keys, items, attributes = contents
            value.clear()
            for key, item in zip(keys, items, strict=True):
                value[key] = item
            if getattr(value, "__dict__", value) is not value:  # some dictionaries are their own `__dict__`
                vars(value).clear()
                vars(value).update(attributes)
        case list() | deque() | set():
            value.clear()
            (value.update if isinstance(value, set) else value.extend)(contents)
        case CellType() if contents:
            value.cell_contents = contents[0]
        case CellType():
            del value.cell_contents
        case np.ndarray() if data:
            value[...] = np.frombuffer(data, value.dtype).reshape(value.shape)
        case torch.Generator():
            value.set_state(torch.tensor(contents, dtype=torch.uint8))
        case random.Random():
            value.setstate(contents)
        case np.random.RandomState():
            value.set_state(json.loads(contents[0]))
        case np.random.Generator():
            value.bit_generator.state = json.loads(contents[0])
        case _ if contents:
            _set_variables(value, dict(contents[1:]))


def bytes_of(storage: UntypedStorage) -> bytearray:
    data = bytearray(storage.nbytes())
    as_tensor(data).untyped_storage().copy_(storage)
    return data


def as_tensor(data: bytes | bytearray) -> Tensor:
    """Return a tensor of bytes, which shares the memory of a bytearray."""
    data = data if isinstance(data, bytearray) else bytearray(data)
    return torch.frombuffer(data, dtype=torch.uint8) if data else torch.empty(0, dtype=torch.uint8)


def is_hook_table(name: str, value: Any) -> bool:
    return name.startswith("_") and "_hooks" in name and isinstance(value, dict)


def _hooks(*tables: dict | None) -> tuple:
    """Return the hooks without their keys, which count every hook that the process has registered."""
    return tuple(tuple(table.values()) for table in tables if table)


def _kind(container: Any, attributes: bool = True) -> tuple:
    """Return a container's class, and anything that it holds besides its items."""
    names = ("__dict__",) * attributes + ("default_factory", "maxlen")
    return type(container), *filter(None, (getattr(container, name, None) for name in names))


def _hash_column(column: tuple[Tensor, ...]) -> str:
    """Hash one field of all examples at once, which is much faster than describing each tensor."""
    joined = torch.cat([field if field.ndim == 1 else field.flatten() for field in column])
    digest = hashlib.sha256(bytes_of(joined.untyped_storage())).hexdigest()
    return f"{joined.dtype} {column[0].shape} {digest}"


def _fixed_parts(value: Any) -> tuple | None:
    """Return the parts of an object that cannot be refilled, or None for an ordinary instance of a class."""
    match value:
        case tuple():
            return *value, *_kind(value)[1:]
        case frozenset():
            return tuple(sorted(value, key=repr))
        case partial():
            return value.func, value.args, value.keywords
        case MethodType():
            return value.__func__, value.__self__
        case BuiltinFunctionType():  # without a module, it is a method, such as `log.append`
            return value.__qualname__, value.__module__ or value.__self__
        case property():
            return value.fget, value.fset
        case cached_property():
            return (value.func,)
        case weakref.ref():
            return (value(),)
        case logging.Logger() | ContextVar():
            return (value.name,)
        case Context():  # `lab`
            return value.budget, value.seed
        case Pieces():  # without its cache of words
            return value.encoding, value.words
    kind = type(value)
    new = kind.__new__
    in_python = new is object.__new__ or isinstance(new, FunctionType) or kind is SimpleNamespace
    has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
    is_all_in_dict = hasattr(value, "__dict__") and not has_slots and not isinstance(value, int | float | str)
    if in_python and is_all_in_dict:
        return None
    return (value.__wrapped__,) if hasattr(value, "__wrapped__") else _pickled(value)


def _pickled(value: Any) -> tuple:
    """Return a hash of an object that only pickle can open, and the code and tensors inside it."""
    inside = []

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if isinstance(part, type | FunctionType | Tensor | nn.Module):
                inside.append(part)
                return len(inside)
            return None

    file = io.BytesIO()
    pickler = Pickler(file)
    pickler.fast = True  # equal strings give equal bytes, whether or not they are one object
    try:
        pickler.dump(value)
    except Exception:
        raise Untrackable(f"a {type(value).__name__}") from None
    return hashlib.sha256(file.getvalue()).hexdigest(), *inside


def _describe_code(code: Any) -> Description:
    module = module_of(code)
    if isinstance(code, type) and code.__flags__ & IMMUTABLE_TYPE:  # it is compiled, and cannot be patched
        return Description((code.__qualname__,))
    if isinstance(code, FunctionType) and is_library(module):
        is_wrapper = "<locals>" in code.__qualname__ or not is_library(str(code.__module__))
        closure = code.__closure__ if is_wrapper else None
        return Description((module, version_of(module), code.__qualname__, closure))
    if isinstance(code, FunctionType):
        values = code.__defaults__, code.__kwdefaults__, code.__closure__, vars(code)
        return Description((source_of(code).text, *values, *_module_members(code)), _variables(code))
    fixed: tuple = (code.__name__, code.__bases__, type(code)) if isinstance(code, type) else (module,)
    if is_library(module) or (isinstance(code, ModuleType) and not is_students(module)):
        return Description((*fixed, module, version_of(module), *filter(_is_patch, _variables(code)[1:])))
    if dataclasses.is_dataclass(code):
        fixed += tuple((each.name, each.default, each.default_factory) for each in dataclasses.fields(code))
    return Description(fixed, _variables(code))


def module_of(code: Any) -> str:
    """Return the name of the module in which a function, class or module was written."""
    if isinstance(code, FunctionType):
        return str(code.__globals__.get("__name__"))
    return str(code.__name__ if isinstance(code, ModuleType) else code.__module__)


def _is_patch(variable: tuple[str, Any]) -> bool:
    """Return whether a member of a library's module or class is code that the student put there."""

    def by_student(member: Any) -> bool:
        return is_students(module_of(member if type(member) is FunctionType else type(member)))

    member: Any = variable[1].fget if type(variable[1]) is property else variable[1]
    if type(member) in (FunctionType, staticmethod, classmethod):
        return by_student(inspect.unwrap(member, stop=by_student))
    return type(member) is partial or type(member).__module__ == "__main__"


def _module_members(function: FunctionType) -> Iterator[Any]:
    """Yield what a function imports, and what it takes from modules, as in `torch.nn.functional.relu`."""
    source = source_of(function)
    for first, *rest in source.attributes:
        value = function.__globals__.get(first) if first in source.globals else None
        for name in rest:
            is_shared = isinstance(value, ModuleType) and not is_students(value.__name__)
            value = getattr(value, name, None) if is_shared else None
        yield value
    for statement in source.imports if is_students(module_of(function)) else ():
        imported: dict[str, Any] = {}
        with suppress(ImportError):
            exec(statement, function.__globals__, imported)
        yield from imported.values()


def _variables(owner: Any) -> tuple:
    """Return a label and the (name, value) pairs of an owner's attributes. A function's are the globals it uses."""
    if isinstance(owner, FunctionType):
        used = source_of(owner).globals
        return "globals", *((name, owner.__globals__[name]) for name in used if name in owner.__globals__)
    found = [(name, value) for name, value in sorted(vars(owner).items()) if _counts(owner, name, value)]
    # torch wraps an optimizer's `step` in its class when the first instance is made.
    return "attributes", *((name, value.__wrapped__ if _is_hooked(value) else value) for name, value in found)


def _is_hooked(value: Any) -> bool:
    return type(value) is FunctionType and hasattr(value, "hooked") and hasattr(value, "__wrapped__")


def _counts(owner: Any, name: str, value: Any) -> bool:
    """Return whether an attribute can affect training, and is not described in some other way."""
    has_fields = isinstance(owner, type) and (dataclasses.is_dataclass(owner) or hasattr(owner, "_fields"))
    match owner:
        case type() if name in GENERATED and has_fields:
            code = getattr(getattr(owner, name), "__code__", None)
            return code is not None and code.co_filename != "<string>"
        case type() | ModuleType() if name.startswith("__") and name.endswith("__"):
            is_method = callable(value) or type(value) is classmethod
            is_generated = name == "__repr__" and has_fields
            return is_method and not is_generated and not name.startswith("__annotate")
        case type():
            return name != "_abc_impl"
        case nn.Module():
            return not is_hook_table(name, value)
        case Batches():
            return name not in ("examples", "lengths")
        case History() | Validation():
            return name not in ("seconds", "remark")
    return True


def _set_variables(owner: Any, wanted: dict[str, Any]) -> None:
    current = dict(_variables(owner)[1:])
    namespace: Any = owner.__globals__ if isinstance(owner, FunctionType) else vars(owner)
    is_class = isinstance(owner, type)
    for name in current.keys() - wanted.keys():
        (partial(delattr, owner) if is_class else namespace.pop)(name)
    for name, value in wanted.items():
        if name not in current or current[name] is not value:
            (partial(setattr, owner) if is_class else namespace.__setitem__)(name, value)
