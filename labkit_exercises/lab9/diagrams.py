"""The diagrams of lab 9. The function `some_name` draws some-name.png."""

import numpy as np

from labkit_exercises.shared.diagrams.kit import DATA, FAINT, FIXED, FOCUS, HIDDEN, LEARNT, Sheet


def llama_changes() -> Sheet:
    sheet = Sheet("A Llama keeps GPT-2's residual stream, and changes what is attached to it", 470)
    gpt = ("LayerNorm", "multi-head\nattention", "LayerNorm", "GELU network")
    llama = ("RMSNorm", "grouped-query\nattention, RoPE", "RMSNorm", "SwiGLU")
    columns = (
        (16, "GPT-2", gpt, "token + position embeddings", LEARNT),
        (410, "Llama", llama, "token embeddings", FOCUS),
    )
    for left, title, layers, inputs, kind in columns:
        stream, branch = left + 120, left + 260
        sheet.group(left, 122, left + 374, 412, f"{title} block", FIXED)
        below = sheet.box(stream, 442, inputs, kind, 230)
        for bottom, norm, layer in ((384, *layers[:2]), (256, *layers[2:])):
            norm_box = sheet.box(branch, bottom, norm, kind, 150)
            layer_box = sheet.box(branch, bottom - 56, layer, kind, 150, 44)
            add = sheet.circle(stream, bottom - 96, "+")
            sheet.arrow(below, add, width=2.5)
            sheet.chain(sheet.dot(stream, bottom), norm_box, layer_box)
            sheet.arrow(layer_box, (branch, add.y), add)
            below = add
        final = sheet.box(stream, 86, layers[0], kind, 150)
        sheet.arrow(below, final, width=2.5)
        sheet.arrow(final, sheet.box(left + 300, 86, "tied output\nlayer", LEARNT, 120, 44))
    return sheet.key(follow="changed since GPT-2")


def rms_norm() -> Sheet:
    sheet = Sheet("RMSNorm rescales a vector, but does not center it", 250)
    sheet.heading(16, 96, "LayerNorm", "left")
    x = sheet.numbers(120, 83, [[1, 7]])
    centered = sheet.numbers(320, 83, [[-3, 3]])
    sheet.arrow(x, centered, label="subtract\nthe mean, 4")
    normalized = sheet.numbers(540, 83, [[-1, 1]])
    sheet.arrow(centered, normalized, label="divide by the\ndeviation, 3")
    sheet.arrow(normalized, sheet.box(724, 96, "× gain\n+ bias", LEARNT, 100, 44))

    sheet.heading(16, 196, "RMSNorm", "left")
    x = sheet.numbers(120, 183, [[1, 7]])
    normalized = sheet.numbers(540, 183, [[0.2, 1.4]], kind=FOCUS)
    sheet.arrow(x, normalized, label="divide by the root mean square,\n√((1 + 49) / 2) = 5")
    sheet.arrow(normalized, sheet.box(724, 196, "× gain", LEARNT, 100, 44))
    return sheet.key(follow="the same direction as the input")


def swiglu() -> Sheet:
    sheet = Sheet("SwiGLU: one branch decides how much of the other passes", 270)
    x = sheet.box(56, 150, "`x`", DATA, 60)
    gate, up = sheet.box(200, 96, "`gate`", LEARNT), sheet.box(200, 204, "`up`", LEARNT)
    activation, product = sheet.box(360, 96, "SiLU", FIXED), sheet.circle(480, 150, "×", FOCUS)
    fork = sheet.dot(116, 150)
    sheet.line(x, fork)
    for layer in (gate, up):
        sheet.arrow(fork, (116, layer.y), layer)
    sheet.arrow(gate, activation, label="(−4, 2)")
    sheet.arrow(activation, (480, 96), product)
    sheet.note(444, 82, "(−0.07, 1.76)")
    sheet.arrow(up, (480, 204), product)
    sheet.note(360, 190, "(3, 3)")
    down = sheet.box(650, 150, "`down`", LEARNT)
    sheet.arrow(product, down, label="(−0.22, 5.28)")
    sheet.arrow(down, sheet.box(752, 150, "`y`", DATA, 60))
    for left, words in ((56, "width"), (360, "hidden features (two are shown)"), (752, "width")):
        sheet.note(left, 246, words)
    return sheet.key(follow="multiply feature by feature")


