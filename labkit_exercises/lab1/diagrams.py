"""The diagrams of lab 1. The function `some_name` draws some-name.png."""

import math

from labkit_exercises.shared.diagrams.kit import DATA, FIXED, FOCUS, HIDDEN, LEARNT, YOURS, Sheet
from labkit_exercises.shared.diagrams.parts import draw_both_ways, draw_cell


def reber_automaton() -> Sheet:
    sheet = Sheet("The Reber grammar: every move writes a letter", 470)
    places = [(170, 185), (310, 120), (310, 250), (490, 120), (490, 250), (630, 185)]
    states = [sheet.circle(*place, str(state), DATA, 20) for state, place in enumerate(places)]
    sheet.arrow((70, 185), states[0])
    sheet.arrow(states[5], (730, 185))
    for x, y, letter in ((110, 172, "B"), (690, 172, "E")):
        sheet.heading(x, y, letter)
    for start, letter, end in ("0T1", "0P2", "1X3", "2V4", "3X2", "3S5", "4P3", "4V5"):
        a, b = states[int(start)], states[int(end)]
        sheet.arrow(a, b)
        aside = 13 / math.hypot(b.x - a.x, b.y - a.y)
        sheet.heading((a.x + b.x) / 2 + aside * (b.y - a.y), (a.y + b.y) / 2 - aside * (b.x - a.x), letter)
    for state, letter, side in ((states[1], "S", -1), (states[2], "T", 1)):
        turns = [math.radians(degrees) for degrees in (*range(-140, 111, 10), 140)]
        sheet.arrow(
            *((state.x + 18 * math.sin(turn), state.y + side * (30 + 18 * math.cos(turn))) for turn in turns)
        )
        sheet.heading(state.x + 32, state.y + side * 40, letter)
    sheet.heading(16, 335, "The embedded grammar: the second letter must be remembered until the end", "left")
    first, last = sheet.box(90, 410, "B", DATA, 40), sheet.box(710, 410, "E", DATA, 40)
    for y, letter in ((380, "T"), (440, "P")):
        opening, closing = sheet.box(200, y, letter, FOCUS, 40), sheet.box(600, y, letter, FOCUS, 40)
        sheet.arrow(first, (90, y), opening)
        sheet.chain(opening, sheet.box(400, y, "Reber strings, such as BTSXSE", DATA, 260), closing)
        sheet.arrow(closing, (710, y), last)
    sheet.note(400, 410, "the same on both paths, so they do not reveal the letter")
    return sheet.key(follow="these two must match")


def padded_batch() -> Sheet:
    sheet = Sheet("A batch is a rectangle, and its lengths say where each row really stops", 235)
    sequences = ["101", "1", "01101"]
    sheet.text(112, 62, "`sequences`")
    for row, bits in enumerate(sequences):
        sheet.grid(22, 96 + 36 * row, [list(bits)], DATA, (36, 28))
    entries = [[*bits, *["−1"] * (5 - len(bits))] for bits in sequences]
    kinds = [[*[DATA] * (len(bits) - 1), FOCUS, *[HIDDEN] * (5 - len(bits))] for bits in sequences]
    batch = sheet.grid(384, 98, entries, kinds, (44, 32), columns=list("01234"))
    sheet.chain((212, 146), sheet.box(292, 146, "`pad_batch`", YOURS, 100), batch)
    sheet.note(292, 176, "fill = −1")
    sheet.text(batch.x, 62, "`(B, T) = (3, 5)`")
    sheet.grid(630, 98, [[str(len(bits))] for bits in sequences], DATA, (44, 32))
    sheet.text(652, 62, "`lengths`")
    for row, bits in enumerate(sequences):
        sheet.note(684, 114 + 32 * row, f"ends at step {len(bits) - 1}", "left", FOCUS)
    sheet.note(batch.x, 214, "only the longest row ends in the last column")
    return sheet.key(follow="the last real step: length − 1", hidden="padding")


