"""Read a file as lines of text. A bad file gets a message with the file's name, the line and the cause."""

import gzip
import re
import unicodedata
import zlib
from collections.abc import Iterator
from pathlib import Path

from labkit.settings import LabkitError

NOT_TEXT = re.compile("[\0\udc80-\udcff]")
MARKUP = re.compile(
    r"""\s*( \[?\s*\{\s*"[^"]*"\s*: | \[\s*\[\s*" | \["[^"]*",  # JSON
           | <\?xml | <tmx | <!doctype | <!-- | <(html|head|body|meta)\b | \{\\rtf )""",
    re.VERBOSE | re.IGNORECASE,
)


class BadFile(LabkitError, ValueError):
    """A corpus file that cannot be read without guessing."""


def numbered_lines(path: str | Path) -> Iterator[tuple[int, str]]:
    """Yield each line with its number. Only CR and LF end a line, so U+2028 cannot misalign a corpus."""
    opener = gzip.open if str(path).lower().endswith(".gz") else open
    try:
        with opener(Path(path).expanduser(), "rt", encoding="utf-8", errors="surrogateescape") as file:
            for number, line in enumerate(file, 1):
                if ("\0" in line or not line.isascii()) and (found := NOT_TEXT.search(line)):
                    sign = "a NUL byte, so " if found[0] == "\0" else ""
                    raise BadFile(
                        f"{path}, line {number}: {sign}this is not UTF-8 text. Save the file as UTF-8."
                    )
                # A byte-order mark also turns up in mid-file, where two files were joined.
                yield number, unicodedata.normalize("NFC", line.rstrip("\n").replace("\ufeff", ""))
    except (OSError, EOFError, zlib.error) as error:
        raise BadFile(f"{path}: {getattr(error, 'strerror', None) or error}.") from None


def read_lines(path: str | Path) -> list[str]:
    """Return the lines, without blank ones at the end."""
    lines = [line for _, line in numbered_lines(path)]
    while lines and not lines[-1].strip():
        lines.pop()
    if not lines:
        raise BadFile(f"{path}, line 1: the file is empty.")
    start = next(index for index, line in enumerate(lines) if line.strip())
    refuse_markup(path, start + 1, "".join(line[:200] for line in lines[start : start + 3]))
    return lines


def refuse_markup(path: str | Path, number: int, line: str) -> None:
    """Reject JSON, XML, HTML and RTF, whose markup would otherwise be read as sentences or columns."""
    if MARKUP.match(line):
        raise BadFile(
            f"{path}, line {number}: this is JSON or XML, a web page or rich text. Save the examples as plain "
            "text or as a table, with one on each line."
        )
