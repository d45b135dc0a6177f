"""Tokenizers and vocabularies, which turn text into ids and back."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from labkit.data.tokens import scripts, version1

PAD, UNK, BOS, EOS = range(4)
SPECIALS = ("<pad>", "<unk>", "<s>", "</s>")
MOST_TOKENS = 1000  # in a sentence to translate: attention's memory grows with the square of its length


def tokenise(text: str) -> list[str]:
    """Split `text`, in any script, into lowercased words and punctuation marks.

    >>> data.tokenise("Hello, world!")
    ['hello', ',', 'world', '!']
    """
    return scripts.split(text.lower())


def tokens_and_gaps(text: str) -> list[str]:
    """Like `tokenise`, but keep the spaces in scripts that normally have none, so that decoding restores them."""
    return scripts.split(text.lower(), gaps=True)


def treebank_tokens(text: str) -> list[str]:
    """Split `text` with NLTK's Treebank tokenizer, keeping case. An em dash does not split a word.

    >>> data.treebank_tokens("We don't.")
    ['We', 'do', "n't", '.']
    """
    return scripts.split_further(version1.treebank_tokens(scripts.composed(text)))


def detokenise(tokens: Iterable[str]) -> str:
    """Join tokens with spaces, except where English punctuation has none."""
    text = " ".join(tokens)
    text = re.sub(r'" (.*?) "', r'"\1"', text)
    text = re.sub(r" ([-'’/]) ", r"\1", text)
    return re.sub(r" (?=[.,;:!?)%]|'s\b)|(?<=[(]) ", "", text)


class Vocabulary:
    """Number the tokens that `split` finds in `texts`, most frequent first, after the four special tokens.

    A token that occurs fewer than `min_count` times becomes <unk>, whose id is 1.

    >>> data.Vocabulary(["the cat", "the dog"]).encode("the bird")
    [4, 1]
    """

    def __init__(
        self, texts: Iterable[str], split: Callable[[str], list[str]] = str.split, min_count: int = 1
    ) -> None:
        self.split = split
        self.counts = Counter(token for text in texts for token in split(text))
        self.number([token for token, count in self.counts.most_common() if count >= min_count])

    def number(self, kept: Sequence[str]) -> None:
        self.tokens = [*SPECIALS, *kept]
        self.ids = {token: index for index, token in enumerate(kept, len(SPECIALS))}

    def __len__(self) -> int:
        return len(self.tokens)

    def __contains__(self, token: str) -> bool:
        return token in self.ids

    def lookup(self, tokens: Iterable[str]) -> list[int]:
        return [self.ids.get(token, UNK) for token in tokens]

    def encode(self, text: str) -> list[int]:
        return self.lookup(self.split(text))

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self.tokens[index] for index in ids)

    def words(self, tokens: Sequence[str]) -> list[tuple[str, int]]:
        """Return the words that `tokens` spell, each with its number of tokens."""
        return [(token, 1) for token in tokens]

    def frequencies(self) -> list[int]:
        """Count each id in the training texts, with add-one smoothing."""
        counts = [1] * len(self)
        for token, count in self.counts.items():
            counts[self.ids.get(token, UNK)] += count
        return counts


class Words(Vocabulary):
    """A vocabulary of the lowercased words in `texts`. Decoding restores the spacing and the usual capitals.

    >>> words = data.Words(["We love Paris."], min_count=1)
    >>> words.decode(words.encode("we love paris ."))
    'We love Paris.'
    """

    def __init__(self, texts: Iterable[str], min_count: int = 2) -> None:
        texts = list(texts)
        super().__init__(texts, tokens_and_gaps, min_count)
        inside = Counter(token for text in texts for token in scripts.split(text)[1:])
        self.spellings = {token.lower(): token for token, _ in reversed(inside.most_common())}

    def decode(self, ids: Sequence[int]) -> str:
        return self.sentence(self.tokens[index] for index in ids)

    def sentence(self, words: Iterable[str]) -> str:
        text = detokenise(self.spellings.get(word, word) for word in words)
        if getattr(self.split, "words", self.split) is version1.tokenise:  # saved by 0.2.0
            return text[:1].upper() + text[1:]
        return scripts.capitalised(scripts.close_up(text))


class Characters(Vocabulary):
    """A vocabulary of the characters in `texts`.

    >>> data.Characters(["aab"]).encode("ba")
    [5, 4]
    """

    def __init__(self, texts: Iterable[str]) -> None:
        forms = (dict.fromkeys([text, scripts.composed(text)]) for text in texts)  # a Translator composes
        super().__init__((form for each in forms for form in each), list)

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self.tokens[index] for index in ids)
