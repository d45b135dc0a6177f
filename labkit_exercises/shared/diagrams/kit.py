"""The one style of the course's diagrams. Lengths are pixels on a sheet 800 wide, with y downwards."""

import io
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, FancyBboxPatch, Polygon, Rectangle
from PIL import Image, PngImagePlugin

WIDTH, DENSITY = 800, 1.5
CARD, INK, FAINT = "#ffffff", "#1f2428", "#59626b"
Point = tuple[float, float]


@dataclass(frozen=True)
class Kind:
    meaning: str
    edge: str
    fill: str


# After Okabe and Ito's colour-blind palette. No meaning rests on hue alone: outlines differ too.
DATA = Kind("data", "#0066a5", "#dcedf9")
LEARNT = Kind("learned layer", "#a86500", "#fddfa6")
FIXED = Kind("fixed operation", FAINT, "#f1f2f4")
YOURS = Kind("you write this", "#007a59", "#f2fbf7")
FOCUS = Kind("follow this", "#a8326e", "#f8dcea")
HIDDEN = Kind("masked or unused", "#9aa1a8", "#cfd3d7")
KINDS = (DATA, LEARNT, FIXED, YOURS, FOCUS, HIDDEN)


@dataclass(frozen=True)
class Shape:
    x: float  # of its centre
    y: float
    width: float
    height: float
    is_round: bool = False

    def top(self, across: float = 0) -> Point:
        return self.x + across, self.y - self.height / 2

    def bottom(self, across: float = 0) -> Point:
        return self.x + across, self.y + self.height / 2

    def left(self, down: float = 0) -> Point:
        return self.x - self.width / 2, self.y + down

    def right(self, down: float = 0) -> Point:
        return self.x + self.width / 2, self.y + down

    def facing(self, point: Point) -> Point:
        """Return the point where a line from `point` meets the outline, at a right angle if possible."""
        dx, dy = point[0] - self.x, point[1] - self.y
        if self.is_round:
            share = self.width / 2 / math.hypot(dx, dy)
        elif abs(dx) < self.width / 2:
            return self.top(dx) if dy < 0 else self.bottom(dx)
        elif abs(dy) < self.height / 2:
            return self.left(dy) if dx < 0 else self.right(dy)
        else:
            share = min(self.width / 2 / abs(dx), self.height / 2 / abs(dy))
        return self.x + share * dx, self.y + share * dy


def _meet(route: Sequence[Shape | Point]) -> list[Point]:
    """The route's points, with a shape at either end replaced by a point on its outline."""
    points = [(stop.x, stop.y) if isinstance(stop, Shape) else stop for stop in route]
    ends = [(stop, end, inner) for end, inner in ((0, 1), (-1, -2)) if isinstance(stop := route[end], Shape)]
    for shape, end, inner in sorted(ends, key=lambda each: -each[0].width * each[0].height):
        points[end] = shape.facing(points[inner])
    return points


