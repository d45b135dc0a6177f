"""The one place that imports torchtext, so that a broken copy stops only the features that use it."""

from importlib import import_module
from types import ModuleType

from labkit.settings import LabkitError


def torchtext_module(name: str) -> ModuleType:
    try:
        return import_module(f"torchtext.{name}")
    except (ImportError, OSError) as error:
        raise LabkitError(
            f"torchtext could not be imported ({error}). Its later releases do not work with this torch: "
            "run `pip install torchtext==0.6.0 six`."
        ) from None
