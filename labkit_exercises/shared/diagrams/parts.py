"""Pieces that the diagrams of several labs share."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from labkit_exercises.shared.diagrams.kit import DATA, FIXED, FOCUS, LEARNT, Kind, Point, Shape, Sheet


def draw_numbers(
    sheet: Sheet, x: float, y: float, table: ArrayLike, name: str, followed: bool = False
) -> Shape:
    """Draw a tensor centered on (x, y), under its name."""
    entries = [[f"{round(value, 3):.3g}".replace("-", "−") for value in row] for row in np.asarray(table)]
    width = 44 if max(len(entry) for row in entries for entry in row) > 2 else 30
    left, top = x - width * len(entries[0]) / 2, y - 13 * len(entries)
    sheet.text(x, top - 13 - 8 * name.count("\n"), f"`{name}`", size=12)
    return sheet.grid(left, top, entries, FOCUS if followed else DATA, (width, 26))


def softmax(scores: ArrayLike) -> np.ndarray:
    return np.exp(scores) / np.exp(scores).sum(axis=0)


def draw_mix(
    sheet: Sheet, scorer: Shape, scores: ArrayLike, values: ArrayLike, names: Sequence[str]
) -> Shape:
    """Draw the steps from scores (key, query) to context. Return the sum's box, for an arrow from the values."""
    weights, total = softmax(scores), sheet.box(736, scorer.y, "weighted\nsum", FIXED, 74, 46)
    raw = draw_numbers(sheet, 460, scorer.y, scores, names[0])
    normalize = sheet.box(550, scorer.y, "softmax", FIXED, 64)
    normalized = draw_numbers(sheet, 640, scorer.y, weights, names[1], followed=True)
    context = draw_numbers(sheet, 736, 122, weights.T @ values, names[2])
    sheet.chain(scorer, raw, normalize, normalized, total, context)
    sheet.note(550, scorer.y + 34, "down the\npositions")
    return total


def draw_both_ways(sheet: Sheet, words: list[str], cell: str, y: float) -> tuple[list[Shape], Shape, Shape]:
    """Draw a bidirectional RNN. Return its joined states, which are at `y`, and each direction's last cell."""
    joined, forwards, backwards = [], [], []
    for place, word in enumerate(words, 1):
        x, states = 80 + 150 * place, [f"$\\overrightarrow{{h}}_{place}$", f"$\\overleftarrow{{h}}_{place}$"]
        joined.append(sheet.grid(x - 56, y - 16, [states], DATA, (56, 32)))
        forwards.append(sheet.box(x - 28, y + 116, cell, LEARNT, 54))
        backwards.append(sheet.box(x + 28, y + 66, cell, LEARNT, 54))
        vector = sheet.box(x, y + 176, word, DATA, 112)
        sheet.chain(vector, forwards[-1], joined[-1])
        sheet.chain(vector, backwards[-1], joined[-1])
    for chain in (forwards, backwards[::-1]):
        for start, end in zip(chain, chain[1:], strict=False):
            sheet.arrow(start, end, colour=FOCUS.edge, width=2)
    return joined, forwards[-1], backwards[0]


