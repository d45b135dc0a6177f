"""Show and store tables, measured numbers and claims. See docs/reference/reproducibility.md."""

import html
from dataclasses import asdict, dataclass
from typing import Any

from labkit.support import caveats, outputs


def table(title: str, rows: list[list[str]], notes: list[str]) -> dict[str, str]:
    """Format a table, whose header is the first row, as plain text and as HTML. Every cell stays text."""

    def html_row(row: list[str], tag: str) -> str:
        cells = "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in row)
        return f"<tr>{cells}</tr>"

    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    body = "".join(html_row(row, "td") for row in rows[1:])
    small = "".join(f"<div><small>{html.escape(note)}</small></div>" for note in notes)
    markup = (
        f'<div class="tex2jax_ignore mathjax_ignore"><b>{html.escape(title)}</b><table style="margin-left:0">'
        f"<thead>{html_row(rows[0], 'th')}</thead><tbody>{body}</tbody></table>{small}</div>"
    )
    return {"text/plain": "\n".join([title, *lines, *notes]), "text/html": markup}


@dataclass(frozen=True)
class Number:
    row: str
    column: str
    value: float | None  # None stands for NaN or infinity, which JSON cannot hold
    floor: float | None = None
    ceiling: float | None = None
    within: float | None = None  # the smallest tolerance, where 2% of the value does not suit
    illustrative: bool = False
    band: float | None = None  # a fixed tolerance, for a value near zero

    def __str__(self) -> str:
        if self.value is None:
            return "not a number"
        size = abs(self.value)
        return f"{self.value:,.{0 if size >= 1000 else 1 if size >= 100 else 2 if size >= 2 else 3}f}"

    def breach(self) -> str | None:
        """Return the reason why no working model would give this value, or None."""
        if self.illustrative:
            return None
        if self.value is None:
            return "is not a number"
        if self.floor is not None and self.value < self.floor:
            return f"is {self}, below its floor of {self.floor:g}"
        if self.ceiling is not None and self.value > self.ceiling:
            return f"is {self}, above its ceiling of {self.ceiling:g}"
        return None


@dataclass(frozen=True)
class Figures:
    """A titled table of measured numbers."""

    title: str
    protocol: str
    numbers: list[Number]
    caveats: list[str]
    judged: bool  # whether floors apply: at the lab budget, with no caveat

    def named(self) -> dict[str, Number]:
        return {" / ".join(filter(None, (self.title, n.row, n.column))): n for n in self.numbers}

    def _illustrative(self) -> list[str]:
        """Name the illustrative cells, by their column or row alone if the whole of it is illustrative."""
        checked = [number for number in self.numbers if not number.illustrative]
        columns, rows = {number.column for number in checked}, {number.row for number in checked}
        names = (
            n.column if n.column not in columns else n.row if n.row not in rows else f"{n.row} / {n.column}"
            for n in self.numbers
            if n.illustrative
        )
        return list(dict.fromkeys(names))

    def grid(self) -> list[list[str]]:
        """Return the table's cells, with the column headings first."""
        columns = list(dict.fromkeys(number.column for number in self.numbers))
        rows: dict[str, dict[str, str]] = {}
        for number in self.numbers:
            rows.setdefault(number.row, {})[number.column] = str(number)
        return [["", *columns], *([name, *(row.get(c, "") for c in columns)] for name, row in rows.items())]

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        title = caveats.titled(self.title, self.caveats)
        grid = [[caveats.reworded(cell, self.caveats) for cell in row] for row in self.grid()]
        notes = [self.protocol]
        if loose := self._illustrative():
            notes.append(f"Varies from run to run: {', '.join(loose)}.")
        notes = [caveats.reworded(note, self.caveats) for note in notes]
        if self.judged:
            breaches = ((name, number.breach()) for name, number in self.named().items())
            notes += [f"Something is probably broken: {name} {why}." for name, why in breaches if why]
        facts = asdict(self)
        for number in facts["numbers"]:
            if number["band"] is None:  # so that a table without one is stored as 0.2.0 stored it
                del number["band"]
        return table(title, grid, notes) | outputs.declare("figures", **facts)


@dataclass(frozen=True)
class Claim:
    """A comparison that a notebook's text relies on, stated in code."""

    words: str
    holds: bool
    caveats: list[str]
    judged: bool  # whether it is expected to hold: at the lab budget, with no caveat

    def __str__(self) -> str:
        words = caveats.titled(self.words, self.caveats)
        if self.holds:
            return f"✓ Holds in this run: {words}"
        advice = "It held in the course's own runs, so look over your answers and any change to the recipe."
        if not self.judged:
            advice = "The text describes the lab budget, with the real data and working parts."
        return f"✗ Does not hold in this run: {words}\n{advice} It costs no points."

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        markup = outputs.banner(str(self), "#0173b2" if self.holds else "#de8f05")
        return {"text/plain": str(self), "text/html": markup, **outputs.declare("claim", **asdict(self))}
