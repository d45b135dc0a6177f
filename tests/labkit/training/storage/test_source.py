import importlib
import sys
import types
import unicodedata

import pytest
from IPython.core.interactiveshell import InteractiveShell

from labkit.training.storage import source
from labkit.training.storage.state import State


@pytest.mark.parametrize("file", ["Python311/DLLs/unicodedata.pyd", "Cellar/python/lib/unicodedata.so"])
def test_the_standard_library_is_recognized_wherever_it_lies(file, tmp_path, monkeypatch):
    monkeypatch.setattr(unicodedata, "__file__", str(tmp_path / file), raising=False)
    assert source.is_library("unicodedata")


@pytest.mark.parametrize("name", ["code", "regex", "mine"])
def test_a_file_beside_the_notebook_is_the_students_whatever_its_name(name, tmp_path, monkeypatch):
    module = types.ModuleType(name)
    module.__file__ = str(tmp_path / f"{name}.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, name, module)
    assert source.is_students(name) and source.is_library("torch.nn")


def test_a_module_that_was_edited_counts_only_once_it_is_reloaded(tmp_path, monkeypatch, request):
    file = tmp_path / "my_layers.py"
    file.write_text("def scale(x): return 2 * x\n", encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("my_layers")
    request.addfinalizer(lambda: sys.modules.pop("my_layers"))
    file.write_text("def scale(x): return 30 * x\n", encoding="utf-8")
    with pytest.raises(source.Untrackable, match="out of date"):
        State(module)
    reloaded = State(importlib.reload(module)).key
    file.write_text("def scale(x): return 400 * x\n", encoding="utf-8")
    assert State(importlib.reload(module)).key != reloaded


def test_a_function_from_a_timed_cell_has_its_source(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    shell = InteractiveShell()
    monkeypatch.setattr(source, "get_ipython", lambda: shell)
    shell.run_cell("%%time\nSCALE = 2\ndef scale(x):\n    return SCALE * x", store_history=True)
    assert source.source_of(shell.user_ns["scale"]).globals == ["SCALE"]
