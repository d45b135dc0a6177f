"""`labkit mark` admits only its own page, and a score outlives it."""

import json
import re
import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from labkit_teach.course import Course
from labkit_teach.grading import batch
from labkit_teach.grading.manual_grading.anonymity import without_name
from labkit_teach.grading.manual_grading.server import Server
from labkit_teach.grading.rows import Row
from tests.labkit_teach.grading.classroom import COURSE, text
from tests.labkit_teach.grading.manual_grading.folder import Folder, answered, essay
from tests.sandbox import labkit_grade


def request(address, body=None, **headers):
    url = urlsplit(address)
    connection = HTTPConnection(url.netloc, timeout=30)
    connection.request("POST" if body else "GET", f"/?{url.query}", body and json.dumps(body), headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def test_the_token_the_host_and_the_origin_are_all_needed(tmp_path):
    server = Server(tmp_path, "Kim", Folder(tmp_path, ann=essay("ants")).report)
    with server.running():
        assert server.server_address[0] == "127.0.0.1"
        for body in (None, {"act": "show"}):
            assert request(server.address, body)[0] == 200
            assert request(server.address[:-1], body)[0] == 403
            assert request(server.address.partition("?")[0], body)[0] == 403
            assert request(server.address, body, Host="other.invalid")[0] == 403
            assert request(server.address, body, Origin="http://127.0.0.1:1")[0] == 403
        assert request(server.address, {"act": "give", "paper": "gone", "points": "1"})[0] == 400


def test_no_name_is_in_what_the_page_is_sent(tmp_path):
    work = answered("Zelda Quill thinks not.").insert("import torch", text("Name: z. quill\n\nNumber 40417"))
    folder = Folder(tmp_path, quillzelda=work)
    folder.ids = {"quillzelda": "40417"}
    server = Server(tmp_path, "Kim", folder.report)
    with server.running():
        sent = request(server.address)[1] + request(server.address, {"act": "show"})[1]
    assert "thinks not" in sent and not re.search("(?i)zelda|quill|40417", sent)


@pytest.mark.slow
def test_a_score_survives_a_kill(tmp_path, monkeypatch):
    monkeypatch.setattr(batch, "_run", lambda *_, **__: None)
    monkeypatch.setattr(Course, "built_in", lambda: COURSE)
    out = tmp_path / "out"
    labkit_grade(essay("ants").save(tmp_path / "in/ann/a.ipynb").parents[1], "--out", out)
    command = [sys.executable, "-m", "labkit", "mark", str(out), "--as", "Kim", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
        try:
            address = process.stdout.readline().split()[-1]
            paper = json.loads(request(address, {"act": "show"})[1])["paper"]
            assert request(address, {"act": "give", "paper": paper, "points": "0.5"})[0] == 200
        finally:
            process.kill()
    assert [row.written_points for row in batch.report(COURSE, out)] == [0.5]


@pytest.mark.parametrize("student", ["Adam Max", "maxadam"])
def test_hiding_a_name_leaves_technical_words_and_numbers(student):
    row = Row(student, "a.ipynb", person="512")
    answer = "Adam converges faster. Max pooling keeps 512 values.\nNumber: 768\nStudent: a smaller model"
    assert without_name(answer, row) == answer
    assert without_name("Name: Adam\nBy Adam Max.", row) == "Name: [name]\nBy [name] [name]."
    assert without_name("Number: 512", row) == "Number: 512"
