"""The check of learning BPE merges. Ties may break any way, so the answer's merges are replayed, not compared."""

import inspect
import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from labkit.checks import Exercise, Failure, Trial
from labkit.data.byte_pairs import Pair
from labkit.fast.merges import quick_merges
from labkit_exercises.lab7 import bpe_steps as steps
from labkit_exercises.lab7.bpe_steps import Tokens
from labkit_exercises.shared.feedback import Feedback, first, wrong_return

Words = Mapping[bytes, int]
Count = Callable[[steps.Words], Mapping[Pair, int]]
Merge = Callable[[Tokens, Pair], Tokens]
Runs = list[tuple[Words, list[Pair]]]
FEEDBACK = Feedback(
    wrong_return__count="One merge is {pair!r:.60}. Return the pair alone, without its count.",
    wrong_return__pair="One merge is {pair!r:.60}, but each should be a pair of two tokens, both of type bytes.",
    ints_for_bytes="Your tokens are integers, which is what looping over bytes gives. A slice gives bytes.",
    ints_for_bytes__zeros="Your tokens are all zeros. `bytes(3)` is three zero bytes, unlike `bytes([3])`.",
    rarest_pair="You merge the least frequent pair each time.",
    merge_not_applied="The same pair wins every time, so the words never change. Do you keep the merged words?",
    word_counts_ignored="Your first merge is right, but after it every word counts once. Does a word keep its count?",
    words_dropped="After a merge, you keep only the words that contained the pair. The others still count.",
    bytes_encoded_again="A byte above 127 becomes two, because `chr(byte).encode()` treats it as a character.",
    characters_not_bytes="You start from characters, but should start from single bytes. The letter é has two.",
    spaces_lost="White space is never part of your merges. A space is an ordinary byte, so it cannot be a separator.",
    end_of_word_mark="Your tokens contain bytes that no word has. Byte-level BPE adds no end-of-word marker.",
    across_words="Some of your tokens occur in no word. Treat each word separately.",
    counted_once="None of your merges uses a new token. Do you count the pairs again after each merge?",
    counts_unused="You take the pair that sorts last. `max` of a dictionary compares its keys.",
    stale_counts="You merge pairs that no longer occur. Are your counts updated after every merge?",
    not_most_frequent="Each merge should take the most frequent pair.",
    stops_at_first_word="You stop as soon as any word has become one token. Stop only when every word has.",
    wrong_number="Asked for {n} merges of {words!s:.200}, you return {count}. `n` counts merges, not the whole "
    "vocabulary. Does one call leave any state behind for the next?",
    overlap_convention="This is a valid BPE, but not the usual one, which counts two pairs in `aaa` and merges the "
    "first.",
    pairs_run_out="Your merges are right while pairs remain. When every word is one token, it should stop early.",
    stops_too_soon="You stop before `n` merges while pairs remain. Here even a pair that occurs once is merged.",
)


def learn_merges(
    words: Words, n: int, count_pairs: Count = steps.count_pairs, merge_pair: Merge = steps.merge_pair
) -> list[Pair]:
    split = {steps.split_bytes(word): times for word, times in words.items()}
    merges: list[Pair] = []
    while len(merges) < n and (counts := count_pairs(split)):
        best = max(counts, key=counts.__getitem__)
        merges.append(best)
        split = {merge_pair(tokens, best) if best[0] in tokens else tokens: t for tokens, t in split.items()}
    return merges


