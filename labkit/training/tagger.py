"""A tagging network together with its vocabularies: words in, tags out."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from labkit.data.batching import Batches
from labkit.data.readers.vectors import read_vectors
from labkit.data.text import Vocabulary
from labkit.data.tokens.scripts import composed
from labkit.models.tagging import TaggingNetwork
from labkit.training.loop import device_of, evaluating

Tagged = Sequence[Sequence[tuple[str, str]]]


def lowercased(word: str) -> list[str]:
    return [word.lower()]


@cache
def spelling(word: str) -> list[str]:
    """A word's first and last characters, and its shape: "Re-runs" has the shape "Xx-x"."""
    shape = "".join("X" if c.isupper() else "x" if c.isalpha() else "9" if c.isdigit() else c for c in word)
    low = word.lower()
    starts, ends = [f"{low[:n]}…" for n in (1, 2, 3, 4)], [f"…{low[-n:]}" for n in (1, 2, 3, 4)]
    return [*starts, *ends, "shape " + re.sub(r"(.)\1+", r"\1", shape)[:6]]


class Tagger:
    """Builds vocabularies from `sentences` and a TaggingNetwork, as `model`, with the other arguments.

    Words are looked up in lower case. With `characters`, the network also sees each word's `spelling`.
    `vectors` names a file of pretrained word vectors to start from.
    """

    def __init__(
        self, sentences: Tagged, characters: bool = False, vectors: str | Path | None = None, **network: Any
    ) -> None:
        words = [composed(word) for sentence in sentences for word, _ in sentence]
        self.words = Vocabulary(words, lowercased)
        self.pieces = Vocabulary(sorted(set(words)), spelling, min_count=2)
        self.tags = sorted({tag for sentence in sentences for _, tag in sentence})
        n_pieces = len(self.pieces) if characters else 0
        if vectors:
            rows, found = read_vectors(vectors, self.words)
            network["width"] = rows.size(1)
        self.model = TaggingNetwork(len(self.words), len(self.tags), n_pieces=n_pieces, **network)
        if vectors:  # scaled to the length of the random rows that they stand among
            self.model.words.table.weight.data[found] = rows[found] / rows[found].norm(dim=1).mean()

    def batches(self, sentences: Tagged, tokens: int = 800) -> Batches:
        """Batches of (words, pieces, tags), each of one sentence length, so there is no padding."""
        if unseen := {tag for sentence in sentences for _, tag in sentence} - set(self.tags):
            raise ValueError(f"These tags are not in the training data: {', '.join(sorted(unseen))}.")
        examples = ((*self._ids([w for w, _ in s]), [self.tags.index(t) for _, t in s]) for s in sentences)
        return Batches(examples, tokens=tokens, unpadded=1)

    def tag(self, sentences: Sequence[Sequence[str]]) -> list[list[str]]:
        """The tags of sentences that are already split into words."""
        if any(isinstance(sentence, str) for sentence in sentences):
            raise TypeError('tag takes lists of words, such as [["The", "old", "man"]].')
        tagged: list[list[str]] = [[] for _ in sentences]
        if examples := [(*self._ids(sentence), i) for i, sentence in enumerate(sentences) if sentence]:
            with evaluating(self.model):
                for *inputs, places in Batches(examples, tokens=4000, unpadded=1):
                    best = self.model(*(field.to(device_of(self.model)) for field in inputs)).argmax(-1)
                    for place, row in zip(places.tolist(), best.tolist(), strict=True):
                        tagged[place] = [self.tags[index] for index in row]
        return tagged

    def _ids(self, words: Sequence[str]) -> tuple[list[int], list[list[int]]]:
        words = [word if word.lower() in self.words else composed(word) for word in words]
        return self.words.lookup(map(str.lower, words)), [self.pieces.encode(word) for word in words]
