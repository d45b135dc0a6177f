"""The body of lab 5's models, and the two wholes round it."""

from tests.labkit_exercises.answers import assert_judged, cases, off_spec, right, wrong

IMPORTS = "import copy\nfrom labkit import data, models\n"

INPUTS = (
    IMPORTS
    + """
class Answer(nn.Module):
    def __init__(self, words, positions, word_dropout, dropout):
        super().__init__()
        self.w, self.p, self.share, self.rate = words, positions, word_dropout, dropout
    def forward(self, ids):
        if self.training:
            hide = (torch.rand_like(ids.float()) < self.share) & (ids > 3)
            ids = torch.where(hide, 1, ids)
        x = self.w(ids) + self.p.weight[: ids.size(1)]
        return F.dropout(x * self.w.embedding_dim**0.5, self.rate, self.training)
"""
)
DRAW = "(torch.rand_like(ids.float()) < self.share)"


@cases(
    {
        "slice": right(INPUTS),
        "drawn by dropout": right(
            INPUTS, (DRAW, "(F.dropout(torch.ones_like(ids).float(), self.share) == 0)")
        ),
        "looked up": right(
            INPUTS, ("self.p.weight[: ids.size(1)]", "self.p(torch.ones_like(ids).cumsum(1) - 1)")
        ),
        "no positions": wrong("positions_missed", INPUTS, (" + self.p.weight[: ids.size(1)]", "")),
        "no scale": off_spec("no_scale", INPUTS, (" * self.w.embedding_dim**0.5", "")),
        "from one": off_spec("starts_at_one", INPUTS, ("[: ids.size(1)]", "[1 : ids.size(1) + 1]")),
        "always hides": wrong("dropout_in_eval", INPUTS, ("if self.training", "if True")),
        "keeps the share": wrong("wrong_share", INPUTS, ("< self.share", "> self.share")),
        "one draw": wrong("one_draw", INPUTS, ("ids.float()", "ids[:, :1].float()")),
        "hides as padding": wrong("wrong_replacement", INPUTS, ("hide, 1", "hide, 0")),
        "in place": wrong("input_modified", INPUTS, ("ids = torch.where(hide, 1, ids)", "ids[hide] = 1")),
        "specials": off_spec("specials_hidden", INPUTS, (" & (ids > 3)", "")),
        "no dropout": off_spec("argument_ignored", INPUTS, ("self.rate, self.training", "0.0")),
        "cut": wrong("no_gradient", INPUTS, ("self.p.weight", "self.p.weight.data")),
        "product": wrong("wrong_values", INPUTS, ("+ self.p", "* self.p")),
    }
)
def test_inputs(case):
    assert_judged("token-inputs", case)


BLOCK = (
    IMPORTS
    + """
class Answer(nn.Module):
    def __init__(self, width, heads, d_ff, dropout, attention, norm):
        super().__init__()
        self.a, self.n1, self.n2 = attention(width, heads), norm(width), norm(width)
        self.f = nn.Sequential(nn.Linear(width, d_ff), nn.ReLU(), nn.Linear(d_ff, width))
        self.drop = nn.Dropout(dropout)
    def forward(self, x, mask):
        n = self.n1(x)
        y, w = self.a(n, n, n, mask)
        y = self.drop(y)
        h = x + y
        return h + self.drop(self.f(self.n2(h))), w
"""
)
FEED = "nn.Sequential(nn.Linear(width, d_ff), nn.ReLU(), nn.Linear(d_ff, width))"