class Sheet:
    """A titled white card. Its key, below `height`, lists the colours that were used."""

    def __init__(self, title: str, height: float) -> None:
        self.height, self.used = height, set[Kind]()
        self.figure = Figure((WIDTH / 72, (height + 30) / 72), dpi=72 * DENSITY, facecolor=CARD)
        self.canvas = FigureCanvasAgg(self.figure)
        self.axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(height + 30, 0))
        self.axes.set_axis_off()
        self.axes.add_artist(Rectangle((0, 0), WIDTH, height + 30, fill=False, ec=HIDDEN.fill, lw=2))
        self.text(16, 22, title, "left", size=15, weight="bold")

    def text(
        self, x: float, y: float, words: str, align: str = "center", colour: str = INK, **font: Any
    ) -> None:
        """Write text. Words between dollar signs are mathematics, and text in backticks is code."""
        font = {"size": 13, "family": "DejaVu Sans Mono" if words[:1] == "`" else "DejaVu Sans"} | font
        if "$" in words and words[0] == words[-1] == "$":
            font["size"] += 2
        y, upright = (y, "center") if "\n" in words or "$" in words else (y - 1, "center_baseline")
        self.axes.text(
            x, y, words.strip("`"), ha=align, va=upright, color=colour, linespacing=1.35, zorder=5, **font
        )

    def note(self, x: float, y: float, words: str, align: str = "center", kind: Kind = FIXED) -> None:
        self.text(x, y, words, align, kind.edge, size=12)

    def heading(self, x: float, y: float, words: str, align: str = "center") -> None:
        self.text(x, y, words, align, weight="bold")

    def box(
        self, x: float, y: float, words: str, kind: Kind = DATA, width: float = 80, height: float = 28
    ) -> Shape:
        """Draw a box, with square corners for data and round corners for an operation."""
        self._outline(Shape(x, y, width, height), kind, 7 if kind in (LEARNT, FIXED) else 0.01, zorder=3)
        self.text(x, y, words, weight="bold" if kind is FOCUS else "normal")
        return Shape(x, y, width, height)

    def circle(self, x: float, y: float, words: str, kind: Kind = FIXED, radius: float = 13) -> Shape:
        self.used.add(kind)
        self.axes.add_artist(Circle((x, y), radius, fc=kind.fill, ec=kind.edge, lw=1.3, zorder=3))
        self.text(x, y, words, size=15 if len(words) == 1 else 12)
        return Shape(x, y, 2 * radius, 2 * radius, is_round=True)

    def dot(self, x: float, y: float, colour: str = INK, radius: float = 3) -> Point:
        self.axes.add_artist(Circle((x, y), radius, fc=colour, lw=0, zorder=4))
        return x, y

    def group(
        self, left: float, top: float, right: float, bottom: float, words: str = "", kind: Kind = YOURS
    ) -> Shape:
        shape = Shape((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
        self._outline(shape, kind if kind is YOURS else Kind("", HIDDEN.edge, CARD), 9, zorder=0)
        self.text(left + 9, top + 14, words, "left", kind.edge, size=12, weight="bold")
        return shape

    def _outline(self, shape: Shape, kind: Kind, corner: float, zorder: int) -> None:
        self.used.add(kind)
        at, style = (shape.left()[0], shape.top()[1]), f"round,pad=0,rounding_size={corner}"
        pen: dict[str, Any] = {"ls": (0, (4, 2)) if kind is YOURS else "-", "lw": 2 if kind is FOCUS else 1.3}
        patch = FancyBboxPatch(at, shape.width, shape.height, style, fc=kind.fill, ec=kind.edge, **pen)
        patch.set_zorder(zorder)
        self.axes.add_artist(patch)

    def line(
        self,
        *route: Shape | Point,
        colour: str = INK,
        width: float = 1.3,
        dashed: bool = False,
        over: bool = False,
    ) -> None:
        xs, ys = zip(*_meet(route), strict=True)
        style = (0, (3, 2)) if dashed else "-"
        self.axes.add_artist(
            Line2D(xs, ys, color=colour, lw=width, ls=style, solid_capstyle="butt", zorder=2 + 2 * over)
        )

    def arrow(
        self,
        *route: Shape | Point,
        label: str = "",
        colour: str = INK,
        width: float = 1.3,
        dashed: bool = False,
    ) -> None:
        """Draw an arrow, labelled above its last segment, or to the right if that is vertical."""
        *before, (x0, y0), (x, y) = _meet(route)
        length, head = math.hypot(x - x0, y - y0), 6 + width
        dx, dy = (x - x0) / length * head, (y - y0) / length * head
        self.line(*before, (x0, y0), (x - dx, y - dy), colour=colour, width=width, dashed=dashed)
        corners = [(x, y), (x - dx - dy / 2, y - dy + dx / 2), (x - dx + dy / 2, y - dy - dx / 2)]
        self.axes.add_artist(Polygon(corners, fc=colour, lw=0, zorder=4))
        if label and abs(dy) > abs(dx):
            self.text(x + 8, (y0 + y) / 2, label, "left", colour, size=12)
        elif label:
            self.text((x0 + x) / 2, y - 12 - 8 * label.count("\n"), label, colour=colour, size=12)

    def chain(self, *shapes: Shape | Point) -> None:
        for start, end in zip(shapes, shapes[1:], strict=False):
            self.arrow(start, end)

    def grid(
        self,
        left: float,
        top: float,
        entries: Sequence[Sequence[str]],
        kind: Kind | Callable[[int, int], Kind] | Sequence[Sequence[Kind]] = DATA,
        cell: Point = (40, 26),
        rows: Sequence[str] = (),
        columns: Sequence[str] = (),
    ) -> Shape:
        """Draw a tensor entry by entry. `kind` may depend on the row and the column."""
        width, height = cell
        for row, line in enumerate(entries):
            for column, words in enumerate(line):
                if isinstance(kind, Kind):
                    its = kind
                elif callable(kind):
                    its = kind(row, column)
                else:
                    its = kind[row][column]
                self.used.add(its)
                x, y = left + column * width, top + row * height
                layer = {HIDDEN: 2.5, FOCUS: 3.5}.get(its, 3)
                pen = 2 if its is FOCUS else 0.8
                self.axes.add_artist(Rectangle((x, y), *cell, fc=its.fill, ec=its.edge, lw=pen, zorder=layer))
                if words:
                    self.text(x + width / 2, y + height / 2, words, size=12)
        for row, words in enumerate(rows):
            self.note(left - 6, top + (row + 0.5) * height, words, "right")
        for column, words in enumerate(columns):
            self.note(left + (column + 0.5) * width, top - 11, words)
        across, down = width * len(entries[0]), height * len(entries)
        return Shape(left + across / 2, top + down / 2, across, down)

    def numbers(self, left: float, top: float, values: Iterable[Iterable[float]], **look: Any) -> Shape:
        """A `grid` of numbers, to two decimal places at most."""
        entries = [[f"{round(value, 2) + 0:g}".replace("-", "−") for value in row] for row in values]
        return self.grid(left, top, entries, **look)

    def bars(
        self, left: float, floor: float, chances: dict[str, float], kinds: Sequence[Kind], scale: float = 120
    ) -> None:
        """Draw a distribution, with each probability above its bar and each name below."""
        self.line((left, floor), (left + 44 * len(chances), floor), colour=FAINT)
        for index, ((name, chance), kind) in enumerate(zip(chances.items(), kinds, strict=True)):
            x, height = left + 22 + 44 * index, scale * chance
            if chance:
                self.grid(x - 16, floor - height, [[""]], kind, (32, height))
            self.text(x, floor - height - 10, f"{chance:.2f}" if chance else "0", size=12)
            self.note(x, floor + 13, name)

    def key(self, follow: str = "", hidden: str = HIDDEN.meaning) -> "Sheet":
        self.used |= {FOCUS} if follow else set()
        x, y = 16.0, self.height + 13
        for kind in (kind for kind in KINDS if kind in self.used):
            corner = 3 if kind in (LEARNT, FIXED, YOURS) else 0.01
            self._outline(Shape(x + 9, y, 18, 12), kind, corner, zorder=3)
            self.note(x + 24, y, {FOCUS: follow, HIDDEN: hidden}.get(kind, kind.meaning), "left")
            x += 42 + self.axes.texts[-1].get_window_extent().width / DENSITY
        return self

    def png(self, software: str = "labkit") -> bytes:
        """A small palette PNG, `DENSITY` times the sheet's size, which a notebook shrinks to fit."""
        self.canvas.draw()
        image = Image.frombytes("RGBA", self.canvas.get_width_height(), bytes(self.canvas.buffer_rgba()))
        small = image.convert("RGB").quantize(palette=_palette(), dither=Image.Dither.NONE)
        facts, file = PngImagePlugin.PngInfo(), io.BytesIO()
        facts.add_text("Software", software)
        small.save(file, "png", optimize=True, pnginfo=facts)
        return file.getvalue()


def _palette() -> Image.Image:
    """List the text and background colours, and a few blends of them for smooth edges."""
    pairs = [(INK, CARD), (INK, DATA.fill), (INK, LEARNT.fill), (INK, FOCUS.fill)]
    pairs += [(kind.edge, kind.fill) for kind in KINDS]
    palette = Image.new("P", (1, 1))
    palette.putpalette(
        [
            round(255 * (ground + (ink - ground) * step / 4))
            for pair in pairs
            for step in range(5)
            for ink, ground in zip(*map(to_rgb, pair), strict=True)
        ]
    )
    return palette
