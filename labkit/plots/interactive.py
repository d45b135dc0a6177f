"""The attention viewer: one self-contained piece of HTML, with a picture where scripts do not run."""

import base64
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from labkit import context
from labkit.plots.maps import TOLERANCE, checked, faults, visible
from labkit.plots.still import still
from labkit.settings import LabkitError
from labkit.support import caveats, outputs
from labkit.support.templating import render
from labkit.training.experiments.inspecting import all_attention
from labkit.training.translator import AttentionMap

MAX_WEIGHTS = 1_500_000  # BERT's 144 heads on a hundred tokens
MERGED = "A word of several pieces gets the sum of their weights, and gives their mean."


@dataclass(frozen=True, repr=False)
class Viewer:
    title: str
    html: str
    png: str  # base64

    def save(self, path: str | Path) -> None:
        """Write a page that works on its own."""
        Path(path).write_text(render("labkit.plots", "page.html", viewer=self), encoding="utf-8")

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        declared = outputs.declare("illustrative", label=f"viewer: {self.title}")
        text = f"<Viewer: {self.title}>"
        return {"text/html": self.html, "image/png": self.png, "text/plain": text, **declared}


def viewer(
    model: Any,
    text: str | Sequence[str] = "",
    *,
    tokenizer: Any = None,
    title: str = "Attention",
    kind: str | None = None,
    layer: int | None = None,
    head: int | None = None,
    merge: bool = True,
) -> Viewer:
    """Show every layer and head of `model` on `text`, which is a sentence or a pair of them.

    `model` is a Translator, one of labkit's Transformers, a Hugging Face model or its name, or weights that you
    already have: an AttentionMap, or a dictionary of them. It opens on the map called `kind`, at `layer` and
    `head`, which count from 1. With `merge=False`, a Hugging Face model's word pieces stay apart.
    """
    given = {"attention": model} if isinstance(model, AttentionMap) else model
    found = given if isinstance(given, Mapping) else all_attention(model, text, tokenizer, merge)
    maps = checked(found)
    if (count := sum(each.weights.numel() for each in maps.values())) > MAX_WEIGHTS:
        raise LabkitError(
            f"{count:,} attention weights are too many to draw; the limit is {MAX_WEIGHTS:,}. Try a shorter text."
        )
    kind = next(iter(maps)) if kind is None else str(kind)
    if kind not in maps:
        raise LabkitError(f"There is no map called {kind!r}; choose from {', '.join(maps)}.")
    opened = maps[kind]
    down = _index("layer", layer, opened.weights.size(0))
    across = _index("head", head, opened.weights.size(1))
    one = AttentionMap(opened.weights[down, across][None, None], opened.queries, opened.keys)
    png = still({f"{kind}, layer {down + 1}, head {across + 1}": one} if layer or head else maps, title)
    applicable = context.current().result_caveats()
    view = {
        "title": caveats.reworded(title, applicable),
        "caveats": caveats.label(applicable),
        "remark": MERGED if merge and found is not given else "",
        "tolerance": TOLERANCE,
        "map": list(maps).index(kind),
        "layer": down,
        "head": across,
        "maps": [_packed(name, each) for name, each in maps.items()],
    }
    packed = json.dumps(view, separators=(",", ":"))
    description = caveats.titled(title, applicable)
    html = render("labkit.plots", "viewer.html", description=description, view=packed, png=png)
    return Viewer(title, html, png)


def _index(name: str, number: int | None, count: int) -> int:
    if number is not None and number not in range(1, count + 1):
        raise LabkitError(f"There is no {name} {number}: the viewer counts {name}s from 1 to {count}.")
    return int(number or 1) - 1


def _packed(name: str, found: AttentionMap) -> dict[str, Any]:
    """Encode a map for `weights.js`: the top three bytes of each float32, grouped so that they compress well."""
    bits = found.weights.numpy().ravel().view(np.uint32)
    kept = bits >> 8 | (bits & 255 > 0)  # rounding to odd never makes a 0 or a 1 of what was not
    planes = np.stack([kept >> 16, kept >> 8, kept]).astype(np.uint8)
    return {
        "name": name,
        "layers": found.weights.size(0),
        "heads": found.weights.size(1),
        "queries": [visible(token) for token in found.queries],
        "keys": [visible(token) for token in found.keys],
        "faults": faults(found.weights),
        "weights": base64.b64encode(zlib.compress(planes.tobytes())).decode(),
    }
