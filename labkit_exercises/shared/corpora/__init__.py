"""The course's corpora: how each one's files are read, and how its starter data is generated."""

import csv
import html
import json
import random
import re
import tempfile
import zipfile
from functools import partial
from pathlib import Path

from labkit.data import read_labelled, read_parallel, read_tagged, read_text
from labkit.data.corpora import download
from labkit.data.corpora.catalogue import Parts, Source
from labkit.data.readers.conversations import read_conversations
from labkit_exercises.shared.corpora import conversations, own_data, questions, starter, starter_conversations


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


def _dialogues(folder: Path) -> Parts:
    """Label the first utterance of each dialogue with its domain, and split each domain's distinct utterances."""
    domains: dict[str, str] = {}
    for file in download.manifest()["dialogues"]:
        for dialogue in json.loads((folder / Path(file.path).name).read_bytes()):
            domains.setdefault(dialogue["turns"][0]["utterance"], dialogue["services"][0].split("_")[0])
    parts: Parts = {"train": [], "valid": [], "test": []}
    for label, domain in enumerate(starter.DOMAINS):
        rows = [(str(label), text) for text in sorted(domains) if domains[text] == domain]
        random.Random(0).shuffle(rows)
        parts["train"] += rows[:20]
        for index, row in enumerate(rows[20:]):
            parts["test" if index % 3 else "valid"].append(row)
    return parts


def _speeches(folder: Path) -> Parts:
    parts: Parts = {part: read_labelled(folder / f"{part}_CLS.tsv") for part in ("train", "test")}
    parts["text"] = read_text(folder / "train_LM.txt")
    return parts | {who: read_text(folder / f"test_LM_{who}.txt") for who in ("obama", "hbush", "wbush")}


PARALLEL = dict.fromkeys(own_data.SPLITS, read_parallel)
LABELLED = dict.fromkeys(("train", "test"), read_labelled)
CORPORA = {
    "multi30k": Source(_multi30k, partial(starter.translation, "de", "en"), PARALLEL, own_data.unlabelled),
    "ted": Source(
        _ted,
        lambda small: starter.translation("en", "fr", small) | {"metadata": []},
        PARALLEL,
        own_data.unlabelled,
    ),
    "udpos": Source(
        _udpos, starter.tagging, dict.fromkeys(own_data.SPLITS, read_tagged), own_data.unlabelled
    ),
    "pig-latin": Source(
        _pig_latin, starter.pig_latin, dict.fromkeys(("large", "small"), read_parallel), own_data.pig_latin
    ),
    "arithmetic": Source(
        _arithmetic,
        lambda small: starter.arithmetic(),
        LABELLED,
        own_data.labelled,
        ("negative", "zero", "positive"),
    ),
    "conversations": Source(
        conversations.read,
        starter_conversations.parts,
        dict.fromkeys(own_data.SPLITS, read_conversations),
        own_data.unlabelled,
        fetch=conversations.fetch,
    ),
    "dialogues": Source(_dialogues, starter.dialogues, LABELLED, own_data.labelled, tuple(starter.DOMAINS)),
    "speeches": Source(
        _speeches,
        starter.speeches,
        {**LABELLED, "text": read_text},
        own_data.speeches,
        classes=("Obama", "W. Bush", "H. Bush"),
        test_texts={"Obama": "obama", "H. Bush": "hbush", "W. Bush": "wbush"},
    ),
    "xquad": Source(questions.read_xquad, questions.starter_questions),
}
