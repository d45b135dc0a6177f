"""The diagrams of lab 8. The function `some_name` draws some-name.png."""

import numpy as np

from labkit_exercises.shared.diagrams.kit import DATA, FAINT, FIXED, FOCUS, HIDDEN, LEARNT, Sheet


def induction_circuit() -> Sheet:
    sheet = Sheet("The induction circuit: after A B, and then A again, predict B", 410)
    tokens = ["start", "A", "B", "C", "A"]
    sheet.heading(16, 290, "1. Previous-\ntoken head", "left")
    sheet.heading(16, 140, "2. Induction\nhead, later", "left")
    for y, words in ((222, "residual\nstream"), (356, "tokens"), (388, "positions")):
        sheet.note(16, y, words, "left")
    states = []
    for place, token in enumerate(tokens):
        x, kind = 160 + 136 * place, FOCUS if place == 2 else DATA
        words = f"is {token}" + (f"\nfollows {tokens[place - 1]}" if place else "")
        states.append(sheet.box(x, 222, words, kind, 104, 44))
        sheet.arrow(sheet.box(x, 356, token, DATA, 60), states[-1], colour=FAINT)
        sheet.note(x, 388, str(place))
        if place:
            colour, width = (FOCUS.edge, 2.5) if place == 2 else (FAINT, 1.3)
            route = (x - 118, 342), (x - 118, 290), (x - 30, 290), states[-1].bottom(-30)
            sheet.arrow(*route, colour=colour, width=width)
            sheet.note(x - 76, 278, f"copy {tokens[place - 1]}", kind=FOCUS if place == 2 else FIXED)
    head = sheet.box(704, 128, "attend where\nthey match", LEARNT, 120, 60)
    sheet.arrow(states[4], head)
    sheet.note(696, 179, "query: who follows A?", "right")
    for across, down, words in ((24, 16, "key: I follow A"), (-24, -16, "value: I am B")):
        start, end = states[2].top(across), head.left(down)
        sheet.arrow(start, (start[0], end[1]), end, label=words, colour=FOCUS.edge, width=2.5)
    sheet.arrow(head, sheet.box(704, 58, "B's logit rises", FOCUS, 140), colour=FOCUS.edge, width=2.5)
    sheet.note(270, 140, "The key at the first A says\n“I follow start”: no match.")
    return sheet.key(follow="the path that predicts B")


def activation_patching() -> Sheet:
    sheet = Sheet("Activation patching: run the corrupted input, but give one head its clean output", 440)
    corrupt, patched, clean = -4, -1, 6
    runs = (("corrupted", "C", corrupt), ("patched", "C", patched), ("clean", "B", clean))
    sheet.line((110, 372), (690, 372), colour=FAINT)
    for index, (name, token, measure) in enumerate(runs):
        x = 140 + 260 * index
        network = sheet.group(x - 112, 118, x + 112, 262, "", FIXED)
        sheet.heading(x, 54, f"the {name} run")
        sheet.arrow(sheet.box(x, 84, f"`… A {token} … A`", DATA, 120), network)
        for layer in range(3):
            sheet.note(x - 104, 142 + 48 * layer, f"layer {layer + 1}", "left")
            for head in range(3):
                chosen = index > 0 and (layer, head) == (1, 1)
                sheet.box(x - 24 + 50 * head, 142 + 48 * layer, "", FOCUS if chosen else DATA, 40, 20)
        result = sheet.box(x, 298, f"m = {measure}".replace("-", "−"), DATA, 90)
        sheet.arrow(network, result)
        at = sheet.dot(140 + 520 * (measure - corrupt) / (clean - corrupt), 372, radius=4)
        sheet.line(result.bottom(), (x, 326), (at[0], 352), at, colour=FAINT, dashed=True)
    sheet.arrow((686, 180), (686, 162), (426, 162), (426, 180), colour=FOCUS.edge, width=2.5)
    effect = (patched - corrupt) / (clean - corrupt)
    sheet.line((140, 372), (140 + 520 * effect, 372), colour=FOCUS.edge, width=5)
    sheet.note(140, 392, "0: predicts C")
    sheet.note(660, 392, "1: predicts B")
    sheet.note(140 + 520 * effect, 392, f"effect = {effect:g} of the gap", kind=FOCUS)
    caption = (
        "Each small box is a head's output. m is the logit of B minus the logit of C, at the last position."
    )
    sheet.note(400, 422, caption)
    return sheet.key(follow="recorded in the clean run and patched in; later layers are computed from it")


