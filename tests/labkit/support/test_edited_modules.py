import importlib
import sys

import pytest

import labkit

SOURCE = """import torch

def size(H, D, K):
    return 5 * H * K, 4 * H * (D + H) * K

class Part:
    @torch.no_grad()
    def forward(self):
        return 1
"""


@pytest.fixture
def no_edited_modules():
    """Keep the real search, which the other tests turn off."""


@pytest.mark.parametrize("old, new", [("5 * H", "6 * H"), ("return 1", "return 2"), ("K):", "K)")])
def test_a_check_says_when_a_module_has_changed_since_its_import(tmp_path, monkeypatch, old, new):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    path = tmp_path / "my_answers.py"
    path.write_text(SOURCE, encoding="utf-8")
    size = importlib.import_module("my_answers").size
    try:
        path.write_text(SOURCE + "# a remark\n", encoding="utf-8")
        assert not labkit.check("encoder-size", size).warnings
        path.write_text(SOURCE.replace(old, new), encoding="utf-8")
        report = labkit.check("encoder-size", size)
        assert report.passed and report.warnings == ("edited_module",) and "my_answers.py" in str(report)
    finally:
        del sys.modules["my_answers"]
