"""Pictures. Every function returns its Figure and changes no global setting."""

from importlib import import_module
from typing import Any

from labkit import interrupts

# Each function is loaded on first use, so that a notebook's first cell does not wait for matplotlib.
_FILES = {
    "attention_map": "maps",
    "canvas": "figures",
    "confusion_matrices": "results",
    "curves": "results",
    "runs": "results",
    "sweep": "results",
    "viewer": "interactive",
}
__all__ = list(_FILES)


def __getattr__(name: str) -> Any:
    if name not in _FILES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with interrupts.guarded():
        return getattr(import_module(f"{__name__}.{_FILES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