def logit_lens() -> Sheet:
    sheet = Sheet("The logit lens: apply the final norm and the embedding matrix at every depth", 400)
    table = np.eye(3, 4)  # a made-up model of three tokens
    streams = np.cumsum([[2, 0, 0, 0], [0, 0.5, 1, 0], [-1, 1.5, 0, 0], [-1, 2, -1, 0]], axis=0)
    sheet.text(16, 58, "the residual stream at the last position", "left", FAINT, size=12)
    sheet.arrow(sheet.box(62, 90, "embed A", LEARNT, 84), (140, 90))
    for depth, stream in enumerate(streams):
        x, last = 176 + 176 * depth, depth == len(streams) - 1
        state = sheet.box(x, 90, f"depth {depth}", DATA, 72)
        if not last:
            sheet.chain(state, sheet.box(x + 88, 90, f"layer {depth + 1}", LEARNT, 60), (x + 140, 90))
        logits = table @ (stream - stream.mean()) / stream.std()
        kinds = [[FOCUS if logit == logits.max() else DATA for logit in logits]]
        entries = [[f"{logit:.1f}".replace("-", "−") for logit in logits]]
        sheet.grid(x - 66, 312, entries, kinds, (44, 28), ["logits"] * (depth == 0), "ABC")
        norm = sheet.box(x, 172, "`ln_f`", LEARNT, 72)
        sheet.chain(state, norm, sheet.box(x, 250, "`@ wte.weight.T`", LEARNT, 130), (x, 292))
        y = sheet.dot(x, 208 if last else 128, radius=4)[1]
        sheet.text(x - 10, y, f"`hidden_states[{depth}]`", "right", size=12)
        sheet.note(x, 356, "the model's own output" if last else "if it stopped here")
    caption = "The same weights read every depth. The last of hidden_states is taken after ln_f."
    sheet.note(400, 384, f"{caption} The numbers are invented.")
    return sheet.key(follow="the most probable token at that depth")


def linear_attention_state() -> Sheet:
    title = "Linear attention: the same outputs from a T × T matrix, or from a state of fixed size"
    sheet = Sheet(title, 500)
    q, k = np.array([[1, 1], [1, 3], [2, 1]]), np.array([[2, 1], [1, 3], [1, 1]])
    v, cell = np.array([[3, 0], [0, 3], [6, 3]]), (36, 24)
    matches = np.tril(q @ k.T)
    sheet.group(16, 44, 784, 184, "The parallel form: all positions at once", DATA)
    steps = [f"t = {t + 1}" for t in range(len(q))]
    for left, name, values in ((72, "φ(q)", q), (164, "φ(k)", k), (256, "v", v)):
        sheet.numbers(left, 98, values, cell=cell, rows=steps * (name == "φ(q)"))
        sheet.note(left + 36, 84, name)
    table = sheet.numbers(400, 98, matches, kind=lambda t, s: HIDDEN if s > t else DATA, cell=cell)
    sheet.note(table.x, 84, "φ(q) · φ(k), (T, T)")
    outputs = sheet.numbers(680, 98, matches @ v / matches.sum(1, keepdims=True), cell=(44, 24))
    sheet.note(outputs.x, 84, "outputs")
    sheet.arrow((340, table.y), table)
    sheet.arrow(table, outputs, label="÷ each row's sum,\nthen @ v")
    sheet.group(16, 198, 784, 490, "The recurrent form: one token at a time", DATA)
    state, total = np.zeros((2, 2)), np.zeros(2)
    for t, (query, key, value) in enumerate(zip(q, k, v, strict=True)):
        x, write = 260 + 210 * t, np.outer(key, value)
        state, total = state + write, total + key
        for top, matrix, vector, kind in ((248, write, key, DATA), (338, state, total, FOCUS)):
            sheet.numbers(x - 58, top, matrix, kind=kind, cell=cell)
            sheet.numbers(x + 22, top, vector[:, None], kind=kind, cell=cell)
        sheet.heading(x, 235, steps[t])
        sheet.arrow((x, 300), (x, 334), label="add")
        if t:
            sheet.arrow((x - 148, 362), (x - 62, 362), colour=FOCUS.edge, width=2.5)
        sheet.note(x - 22, 399, "S", kind=FOCUS)
        sheet.note(x + 40, 399, "z", kind=FOCUS)
        top_line = ", ".join(f"{each:g}" for each in query @ state)
        sheet.arrow((x, 392), (x, 448))
        sheet.note(x + 8, 428, f"({top_line}) ÷ {query @ total:g}", "left")
        sheet.numbers(x - 44, 450, [query @ state / (query @ total)], cell=(44, 24))
    for y, words in (
        (272, "write the outer product\nφ(k)ᵀ v, and φ(k)"),
        (362, "keep the sums:\nS (K, V) and z (K)"),
        (446, "read the output:\nφ(q) S ÷ (φ(q) · z)"),
    ):
        sheet.note(28, y, words, "left")
    return sheet.key(follow="the state: all that is kept of the past", hidden="the future")


