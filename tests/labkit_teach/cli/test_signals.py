"""Ctrl+C, and a reader that goes away, met by real commands."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from labkit_teach.course import notebooks

pytestmark = pytest.mark.skipif(os.name != "posix", reason="process groups and EPIPE are POSIX's")
LABKIT = [sys.executable, "-m", "labkit"]
ENDLESS = "import pathlib, time\npathlib.Path({!r}).touch()\ntime.sleep(600)"


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("command", "moment"),
    [("run --out out", "cell"), ("run --out out", "start"), ("store", "cell"), ("test 9a", "cell")],
)
@pytest.mark.slow
def test_ctrl_c_ends_a_command_and_its_kernel_with_one_line(tmp_path, command, moment):
    (tmp_path / "course.toml").write_text('title = "Toy"', encoding="utf-8")
    begun, paths = tmp_path / "begun", [tmp_path / f"notebooks/9{part}_toy.ipynb" for part in "ab"]
    for path in paths:
        cells = [new_markdown_cell("# Toy"), new_code_cell(ENDLESS.format(str(begun)))]
        notebooks.write(new_notebook(cells=cells), path)
    before = [path.read_bytes() for path in paths]
    process = psutil.Popen(
        [*LABKIT, *command.split(), "--course", "."],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )
    with process:
        try:
            until(begun.exists if moment == "cell" else process.children)
            family = process.children(recursive=True)
            os.killpg(process.pid, signal.SIGINT)
            said = process.communicate(timeout=120)[0]
        finally:
            if process.poll() is None:
                process.kill()
    assert process.returncode == 1 and said.endswith("labkit: interrupted.\n"), said
    assert "Traceback" not in said and "9b" not in said, said
    assert [path.read_bytes() for path in paths] == before
    until(lambda: all(map(has_ended, family)))


@pytest.mark.parametrize("command", ["--help", "new course 3a"])
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.slow
def test_a_reader_that_has_gone_is_not_complained_of(tmp_path, command, unbuffered):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        done = subprocess.run(
            [*LABKIT, *command.split()],
            cwd=tmp_path,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            stdout=pipe,
            stderr=subprocess.PIPE,
        )
    assert done.stderr == b""
