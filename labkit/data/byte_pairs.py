"""Text to ids by byte-level BPE. The merges, and the function that applies them to a word, are handed in."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import combinations

import regex

Pair = tuple[bytes, bytes]
# GPT-2's rule: an English ending; letters, digits or other marks, each with the space before; white space.
WORD = regex.compile(r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+")


def byte_words(text: str) -> list[bytes]:
    """The pieces that no token may cross. Joined, they are the text again."""
    return [word.encode() for word in WORD.findall(text)]


def byte_word_counts(text: str) -> Counter[bytes]:
    return Counter(byte_words(text))


class BytePairs:
    """Ids 0 to 255 are the bytes, and merge number i makes id 256 + i."""

    def __init__(
        self, merges: Sequence[Pair], encode_word: Callable[..., Sequence[bytes]], merge_pair: Callable
    ) -> None:
        self.merges, self.encode_word, self.merge_pair = list(merges), encode_word, merge_pair
        self.tokens = [bytes([byte]) for byte in range(256)] + [left + right for left, right in merges]
        self.ids = {token: index for index, token in enumerate(self.tokens)}

    def __len__(self) -> int:
        return len(self.tokens)

    def merges_for(self, word: bytes) -> list[Pair]:
        """The few merges whose token occurs in the word, in their order. No other can apply to it."""
        inside = {self.ids.get(word[start:end], 0) for start, end in combinations(range(len(word) + 1), 2)}
        return [self.merges[index - 256] for index in sorted(inside) if index >= 256]

    def split(self, text: str) -> list[bytes]:
        words = byte_words(text)
        tokens = {word: self.encode_word(word, self.merges_for(word), self.merge_pair) for word in set(words)}
        return [token for word in words for token in tokens[word]]

    def encode(self, text: str) -> list[int]:
        return [self.ids[token] for token in self.split(text)]