def parallel_scan() -> Sheet:
    sheet = Sheet("A parallel scan: eight steps of h ← a h + b in three rounds", 470)
    a, b = np.array([1, 0.5, 1, 0.5, 1, 1, 0.5, 1]), np.array([8.0, 4, 2, 3, 1, 3, 4, 1])
    caption = "Each box holds a pair (a, b) that stands for a range of steps. h starts at 0."
    sheet.note(16, 50, caption, "left")
    for level in range(4):
        y, reach = 94 + 94 * level, 2**level
        sheet.note(16, y, f"round {level}:\n{reach // 2} back" if level else "start", "left")
        for t in range(len(a)):
            x, first, followed = 128 + 88 * t, max(t - reach + 1, 0), (t + 1) % reach == 0
            run = f"step {t + 1}" if first == t else f"{first + 1} to {t + 1}"
            words = f"{run}\n({a[t]:g}, {b[t]:g})"
            sheet.grid(x - 40, y - 21, [[words]], FOCUS if followed else DATA, (80, 42))
            for later in (t, t + reach) if level < 3 else ():
                if later < len(a):
                    on_path = (later + 1) % (2 * reach) == 0
                    colour, width = (FOCUS.edge, 2.2) if on_path else (HIDDEN.edge, 1)
                    end = 128 + 88 * later - 20 * (later > t), y + 71
                    sheet.arrow((x, y + 21), end, colour=colour, width=width)
        a[reach:], b[reach:] = a[reach:] * a[:-reach], a[reach:] * b[:-reach] + b[reach:]
    sheet.note(436, 412, "Every range now starts at step 1, so each b is that step's h.")
    rule = r"earlier $(a_1, b_1)$, then later $(a_2, b_2)$, make $(a_2 a_1,\ a_2 b_1 + b_2)$"
    sheet.box(436, 446, rule, FIXED, 440, 32)
    return sheet.key(follow="how the last position combines all eight steps")


def delta_rule() -> Sheet:
    sheet = Sheet("A new value for an old key: linear attention adds it, the delta rule replaces", 400)
    state, key, value = np.array([[3, 1], [2, 4]]), np.array([1, 0]), np.array([0, 5])
    held, cell = key @ state, (36, 26)
    pens = [[FOCUS] * 2, [DATA] * 2]
    sheet.text(
        16, 56, "S holds (3, 1) under the key (1, 0). Now store v = (0, 5) under that same key, k.", "left"
    )
    ways = (("Linear attention", "v", value), ("The delta rule, with β = 1", "β (v − k S)", value - held))
    for index, (name, written, change) in enumerate(ways):
        top, write = 78 + 142 * index, np.outer(key, change)
        y, after = top + 82, state + write
        sheet.group(16, top, 784, top + 130, name, DATA)
        old = sheet.numbers(40, y - 26, state, kind=pens, cell=cell)
        wanted = sheet.numbers(250, y - 13, [change], cell=cell)
        added = sheet.numbers(390, y - 26, write, kind=pens, cell=cell)
        new = sheet.numbers(540, y - 26, after, kind=pens, cell=cell)
        read = sheet.numbers(690, y - 13, [key @ after], kind=FOCUS, cell=cell)
        labels = ("S, (K, V)", written, "outer product with k", "the new S", "k S")
        for shape, words in zip((old, wanted, added, new, read), labels, strict=True):
            sheet.note(shape.x, shape.top()[1] - 13, words)
        if index:
            sheet.arrow(
                old, wanted, label=f"read first:\nk S = ({held[0]}, {held[1]})", colour=FOCUS.edge, width=2
            )
        sheet.arrow(wanted, added)
        sheet.arrow(added, new, label="add to S")
        sheet.arrow(new, read, label="read")
        sheet.note(read.x, y + 28, "v alone" if index else "old + new", kind=FOCUS)
    words = (
        "The delta rule writes only the correction. A β below 1 replaces only part of the old value.\n"
        "The other row is unchanged, because its key, (0, 1), is orthogonal to k."
    )
    sheet.text(400, 376, words, colour=FAINT, size=12)
    return sheet.key(follow="what the key k holds")


