"""The diagrams of lab 10. The function `some_name` draws some-name.png."""

from labkit_exercises.shared.diagrams.kit import DATA, FAINT, FIXED, FOCUS, HIDDEN, LEARNT, YOURS, Sheet


def three_products() -> Sheet:
    sheet = Sheet("Training needs three matrix products for each linear layer: 6 FLOPs per weight", 270)
    rows = [
        ("forward", "input\n$x$", "weights\n$W$", "output\n$y$"),
        ("backward", "gradient\nof $y$", "weights\n$W^T$", "gradient\nof $x$"),
        ("backward", "input\n$x^T$", "gradient\nof $y$", "gradient\nof $W$"),
    ]
    for index, (name, left, right, result) in enumerate(rows):
        y = 82 + 70 * index
        sheet.heading(30, y, name, "left")
        sheet.box(190, y, left, DATA, 96, 50)
        sheet.text(260, y, "×", size=18)
        factor = sheet.box(330, y, right, LEARNT if "weights" in right else DATA, 96, 50)
        sheet.arrow(factor, sheet.box(490, y, result, DATA, 96, 50))
        sheet.text(570, y, "2 FLOPs per weight and token", "left")
    return sheet.key()


def minhash_signatures() -> Sheet:
    sheet = Sheet("Two signatures agree where the smallest hash value belongs to a shared shingle", 270)
    shingles = ["have a", "a good", "good day", "good trip"]
    values = [[41, 12, 77, 58], [63, 90, 25, 34], [18, 52, 86, 29], [70, 47, 66, 15]]
    names = [f"hash {index}" for index in range(1, 5)]
    signatures = []
    for left, text, own in ((80, "have a good day", (0, 1, 2)), (370, "have a good trip", (0, 1, 3))):
        rows = [[row[column] for column in own] for row in values]
        kinds = [[FOCUS if value == min(row) else DATA for value in row] for row in rows]
        grid = sheet.numbers(
            left, 104, rows, kind=kinds, cell=(76, 30), rows=names, columns=[shingles[i] for i in own]
        )
        sheet.heading(grid.x, 62, text)
        signatures.append([min(row) for row in rows])
        sheet.text(grid.x, 248, f"signature: {signatures[-1]}")
    agree = [first == second for first, second in zip(*signatures, strict=True)]
    grid = sheet.grid(660, 104, [["yes" if same else "no"] for same in agree], DATA, (76, 30))
    sheet.heading(grid.x, 62, "same minimum?")
    sheet.text(grid.x, 248, f"similarity ≈ {sum(agree)} / {len(agree)}")
    return sheet.key(follow="the smallest value in its row")


def iso_flop_sweep() -> Sheet:
    sheet = Sheet("One budget, three ways to spend it: the area, parameters × tokens, is the same", 290)
    plans = [(140, 220, 30, "too small:\ncannot store enough"), (390, 110, 60, "balanced")]
    for x, tokens, size, verdict in [*plans, (640, 55, 120, "too large:\nreads too little")]:
        box = sheet.box(x, 190 - size / 2, "", FOCUS if verdict == "balanced" else DATA, tokens, size)
        sheet.note(x, 204, "tokens D")
        sheet.note(box.right()[0] + 8, box.y, "size N", "left")
        sheet.text(x, 250, verdict)
    return sheet.key(follow="the lowest loss")


def predicting_a_run() -> Sheet:
    title = "Fit the minima of small sweeps, and extend the fit to a budget that you have not tried"
    sheet = Sheet(title, 320)
    for left, right, label in ((50, 350, "model size N (log scale)"), (470, 770, "compute C (log scale)")):
        sheet.line((left, 80), (left, 280), (right, 280), colour=FAINT)
        sheet.note((left + right) / 2, 298, label)
        sheet.note(left, 66, "loss")

    def height(step: float) -> float:
        return 275 - 140 * 0.62**step

    for step in range(3):
        x, y = 140 + 40 * step, height(step)
        sheet.line(*((x + dx, y - dx**2 / 170) for dx in range(-65, 66, 5)), colour=DATA.edge, width=2)
        sheet.note(x + 72, y - 25, f"budget {step + 1}", "left")
        sheet.dot(x, y, FOCUS.edge, 5)
        sheet.dot(510 + 50 * step, y, FOCUS.edge, 5)
    sheet.arrow((365, 180), (450, 180), label="minima")
    for start, end in ((0, 20), (20, 46)):
        curve = ((510 + 5 * tenth, height(tenth / 10)) for tenth in range(start, end))
        sheet.line(*curve, colour=DATA.edge, width=2, dashed=start > 0)
    sheet.circle(740, height(4.6), "?", DATA)
    sheet.note(735, 228, "prediction")
    return sheet.key(follow="the best model for one budget")


