"""A corpus file as lines of text. A bad file gets a message with its name, line and cause."""

import gzip
import re
import unicodedata
import zlib
from collections.abc import Iterator
from pathlib import Path

from labkit.settings import LabkitError

NOT_TEXT = re.compile("[\0\udc80-\udcff]")


class BadFile(LabkitError, ValueError):
    """A corpus file that cannot be read without guessing."""


def numbered_lines(path: str | Path) -> Iterator[tuple[int, str]]:
    """One line at a time. Only CR and LF end a line, so U+2028 cannot shift a corpus."""
    opener = gzip.open if str(path).lower().endswith(".gz") else open
    try:
        with opener(Path(path).expanduser(), "rt", encoding="utf-8", errors="surrogateescape") as file:
            for number, line in enumerate(file, 1):
                if ("\0" in line or not line.isascii()) and (found := NOT_TEXT.search(line)):
                    cause = (
                        "a NUL byte, so this is not UTF-8 text" if found[0] == "\0" else "this is not UTF-8"
                    )
                    raise BadFile(f"{path}, line {number}: {cause}. Save the file as UTF-8.")
                # A byte-order mark also turns up in mid-file, where two files were joined.
                yield number, unicodedata.normalize("NFC", line.rstrip("\n").replace("\ufeff", ""))
    except (OSError, EOFError, zlib.error) as error:
        raise BadFile(f"{path}: {getattr(error, 'strerror', None) or error}.") from None


def read_lines(path: str | Path) -> list[str]:
    """Every line up to the last that has text."""
    lines = [line for _, line in numbered_lines(path)]
    while lines and not lines[-1].strip():
        lines.pop()
    if not lines:
        raise BadFile(f"{path}, line 1: the file is empty.")
    return lines


def refuse_markup(path: str | Path, number: int, line: str) -> None:
    """JSON and XML are full of commas and spaces, and would pass for columns."""
    if re.match(r'\s*(\[?\s*\{\s*"[^"]*"\s*:|\[\s*\[\s*"|\["[^"]*",|<\?xml|<tmx|<!DOCTYPE)', line):
        raise BadFile(
            f"{path}, line {number}: this is JSON or XML. Save the examples as a table, a row each."
        )
