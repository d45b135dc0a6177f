"""The diagrams of lab 6. The function `some_name` draws some-name.png."""

import math

from labkit_exercises.shared.diagrams.kit import DATA, FAINT, FIXED, FOCUS, HIDDEN, LEARNT, Sheet


def length_batching() -> Sheet:
    sheet = Sheet("The same six sentences: batching by length leaves less padding to compute", 290)
    lengths = [3, 8, 3, 7, 2, 8]
    for left, name, order in ((96, "in random order", lengths), (500, "sorted by length", sorted(lengths))):
        sheet.heading(left + 120, 58, name)
        batches = order[:3], order[3:]
        for index, batch in enumerate(batches):
            kinds = [[DATA] * length + [HIDDEN] * (max(batch) - length) for length in batch]
            grid = sheet.grid(left, 80 + 90 * index, [[""] * max(batch)] * 3, kinds, (30, 24))
            sheet.note(left - 10, grid.y, f"batch {index}", "right")
        slots = sum(3 * max(batch) for batch in batches)
        padding = slots - sum(lengths)
        sheet.text(left + 120, 268, f"{padding} of {slots} positions are padding: {padding / slots:.0%}")
    return sheet.key(hidden="padding")


def key_value_cache() -> Sheet:
    sheet = Sheet("Earlier keys and values never change, so keep them and compute only the new ones", 470)
    words = ["<s>", "a", "dog", "runs"]
    token = sheet.box(62, 170, "new token:\nruns", FOCUS, 98, 42)
    attention = sheet.box(610, 170, "attention", FIXED, 90, 200)
    for y, name in ((82, "query"), (150, "key"), (250, "value")):
        projection = sheet.box(190, y + 30 * (name != "query"), name, LEARNT, 64)
        sheet.arrow(token, (130, token.y), (130, projection.y), projection)
        rows = words[-1:] if name == "query" else words
        kinds = [[FOCUS if word == "runs" else DATA] * 6 for word in rows]
        top = projection.y + 10 - 20 * len(rows)
        grid = sheet.grid(330, top, [[""] * 6] * len(rows), kinds, (20, 20), rows)
        sheet.arrow(projection, (290, projection.y), label="" if name == "query" else "append")
        sheet.arrow(grid, attention, label="one query" if name == "query" else f"all the {name}s")
    sheet.arrow(attention, sheet.box(738, 170, "output for\nruns alone", DATA, 96, 42))
    for left, name, cached in ((130, "without a cache", False), (520, "with a cache", True)):
        kinds = [
            [HIDDEN if key > step else DATA if cached and key < step else FOCUS for key in range(4)]
            for step in range(4)
        ]
        steps = [f"step {step}" for step in range(1, 5)]
        grid = sheet.grid(left, 370, [[""] * 4] * 4, kinds, (50, 22), steps, words)
        sheet.heading(grid.x, 334, f"{name}: {sum(row.count(FOCUS) for row in kinds)} positions computed")
    return sheet.key(follow="computed at this step", hidden="not generated yet")


def orthogonalise() -> Sheet:
    sheet = Sheet("Orthogonalizing a gradient: five steps bring all its singular values near 1", 345)
    values = [10, 3, 1, 0.2]
    values = [value / math.hypot(*values) for value in values]
    sheet.line((50, 200), (784, 200), colour=FAINT, dashed=True)
    sheet.note(42, 200, "1", "right")
    sheet.note(42, 290, "0", "right")
    for step in range(6):
        x, turns = 108 + 123 * step, [math.radians(degrees) for degrees in range(0, 361, 5)]
        sheet.heading(x, 56, f"step {step}" if step else "normalized")
        outline = (
            (x + 40 * values[0] * math.cos(turn), 122 + 40 * values[-1] * math.sin(turn)) for turn in turns
        )
        sheet.line(*outline, colour=DATA.edge, width=2)
        sheet.line((x, 122 - 40 * values[-1]), (x, 122 + 40 * values[-1]), colour=FOCUS.edge, width=2)
        for index, value in enumerate(values):
            kind = FOCUS if index == 3 else DATA
            sheet.box(x - 36 + 24 * index, 290 - 45 * value, "", kind, 18, 90 * value)
        sheet.note(x + 36, 304, f"{values[-1]:.2f}", kind=FOCUS)
        values = [3.4445 * s - 4.775 * s**3 + 2.0315 * s**5 for s in values]
    bars = "Bars: the four singular values of one matrix."
    sheet.note(400, 330, f"{bars} Above them: how the first and the last stretch a circle.")
    return sheet.key(follow="the singular value that was smallest at first")