def bilstm_tagger() -> Sheet:
    sheet = Sheet("Each word is tagged from what came before it and what comes after it", 470)
    sheet.group(164, 102, 760, 332, "")
    joined, _, _ = draw_both_ways(sheet, ["vector"] * 4, "LSTM", 186)
    embedding = sheet.box(455, 408, "embedding: one learned vector for each word", LEARNT, 562, 26)
    tags = {"my": "PRON", "back": "NOUN", "hurts": "VERB", ".": "PUNCT"}
    for state, (word, tag) in zip(joined, tags.items(), strict=True):
        logits = sheet.grid(state.x - 42, 68, [[""] * 6], DATA, (14, 20))
        sheet.chain(state, sheet.box(state.x, 130, "linear", LEARNT, 70), logits)
        sheet.note(state.x, 56, f"highest: {tag}")
        sheet.arrow(sheet.box(state.x, 452, word, DATA, 70, 26), embedding)
        sheet.arrow(embedding, (state.x, 376))
    shapes = {
        78: "logits\n(B, T, n_tags)",
        186: "(B, T,\n 2 * hidden_size)",
        362: "vectors\n(B, T, input_size)",
        452: "words (B, T)",
    }
    for y, words in shapes.items():
        sheet.text(16, y, f"`{words}`", "left", size=12)
    sheet.text(16, 130, "BiLSTMTagger", "left", YOURS.edge, size=12, weight="bold")
    sheet.note(16, 252, "reads right to left", "left")
    sheet.note(16, 302, "reads left to right", "left")
    return sheet.key(follow="an LSTM's state, passed on")


def training_loop() -> Sheet:
    sheet = Sheet("One step for each batch, and what it does to one weight (SGD, learning rate 0.1)", 345)
    sheet.group(16, 44, 784, 240, "train: for each epoch, for each batch (x, y)")
    steps = {
        "zero_grad": "reset the\ngradients",
        "model": "turn x\ninto logits",
        "loss_fn": "compare the\nlogits with y",
        "backward": "add the gradient\nto each .grad",
        "step": "move each weight\nagainst its .grad",
    }
    boxes = []
    for index, (name, job) in enumerate(steps.items()):
        kind = LEARNT if name == "model" else FIXED
        boxes.append(sheet.box(150 + 136 * index, 160, f"`{name}`", kind, 84, 32))
        sheet.note(boxes[-1].x, 204, job)
    for start, end, label in zip(boxes, boxes[1:], ("", "logits", "loss", ""), strict=False):
        sheet.arrow(start, end, label=label)
    for name, reader in (("x", boxes[1]), ("y", boxes[2])):
        sheet.arrow(sheet.box(reader.x, 110, f"`{name}`", DATA, 44, 24), reader)
    sheet.arrow(boxes[-1], (764, 160), (764, 82), (56, 82), (56, 160), boxes[0])
    sheet.note(690, 70, "the next batch")
    table = [["0.5", "0.5", "0.5", "0.5", "0.3"], ["0", "0", "0", "2", "2"]]
    changed = {(1, 0), (1, 3), (0, 4)}
    sheet.grid(
        82, 256, table, lambda *place: FOCUS if place in changed else DATA, (136, 26), ["weight", ".grad"]
    )
    words = (
        "Without zero_grad, that 2 would still be there, and the next batch's gradient would be added to it."
    )
    sheet.note(422, 328, words)
    return sheet.key(follow="what has just changed")


