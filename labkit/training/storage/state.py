"""Walk over everything that some objects refer to, in order to hash it, record its changes, or undo them."""

import hashlib
import json
import random
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator
from types import BuiltinFunctionType, FunctionType, ModuleType, NoneType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, UntypedStorage, nn

from labkit.training.storage.objects import Description, describe, module_of, refill
from labkit.training.storage.source import Untrackable, is_students, source_of

PLAIN = {NoneType, bool, int, float, str}
# These generators differ in every process unless they are seeded, so they count only if training draws from them.
UNSEEDED = (random.random.__self__, np.random.mtrand._rand)  # type: ignore[attr-defined]
CONTAINERS = (dict, list, set, OrderedDict, Counter, Tensor, nn.Parameter, UntypedStorage)
# Code that uses one of these names may read a file, the environment or the clock, which no key can cover.
INPUT_BUILT_INS = {"input", "eval", "exec", "globals", "__import__", "datetime"}
INPUT_FUNCTIONS = {
    *("open", "read", "read_text", "read_bytes", "read_csv", "read_json", "load", "load_file", "loadtxt"),
    *("genfromtxt", "fromfile", "exists", "is_file", "listdir", "glob", "environ", "getenv", "import_module"),
    *("urandom", "time", "perf_counter", "time_ns", "process_time", "monotonic", "now"),
}


class Record(NamedTuple):
    """A `Description` as JSON, in which other objects are given by their numbers."""

    fixed: str
    contents: str
    data: bytes | bytearray


Changes = dict[int, Record]  # by the object's number


class Walker:
    """Numbers objects in the order in which it finds them, which is the same in every process."""

    def __init__(self, objects: Iterable[Any], describe: Callable[[Any], Description] = describe) -> None:
        self.objects = list(objects)
        self.numbers = {id(value): number for number, value in enumerate(self.objects)}
        self.describe = describe

    def records(self) -> Iterator[Record]:
        for value in self.objects:  # the list grows as objects are found
            fixed, contents, data = self.describe(value)
            yield Record(json.dumps(self._encode(fixed)), json.dumps(self._encode(contents)), data)

    def _encode(self, value: Any) -> Any:
        kind = type(value)
        if kind in PLAIN:
            return value
        if kind is tuple:
            return value if PLAIN.issuperset(map(type, value)) else [self._encode(item) for item in value]
        if kind is torch.Size:
            return {"size": list(value)}
        if kind in (torch.dtype, torch.device):
            return {kind.__name__: str(value).removeprefix("torch.")}
        if issubclass(kind, np.floating | np.integer | np.bool_):
            return {"numpy": [value.dtype.name, value.item()]}
        if self.numbers.setdefault(id(value), len(self.objects)) == len(self.objects):
            self.objects.append(value)
        return {"object": self.numbers[id(value)]}


def _decode(encoded: Any, objects: list[Any]) -> Any:
    match encoded:
        case list():
            return tuple(_decode(item, objects) for item in encoded)
        case {"object": number}:
            return objects[number]
        case {"size": sizes}:
            return torch.Size(sizes)
        case {"dtype": name}:
            return getattr(torch, name)
        case {"device": name}:
            return torch.device(name)
        case {"numpy": [dtype, number]}:
            return np.dtype(dtype).type(number)
    return encoded


def digest(records: Iterable[Record]) -> str:
    total = hashlib.sha256()
    for fixed, contents, data in records:
        total.update(f"{fixed} {contents} {len(data)}".encode())
        total.update(data)
    return total.hexdigest()[:32]


def fingerprint(root: Any, describe: Callable[[Any], Description] = describe) -> str:
    """Hash everything that `root` refers to."""
    return digest(Walker([(root,)], describe).records())


def _inputs_of(function: FunctionType) -> set[str]:
    source = source_of(function)
    used = {*source.globals, *(name for path in source.attributes for name in path[1:])}
    values = (function.__globals__.get(name) for name in source.globals)
    used |= {value.__name__ for value in values if isinstance(value, BuiltinFunctionType)}
    return INPUT_BUILT_INS.intersection(source.globals) | (INPUT_FUNCTIONS & used)


class State:
    """A copy of everything that `roots` refer to. Its `key` is a hash of their source code and values."""

    def __init__(self, *roots: Any) -> None:
        self.libraries: dict[int, Description] = {}
        walker = Walker([*UNSEEDED, *CONTAINERS, roots], self._describe)
        self.start = list(walker.records())
        self.objects = walker.objects

    def _describe(self, value: Any) -> Description:
        """Search a library's class or module for patches only once, because that is slow."""
        description = self.libraries.get(id(value)) or describe(value)
        if isinstance(value, type | ModuleType) and not description.contents:
            self.libraries[id(value)] = description
        return description

    @property
    def key(self) -> str:
        return digest(self.start[len(UNSEEDED) :])

    def require_no_input(self) -> None:
        """Raise `Untrackable` if the student's code may read from outside the program, except to build an object."""
        for each in self.objects:
            if not isinstance(each, FunctionType) or each.__name__ == "__init__":
                continue
            if is_students(module_of(each)) and (found := _inputs_of(each)):
                raise Untrackable(f"what {each.__name__} gets from `{min(found)}`")

    def changes(self) -> Iterator[tuple[int, Record]]:
        """Yield the objects that are new or have changed. Raise `Untrackable` if `restore` could not handle one."""
        walker = Walker(self.objects, self._describe)
        for number, record in enumerate(walker.records()):
            kind = type(walker.objects[number])
            if number < len(self.start):
                if record == self.start[number]:
                    continue
                restorable = record.fixed == self.start[number].fixed
            else:  # a new object can be created empty, if its class is all that is fixed about it
                kind_number = walker.numbers.get(id(kind), number)
                only_class = json.dumps([{"object": kind_number}])
                restorable = kind_number < len(self.start) and record.fixed == only_class
            if not restorable:
                raise Untrackable(f"a {kind.__name__}")
            yield number, record

    def digest_of_changes(self) -> str:
        """Hash the changes, together with the initial state of each unseeded generator that was used."""
        pairs = ((self.start[n], record) if n < len(UNSEEDED) else (record,) for n, record in self.changes())
        return digest(record for pair in pairs for record in pair)

    def restore(self, changes: Changes) -> None:
        """Return every object to its initial state, and then apply `changes`."""
        pairs = enumerate(zip(self.start, Walker(self.objects, self._describe).records(), strict=False))
        wanted = {number: start for number, (start, now) in pairs if now != start} | changes
        objects = self.objects + [self._create(changes[n]) for n in sorted(changes) if n >= len(self.start)]
        for number in sorted(wanted, key=lambda n: type(objects[n]) is not UntypedStorage):  # storage first
            _, contents, data = wanted[number]
            refill(objects[number], _decode(json.loads(contents), objects), data)

    def _create(self, record: Record) -> Any:
        (kind,) = _decode(json.loads(record.fixed), self.objects)
        if kind is UntypedStorage:
            return UntypedStorage(len(record.data), device=json.loads(record.contents)[0])
        if issubclass(kind, Tensor):
            return torch.empty(0).as_subclass(kind)
        return kind.__new__(kind)
