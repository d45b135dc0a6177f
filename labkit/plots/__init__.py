"""Pictures. Every function returns its Figure and changes no global setting."""

from labkit.plots.canvas import canvas
from labkit.plots.confusion import confusion_matrices
from labkit.plots.curves import curves
from labkit.plots.maps import attention_map

__all__ = ["attention_map", "canvas", "confusion_matrices", "curves"]
