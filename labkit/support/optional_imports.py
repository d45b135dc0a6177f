"""Imports that may fail, so that a missing or broken package stops only the features that use it."""

import sys
from importlib import import_module
from types import ModuleType

from labkit.settings import LabkitError


def extra_module(name: str, extra: str, feature: str) -> ModuleType:
    """Import a module that `feature` needs and that comes with `labkit[extra]`."""
    try:
        return import_module(name)
    except ImportError:
        raise LabkitError(
            f'{feature} needs the {extra} extra: run `{sys.executable} -m pip install "labkit[{extra}]"`.'
        ) from None


def torchtext_module(name: str) -> ModuleType:
    try:
        return import_module(f"torchtext.{name}")
    except (ImportError, OSError) as error:
        raise LabkitError(
            f"torchtext could not be imported ({error}). Its later releases do not work with this torch: "
            "run `pip install torchtext==0.6.0 six`."
        ) from None
