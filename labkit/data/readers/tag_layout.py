"""Infer from the first rows of a tagged file which columns hold the word, the tag and the numbering."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from labkit.data.readers.cells import Row
from labkit.data.readers.lines import BadFile
from labkit.data.readers.tables import TITLE_ROWS, Columns, given_columns

WORD_NAME = re.compile(r"words?|tokens?|form|wort|mot|palabra", re.I)
TAG_NAME = re.compile(
    r"(u|x|c)?pos([ _-]?tags?)?|(ner[ _-]?)?tags?|ner|labels?|wortart|[eé]tiquet(te|a)", re.I
)
SENTENCE_NAME = re.compile(r"sent(ence)?[ _-]?(#|id|idx|no|number)?", re.I)
KNOWN_TAG = re.compile(  # Universal Dependencies, the Penn Treebank, and spans
    r"ADJ|ADP|ADV|AUX|[CS]?CONJ|DET|INTJ|NOUN|NUM|PART|PRON|PROPN|PUNCT|SYM|VERB|X|CC|CD|P?DT|EX|FW|IN|JJ[RS]?|MD"
    r"|NNP?S?|POS|PRP\$?|RB[RS]?|RP|TO|UH|VB[DGNPZ]?|WDT|WP\$?|WRB|O|[BIES]-[A-Z]+"
)
NUMBERING = re.compile(r"\D{0,12}\d+([-._:]\w?\d+)*\.?")


class Layout(NamedTuple):
    word: int
    tag: int
    header: Row  # on line 0 if there is none
    counter: int | None  # the column that counts a sentence's words
    is_numbered: bool  # whether the numbers show where sentences end, so that blank rows mean nothing
    sentence: int | None  # the column that names the sentence


def _column(rows: Sequence[Row], column: int) -> list[str]:
    return [row.cells[column] for row in rows if column < len(row.cells)]


def _is_numbering(cells: Sequence[str]) -> bool:
    """Tell whether a column numbers something. A few bad cells do not change that; they are reported later."""
    filled = [cell for cell in cells if cell]
    return sum(bool(NUMBERING.fullmatch(cell)) for cell in filled) >= 0.8 * len(filled)


def _is_numbers(cells: Sequence[str]) -> bool:
    return all(NUMBERING.fullmatch(cell) and not cell[0].isalpha() for cell in cells if cell)


def whole_number(cell: str) -> int | None:
    """Parse an integer, also in the form "3.0" that a spreadsheet may write."""
    digits = cell.removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 12 else None


def _known(cells: Sequence[str]) -> float:
    """Return the fraction of well-known tags among the cells that contain a letter."""
    lettered = [cell for cell in cells if any(map(str.isalpha, cell))]
    return sum(bool(KNOWN_TAG.fullmatch(cell)) for cell in lettered) / max(len(lettered), 1)


def _is_lemma(words: Sequence[str], cells: Sequence[str]) -> bool:
    alike = [
        word[:2].lower() == cell[:2].lower() and not cell.isupper()
        for word, cell in zip(words, cells, strict=False)
        if word[:1].isalpha()
    ]
    return set(cells) <= {"_", "-"} or 2 * sum(alike) >= len(alike) > 0


def suspicion(words: Sequence[str], tags: Sequence[str]) -> str | None:
    """Return a reason to think that these are not words and their tags, if there is one."""
    few_words = len(words) >= 30 and 2 * len(set(words)) < len(set(tags))
    capitals = (
        all(word == word.upper() for word in words) and 2 * sum(map(str.isupper, words)) > len(words) > 2
    )
    if few_words or _known(words) > 0.7 > _known(tags) or (capitals and any(map(str.islower, tags))):
        return "the tags seem to come before the words"
    if 2 * sum(" " in tag for tag in tags) > len(tags):
        return "a line seems to hold a whole sentence, where one word and its tag are expected"
    if _is_lemma(words, tags) or (len(tags) >= 30 and len(set(tags)) > 0.8 * len(tags)):
        return "the words seem to have no tags"
    return None


def _known_header(rows: Sequence[Row]) -> tuple[int, list[int]]:
    """Like `given_columns`, for a header that has known names for the word and the tag."""
    for start, (_, cells) in enumerate(rows[:TITLE_ROWS], 1):
        words = [index for index, cell in enumerate(cells) if WORD_NAME.fullmatch(cell)]
        tags = [index for index, cell in enumerate(cells) if TAG_NAME.fullmatch(cell)]
        if words and tags:
            return start, [words[0], tags[0]]
        if len(cells) == len(rows[-1].cells) and all(cells):
            break
    return 0, []


def _resembles_a_header(first: Row, rest: Sequence[Row], tag: int) -> bool:
    if len(rest) < 2 or tag >= len(first.cells) or (name := first.cells[tag]) in (tags := _column(rest, tag)):
        return False
    if KNOWN_TAG.fullmatch(name) or not any(map(str.isalpha, name)):
        return False
    return bool(
        any(WORD_NAME.fullmatch(cell) or TAG_NAME.fullmatch(cell) for cell in first.cells)
        or (name != name.upper() and all(each == each.upper() for each in tags))
        or (_known(tags) == 1 and first.cells[0].isupper())
        or (tag > 1 and _is_numbering(_column(rest, 0)) and not _is_numbering(first.cells[:1]))
    )


def _guess(rows: Sequence[Row], width: int) -> tuple[int, int]:
    """Guess the columns: the word follows any numbering, and its tag follows any lemma."""
    word = 0
    while word < width - 2 and _is_numbering(cells := _column(rows, word)):
        following = _column(rows, word + 1)
        if any(cells) and not _is_numbers(cells) and 2 * sum(map(str.isupper, following)) > len(following):
            break  # words such as "B12", before their tags
        word += 1
    words = _column(rows, word)
    return word, next((i for i in range(word + 1, width) if not _is_lemma(words, _column(rows, i))), word + 1)


def _numberings(rows: Sequence[Row], before: int) -> tuple[int | None, bool, int | None]:
    """Among the columns before the word, find the word counter, whether it restarts, and the sentence id."""
    counter, restarts, sentence = None, False, None
    for column in range(before):
        cells = _column(rows, column)
        numbers = list(map(whole_number, cells))
        steps = [(a, b) for a, b in pairwise(numbers) if a is not None and b is not None]
        stays = 2 * sum(cell in (above, "") for above, cell in pairwise(cells)) >= len(cells) - 1 > 0
        if stays and any(cells) and _is_numbering(cells):
            sentence = column
        elif 2 * numbers.count(None) < len(cells) and all(b == a + 1 or b <= min(a, 1) for a, b in steps):
            counter, restarts = column, any(b <= a for a, b in steps)
    return counter, restarts, sentence


def _changes_without_a_gap(rows: Sequence[Row], column: int) -> bool:
    ids = [(line, cells[column]) for line, cells in rows if column < len(cells)]
    return any(end == start + 1 and name not in ("", above) for (start, above), (end, name) in pairwise(ids))


def find_layout(
    path: str | Path, rows: Sequence[Row], width: int, columns: Columns | None, header: bool | None
) -> Layout:
    """Find the layout of non-blank `rows`, most of which have `width` cells."""
    where = f"{path}, line {rows[0].line}"
    start, chosen = given_columns(path, rows, columns, header)
    if not start and header is not False:
        start, named = _known_header(rows)
        chosen = chosen or named
    start = start or int(bool(header))
    head, rows = rows[start - 1] if start else Row(0, []), rows[start:]
    word, tag = chosen or _guess(rows[1:] if len(rows) > 2 else rows, width)
    if header is None and not start and _resembles_a_header(rows[0], rows[1:], tag):
        raise BadFile(
            f"{where}: {', '.join(map(repr, rows[0].cells)):.80} could be a header or a word. "
            "Pass header=True or header=False, or name the columns 'word' and 'tag'."
        )
    words, tags = _column(rows, word), _column(rows, tag)
    reason = suspicion(words, tags) if tags else None
    if len(words) > 2 and (_is_numbers(words) or (width > word + 2 and _is_numbers(tags))):
        reason = "there are numbers where the words or their tags should be"
    if reason and not chosen:
        raise BadFile(
            f"{where}: {reason}. Add a header that names the word and the tag, or give their columns, "
            "as in columns=(2, 1)."
        )
    counter, restarts, sentence = _numberings(rows, min(word, tag))
    sentence = next((i for i, name in enumerate(head.cells) if SENTENCE_NAME.fullmatch(name)), sentence)
    is_numbered = restarts or (sentence is not None and _changes_without_a_gap(rows, sentence))
    return Layout(word, tag, head, None if counter == sentence else counter, is_numbered, sentence)
