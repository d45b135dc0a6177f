"""The exercise `greedy-decoding`: autoregressive decoding that always takes the most probable token."""

from collections.abc import Callable

import torch
from torch import Tensor

from labkit.checks import Exercise, Trial
from labkit.data.text import BOS, EOS
from labkit_exercises.lab2.scripted_model import MAX_CALLS, NO_START_TOKEN, SOURCE, WORDS, Decoder, Encoder
from labkit_exercises.shared.batches import check_edge
from labkit_exercises.shared.feedback import Feedback, first, wrong_return

FEEDBACK = Feedback(
    warnings=["never_stops_early"],
    limit_ignored="A word that never ends kept your loop running. Where do you use `limit`?",
    no_start_token=NO_START_TOKEN,
    start_token_kept="The start token is not part of the word.",
    end_token_kept=f"The word should stop before its first data.EOS ({EOS}).",
    runs_past_end="What a row generates after its first data.EOS is not part of the word.",
    wrong_limit="With a limit of {limit}, a word that does not end should have {limit} ids.",
    stops_too_soon="Do you stop when any row has ended, or when all of them have?",
    state_not_carried="Every step starts from the encoder's state. Keep the state that the decoder returns.",
    not_fed_back="The decoder was fed the start token twice. Its state holds the past, so feed only the latest token.",
    not_greedy="Is each token the one with the highest logit at the latest step?",
    never_stops_early="Every word had ended, but your loop ran on to the limit, which wastes time.",
)


def greedy_decode(encoder: Callable, decoder: Callable, source: Tensor, limit: int) -> list[list[int]]:
    state = encoder(source)
    tokens = source.new_full((len(source), 1), BOS)
    while tokens.size(1) <= limit and not (tokens == EOS).any(1).all():
        logits, state, _ = decoder(tokens[:, -1:], state)
        tokens = torch.cat([tokens, logits.argmax(-1)], 1)
    return [row[: row.index(EOS)] if EOS in row else row for row in tokens[:, 1:].tolist()]


def _decode(trial: Trial, source: Tensor, limit: int) -> int:
    """Check that the answer finds the decoder's scripted words, and return the length of its longest history."""
    decoder = Decoder(trial)
    try:
        rows = trial.call(trial.answer, Encoder(), decoder, source, limit)
    finally:
        if len(decoder.histories) > MAX_CALLS:
            raise FEEDBACK.failure("limit_ignored")
    if not isinstance(rows, list | tuple) or list(map(type, rows)) != [list] * len(source):
        raise wrong_return(rows, f"a list of {len(source)} lists of ids")
    if not all(hasattr(token, "__index__") for row in rows for token in row):
        raise wrong_return(rows, "lists of integer ids")
    for row, source_token in zip(rows, source[:, 0].tolist(), strict=True):
        got = list(map(int, row))
        wanted = WORDS[source_token][:limit]
        key = first(
            no_start_token=not decoder.histories or decoder.histories[0][1] != BOS,
            start_token_kept=got[:1] == [BOS],
            end_token_kept=got[: len(wanted) + 1] == [*wanted, EOS],
            runs_past_end=got[: len(wanted)] == wanted and len(wanted) < limit,
            wrong_limit=len(wanted) == limit and (got[:limit] == wanted or got == wanted[:-1]),
            stops_too_soon=got == wanted[: len(got)],
            state_not_carried=all(len(history) == 2 for history in decoder.histories),
            not_fed_back=any(BOS in history[2:] for history in decoder.histories),
        )
        if got != wanted:
            seen = f"A word should be {wanted}, but is {got}."
            raise FEEDBACK.failure(key or "not_greedy", seen=seen, limit=limit)
    return max(map(len, decoder.histories))


def _probe(trial: Trial) -> None:
    _decode(trial, SOURCE, 7)
    check_edge(trial, "batch_of_one", _decode, trial, SOURCE[:1], 7)
    _decode(trial, SOURCE[1:], 2)
    if _decode(trial, SOURCE[:3], 30) > 30:
        FEEDBACK.report(trial, "never_stops_early")


SIGNATURE = "function (encoder, decoder, source (B,S), limit) -> B lists of ids"
GREEDY = Exercise("greedy-decoding", SIGNATURE, greedy_decode, _probe)
