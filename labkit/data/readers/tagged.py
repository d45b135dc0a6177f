"""Read tagged text in columns, in CoNLL-U, or as word/TAG, one line at a time."""

import csv
import re
import statistics
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, islice, pairwise
from pathlib import Path

from labkit.data.readers.cells import EXCEL_HINT, SAMPLE, Row, find_delimiter, is_quoted_cell
from labkit.data.readers.lines import BadFile, numbered_lines, refuse_markup
from labkit.data.readers.tables import Columns
from labkit.data.readers.tag_layout import Layout, find_layout, suspicion, whole_number
from labkit.data.text import MOST_TOKENS

CONLLU_ID = re.compile(r"\d{1,9}([-.]\d+)?")
Sentence = list[tuple[str, str]]


def read_tagged(
    path: str | Path,
    *,
    columns: Columns | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
) -> list[Sentence]:
    """Read sentences of (word, tag) pairs from the file `path`. For the options, see `read_labelled`.

    >>> _ = Path("tagged.txt").write_bytes(b"Dogs/NOUN run/VERB")
    >>> data.read_tagged("tagged.txt")
    [[('Dogs', 'NOUN'), ('run', 'VERB')]]
    """
    sample = list(islice((each for each in numbered_lines(path) if _has_words(each[1])), SAMPLE))
    if not sample:
        raise BadFile(f"{path}, line 1: the file is empty of tagged words.")
    refuse_markup(path, *sample[0])
    lines = [line for _, line in sample]
    first = lines[0].rstrip("\t ").split("\t")
    starts_like_conllu = len(first) == 10 and first[0].strip() in ("1", "1-2")
    if not columns and (starts_like_conllu or ".conllu" in Path(path).name.lower()):
        found = _conllu(path)
    elif not columns and not delimiter and (separator := _tag_separator(lines)):
        found = _joined(path, separator, sample)
    else:
        found = _columns(path, delimiter or _delimiter(path, lines), columns, header)
    shared: dict[tuple[str, str], tuple[str, str]] = {}
    sentences = [[shared.setdefault(pair, pair) for pair in sentence] for sentence in found if sentence]
    if not sentences:
        raise BadFile(f"{path}, line 1: the file is empty of tagged words.")
    if len(sentences) == 1 and len(sentences[0]) > MOST_TOKENS:
        raise BadFile(
            f"{path}, line {sample[0][0]}: all {len(sentences[0]):,} words are in one sentence. "
            "Put a blank line after each sentence."
        )
    return sentences


def _has_words(line: str) -> bool:
    return bool(line.strip()) and not re.match(r'"?#(?!\t|[/_|]\S|[,;]\S| \S+$)', line)


def _delimiter(path: str | Path, lines: Sequence[str]) -> str:
    if hint := EXCEL_HINT.fullmatch(lines[0]):
        return hint[1]
    spaced = 2 * sum(" " in line.strip() for line in lines) > len(lines)
    separated = any(all(separator in line for line in lines) for separator in ",;|") and len(lines) > 2
    if spaced and not separated and ".csv" not in Path(path).name.lower():
        return "\t" if any("\t" in line.strip() for line in lines) else " "
    return find_delimiter(path, lines)


def _is_from_a_spreadsheet(path: str | Path) -> bool:
    """Tell whether every quotation mark in a tab-separated file belongs to a quoted cell, and not to a word."""
    lines = (line for _, line in numbered_lines(path) if not line.startswith("# "))
    cells = {cell.strip() for line in lines if '"' in line for cell in line.split("\t") if '"' in cell}
    return all(map(is_quoted_cell, cells)) and any(len(cell) > 2 for cell in cells)


def _rows(path: str | Path, delimiter: str) -> Iterator[Row]:
    quoted = _is_from_a_spreadsheet(path) if delimiter == "\t" else delimiter != " "
    for number, line in numbered_lines(path):
        cells = line.split(None if delimiter == " " else delimiter)
        if quoted and '"' in line and not line.startswith("# "):
            try:
                (cells,) = csv.reader(
                    [line.rstrip(" ")], delimiter=delimiter, strict=True, skipinitialspace=True
                )
            except csv.Error:
                raise BadFile(
                    f"{path}, line {number}: a cell opens with a quotation mark, but does not close with one. "
                    'As a word, write it """".'
                ) from None
        if number > 1 or line != f"sep={delimiter}":
            yield Row(number, [cell.strip() for cell in cells])


def _conllu(path: str | Path) -> Iterator[Sentence]:
    """Read CoNLL-U. The word numbers, not the blank lines, decide where a sentence ends."""
    sentence: Sentence = []
    for number, cells in _rows(path, "\t"):
        if not any(cells) or cells[0].startswith(("#", '"#')):
            continue
        if len(cells) < 10 or any(cells[10:]) or not CONLLU_ID.fullmatch(cells[0]):
            raise BadFile(
                f"{path}, line {number}: a CoNLL-U line has a number and nine more columns; this has "
                f"{len(cells)} column(s), and starts with {cells[0]!r:.20}."
            )
        # A range such as 1-2 repeats its words, and an empty node such as 8.1 is no word.
        if not cells[0].isdecimal():
            continue
        if cells[0] == "1":
            yield sentence
            sentence = []
        if int(cells[0]) != len(sentence) + 1:
            raise BadFile(
                f"{path}, line {number}: word {cells[0]} stands where word {len(sentence) + 1} should."
            )
        if not cells[1] or cells[3] in ("", "_"):
            raise BadFile(
                f"{path}, line {number}: the word or its UPOS tag is missing. For XPOS, pass columns=(2, 5)."
            )
        sentence.append((cells[1], cells[3]))
    yield sentence