def rope_halves() -> Sheet:
    sheet = Sheet("Two ways to pair the features of a head of size 8", 270)
    layouts = (
        (116, "Interleaved\n(part 4a)", [0, 0, 1, 1, 2, 2, 3, 3], 1),
        (226, "By halves\n(this part)", [0, 1, 2, 3, 0, 1, 2, 3], 4),
    )
    for y, name, pairs, partner in layouts:
        sheet.heading(16, y, name, "left")
        kinds = [[FOCUS if pair == 0 else DATA for pair in pairs]]
        sheet.grid(160, y - 15, [[f"$\\omega_{pair}$" for pair in pairs]], kinds, (76, 30))
        for feature in range(8):
            sheet.note(198 + 76 * feature, y + 28, f"feature {feature}")
        end = 198 + 76 * partner
        sheet.line((198, y - 15), (198, y - 36), (end, y - 36), (end, y - 15), colour=FOCUS.edge, width=2)
        sheet.note((198 + end) / 2, y - 48, "rotated together", kind=FOCUS)
    return sheet.key(follow="pair 0, which has the highest frequency")


def llama_attention() -> Sheet:
    sheet = Sheet("Only the new tokens are projected and rotated; the cache holds the rest", 330)
    x = sheet.box(46, 170, "`x`", DATA, 56)
    attend = sheet.box(640, 170, "masked\nattention", FIXED, 90, 190)
    fork = sheet.dot(92, 170)
    sheet.line(x, fork)
    for y, name, heads in ((96, "query", "H"), (170, "key", "G"), (244, "value", "G")):
        current = sheet.box(156, y, f"`{name}`", LEARNT, 76)
        sheet.arrow(fork, *([] if y == 170 else [(92, y)]), current)
        sheet.note(244, y - 14, f"(B, {heads}, T, d)")
        if name != "value":
            rope = sheet.box(322, y, "`rope`", FIXED, 60)
            sheet.arrow(current, rope)
            current = rope
        if name != "query":
            joined = sheet.box(440, y, f"append to\npast {name}s", FOCUS, 112, 44)
            sheet.arrow(current, joined)
            sheet.note(546, y - 14, "(B, G, S, d)")
            current = joined
        sheet.arrow(current, attend.left(y - 170))
    sheet.note(322, 62, "the first position is S − T")
    sheet.arrow(attend, sheet.box(750, 170, "`output`", LEARNT, 72))
    caption = "T new tokens, S tokens in all, H query heads, G key-value heads, and heads of size d"
    sheet.note(400, 302, caption)
    return sheet.key(follow="returned, and passed back as the next call's past")


def chat_template() -> Sheet:
    sheet = Sheet("A conversation is one text, and the reply is its continuation", 290)
    turns = (("system", "Be brief."), ("user", "Name a fruit."), ("assistant", "An apple."))
    for index, (role, content) in enumerate(turns):
        y, is_reply = 82 + 62 * index, role == "assistant"
        sheet.box(90, y, "`<|im_start|>`", DATA, 120)
        sheet.box(216, y, f"`{role}\\n`", DATA, 116)
        sheet.box(358, y, f"`{content}`", FOCUS if is_reply else DATA, 150)
        sheet.box(496, y, "`<|im_end|>`", FOCUS if is_reply else DATA, 110)
        if not is_reply:
            sheet.box(580, y, "`\\n`", DATA, 40)
            sheet.note(616, y, f"the {role} message", "left")
    sheet.note(152, 242, "the generation prompt")
    sheet.note(358, 242, "the reply", kind=FOCUS)
    sheet.note(496, 242, "the stop token", kind=FOCUS)
    return sheet.key(follow="generated by the model")


def mixture_of_experts() -> Sheet:
    sheet = Sheet("A router sends each token to two of the four experts", 320)
    x, router = sheet.box(50, 200, "token", DATA, 64), sheet.box(50, 84, "router", LEARNT, 64)
    kinds = [[FOCUS, DATA, DATA, FOCUS]]
    logits = sheet.numbers(180, 71, [[2, -1, 0.5, 0.9]], kind=kinds)
    chosen = sheet.numbers(520, 71, [[0.75, 0, 0, 0.25]], kind=kinds, cell=(46, 26))
    sheet.arrow(x, router)
    sheet.arrow(router, logits, label="logits")
    sheet.arrow(logits, chosen, label="softmax of the top two")
    total = sheet.circle(612, 210, "+")
    for index, weight in enumerate((0.75, 0, 0, 0.25)):
        y = 144 + 44 * index
        expert = sheet.box(320, y, f"expert {index}", LEARNT if weight else HIDDEN, 120)
        if weight:
            sheet.arrow(x, (150, 200), (150, y), expert)
            sheet.arrow(expert, (612, y), total)
            sheet.note(490, y - 13, f"× {weight}", kind=FOCUS)
    sheet.arrow(total, sheet.box(730, 210, "output", DATA, 80))
    return sheet.key(follow="chosen", hidden="not run for this token")


