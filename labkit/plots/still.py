"""The static picture that replaces the viewer where scripts do not run."""

import base64
import io
from collections.abc import Mapping
from itertools import islice

from matplotlib.colors import PowerNorm
from PIL import Image

from labkit.plots.maps import attention_map
from labkit.training.translator import AttentionMap

MEANS = {"mean of heads": (1,), "mean of layers and heads": (0, 1)}


def still(maps: Mapping[str, AttentionMap], title: str) -> str:
    """Return a small PNG in base64: every head if there is room, and otherwise the mean of each layer or map."""
    tokens = max(max(found.weights.shape[2:]) for found in maps.values())
    room = 8 if tokens <= 24 else 3 if tokens <= 48 else 1
    shown = maps
    for remark, dims in MEANS.items():
        if sum(found.weights.shape[:2].numel() for found in shown.values()) > room:
            shown = {
                f"{name} ({remark})": AttentionMap(a.weights.mean(dims, keepdim=True), a.queries, a.keys)
                for name, a in maps.items()
            }
    figure = attention_map(dict(islice(shown.items(), room)), title, columns=4 if tokens <= 14 else 3)
    for axes in figure.axes:
        for image in axes.images:
            image.set_norm(PowerNorm(0.5, 0, 1))  # so that faint heads can be read
    figure.axes[-1].set_ylabel("attention weight (square-root scale)")
    full, small = io.BytesIO(), io.BytesIO()
    figure.savefig(full, format="png", dpi=64, facecolor="white")
    fewer_colours = Image.open(full).convert("RGB").quantize(64, Image.Quantize.MAXCOVERAGE)
    fewer_colours.save(small, format="png", optimize=True)
    return base64.b64encode(small.getvalue()).decode()
