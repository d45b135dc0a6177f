"""The checks of finding induction heads: repeated tokens, their losses, each head's scores and a control group."""

import random
from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from labkit.checks import Cases, Exercise, Trial, probes
from labkit.checks.arguments import describe
from labkit.checks.comparison import plain
from labkit_exercises.shared.batches import check_edge
from labkit_exercises.shared.feedback import Feedback, wrong_return

Head = tuple[int, int]
FEEDBACK = Feedback(
    wrong_return="It returned {result}, but should return a tensor of integer ids.",
    no_start_token="With {size} ids, every row should begin with the start token, {start}, before the two copies.",
    not_repeated="One row is {row}. The start token should be followed by the same sequence twice.",
    token_twice="A token occurs twice within one copy, so two different tokens could follow it.",
    one_draw="All 40 rows are the same. Each row should be sampled separately.",
    wrong_range="With {size} ids, 40 rows used {used}. They should use every id except the start token.",
    same_every_call="Every call gives the same result, which should be random. Do you set a seed?",
    unshifted_targets="You compare each position's logits with its own token. Which token does a position predict?",
    shifted_backwards="You compare each position's logits with the previous token, not the next.",
    wrong_sign="You return log-probabilities. A loss is a negative log-probability.",
    sum_not_mean="Your result is a sum over the rows, not their mean.",
    softmax_before_ce="The softmax is applied twice, because `cross_entropy` has its own. Pass it the logits.",
    softmax_wrong_axis="Your softmax is over the positions, not over the vocabulary.",
    duplicate_token="Your induction score is the attention to the earlier copy of the query's own token. Which "
    "token should be copied?",
    first_copy_counted="Your induction score uses the right diagonal, but includes queries from the first copy. "
    "Have you allowed for the start token?",
    wrong_offset="Your induction score is the attention to the token before the earlier copy, not the one after it.",
    wrong_offset__previous="Your previous-token score is each token's attention to itself.",
    second_copy_only="Your previous-token score leaves out the queries of the first copy.",
    sum_not_mean__queries="A score is a sum over the queries, not their mean.",
    axes_swapped="A score is 0 for every head, which suggests that you read the masked future. Keys are the last axis.",
    layers_not_matched="For {heads}, you sampled {drawn}. Each layer should give as many heads as it has in `heads`.",
    suspect_drawn="For {heads}, you sampled {drawn}. The control group may not include a head that is being tested.",
    head_twice="For {heads}, you sampled {drawn}. With one head twice, the control group is too small.",
    wrong_range__heads="For {heads} and 5 heads a layer, 80 samples {verb} {head}. Heads count from 0, and only the "
    "given pairs are excluded.",
)


def repeated_tokens(rows: int, length: int, vocabulary_size: int) -> Tensor:
    copy = torch.stack([torch.randperm(vocabulary_size - 1)[:length] for _ in range(rows)])
    return torch.nn.functional.pad(copy.repeat(1, 2), (1, 0), value=vocabulary_size - 1)


def _probe_repeated(trial: Trial) -> None:
    length, size = 5, 9

    def sample(rows: int) -> Tensor:
        ids = trial.call(trial.answer, rows, length, size)
        if not torch.is_tensor(ids) or ids.dtype not in (torch.int32, torch.int64):
            kind = f"a tensor of {ids.dtype}" if torch.is_tensor(ids) else describe(ids)
            raise FEEDBACK.failure("wrong_return", result=kind)
        if ids.shape != (rows, 2 * length):
            probes.expect_shape(ids, (rows, 1 + 2 * length), "the ids", [rows, length, size])
        if ids.size(1) == 2 * length or (ids[:, 0] != size - 1).any():
            raise FEEDBACK.failure("no_start_token", size=size, start=size - 1)
        return ids

    ids = sample(40)
    first, second = ids[:, 1:].chunk(2, 1)
    if not torch.equal(first, second):
        raise FEEDBACK.failure("not_repeated", row=ids[(first != second).any(1)][0].tolist())
    if any(len(set(row)) < length for row in first.tolist()):
        FEEDBACK.report(trial, "token_twice")
    if (first == first[0]).all():
        FEEDBACK.report(trial, "one_draw")
    elif (used := first.unique().tolist()) != list(range(size - 1)):
        FEEDBACK.report(trial, "wrong_range", size=size, used=used)
    if torch.equal(sample(40), ids):
        FEEDBACK.report(trial, "same_every_call")
    check_edge(trial, "batch_of_one", sample, 1)


def _losses(log_probabilities: Tensor, targets: Tensor) -> Tensor:
    return -log_probabilities.take_along_dim(targets[:, :, None], 2)[:, :, 0].mean(0)


def position_losses(logits: Tensor, ids: Tensor) -> Tensor:
    return _losses(logits[:, :-1].log_softmax(2), ids[:, 1:])


