"""The diagrams of lab 2. The function `some_name` draws some-name.png."""

import math

import numpy as np

from labkit_exercises.shared.diagrams import parts
from labkit_exercises.shared.diagrams.kit import DATA, FAINT, FIXED, FOCUS, HIDDEN, LEARNT, YOURS, Sheet
from labkit_exercises.shared.diagrams.parts import draw_mix, draw_numbers


def additive_attention() -> Sheet:
    sheet = Sheet("A small network scores the query against each key (one word is shown)", 345)
    sheet.group(128, 44, 786, 335, "AdditiveAttention")
    query, states = [1, 3], [[4, 0], [0, 2], [8, 6]]
    keys = draw_numbers(sheet, 66, 236, states, "keys\n(B, S, H)")
    join = sheet.box(166, 236, "concat", FIXED, 54)
    scorer = sheet.box(380, 236, "linear\nReLU\nlinear", LEARNT, 64, 66)
    sheet.arrow(draw_numbers(sheet, 66, 122, [query], "queries\n(B, H)"), (166, 122), join)
    sheet.note(174, 130, "the same query, beside every key", "left")
    pairs = draw_numbers(sheet, 266, 236, [query + key for key in states], "(B, S, 2H)")
    sheet.chain(keys, join, pairs, scorer)
    names = "scores\n(B, S, 1)", "weights\n(B, S, 1)", "context\n(B, 1, H)"
    total = draw_mix(sheet, scorer, [[2], [0], [-1]], states, names)
    sheet.arrow(keys, (66, 318), (total.x, 318), total)
    sheet.note(330, 306, "values (B, S, H): here, the encoder's states again")
    return sheet.key(follow="the weights, which sum to 1")


def scaled_dot_attention() -> Sheet:
    sheet = Sheet("Three keys and two queries: every score comes from one matrix product", 405)
    sheet.group(120, 44, 788, 395, "ScaledDotAttention")
    q = np.array([[2, 0], [0, 2]])
    k = np.array([[2, 0], [0, 1], [-1, 1]])
    v = np.array([[4, 0], [0, 2], [8, 6]])
    projected = []
    for y, name, table, rows in ((122, "queries", q, "k"), (236, "keys", k, "S"), (346, "values", v, "S")):
        projected.append(draw_numbers(sheet, 250, y, table, name[0].upper()))
        given = sheet.box(60, y, f"`{name}\n(B, {rows}, H)`", DATA, 88, 42)
        sheet.chain(given, sheet.box(168, y, f"$W_{name[0]}$", LEARNT, 52, 32), projected[-1])
    scorer = sheet.box(350, 236, "$K\\,Q^\\top / \\sqrt{H}$", FIXED, 96, 40)
    sheet.arrow(projected[0], (350, 122), scorer)
    sheet.arrow(projected[1], scorer)
    names = "scores\n(B, S, k)", "weights\n(B, S, k)", "context\n(B, k, H)"
    total = draw_mix(sheet, scorer, k @ q.T / math.sqrt(2), v, names)
    sheet.arrow(projected[2], (total.x, 346), total)
    sheet.note(460, 302, "a row for each key,\na column for each query")
    return sheet.key(follow="the weights: each column sums to 1")


def causal_mask() -> Sheet:
    sheet = Sheet("Mask every key that is later than the query, before the softmax", 290)
    letters = ["<s>", "a", "t", "c"]
    scores = np.array([[1, 0, 1, 1], [2, 1, 0, 0], [0, 3, 1, 1], [1, 0, 2, 0]])
    allowed = np.triu(np.ones((4, 4), dtype=bool))
    weights = np.exp(scores) * allowed / (np.exp(scores) * allowed).sum(axis=0)
    kinds = [[HIDDEN if s > t else FOCUS if t == 1 else DATA for t in range(4)] for s in range(4)]
    panels = {
        "scores": scores.astype(str),
        "masked": np.where(allowed, scores.astype(str), "−∞"),
        "weights": np.where(allowed, np.char.mod("%.2f", weights), "0"),
    }
    for panel, (name, entries) in enumerate(panels.items()):
        left = 74 + 272 * panel
        grid = sheet.grid(left, 108, entries.tolist(), kinds if panel else DATA, (41, 34), letters, letters)
        sheet.heading(grid.x, 56, name)
        sheet.note(grid.x, 77, "query $t$")
        if panel:
            sheet.arrow((grid.x - 182, grid.y), (grid.x - 112, grid.y), label=("mask", "softmax")[panel - 1])
    sheet.text(26, 176, "key $s$", colour=FIXED.edge, size=12, rotation=90)
    words = 'The query "a" must predict "t", so it sees only <s> and itself.'
    sheet.note(400, 270, f"{words} Each column of weights still sums to 1.")
    return sheet.key(follow='what the query "a" sees', hidden="the future")


