"""Pictures. Every function returns its Figure and changes no global setting."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from labkit import interrupts

if TYPE_CHECKING:
    from labkit.plots.canvas import canvas
    from labkit.plots.confusion import confusion_matrices
    from labkit.plots.curves import curves
    from labkit.plots.interactive import viewer
    from labkit.plots.maps import attention_map
    from labkit.plots.runs import runs
    from labkit.plots.sweeps import sweep

__all__ = ["attention_map", "canvas", "confusion_matrices", "curves", "runs", "sweep", "viewer"]
_FILES = {
    "attention_map": "maps",
    "confusion_matrices": "confusion",
    "sweep": "sweeps",
    "viewer": "interactive",
}


class _Plots(ModuleType):
    """Each function is loaded on first use, so that a notebook's first cell does not wait for matplotlib."""

    def __getattr__(self, name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with interrupts.guarded():
            return getattr(import_module(f"{__name__}.{_FILES.get(name, name)}"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not (name in __all__ and isinstance(value, ModuleType)):  # canvas.py would hide `canvas`
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *__all__})


sys.modules[__name__].__class__ = _Plots
