"""Turn the Schema-Guided Dialogue files into chat messages. data/conversations.md describes the result."""

import gzip
import json
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from filelock import FileLock

from labkit import settings
from labkit.data.chat import Message
from labkit.data.corpora import download
from labkit.data.corpora.catalogue import Parts
from labkit.data.readers.conversations import read_conversations
from labkit.support import files

FILE = "conversations-1.jsonl.gz"  # the number is the version of the extract
VALID, TEST = 500, 1000
Json = dict[str, Any]


def fetch(name: str) -> Path:
    """Keep only an extract of the large download. Its files stay until then, so that a download can resume."""
    extract = settings.downloads() / name / FILE
    if extract.exists():
        return extract.parent
    extract.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{extract}.lock"):
        if not extract.exists():  # another notebook may have held the lock
            download.fetch(name)
            others = download.manifest()
            originals = [file.local for file in others.pop(name)]
            with files.replacing(extract) as draft:
                _extract(originals, draft)
            for path in set(originals) - {file.local for listed in others.values() for file in listed}:
                path.unlink()
                Path(f"{path}.lock").unlink(missing_ok=True)
    return extract.parent


def _extract(originals: list[Path], destination: Path) -> None:
    with gzip.open(destination, "wt", encoding="utf-8", compresslevel=3) as file:
        for path in originals:
            for dialogue in json.loads(path.read_bytes()):
                file.write(json.dumps(to_messages(dialogue["turns"])) + "\n")


def read(folder: Path) -> Parts:
    conversations = read_conversations(folder / FILE)
    random.Random(0).shuffle(conversations)  # the files are grouped by service
    held_out = VALID + TEST
    return {
        "train": conversations[held_out:],
        "valid": conversations[:VALID],
        "test": conversations[VALID:held_out],
    }


def to_messages(turns: list[Json]) -> list[Message]:
    messages: list[Message] = []
    for index, turn in enumerate(turns):
        for frame in turn["frames"]:
            if call := frame.get("service_call"):
                said = _wordings(_actions(turns[:index]))
                arguments = _as_said(call["parameters"], said)
                tool_call = {"name": call["method"], "arguments": arguments}
                messages.append({"role": "assistant", "tool_call": tool_call})
                messages.append({"role": "tool", "content": _result(frame, turns[index:])})
        role = "user" if turn["speaker"] == "USER" else "assistant"
        messages.append({"role": role, "content": turn["utterance"]})
    return messages


def _actions(turns: Iterable[Json]) -> list[Json]:
    return [action for turn in turns for frame in turn["frames"] for action in frame["actions"]]


def _wordings(actions: Iterable[Json]) -> dict[tuple[str | None, str], str]:
    """Map each (slot, canonical value), and (None, canonical value), to its wording in the last of the actions."""
    said = {}
    for action in actions:
        for canonical, words in zip(action["canonical_values"], action["values"], strict=True):
            said[action["slot"], canonical] = words
            if not canonical.isdecimal():  # a number in another slot is another quantity
                said[None, canonical] = words
    return said


def _as_said(values: dict[str, str], said: dict[tuple[str | None, str], str]) -> dict[str, str]:
    return {slot: said.get((slot, value), said.get((None, value), value)) for slot, value in values.items()}


def _result(frame: Json, turns: list[Json]) -> Json:
    """Keep the rows that the assistant goes on to offer, without the fields that repeat the call."""
    found, parameters = frame["service_results"], frame["service_call"]["parameters"]
    replies: list[Json] = []
    for turn in turns[::2]:
        if replies and any("service_call" in later for later in turn["frames"]):
            break
        replies.append(turn)
    rows = []
    for reply in replies:
        offers = {a["slot"]: a["canonical_values"] for a in _actions([reply]) if a["act"] == "OFFER"}
        matching = [row for row in found if all(row.get(slot) in values for slot, values in offers.items())]
        count = max(map(len, offers.values()), default=0)  # one reply may offer several movies
        rows += [row for row in matching if row not in rows][:count]
    said = _wordings(reversed(_actions(replies)))
    new = [{k: v for k, v in row.items() if parameters.get(k) != v} for row in rows or found[:1]]
    return {"count": len(found), "rows": [_as_said(row, said) for row in new]}
