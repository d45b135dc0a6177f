import importlib.util
import os
import shutil
import sys
from types import SimpleNamespace

import pytest

from labkit import settings


def load(folder):
    for name in ("lab.py", "pyproject.toml", "constraints.txt"):
        shutil.copy(settings.ROOT / name, folder)
    spec = importlib.util.spec_from_file_location("launcher", folder / "lab.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def launcher(tmp_path, monkeypatch):
    """lab.py in a checkout of its own, with stand-ins for venv and pip. `world` decides how they fare."""
    module = load(tmp_path)
    package = module.package = module.VENV / "package"
    world = module.world = SimpleNamespace(calls=[], online=True, torches=None, works=lambda arguments: True)

    def create(folder, **_):
        shutil.rmtree(folder, ignore_errors=True)
        module.PYTHON.parent.mkdir(parents=True)
        module.PYTHON.touch()

    def pip_install(*arguments, **_):
        if "--no-index" in arguments:
            return world.torches is None
        world.calls.append(arguments)
        if "--editable" not in arguments:
            return True
        package.unlink(missing_ok=True)
        if works := world.works(arguments):
            package.write_text(str(len(world.calls)), encoding="utf-8")
        return works

    def ask(*arguments, **_):
        return "" if (package if "import" in arguments[-1] else module.PYTHON).exists() else None

    monkeypatch.setattr(module.venv, "create", create)
    module.pip_install, module.ask = pip_install, ask
    module.offered = lambda name, *_, **__: world.online * (world.torches if name == "torch" else ["1.0"])
    module.real_answers, module.answers = module.answers, lambda url: False
    module.longest_path = lambda: None
    return module


def edit(launcher, name, old, new):
    text = (launcher.ROOT / name).read_text(encoding="utf-8")
    assert old in text
    (launcher.ROOT / name).write_text(text.replace(old, new, 1), encoding="utf-8")


@pytest.fixture
def outdated(launcher):
    launcher.install()
    (launcher.VENV / "mine").touch()
    edit(launcher, "pyproject.toml", "\ndependencies = [", '\ndependencies = ["seven",')
    assert not launcher.is_ready()
    return launcher


def as_it_was(launcher):
    copies = [path.name for path in launcher.ROOT.glob(".v*")]
    return copies == [".venv"] and launcher.package.read_bytes() == b"1" and not launcher.is_ready()


def test_only_a_change_to_the_packages_calls_for_an_installation(launcher):
    launcher.install()
    edit(launcher, "pyproject.toml", "line-length = 110", "line-length = 99  # narrower")
    edit(launcher, "constraints.txt", "# The", "# These are the")
    assert launcher.is_ready()
    edit(launcher, "constraints.txt", "six==", "six==1")
    assert not launcher.is_ready()


@pytest.mark.parametrize("marker", ["labkit-ready", "labkit-unfinished"])
def test_a_working_environment_of_an_earlier_launcher_is_updated_in_place(outdated, marker):
    outdated.READY.rename(outdated.VENV / marker)
    outdated.install()
    assert outdated.is_ready() and (outdated.VENV / "mine").exists()


def test_offline_the_old_environment_carries_on_and_is_updated_later(outdated, capsys):
    outdated.world.online = False
    for _ in range(2):
        outdated.install()
        assert as_it_was(outdated) and len(outdated.world.calls) == 1
        assert "Carrying on" in capsys.readouterr().err
    outdated.world.online = True
    outdated.install()
    assert outdated.is_ready()


def test_a_failed_update_is_undone(outdated):
    outdated.world.works = lambda arguments: False
    outdated.install()
    assert as_it_was(outdated)


@pytest.mark.parametrize("killed", [False, True])
def test_an_interrupted_update_is_undone(outdated, killed):
    def interrupt(arguments):
        if killed:
            outdated.roll_back = lambda: None
        raise KeyboardInterrupt

    roll_back, outdated.world.works = outdated.roll_back, interrupt
    with pytest.raises(KeyboardInterrupt):
        outdated.install()
    if killed:
        assert not outdated.package.exists()
        outdated.roll_back, outdated.world.online = roll_back, False
        outdated.install()
    assert as_it_was(outdated)


def test_a_first_installation_that_failed_starts_again(launcher):
    launcher.world.works = lambda arguments: False
    with pytest.raises(launcher.Failure, match="run this again"):
        launcher.install()
    (launcher.VENV / "half a package").touch()
    launcher.world.works = lambda arguments: True
    launcher.install()
    assert launcher.is_ready() and not (launcher.VENV / "half a package").exists()


def test_where_the_tested_versions_do_not_fit_others_are_taken_but_torch_is_held(launcher):
    launcher.world.works = lambda arguments: "--constraint" not in arguments
    launcher.install()
    assert launcher.is_ready() and any(each.startswith("torch==") for each in launcher.world.calls[-1])


@pytest.mark.parametrize(
    "torches, taken", [(["9.0.0", "2.11.0", "2.9.1"], "2.11.0"), (["9.1.0", "9.0.0", "2.2.2"], "9.0.0")]
)
def test_without_the_tested_torch_the_nearest_is_taken(launcher, torches, taken, capsys):
    launcher.world.torches = torches
    launcher.install()
    assert all(f"torch=={taken}" in call for call in launcher.world.calls) and launcher.is_ready()
    assert f"nearest, {taken}" in capsys.readouterr().err


@pytest.mark.parametrize("online, cause", [(True, "no torch .* for Python 3.*conda"), (False, "connection")])
def test_without_any_torch_the_true_cause_is_given(launcher, online, cause):
    launcher.world.torches, launcher.world.online = ["2.2.2"], online
    with pytest.raises(launcher.Failure, match=cause):
        launcher.install()


def test_a_path_too_long_for_windows_is_named_before_anything_is_made(launcher):
    launcher.longest_path = lambda: len(str(launcher.ROOT)) + 259 - 68
    with pytest.raises(launcher.Failure, match="too long"):
        launcher.install()
    assert not launcher.VENV.exists()
    launcher.longest_path = lambda: len(str(launcher.ROOT)) + 259 - 67
    launcher.install()
    assert launcher.is_ready()


@pytest.mark.parametrize("status", [200, 403])
def test_the_cpu_index_is_used_only_if_it_answers(launcher, serve, monkeypatch, status):
    monkeypatch.setattr(launcher.sys, "platform", "linux")
    launcher.world.torches, launcher.answers = ["2.13.0"], launcher.real_answers
    with serve(lambda handler: (handler.send_response(status), handler.end_headers())) as launcher.CPU_WHEELS:
        launcher.install_torch()
    assert any("--index-url" in call for call in launcher.world.calls) == (status == 200)


def test_pip_offers_only_the_wheels_that_fit_this_machine(tmp_path, monkeypatch):
    launcher = load(tmp_path)
    launcher.PYTHON = sys.executable
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    for name in ("1.0-py3-none-any", "1.10.2+cpu-py3-none-any", "2.0-cp27-cp27m-win32"):
        (tmp_path / f"sample-{name}.whl").touch()
    assert launcher.offered("sample", "--no-index", "--find-links", str(tmp_path)) == ["1.10.2", "1.0"]


def test_an_update_copies_no_file_to_a_longer_path(outdated):
    copies, copy = [], outdated.link_or_copy
    outdated.link_or_copy = lambda source, target: (copies.append((source, target)), copy(source, target))
    outdated.install()
    assert copies and all(len(target) <= len(source) for source, target in copies)


@pytest.mark.parametrize("system, cure", [("win32", "vc_redist"), ("linux", "Delete .venv")])
def test_a_torch_that_does_not_start_is_explained_and_not_downloaded_again(launcher, system, cure):
    def broken(*arguments, **_):
        if "torch" in arguments[-1]:
            return "[WinError 126]" if "except" in arguments[-1] else None
        return working(*arguments)

    launcher.sys = SimpleNamespace(platform=system, stderr=sys.stderr)
    working, launcher.ask = launcher.ask, broken
    with pytest.raises(launcher.Failure, match=f"WinError 126.*{cure}"):
        launcher.install()
    assert not launcher.is_ready()
    (launcher.VENV / "kept").touch()
    launcher.ask = working
    launcher.install()
    assert launcher.is_ready() and (launcher.VENV / "kept").exists()


@pytest.mark.parametrize(
    "system, build, index",
    [("win32", "cuda ", "cu130"), ("linux", "cuda", None), ("linux", "cu126", "cu126")],
)
def test_a_cuda_build_replaces_the_cpu_build_and_survives_updates(
    launcher, monkeypatch, system, build, index
):
    def torch_is_installed_with():
        launcher.world.calls.clear()
        assert not launcher.is_ready()
        launcher.install()
        assert launcher.is_ready()
        return launcher.world.calls[0][1:-1]

    launcher.sys = SimpleNamespace(platform=system, stderr=sys.stderr)
    launcher.world.torches, launcher.answers = ["2.13.0"], lambda url: True
    launcher.install()
    options = ("--index-url", f"{launcher.TORCH_WHEELS}/{index}") if index else ()
    monkeypatch.setenv("LABKIT_TORCH", build)
    assert torch_is_installed_with() == ("--force-reinstall", *options)
    monkeypatch.delenv("LABKIT_TORCH")
    edit(launcher, "constraints.txt", "six==", "six==1")
    assert torch_is_installed_with() == options


def test_an_unknown_or_missing_build_gets_a_sentence(launcher, monkeypatch):
    launcher.world.torches = []
    for build, words in (("gpu", "must be cpu, cuda"), ("cu1", "whl/cu1 is out of reach")):
        monkeypatch.setenv("LABKIT_TORCH", build)
        with pytest.raises(launcher.Failure, match=words):
            launcher.install()


def test_windows_on_arm_is_sent_to_the_x64_python(launcher):
    launcher.world.torches, launcher.sysconfig = [], SimpleNamespace(get_platform=lambda: "win-arm64")
    with pytest.raises(launcher.Failure, match="x64 Python"):
        launcher.install()


@pytest.mark.slow
def test_the_output_of_pip_is_shown_only_if_it_fails_and_that_of_torch_is_quoted(
    tmp_path, monkeypatch, capfd
):
    launcher = load(tmp_path)
    launcher.PYTHON = sys.executable
    monkeypatch.chdir(tmp_path)  # where Python finds these two modules first
    pip = "import sys; print('Collecting'); sys.exit('ERROR' if 'absent' in sys.argv else 0)"
    (tmp_path / "pip.py").write_text(pip, encoding="utf-8")
    (tmp_path / "torch.py").write_text("raise OSError('no c10.dll')", encoding="utf-8")
    assert launcher.pip_install("present") and not launcher.pip_install("absent", quiet=True)
    assert capfd.readouterr() == ("", "")
    assert not launcher.pip_install("absent")
    assert set(capfd.readouterr().err.split()) == {"Collecting", "ERROR"}
    with pytest.raises(launcher.Failure, match="no c10.dll"):
        launcher.check_torch()
