"""Find a student's modules that were edited after the kernel imported them, so that it runs the old code."""

import os
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from labkit import settings
from labkit.support.names import code_within


def warnings() -> list[str]:
    """Return a message for each such module."""
    return [
        f"{path.name} has been edited since this kernel imported it, so the old code is still in use. "
        "Restart the kernel, and run the cells from the top."
        for path, names in _own_modules()
        if _differs(path, names)
    ]


def _own_modules() -> Iterator[tuple[Path, dict[str, Any]]]:
    here = os.path.join(os.getcwd(), "")
    installed = tuple(f"{each}{os.sep}" for each in (*settings.PACKAGES, sys.prefix, sys.base_prefix))
    for module in list(sys.modules.values()):
        loader = vars(module).get("__loader__") if type(module) is ModuleType else None
        if type(loader) is not SourceFileLoader or loader.name == "__main__":
            continue
        file = loader.path
        if file.startswith(here) and not file.startswith(installed) and "site-packages" not in file:
            yield Path(file), vars(module)


def _differs(path: Path, names: dict[str, Any]) -> bool:
    """Return whether a function or method that was imported is no longer in the file."""
    try:
        on_disk = set(code_within(compile(path.read_bytes(), path, "exec", dont_inherit=True)))
    except (OSError, SyntaxError, ValueError):
        return True
    members = [each for value in names.values() if isinstance(value, type) for each in vars(value).values()]
    functions = (each for each in (*names.values(), *members) if type(each) is FunctionType)
    loaded = (getattr(getattr(each, "__wrapped__", each), "__code__", each.__code__) for each in functions)
    return any(code.co_filename == str(path) and code not in on_disk for code in loaded)
