"""Decide whether a table's first row may be a header, when it does not use the known column names."""

import re
from collections import Counter
from collections.abc import Sequence

import regex

LANGUAGES = (
    "ar arabic bn bengali cs czech da danish de deu ger german deutsch allemand el greek en eng english englisch "
    "anglais inglés es spa spanish español spanisch fa persian fi finnish fr fra french français französisch "
    "he hebrew hi hin hindi hu hungarian indonesian it ita italian italiano ja jpn japanese ko kor korean nl dutch "
    "norwegian pl polish pt por portuguese ro romanian ru rus russian sv swedish sw swahili ta tamil th thai "
    "tr turkish uk ukrainian ur urdu vi vietnamese zh zho cmn chinese 中文 英文 日本語 英語 हिंदी हिन्दी русский"
)
HEADING_WORDS = (
    "source target input output original translation reference sentence sentences text word words phrase lang "
    "language column col src tgt trg question answer prompt response satz wort quelle ziel übersetzung texte "
    "traduction cible texto frase traducción 原文 译文"
)
HEADINGS = {*LANGUAGES.split(), *HEADING_WORDS.split()}
CODES = {
    name for name in LANGUAGES.split() if len(name) <= 3 and name.isascii()
}  # many are ordinary words too


def _is_name(cell: str) -> bool:
    return len(cell) <= 40 and len(cell.split()) <= 4 and not regex.search(r"[\p{STerm}…\"”»]$|,", cell)


def _sounds_like_a_heading(cell: str) -> bool:
    words = regex.findall(r"[\p{L}\p{M}]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", cell).lower())
    is_known = any(word in HEADINGS and word not in CODES for word in words)
    return is_known or bool(re.search(r"\w_\w|^[A-Za-z]+\d$|^[a-z]{2}-[A-Z]{2}$", cell))


def heads_pairs(first: Sequence[str], rest: Sequence[Sequence[str]]) -> bool:
    """Tell whether the first row sounds like headings, or is unlike the sentence pairs below it."""
    if not rest or not all(map(_is_name, first)):
        return False
    usual = 2 * sum(_is_name(row[0]) and any(map(_sounds_like_a_heading, row)) for row in rest) > len(rest)
    sounds = [_sounds_like_a_heading(cell) and not usual for cell in first]
    short = all(len(cell.split()) <= 2 for cell in first)
    if sum(sounds) > 1 or (short and any(sounds)):
        return True
    if all(cell != cell.lower() for cell in first) and all(c == c.lower() for row in rest for c in row):
        return len(rest) > 2
    words = [set(cell.lower().split()) for cell in first]
    if 2 * sum(all(map(_is_name, row)) for row in rest) >= len(rest):
        return False
    single = all(len(each) <= 1 for each in words) and (len(rest) > 1 or not "".join(first).islower())
    return single or any(sounds) or (short and bool(set.intersection(*words)))


def heads_labels(first: Sequence[str], rest: Sequence[Sequence[str]], known: bool) -> bool:
    """Tell whether the first row has a `known` name, or stands above labels that are all unlike it."""
    labels = Counter(row[0] for row in rest)
    if len(rest) < 2 or not all(map(_is_name, first)) or first[0] in labels or is_number(first[0]):
        return False
    if known or all(map(is_number, labels)) or first[-1].lower() in HEADINGS:
        return True
    unlike = 2 * sum(all(map(_is_name, row)) for row in rest) < len(rest)
    return (len(rest) > 3 and min(labels.values()) > 1) or (unlike and len(labels) < len(rest))


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+−]?\d+([.,]\d+)?([eE][-+]?\d+)?", cell))
