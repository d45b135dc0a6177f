"""The diagrams of lab 4. The function `some_name` draws some-name.png."""

import math
from statistics import median

from labkit_exercises.shared.diagrams import kit
from labkit_exercises.shared.diagrams.kit import DATA, FAINT, FIXED, FOCUS, HIDDEN, INK, LEARNT, YOURS, Sheet
from labkit_exercises.shared.diagrams.parts import draw_tower, draw_two_sides


def beam_tree() -> Sheet:
    sheet = Sheet("A beam of two finds a more probable sentence than greedy decoding does", 345)
    start = sheet.box(50, 205, "BOS", DATA, 60)
    firsts = {"le": (0.6, (0.4, 0.35, 0.25)), "un": (0.4, (0.05, 0.9, 0.05))}
    verdicts = {"le chat": "kept; greedy decoding ends here", "un chien": "kept, and the best"}
    sheet.heading(205, 58, "step 1")
    sheet.heading(480, 58, "step 2: keep the best two of all six")
    for branch, (first, (probability, following)) in enumerate(firsts.items()):
        y, pen = 138 + 134 * branch, (FOCUS if branch else DATA)
        parent = sheet.box(205, y, f"{first}  {probability}", pen, 84)
        sheet.arrow(start, (110, start.y), (110, y), parent, label=str(probability), colour=pen.edge, width=2)
        for row, (second, after) in enumerate(zip(("chat", "chien", "rat"), following, strict=True)):
            words, at = f"{first} {second}", y + 42 * (row - 1)
            kind = pen if words in verdicts else HIDDEN
            child = sheet.box(465, at, f"{words}  {probability * after:.2f}", kind, 136)
            colour, width = (kind.edge, 2) if words in verdicts else (FAINT, 1)
            stem = [parent] * (words in verdicts)
            sheet.arrow(*stem, (295, y), (295, at), child, label=f"× {after}", colour=colour, width=width)
            sheet.note(545, at, verdicts.get(words, ""), "left", kind)
    return sheet.key(follow="what greedy decoding misses", hidden="dropped")


def head_split() -> Sheet:
    sheet = Sheet("Heads divide each token's features (one sentence: T = 3, d_model = 8, h = 2, d = 4)", 325)

    def by_head(_: int, column: int) -> kit.Kind:
        return FOCUS if column >= 4 else DATA

    numbers = [[str(8 * row + column) for column in range(8)] for row in range(3)]
    whole = sheet.grid(44, 140, numbers, by_head, (22, 24), rows=["the", "cat", "sat"])
    joined = sheet.grid(640, 140, [[""] * 8] * 3, by_head, (18, 24))
    split, join = sheet.box(266, 176, "`split`", YOURS, 54), sheet.box(596, 176, "`join`", YOURS, 48)
    sheet.arrow(sheet.box(whole.x, 84, "project q, k and v,\nand split each alike", LEARNT, 156, 44), whole)
    sheet.arrow(whole, split)
    sheet.arrow(join, joined)
    for head, (top, kind) in enumerate(((76, DATA), (204, FOCUS))):
        part = sheet.grid(300, top, [row[4 * head : 4 * head + 4] for row in numbers], kind, (22, 24))
        mixed = sheet.grid(504, top, [[""] * 4] * 3, kind, (18, 24))
        sheet.heading(part.x, top - 13, f"head {head}")
        sheet.arrow(split, (split.x, part.y), part)
        sheet.chain(part, sheet.box(446, part.y, "`attend`", YOURS, 66), mixed)
        sheet.arrow(mixed, (join.x, mixed.y), join)
    sheet.note(446, 176, "each head has its own\nattention weights")
    sheet.arrow(joined, sheet.box(joined.x, 84, "output projection\nmixes the heads", LEARNT, 136, 44))
    for x, shape in ((whole.x, "d_model"), (344, "d"), (540, "d"), (joined.x, "d_model")):
        sheet.text(x, *((294, "`(B, h, T, d)`") if shape == "d" else (230, "`(B, T, d_model)`")))
    sheet.note(400, 316, "Every head has every token, and only some of its features.")
    return sheet.key(follow="head 1's columns")


