"""Read the numbers and claims in a notebook's outputs, and compare them with those of a re-run."""

import html
import re
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from labkit.session.figures import Claim, Figures, Number
from labkit.support import caveats
from labkit_teach.course.notebooks import declared

DEVIATIONS = 6  # a few seeds give only a rough standard deviation, and a course has hundreds of figures
LEAST_SHARE = 0.02


def figures_of(output: Mapping[str, Any]) -> Figures | None:
    """Return the table that an output stores, if it is one of `lab.figures`."""
    facts = declared(output)
    if facts.get("kind") != "figures":
        return None
    numbers = [Number(**number) for number in facts["numbers"]]
    return Figures(facts["title"], facts["protocol"], numbers, list(facts["caveats"]), facts["judged"])


def claim_of(output: Mapping[str, Any]) -> Claim | None:
    """Return the claim that an output stores, if it is one of `lab.claim`."""
    facts = declared(output)
    if facts.get("kind") != "claim":
        return None
    return Claim(facts["words"], facts["holds"], list(facts["caveats"]), facts["judged"])


def tolerance_of(number: Number, over_seeds: Sequence[float]) -> float:
    """Return how far a re-run may be from a number that took these values under other seeds."""
    if number.band is not None:
        return number.band
    least = number.within if number.within is not None else LEAST_SHARE * abs(number.value or 0)
    return max(DEVIATIONS * statistics.stdev(over_seeds), least)


def is_shown_faithfully(figures: Figures, data: Mapping[str, Any]) -> bool:
    """Return whether an output's text and HTML show the cells that it stores.

    The title and the notes are not compared, because their wording differs between releases.
    """

    def normalized(text: str) -> str:
        return caveats.reworded(f" {' '.join(text.split())} ", [caveats.BORROWED.format("part")])

    cells = normalized(" ".join(cell for row in figures.grid() for cell in row))
    text, markup = ("".join(data.get(kind, "")) for kind in ("text/plain", "text/html"))
    return cells in normalized(text) and cells in normalized(html.unescape(re.sub("<[^>]*>", " ", markup)))


def claims_in(cells: Iterable[Mapping[str, Any]]) -> Iterator[Claim]:
    found = (claim_of(output) for cell in cells for output in cell.get("outputs", []))
    return filter(None, found)


def numbers_in(cells: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str, Number]]:
    """Yield every compared number in these notebook cells' outputs, by name."""
    for cell in cells:
        for output in cell.get("outputs", []):
            if figures := figures_of(output):
                yield from ((name, n) for name, n in figures.named().items() if not n.illustrative)


def differences(stored: Figures, fresh: Figures, spread: Mapping[str, Sequence[float]]) -> Iterator[str]:
    """Yield each way in which a re-run's table fails to reproduce the stored one."""
    old, new = stored.named(), fresh.named()
    if (stored.protocol, stored.caveats) != (fresh.protocol, fresh.caveats):
        yield (
            f"{stored.title}: stored under {stored.protocol!r} {stored.caveats}, "
            f"but re-run under {fresh.protocol!r} {fresh.caveats}"
        )
    yield from (f"{name} is stored, but the re-run did not report it" for name in old if name not in new)
    yield from (f"{name} is reported, but not stored" for name in new if name not in old)
    for name in (name for name in old if name in new):
        was, now = old[name], new[name]
        if asdict(was) | {"value": None} != asdict(now) | {"value": None}:
            yield f"{name} has other limits than when it was stored"
        elif why := now.breach():
            yield f"{name} {why}"
        elif not was.illustrative:
            tolerance = tolerance_of(was, spread[name])
            if was.value is None or now.value is None or abs(now.value - was.value) > tolerance:
                yield f"{name} drifted: stored {was}, re-run {now}, tolerance {tolerance:.3g}"
