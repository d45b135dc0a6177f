import gc
import os
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import settings

import labkit.settings
from labkit_teach.course import Course
from tests.skips import pytest_make_collect_report, pytest_runtest_makereport  # noqa: F401
from tests.startup import sitecustomize

collect_ignore_glob = ["released/*/*"]  # a release's sample notebooks are data, which nbval must not run

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_configure():
    search_path = [os.path.dirname(sitecustomize.__file__), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    # Reading the built-in course takes seconds, so the tests share it. Copy a part before you edit it.
    open_once = cache(Course.open)
    Course.built_in = staticmethod(lambda: open_once(labkit.settings.ROOT))


def pytest_collection_finish():
    gc.freeze()  # what has been imported stays until the end, so the collector need not search it


@pytest.fixture(autouse=True)
def no_edited_modules(monkeypatch):
    """Looking for a student's edited modules takes longer than most checks. A test of that overrides this fixture."""
    monkeypatch.setattr("labkit.support.edited_modules.warnings", list)


@pytest.fixture
def serve():
    """serve(respond) is a loopback server for a `with` block, which gets its base URL."""

    @contextmanager
    def start(respond):
        methods = {"do_GET": respond, "do_HEAD": respond, "log_message": lambda *_: None}
        handler = type("Handler", (BaseHTTPRequestHandler,), methods)
        with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}"
            finally:
                server.shutdown()

    return start


@pytest.fixture(scope="session")
def pairs():
    from labkit_exercises.shared.corpora import grammar

    return [(sentence.text("de"), sentence.text("en")) for sentence in grammar.sentences(700)]


@pytest.fixture(scope="session")
def translator(pairs):
    """A small GRU, trained on all but the first 60 of `pairs`."""
    import torch

    from labkit import data, models, training

    torch.manual_seed(0)
    source, target = (data.Words(side) for side in zip(*pairs, strict=True))
    model = models.GRUTranslator(
        source, target, width=32, enc_hid_dim=32, dec_hid_dim=48, kq_dim=24, dropout=0
    )
    made = training.Translator(model, source, target)
    recipe = training.Recipe(epochs=8, muon_rate=0.03, rate=0.02)
    training.train(model, made.batches(pairs[60:], 32), made.batches(pairs[:30]), recipe, seed=0)
    return made


@pytest.fixture
def run_here(tmp_path, monkeypatch):
    """run_here(notebook) runs its code in this process, which saves starting a kernel, and gives its variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LABKIT_FRESH", "1")
    monkeypatch.setattr("matplotlib.figure.Figure.draw", lambda figure, renderer: None)  # nobody sees it here

    def run(notebook):
        variables = {"__name__": "__main__"}
        for cell in notebook.cells:
            if cell.cell_type == "code":
                exec(cell.source, variables)
        return variables

    return run
