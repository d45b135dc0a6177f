"""Read your own files in place of one of the course's corpora."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from labkit import settings
from labkit.data.readers.lines import BadFile, numbered_lines
from labkit.data.readers.sentences import read_parallel, read_text
from labkit.data.text import MOST_TOKENS, tokenise

Source = str | os.PathLike[str] | Sequence[Any]
"""A file, a pair of files for parallel text, or a list of examples that has been read already."""

Reader = Callable[..., list[Any]]


def read_parts(
    name: str, readers: Mapping[str, Reader], sources: Mapping[str, Source]
) -> dict[str, list[Any]]:
    """Read each part with its reader. The first of `readers` is needed, unless there is only plain `text`."""
    if not readers:
        raise settings.LabkitError(f"{name} cannot be replaced by your own files.")
    needed, *others = readers
    if sources.keys() - readers.keys() or (needed not in sources and sources.keys() != {"text"}):
        optional = " and ".join(f"{part}=" for part in others)
        raise settings.LabkitError(
            f"For your own {name} data give {needed}= and, if you have them, {optional}."
        )
    return {part: _read(readers[part], source, part) for part, source in sources.items()}


def _locate(file: str | os.PathLike[str]) -> Path:
    """A file that is not beside the notebook may be among the downloads, which a grader's sandbox can see."""
    path = Path(file).expanduser()
    downloaded = settings.downloads() / path
    return downloaded if downloaded.exists() and not path.exists() else path


def _read(reader: Reader, source: Source, part: str) -> list[Any]:
    given = [source] if isinstance(source, str | os.PathLike) else list(source)
    if not given:
        raise settings.LabkitError(f"{part}= has no examples.")
    if not isinstance(given[0], str | os.PathLike) or (reader is read_text and isinstance(source, list)):
        return given
    if len(given) > (2 if reader is read_parallel else 1):
        raise settings.LabkitError(
            f"{part}= takes one file or, for parallel text, two; it was given {len(given)}."
        )
    paths = [_locate(file) for file in given]
    examples = reader(*paths)
    for path in paths if reader is read_parallel else ():
        for number, line in numbered_lines(path):
            if len(line) > MOST_TOKENS and (count := len(tokenise(line))) > MOST_TOKENS:
                raise BadFile(
                    f"{path}, line {number}: {count:,} tokens, where the limit is {MOST_TOKENS:,}. Split it into "
                    "sentences."
                )
    return examples
