"""The diagrams of lab 5. The function `some_name` draws some-name.png."""

from labkit_exercises.shared.diagrams.kit import DATA, FIXED, FOCUS, HIDDEN, LEARNT, YOURS, Shape, Sheet


def next_token_windows() -> Sheet:
    sheet = Sheet("A window's targets are its inputs, shifted by one (block = 3, stride = 2)", 350)
    ids = [str(each) for each in range(5, 13)]
    columns = [f"ids[{i}]" for i in range(8)]
    sheet.grid(170, 66, [ids], DATA, (70, 28), ["the stream, ids"], columns)
    for index, start in enumerate(range(0, len(ids) - 3, 2)):
        left, top = 170 + 70 * start, 130 + 74 * index
        rows = [ids[start : start + 3], ids[start + 1 : start + 4]]
        window = sheet.grid(left, top, rows, [[DATA] * 3, [FOCUS] * 3], (70, 28), ["inputs", "targets"])
        sheet.heading(16, window.y, f"window {index}", "left")
        sheet.note(left + 220, window.y, f"starts at {start}", "left")
    sheet.note(
        480, 158, "three predictions: after 5 comes 6;\nafter 5, 6 comes 7;\nafter 5, 6, 7 comes 8", "left"
    )
    return sheet.key(follow="the token to predict")


def alibi_and_window() -> Sheet:
    sheet = Sheet("ALiBi lowers the attention scores of distant keys; a window forbids them", 305)
    positions = range(5)
    numbers = [str(position) for position in positions]
    for head, left in ((1, 46), (2, 300)):
        bias = [[f"−{abs(i - j) / 4**head:.2f}" if i != j else "0" for j in positions] for i in positions]
        grid = sheet.grid(left, 106, bias, lambda i, _: FOCUS if i == 3 else DATA, (44, 30), numbers, numbers)
        sheet.heading(grid.x, 56, f"ALiBi, head {head} of 4: slope 1/{4**head}")
        sheet.note(grid.x, 77, "key")
    allowed = [[0 <= i - j < 2 for j in positions] for i in positions]
    kinds = [
        [HIDDEN if not allowed[i][j] else FOCUS if i == 3 else DATA for j in positions] for i in positions
    ]
    entries = [list(map(str, row)) for row in allowed]
    grid = sheet.grid(564, 106, entries, kinds, (44, 30), numbers, numbers)
    sheet.heading(grid.x, 56, "a window of 2")
    sheet.note(grid.x, 77, "key")
    sheet.text(18, 181, "query", colour=FIXED.edge, size=12, rotation=90)
    sheet.text(283, 274, "`alibi_bias: (n_heads, length, length)`")
    sheet.note(283, 293, "added to the scores; a causal mask then hides the upper triangle")
    sheet.text(674, 274, "`window_mask: (length, length)`", size=12)
    sheet.note(674, 293, "the query and the key before it")
    return sheet.key(follow="query 3", hidden="forbidden")


def _body(sheet: Sheet, tokens: list[str], allowed: list[list[bool]], mask: str) -> list[Shape]:
    """Lab 5's body with a column for each token, from the bottom of the sheet up to its states."""
    sheet.group(120, 232, 560, 440, "Body")
    inputs = sheet.box(340, 406, "Inputs\nword embedding + position embedding", LEARNT, 410, 42)
    block = sheet.box(
        340, 338, "Block × layers\nself-attention, then a feed-forward network", LEARNT, 410, 46
    )
    norm, states = sheet.box(340, 278, "layer normalization", LEARNT, 410, 26), []
    for position, token in enumerate(tokens):
        x, kind = 190 + 75 * position, HIDDEN if token == "PAD" else DATA
        states.append(sheet.box(x, 202, "state", kind, 58, 26))
        sheet.arrow(sheet.box(x, 470, token, kind, 66, 26), inputs)
        for below, above in ((inputs, block), (block, norm), (norm, states[-1])):
            sheet.arrow((x, below.top()[1]), (x, above.bottom()[1]))
    sheet.text(16, 470, "`ids (B, T)`", "left")
    sheet.text(16, 372, "`(B, T, d)`", "left")
    sheet.text(16, 202, "`states (B, T, d)`", "left")
    ticks = [[str(int(each)) for each in row] for row in allowed]
    kinds = [[DATA if each else HIDDEN for each in row] for row in allowed]
    grid = sheet.grid(592, 338 - 9 * len(ticks), ticks, kinds, (18, 18))
    sheet.note(grid.x, grid.top()[1] - 20, mask)
    sheet.arrow(grid, block)
    return states


def encoder_classifier() -> Sheet:
    sheet = Sheet(
        "EncoderClassifier: a hidden state for each token, then one prediction for the sentence", 490
    )
    words = ["we", "will", "win", "PAD", "PAD"]
    states = _body(sheet, words, [[word != "PAD" for word in words]], "mask: no query\nsees padding")
    sheet.group(120, 46, 560, 172, "MeanHead")
    mean = sheet.box(265, 146, "mean of the real tokens", FIXED, 208)
    network = sheet.box(265, 92, "linear, ReLU, linear", LEARNT, 208)
    for state in states[:3]:
        sheet.arrow(state, mean)
    sheet.arrow(mean, network, label="`(B, d)`")
    sheet.arrow(network, sheet.grid(610, 79, [["0.3", "2.1", "−1.4"]], FOCUS, (50, 26)))
    sheet.text(685, 122, "`(B, n_classes)`")
    sheet.note(540, 202, "padding gets states too; they are unused", "left")
    return sheet.key(follow="a logit for each class", hidden="padding")


def decoder_only() -> Sheet:
    sheet = Sheet("Decoder: the same body, a causal mask, and a prediction at every position", 490)
    words = ["we", "will", "win", "this", "fight", "."]
    causal = [[key <= query for key in range(5)] for query in range(5)]
    states = _body(sheet, words[:-1], causal, "mask: no query\nsees a later key")
    output = sheet.box(340, 146, "TiedOutput\n$e_w \\cdot R\\,x + b_w$ for every word $w$", YOURS, 410, 46)
    for state, following in zip(states, words[1:], strict=True):
        sheet.arrow(state, output)
        sheet.arrow(output, sheet.grid(state.x - 30, 82, [[""] * 6], DATA, (10, 20)))
        sheet.text(state.x, 62, f'"{following}"')
    sheet.text(16, 92, "`logits (B, T, V)`", "left")
    sheet.note(16, 62, "should be highest for", "left")
    table = sheet.box(740, 226, "`words\n(V, d)`", FOCUS, 80, 44)
    sheet.arrow(table, (740, 146), output, label="output projection", colour=FOCUS.edge, width=2)
    sheet.arrow(table, (740, 406), (545, 406), colour=FOCUS.edge, width=2)
    sheet.note(650, 420, "input embedding", kind=FOCUS)
    return sheet.key(follow="weight tying: one matrix, used twice", hidden="hidden")
