import pytest
from nbformat.v4 import new_code_cell, new_notebook

from labkit import settings
from labkit.data.corpora import catalogue, download
from labkit.support import hub
from labkit_teach import cli
from labkit_teach.cli import downloads
from labkit_teach.course import Course, notebooks

GPT = "distilbert/distilgpt2"


@pytest.fixture
def fetched(tmp_path, monkeypatch):
    """The names that are fetched for a course of three parts. The model "our/own" is out of reach."""
    names = []

    def fetch(name):
        print("fetching")
        names.append(name)
        if name == "our/own":
            raise settings.LabkitError("our/own is out of reach.")

    for part, source, models in (
        ("1a", "lab.load('ted')", [GPT]),
        ("1b", 'lab.load("ted"), lab.load("udpos")', ["our/own", GPT]),
        ("2a", "", []),
    ):
        notebook = new_notebook(cells=[new_code_cell(source)], metadata={"labkit": {"hub": models}})
        notebooks.write(notebook, tmp_path / f"notebooks/{part}_x.ipynb")
    monkeypatch.setattr(Course, "built_in", lambda: Course(tmp_path))
    monkeypatch.setattr(catalogue, "fetch", fetch)
    monkeypatch.setattr(notebooks, "fetch_model", fetch)
    return names


@pytest.mark.parametrize(
    "names, expected",
    [
        (["1a"], ["ted", GPT]),
        (["multi30k"], ["multi30k"]),
        (["1", "multi30k"], ["multi30k", "ted", "udpos", GPT, "our/own"]),
        (["2a"], []),
        ([], [*download.manifest(), GPT, "our/own"]),
    ],
)
def test_it_fetches_what_the_names_need_once_each(fetched, names, expected):
    assert cli.main(["data", *names]) == ("our/own" in expected)
    assert fetched == expected


def test_the_sizes_come_first_and_a_failure_does_not_stop_the_rest(fetched, capsys):
    assert cli.main(["data", "1b"]) == 1
    out, err = capsys.readouterr()
    before, _, after = out.partition("fetching")
    assert "356.00 MB" in before and "size unknown" in before and "In all" in before
    assert f"{GPT} is ready" in after and "3 of 4" in after and "our/own" in err


def test_every_pinned_model_has_a_size():
    assert downloads.MEGABYTES.keys() == hub.REVISIONS.keys()
