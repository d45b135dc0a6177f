"""The diagrams of lab 7. The function `some_name` draws some-name.png."""

import math
from collections import Counter
from itertools import pairwise

import numpy as np

from labkit_exercises.shared.diagrams.kit import DATA, FAINT, FIXED, FOCUS, HIDDEN, LEARNT, Sheet


def bpe_merging() -> Sheet:
    sheet = Sheet("Byte-pair encoding: count the pairs, merge the most frequent, and count again", 420)
    words = {"h u g": 10, "p u g": 5, "p u n": 4}
    sheet.group(16, 336, 784, 410, "The tokenizer is the list of merges, in order", DATA)
    for step in range(3):
        left, pairs = 76 + 256 * step, Counter[tuple[str, str]]()
        for word, times in words.items():
            pairs.update(list(pairwise(word.split())) * times)
        best = max(pairs, key=pairs.__getitem__)
        sheet.heading(left + 60, 58, f"after merge {step}" if step else "spelled in bytes")
        for row, (word, times) in enumerate(words.items()):
            x, y = float(left), 92 + 34 * row
            sheet.note(left - 8, y, f"{times} ×", "right")
            for token in word.split():
                kind = FOCUS if " ".join(best) in word and token in best else DATA
                x = sheet.box(x + 20 * len(token), y, token, kind, 40 * len(token) - 4, 26).right()[0] + 2
        sheet.arrow((left + 60, 178), (left + 60, 210), label="count pairs")
        for row, (pair, count) in enumerate(pairs.most_common()):
            y, kind = 226 + 26 * row, FOCUS if pair == best else DATA
            sheet.text(left - 8, y, f"`{' '.join(pair)}`", "right")
            sheet.box(left + 4 * count, y, str(count), kind, 8 * count, 20)
        if step < 2:
            route = (left + 8 * pairs[best], 226), (left + 160, 226), (left + 160, 126), (left + 212, 126)
            sheet.arrow(*route, label="merge", colour=FOCUS.edge, width=2)
        sheet.box(left + 66, 384, f"{' + '.join(best)} → {''.join(best)}, token {256 + step}", DATA, 210)
        words = {word.replace(" ".join(best), "".join(best)): times for word, times in words.items()}
    return sheet.key(follow="the most frequent pair")


def kneser_ney() -> Sheet:
    title = "Kneser-Ney: subtract D = 0.75 from each count, and let a shorter context distribute it"
    sheet = Sheet(title, 470)
    text = "my dog . my dog . a cat . my New Zealand cat . New Zealand . New Zealand ."
    sheet.text(400, 54, f"`{text}`")
    tokens, discount = ["dog", "New", "cat", "Zealand", "my", "a", "."], 0.75
    pairs = Counter(pairwise(text.split()))
    before = Counter(token for _, token in pairs)
    levels = (
        (272, "Below it: the empty context", "continuation count", [before[w] for w in tokens]),
        (74, "The context h = “my”", "times that it followed “my”", [pairs["my", w] for w in tokens]),
    )
    probabilities, grids = [1 / len(tokens)] * len(tokens), []
    for level, (top, title, counted, counts) in enumerate(levels):
        kept = [max(count - discount, 0) for count in counts]
        saved = sum(counts) - sum(kept)
        shares = [saved * each for each in probabilities]
        probabilities = [(own + share) / sum(counts) for own, share in zip(kept, shares, strict=True)]
        sheet.group(16, top, 740, top + 152, title, DATA)
        rows = [
            counted,
            f"minus D, which saves {saved:g} in all",
            f"its share: {saved:g} × " + ("p(w)" if level else f"1/{len(tokens)}, uniform"),
            f"add those two, ÷ {sum(counts)}: " + ("p(w | my)" if level else "p(w)"),
        ]
        entries = [[str(count) for count in counts]]
        entries += [[f"{x:.2f}" if x else "0" for x in row] for row in (kept, shares, probabilities)]
        kinds = [[FOCUS if row == 3 - level else DATA] * len(tokens) for row in range(4)]
        kinds[0] = kinds[1] = [DATA if count else HIDDEN for count in counts]
        grids.append(sheet.grid(278, top + 38, entries, kinds, (64, 26), rows, tokens))
    start, end = grids[0].right(39), grids[1].right(13)
    sheet.arrow(start, (770, start[1]), (770, end[1]), end, colour=FOCUS.edge, width=2.5)
    sheet.note(378, 249, "Neither “cat” nor “Zealand” ever followed “my”, yet both get some probability.")
    caption = "“Zealand” is more frequent than “cat”, but only ever follows “New”, so it gets less."
    sheet.note(378, 446, caption)
    return sheet.key(follow="how the saved amount is distributed", hidden="never seen after “my”")