def unrolled_rnn() -> Sheet:
    sheet = Sheet("One unit with a loop is a chain of copies that share their weights", 280)
    unit = sheet.box(80, 150, "unit\n$w_x, w_h, b$", LEARNT, 96, 48)
    sheet.chain(sheet.box(80, 225, "$x_t$", width=50), unit, sheet.box(80, 72, "$h_t$", width=50))
    sheet.arrow(sheet.dot(80, 110), (150, 110), (150, 150), unit, colour=FOCUS.edge, width=2)
    sheet.text(156, 130, "$h_{t-1}$", "left", FOCUS.edge)
    sheet.note(100, 262, "as it is written")
    sheet.text(225, 150, "=", size=24)
    h, before = 0.0, sheet.box(295, 150, "$h_0 = 0$", FOCUS, 66)
    for t, x in enumerate((1, 0, 0), 1):
        h, at = math.tanh(x + 0.5 * h), 270 + 150 * t
        unit = sheet.box(at, 150, "unit\n$w_x, w_h, b$", LEARNT, 96, 48)
        output = sheet.box(at, 72, f"$h_{t} = {h:.2f}$", DATA, 96)
        sheet.chain(sheet.box(at, 225, f"$x_{t} = {x}$", width=70), unit, output)
        sheet.arrow(before, unit, label=f"$h_{t - 1}$" * (t > 1), colour=FOCUS.edge, width=2)
        before = unit
    sheet.note(
        525, 262, "unrolled, with $w_x = 1$, $w_h = 0.5$ and $b = 0$: the first input fades at every step"
    )
    return sheet.key(follow="the hidden state, passed from step to step")


def scalar_lstm() -> Sheet:
    sheet = Sheet("One step of an LSTM: keep part of the cell state, add to it, and show part of it", 365)
    draw_cell(sheet, "one step of lstm_forward", "×", ("", ""), "sum")
    sheet.note(
        400, 352, "Each sum, or pre-activation, has its own weight for x, weight for h_prev, and bias."
    )
    return sheet.key(follow="the cell state: the memory")


def backprop_through_time() -> Sheet:
    sheet = Sheet("The gradient runs backwards, and every step adds a term to each weight's derivative", 335)
    pink = FOCUS.edge
    dc, dh = sheet.box(750, 90, "`dc = 0`", FOCUS, 72), sheet.box(750, 200, "`dh`", FOCUS, 72)
    sheet.note(750, 229, "from the loss")
    sheet.text(750, 248, "$h_3 - y$")
    for t in (3, 2, 1):
        left = 16 + 232 * (t - 1)
        sheet.group(left, 46, left + 204, 240, f"step {t}", FIXED)
        add = sheet.circle(left + 168, 90, "+")
        forget = sheet.box(left + 42, 90, f"$\\times f_{t}$", FIXED, 50)
        output = sheet.box(left + 168, 146, "via $h$\nto $c$", FIXED, 54, 42)
        gates = sheet.box(left + 120, 200, "$\\delta^i\\ \\delta^f$\n$\\delta^o\\ \\delta^g$", YOURS, 56, 52)
        weights = sheet.box(left + 40, 200, "$\\times\\,w_{\\cdot h}$\nand add", FIXED, 66, 52)
        for start, end in ((dc, add), (add, forget), (dh, gates), (gates, weights)):
            sheet.arrow(start, end, colour=pink, width=2)
        sheet.arrow(sheet.dot(left + 168, 200, pink), output, colour=pink, width=2)
        sheet.arrow(output, add, colour=pink, width=2)
        sheet.arrow(sheet.dot(left + 120, 90, pink), gates, colour=pink, width=2)
        sheet.arrow(gates, sheet.box(left + 120, 282, f"$\\delta^i_{t}\\ x_{t}$", DATA, 70, 32))
        sheet.text(left + 236 - 20 * (t == 3), 282, "=" if t == 3 else "+", size=18)
        if t < 3:
            sheet.text(left + 218, 77, "`dc`", colour=pink)
            sheet.text(left + 218, 187, "`dh`", colour=pink)
        dc, dh = forget, weights
    sheet.box(750, 282, "$\\partial L / \\partial w_{ix}$", DATA, 76, 32)
    words = "dc goes back through the forget gate alone. dh goes back through all four pre-activations."
    sheet.note(400, 320, words)
    return sheet.key(follow="the gradient, from right to left")
