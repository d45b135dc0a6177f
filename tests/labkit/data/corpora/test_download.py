import gc
import gzip
import hashlib
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import labkit
from labkit import data, settings
from labkit.data.corpora import download
from labkit_exercises.shared.corpora import CORPORA

GOOD = b"cat atcay\n" * 50


def answer(handler):
    body = {"good": GOOD, "page": b"<html>Sign in</html>", "cut": GOOD[:99]}.get(handler.path.split("/")[1])
    handler.send_response(200 if body else 404)
    handler.send_header("Content-Length", str(len(GOOD if "cut" in handler.path else body or b"")))
    handler.end_headers()
    handler.wfile.write(body or b"")


@pytest.fixture
def pin(monkeypatch, tmp_path):
    """Replace the manifest by one whose Pig Latin files are at these base URLs."""

    def write(*bases):
        paths = [f"pig-latin/pig_latin_{size}.txt" for size in ("small", "large")]
        facts = {"sha256": hashlib.sha256(GOOD).hexdigest(), "bytes": len(GOOD)}
        files = [{"path": path, "urls": [f"{base}/{path}" for base in bases], **facts} for path in paths]
        monkeypatch.setattr(download, "MANIFEST", tmp_path / "manifest.json")
        download.MANIFEST.write_text(json.dumps({"datasets": {"pig-latin": files}}), encoding="utf-8")

    return write


def kept():
    return [p.read_bytes() for p in settings.downloads().rglob("*") if p.is_file() and p.suffix != ".lock"]


def test_mirrors_are_tried_in_turn(serve, pin):
    with serve(answer) as url:
        pin(f"{url}/missing", f"{url}/page", f"{url}/cut", f"{url}/good")
        download.fetch("pig-latin")
    assert kept() == [GOOD, GOOD]


@pytest.mark.parametrize(
    "fault, cause", [("page", "wrong SHA-256"), ("missing", "404"), ("cut", "broke off")]
)
def test_a_bad_download_is_never_kept(serve, pin, fault, cause):
    with (
        serve(answer) as url,
        pytest.raises(download.DataUnavailable, match=f"{cause}.*labkit data pig-latin"),
    ):
        pin(f"{url}/{fault}")
        download.fetch("pig-latin")
    assert kept() == []


def test_a_folder_mirror_comes_first_and_mends_a_damaged_copy(pin, tmp_path, monkeypatch):
    pin()
    (tmp_path / "my mirror/pig-latin").mkdir(parents=True)
    for file in download.manifest()["pig-latin"]:
        (tmp_path / "my mirror" / file.path).write_bytes(GOOD)
    monkeypatch.setenv("LABKIT_DATA_MIRROR", str(tmp_path / "my mirror"))
    (download.fetch("pig-latin") / "pig_latin_small.txt").write_bytes(b"damaged")
    download.fetch("pig-latin")
    assert kept() == [GOOD, GOOD]


@pytest.mark.parametrize("length", [None, 20])
def test_a_folder_mirror_may_hold_compressed_files(pin, tmp_path, monkeypatch, length):
    pin()
    (tmp_path / "mirror/pig-latin").mkdir(parents=True)
    for file in download.manifest()["pig-latin"]:
        (tmp_path / "mirror" / f"{file.path}.gz").write_bytes(gzip.compress(GOOD)[:length])
    monkeypatch.setenv("LABKIT_DATA_MIRROR", str(tmp_path / "mirror"))
    if length:
        with pytest.raises(download.DataUnavailable, match="wrong SHA-256"):
            download.fetch("pig-latin")
    else:
        download.fetch("pig-latin")
    assert kept() == ([] if length else [GOOD, GOOD])


def test_simultaneous_fetches_download_each_file_once(serve, pin):
    asked = []

    def slowly(handler):
        asked.append(handler.path)
        time.sleep(0.1)
        answer(handler)

    with serve(slowly) as url, ThreadPoolExecutor(3) as pool:
        pin(f"{url}/good")
        list(pool.map(download.fetch, ["pig-latin"] * 3))
    assert len(asked) == 2 and kept() == [GOOD, GOOD]


def test_a_silent_host_is_waited_for_once_and_starter_data_stands_in(pin, monkeypatch, capsys):
    monkeypatch.setenv("LABKIT_BUDGET", "lab")
    monkeypatch.setattr(download, "TIMEOUT", (0.1, 0.1))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        pin(*[f"http://127.0.0.1:{silent.getsockname()[1]}/{name}" for name in "abc"])
        corpus = labkit.start().load("pig-latin")
        assert corpus.starter.count("did not answer") == 1
        assert "STARTER DATA" in capsys.readouterr().out
        gc.collect()  # the session, which allows starter data
        monkeypatch.setenv("LABKIT_REAL_DATA", "1")
        with pytest.raises(download.DataUnavailable):
            data.load("pig-latin")


def test_every_corpus_has_a_card_and_starter_data():
    assert download.manifest().keys() == CORPORA.keys()
    for name in download.manifest():
        card = (settings.ROOT / "data" / f"{name}.md").read_text(encoding="utf-8")
        assert all(word in card for word in ("Credit", "Licence", "Known flaws"))
        corpus = data.load(name)
        assert corpus.starter and all(f"`{part}`" in card for part in corpus.parts)


@pytest.mark.parametrize(
    "status, after, refusals, waits, fetched",
    [
        (429, "2", 2, [2, 2], True),
        (503, "Wed, 21 Oct 2015 07:28:00 GMT", 1, [0], True),
        (429, "86400", 99, [60], False),
        (429, "0", 99, [0] * 5, False),
        (429, "soon", 99, [], False),
        (404, "2", 99, [], False),
    ],
)
def test_a_busy_host_gets_a_bounded_wait(serve, pin, monkeypatch, status, after, refusals, waits, fetched):
    left, waited = iter(range(refusals)), []

    def busy(handler):
        if next(left, None) is None:
            return answer(handler)
        handler.send_response(status)
        handler.send_header("Retry-After", after)
        handler.end_headers()

    monkeypatch.setattr(download.time, "sleep", waited.append)
    with serve(busy) as url, suppress(download.DataUnavailable):
        pin(f"{url}/good", f"{url}/good/again")
        download.fetch("pig-latin")
    assert waited == waits and kept() == [GOOD, GOOD] * fetched


def test_a_download_is_an_ordinary_file(serve, pin, tmp_path):
    (tmp_path / "ordinary").touch()
    with serve(answer) as url:
        pin(f"{url}/good")
        path = download.fetch("pig-latin") / "pig_latin_small.txt"
    assert path.stat().st_mode == (tmp_path / "ordinary").stat().st_mode