def sampling_filters() -> Sheet:
    sheet = Sheet("Three ways to make unlikely tokens rarer, before one token is sampled", 420)
    words, probabilities = ["dog", "cat", "bird", "fish", "sofa"], np.array([0.4, 0.25, 0.2, 0.1, 0.05])
    totals, temperature, k, p = probabilities.cumsum(), 0.5, 2, 0.8
    sheet.bars(290, 130, dict(zip(words, probabilities, strict=True)), [DATA] * 5, 160)
    sheet.heading(270, 100, "the model's probabilities", "right")
    sheet.note(270, 166, "their cumulative sum", "right")
    crossing = int((totals < p).sum())
    sheet.numbers(290, 155, [totals], kind=lambda _, at: FOCUS if at == crossing else DATA, cell=(44, 22))
    sharpened = probabilities ** (1 / temperature)
    top_k = probabilities * (np.arange(5) < k)
    top_p = probabilities * (totals - probabilities < p)
    filters = (
        (f"temperature {temperature}", sharpened, "Divide the logits by it.\nNo token is dropped."),
        (f"top-k, k = {k}", top_k, "Keep the k most probable,\nand renormalize."),
        (f"top-p, p = {p}", top_p, "Keep the fewest that reach p,\nand renormalize."),
    )
    for index, (name, kept, rule) in enumerate(filters):
        x = 140 + 260 * index
        sheet.arrow((400, 177), (400, 192), (x, 192), sheet.box(x, 224, name, FIXED, 150))
        kinds = [FOCUS if (index, at) == (2, crossing) else DATA for at in range(5)]
        sheet.bars(x - 110, 356, dict(zip(words, kept / kept.sum(), strict=True)), kinds, 160)
        sheet.note(x, 398, rule)
    return sheet.key(follow="the token that takes the total to p or beyond is kept")


def cached_decoding() -> Sheet:
    sheet = Sheet("With a KV cache, pass only the new tokens: their positions start where it ends", 400)
    words = ["a", "dog", "runs", "to", "the", "red"]
    calls = (("1. the prompt", 0, 3), ("2. the token just chosen", 3, 1), ("3. or several at once", 4, 2))
    for y, name in ((92, "ids"), (118, "positions"), (204, "mask"), (322, "cache, after")):
        sheet.note(16, y, name, "left")
    for left, (name, seen, new) in zip((140, 316, 548), calls, strict=True):
        end, fed = seen + new, words[seen : seen + new]
        sheet.heading(left + 19 * end, 56, name)
        entries = [fed, [str(position) for position in range(seen, end)]]
        ids = sheet.grid(left + 38 * seen, 79, entries, FOCUS, (38, 26))
        sheet.arrow(ids, (ids.x, 164))
        allowed = np.tri(new, end, seen, dtype=bool)
        marks = [["✓" * int(each) for each in row] for row in allowed]
        kinds = [[FOCUS if key >= seen else DATA for key in range(end)]]
        pens = [[kinds[0][key] if each else HIDDEN for key, each in enumerate(row)] for row in allowed]
        sheet.grid(left, 191, marks, pens, (38, 26), fed, words[:end])
        sheet.note(left + 19 * end, 286, f"{new} × {end}: queries × keys")
        cache = sheet.grid(left, 309, [["k, v"] * end], kinds, (38, 26))
        if end < len(words):
            sheet.arrow(cache, (cache.right()[0] + 56, cache.y), label="past")
    sheet.note(
        400,
        372,
        "Each layer has its own pair of keys and values, each (B, H, tokens so far, d).\n"
        "Old queries are never needed again, so they are not kept.",
    )
    return sheet.key(follow="a token that is new in this call", hidden="the future")