def bert_beside_gpt() -> Sheet:
    sheet = Sheet("Which tokens can reach which hidden state?", 300)
    bert = ["[CLS]", "six", "minus", "two", "[SEP]"]
    gpt = ["six", "Ġminus", "Ġtwo", "Ġis"]
    panels = [
        ("BERT: bidirectional", bert, 'six [MASK] two is four  →  "minus"', "predict masked tokens"),
        ("GPT: causal", gpt, 'six minus two is  →  "four"', "predict the next token"),
    ]
    for causal, (name, tokens, example, task) in enumerate(panels):
        middle = 205 + 400 * causal
        sheet.heading(middle, 58, name)
        xs = [middle + 74 * (place - (len(tokens) - 1) / 2) for place in range(len(tokens))]
        inputs = [sheet.box(x, 215, token, DATA, 64) for x, token in zip(xs, tokens, strict=True)]
        for place, x in enumerate(xs):
            seen = inputs[: place + 1] if causal else inputs
            state = sheet.box(x, 100, f"sees {len(seen)}", FOCUS if seen == inputs else DATA, 64)
            colour, width = (FOCUS.edge, 2) if x == xs[-1] else (HIDDEN.edge, 1)
            for token in seen:
                sheet.line(token.top(), state.bottom(), colour=colour, width=width)
        sheet.note(middle, 256, f"pretrained to {task}:")
        sheet.text(middle, 278, example)
    sheet.line((410, 48), (410, 290), colour=HIDDEN.fill)
    return sheet.key(follow="a state that has seen the whole text")


def probe_and_fine_tune() -> Sheet:
    sheet = Sheet("The same model both times: what differs is how far back the gradient goes", 350)
    for y, name, backbone_kind in ((112, "Linear probe", FIXED), (268, "Fine-tuning", LEARNT)):
        sheet.heading(16, y - 56, name, "left")
        tokens = sheet.grid(16, y - 36, [["six"], ["minus"], ["two"]], DATA, (56, 24))
        words = "backbone\n" + ("frozen" if backbone_kind is FIXED else "trained")
        backbone = sheet.box(165, y, words, backbone_kind, 110, 72)
        states = sheet.grid(262, y - 36, [[""] * 6] * 3, [[HIDDEN] * 6] * 2 + [[DATA] * 6], (16, 24))
        head = sheet.box(490, y, "linear head\ntrained", LEARNT, 104, 46)
        scores, loss = sheet.grid(580, y - 12, [[""] * 3], DATA, (26, 24)), sheet.box(738, y, "loss", FIXED)
        sheet.chain(tokens, backbone, states)
        sheet.arrow(states.right(24), (400, y + 24), (400, y), head)
        sheet.chain(head, scores, loss)
        sheet.text(states.x, y - 48, "`states (B, T, width)`", size=12)
        sheet.note(404, y - 13, "the last")
        sheet.text(scores.x, y - 26, "`(B, n_classes)`", size=12)
        for learner in [head, backbone] if backbone_kind is LEARNT else [head]:
            sheet.arrow(loss, (738, y + 60), (learner.x, y + 60), learner, colour=FOCUS.edge, width=2)
    return sheet.key(follow="the gradient", hidden="not read")


def lstm_cell() -> Sheet:
    sheet = Sheet("The LSTM cell: every arrow now carries a vector for each word of the batch", 380)
    parts.draw_cell(sheet, "MyLSTMCell", "⊙", ("\n(B, D)", "\n(B, H)"), "linear")
    words = "Each linear layer reads both x and h_prev, and gives (B, H).  ⊙ is the elementwise product."
    sheet.note(400, 352, words)
    sheet.note(400, 370, "B is the size of the batch, D is input_size and H is hidden_size.")
    return sheet.key(follow="the cell state")


SPELLING = ("<s>", "a", "t", "c", "a", "y", "</s>")


def teacher_forcing() -> Sheet:
    sheet = Sheet("Teacher forcing: the decoder reads the true letters, shifted right by one", 385)
    sheet.group(16, 222, 274, 318)
    sheet.group(336, 172, 784, 318)
    cells = []
    xs = [52 + 62 * step for step in range(4)] + [375 + 74 * step for step in range(6)]
    for x, letter in zip(xs, ["c", "a", "t", "</s>", *SPELLING[:-1]], strict=True):
        cells.append(sheet.box(x, 248, "cell", LEARNT, 42))
        given = sheet.box(x, 346, letter, FOCUS if x == xs[6] else DATA, 46, 26)
        sheet.chain(given, sheet.box(x, 295, "embed", LEARNT, 54, 24), cells[-1])
    sheet.chain(*cells)
    sheet.text(305, 235, "`h, c`", weight="bold")
    for cell, letter in zip(cells[4:], SPELLING[1:], strict=True):
        loss = sheet.box(cell.x, 108, "loss", FIXED, 46, 24)
        scores = sheet.grid(cell.x - 25, 139, [[""] * 5], DATA, (10, 18))
        sheet.chain(cell, sheet.box(cell.x, 196, "linear", LEARNT, 54, 24), scores, loss)
        sheet.arrow(sheet.box(cell.x, 62, letter, FOCUS if cell is cells[5] else DATA, 46, 26), loss)
    sheet.text(330, 62, "`target (B, T)`", "right")
    sheet.note(330, 108, "−log of the true letter's probability", "right")
    sheet.text(330, 148, "`logits (B, T, V)`", "right")
    sheet.text(22, 208, "LSTMEncoder", "left", YOURS.edge, size=12, weight="bold")
    sheet.text(330, 184, "LSTMDecoder", "right", YOURS.edge, size=12, weight="bold")
    sheet.text(145, 374, "`source (B, S)`")
    sheet.note(560, 374, "the start token, then the target without its last column")
    return sheet.key(follow="a target at one step is the input at the next")


