"""The diagrams of lab 3. The function `some_name` draws some-name.png."""

import math

import numpy as np

from labkit_exercises.shared.diagrams.kit import DATA, FAINT, FIXED, FOCUS, HIDDEN, LEARNT, Sheet
from labkit_exercises.shared.diagrams.parts import draw_both_ways, draw_mix, draw_numbers, softmax


def query_and_keys() -> Sheet:
    sheet = Sheet("A query equal to key 2 favours value 2, but most of the weight is still elsewhere", 330)
    scores = np.eye(5)[2]
    product = sheet.box(165, 220, "dot\nproduct\nwith $q$", FIXED, 70, 190)
    normalize = sheet.box(345, 220, "softmax", FIXED, 70, 190)
    total = sheet.box(655, 220, "sum", FIXED, 50, 190)
    sheet.arrow(sheet.box(165, 66, "$q = k_2$", FOCUS), product, label="the query")
    for i, (score, weight) in enumerate(zip(scores, softmax(scores), strict=True)):
        y, kind = 144 + 38 * i, FOCUS if score else DATA
        shown = sheet.box(255, y, f"{score:g}", kind, 44)
        sheet.arrow(sheet.box(60, y, f"$k_{i}$", kind, 56), product)
        sheet.chain(product, shown, normalize)
        bar = sheet.box(410 + 130 * weight, y, "", kind, 260 * weight, 16)
        sheet.arrow(normalize, bar)
        sheet.text(524, y, f"{weight:.2f} ×", "left")
        sheet.arrow(sheet.box(592, y, f"$v_{i}$", kind, 36), total)
    sheet.arrow(total, sheet.box(748, 220, "output", DATA, 72))
    for x, words in ((60, "keys"), (255, "scores"), (475, "weights, which sum to 1"), (592, "values")):
        sheet.note(x, 116, words)
    return sheet.key(follow="the key that matches")


def single_query_attention() -> Sheet:
    sheet = Sheet("One query, three source words: score, normalize, average (one sentence is shown)", 345)
    sheet.group(140, 44, 786, 335, "SingleQueryScaledDotProductAttention")
    q, keys, values = np.array([[0, 2]]), np.array([[2, 0], [0, 2], [-2, 0]]), [[10, 0], [20, 5], [90, 0]]
    query = draw_numbers(sheet, 272, 122, q, "q\n(B, kq_dim)")
    memory = draw_numbers(sheet, 72, 236, values, "encoder_outputs\n(S, B, 2E)")
    scorer = sheet.box(370, 236, "$q \\cdot k_s / \\sqrt{d}$", FIXED, 88, 40)
    hidden = draw_numbers(sheet, 72, 122, [[1, 3, 0]], "hidden\n(B, D)")
    sheet.chain(hidden, sheet.box(188, 122, "linear", LEARNT, 60), query)
    projection = sheet.box(188, 236, "linear", LEARNT, 60)
    sheet.chain(memory, projection, draw_numbers(sheet, 272, 236, keys, "k\n(S, B, kq_dim)"), scorer)
    sheet.arrow(query, (370, 122), scorer)
    names = "scores\n(B, S)", "alpha\n(B, S)", "context\n(B, 2E)"
    total = draw_mix(sheet, scorer, keys @ q.T / math.sqrt(2), values, names)
    sheet.arrow(memory, (72, 318), (total.x, 318), total)
    sheet.note(330, 306, "the values are the encoder's outputs, not projected")
    return sheet.key(follow="the weights, which sum to 1")


def three_contexts() -> Sheet:
    sheet = Sheet("The same encoder outputs, weighted in three ways (the numbers are made up)", 285)
    peaked = [[0.7, 0.1, 0.1, 0.1], [0.1, 0.1, 0.7, 0.1], [0.1, 0.1, 0.1, 0.7]]
    panels = {
        "no attention": ([[0.0] * 4] * 3, "zeros", "the decoder has only its hidden state"),
        "mean pooling": ([[0.25] * 4] * 3, "the mean", "the same at every step"),
        "dot product": (peaked, "a selection", "depends on the hidden state"),
    }
    for panel, (name, (weights, context, words)) in enumerate(panels.items()):
        left, entries = 90 + 240 * panel, [[f"{weight:g}" for weight in row] for row in weights]
        kinds = [[FOCUS if weight > 0.5 else DATA if weight else HIDDEN for weight in row] for row in weights]
        steps = ['step for "a"', '"dog"', '"runs"'] * (panel == 0)
        grid = sheet.grid(left, 96, entries, kinds, (50, 30), steps, ["ein", "kleiner", "Hund", "rennt"])
        sheet.heading(grid.x, 58, name)
        result = sheet.box(grid.x, 240, f"context: {context}", DATA, 170)
        sheet.arrow(grid, result, label="$\\Sigma_s\\ \\alpha_s\\, e_s$")
        sheet.note(grid.x, 270, words)
    return sheet.key(follow="most of the weight", hidden="no weight")


