"""Split a submission into fragments, and each fragment into the n-grams by which fragments are compared."""

import builtins
import keyword
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

from labkit_teach.course import handouts
from labkit_teach.saved_notebooks.reader import Node

N = 4  # tokens or words in an n-gram
LIBRARIES = {"torch", "nn", "F", "math", "np", "numpy", "random", "data", "models", "training", "labkit"}
TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*|[rf]?(?P<quotes>\"\"\"|''').*?(?P=quotes))
    | (?P<string>"[^"\n]*"|'[^'\n]*') | (?P<number>\d[\d_.]*(?:e-?\d+)?) | (?P<name>\w+) | \S | \n""",
    re.DOTALL | re.VERBOSE,
)
NOT_WORDS = re.compile(r"\$\$.*?\$\$|\$[^$\n]*\$|!\[[^]]*\]\([^)]*\)|(?:https?|data):\S+", re.DOTALL)
PARAGRAPH = re.compile(r"(?:.*\S.*\n?)+")
# Statements of honesty, of AI use and of copyright, which students are told to paste word for word.
DECLARATION = re.compile(
    r"\b(own work|academic (integrity|honesty|misconduct)|hono\w+ (code|pledge|statement)|my hono|plagiari"
    r"|unauthori[sz]ed|(i|we) (hereby |also )?(declare|certify|confirm|affirm|pledge|attest|acknowledge)\b"
    r"|declaration of|collaborat|generative ai|ai (tool|assist|use)|copyright|licen[cs]ed under)",
    re.IGNORECASE,
)

Kind = Literal["code", "statement", "whole", "words", "comment", "number", "marker"]
NGram = tuple[Kind, str]
Span = tuple[int, int]
Item = tuple[str, Span]  # a word or token, and its position in the text


@dataclass(eq=False)
class Fragment:
    """A definition, the rest of a code cell, or a text cell."""

    place: str
    text: str
    name: str = ""  # of the class or function
    is_aside: bool = False  # it stands before or after the work, and answers no question
    ngrams: dict[NGram, list[Span]] = field(default_factory=lambda: defaultdict(list))

    def passages(self, shared: Collection[NGram]) -> list[tuple[str, bool]]:
        """Split the text into passages, each with whether it is shared."""
        covered = {i for ngram in shared for span in self.ngrams.get(ngram, ()) for i in range(*span)}
        passages = groupby(enumerate(self.text), lambda letter: letter[0] in covered)
        return [("".join(letter for _, letter in passage), is_shared) for is_shared, passage in passages]

    def add(self, kind: Kind, items: list[Item], given: Collection[NGram] = ()) -> None:
        """Add the n-grams of a sequence, except those whose items all belong to a given n-gram."""
        texts = [text for text, _ in items]
        ngrams = [(kind, " ".join(texts[start : start + N])) for start in range(len(items) - N + 1)]
        covered = {start + i for start, ngram in enumerate(ngrams) if ngram in given for i in range(N)}
        for start, ngram in enumerate(ngrams):
            if not covered.issuperset(range(start, start + N)):
                self.ngrams[ngram].append((items[start][1][0], items[start + N - 1][1][1]))


class Given:
    """Text that the course supplied. It is never evidence, even after it has been edited or reformatted."""

    def __init__(self, fragments: Collection[Fragment] = ()) -> None:
        self.lines = {line.strip() for each in fragments for line in each.text.split("\n")}
        self.ngrams: set[NGram] = set().union(*(each.ngrams for each in fragments))

    def __or__(self, other: "Given") -> "Given":
        both = Given()
        both.lines = self.lines | other.lines
        both.ngrams = self.ngrams | other.ngrams
        return both


def of_kind(kind: Kind, ngrams: Iterable[NGram]) -> set[NGram]:
    return {ngram for ngram in ngrams if ngram[0] == kind}


def _blanked(match: re.Match[str]) -> str:
    return " " * len(match[0])


def _without_declarations(text: str) -> str:
    """Blank each paragraph that is a declaration. If it is only the heading of one, blank what follows it too."""
    for paragraph in PARAGRAPH.finditer(text):
        if DECLARATION.search(paragraph[0]):
            end = paragraph.end() if len(paragraph[0].split()) > 8 else len(text)
            text = text[: paragraph.start()].ljust(end) + text[end:]
    return text


def _words(text: str, offset: int = 0) -> list[Item]:
    """Return the words of a text, without formulas, figures and links, which correct answers share."""
    words = re.finditer(r"[^\W\d_]{2,}", NOT_WORDS.sub(_blanked, text))
    return [(word[0].casefold(), (offset + word.start(), offset + word.end())) for word in words]


