"""Read plain, parallel and labelled text, from files that may be gzipped."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from labkit.data.readers.headers import HEADINGS, is_number
from labkit.data.readers.lines import BadFile, read_lines
from labkit.data.readers.tables import LABELLED, PARALLEL, Columns, read_pairs


def read_text(path: str | Path) -> list[str]:
    """Return the lines of the file `path` that are not blank.

    >>> _ = Path("book.txt").write_bytes(b"One line.\\n\\nAnother.")
    >>> data.read_text("book.txt")
    ['One line.', 'Another.']
    """
    return [line.strip() for line in read_lines(path) if line.strip()]


def read_parallel(
    source_path: str | Path,
    target_path: str | Path | None = None,
    *,
    columns: Columns | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
) -> list[tuple[str, str]]:
    """Read (source, target) pairs from two aligned files, or one table. For the options, see `read_labelled`.

    >>> _ = Path("pairs.csv").write_bytes(b"source,target\\nein Hund,a dog")
    >>> data.read_parallel("pairs.csv")
    [('ein Hund', 'a dog')]
    """
    if target_path is None:
        rows = read_pairs(source_path, PARALLEL, columns, header, delimiter)
        return [(source, target) for _, (source, target) in rows]
    sources, targets = ([line.strip() for line in read_lines(path)] for path in (source_path, target_path))
    filled = [[line for line in side if line] for side in (sources, targets)]
    if len(filled[0]) == len(filled[1]) and (all(sources) or all(targets)):
        sources, targets = filled  # no blank line can stand for a missing sentence
    for number, (source, target) in enumerate(zip(sources, targets, strict=False), 1):
        if bool(source) != bool(target):
            blank, other = (target_path, source_path) if source else (source_path, target_path)
            raise BadFile(f"{blank}, line {number}: blank, but that line of {other} has text.")
    if len(sources) != len(targets):
        raise BadFile(
            f"{source_path} has {len(sources)} lines but {target_path} has {len(targets)}, "
            f"so line {min(len(sources), len(targets)) + 1} has no partner."
        )
    pairs = [pair for pair in zip(sources, targets, strict=True) if pair[0]]
    if header is None and all(cell.lower() in HEADINGS for cell in pairs[0]) and pairs[0][0] != pairs[0][1]:
        raise BadFile(
            f"{source_path}, line 1: {pairs[0][0]!r} and {pairs[0][1]!r} could be headers or an example. "
            "Pass header=True or header=False."
        )
    return pairs[1:] if header else pairs


def read_labelled(
    path: str | Path,
    *,
    columns: Columns | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
) -> list[tuple[str, str]]:
    """Read (label, text) from each row of a TSV or CSV file.

    The options settle what the file leaves ambiguous: the two `columns`, by name or counted from 1; whether the
    first row is a `header`; and the `delimiter`.

    >>> _ = Path("reviews.csv").write_bytes(b"v1,v2\\ngood,I loved it")
    >>> data.read_labelled("reviews.csv", columns=("v1", "v2"))
    [('good', 'I loved it')]
    """
    rows = read_pairs(path, LABELLED, columns, header, delimiter)
    labels, texts = ([row.cells[index] for row in rows] for index in (0, 1))
    if not columns:
        _refuse_unlikely_labels(path, rows[0].line, labels, texts)
    spellings = label_spellings(labels)
    return [(spellings[label], text) for label, text in zip(labels, texts, strict=True)]


def _refuse_unlikely_labels(path: str | Path, line: int, labels: list[str], texts: list[str]) -> None:
    bare = line == 1  # a header would have settled it
    classes, different_texts = len(set(labels)), len(set(texts))
    if bare and classes == len(labels) >= 10 and all(map(is_number, labels)):
        raise BadFile(
            f"{path}, line {line}: every label is a different number, like an id or a score. "
            "If they are labels, pass columns=(1, 2)."
        )
    sentences = sum(len(label.split()) > 2 for label in labels) > len(labels) / 2
    longer = bare and len(labels) > 3 and sum(map(len, labels)) > sum(map(len, texts))
    if (sentences and different_texts < classes) or (longer and 2 * different_texts <= classes):
        raise BadFile(
            f"{path}, line {line}: the first column looks like the text, and the second like the label. "
            "If so, add the header text, label or pass columns=(2, 1); if not, pass columns=(1, 2)."
        )


def label_spellings(labels: Sequence[str]) -> dict[str, str]:
    """Map each label to its most common spelling, so that "Positive" and "positive", or 1 and 1.0, are one class."""
    usual: dict[str, str] = {}
    spellings = {}
    for label, _ in Counter(labels).most_common():
        key = re.sub(r"(?<=\d)\.0+$", "", " ".join(label.split()))
        if len(key) > 1:  # the case of a single letter can be meaningful
            key = key.casefold()
        spellings[label] = usual.setdefault(key, label)
    return spellings