def draw_cell(sheet: Sheet, name: str, times: str, sizes: tuple[str, str], inside: str) -> None:
    """Draw an LSTM cell. `sizes` are the shapes of the input and of the state."""
    pink, height = FOCUS.edge, 42 if sizes[0] else 28
    sheet.group(122, 44, 682, 335, name)
    keep, add, write = sheet.circle(200, 95, times), sheet.circle(450, 95, "+"), sheet.circle(450, 160, times)
    squash, show = sheet.circle(640, 140, "tanh", radius=20), sheet.circle(640, 200, times)
    sheet.arrow(sheet.box(58, 95, f"`c_prev{sizes[1]}`", FOCUS, 84, height), keep, colour=pink, width=3)
    sheet.arrow(keep, add, label="what is kept", colour=pink, width=3)
    sheet.arrow(add, sheet.box(745, 95, f"`c{sizes[1]}`", FOCUS, 78, height), colour=pink, width=3)
    sheet.chain(
        sheet.dot(640, 95, pink, 4), squash, show, sheet.box(745, 200, f"`h{sizes[1]}`", DATA, 78, height)
    )
    sheet.arrow(write, add, label="what is written")
    gates = {"f": "forget gate", "i": "input gate", "g": "candidate", "o": "output gate"}
    routes: tuple[list[Shape | Point], ...] = ([keep], [(325, 160), write], [write], [(575, 200), show])
    for x, (letter, words), route in zip((200, 325, 450, 575), gates.items(), routes, strict=True):
        gate = sheet.box(x, 262, f"{words}\n{'tanh' if letter == 'g' else 'σ'}({inside})", LEARNT, 112, 46)
        sheet.arrow(gate, *route)
        sheet.arrow(sheet.dot(x, 314), gate)
        sheet.text(x - 8, 221, f"`{letter}`", "right", weight="bold")
        sheet.note(x + 8, 221, "−1 to 1" if letter == "g" else "0 to 1", "left")
    sheet.line(sheet.box(58, 262, f"`h_prev{sizes[1]}`", DATA, 84, height), (112, 262), (112, 314))
    sheet.line(sheet.box(58, 314, f"`x{sizes[0]}`", DATA, 84, height), (575, 314))
    sheet.dot(112, 314)


def draw_tower(sheet: Sheet, x: float, floors: dict[int, tuple[str, Kind]]) -> list[Shape]:
    """Draw a box at each height, with an arrow to the next."""
    boxes = [sheet.box(x, y, words, kind, 190, 26) for y, (words, kind) in floors.items()]
    sheet.chain(*boxes)
    return boxes


def draw_two_sides(
    sheet: Sheet, width: str, depth: str, positions: str, fed: str
) -> tuple[list[Shape], list[Shape]]:
    """Draw the encoder up to its memory, and the decoder up to its last norm."""
    sides = []
    encoder = {432: "self-attention", 376: "feed-forward", 304: "norm"}
    decoder = {432: "causal self-attention", 376: "cross-attention", 308: "feed-forward", 226: "norm"}
    for x, ids, side, layers in (
        (225, "source (B, S)", "source", encoder),
        (565, f"{fed} (B, T)", "target", decoder),
    ):
        top = sorted(layers)[1] - 46
        sheet.group(x - 103, top, x + 103, 460, "", FIXED)
        sheet.note(x - 96, top + 14, f"× {depth}", "left")
        foot = {590: (f"`{ids}`", DATA), 544: (f"`{side}_embedding`", LEARNT), 490: (positions, FIXED)}
        sides.append(draw_tower(sheet, x, foot | {y: (words, LEARNT) for y, words in layers.items()}))
    memory = sheet.box(225, 226, f"`memory (B, S, {width})`", FOCUS, 190, 26)
    sheet.arrow(sides[0][-1], memory)
    sheet.arrow(memory, (375, 226), (375, 376), sides[1][4], colour=FOCUS.edge, width=2.5)
    sheet.note(328, 204, "keys and\nvalues", "left", FOCUS)
    sheet.note(573, 404, "queries", "left")
    sheet.text(225, 624, "`encode(source)`", weight="bold")
    sheet.text(565, 624, "`decode(tokens, state)`", weight="bold")
    sheet.group(16, 48, 390, 168, "Inside each attention or feed-forward box", FIXED)
    norm, add = sheet.box(110, 140, "norm", LEARNT, 70, 26), sheet.circle(330, 96, "+")
    part = sheet.box(230, 140, "that part", LEARNT, 100, 26)
    sheet.chain((30, 96), add, (376, 96))
    sheet.arrow(sheet.dot(50, 96), (50, 140), norm)
    sheet.arrow(norm, part)
    sheet.arrow(part, (330, 140), add)
    sheet.note(190, 85, "x goes straight on, and is added to")
    return sides[0], sides[1]