LOSS_CASES = Cases(
    lambda trial: [
        (2 * trial.randn(n, 5, 7), torch.randint(7, (n, 5), generator=trial.generator)) for n in (3, 1)
    ],
    FEEDBACK.mistakes(
        unshifted_targets=[lambda x, ids, n=n: _losses(x.log_softmax(2), ids)[n : n + 4] for n in (0, 1)],
        shifted_backwards=lambda x, ids: _losses(x[:, 1:].log_softmax(2), ids[:, :-1]),
        wrong_sign=lambda x, ids: -position_losses(x, ids),
        sum_not_mean=lambda x, ids: len(ids) * position_losses(x, ids),
        softmax_before_ce=lambda x, ids: position_losses(x.softmax(2), ids),
        softmax_wrong_axis=lambda x, ids: _losses(x[:, :-1].log_softmax(1), ids[:, 1:]),
    ),
)


def _diagonal(maps: Tensor, back: int, first: int) -> Tensor:
    """Return each head's mean attention to the key `back` positions earlier, over the queries from `first` on."""
    return maps.diagonal(-back, 3, 4)[..., max(0, first - abs(back)) :].mean((1, 3))


def head_scores(maps: Tensor, length: int) -> tuple[Tensor, Tensor]:
    return _diagonal(maps, length - 1, length + 1), _diagonal(maps, 1, 1)


def _attention_maps(trial: Trial, rows: int, length: int) -> tuple[Tensor, int]:
    scores = 2 * trial.randn(3, rows, 4, 1 + 2 * length, 1 + 2 * length)
    return (scores + torch.full_like(scores, -torch.inf).triu(1)).softmax(4), length


# A mistake is also reported when it matches only one of the two scores.
SCORE_CASES = Cases(
    lambda trial: [_attention_maps(trial, 2, 5), _attention_maps(trial, 1, 6)],
    FEEDBACK.mistakes(
        duplicate_token=[lambda m, n, i=i: (_diagonal(m, n, n + i), None) for i in (0, 1)],
        first_copy_counted=[lambda m, n, i=i: (_diagonal(m, n - 1, n - i), None) for i in (0, 1)],
        wrong_offset=lambda m, n: (_diagonal(m, n + 1, n + 1), None),
        wrong_offset__previous=lambda m, n: (None, _diagonal(m, 0, 0)),
        second_copy_only=lambda m, n: (None, _diagonal(m, 1, n + 1)),
        sum_not_mean__queries=lambda m, n: (n * head_scores(m, n)[0], 2 * n * _diagonal(m, 1, 1)),
        sum_not_mean=lambda m, n: head_scores(m.size(1) * m, n),
        axes_swapped=lambda m, n: head_scores(0 * m, n),
    ),
    returns=["the induction scores", "the previous-token scores"],
)


def matched_heads(heads: Sequence[Head], n_heads: int) -> list[Head]:
    return [
        (layer, head)
        for layer, count in Counter(layer for layer, _ in heads).items()
        for head in random.sample([h for h in range(n_heads) if (layer, h) not in heads], count)
    ]


def _probe_matched(trial: Trial) -> None:
    heads = [(3, 0), (1, 2), (3, 4)]
    seen = set()
    for _ in range(80):
        result = trial.call(trial.answer, heads, 5)
        try:
            drawn = [(int(layer), int(head)) for layer, head in plain(result)]
        except (TypeError, ValueError):
            raise wrong_return(result, "(layer, head) pairs") from None
        if sorted(layer for layer, _ in drawn) != [1, 3, 3]:
            raise FEEDBACK.failure("layers_not_matched", heads=heads, drawn=drawn)
        if set(drawn) & set(heads):
            raise FEEDBACK.failure("suspect_drawn", heads=heads, drawn=drawn)
        if len(set(drawn)) < len(drawn):
            raise FEEDBACK.failure("head_twice", heads=heads, drawn=drawn)
        seen.add(frozenset(drawn))
    allowed = {(layer, head) for layer in (1, 3) for head in range(5)} - set(heads)
    if len(seen) == 1:
        FEEDBACK.report(trial, "same_every_call")
    elif odd := sorted(allowed ^ set().union(*seen)):
        verb = "never included" if odd[0] in allowed else "included"
        FEEDBACK.report(trial, "wrong_range__heads", heads=heads, verb=verb, head=odd[0])


REPEATED = Exercise(
    "repeated-tokens",
    "function (rows, length, vocabulary_size) -> (rows,1+2*length)",
    repeated_tokens,
    _probe_repeated,
)
LOSSES = Exercise(
    "position-losses", "function (logits (B,T,V), ids (B,T)) -> (T-1,)", position_losses, LOSS_CASES
)
SCORES = Exercise(
    "head-scores",
    "function (maps (layers,B,H,T,T), length) -> induction, previous, each (layers,H)",
    head_scores,
    SCORE_CASES,
)
MATCHED = Exercise(
    "matched-heads", "function (heads, n_heads) -> list of (layer, head)", matched_heads, _probe_matched
)
