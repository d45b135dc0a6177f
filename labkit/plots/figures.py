"""Figures that show themselves in a notebook, with no pyplot and no global setting."""

import base64
import io
import warnings
from typing import Any

from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.text import Text

from labkit import context
from labkit.support import caveats, outputs

# seaborn's colour-blind palette, in an order that keeps neighbours apart
COLOURS = ("#0173b2", "#de8f05", "#029e73", "#cc78bc", "#d55e00", "#56b4e9", "#949494", "#ca9161")
# The font families that Linux, Windows and macOS bring for other scripts.
FALLBACKS = (
    *("Noto Sans CJK", "Noto Sans Devanagari", "Noto Sans Bengali", "Noto Sans Tamil", "Noto Sans Thai"),
    *("WenQuanYi", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI", "Leelawadee UI"),
    *("Arial Unicode MS", "FreeSerif", "Unifont"),
)


class Picture(Figure):
    """A matplotlib Figure that declares itself illustrative: a re-run must draw it, but pixels may differ."""

    _caveats: tuple[str, ...] = ()

    def _show_caveats(self) -> None:
        """Write the caveats under the figure: those that apply now, and those from when it was made."""
        self._caveats = tuple(dict.fromkeys([*self._caveats, *context.current().result_caveats()]))
        if self._caveats:
            legends = filter(None, [*self.legends, *(axes.get_legend() for axes in self.axes)])
            entries = [text for legend in legends for text in legend.get_texts()]
            for text in (*self.texts, *entries, *(axes.title for axes in self.axes)):
                text.set_text(caveats.reworded(text.get_text(), self._caveats))
            self.supxlabel(caveats.label(self._caveats), color=COLOURS[4], fontsize=9, wrap=True)

    def savefig(self, *args: Any, **options: Any) -> None:
        """Save the figure, with installed fonts for other scripts. A character that none has is drawn as a box."""
        for text in self.findobj(Text):
            if max(text.get_text(), default="") >= "\u0900":
                installed = sorted(name for name in get_font_names() if name.startswith(FALLBACKS))
                text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *installed])))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
            super().savefig(*args, **options)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        self._show_caveats()
        png = io.BytesIO()
        self.savefig(png, format="png", dpi=90, facecolor="white")
        declared = outputs.declare("illustrative", label=f"picture: {self.get_suptitle()}")
        image = base64.b64encode(png.getvalue()).decode()
        return {"image/png": image, "text/plain": f"<Picture: {self.get_suptitle()}>", **declared}


def canvas(
    title: str, rows: int = 1, columns: int = 1, size: tuple[float, float] | None = None, **options: Any
) -> tuple[Figure, Any]:
    """Like `plt.subplots`: a titled figure and its axes. End a cell with the figure to show it."""
    figure = Picture(figsize=size or (3 + 3.6 * columns, 0.6 + 3 * rows), layout="constrained")
    figure.suptitle(title, parse_math=False, wrap=True)
    axes = figure.subplots(rows, columns, **options)
    for panel in figure.axes:
        panel.set_prop_cycle(color=COLOURS)
        panel.spines[["top", "right"]].set_visible(False)
    figure._show_caveats()
    return figure, axes
