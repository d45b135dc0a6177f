"""Load the course's corpora by name: the real files if they are available, and starter data if not."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from labkit import context, settings
from labkit.data.corpora import download, own

Parts = dict[str, list[Any]]
COURSE_CORPORA = "labkit_exercises.shared.corpora"


@dataclass(frozen=True)
class Corpus:
    """Named lists of examples, such as `corpus["train"]`. The data cards in data/ list each corpus's parts.

    >>> data.Corpus("tiny", {"train": [("ein Hund", "a dog")]})["train"]
    [('ein Hund', 'a dog')]
    """

    name: str
    parts: Parts
    starter: str | None = None  # why starter data stands in, if it does
    # In a labelled corpus, what the labels "0", "1", ... stand for.
    classes: list[str] = field(default_factory=list)
    test_texts: dict[str, list[str]] = field(default_factory=dict)  # for a language model, by speaker

    def __getitem__(self, part: str) -> list[Any]:
        return self.parts[part]

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(examples):,} {part}" for part, examples in self.parts.items())
        return f"{self.name}{' (starter data)' if self.starter else ''}: {sizes}"

    def leak(self) -> str | None:
        """Describe the data leakage, if some test rows have the same input as a training row."""
        seen = set(map(self._input, self.parts.get("train", ())))
        test = self.parts.get("test", ())
        if not (count := sum(self._input(example) in seen for example in test)):
            return None
        return f"{self.name}: {count:,} of the {len(test):,} test rows are also in training, which inflates the score."

    def _input(self, example: Any) -> Any:
        match example:
            case [dict(), *_]:  # a conversation
                return tuple(str(message.get("content")) for message in example)
            case [] | [[_, _], *_]:  # tagged words
                return tuple(word for word, _ in example)
        return example[1 if self.classes else 0]


@dataclass(frozen=True)
class Source:
    """Where a corpus comes from, and how a user's own files may replace it."""

    read: Callable[[Path], Parts]  # takes the folder that `fetch` returns
    starter: Callable[[bool], Parts]  # takes True for the small sizes of the smoke budget
    readers: Mapping[str, own.Reader] = field(default_factory=dict)  # for each part that a user may give
    complete: Callable[[str, Parts], Corpus] = Corpus  # adds the parts that the user did not give
    classes: tuple[str, ...] = ()
    test_texts: Mapping[str, str] = field(default_factory=dict)  # the part that holds each speaker's text
    fetch: Callable[[str], Path] = download.fetch


def load(name: str, **yours: own.Source) -> Corpus:
    """Load the corpus `name`, or your own files in its place, as in `load("multi30k", train="pairs.tsv")`.

    A warning tells you if test rows also occur in the training data.

    >>> word, translation = data.load("pig-latin")["small"][0]
    """
    corpus = read(name, yours)
    if leak := corpus.leak():
        warnings.warn(leak, stacklevel=2)
    return corpus


def _source(name: str) -> Source:
    sources: dict[str, Source] = import_module(COURSE_CORPORA).CORPORA
    if name not in sources:
        raise settings.LabkitError(f"There is no corpus {name!r}; choose from {', '.join(sources)}.")
    return sources[name]


def fetch(name: str) -> Path:
    """Download a corpus unless it is here already, and return its folder."""
    return _source(name).fetch(name)


def read(name: str, yours: Mapping[str, own.Source], conditions: context.Context | None = None) -> Corpus:
    source = _source(name)
    if yours:
        return source.complete(name, own.read_parts(name, source.readers, yours))
    conditions = conditions or context.current()
    reason = None
    if conditions.budget == "smoke":
        parts, reason = source.starter(True), "The smoke budget always uses starter data."
    else:
        try:
            parts = source.read(fetch(name))
        except download.DataUnavailable as error:
            if not conditions.starter_allowed:
                raise
            parts, reason = source.starter(False), str(error)
    texts = {speaker: parts[part] for speaker, part in source.test_texts.items()}
    return Corpus(name, parts, reason, list(source.classes), texts)