def retrieval_augmented_generation() -> Sheet:
    sheet = Sheet("Retrieval-augmented generation: find a passage, and put it into the prompt", 300)
    question = sheet.box(90, 96, "Who built\nthe mill?", DATA, 120, 48)
    retriever = sheet.box(260, 96, "retriever: score\nevery passage", FIXED, 140, 48)
    entries = [["The river floods in May.", "0.4"], ["Ada Finch built the mill.", "3.1"]]
    entries.append(["The mill grinds corn.", "1.2"])
    for column, (left, width) in enumerate(((400, 200), (600, 56))):
        cells = [[row[column]] for row in entries]
        heading = ["score" if column else "passage"]
        sheet.grid(left, 57, cells, [[DATA], [FOCUS], [DATA]], (width, 26), columns=heading)
    sheet.chain(question, retriever, (400, 96))
    prompt = sheet.box(
        250, 224, "Passage: Ada Finch built the mill.\nQuestion: Who built the mill?", DATA, 260, 52
    )
    route = (656, 96), (690, 96), (690, 166), (250, 166), prompt
    sheet.arrow(*route, colour=FOCUS.edge, width=2.5)
    sheet.arrow(question, (90, 224), prompt)
    reader = sheet.box(510, 224, "reader: a\nlanguage model", LEARNT, 140, 52)
    sheet.chain(prompt, reader, sheet.box(700, 224, "Ada Finch", DATA, 110))
    sheet.note(260, 136, "measured by recall@k")
    sheet.note(250, 266, "the prompt")
    sheet.note(676, 266, "measured by exact match and F1")
    return sheet.key(follow="the retrieved passage")


def bm25_saturation() -> Sheet:
    sheet = Sheet("BM25's weight for a word, in documents of three lengths (k1 = 1.2, b = 0.75)", 270)
    lengths = {"half the mean length": 0.5, "the mean length": 1, "twice the mean length": 2}
    for index, (name, length) in enumerate(lengths.items()):
        left = 24 + 266 * index
        weights = {str(f): f * 2.2 / (f + 1.2 * (0.25 + 0.75 * length)) for f in range(1, 6)}
        sheet.heading(left + 110, 56, name)
        sheet.bars(left, 224, weights, [FOCUS if length == 1 else DATA, *[DATA] * 4], scale=60)
        sheet.line((left, 92), (left + 220, 92), colour=FAINT, dashed=True)
        sheet.note(left + 110, 80, "the limit, k1 + 1 = 2.2")
        sheet.note(left + 110, 257, "term frequency f")
    return sheet.key(follow="one occurrence at the mean length has a weight of 1")


def dense_retrieval() -> Sheet:
    sheet = Sheet("Dense retrieval: each text becomes a unit vector, and a dot product compares them", 270)
    rows = ((96, "Who built\nthe mill?", "(0.6, 0.8)"), (196, "Ada Finch\nerected it.", "(0.8, 0.6)"))
    product = sheet.box(730, 146, "dot product\n0.96", FOCUS, 110, 48)
    sheet.group(360, 50, 560, 234, "sentence_embeddings")
    for y, text, vector in rows:
        embedding = sheet.box(622, y, vector, DATA, 84)
        sheet.chain(
            sheet.box(62, y, text, DATA, 96, 44),
            sheet.box(172, y, "encoder", LEARNT, 80, 44),
            sheet.box(288, y, "hidden states\n(T, D)", DATA, 108, 44),
            sheet.box(410, y, "masked\nmean", FIXED, 76, 44),
            sheet.box(510, y, "divide by\nL2 norm", FIXED, 80, 44),
            embedding,
        )
        sheet.arrow(embedding, (730, y), product)
    sheet.line((172, 118), (172, 174), colour=FAINT, dashed=True)
    sheet.note(180, 146, "the same weights", "left")
    caption = "Each passage is encoded once, in advance. Only the question is encoded during a search."
    sheet.note(400, 254, caption)
    return sheet.key(follow="the cosine similarity")


def cluster_bootstrap() -> Sheet:
    sheet = Sheet("The cluster bootstrap: draw whole articles with replacement, and pool their scores", 290)
    clusters = {"A": [1, 1, 1], "B": [0, 1], "C": [0]}
    rows = {"the test set": "ABC", "resample 1": "AAC", "resample 2": "CBC", "resample 3": "BAB"}
    for index, (label, names) in enumerate(rows.items()):
        top = 62 + 56 * index
        sheet.text(16, top + 13, label, "left")
        for column, name in enumerate(names):
            sheet.numbers(160 + 136 * column, top, [clusters[name]], cell=(30, 26), rows=[name])
        scores = [score for name in names for score in clusters[name]]
        mean = f"{sum(scores)} / {len(scores)} = {sum(scores) / len(scores):.2f}"
        sheet.arrow((540, top + 13), sheet.box(660, top + 13, mean, FOCUS if index else DATA, 130))
    sheet.note(660, 48, "mean score")
    sheet.line((16, 103), (784, 103), colour=FAINT, dashed=True)
    caption = "Repeat this thousands of times. The middle 95% of the means is the confidence interval."
    sheet.note(400, 276, caption)
    return sheet.key(follow="how the mean could vary with another test set")