def layer_norm() -> Sheet:
    sheet = Sheet("Layer normalization works on the features of one token, and sees no other token", 330)
    followed = ["1", "1", "5", "5"]
    tokens = [followed, ["10", "10", "50", "50"], ["0", "7", "−2", "3"]]
    names = ["token 0", "token 1", "token 2"]
    sheet.text(165, 60, "`x: (B, T, width)`")
    first = sheet.grid(85, 80, tokens, lambda row, _: DATA if row else FOCUS, rows=names)
    sheet.note(165, 172, "sentence 0")
    sheet.grid(85, 200, [["4", "1", "0", "−6"], ["2", "9", "3", "3"], ["−1", "0", "8", "2"]], rows=names)
    sheet.note(165, 292, "sentence 1")
    sheet.group(300, 44, 784, 322, "LayerNorm")
    divide = "divide by $\\sqrt{\\sigma^2 + \\varepsilon}$, where $\\sigma^2 = 4$"
    steps = [
        (followed, "subtract the mean, $\\mu = 3$", FIXED),
        (["−2", "−2", "2", "2"], divide, FIXED),
        (["−1", "−1", "1", "1"], "times gain (1, 2, 1, 3), plus bias (0, 0, 1, 0)", LEARNT),
    ]
    sheet.arrow(first.right(-26), (330, 93), colour=FOCUS.edge, width=2)
    for index, (values, words, kind) in enumerate(steps):
        row = sheet.grid(330, 80 + 68 * index, [values], DATA if index else FOCUS, (34, 26))
        sheet.arrow(row.bottom(), (row.x, row.y + 55))
        operation = sheet.box(608, row.y + 34, words, kind, 324, 32)
        sheet.line((row.x, row.y + 32), operation, dashed=True, colour=kind.edge)
    sheet.grid(330, 284, [["−1", "−2", "2", "3"]], DATA, (34, 26))
    sheet.note(478, 229, "now mean 0 and variance 1", "left")
    sheet.note(478, 297, "the same gain and bias serve every token", "left")
    return sheet.key(follow="one token's vector")


def residual_stream() -> Sheet:
    sheet = Sheet("A pre-norm encoder layer: each sublayer reads the residual stream, and adds to it", 280)
    sheet.group(100, 44, 700, 270, "EncoderLayer")
    before = sheet.box(48, 92, "`x`", FOCUS, 56)
    sublayers = {"SelfAttention": "moves information\nbetween tokens", "MLP": "works on each\ntoken alone"}
    for left, (name, job) in zip((150, 445), sublayers.items(), strict=True):
        norm = sheet.box(left, 148, "`Norm`", LEARNT, 64)
        drop = sheet.box(left + 200, 148, "`Dropout`", FIXED, 76)
        sublayer = sheet.box(left + 100, 200, f"`{name}`", LEARNT, 130, 34)
        add = sheet.circle(left + 200, 92, "+")
        sheet.arrow(before, add, colour=FOCUS.edge, width=4)
        sheet.arrow(sheet.dot(left, 92, FOCUS.edge, 5), norm)
        sheet.arrow(norm, (left, 200), sublayer)
        sheet.arrow(sublayer, (left + 200, 200), drop)
        sheet.arrow(drop, add)
        sheet.note(left + 100, 242, job)
        before = add
    sheet.arrow(sheet.box(250, 148, "`mask`", DATA, 54, 24), (250, 183))
    sheet.text(545, 76, "`(B, T, d_model)`", colour=FOCUS.edge, size=12)
    sheet.arrow(before, sheet.box(752, 92, "`new x`", FOCUS, 64), colour=FOCUS.edge, width=4)
    return sheet.key(follow="the residual stream, which is only added to")


def masks() -> Sheet:
    sheet = Sheet("A mask is True where a query (a row) may look at a key (a column)", 330)
    source, target = ["the", "cat", "sleeps", "PAD", "PAD"], ["BOS", "le", "chat", "dort"]
    sheet.text(225, 58, "`source_mask: (B, 1, 1, S)`", weight="bold")
    line = [["True" if word != "PAD" else "False" for word in source]]
    kinds = [[DATA] * 3 + [HIDDEN] * 2]
    row = sheet.grid(100, 96, line, kinds, (50, 28), columns=source)
    spread = sheet.grid(100, 170, line * 4, kinds * 4, (50, 28), rows=[f"query {i}" for i in range(4)])
    sheet.arrow(row, spread, label="broadcast")
    sheet.note(225, 308, "No query sees padding, in the encoder\nor in the decoder's cross-attention.")
    sheet.text(630, 58, "`target_mask: (T, T)`", weight="bold")
    triangle = [[str(key <= query) for key in range(4)] for query in range(4)]
    sheet.grid(520, 96, triangle, lambda q, k: DATA if k <= q else HIDDEN, (55, 46.5), target, target)
    sheet.note(630, 308, 'The query "le" must predict "chat",\nso it may not see it.')
    return sheet.key(hidden="masked: its score becomes −∞, and its weight 0")


