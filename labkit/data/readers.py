"""Read UTF-8 corpus files, gzipped or not. A bad file gets a message with its name, line and cause."""

import gzip
import unicodedata
import zlib
from pathlib import Path

from labkit.settings import LabkitError


class BadFile(LabkitError, ValueError):
    """A corpus file that cannot be read without guessing."""


def read_lines(path: str | Path) -> list[str]:
    """Every line up to the last that has text. Only CR and LF end a line, so U+2028 cannot shift a corpus."""
    try:
        raw = Path(path).read_bytes()
        text = (gzip.decompress(raw) if str(path).endswith(".gz") else raw).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadFile(f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise BadFile(f"{path}: {getattr(error, 'strerror', None) or error}.") from None
    if not text.strip():
        raise BadFile(f"{path}, line 1: the file is empty.")
    text = unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n")
    return [line.strip() for line in text.rstrip().split("\n")]


def read_text(path: str | Path) -> list[str]:
    """The lines that have text."""
    return [line for line in read_lines(path) if line]


def read_parallel(source_path: str | Path, target_path: str | Path) -> list[tuple[str, str]]:
    """Pair two files line by line. A line may be blank on both sides, but not on one."""
    sources, targets = read_lines(source_path), read_lines(target_path)
    if len(sources) != len(targets):
        raise BadFile(
            f"{source_path} has {len(sources)} lines but {target_path} has {len(targets)}, "
            f"so line {min(len(sources), len(targets)) + 1} has no partner."
        )
    pairs = list(zip(sources, targets, strict=True))
    for number, (source, target) in enumerate(pairs, 1):
        if bool(source) != bool(target):
            blank, other = (target_path, source_path) if source else (source_path, target_path)
            raise BadFile(f"{blank}, line {number}: blank, but that line of {other} has text.")
    return [pair for pair in pairs if pair[0]]


def read_tagged(path: str | Path) -> list[list[tuple[str, str]]]:
    """One token a line (word, tab, tag, any further columns), with a blank line after each sentence."""
    sentences: list[list[tuple[str, str]]] = [[]]
    width = None
    for number, line in enumerate(read_lines(path), 1):
        if not line:
            sentences.append([])
            continue
        cells = [cell.strip() for cell in line.split("\t")]
        width = width or len(cells)
        if len(cells) < 2 or not cells[1]:
            raise BadFile(f"{path}, line {number}: expected a word, a tab and a tag.")
        if len(cells) != width:
            raise BadFile(f"{path}, line {number}: {len(cells)} columns, where earlier lines have {width}.")
        sentences[-1].append((cells[0], cells[1]))
    return [sentence for sentence in sentences if sentence]


def read_labelled(path: str | Path) -> list[tuple[str, str]]:
    """One example a line: label, tab, text. Quotation marks are part of the text."""
    rows = []
    for number, line in enumerate(read_lines(path), 1):
        if line:
            label, _, text = line.partition("\t")
            if not text:
                raise BadFile(f"{path}, line {number}: expected a label, a tab and a text.")
            rows.append((label.strip(), text.strip()))
    return rows