def grouped_queries() -> Sheet:
    sheet = Sheet("Adjacent query heads share keys and values, so the KV cache is smaller", 350)
    heads = 4
    for index, (name, groups) in enumerate((("multi-head", 4), ("grouped-query", 2), ("multi-query", 1))):
        x, size = 140 + 260 * index, heads // groups
        sheet.group(x - 124, 44, x + 124, 290, f"{name}: H = {heads}, G = {groups}", DATA)
        for group in range(groups):
            at = x + 56 * size * (group - (groups - 1) / 2)
            shared = sheet.box(at, 180, f"$k_{group}, v_{group}$", FOCUS, 50, 30)
            sheet.grid(at - 25, 195, [[""]] * 5, FOCUS, (50, 10))
            for member in range(size):
                head, across = group * size + member, member - (size - 1) / 2
                query = sheet.box(at + 56 * across, 94, f"$q_{head}$", DATA, 44, 30)
                sheet.arrow(query.bottom(), shared.top(11 * across))
        sheet.note(x, 268, f"{2 * groups} vectors kept for each token")
    sheet.text(400, 308, "`q (B, H, Q, d)     k, v (B, G, K, d)     head h reads group h // (H // G)`")
    caption = "Each head still has its own query, and so its own attention weights and its own output."
    sheet.note(400, 330, caption)
    return sheet.key(follow="the cache: one row for each token so far")


def online_softmax() -> Sheet:
    sheet = Sheet("Softmax one block at a time: when the maximum rises, scale down what was kept", 400)
    scores, values = np.array([[1, 2], [4, 0], [3, 1]]), np.array([[10, 20], [30, 40], [50, 60]])
    peak, total, mixed = -np.inf, 0.0, 0.0
    for index, (block, its_values) in enumerate(zip(scores, values, strict=True)):
        x, before, peak = 250 + 230 * index, peak, max(peak, block.max())
        weights, shrink = np.exp(block - peak), np.exp(before - peak)
        total, mixed = shrink * total + weights.sum(), shrink * mixed + weights @ its_values
        sheet.heading(x, 56, f"block {index + 1}")
        names = ["scores", "values", "weights: exp(score − m)"] * (index == 0)
        seen = sheet.numbers(x - 48, 72, [block, its_values, weights], cell=(48, 26), rows=names)
        names = ["m, the largest score so far", "the sum of the weights", "the sum of weight × value"]
        kept = sheet.numbers(
            x - 36, 204, [[peak], [total], [mixed]], cell=(72, 28), rows=names * (index == 0)
        )
        sheet.arrow(seen, kept, label="add in")
        if index:
            for y in (246, 274):
                sheet.arrow((x - 194, y), (x - 36, y), label=f"× {shrink:.3g}", colour=FOCUS.edge, width=2)
            sheet.note(x - 115, 302, f"exp({before} − {peak})", kind=FOCUS)
    whole = np.average(values, weights=np.exp(scores))
    sheet.arrow(kept, sheet.box(x, 346, f"{mixed / total:.2f}", DATA, 72), label="divide")
    sheet.note(x - 48, 346, f"softmax(all six scores) @ values gives {whole:.2f} too", "right")
    caption = "This is one query. A block is forgotten once it is added in, so the whole row of scores is never held."
    sheet.note(400, 384, caption)
    return sheet.key(follow="the correction, exp(old m − new m)")


def speculative_decoding() -> Sheet:
    sheet = Sheet("The draft proposes several tokens, and one pass of the target verifies them all", 470)
    words = ["dog", "cat", "bird", "fish"]
    draft, target = np.array([0.1, 0.6, 0.2, 0.1]), np.array([0.4, 0.3, 0.1, 0.2])
    guesses, coins = ["a", "small", "cat", "ran"], np.array([0.9, 0.3, 0.7, 0.2])
    q, p = np.array([0.5, 0.5, draft[1], 0.4]), np.array([0.7, 0.4, target[1], 0.4])
    kept = int((coins < p / q).cumprod().sum())
    pens = [DATA] * kept + [FOCUS] + [HIDDEN] * (len(guesses) - kept - 1)
    sheet.grid(350, 48, [guesses], [pens], (100, 26), ["draft tokens"])
    rows = ["probability q", "probability p", "p / q", "random u in [0, 1)"]
    sheet.numbers(350, 74, [q, p, p / q, coins], kind=[pens] * 4, cell=(100, 26), rows=rows)
    verdicts = [{DATA: "accepted", FOCUS: "rejected", HIDDEN: "discarded"}[pen] for pen in pens]
    sheet.grid(350, 178, [verdicts], [pens], (100, 26), ["is u < p / q?"])
    sheet.arrow(sheet.box(110, 72, "draft: one pass each", LEARNT, 180, 40), (256, 72))
    sheet.arrow(sheet.box(110, 113, "target: one pass for all", LEARNT, 180), (256, 113))
    title = "Replace the rejected token with a sample from the residual distribution"
    sheet.group(16, 236, 784, 424, title, FOCUS)
    sheet.arrow((400 + 100 * kept, 204), (400 + 100 * kept, 236), colour=FOCUS.edge, width=2.5)
    rest = np.maximum(target - draft, 0)
    panels = {"target": target, "draft": draft, "positive part, renormalized": rest / rest.sum()}
    for index, (name, probabilities) in enumerate(panels.items()):
        kinds = [FOCUS if index == 2 else DATA] * len(words)
        sheet.bars(52 + 260 * index, 376, dict(zip(words, probabilities, strict=True)), kinds)
        sheet.heading(140 + 260 * index, 410, name)
    sheet.circle(270, 340, "−")
    sheet.arrow((508, 340), (552, 340))
    sheet.note(
        400,
        448,
        "If every draft token is accepted, the target's last row gives one more token.\n"
        "Either way, the text has exactly the target's distribution.",
    )
    return sheet.key(follow="the first rejection", hidden="after it")