@cases(
    {
        "sequential": right(BLOCK),
        "norm thrice": right(BLOCK, ("(n, n, n, mask)", "(q=self.n1(x), k=self.n1(x), v=n, mask=mask)")),
        "gelu": right(
            BLOCK, ("ReLU", "GELU"), ("norm(width), norm(width)", "norm(width), copy.deepcopy(norm(width))")
        ),
        "borrowed network": right(BLOCK, (FEED, "models.FeedForward(width, d_ff)")),
        "post-norm": off_spec(
            "post_norm",
            BLOCK,
            ("n = self.n1(x)", "n = x"),
            ("h = x + y", "h = self.n1(x + y)"),
            ("h + self.drop(self.f(self.n2(h)))", "self.n2(h + self.drop(self.f(h)))"),
        ),
        "own norm": off_spec("part_ignored", BLOCK, ("norm(width)", "nn.LayerNorm(width)")),
        "no mask": wrong("mask_not_passed", BLOCK, ("n, mask)", "n)")),
        "one norm": wrong("norm_shared", BLOCK, ("self.n2(h)", "self.n1(h)")),
        "raw keys": wrong("norm_unused", BLOCK, ("(n, n, n,", "(n, x, x,")),
        "stream overwritten": wrong("residual_path", BLOCK, ("h = x + y", "h = n + y")),
        "second sum": wrong("residual_path", BLOCK, ("return h +", "return x +")),
        "linear": wrong("no_activation", BLOCK, ("nn.ReLU(), ", "")),
        "relu last": wrong("relu_after_ffn", BLOCK, ("self.n2(h))", "self.n2(h)).relu()")),
        "fixed width": off_spec("argument_ignored", BLOCK, ("d_ff)", "50)"), ("(d_ff", "(50")),
        "mean map": wrong("wrong_maps", BLOCK, (", w\n", ", w.mean(1)\n")),
    }
)
def test_block(case):
    assert_judged("pre-norm-block", case)


BODY = (
    IMPORTS
    + """
class Answer(nn.Module):
    def __init__(self, inputs, block, layers, norm):
        super().__init__()
        self.i, self.n, self.kept = inputs, norm, []
        self.b = nn.ModuleList([block() for _ in range(layers)])
    def forward(self, ids, mask):
        x = first = self.i(ids)
        maps = []
        for b in self.b:
            x, w = b(x, mask)
            maps.append(w)
        return self.n(x), maps
"""
)
BLOCKS = "[block() for _ in range(layers)]"


@cases(
    {
        "list": right(BODY),
        "copies": right(BODY, (BLOCKS, "[copy.deepcopy(one) for one in [block()] * layers]")),
        "sequential": right(BODY, ("ModuleList(", "Sequential(*"), ("b(x, mask)", "b(x, mask=mask)")),
        "one block": wrong("layer_shared", BODY, (BLOCKS, "[block()] * layers")),
        "plain list": wrong("unregistered_layers", BODY, ("nn.ModuleList", "list")),
        "fixed depth": wrong("argument_ignored", BODY, ("range(layers)", "range(2)")),
        "not chained": wrong("layers_not_chained", BODY, ("b(x,", "b(first,")),
        "no mask": wrong("mask_not_passed", BODY, ("b(x, mask)", "b(x)")),
        "no norm": off_spec("no_final_norm", BODY, ("self.n(x)", "x")),
        "last map": wrong("wrong_maps", BODY, ("maps.append(w)", "maps = [w]")),
        "maps pile up": wrong("wrong_maps", BODY, ("maps = []", "maps = self.kept")),
    }
)
def test_body(case):
    assert_judged("transformer-body", case)


CLASSIFIER = (
    IMPORTS
    + """
class Answer(nn.Module):
    def __init__(self, body, head):
        super().__init__()
        self.b, self.h = body, head
    def run(self, ids):
        real = ids.ne(0)
        return self.b(ids, real[:, None, None])
    def forward(self, ids):
        return self.h(self.run(ids)[0], ids != 0)
    def maps(self, ids):
        return self.run(ids)[1]
    def loss(self, ids, labels):
        return models.cross_entropy(self(ids), labels)
"""
)
KEYS, LOSS = "real[:, None, None]", "models.cross_entropy(self(ids), labels)"


@cases(
    {
        "helper": right(CLASSIFIER),
        "full mask": right(CLASSIFIER, (KEYS, f"mask={KEYS}.repeat(1, 1, ids.size(1), 1)")),
        "own loss": right(
            CLASSIFIER, (LOSS, "models.Loss(F.cross_entropy(self(ids), labels) * len(ids), len(ids), 0)")
        ),
        "inverted": wrong("mask_inverted", CLASSIFIER, ("ids.ne", "ids.eq")),
        "queries": wrong("padding_seen", CLASSIFIER, (KEYS, "real[:, None, :, None]")),
        "unknown hidden": wrong("words_hidden", CLASSIFIER, ("ne(0)", "gt(1)")),
        "square": off_spec("empty_rows", CLASSIFIER, (KEYS, f"{KEYS} & real[:, None, :, None]")),
        "flat": wrong("mask_shape", CLASSIFIER, (KEYS, "real")),
        "floats": wrong("mask_convention", CLASSIFIER, (KEYS, KEYS + ".float()")),
        "none": wrong("mask_not_passed", CLASSIFIER, (KEYS, "None")),
        "head sees padding": wrong("wrong_values", CLASSIFIER, ("ids != 0", "ids >= 0")),
        "softmax": wrong("softmax_before_ce", CLASSIFIER, ("ids != 0)", "ids != 0).softmax(1)")),
        "both": wrong("wrong_maps", CLASSIFIER, ("self.run(ids)[1]", "self.run(ids)")),
        "bare loss": wrong("wrong_return", CLASSIFIER, ("models.cross", "F.cross")),
        "mean": wrong(
            "mean_not_sum", CLASSIFIER, (LOSS, "models.Loss(F.cross_entropy(self(ids), labels), len(ids))")
        ),
    }
)
def test_classifier(case):
    assert_judged("encoder-classifier", case)


