import importlib.util
import shutil

import pytest

from labkit import settings


@pytest.fixture
def launcher(tmp_path, monkeypatch):
    """lab.py in a checkout of its own, with venv and pip replaced by recorders."""
    for name in ("lab.py", "pyproject.toml"):
        shutil.copy(settings.ROOT / name, tmp_path)
    spec = importlib.util.spec_from_file_location("launcher", tmp_path / "lab.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.calls = []

    def create(folder, **_):
        shutil.rmtree(folder, ignore_errors=True)
        module.PYTHON.parent.mkdir(parents=True)
        module.PYTHON.touch()

    monkeypatch.setattr(module.venv, "create", create)
    module.pip = lambda *arguments, **_: module.calls.append(arguments) or True
    return module


def test_an_outdated_environment_is_updated_in_place(launcher):
    launcher.install()
    assert launcher.is_ready()
    (launcher.VENV / "mine").touch()
    (launcher.ROOT / "pyproject.toml").write_text(launcher.project() + "\n", encoding="utf-8")
    assert not launcher.is_ready()
    launcher.install()
    assert launcher.is_ready() and (launcher.VENV / "mine").exists()


def test_an_interrupted_installation_starts_again(launcher):
    working, launcher.pip = launcher.pip, lambda *arguments, **_: "--editable" not in arguments
    with pytest.raises(SystemExit, match="run this again"):
        launcher.install()
    assert not launcher.is_ready()
    (launcher.VENV / "half a package").touch()
    launcher.pip = working
    launcher.install()
    assert launcher.is_ready() and not (launcher.VENV / "half a package").exists()


@pytest.mark.parametrize("status", [200, 403])
def test_the_cpu_index_is_used_only_if_it_answers(launcher, serve, monkeypatch, status):
    monkeypatch.setattr(launcher.sys, "platform", "linux")
    launcher.pip = lambda *arguments, **_: launcher.calls.append(arguments) or "--no-index" not in arguments
    with serve(lambda handler: (handler.send_response(status), handler.end_headers())) as launcher.CPU_WHEELS:
        launcher.prefer_cpu_torch()
    assert any("--index-url" in call for call in launcher.calls) == (status == 200)