def _tag_separator(lines: Sequence[str]) -> str | None:
    """Return the character that joins each word to its tag, if there is one."""
    tokens = [token for line in lines[:200] for token in line[:2000].split()]
    counts = {separator: sum(separator in token[1:-1] for token in tokens) for separator in "/_|"}
    separator = max(counts, key=counts.__getitem__)
    has_columns = separator == "|" or all("," in token or ";" in token for token in tokens)
    is_table = has_columns and len(tokens) == len(lines[:200])
    return separator if counts[separator] > 0.6 * len(tokens) and not is_table else None


def _joined(path: str | Path, separator: str, sample: Sequence[tuple[int, str]]) -> Iterator[Sentence]:
    """Read word/TAG text, with a sentence on each line or, if no line has two words, a word on each line."""

    def pairs(number: int, line: str) -> Iterator[tuple[str, str]]:
        for token in re.finditer(r"\S+", line):
            word, _, tag = token[0].rpartition(separator)
            if not word or not tag:
                raise BadFile(
                    f"{path}, line {number}: {token[0]!r:.40} is not of the form word{separator}TAG."
                )
            yield word.replace(f"\\{separator}", separator), tag

    words, tags = zip(*islice((pair for each in sample for pair in pairs(*each)), SAMPLE), strict=True)
    twice = 2 * sum(separator in word[1:] for word in words) > len(words) > 1
    if reason := "the words have more than one tag each" if twice else suspicion(words, tags):
        raise BadFile(f"{path}, line {sample[0][0]}: {reason}. Write each as word{separator}TAG.")
    by_word = not any(re.search(r"\S\s+\S", line) for _, line in sample)
    for filled, block in groupby(numbered_lines(path), lambda each: bool(each[1].strip())):
        lines = (each for each in block if filled and _has_words(each[1]))
        if by_word:
            yield [pair for each in lines for pair in pairs(*each)]
        else:
            yield from (list(pairs(*each)) for each in lines)


def _is_comment(cells: list[str], width: int) -> bool:
    """Tell whether a row is a comment or a document boundary. As a word, "#" has a tag and a full row."""
    if cells and cells[0].startswith("#"):
        return len(cells) != width or not any(cells[1:]) or cells[0].startswith("# ") or cells[2:3] == ["="]
    return "-DOCSTART-" in cells


def _columns(
    path: str | Path, delimiter: str, columns: Columns | None, header: bool | None
) -> Iterator[Sentence]:
    sample = list(islice((row for row in _rows(path, delimiter) if any(row.cells)), SAMPLE))
    width = statistics.mode([len(row.cells) for row in sample if not row.cells[0].startswith("#")] or [2])
    if not (sample := [row for row in sample if not _is_comment(row.cells, width)]):
        return
    layout = find_layout(path, sample, width, columns, header)

    def rows() -> Iterator[Row]:
        below = (row for row in _rows(path, delimiter) if row.line > layout.header.line)
        return (row for row in below if not _is_comment(row.cells, width))

    yield from _sentences(path, rows(), layout)
    if layout.sentence is not None:
        _refuse_stray_ids(path, ((line, cells[layout.sentence]) for line, cells in rows() if any(cells)))


def _refuse_stray_ids(path: str | Path, ids: Iterator[tuple[int, str]]) -> None:
    """Reject a sentence id that only one row has, if it does not fit between the ids above and below it."""
    filled = chain([(0, "")], (each for each in ids if each[1]), [(0, "")])
    for ((start, above), (line, name)), (_, (end, below)) in pairwise(pairwise(filled)):
        if name in (above, below):
            continue
        is_garbled = not name[-1].isdecimal() and all(each[-1].isdecimal() for each in (above, below) if each)
        before, after = whole_number(above), whole_number(below)
        interrupts = above == below or (before is not None and after == before + 1)
        if (above or below) and (is_garbled or (interrupts and line in (start + 1, end - 1))):
            raise BadFile(
                f"{path}, line {line}: the sentence number {name!r:.40} does not fit those around it. Correct it"
                + ("." if is_garbled else " or, if this word is a sentence, put blank lines around it.")
            )


def _sentences(path: str | Path, rows: Iterator[Row], layout: Layout) -> Iterator[Sentence]:
    """Group rows into sentences, which end at a blank row, a restart of the word numbers or a new sentence id."""
    word, tag, header, counter, is_numbered, named = layout
    sentence: Sentence = []
    width, needed, name, count = 0, max(word, tag, named or 0) + 1, "", -1
    for number, cells in rows:
        if not any(cells):
            if not is_numbered:
                yield sentence
                sentence = []
            continue
        if len(cells) < needed or not cells[word] or not cells[tag]:
            raise BadFile(f"{path}, line {number}: expected a word and a tag, in columns of their own.")
        if len(cells) != (width := width or len(cells)):
            raise BadFile(f"{path}, line {number}: {len(cells)} columns, where earlier lines have {width}.")
        if cells == header.cells:
            raise BadFile(f"{path}, line {number}: the header is repeated. Remove this line.")
        is_new = named is not None and cells[named] not in ("", name)
        name = (cells[named] or name) if named is not None else ""
        if counter is not None:
            if not CONLLU_ID.fullmatch(cells[counter]):
                raise BadFile(f"{path}, line {number}: {cells[counter]!r:.40} stands where a number should.")
            if (column := whole_number(cells[counter])) is None:  # a range or an empty node, as in CoNLL-U
                continue
            is_new, count = is_new or column <= count, column
        if is_new:
            yield sentence
            sentence = []
        sentence.append((cells[word], cells[tag]))
    yield sentence
