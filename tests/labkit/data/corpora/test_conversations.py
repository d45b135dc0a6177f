import hashlib
import json

import pytest

from labkit import data, settings
from labkit.data.corpora import catalogue, download
from labkit.data.readers.conversations import read_conversations
from labkit.data.readers.lines import BadFile
from labkit_exercises.shared.corpora import conversations


def turn(speaker, utterance, *actions, **frame):
    acts = [{"act": a, "slot": s, "values": [v], "canonical_values": [c]} for a, s, v, c in actions]
    return {"speaker": speaker, "utterance": utterance, "frames": [{"actions": acts, **frame}]}


TURNS = [
    turn("USER", "A bus on the 2nd.", ("INFORM", "date", "the 2nd", "2019-03-02")),
    turn("SYSTEM", "Tomorrow?", ("CONFIRM", "date", "Tomorrow", "2019-03-02")),
    turn("USER", "Yes."),
    turn(
        "SYSTEM",
        "At 7 pm, on March 2nd.",
        ("OFFER", "time", "7 pm", "19:00"),
        ("OFFER", "date", "March 2nd", "2019-03-02"),
        service_call={"method": "FindBus", "parameters": {"date": "2019-03-02", "seats": "1"}},
        service_results=[{"date": "2019-03-02", "time": time} for time in ("06:00", "08:00", "19:00")],
    ),
    turn("USER", "Earlier?"),
    turn("SYSTEM", "At 8 am.", ("OFFER", "time", "8 am", "08:00")),
]


def test_a_call_has_the_last_wording_before_it_and_a_result_has_the_offered_rows():
    messages = conversations.to_messages(TURNS)
    assert messages[3]["tool_call"] == {"name": "FindBus", "arguments": {"date": "Tomorrow", "seats": "1"}}
    assert messages[4]["content"] == {"count": 3, "rows": [{"time": "7 pm"}, {"time": "8 am"}]}
    assert [message["role"][0] for message in messages] == list("uauataua")


def test_only_the_extract_and_the_files_of_other_corpora_are_kept(tmp_path, monkeypatch):
    body = json.dumps([{"turns": TURNS}]).encode()
    facts = {"sha256": hashlib.sha256(body).hexdigest(), "bytes": len(body), "urls": []}
    files = [{"path": f"dialogues/{name}.json", **facts} for name in "ab"]
    monkeypatch.setattr(download, "MANIFEST", tmp_path / "manifest.json")
    download.MANIFEST.write_text(
        json.dumps({"datasets": {"conversations": files, "dialogues": files[:1]}}), encoding="utf-8"
    )
    monkeypatch.setenv("LABKIT_DATA_MIRROR", str(tmp_path / "mirror"))
    (tmp_path / "mirror/dialogues").mkdir(parents=True)
    (tmp_path / "mirror/dialogues/a.json").write_bytes(body)
    with pytest.raises(download.DataUnavailable, match=r"b\.json"):
        catalogue.fetch("conversations")
    (tmp_path / "mirror/dialogues/a.json").rename(tmp_path / "mirror/dialogues/b.json")
    catalogue.fetch("conversations")  # it resumes without the first file
    monkeypatch.delenv("LABKIT_DATA_MIRROR")
    extract = catalogue.fetch("conversations") / conversations.FILE
    assert read_conversations(extract) == [conversations.to_messages(TURNS)] * 2
    assert [path.name for path in settings.downloads().rglob("*.json")] == ["a.json"]


def test_your_own_conversations_are_split(tmp_path):
    lines = [json.dumps({"messages": [{"role": "user", "content": f"Hello {n}"}]}) for n in range(30)]
    (tmp_path / "chats.jsonl").write_text("\n".join(lines) + "\n\n", encoding="utf-8")
    corpus = data.load("conversations", train=tmp_path / "chats.jsonl")
    assert sum(map(len, corpus.parts.values())) == 30 and corpus["test"] and corpus.leak() is None


@pytest.mark.parametrize(
    "line, cause",
    [
        ("[{", "not JSON"),
        ("[]", "one or more messages"),
        ('[{"role": "bot", "content": ""}]', "role"),
        ('[{"role": "user"}]', "must be text"),
        ('[{"role": "assistant", "tool_call": {"name": "A"}}]', "arguments"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    (tmp_path / "chats.jsonl").write_text("\n" + line, encoding="utf-8")
    with pytest.raises(BadFile, match=f"chats.jsonl, line 2: .*{cause}"):
        read_conversations(tmp_path / "chats.jsonl")
