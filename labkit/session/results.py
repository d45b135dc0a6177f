"""The methods of `lab` that show results: measured numbers, claims and tables, each labelled with its caveats."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from IPython.display import display

from labkit.context import Context
from labkit.session.figures import Claim, Figures, Number, table
from labkit.support import caveats, outputs

Limits = Mapping[Any, float] | float | None
Rows = Iterable[Sequence[Any]]


class Results(Context):
    def figures(
        self,
        title: str,
        values: Mapping[str, Any],
        protocol: str,
        *,
        floor: Limits = None,
        ceiling: Limits = None,
        within: Limits = None,
        illustrative: Collection[str | tuple[str, str]] = (),
        band: Limits = None,
    ) -> None:
        """Show measured numbers, which `labkit verify` requires a re-run to reproduce.

        `values` is `{column: value}` or `{row: {column: value}}`, and `protocol` says how they were measured.
        Only a broken model goes below `floor` or above `ceiling`. `within` is the smallest tolerance, and `band` is
        a fixed tolerance for a value near zero. Each is one number for the table, or a dictionary by (row, column),
        column or row. `illustrative` names, in the same three ways, what is not compared, such as timings.

        >>> lab.figures("Tagging", {"LSTM": {"accuracy": 91.5}}, "On the test set.", floor=80)
        Figures(title='Tagging', ...)
        """

        def limit(limits: Limits, row: str, column: str) -> float | None:
            if not isinstance(limits, Mapping):
                return limits
            return next((limits[key] for key in ((row, column), column, row) if key in limits), None)

        rows = values if all(isinstance(row, Mapping) for row in values.values()) else {"": values}
        numbers = [
            Number(
                str(row),
                str(column),
                float(value) if math.isfinite(value) else None,
                limit(floor, row, column),
                limit(ceiling, row, column),
                limit(within, row, column),
                any(key in illustrative for key in ((row, column), column, row)),
                limit(band, row, column),
            )
            for row, cells in rows.items()
            for column, value in cells.items()
        ]
        found = self.result_caveats()
        display(Figures(title, protocol, numbers, found, judged=self.budget == "lab" and not found))

    def claim(self, words: str, holds: Any) -> None:
        """Show whether a sentence of the text is true of this run. `holds` is the result of one comparison.

        A false claim costs a student nothing, but it fails `labkit verify`.

        >>> lab.claim("Beam search beats greedy decoding", 31.2 > 29.8)
        ✓ Holds in this run: Beam search beats greedy decoding
        """
        single = holds.item() if getattr(holds, "shape", None) == () else holds
        if not isinstance(single, bool):  # a number or a list would count as true, whatever was measured
            raise TypeError(f"A claim takes one comparison, such as beam > greedy, not {holds!r:.40}.")
        found = self.result_caveats()
        display(Claim(words, single, found, judged=self.budget == "lab" and not found))

    def table(self, title: str, header: Sequence[str], rows: Rows) -> None:
        """Show a table that a re-run must reproduce exactly. Each of the `rows` has a cell for each `header`.

        >>> lab.table("Sizes", ["layer", "parameters"], [("embedding", 640)])
        {'text/plain': 'Sizes...embedding  640'...
        """
        display(self._render(title, header, rows, is_exact=True), raw=True)

    def samples(self, title: str, header: Sequence[str], rows: Rows) -> None:
        """Show a table that may differ from run to run, such as a trained model's translations.

        >>> lab.samples("Translations", ["German", "English"], [("ein Hund", "a dog")])
        Translations
        German    English
        ein Hund  a dog
        Illustrative: your run may differ.
        """
        shown = self._render(title, header, rows, is_exact=False)
        display(outputs.Illustration(title, shown["text/plain"], shown["text/html"]))

    def _render(self, title: str, header: Sequence[str], rows: Rows, is_exact: bool) -> dict[str, str]:
        found = self.result_caveats()
        grid = [[caveats.reworded(str(cell), found) for cell in header]]
        for row in rows:
            cells = [str(cell) for cell in row]
            if is_exact and cells and len(cells[0].split()) <= 3:  # a short first cell is the row's heading
                cells[0] = caveats.reworded(cells[0], found)
            grid.append(cells)
        notes = [] if is_exact else ["Illustrative: your run may differ."]
        return table(caveats.titled(title, found), grid, notes)