def assistant_pipeline() -> Sheet:
    sheet = Sheet("From text to an assistant, with the parts that you have written", 270)
    stages = (
        ("chat\ntemplate", FIXED, "token ids", "your BPE\nencoder (7a)"),
        ("pretraining", LEARNT, "a base model", "your Llama layers (9a)\nand AdamW (7b)"),
        ("SFT", LEARNT, "a chat model", "your SFT loss (8c) and\nlabels (this part)"),
        ("tool loop", FIXED, "an assistant", "your top-p (7c) and\nloop (this part)"),
    )
    boxes = []
    for index, (name, kind, result, yours) in enumerate(stages):
        x = 112 + 192 * index
        boxes.append(sheet.box(x, 150, name, kind, 120, 48))
        sheet.arrow(sheet.box(x, 72, yours, YOURS, 178, 46), boxes[-1], colour=FAINT)
        sheet.arrow(boxes[-1], sheet.box(x, 232, result, FOCUS if index == 3 else DATA, 130))
    sheet.chain(*boxes)
    return sheet.key(follow="what you will talk to")


def conversation_labels() -> Sheet:
    sheet = Sheet("SFT computes the loss only on what the assistant must write", 280)
    messages = {
        "the user": ["<user>", "Rain", "in", "Paris", "?"],
        "a call": ["<assistant>", "<GetWeather>", "<city=>", "Paris", "<end>"],
        "its result": ["<tool>", "1", "<row>", "<wind=>", "9"],
        "a reply": ["<assistant>", "Just", "wind", ".", "<end>"],
    }
    for row, (name, tokens) in enumerate(messages.items()):
        is_assistants = tokens[0] == "<assistant>"
        kinds = [FOCUS if is_assistants and column else HIDDEN for column in range(len(tokens))]
        sheet.grid(110, 56 + 48 * row, [tokens], [kinds], cell=(128, 32), rows=[name])
    caption = "The four rows are one sequence. Masked tokens are still inputs, so “Paris” can be copied."
    sheet.note(430, 256, caption)
    return sheet.key(follow="the label is the token's id", hidden="the label is −100")


def tool_loop() -> Sheet:
    sheet = Sheet("The tool loop: the model writes a call, and your program runs it", 300)
    user = sheet.box(80, 110, "the user's\nmessage", DATA, 110, 46)
    sheet.group(160, 48, 660, 286, "run_turn")
    history = sheet.box(240, 110, "all messages\nso far", DATA, 120, 46)
    model = sheet.box(400, 110, "`respond`", LEARNT, 110, 46)
    choice = sheet.box(570, 110, "is it a\ntool call?", FIXED, 110, 46)
    sheet.chain(user, history, model, choice)
    sheet.arrow(choice, sheet.box(735, 110, "a reply", DATA, 90, 46))
    sheet.note(643, 96, "no")
    tool = sheet.box(540, 226, "`tools[name](**arguments)`", FIXED, 220, 40)
    result = sheet.box(280, 226, "the call, and its\nresult or error", FOCUS, 170, 46)
    sheet.arrow(choice.bottom(), tool.top(30), label="yes")
    sheet.arrow(tool, result, colour=FOCUS.edge, width=2.5)
    sheet.arrow(result.top(-40), history.bottom(), label="append", colour=FOCUS.edge, width=2.5)
    return sheet.key(follow="how a fact reaches the model")
