"""Pictures. Every function returns its Figure and changes no global setting."""

from labkit.plots.canvas import canvas
from labkit.plots.confusion import confusion_matrices
from labkit.plots.curves import curves
from labkit.plots.interactive import viewer
from labkit.plots.maps import attention_map
from labkit.plots.runs import runs
from labkit.plots.sweeps import sweep

__all__ = ["attention_map", "canvas", "confusion_matrices", "curves", "runs", "sweep", "viewer"]