@dataclass(frozen=True)
class Rule:
    """One way of learning merges, right or wrong."""

    count: Count = steps.count_pairs
    merge: Merge = steps.merge_pair
    split: Callable[[bytes], Tokens] = steps.split_bytes
    choose: Callable[..., int] = max
    overwrites: bool = False  # whether words that a mistake has made equal keep only the last one's count
    carry: Callable[[int, bool], int] = lambda times, changed: times  # a word's count after a merge

    def replay(self, words: Words, merges: list[Pair]) -> Iterator[Mapping[Pair, int]]:
        """Yield the pair counts before each merge, and after the last."""
        split = [(self.split(word), times) for word, times in words.items()]
        for pair in [*merges, None]:
            totals: Counter[Tokens] = Counter()
            for tokens, times in split:
                totals[tokens] = times if self.overwrites else totals[tokens] + times
            yield self.count(totals)
            if pair:
                merged = [(old, self.merge(old, pair), times) for old, times in totals.items()]
                split = [(new, self.carry(times, new != old)) for old, new, times in merged]

    def objection(self, runs: Runs) -> str | None:
        """Describe the first merge that this rule could not have made, if there is one."""
        for words, merges in runs:
            for step, (pair, counts) in enumerate(zip(merges, self.replay(words, merges), strict=False), 1):
                best = self.choose(counts.values(), default=0)
                if not best or counts.get(pair) != best:
                    return (
                        f"For {words!s:.400}, your merge number {step} is {pair!r:.60}. After your earlier merges, "
                        f"that pair has a count of {counts.get(pair, 0)}, and the highest is {best}."
                    )
        return None


COUNTS = (steps.count_pairs, partial(steps.tally, pairs_of=steps.non_overlapping))
RIGHT = [Rule(count, merge) for count in COUNTS for merge in (steps.merge_pair, steps.merge_from_right)]
OTHER_RULES = {
    "rarest_pair": Rule(choose=min),
    "merge_not_applied": Rule(merge=lambda tokens, _: tokens),
    "word_counts_ignored": Rule(carry=lambda times, changed: 1),
    "words_dropped": Rule(carry=lambda times, changed: times if changed else 0),
    "bytes_encoded_again": Rule(split=lambda word: tuple(chr(byte).encode() for byte in word)),
    "characters_not_bytes": Rule(split=lambda word: tuple(letter.encode() for letter in word.decode())),
    "spaces_lost": Rule(split=lambda word: steps.split_bytes(b"".join(word.split()))),
}
WRONG = [
    *((Rule(count=each.formula), each.tag, each.text) for each in steps.COUNT_MISTAKES),
    *((Rule(merge=each.formula), each.tag, each.text) for each in steps.MERGE_MISTAKES),
    *((rule, *FEEDBACK.finding(tag)) for tag, rule in OTHER_RULES.items()),
]


def _cases() -> list[tuple[Words, int]]:
    """Return small cases that messages can quote, then longer ones. None of them runs out of pairs."""
    cases: list[tuple[Words, int]] = [
        ({b"low": 5, b"lot": 2, b"hat": 3, b"cat": 3}, 1),
        ({b"hug": 10, b"pug": 5, b"pun": 12, b"bun": 4, b"hugs": 6}, 4),
        ({b"banana": 4, b"no": 7, b"on": 6, b"a": 30}, 3),
        ({b"abc": 9, b"ab": 4, b"bc": 2, b"abcd": 3, b"xbcd": 5, b"cd": 2}, 6),
        ({b"aaa": 7, b"aaaaab": 3, b"ab": 5, b"baaaa": 2}, 4),
        ({b" the": 9, b" to": 6, b"the": 2, b"\n\n": 4, b" he": 3}, 5),
        ({"café".encode(): 3, "été".encode(): 5, "€".encode(): 4, b"ca": 2}, 4),
        ({b"low": 5}, 0),
    ]
    generator = random.Random(0)
    for letters in (b"ab", b"abc", b"abc", b"aenst"):
        words = {
            bytes(generator.choices(letters, k=generator.randint(2, 9))): generator.randint(2, 400)
            for _ in range(26)
        }
        cases.append((words, len(words)))
    return cases


def _read_pair(pair: Any) -> Pair:
    match pair:
        case [bytes() | bytearray() as left, bytes() | bytearray() as right]:
            return bytes(left), bytes(right)
        case [list() | tuple(), int()]:
            raise FEEDBACK.failure("wrong_return__count", pair=pair)
        case [int(), _] | [_, int()]:
            raise FEEDBACK.failure("ints_for_bytes")
    raise FEEDBACK.failure("wrong_return__pair", pair=pair)