def gpt_block() -> Sheet:
    sheet = Sheet("A GPT is one residual stream, which each block reads and adds to", 520)
    sheet.group(16, 96, 316, 452, "GPT")
    ids, both = sheet.box(180, 486, "`ids (B, T)`", DATA, 210), sheet.circle(180, 360, "+")
    tokens = sheet.box(116, 416, "`tokens`", LEARNT, 96)
    positions = sheet.box(244, 416, "`positions`", LEARNT, 96)
    for table in (tokens, positions):
        sheet.arrow(ids, table)
        sheet.arrow(table, (table.x, 360), both)
    sheet.note(250, 441, "0 … T−1", "left")
    blocks = sheet.box(180, 282, "`Block × layers`", LEARNT, 150, 60)
    norm = sheet.box(180, 204, "`norm`", LEARNT, 150)
    scorer = sheet.box(180, 146, "`@ tokens.weight.T`", LEARNT, 150)
    for start, end in ((both, blocks), (blocks, norm)):
        sheet.arrow(start, end, colour=FOCUS.edge, width=3)
    sheet.chain(norm, scorer, sheet.box(180, 64, "`logits (B, T, n_tokens)`", DATA, 210))
    sheet.line(tokens, (46, 416), (46, 146), scorer, colour=LEARNT.edge, dashed=True)
    sheet.text(33, 210, "weight tying: the same matrix", colour=LEARNT.edge, size=12, rotation=90)
    sheet.group(350, 96, 784, 452, "Block")
    sheet.line(blocks.right(-30), (350, 110), colour=FAINT, dashed=True)
    sheet.line(blocks.right(30), (350, 400), colour=FAINT, dashed=True)
    below = sheet.box(430, 486, "`x (B, T, width)`", FOCUS, 150)
    branches = (
        ({424: "norm1", 372: "attention"}, 336, "each position reads\nitself and earlier ones"),
        ({296: "norm2", 250: "up", 204: "gelu", 158: "down"}, 122, "each position alone,\n4 × width inside"),
    )
    for floors, top, job in branches:
        boxes = [
            sheet.box(560, y, f"`{name}`", FIXED if name == "gelu" else LEARNT, 100, 26)
            for y, name in floors.items()
        ]
        add = sheet.circle(430, top, "+")
        sheet.arrow(below, add, colour=FOCUS.edge, width=3)
        sheet.chain(sheet.dot(430, boxes[0].y, FOCUS.edge, 4), *boxes)
        sheet.arrow(boxes[-1], (560, top), add)
        sheet.note(624, boxes[len(boxes) // 2].y, job, "left")
        below = add
    sheet.arrow(below, sheet.box(430, 64, "`x (B, T, width)`", FOCUS, 150), colour=FOCUS.edge, width=3)
    return sheet.key(follow="the residual stream: a block only ever adds to it")


def adamw_step() -> Sheet:
    sheet = Sheet("AdamW: divide the mean gradient by its typical size, and decay the weight separately", 440)
    gradient = sheet.box(54, 116, "gradient\n$g$", DATA, 76, 46)
    ratio = sheet.box(640, 116, r"$\hat m\,/\,(\sqrt{\hat v} + \epsilon)$", FIXED, 130, 100)
    sheet.note(250, 52, "moving averages, kept between steps")
    sheet.note(470, 52, "bias correction")
    for y, name, beta, new in ((84, "m", r"\beta_1", "g"), (148, "v", r"\beta_2", "g^2")):
        mean = sheet.box(250, y, rf"${name} \leftarrow {beta} {name} + (1 - {beta})\,{new}$", FIXED, 210, 36)
        fair = sheet.box(470, y, rf"$\hat {name} = {name}\,/\,(1 - {beta}^t)$", FIXED, 150, 36)
        sheet.arrow(gradient, (116, 116), (116, y), mean)
        sheet.chain(mean, fair, ratio)
    shrink = sheet.box(250, 216, "× (1 − lr × weight_decay)", FOCUS, 210, 32)
    minus = sheet.circle(640, 216, "−")
    sheet.chain(sheet.box(54, 216, "weight\nθ", DATA, 76, 46), shrink)
    sheet.arrow(shrink, minus, label="the decay never enters m or v", colour=FOCUS.edge, width=2.5)
    sheet.arrow(ratio, minus, label="× lr")
    sheet.arrow(minus, sheet.box(740, 216, "the new\nθ", DATA, 84, 46))
    gradients = np.array([[50, 50, 50, 50], [0.02, 0.02, 0.02, 0.02], [5, -5, 5, -5]])
    ages = np.arange(4)[::-1]
    m = np.average(gradients, axis=1, weights=0.9**ages)
    size = np.sqrt(np.average(gradients**2, axis=1, weights=0.999**ages))
    sheet.heading(16, 270, "Three weights after four steps, with betas of 0.9 and 0.999", "left")
    rows, steps = ["large and steady", "tiny and steady", "alternating"], [f"$g_{t}$" for t in range(1, 5)]
    sheet.numbers(136, 316, gradients, cell=(50, 26), rows=rows, columns=steps)
    sheet.numbers(366, 316, np.c_[m, size, m / size], cell=(70, 26))
    for x, name in ((401, r"$\hat m$"), (471, r"$\sqrt{\hat v}$"), (541, "the ratio")):
        sheet.note(x, 302, name)
    for row, words in enumerate(("moves by lr", "moves by lr too", "hardly moves")):
        sheet.note(590, 329 + 26 * row, words, "left")
    caption = "The scale of a gradient cancels. The update is large if the gradient keeps its sign from step to step."
    sheet.note(400, 418, caption)
    return sheet.key(follow="the W in AdamW: decoupled weight decay")


def warm_up_and_clipping() -> Sheet:
    sheet = Sheet("Two ways to keep training stable: a learning-rate schedule, and gradient clipping", 370)
    warm_up, cool_down, steps = 4, 5, 12
    sheet.heading(230, 58, "The schedule: a factor on the learning rate")
    sheet.text(230, 82, f"`warm_up={warm_up}, cool_down={cool_down}, steps={steps}`", size=12)
    for step in range(steps):
        factor, x = min((step + 1) / warm_up, (steps - step) / cool_down, 1), 66 + 32 * step
        sheet.box(x, 280 - 80 * factor, "", DATA, 26, 160 * factor)
        sheet.text(x, 270 - 160 * factor, f"{factor:g}", size=12)
        sheet.note(x, 294, str(step))
    sheet.note(46, 294, "step", "right")
    for first, count, words in ((0, warm_up, "warm-up"), (steps - cool_down, cool_down, "decay")):
        left, right = 53 + 32 * first, 47 + 32 * (first + count)
        sheet.line((left, 306), (left, 312), (right, 312), (right, 306), colour=FAINT)
        sheet.note((left + right) / 2, 324, words)
    sheet.note(230, 352, "No step has a factor of 0.")
    sheet.heading(630, 58, "Clipping, with a limit of 1")
    sheet.note(630, 82, "One L2 norm, over all the parameters together.")

    def at(x: float, y: float) -> tuple[float, float]:
        return 486 + 116 * x, 280 - 116 * y

    sheet.line(at(0, 1.45), at(0, 0), at(2.5, 0), colour=FAINT)
    turns = map(math.radians, range(0, 91, 3))
    sheet.line(*(at(math.cos(turn), math.sin(turn)) for turn in turns), colour=FAINT, dashed=True)
    long, short = (2.4, 1.0), (0.2, 0.6)
    length = math.hypot(*long)
    clipped = long[0] / length, long[1] / length
    for end, kind, width in ((long, DATA, 1.3), (short, DATA, 1.3), (clipped, FOCUS, 4)):
        sheet.arrow(at(0, 0), at(*end), colour=kind.edge, width=width)
    sheet.note(784, 142, f"({long[0]:g}, {long[1]:g}), with norm {length:g}", "right", DATA)
    sheet.note(612, 256, f"÷ {length:g} = ({clipped[0]:.2f}, {clipped[1]:.2f})", "left", FOCUS)
    sheet.note(494, 140, "inside the arc, it\nis not changed", "left", DATA)
    sheet.note(602, 294, "1")
    sheet.note(630, 344, "Every entry is divided by the same number,\nso the direction does not change.")
    return sheet.key(follow="the gradient after clipping")
