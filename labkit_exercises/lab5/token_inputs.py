"""The exercise `token-inputs`: word and position embeddings, with word dropout."""

import torch
from torch import Tensor, nn

from labkit import data
from labkit.checks import Cases, Exercise, Trial, probes
from labkit.checks.comparison import agreement
from labkit_exercises.shared.batches import reaches
from labkit_exercises.shared.dropout import call_in_training
from labkit_exercises.shared.feedback import Feedback, first

WORDS, POSITIONS, WIDTH, WORD_DROPOUT = 23, 9, 14, 0.3
SCALE = WIDTH**0.5

FEEDBACK = Feedback(
    off_spec=["specials_hidden", "no_scale", "starts_at_one", "argument_ignored"],
    wrong_replacement="In training, with a `dropout` of 0, some vectors are neither the word's own nor the unknown "
    "word's.",
    wrong_share=f"A `word_dropout` of {WORD_DROPOUT} replaced {{share:.0%}} of the words.",
    one_draw="You replace a whole row or column at a time. Each word needs its own draw.",
    specials_hidden="You replace special tokens too, such as padding or `data.EOS`.",
    dropout_in_eval="After .eval(), the same ids gave two results. When are words replaced?",
    positions_missed="A word gets the same vector at every position.",
    no_scale="Both embeddings are there, but their sum is not scaled as in the formula.",
    starts_at_one="Your first token gets position 1, so the position embeddings run out one token early.",
    no_gradient="No gradient reaches one of the two embeddings. Do you use a copy of it?",
    argument_ignored="In training, a `dropout` of 0.5 zeroed no feature of the result.",
)


class Inputs(nn.Module):
    def __init__(
        self, words: nn.Embedding, positions: nn.Embedding, word_dropout: float, dropout: float
    ) -> None:
        super().__init__()
        self.words = words
        self.positions = positions
        self.word_dropout = word_dropout
        self.dropout = nn.Dropout(dropout)

    def forward(self, ids: Tensor) -> Tensor:
        if self.training:
            is_drawn = torch.rand(ids.shape, device=ids.device) < self.word_dropout
            ids = torch.where(is_drawn & (ids > data.EOS), data.UNK, ids)
        x = self.words(ids) + self.positions(torch.arange(ids.size(1), device=ids.device))
        return self.dropout(x * x.size(2) ** 0.5)


def _check_word_dropout(trial: Trial, module: nn.Module, words: nn.Embedding, positions: Tensor) -> None:
    ids = torch.tensor([data.BOS, data.EOS + 1, 8, 9, 10, data.EOS, data.PAD]).repeat(200, 1)
    vectors = call_in_training(trial, module, ids) / SCALE - positions[: ids.size(1)]
    is_kept = agreement(vectors, words(ids), scale=10).all(2)
    is_unknown = agreement(vectors, words.weight[data.UNK], scale=10).all(2)
    share = is_unknown[:, 1:-2].float().mean().item()
    key = first(
        wrong_replacement=not (is_kept | is_unknown).all(),
        wrong_share=abs(share - WORD_DROPOUT) > 0.1,
        one_draw=len(is_unknown[:, 1:-2].unique(dim=0)) < 3,
        specials_hidden=is_unknown[:, [0, -2, -1]].any(),
    )
    FEEDBACK.report(trial, key, share=share)


def _probe(trial: Trial) -> None:
    words, positions = nn.Embedding(WORDS, WIDTH), nn.Embedding(POSITIONS, WIDTH)
    module = trial.build(words, positions, WORD_DROPOUT, 0.0)
    ids = torch.randint(data.EOS + 1, WORDS, (24, 5), generator=trial.generator)

    def embed(ids: Tensor, scales: tuple[float, float] = (SCALE, SCALE), start: int = 0) -> Tensor:
        return scales[0] * words(ids) + scales[1] * positions.weight[start : start + ids.size(1)]

    (x,) = probes.tensors(trial.call(module, ids), "the vectors")
    probes.expect_finite([x])
    if not probes.same([x], probes.tensors(trial.call(module, ids), "the vectors")):
        raise FEEDBACK.failure("dropout_in_eval")
    mistakes = FEEDBACK.mistakes(
        positions_missed=[words(ids), embed(ids, (SCALE, 0))],
        no_scale=[embed(ids, (1, 1)), embed(ids, (SCALE, 1))],
        starts_at_one=embed(ids, start=1),
    )
    if not Cases([ids], mistakes, returns="the vectors")(trial, embed, module):
        return
    edges = Cases([ids[:POSITIONS, :1].T, ids[:2, :1]], returns="the vectors")
    probes.report_edge(trial, probes.failure_of(edges, trial, embed, module), "one row or column", "crash")
    if not reaches(trial, x, words.weight, positions.weight):
        FEEDBACK.report(trial, "no_gradient")
    _check_word_dropout(trial, module, words, positions.weight)
    if call_in_training(trial, trial.build(words, positions, 0.0, 0.5), ids).all():
        FEEDBACK.report(trial, "argument_ignored")


SIGNATURE = "class (words, positions, word_dropout, dropout) with forward(ids (B,T)) -> (B,T,width)"
INPUTS = Exercise("token-inputs", SIGNATURE, Inputs, _probe)
