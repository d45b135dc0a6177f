"""The checks of the steps of byte-level BPE: counting pairs, merging one, encoding a word and decoding ids."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any

from labkit.checks import Cases, Exercise, Trial, probes
from labkit.data.byte_pairs import Pair
from labkit_exercises.shared.feedback import Feedback, wrong_return

Tokens = tuple[bytes, ...]
Words = Mapping[Tokens, int]
FEEDBACK = Feedback(
    word_counts_ignored="Every word counts once, however often it occurs. What are the dictionary's values for?",
    once_per_word="A pair that occurs twice in one word is counted only once there.",
    last_pair_missed="The last pair of each word is never counted. Where does your loop stop?",
    pairs_skipped="Only every second pair is counted. A token in the middle of a word belongs to two pairs.",
    counts_overwritten="A pair has the count of the last word that contains it. Do you add to a count, or replace it?",
    across_words="You count pairs that span two words. Treat each word separately.",
    overlaps_not_counted="In `a a a` you count one pair. Only one can be merged, but the exercise counts both.",
    first_occurrence_only="The pair is merged only where it first occurs in a word. It may occur there again.",
    merged_by_substring="You merge tokens that only end and begin like the pair, as `replace` on a string would. "
    "Compare whole tokens.",
    merged_by_substring__bytes="You merge any two tokens that have the same bytes as the pair. Compare each token.",
    last_token_dropped="A word's last token is lost unless it is merged. Where does your loop stop?",
    token_used_twice="After a merge, the pair's second token is used again. How far does your index advance? (A "
    "`for` loop ignores changes to its variable.)",
    last_pair_missed__merge="A pair at the very end of a word is not merged. Look at your test for the end.",
    merged_from_the_right="In `a a a` you merge the last two tokens. Work from the left, as GPT-2 does.",
    wrong_return__tuple="The tokens are right, but return them as a tuple, because it will be a dictionary key.",
    leftmost_pair_first="You apply the merge that is furthest left in the word. Which merge did training learn first?",
    latest_merge_first="Of the merges that apply, you take the one that was learned last.",
    merged_by_frequency="You merge the pair that is most frequent in this word. Only the order of the merges matters.",
    one_merge_only="You stop after one merge. A new token can be part of a later merge.",
    longest_match="You take the longest known token at each position, as WordPiece does. BPE replays its merges.",
    new_pairs_missed="You merge only pairs of single bytes. Each merge creates new pairs; do you look for them?",
    ints_for_bytes="You return integers. Looping over bytes gives integers, which match no merge; a slice gives bytes.",
    decoded_token_by_token="You decode each token separately, but one character's bytes can be spread over several "
    "tokens. What should be joined first?",
    strict_decoding="It crashes on invalid UTF-8, which a model can generate. How else can `decode` handle errors?",
    broken_bytes_dropped="Invalid bytes disappear from your text. The reader should see a replacement character.",
    bytes_as_characters="Each byte becomes one character, which is right only for ASCII. The bytes are UTF-8.",
    spaces_added="You put spaces between the tokens. A token already contains its own spaces.",
    wrong_return="You return bytes, but should return a str.",
)


def split_bytes(word: bytes) -> Tokens:
    return tuple(bytes([byte]) for byte in word)


def _tokens(text: str) -> Any:
    return tuple(text.encode().split())


def tally(words: Words, pairs_of: Callable[[Tokens], Iterable[Pair]]) -> Counter[Pair]:
    counts: Counter[Pair] = Counter()
    for tokens, times in words.items():
        for pair in pairs_of(tokens):
            counts[pair] += times
    return counts


def count_pairs(words: Words) -> Counter[Pair]:
    return tally(words, pairwise)


def non_overlapping(tokens: Tokens) -> list[Pair]:
    """Return the adjacent pairs, except any that overlaps an equal pair just before it."""
    kept: dict[int, Pair] = {}
    for index, pair in enumerate(pairwise(tokens)):
        if kept.get(index - 1) != pair:
            kept[index] = pair
    return list(kept.values())


COUNT_MISTAKES = FEEDBACK.mistakes(
    word_counts_ignored=lambda words: count_pairs(dict.fromkeys(words, 1)),
    once_per_word=partial(tally, pairs_of=lambda tokens: set(pairwise(tokens))),
    last_pair_missed=partial(tally, pairs_of=lambda tokens: pairwise(tokens[:-1])),
    pairs_skipped=partial(tally, pairs_of=lambda tokens: list(pairwise(tokens))[::2]),
    counts_overwritten=lambda words: {pair: words[tokens] for tokens in words for pair in pairwise(tokens)},
    across_words=lambda words: Counter(pairwise(token for each in words for token in each * words[each])),
)


def _read_counts(result: Any, _: Words) -> dict:
    if not isinstance(result, Mapping):
        raise wrong_return(result, "a dictionary")
    return dict(result)


PAIR_CASES = Cases(
    [
        {_tokens("l o w"): 5, _tokens("l o"): 2},
        {_tokens("b an an a"): 3, _tokens("a"): 7, _tokens("t o t o b an"): 2},
        {_tokens("a a a"): 2},
    ],
    COUNT_MISTAKES + FEEDBACK.mistakes("off-spec", overlaps_not_counted=lambda w: tally(w, non_overlapping)),
    read=_read_counts,
)


def _merge(tokens: Sequence[bytes], pair: Pair, limit: int = -1, key: Callable = tuple) -> Tokens:
    """Merge the pair from the left, at most `limit` times. Two tokens match the pair if their `key` does."""
    merged = []
    rest = list(tokens)
    while rest:
        size = 2 if limit and len(rest) > 1 and key(rest[:2]) == key(pair) else 1
        merged.append(b"".join(rest[:size]))
        rest = rest[size:]
        limit -= size - 1
    return tuple(merged)


def merge_pair(tokens: Sequence[bytes], pair: Pair) -> Tokens:
    return _merge(tokens, pair)


def merge_from_right(tokens: Sequence[bytes], pair: Pair) -> Tokens:
    def mirrored(tokens: Sequence[bytes]) -> Any:
        return tuple(token[::-1] for token in reversed(tokens))

    return mirrored(_merge(mirrored(tokens), mirrored(pair)))


def _merge_as_text(tokens: Sequence[bytes], pair: Pair) -> Tokens:
    separator = b"\xff"  # which no UTF-8 text contains
    return tuple(separator.join(tokens).replace(separator.join(pair), b"".join(pair)).split(separator))


def _merge_losing_last(tokens: Sequence[bytes], pair: Pair) -> Tokens:
    merged = _merge(tokens, pair)
    return merged[:-1] if merged and merged[-1] == tokens[-1] else merged


def _merge_keeping_second(tokens: Sequence[bytes], pair: Pair) -> Tokens:
    return tuple(b"".join(pair) if tuple(tokens[i : i + 2]) == pair else t for i, t in enumerate(tokens))


MERGE_MISTAKES = FEEDBACK.mistakes(
    first_occurrence_only=partial(_merge, limit=1),
    merged_by_substring=_merge_as_text,
    merged_by_substring__bytes=partial(_merge, key=b"".join),
    last_token_dropped=_merge_losing_last,
    token_used_twice=_merge_keeping_second,
    last_pair_missed__merge=lambda tokens, pair: (*_merge(tokens[:-1], pair), *tokens[-1:]),
)


def _probe_merge(trial: Trial) -> None:
    words_by_pair = {
        "l o": ["l o w", "s l o", "l o l o l", "o l", "l"],
        "a a": ["a a a", "b a a a a a"],
        "h e": ["th e h er h e"],
        "th e": ["t he th e"],
    }
    cases = [(_tokens(word), _tokens(pair)) for pair, words in words_by_pair.items() for word in words]
    mistakes = MERGE_MISTAKES + FEEDBACK.mistakes(merged_from_the_right=merge_from_right)
    if Cases(cases, mistakes)(trial) and not isinstance(trial.call(trial.answer, *cases[0]), tuple):
        FEEDBACK.report(trial, "wrong_return__tuple", "off-spec")


def encode_word(word: bytes, merges: Sequence[Pair], merge_pair: Callable[..., Tokens]) -> Tokens:
    return reduce(merge_pair, merges, split_bytes(word))


def _encode_by(
    choose: Callable[..., Pair], word: bytes, merges: Sequence[Pair], _: Any, steps: int = 20
) -> Tokens:
    tokens = split_bytes(word)
    for _step in range(steps):
        if found := [pair for pair in pairwise(tokens) if pair in merges]:
            tokens = _merge(tokens, choose(found, merges))
    return tokens


def _longest_match(word: bytes, merges: Sequence[Pair], _: Any) -> Tokens:
    if not word:
        return ()
    first = max((t for t in (word[:1], *map(b"".join, merges)) if word.startswith(t)), key=len)
    return (first, *_longest_match(word[len(first) :], merges, _))


def _encode_first_pairs(word: bytes, merges: Sequence[Pair], _: Any) -> Tokens:
    return encode_word(word, [pair for pair in merges if pair in pairwise(split_bytes(word))], _merge)


def _probe_encode(trial: Trial) -> None:
    pairs = ["e r", "l o", "w e", "lo w", "a a", "low er", "s t", "e st", "o w", "aa a", "t a", "t o", "n o"]
    merges = [*map(_tokens, pairs), (b"\xc3", b"\xa9")]
    words = _tokens("lo x low lower lowest ower aaaaa staa tower nownono stata néé€")
    mistakes = FEEDBACK.mistakes(
        leftmost_pair_first=partial(_encode_by, lambda found, _: found[0]),
        latest_merge_first=partial(_encode_by, lambda found, merges: max(found, key=merges.index)),
        merged_by_frequency=partial(_encode_by, lambda found, _: max(found, key=found.count)),
        one_merge_only=partial(_encode_by, lambda found, merges: min(found, key=merges.index), steps=1),
        longest_match=_longest_match,
        new_pairs_missed=_encode_first_pairs,
        ints_for_bytes=lambda word, *_: list(word),
    )
    Cases([*((word, merges, merge_pair) for word in words), (b"low", [], merge_pair)], mistakes)(trial)


def _pieces(ids: Iterable[int], merges: Sequence[Pair]) -> list[bytes]:
    return [b"".join(merges[index - 256]) if index > 255 else bytes([index]) for index in ids]


def decode(ids: Iterable[int], merges: Sequence[Pair]) -> str:
    return b"".join(_pieces(ids, merges)).decode(errors="replace")


def _probe_decode(trial: Trial) -> None:
    merges = [(b"l", b"o"), (b"lo", b"w"), (b" ", b"\xe2"), (b"\xc3", b"\xa9"), (b" ", b"low")]
    valid = [[104, 105], [115, 257, 260, 256], [], [32, 259, 10, 32], [53, 258, 0x82, 0xAC], [0xC3, 0xB1]]
    invalid = [[257, 258, 0x82], [0xA9, 256, 255]]
    for ids in valid + invalid:
        failure = probes.failure_of(trial.call, trial.answer, ids, merges)
        if failure and isinstance(failure.__cause__, UnicodeDecodeError):
            raise FEEDBACK.failure("decoded_token_by_token" if ids in valid else "strict_decoding")
    mistakes = FEEDBACK.mistakes(
        decoded_token_by_token=lambda ids, merges: "".join(decode([index], merges) for index in ids),
        broken_bytes_dropped=lambda *case: b"".join(_pieces(*case)).decode(errors="ignore"),
        bytes_as_characters=lambda *case: b"".join(_pieces(*case)).decode("latin-1"),
        spaces_added=lambda *case: b" ".join(_pieces(*case)).decode(errors="replace"),
        wrong_return=lambda *case: b"".join(_pieces(*case)),
    )
    Cases([(ids, merges) for ids in valid + invalid], mistakes)(trial)


PAIRS = Exercise("bpe-pairs", "function (words: {tokens: count}) -> {pair: count}", count_pairs, PAIR_CASES)
MERGE = Exercise("bpe-merge-pair", "function (tokens, pair) -> tuple of tokens", merge_pair, _probe_merge)
ENCODE = Exercise("bpe-encode", "function (word, merges, merge_pair) -> tokens", encode_word, _probe_encode)
DECODE = Exercise("bpe-decode", "function (ids, merges) -> str", decode, _probe_decode)