def median_pruning() -> Sheet:
    sheet = Sheet("A trial is stopped when it is worse than the earlier trials' median at the same step", 385)
    earlier: list[tuple[float, ...]] = [(5.0, 4.1, 3.7, 3.5), (5.7, 4.5, 4.2, 4.1), (6.4, 6.0, 5.8, 5.7)]

    def trace(losses: tuple[float, ...]) -> list[tuple[float, float]]:
        return [(130 + 150 * step, 60 + 90 * (6.5 - loss)) for step, loss in enumerate(losses)]

    sheet.line((80, 50), (80, 345), (610, 345), colour=FAINT)
    for loss in (4, 5, 6):
        sheet.note(72, trace((loss,))[0][1], str(loss), "right")
    sheet.text(36, 195, "validation loss", colour=FAINT, size=12, rotation=90)
    for step in range(4):
        sheet.note(130 + 150 * step, 360, f"validation {step + 1}")
    curves = [(losses, HIDDEN.edge, "an earlier trial") for losses in earlier[::2]]
    medians = tuple(map(median, zip(*earlier, strict=True)))
    curves.append((medians, INK, "an earlier trial, and the\nmedian of the three"))
    curves += [((5.25, 4.4, 3.95, 3.8), DATA.edge, "never above it: continues"), ((5.5, 4.7), FOCUS.edge, "")]
    for losses, colour, words in curves:
        points = [sheet.dot(*point, colour, 3.5) for point in trace(losses)]
        sheet.line(*points, colour=colour, width=2, dashed=colour == INK)
        ink = FAINT if colour == HIDDEN.edge else colour
        sheet.text(594, points[-1][1] - 6 * (colour == INK), words, "left", ink, size=12)
    x, y = trace((5.5, 4.7))[-1]
    remark = sheet.box(x + 140, y - 36, "4.7 is above 4.5: pruned", FOCUS, 200)
    sheet.arrow(remark.left(), (x + 7, y - 3), colour=FOCUS.edge)
    return sheet.key(follow="the trial that is stopped")


def _tip(centre: kit.Point, length: float, degrees: float) -> kit.Point:
    """Return the point at this distance and angle, measured anticlockwise from the x axis."""
    turn = math.radians(degrees)
    return centre[0] + length * math.cos(turn), centre[1] - length * math.sin(turn)


def _arc(sheet: Sheet, centre: kit.Point, radius: float, start: float, end: float) -> None:
    sheet.line(*(_tip(centre, radius, start + (end - start) * step / 20) for step in range(21)), colour=FAINT)


