"""Attention maps as static pictures."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font

from labkit.plots.figures import COLOURS, canvas
from labkit.settings import LabkitError
from labkit.training.translator import AttentionMap

MAX_TOKENS = 128
INCHES_PER_TOKEN = 0.24
TOLERANCE = 0.01  # of a row's sum, which in half precision is a few thousandths out
LONG_LABEL = 15
LONGEST_LABEL = 20


def checked(maps: Mapping[Any, AttentionMap]) -> dict[str, AttentionMap]:
    """Validate the maps, and convert them to float32 on the CPU."""
    if not maps or not all(isinstance(found, AttentionMap) for found in maps.values()):
        raise LabkitError("Give an AttentionMap(weights, queries, keys), or a dictionary of them.")
    ready = {}
    for name, found in maps.items():
        weights = torch.as_tensor(found.weights).detach().cpu().float()
        queries, keys = len(found.queries), len(found.keys)
        if weights.shape[2:] != (queries, keys) or not weights.numel():
            raise LabkitError(
                f"Weights of shape {tuple(weights.shape)} cannot be drawn with {queries} queries and {keys} keys. "
                "They must be (layer, head, query, key), with at least one of each."
            )
        if max(queries, keys) > MAX_TOKENS:
            raise LabkitError(
                f"A map of {queries} by {keys} tokens is too large to draw; the limit is {MAX_TOKENS} a side. "
                "Try a shorter text."
            )
        ready[str(name)] = AttentionMap(weights, found.queries, found.keys)
    return ready


def faults(weights: torch.Tensor) -> str:
    """Describe how the weights differ from the output of a softmax, or return ""."""
    counts = {
        "Weights that are NaN or infinite (pink)": ~weights.isfinite(),
        "Negative weights (orange)": weights < 0,
        "Rows that do not sum to 1": ~((weights.sum(-1) - 1).abs() <= TOLERANCE),
    }
    return " ".join(f"{what}: {bad.sum():,} of {bad.numel():,}." for what, bad in counts.items() if bad.any())


def visible(token: object) -> str:
    """Return a token as text, with a visible sign for whitespace."""
    text = str(token).replace("\n", "↵").replace("\r", "↵").replace("\t", "⇥")
    return text if text.strip() else "␣" * len(text) or "∅"


def _labels(tokens: Sequence[str]) -> list[str]:
    """Return tick labels. A token that matplotlib's fonts cannot draw is labelled by its position."""
    fonts = [get_font(findfont(FontProperties(family=[family]))) for family in FontProperties().get_family()]
    labels = []
    for position, text in enumerate(map(visible, tokens), 1):
        if not all(any(font.get_char_index(ord(letter)) for font in fonts) for letter in text):
            text = f"token {position}"
        labels.append(text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…")
    return labels


def _draw(axes: Axes, weights: Any, queries: Sequence[str], keys: Sequence[str]) -> Any:
    import seaborn as sns  # here, since it takes a second to load

    colours = sns.color_palette("mako_r", as_cmap=True).with_extremes(bad="#e0218a", under=COLOURS[4])
    image = axes.imshow(weights.numpy(), vmin=0, vmax=1, cmap=colours, interpolation="nearest")
    queries, keys = _labels(queries), _labels(keys)
    axes.set_xticks(range(len(keys)), keys, rotation=90 if max(map(len, keys)) > 2 else 0, parse_math=False)
    axes.set_yticks(range(len(queries)), queries, parse_math=False)
    axes.tick_params(length=0, labelsize=9)
    axes.spines[:].set_visible(False)
    return image


def attention_map(maps: AttentionMap | Mapping[str, AttentionMap], title: str, columns: int = 3) -> Figure:
    """Draw one `AttentionMap`, or several by name, with a panel for each layer and head in `columns` columns.

    >>> example = training.AttentionMap(torch.eye(2)[None, None], queries=["a", "dog"], keys=["ein", "Hund"])
    >>> figure = plots.attention_map(example, "Each word attends to its translation")
    """
    panels = []
    for name, found in checked({"": maps} if isinstance(maps, AttentionMap) else maps).items():
        layers, heads, *_ = found.weights.shape
        for layer in range(layers):
            for head in range(heads):
                words = [name, f"layer {layer + 1}" * (layers > 1), f"head {head + 1}" * (heads > 1)]
                panels.append((", ".join(filter(None, words)), found.weights[layer, head], found))
    columns = min(columns, len(panels))
    rows = math.ceil(len(panels) / columns)
    width = 1.3 + INCHES_PER_TOKEN * max(len(found.keys) for *_, found in panels)
    height = 1.5 + INCHES_PER_TOKEN * max(len(found.queries) for *_, found in panels)
    if any(len(str(key)) > LONG_LABEL for *_, found in panels for key in found.keys):
        height += 1  # for the keys' labels, which are vertical
    size = (max(6, columns * width + 1), rows * height + 0.5)
    figure, grid = canvas(title, rows, columns, size, squeeze=False)
    for axes, (name, weights, found) in zip(grid.flat, panels, strict=False):
        image = _draw(axes, weights, found.queries, found.keys)
        remark = "\n(rows are not shares of 1)" if faults(weights) else ""
        axes.set_title(name + remark, fontsize=10, parse_math=False)
        axes.set(xlabel="key (attended to)", ylabel="query (attending)")
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    figure.colorbar(image, ax=figure.axes, label="attention weight", shrink=0.6)
    return figure