def _statements(tokens: Iterable[re.Match[str]]) -> Iterator[list[re.Match[str]]]:
    statement: list[re.Match[str]] = []
    depth = 0
    for token in tokens:
        depth = max(0, depth + (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}")))
        if token[0] not in ("\n", ";", "\\"):
            statement.append(token)
        elif statement and not depth and token[0] != "\\":
            yield statement
            statement = []
    if statement:
        yield statement


def _normalized(statement: list[re.Match[str]]) -> list[Item]:
    """Replace each name that the author was free to choose with `_`."""
    texts = ["", "", *(token[0] for token in statement), "", ""]
    items, depth = [], 0
    for i, token in enumerate(statement, 2):
        text = token[0]
        depth += (text == "(") - (text == ")")
        is_fixed = (
            keyword.iskeyword(text)
            or (texts[i - 1] == "." and texts[i - 2] != "self")
            or (texts[i + 1] == "." and text in LIBRARIES)
            or (texts[i + 1] == "(" and texts[i - 1] != "." and hasattr(builtins, text))
            or (depth and texts[i + 1] == "=" and texts[i + 2] != "=")
        )
        items.append(("_" if token["name"] and not is_fixed else text.replace("'", '"'), token.span()))
    return items


def _code(place: str, text: str, given: Given) -> Fragment:
    name = re.match(r"(?:def|class) (\w+)", text)
    fragment = Fragment(place, text, name[1] if name else "")
    tokens = list(TOKEN.finditer(text))
    for statement in _statements(token for token in tokens if not token["comment"]):
        first_line = text[statement[0].start() : statement[-1].end()].partition("\n")[0]
        unformatted: NGram = "statement", re.sub(r"""[(),'"]""", "", "".join(token[0] for token in statement))
        is_given = first_line in given.lines or unformatted in given.ngrams
        if is_given or statement[0][0] in ("def", "class", "import", "from"):
            continue
        fragment.add("code", _normalized(statement))
        fragment.ngrams[unformatted] = []
        for token in (token for token in statement if token["number"]):
            fragment.ngrams["number", token[0]].append(token.span())
    if code := sorted(text for _, text in of_kind("code", fragment.ngrams)):
        fragment.ngrams["whole", "\n".join(code)] = []
    _add_comments(fragment, [token for token in tokens if token["comment"] or token["string"]], given)
    return fragment


def _add_comments(fragment: Fragment, tokens: list[re.Match[str]], given: Given) -> None:
    """Add the words of the comments, docstrings and strings. A comment also counts as a whole."""
    text = _without_declarations(fragment.text) if given.lines else fragment.text
    comments = {token: _words(text[token.start() : token.end()], token.start()) for token in tokens}
    fragment.add("words", [word for words in comments.values() for word in words], given.ngrams)
    for token, words in comments.items():
        whole: NGram = "comment", " ".join(word for word, _ in words)
        own = Fragment("", "")
        own.add("words", words, given.ngrams)
        is_mostly_given = 2 * sum(map(len, own.ngrams.values())) <= len(words) - N + 1
        if token["comment"] and words and whole not in given.ngrams and not is_mostly_given:
            fragment.ngrams[whole].append(token.span())


def _definitions(place: str, source: str, given: Given) -> list[Fragment]:
    return [_code(place, text.strip("\n"), given) for text in re.split(r"\n(?=def |class )", source)]


def of_files(files: Mapping[str, str], given: Given) -> list[Fragment]:
    return [fragment for name, source in files.items() for fragment in _definitions(name, source, given)]


def of_cells(cells: Iterable[Node], given: Given, asides: Collection[int] = ()) -> list[Fragment]:
    """Return the fragments of some cells, without the given text. `asides` holds cell numbers, from 0."""
    fragments = []
    for number, cell in enumerate(cells):
        if all(line.strip() in given.lines for line in cell.source.split("\n")):
            continue
        place = f"cell {number + 1}"
        if cell.cell_type == "code":
            found = _definitions(place, cell.source, given)
        else:
            found = [Fragment(place, cell.source)]
            text = _without_declarations(cell.source) if given.lines else cell.source
            found[0].add("words", _words(text), given.ngrams)
        for fragment in found:
            fragment.is_aside = number in asides
            for marker in re.finditer(f"{handouts.BEGIN}|{handouts.END}", fragment.text):
                fragment.ngrams["marker", ""].append(marker.span())
        fragments += found
    return fragments