def greedy_decoding() -> Sheet:
    sheet = Sheet("Greedy decoding: the decoder reads its own most probable token", 310)
    before = sheet.box(62, 215, "encoder\nreads c, a, t", LEARNT, 96, 44)
    for step, (given, chosen) in enumerate(zip(SPELLING, SPELLING[1:], strict=False)):
        x = 200 + 108 * step
        decoder, written = sheet.box(x, 215, "decoder", LEARNT, 68), sheet.box(x, 66, chosen, FOCUS, 48, 26)
        token = sheet.box(x, 270, given, FOCUS if step else DATA, 48, 26)
        scores = sheet.grid(x - 25, 154, [[""] * 5], DATA, (10, 18))
        sheet.chain(token, decoder, scores, sheet.box(x, 116, "argmax", FIXED, 66, 24), written)
        sheet.arrow(before, decoder, label="" if step else "state")
        if chosen != "</s>":
            sheet.arrow(written, (x + 50, 66), (x + 50, 270), (x + 84, 270), colour=FOCUS.edge, width=2)
        before = decoder
    for y, words in ((66, "generated"), (163, "`logits (B, 1, V)`"), (270, "`tokens (B, 1)`")):
        sheet.text(160, y, words, "right")
    sheet.note(784, 298, "The end token stops it, and is left out of the answer: atcay.", "right")
    return sheet.key(follow="the chosen letter, fed back")


def attention_decoder() -> Sheet:
    sheet = Sheet("One step: attend with the previous state, then update it", 335)
    sheet.group(128, 44, 668, 325, "AttentionDecoder")
    cell, join = sheet.box(540, 150, "`cell`", LEARNT, 90, 36), sheet.box(540, 225, "concat", FIXED, 64)
    attention = sheet.box(310, 225, "`attention`", LEARNT, 100, 36)
    state = sheet.box(62, 150, "`h, c\n(B, H)`", DATA, 92, 42)
    sheet.chain(state, cell, sheet.box(734, 150, "`new h, c\n(B, H)`", DATA, 100, 42))
    sheet.arrow(sheet.dot(310, 150), attention, label="h is the query")
    sheet.arrow(sheet.box(62, 225, "`memory\n(B, S, H)`", DATA, 92, 42), attention)
    sheet.note(196, 213, "keys and values")
    sheet.arrow(attention, join, label="`context (B, 1, H)`", colour=FOCUS.edge, width=2.5)
    letter = sheet.box(734, 292, "previous\nletter", DATA, 100, 42)
    sheet.chain(letter, sheet.box(540, 292, "embedding", LEARNT, 100), join)
    sheet.text(548, 260, "`(B, H)`", "left", size=12)
    sheet.arrow(join, cell, label="`(B, 2H)`")
    output = sheet.box(540, 84, "linear", LEARNT, 90)
    sheet.arrow(cell, output, label="the new h")
    sheet.arrow(output, sheet.box(734, 84, "`logits\n(B, V)`", DATA, 100, 42))
    weights = sheet.box(62, 292, "`weights\n(B, S, 1)`", DATA, 92, 42)
    sheet.arrow(attention, (310, 292), weights, colour=FAINT, dashed=True)
    sheet.note(220, 280, "kept for the attention map")
    return sheet.key(follow="the context, which is new at each step")


def one_head_transformer() -> Sheet:
    sheet = Sheet("A Transformer: attention in place of recurrence, on both sides", 640)
    sheet.group(60, 262, 340, 516, "TransformerEncoder")
    sheet.group(404, 184, 690, 516, "TransformerDecoder")
    _, target = parts.draw_two_sides(sheet, "H", "n_layers", "+ positions", "tokens")
    head = parts.draw_tower(
        sheet, 565, {140: ("`features (B, T, H)`", DATA), 80: ("output projection", LEARNT)}
    )
    sheet.arrow(target[-1], head[0])
    return sheet.key(follow="all that the decoder knows of the source")
