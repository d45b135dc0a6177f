"""The check of the speculative decoding loop, which is observed through the three functions that it is given."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from labkit.checks import Exercise, Trial, difference
from labkit.checks.arguments import describe
from labkit_exercises.shared.feedback import Feedback, first, wrong_return

# Each source has its own token ids, so a token shows where it came from.
DRAFTED, TARGETED, REVIEWED = range(4), range(4, 8), range(8, 12)
ACCEPTED = (2, 0, 4, 1, 3)
PROMPT = [7, 1, 9, 4, 2, 6]
FEEDBACK = Feedback(
    wrong_return="It returned a list with tensors of shape (1,) in it, but should return a list of ids.",
    part_not_used="You never call the `review` that you are given.",
    argument_ignored="With `ahead` set to {ahead}, a round should sample that many draft tokens.",
    target_calls="You call `target` {count} times in a round. The speed-up comes from scoring all drafts in one call.",
    guesses_not_scored="The target should read the text so far, followed by all the draft tokens.",
    argument_order="You pass `review` the target's rows first. It takes the draft's rows first.",
    target_rows="For {count} draft tokens, `review` got target rows of shape {shape}. It needs the row before each "
    "draft token, and the row after the last.",
    guesses_not_chained="Every draft token is sampled after the same text, and not after the previous draft token.",
    draft_rows="Row i of `draft` should be the distribution that draft token i was sampled from.",
    guesses_not_drawn="One of your draft tokens has probability 0 under the draft model. Where does it come from?",
    guesses_not_drawn__greedy="You always take the draft's most likely token. Verification assumes that it is sampled.",
    wrong_coins="Each draft token needs one coin, sampled uniformly between 0 and 1.",
    wrong_coins__repeated="Your coins repeat. Every draft token in every round needs a new one.",
    text_lost="The text should keep the prompt, and everything that earlier rounds added.",
    rejected_kept="When {kept} of {count} draft tokens are accepted, you add {drafted} of them to the text.",
    accepted_dropped="When {kept} of {count} draft tokens are accepted, your text does not continue with those.",
    no_extra_token="When {kept} of {count} draft tokens are accepted, you sample no token after them.",
    resampled_from_target="After {kept} accepted tokens, the next is not from the distribution that `review` returned.",
    wrong_values="When {kept} of {count} draft tokens are accepted, you add more than one token after them.",
    extra_not_drawn="Your rounds always end with the most likely token. That token should be sampled.",
    wrong_length="Asked for {length} new tokens, you return {count} after the prompt.",
)


def speculate(
    draft: Callable, target: Callable, prompt: list[int], length: int, ahead: int, review: Callable
) -> list[int]:
    text = list(prompt)
    while len(text) < len(prompt) + length:
        start = len(text)
        rows = []
        for _ in range(ahead):
            rows.append(draft(list(text)))
            text.append(int(rows[-1].multinomial(1)))
        coins = torch.rand(ahead, device=rows[0].device)
        kept, distribution = review(text[start:], torch.stack(rows), target(list(text), ahead + 1), coins)
        text[start + int(kept) :] = [int(distribution.multinomial(1))]
    return text[: len(prompt) + length]


def _row(text: list[int], tokens: range) -> Tensor:
    """Return a nearly uniform distribution over these tokens, which depends on the whole text."""
    key = torch.tensor(float(sum(position * (token + 1) for position, token in enumerate(text, 1))))
    row = torch.zeros(REVIEWED.stop)
    row[tokens.start : tokens.stop] = (0.4 * (key * torch.arange(1, 5)).sin()).softmax(0)
    return row


def _rows(text: list[int], count: int, tokens: range) -> Tensor:
    return torch.stack([_row(text[: len(text) - back], tokens) for back in reversed(range(count))])


def _ids(text: Any) -> list[int]:
    return [int(token) for token in text]


class _Round(NamedTuple):
    read: list[list[int]]  # the text of each call of the target
    guesses: list[int]
    draft: Tensor
    target: Tensor
    coins: Tensor
    kept: int
    distribution: Tensor


class _Spies:
    """Stand-ins that record each round, and accept a fixed number of its draft tokens."""

    def __init__(self) -> None:
        self.rounds: list[_Round] = []
        self.read: list[list[int]] = []
        self.drafts = 0

    def draft(self, text: list[int]) -> Tensor:
        self.drafts += 1
        if self.drafts > 600:
            raise RuntimeError("the loop does not end. Does the text grow, and can it jump past its end?")
        return _row(_ids(text), DRAFTED)

    def target(self, text: list[int], n: int) -> Tensor:
        self.read.append(_ids(text))
        return _rows(self.read[-1], n, TARGETED)

    def review(self, guesses: list[int], draft: Tensor, target: Tensor, coins: Tensor) -> tuple[int, Tensor]:
        if not all(map(torch.is_tensor, (draft, target, coins))):
            text = "`review` needs the draft's rows, the target's rows and the coins as one tensor each"
            raise TypeError(text)
        kept = min(ACCEPTED[len(self.rounds) % len(ACCEPTED)], len(guesses))
        distribution = _row([len(self.rounds)], REVIEWED)
        copies = draft.clone(), target.clone(), coins.clone()
        self.rounds.append(_Round(self.read, _ids(guesses), *copies, kept, distribution))
        self.read = []
        return kept, distribution.clone()


def _check_review(turn: _Round, text: list[int]) -> None:
    count = len(turn.guesses)
    whole = text + turn.guesses
    if len(turn.read) != 1:
        raise FEEDBACK.failure("target_calls", count=len(turn.read))
    has_wrong_draft = difference(_rows(whole[:-1], count, DRAFTED), turn.draft)
    key = first(
        guesses_not_scored=turn.read[0] != whole,
        argument_order=turn.target[..., : DRAFTED.stop].any(),
        target_rows=difference(_rows(whole, count + 1, TARGETED), turn.target),
        draft_rows=has_wrong_draft and difference(_row(text, DRAFTED).expand(count, -1), turn.draft),
        guesses_not_chained=has_wrong_draft,
        guesses_not_drawn=not set(turn.guesses) <= set(DRAFTED),
        wrong_coins=turn.coins.shape != (count,) or not ((turn.coins >= 0) & (turn.coins < 1)).all(),
    )
    FEEDBACK.stop(key, count=count, shape=describe(turn.target))


def _check_growth(turn: _Round, text: list[int], after: list[int], room: int) -> None:
    added = after[len(text) :]
    accepted = turn.guesses[: turn.kept][:room]
    extra = added[len(accepted) :]
    drafted = next((i for i, token in enumerate(added) if token not in DRAFTED), len(added))
    key = first(
        text_lost=after[: len(text)] != text,
        rejected_kept=drafted > len(accepted),
        accepted_dropped=added[: len(accepted)] != accepted,
        no_extra_token=len(accepted) < room and not extra,
        resampled_from_target=extra and extra[0] not in REVIEWED,
        wrong_values=len(extra) > 1,
    )
    FEEDBACK.stop(key, kept=turn.kept, count=len(turn.guesses), drafted=drafted)


def _run(trial: Trial, length: int, ahead: int) -> tuple[list[_Round], list[int]]:
    """Check everything that is not random, and return the rounds and the final text."""
    spies = _Spies()
    result = trial.call(trial.answer, spies.draft, spies.target, PROMPT, length, ahead, spies.review)
    if not isinstance(result, list) or not all(hasattr(token, "__index__") for token in result):
        raise wrong_return(result, "a list of ids")
    if any(getattr(token, "ndim", 0) for token in result):
        raise FEEDBACK.failure("wrong_return")
    if not spies.rounds:
        raise FEEDBACK.failure("part_not_used")
    if len(spies.rounds[0].guesses) != ahead:
        raise FEEDBACK.failure("argument_ignored", ahead=ahead)
    text = PROMPT
    end = len(PROMPT) + length
    later = [turn.read[-1][: -len(turn.guesses) or None] if turn.read else [] for turn in spies.rounds[1:]]
    for turn, after in zip(spies.rounds, [*later, _ids(result)[:end]], strict=True):
        _check_review(turn, text)
        if len(text) < end:  # an extra round is wasted, but does no harm
            stop = len(after) if turn is spies.rounds[-1] else end
            _check_growth(turn, text, after[:end], stop - len(text))
        text = after
    if len(result) != end:
        raise FEEDBACK.failure("wrong_length", length=length, count=len(result) - len(PROMPT))
    return spies.rounds, text


def _probe(trial: Trial) -> None:
    rounds, text = _run(trial, 67, 4)
    if all(turn.guesses == turn.draft.argmax(1).tolist() for turn in rounds):
        FEEDBACK.report(trial, "guesses_not_drawn__greedy")
    sampled = [token for token in text[len(PROMPT) :] if token in REVIEWED]
    if all(token == turn.distribution.argmax() for token, turn in zip(sampled, rounds, strict=False)):
        FEEDBACK.report(trial, "extra_not_drawn")
    coins = torch.cat([turn.coins for turn in rounds])
    if len(coins.unique()) < len(coins) / 2:
        FEEDBACK.report(trial, "wrong_coins__repeated")
    _run(trial, 6, 2)


SIGNATURE = "function (draft, target, prompt, length, ahead, review) -> list of ids"
SPECULATE = Exercise("speculative-generate", SIGNATURE, speculate, _probe)