def decoder_step() -> Sheet:
    sheet = Sheet("One step of the decoder: update the hidden state, attend, and combine the two", 340)
    sheet.group(128, 44, 668, 290, "Decoder")
    gru, join = sheet.box(230, 240, "GRU", LEARNT, 80, 36), sheet.box(500, 96, "concat", FIXED, 62)
    attention = sheet.box(390, 168, "`attention`", LEARNT, 100, 36)
    sheet.arrow(sheet.box(230, 320, "`embedded (B, T, W)`", DATA, 170, 26), gru)
    sheet.note(325, 320, "$x_t$, the previous word", "left")
    sheet.arrow(sheet.box(62, 240, "`hidden\n(B, D)`", FOCUS, 92, 42), gru, colour=FOCUS.edge, width=2.5)
    sheet.arrow(gru, sheet.box(734, 240, "`hidden\n(B, D)`", FOCUS, 100, 42), colour=FOCUS.edge, width=2.5)
    sheet.text(158, 226, "$h_{t-1}$", colour=FOCUS.edge, size=12)
    sheet.text(300, 226, "$h_t$", colour=FOCUS.edge)
    sheet.arrow(sheet.dot(390, 240, FOCUS.edge, 4), attention, label="the query")
    sheet.arrow(sheet.dot(515, 240, FOCUS.edge, 4), join)
    sheet.text(523, 205, "$h_t$", "left")
    sheet.arrow(sheet.box(62, 168, "`memory\n(B, S, 2E)`", DATA, 92, 42), attention)
    sheet.note(235, 156, "keys and values")
    sheet.arrow(attention, (390, 96), join)
    sheet.note(382, 120, "the context $c_t$, of size 2E", "right")
    projection = sheet.box(604, 96, "linear", LEARNT, 80)
    sheet.chain(join, projection, sheet.box(734, 96, "`features\n(B, T, W)`", DATA, 100, 42))
    alphas = sheet.box(734, 168, "`alphas\n(B, T, S)`", DATA, 100, 42)
    sheet.arrow(attention, alphas, colour=FAINT, dashed=True)
    sheet.note(460, 264, "the context does not go back into the GRU")
    return sheet.key(follow="the hidden state, passed to the next step")


def bidirectional_encoder() -> Sheet:
    sheet = Sheet("Two GRUs read in opposite directions, and end at opposite ends", 340)
    joined, forwards, backwards = draw_both_ways(sheet, ["ein", "Hund", "rennt"], "GRU", 92)
    for position, state in enumerate(joined, 1):
        sheet.text(state.x, 60, f"$e_{position}$")
    sheet.text(100, 92, "`memory\n(B, S, 2E)`")
    sheet.text(100, 268, "`embedded\n(B, S, W)`")
    join = sheet.box(710, 208, "concat: (B, 2E)", FIXED, 130)
    sheet.arrow(forwards, join, colour=FOCUS.edge, width=2)
    sheet.arrow(backwards, (30, 158), (30, 318), (710, 318), join, colour=FOCUS.edge, width=2)
    sheet.note(604, 194, "last[0]", kind=FOCUS)
    sheet.note(105, 145, "last[1]", kind=FOCUS)
    sheet.note(370, 306, "each of these two states has read the whole sentence", kind=FOCUS)
    bridge = sheet.box(710, 150, "bridge:\nlinear, then tanh", LEARNT, 130, 42)
    sheet.chain(join, bridge, sheet.box(710, 84, "`hidden\n(B, D)`", DATA, 90, 42))
    return sheet.key(follow="a GRU's hidden state, (B, E)")