TIED = """
class Answer(nn.Module):
    def __init__(self, words, counts):
        super().__init__()
        self.e, self.r = words, nn.Parameter(torch.zeros(words.embedding_dim, words.embedding_dim))
        self.b = nn.Parameter((counts / counts.sum()).log())
    def forward(self, x):
        return x @ self.r @ self.e.weight.T + self.b
"""


@cases(
    {
        "products": right(TIED),
        "shared weight": right(
            TIED,
            ("= words,", "= nn.Linear(1, 1, bias=False),"),
            ("        self.b =", "        self.e.weight = words.weight\n        self.b ="),
        ),
        "plain logs": right(TIED, ("(counts / counts.sum()).log()", "counts.log()[None, None]")),
        "copy": wrong(
            "not_tied", TIED, ("= words,", "= nn.Embedding.from_pretrained(words.weight.clone(), False),")
        ),
        "frozen": off_spec("bias_frozen", TIED, ("nn.Parameter((counts", "((counts")),
        "random start": wrong("readout_not_zero", TIED, ("zeros", "randn")),
        "no log": wrong("not_unigram", TIED, (".log()", "")),
        "softmax": wrong(
            "softmax_before_ce", TIED, ("return x", "return (x"), ("+ self.b", "+ self.b).softmax(2)")
        ),
    }
)
def test_tied_output(case):
    assert_judged("tied-output", case)


DECODER = (
    IMPORTS
    + """
class Answer(nn.Module):
    def __init__(self, vocabulary, body, output, smoothing):
        super().__init__()
        self.b, self.o, self.s = body, output, smoothing
    def run(self, ids):
        T = ids.size(1)
        return self.b(ids, ids.new_ones(1, 1, T, T).tril().bool())
    def forward(self, ids):
        return self.o(self.run(ids)[0])
    def maps(self, ids):
        return self.run(ids)[1]
    def loss(self, ids, targets):
        return models.cross_entropy(self(ids).view(targets.numel(), -1), targets.view(-1), self.s * self.training)
"""
)
MASK = "ids.new_ones(1, 1, T, T).tril().bool()"


@cases(
    {
        "triangle": right(DECODER),
        "two axes": right(DECODER, (MASK, "models.causal_mask(T, ids.device)")),
        "with padding": right(DECODER, (MASK, MASK + " & (ids != 0)[:, None, None]")),
        "log chances": right(DECODER, ("self.run(ids)[0])", "self.run(ids)[0]).log_softmax(2)")),
        "inverted": wrong("mask_inverted", DECODER, ("tril()", "triu(1)")),
        "one ahead": wrong("future_leak", DECODER, ("tril()", "tril(1)")),
        "no diagonal": wrong("past_masked", DECODER, ("tril()", "tril(-1)")),
        "always smooth": wrong("smoothing_in_eval", DECODER, (" * self.training", "")),
        "never smooth": off_spec("argument_ignored", DECODER, (", self.s * self.training", "")),
        "scrambled": wrong("wrong_loss", DECODER, ("targets.view(-1)", "targets.T.flatten()")),
        "shifted again": wrong(
            "wrong_size",
            DECODER,
            (
                "self(ids).view(targets.numel(), -1), targets.view(-1)",
                "self(ids)[:, :-1].flatten(0, 1), targets[:, 1:].flatten()",
            ),
        ),
    }
)
def test_decoder(case):
    assert_judged("decoder-language-model", case)