def lora_adapter() -> Sheet:
    sheet = Sheet("LoRA: freeze the layer, and learn a low-rank correction", 440)
    sheet.group(116, 44, 684, 226, "LoRALinear")
    x, add = sheet.box(58, 98, "`x\n(…, in)`", DATA, 84, 42), sheet.circle(644, 98, "+")
    frozen = sheet.box(370, 98, "linear: W and its bias, frozen", HIDDEN, 250, 40)
    down, up = sheet.box(230, 170, "down: A", LEARNT, 90, 32), sheet.box(410, 170, "up: B", LEARNT, 90, 32)
    scale = sheet.box(556, 170, "× alpha / rank", FIXED, 116, 32)
    sheet.chain(x, frozen, add, sheet.box(742, 98, "`y\n(…, out)`", DATA, 84, 42))
    sheet.arrow(sheet.dot(146, 98), (146, 170), down)
    sheet.arrow(down, up, label="`(…, rank)`")
    sheet.arrow(up, scale)
    sheet.arrow(scale, (644, 170), add)
    sheet.note(230, 204, "starts random")
    sheet.note(410, 204, "starts at 0, so it adds nothing yet")
    outputs, inputs, rank = 8, 12, 2
    matrices = (
        (130, "W (out, in)", outputs, inputs, HIDDEN),
        (420, "B (out, rank)", outputs, rank, LEARNT),
        (620, "A (rank, in)", rank, inputs, LEARNT),
    )
    sheet.heading(16, 250, "The two paths together act as one matrix", "left")
    for middle, name, rows, columns, kind in matrices:
        sheet.grid(middle - 6 * columns, 322 - 6 * rows, [[""] * columns] * rows, kind, (12, 12))
        sheet.note(middle, 386, name)
    sheet.text(302, 322, "+   alpha / rank   ×")
    sheet.text(490, 322, "@", size=15)
    width, rank = 768, 8
    learnt, whole = 2 * width * rank, width**2
    share = f"A and B hold {learnt:,} weights: {learnt / whole:.0%} of W's {whole:,}."
    sheet.note(400, 420, f"With in = out = {width} and a rank of {rank}, {share}")
    return sheet.key(hidden="frozen")


def answer_only_loss() -> Sheet:
    sheet = Sheet("The model reads the prompt and the answer, but the loss covers only the answer", 370)
    examples = (("sort 7 2 5 =", "2 5 7 ."), ("sort 9 4 =", "4 9 ."))
    length = max(len(f"{prompt} {answer}".split()) for prompt, answer in examples) - 1
    for row, example in enumerate(examples):
        prompt, answer = (part.split() for part in example)
        top, inputs = 78 + 140 * row, (prompt + answer)[:-1]
        spare, first = length - len(inputs), len(prompt) - 1
        targets = ["−100"] * first + answer + ["−100"] * spare
        kinds = [[DATA] * len(inputs) + [HIDDEN] * spare]
        sheet.grid(110, top, [inputs + ["pad"] * spare], kinds, (80, 26), [f"inputs[{row}]"])
        kinds = [[HIDDEN if target == "−100" else FOCUS for target in targets]]
        sheet.grid(110, top + 62, [targets], kinds, (80, 26), [f"targets[{row}]"])
        spans = {"the prompt": (0, len(prompt)), "the answer so far": (len(prompt), len(inputs))}
        for name, (start, end) in spans.items():
            left, right = 113 + 80 * start, 107 + 80 * end
            sheet.line((left, top - 4), (left, top - 9), (right, top - 9), (right, top - 4), colour=FAINT)
            sheet.note((left + right) / 2, top - 20, name)
        for place in range(first, len(inputs)):
            x, label = 150 + 80 * place, "predicts" * (place == first)
            sheet.arrow((x, top + 26), (x, top + 61), label=label, colour=FOCUS.edge, width=2)
    count = sum(len(answer.split()) for _, answer in examples)
    sheet.note(
        400,
        342,
        "Each target is the next token, so the prompt's last position predicts the answer's first.\n"
        f"The loss is the mean over the batch's {count} unmasked targets.",
    )
    return sheet.key(follow="in the loss", hidden="ignored by the loss")