def sign_flips() -> Sheet:
    title = "The sign-flip test: if signs were arbitrary, how often would the mean be this far from 0?"
    sheet = Sheet(title, 270)
    differences = [3, 2, -1]
    columns = [[a * 3, b * 2, -c] for a in (1, -1) for b in (1, -1) for c in (1, -1)]
    kinds = [FOCUS if abs(sum(column)) >= sum(differences) else DATA for column in columns]
    rows = ["pair 1", "pair 2", "pair 3"]
    headings = ["observed", *[""] * 7]
    sheet.numbers(120, 70, zip(*columns, strict=True), cell=(78, 28), rows=rows, columns=headings)
    means = [[sum(column) / 3 for column in columns]]
    sheet.numbers(120, 176, means, kind=[kinds], cell=(78, 28), rows=["mean"])
    sheet.text(
        432, 238, f"{kinds.count(FOCUS)} of the 8 patterns of signs are at least as extreme, so p = 0.5."
    )
    return sheet.key(follow="at least as far from 0 as the observed mean")


def memory_and_compute() -> Sheet:
    sheet = Sheet("Reading and arithmetic overlap, so the slower one sets the time of a pass", 290)
    passes = (
        ("A decode step, with 1 token, is memory-bound", 2.7),
        ("A prefill of 20 tokens is compute-bound", 54),
    )
    for top, (title, arithmetic) in zip((62, 180), passes, strict=True):
        sheet.heading(16, top, title, "left")
        bars = (top + 20, "read the weights", 27), (top + 54, "arithmetic", arithmetic)
        for y, name, milliseconds in bars:
            kind = FOCUS if milliseconds == max(27, arithmetic) else DATA
            sheet.grid(150, y, [[""]], kind, (10 * milliseconds, 26), rows=[name])
            sheet.text(160 + 10 * milliseconds, y + 13, f"{milliseconds} ms", "left")
    return sheet.key(follow="the work that sets the time")


def _signed(values: np.ndarray) -> list[list[str]]:
    return [[f"{round(value, 4) + 0:g}".replace("-", "−") for value in row] for row in values]


def int8_by_row() -> Sheet:
    sheet = Sheet("Symmetric quantization: the largest magnitude of each row becomes 127", 330)
    weight = np.array([[0.5, -1.27, 0.018, -0.333], [0.127, 0.004, -0.0312, 0.06]])
    scales = abs(weight).max(1, keepdims=True) / 127
    integers = (weight / scales).round()
    kinds = [[FOCUS if abs(value) == 127 else DATA for value in row] for row in integers]
    original = sheet.grid(24, 84, _signed(weight), kinds, (68, 28))
    stored = sheet.grid(480, 84, _signed(integers), kinds, (52, 28))
    sheet.grid(710, 84, _signed(scales), cell=(64, 28))
    restored = sheet.grid(24, 244, _signed(integers * scales), cell=(68, 28))
    sheet.heading(160, 66, "weight (out, in), float32")
    sheet.heading(584, 66, "integers (out, in), int8")
    sheet.heading(742, 66, "scales")
    sheet.heading(160, 226, "the weights that the layer uses")
    sheet.chain(original, sheet.box(388, 112, "divide by the\nscale, and round", FIXED, 130, 48), stored)
    dequantize = sheet.box(584, 272, "multiply by the scale", FIXED, 170)
    sheet.chain(stored, dequantize, restored)
    sheet.arrow((742, 140), (742, 272), dequantize)
    return sheet.key(follow="the largest magnitude, which sets the row's scale")


def quantization_groups() -> Sheet:
    sheet = Sheet("With 4 bits, an outlier spoils only the weights that share its scale", 350)
    row = np.array([0.3, -2.8, 0.1, 0.5, 0.14, -0.06, 0.08, -0.12])
    sheet.grid(220, 54, _signed(row[None]), lambda _, at: FOCUS if at == 1 else DATA, (68, 26), ["weights"])
    for top, size, title in ((134, 8, "One scale"), (256, 4, "Groups of 4")):
        sheet.heading(16, top + 26, title, "left")
        for index, group in enumerate(row.reshape(-1, size)):
            scale = abs(group).max() / 7
            integers = (group / scale).round()
            left, labels = 220 + 68 * size * index, [] if index else ["integers", "dequantized"]
            kinds = [[DATA if value else HIDDEN for value in integers]] * 2
            sheet.grid(left, top, _signed(np.stack([integers, integers * scale])), kinds, (68, 26), labels)
            sheet.line((left + 6, top - 7), (left + 68 * size - 6, top - 7))
            sheet.text(left + 34 * size, top - 21, f"scale = {abs(group).max():g} / 7 = {scale:g}")
    return sheet.key(follow="an outlier", hidden="rounded to 0")
