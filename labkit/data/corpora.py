"""The course's six corpora by name: the real files if they can be had, starter data if not."""

import csv
import html
import random
import re
import tempfile
import zipfile
from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

from labkit import settings
from labkit.data import download, starter
from labkit.data.readers import read_labelled, read_parallel, read_tagged, read_text

T = TypeVar("T")
Parts = dict[str, list[Any]]


@dataclass(frozen=True)
class Corpus:
    """Named lists of examples, such as `corpus["train"]`. The cards in data/ list each corpus's parts."""

    name: str
    parts: Parts
    starter: str | None = None  # why starter data stands in, if it does

    def __getitem__(self, part: str) -> list[Any]:
        return self.parts[part]

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(examples):,} {part}" for part, examples in self.parts.items())
        return f"{self.name}{' (starter data)' if self.starter else ''}: {sizes}"


def load(name: str) -> Corpus:
    if name not in _SOURCES:
        raise settings.LabkitError(f"There is no corpus {name!r}; choose from {', '.join(_SOURCES)}.")
    read, generate = _SOURCES[name]
    if settings.budget() == "smoke":
        return Corpus(name, generate(), "The smoke budget always uses starter data.")
    try:
        return Corpus(name, read(download.fetch(name)))
    except download.DataUnavailable as error:
        if not settings.starter_allowed():
            raise
        return Corpus(name, generate(), str(error))


def split(examples: Sequence[T], *shares: float, seed: int = 0) -> list[list[T]]:
    """Shuffle and cut: `split(rows, 0.1, 0.1)` gives what is left (80%), then two parts of 10%."""
    rest = random.Random(seed).sample(list(examples), len(examples))
    held = [[rest.pop() for _ in range(round(share * len(examples)))] for share in shares]
    return [rest, *held]


def split_by_source(
    pairs: Sequence[tuple[str, str]], *shares: float, seed: int = 0
) -> list[list[tuple[str, str]]]:
    """Like `split`, but by a draw for each source text, which thus lands in the same part of any corpus."""
    parts: list[list[tuple[str, str]]] = [[] for _ in range(len(shares) + 1)]
    bounds = list(accumulate([1 - sum(shares), *shares[:-1]]))
    for pair in pairs:
        parts[bisect(bounds, random.Random(f"{seed} {pair[0]}").random())].append(pair)
    return parts


def _multi30k(folder: Path) -> Parts:
    stems = {"train": "train", "valid": "val", "test": "test_2016_flickr"}
    return {part: read_parallel(folder / f"{s}.de.gz", folder / f"{s}.en.gz") for part, s in stems.items()}


def _ted(folder: Path) -> Parts:
    stems = {"train": "train", "valid": "dev", "test": "test"}
    parts = {part: read_parallel(folder / f"{s}.en", folder / f"{s}.fr") for part, s in stems.items()}
    metadata = [pair for pair in parts["train"] if pair[0].startswith("<")]
    speech = [(html.unescape(en), html.unescape(fr)) for en, fr in parts["train"] if not en.startswith("<")]
    return parts | {"train": speech, "metadata": metadata}


def _udpos(folder: Path) -> Parts:
    stems = {"train": "train", "valid": "dev", "test": "test"}
    with zipfile.ZipFile(folder / "en-ud-v2.zip") as archive, tempfile.TemporaryDirectory() as scratch:
        return {
            part: read_tagged(archive.extract(f"en-ud-v2/en-ud-tag.v2.{stem}.txt", scratch))
            for part, stem in stems.items()
        }


def _pig_latin(folder: Path) -> Parts:
    def pairs(size: str) -> list[tuple[str, ...]]:
        lines = {line.lower() for line in read_text(folder / f"pig_latin_{size}.txt")}
        return sorted(tuple(line.split()) for line in lines if re.fullmatch(r"[a-z-]+ [a-z-]+", line))

    return {"small": pairs("small"), "large": pairs("large")}


def _arithmetic(folder: Path) -> Parts:
    tables = {
        part: csv.DictReader(read_text(folder / f"PA03_data_20_{part}.csv")) for part in ("train", "test")
    }
    return {part: [(row["label"], row["input"]) for row in table] for part, table in tables.items()}


def _speeches(folder: Path) -> Parts:
    parts: Parts = {part: read_labelled(folder / f"{part}_CLS.tsv") for part in ("train", "test")}
    parts["text"] = read_text(folder / "train_LM.txt")
    return parts | {who: read_text(folder / f"test_LM_{who}.txt") for who in ("obama", "hbush", "wbush")}


_SOURCES: dict[str, tuple[Callable[[Path], Parts], Callable[[], Parts]]] = {
    "multi30k": (_multi30k, lambda: starter.translation("de", "en")),
    "ted": (_ted, lambda: starter.translation("en", "fr") | {"metadata": []}),
    "udpos": (_udpos, starter.tagging),
    "pig-latin": (_pig_latin, starter.pig_latin),
    "arithmetic": (_arithmetic, starter.arithmetic),
    "speeches": (_speeches, starter.speeches),
}