def preference_pairs() -> Sheet:
    sheet = Sheet("DPO: favour the chosen answer over the rejected one, more than the reference does", 440)
    numbers, answers = "7 2 5", ["2 7 5", "2 5 7", "5 2 7", "2 5 5"]
    rewards = [int(answer.split() == sorted(numbers.split())) for answer in answers]
    picked = {int(np.argmax(rewards)): "chosen", int(np.argmin(rewards)): "rejected"}
    sheet.group(16, 44, 784, 178, "1. Make a pair from each prompt's group of answers", DATA)
    kinds = [[FOCUS if index in picked else HIDDEN for index in range(len(answers))]] * 2
    sheet.grid(330, 80, [answers, [str(r) for r in rewards]], kinds, (100, 28), ["answers", "rewards"])
    writer = sheet.box(196, 94, "model", LEARNT, 70)
    sheet.chain(sheet.box(80, 94, f"sort {numbers}", DATA, 96), writer, (268, 94))
    sheet.note(32, 146, "If the rewards are all equal,\nthere is no pair.", "left")
    for index, name in picked.items():
        sheet.note(380 + 100 * index, 152, name, kind=FOCUS)
    sheet.group(16, 192, 784, 430, "2. Compare their log-probabilities under two models", DATA)
    policy, reference, beta = np.array([-2, -4]), np.array([-3, -2]), 0.5
    gains = policy - reference
    margin = beta * (gains[0] - gains[1])
    rows = ["the model being trained", "the frozen reference", "the gain: their difference"]
    table = sheet.numbers(
        200, 248, [policy, reference, gains], cell=(80, 28), rows=rows, columns=list(picked.values())
    )
    sums = f"margin = beta × (chosen's gain − rejected's)\n= {beta} × ({gains[0]} + {-gains[1]}) = {margin:g}"
    sheet.arrow(table.bottom(), sheet.box(210, 388, sums, DATA, 340, 48).top(70))

    def at(x: float) -> tuple[float, float]:
        return 600 + 50 * x, 390 - 54 * float(np.logaddexp(0, -x))

    sheet.line((440, 390), (760, 390), colour=FAINT)
    sheet.line(*map(at, np.linspace(-3, 3, 50)), colour=DATA.edge, width=2)
    sheet.text(640, 250, "loss = −log sigmoid(margin)")
    for tick in (-3, 0, 3):
        sheet.note(at(tick)[0], 402, str(tick).replace("-", "−"))
    sheet.note(600, 418, "margin")
    for where, name, kind in ((0, "at the start", FIXED), (margin, "here", FOCUS)):
        x, y = sheet.dot(*at(where), kind.edge, 5)
        sheet.note(x + 4, y - 16, f"{name}: {np.logaddexp(0, -where):.2f}", "left", kind)
    return sheet.key(follow="the pair", hidden="not used")


def policy_gradient() -> Sheet:
    sheet = Sheet("Policy gradient: make an answer more probable if it beats the others in its group", 420)
    groups = {"7 2 5": ["2 7 5", "2 5 7", "5 2 7", "2 5 5"], "9 4": ["4 9"] * 4}
    for x, words in {220: "1. sample", 350: "2. reward", 510: "3. advantage", 680: "4. push to be"}.items():
        sheet.heading(x, 58, words)
    for index, (prompt, answers) in enumerate(groups.items()):
        top = 78 + 124 * index
        rewards = np.array([[answer.split() == sorted(prompt.split())] for answer in answers], dtype=float)
        advantages = rewards - rewards.mean()
        kinds = [[FOCUS if each > 0 else DATA if each < 0 else HIDDEN] for each in advantages[:, 0]]
        written = sheet.grid(180, top, [[answer] for answer in answers], DATA, (80, 26))
        marks = sheet.numbers(320, top, rewards, cell=(60, 26))
        sheet.chain(sheet.box(70, written.y, f"sort {prompt}", DATA, 100), written, marks)
        gains = sheet.numbers(480, top, advantages, kind=kinds, cell=(60, 26))
        sheet.arrow(marks, gains, label=f"minus their\nmean, {rewards.mean():g}")
        for row, (advantage,) in enumerate(advantages):
            y, kind = top + 13 + 26 * row, kinds[row][0]
            if advantage:
                sheet.arrow((620, y), (620 + 100 * advantage, y), colour=kind.edge, width=2.5)
                sheet.note(706, y, "more likely" if advantage > 0 else "less likely", "left", kind)
        if not advantages.any():
            sheet.note(680, written.y, "A group whose rewards are\nall equal teaches nothing.")
    sheet.box(400, 346, "loss = − mean(advantage × the answer's log-probability)", FIXED, 440, 34)
    sheet.note(
        400,
        392,
        "The model samples its own answers, and is never shown the right one.\n"
        "The gradient flows through the log-probability alone.",
    )
    return sheet.key(follow="better than its group", hidden="no push either way")