def _learn(trial: Trial, words: Words, n: int) -> list[Pair]:
    """Call the answer. If it takes its steps as arguments, it gets right ones, so that only its own code counts."""

    def merge_pair(tokens: Tokens, pair: Any) -> Tokens:
        if any(isinstance(token, int) for token in pair):
            raise FEEDBACK.failure("ints_for_bytes")
        return steps.merge_pair(tokens, pair)

    known = {"count_pairs": steps.count_pairs, "merge_pair": merge_pair}
    taken = {name: known[name] for name in inspect.signature(trial.answer).parameters if name in known}
    result = trial.call(partial(trial.answer, **taken) if taken else trial.answer, words, n)
    if not isinstance(result, list | tuple):
        raise wrong_return(result, "a list of pairs")
    return [_read_pair(pair) for pair in result]


def _symptom(runs: Runs) -> str:
    """Return the key of what the merges suggest when no known rule explains them, trying the surest signs first."""
    made = [(words, left + right) for words, merges in runs for left, right in merges]
    strays = [(words, token) for words, token in made if not any(token in word for word in words)]
    replays = [list(zip(merges, Rule().replay(words, merges), strict=False)) for words, merges in runs]
    choices = [choice for replay in replays for choice in replay]
    starts_well = all(c.get(pair) == max(c.values()) for replay in replays for pair, c in replay[:1])
    return first(
        ints_for_bytes__zeros=all(not any(token) for _, token in made),
        end_of_word_mark=any(set(token) - set(b"".join(words)) for words, token in strays),
        across_words=strays,
        counted_once=all(len(token) == 2 for _, token in made),
        counts_unused=all(counts and pair == max(counts) for pair, counts in choices),
        stale_counts=starts_well and any(pair not in counts for pair, counts in choices),
        not_most_frequent=True,
    )


def _diagnose(runs: Runs) -> Failure:
    for rule, tag, text in WRONG:
        if not rule.objection(runs) or not replace(rule, overwrites=True).objection(runs):
            return Failure(tag, text)
    return FEEDBACK.failure(_symptom(runs), seen=Rule().objection(runs))


def _check_ending(trial: Trial, rule: Rule) -> None:
    """Ask for more merges than there are. Published programs differ here, so a deviation is only a warning."""
    corpora = ({b"abc": 3, b"d": 2}, {b"a": 2}, {b"ab": 2, b"cd": 1})
    try:
        runs: Runs = [(words, _learn(trial, words, 9)) for words in corpora]
    except Failure:
        runs = []
    if not runs or rule.objection(runs):
        FEEDBACK.report(trial, "pairs_run_out", "warning")
    elif any(list(rule.replay(*run))[-1] for run in runs):
        FEEDBACK.report(trial, "stops_too_soon", "warning")


def _ends_at_first_word(words: Words, merges: list[Pair]) -> bool:
    """Return whether the last of these merges is the first after which some word is one token."""
    split = [steps.split_bytes(word) for word in words]
    for pair in merges:
        if 1 in map(len, split):
            return False
        split = [steps.merge_pair(tokens, pair) for tokens in split]
    return 1 in map(len, split)


def _probe(trial: Trial) -> None:
    cases = _cases()
    runs = [(words, _learn(trial, words, n)) for words, n in cases]
    rule = next((rule for rule in RIGHT if not rule.objection(runs)), None)
    if rule is None:
        raise _diagnose(runs)
    miscounted = [(*run, n) for run, (_, n) in zip(runs, cases, strict=True) if len(run[1]) != n]
    is_cut_short = (len(merges) < n and _ends_at_first_word(words, merges) for words, merges, n in miscounted)
    if any(merges for _, merges, _ in miscounted) and all(is_cut_short):
        raise FEEDBACK.failure("stops_at_first_word")
    for words, merges, n in miscounted:
        raise FEEDBACK.failure("wrong_number", n=n, words=words, count=len(merges))
    if rule is not RIGHT[0]:
        FEEDBACK.report(trial, "overlap_convention", "warning")
    _check_ending(trial, rule)


SIGNATURE = "function (words: {bytes: count}, n) -> list of pairs"
MERGES = Exercise("bpe-merges", SIGNATURE, learn_merges, _probe, (quick_merges,))
