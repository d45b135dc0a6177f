"""Read plain, parallel and labelled text, gzipped or not. See docs/your-data.md."""

from pathlib import Path

from labkit.data.readers.headers import is_heading, is_number
from labkit.data.readers.lines import BadFile, read_lines
from labkit.data.readers.tables import LABELLED, PARALLEL, Columns, read_pairs


def read_text(path: str | Path) -> list[str]:
    """The lines that have text."""
    return [line.strip() for line in read_lines(path) if line.strip()]


def read_parallel(
    source_path: str | Path,
    target_path: str | Path | None = None,
    *,
    columns: Columns | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
) -> list[tuple[str, str]]:
    """Pair two files line by line, or two columns of one table. For the options, see `read_labelled`."""
    if target_path is None:
        return [
            (source, target)
            for _, (source, target) in read_pairs(source_path, PARALLEL, columns, header, delimiter)
        ]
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
    if header is None and all(map(is_heading, pairs[0])) and pairs[0][0] != pairs[0][1]:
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
    """(label, text) for each row of a TSV or CSV file.

    The options settle what the file leaves open: the two `columns`, by name or counted from 1; whether the first
    row is a `header`; and the `delimiter`.
    """
    rows = read_pairs(path, LABELLED, columns, header, delimiter)
    labels, texts = ([row.cells[place] for row in rows] for place in (0, 1))
    sentences = sum(len(label.split()) > 2 for label in labels) > len(rows) / 2
    bare = rows[0].line == 1  # a header would have settled it
    longer = bare and sum(map(len, labels)) > sum(map(len, texts)) and 2 * len(set(texts)) <= len(set(labels))
    if (
        bare
        and not columns
        and len(rows) >= 10
        and len(set(labels)) == len(rows)
        and all(map(is_number, labels))
    ):
        raise BadFile(
            f"{path}, line {rows[0].line}: every label is a different number, like an id or a score. "
            "If they are labels, pass columns=(1, 2)."
        )
    if not columns and (sentences or (longer and len(rows) > 3)) and len(set(texts)) < len(set(labels)):
        raise BadFile(
            f"{path}, line {rows[0].line}: the first column looks like the text, and the second like the label. "
            "If so, add the header text, label or pass columns=(2, 1); if not, pass columns=(1, 2)."
        )
    return list(zip(labels, texts, strict=True))
