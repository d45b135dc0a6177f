"""Text to ids and back."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

PAD, UNK, BOS, EOS = range(4)
SPECIALS = ("<pad>", "<unk>", "<s>", "</s>")
MOST_TOKENS = 1000  # in a sentence to translate: attention's memory grows with the square of its length
TOKEN = re.compile(r"\w+|'s\b|[^\w\s]")


def tokenise(text: str) -> list[str]:
    """Lowercased words and punctuation marks: the tokens of the original assignments' BLEU."""
    return TOKEN.findall(text.lower())


def treebank_tokens(text: str) -> list[str]:
    """Lab 5's tokens: NLTK's, with case kept. As in the NLTK of that assignment, a long dash splits nothing."""
    from nltk.tokenize import NLTKWordTokenizer

    return [
        token.replace("\ue000", "—") for token in NLTKWordTokenizer().tokenize(text.replace("—", "\ue000"))
    ]


def detokenise(tokens: Iterable[str]) -> str:
    text = " ".join(tokens)
    text = re.sub(r'" (.*?) "', r'"\1"', text)
    text = re.sub(r" ([-'’/]) ", r"\1", text)
    return re.sub(r" (?=[.,;:!?)%]|'s\b)|(?<=[(]) ", "", text)


class Vocabulary:
    """Ids for the tokens of the training texts, commonest first. Rarer than `min_count` is unknown."""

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
        """The words that `tokens` spell, each with the number of tokens that it takes."""
        return [(token, 1) for token in tokens]

    def frequencies(self) -> list[int]:
        """How often each id occurs in training, plus one."""
        counts = [1] * len(self)
        for token, count in self.counts.items():
            counts[self.ids.get(token, UNK)] += count
        return counts


class Words(Vocabulary):
    """Lowercased words. Decoding restores spacing and each word's usual capitals."""

    def __init__(self, texts: Iterable[str], min_count: int = 2) -> None:
        texts = list(texts)
        super().__init__(texts, tokenise, min_count)
        inside = Counter(token for text in texts for token in TOKEN.findall(text)[1:])
        self.spellings = {token.lower(): token for token, _ in reversed(inside.most_common())}

    def decode(self, ids: Sequence[int]) -> str:
        return self.sentence(self.tokens[index] for index in ids)

    def sentence(self, words: Iterable[str]) -> str:
        text = detokenise(self.spellings.get(word, word) for word in words)
        return text[:1].upper() + text[1:]


class Characters(Vocabulary):
    def __init__(self, texts: Iterable[str]) -> None:
        super().__init__(texts, list)

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self.tokens[index] for index in ids)