def sinusoid_clocks() -> Sheet:
    sheet = Sheet(
        "The sinusoidal encoding: frequencies from high to low, drawn as clocks (d_model = 16)", 335
    )
    speeds, positions = [10000 ** (-2 * i / 16) for i in range(3)], range(5)
    for i, speed in enumerate(speeds):
        x = 105 + 72 * i
        sheet.heading(x, 58, f"clock {i}")
        sheet.note(x, 79, f"$\\omega_{i}$ = {speed:.2g}")
        sheet.heading(382 + 92 * i, 58, f"clock {i}")
        for p in positions:
            centre, kind = (x, 114 + 44 * p), FOCUS if (p, i) == (2, 1) else FIXED
            sheet.circle(*centre, "", kind, 19)
            hand = _tip(centre, 17, 90 - math.degrees(p * speed))
            sheet.line(sheet.dot(*centre, radius=2), hand, width=2, over=True)
    for p in positions:
        sheet.text(45, 114 + 44 * p, f"$p = {p}$")
        sheet.arrow((285, 114 + 44 * p), (325, 114 + 44 * p), colour=FAINT)
    values = [[wave(p * speed) for speed in speeds for wave in (math.sin, math.cos)] for p in positions]
    table = [[f"{value:.2f}".replace("-", "−") for value in row] for row in values]
    kinds = [[FOCUS if (p, j // 2) == (2, 1) else DATA for j in range(6)] for p in positions]
    sheet.grid(336, 92, table, kinds, (46, 44), columns=["sin", "cos"] * 3)
    sheet.note(474, 326, "columns 0 to 5 of the encoding; five slower clocks fill the rest")
    centre, angle = (706, 202), 90 - math.degrees(2 * speeds[1])
    tip = _tip(centre, 78, angle)
    sheet.line(*(_tip(centre, 78, degrees) for degrees in range(0, 361, 5)), colour=FOCUS.edge)
    sheet.line(centre, _tip(centre, 78, 90), colour=HIDDEN.edge)
    sheet.line(centre, (tip[0], centre[1]), tip, colour=FOCUS.edge, dashed=True)
    sheet.arrow(sheet.dot(*centre), tip, width=2)
    _arc(sheet, centre, 30, angle, 90)
    sheet.text(698, 168, "$p\\,\\omega_i$", "right")
    sheet.note(728, 214, "sin", kind=FOCUS)
    sheet.note(tip[0] + 4, 184, "cos", "left", FOCUS)
    sheet.note(706, 96, "clock 1 at $p = 2$:\nan angle of 0.63 radians")
    return sheet.key(follow="one clock gives two columns")


def rotary_pairs() -> Sheet:
    sheet = Sheet("RoPE: after rotation, the angle between a query and a key depends on their offset", 375)
    sheet.text(120, 66, "a query's\nfeatures", "right")
    for i in range(3):
        names = [f"`x[{2 * i}]`", f"`x[{2 * i + 1}]`"]
        pair = sheet.grid(140 + 200 * i, 52, [names], FOCUS if i == 1 else DATA, (70, 28))
        sheet.note(pair.x, 96, f"pair {i} rotates by $p\\,\\omega_{i}$" + ("", ", less", ", less still")[i])
    words = "One pair of the query and the same pair of the key, as arrows."
    sheet.note(400, 128, f"{words} Here it rotates by 20° per position.")
    panels = {"before rotation": (0, 0), "query at 3, key at 1": (3, 1), "query at 6, key at 4": (6, 4)}
    for column, (words, positions) in enumerate(panels.items()):
        centre, (q, k) = (140 + 260 * column, 300), (45 + 20 * positions[0], 15 + 20 * positions[1])
        sheet.heading(centre[0], 162, words)
        sheet.line(_tip(centre, 112, 180), _tip(centre, 112, 0), colour=HIDDEN.edge, width=1)
        for name, length, start, angle, colour in (
            ("q", 100, 45, q, FOCUS.edge),
            ("k", 82, 15, k, DATA.edge),
        ):
            if column:
                sheet.arrow(centre, _tip(centre, length, start), colour=HIDDEN.edge, dashed=True)
            sheet.arrow(centre, _tip(centre, length, angle), colour=colour, width=2.5)
            sheet.text(*_tip(centre, length + 12, angle), f"${name}$", colour=colour)
        _arc(sheet, centre, 34, k, q)
        sheet.text(*_tip(centre, 54, (q + k) / 2 + 6 * (column == 1)), f"{q - k}°", size=12)
        turns = f"$q$ turns by {20 * positions[0]}°, and $k$ by {20 * positions[1]}°"
        sheet.note(centre[0], 320, turns if column else "the angle that the tokens give")
    sheet.line((290, 334), (290, 342), (770, 342), (770, 334), colour=FAINT)
    sheet.text(530, 358, "the same offset: the same angle, and so the same dot product")
    return sheet.key(follow="the pair that is drawn")


def transformer() -> Sheet:
    sheet = Sheet("The improved Transformer: pre-norm layers, a final norm and a readout layer", 640)
    sheet.group(110, 262, 340, 516, "Encoder")
    sheet.group(450, 184, 680, 516, "Decoder")
    source, target = draw_two_sides(sheet, "width", "depth", "+ 0.5 × positions", "written")
    floors = {
        154: ("`readout`", LEARNT),
        108: ("`features (B, n, width)`", DATA),
        62: ("next-token logits", LEARNT),
    }
    sheet.arrow(target[-1], draw_tower(sheet, 565, floors)[0])
    sheet.note(670, 154, "of the last n\npositions", "left")
    sheet.note(670, 62, "the same matrix as\ntarget_embedding", "left")
    for x, side, reader in (
        (54, "source", source[3]),
        (744, "target", target[3]),
        (744, "source", target[4]),
    ):
        sheet.arrow(sheet.box(x, reader.y, f"{side}\nmask", DATA, 70, 42), reader)
    return sheet.key(follow="all that the decoder knows of the source")


def transformer_2017() -> Sheet:
    sheet = Sheet("The 2017 Transformer: an encoder reads the source, and a decoder predicts the target", 600)
    add_and_norm = ("add and normalize", LEARNT)
    towers = []
    for x, side, words, sublayers in (
        (205, "source", "the cat sleeps EOS", ["self-attention", "feed-forward"]),
        (595, "target", "BOS le chat dort", ["causal self-attention", "cross-attention", "feed-forward"]),
    ):
        floors = {574: (f"`{words}`", DATA), 532: (f"{side} embedding", LEARNT)}
        floors[490] = ("+ positional encoding", FIXED)
        for index, name in enumerate(sublayers):
            floors |= {424 - 94 * index: (name, LEARNT), 384 - 94 * index: add_and_norm}
        top = min(floors) - 42
        sheet.group(x - 135, top, x + 115, 464, "", FIXED)
        sheet.note(x - 128, top + 14, f"{'encoder' if side == 'source' else 'decoder'} layer × N", "left")
        towers.append(draw_tower(sheet, x, floors))
        for sublayer, total in zip(towers[-1][3::2], towers[-1][4::2], strict=True):
            below, beside = sublayer.y + 28, x - 118
            sheet.arrow(sheet.dot(x, below), (beside, below), (beside, total.y), total)
    source, target = towers
    memory = sheet.box(205, 200, "`memory (B, S, d_model)`", FOCUS, 200, 26)
    sheet.arrow(source[-1], memory)
    route = (390, 200), (390, target[5].y), target[5]
    sheet.arrow(memory, *route, colour=FOCUS.edge, width=2.5)
    sheet.note(382, 280, "keys and\nvalues", "right", FOCUS)
    outputs = {112: ("output projection", LEARNT), 66: ("`le chat dort EOS`", DATA)}
    sheet.arrow(target[-1], draw_tower(sheet, 595, outputs)[0])
    sheet.note(490, 66, "each position predicts the next token", "right")
    sheet.note(490, 112, "a logit for each word of the vocabulary", "right")
    sheet.note(400, 574, "the target is shifted\nby one position")
    return sheet.key(follow="all that the decoder knows of the source")


def post_norm_layer() -> Sheet:
    sheet = Sheet("A post-norm encoder layer: apply a sublayer, add its input, and normalize", 280)
    sheet.group(86, 44, 716, 270, "PostNormEncoderLayer")
    before = sheet.box(44, 100, "`x`", FOCUS, 52)
    sublayers = {"attention": "moves information\nbetween tokens", "MLP": "works on each\ntoken alone"}
    for left, (name, job) in zip((110, 410), sublayers.items(), strict=True):
        sublayer = sheet.box(left + 85, 200, f"`{name}`", LEARNT, 110, 34)
        drop = sheet.box(left + 170, 152, "`Dropout`", FIXED, 76)
        add = sheet.circle(left + 170, 100, "+")
        norm = sheet.box(left + 240, 100, "`Norm`", LEARNT, 60)
        sheet.arrow(before, add, colour=FOCUS.edge, width=4)
        sheet.arrow(add, norm, colour=FOCUS.edge, width=4)
        sheet.arrow(sheet.dot(left, 100, FOCUS.edge, 5), (left, 200), sublayer)
        sheet.arrow(sublayer, (left + 170, 200), drop)
        sheet.arrow(drop, add)
        sheet.note(left + 85, 242, job)
        before = norm
    sheet.arrow(sheet.box(195, 148, "`mask`", DATA, 54, 24), (195, 183))
    sheet.arrow(before, sheet.box(758, 100, "`new x`", FOCUS, 60), colour=FOCUS.edge, width=4)
    return sheet.key(follow="the residual connections")
