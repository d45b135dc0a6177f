"""What is declared, what is tested, and what a hosted kernel needs."""

import ast
import os
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from labkit import LabkitError, hosted, settings
from labkit.support import optional_imports
from labkit_teach.cli import commands

PROJECT = tomllib.loads((settings.ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
# These run notebooks, and no notebook runs them.
OUTSIDE_NOTEBOOKS = ("bench", "cli", "course", "grading", "markup.py")


def parse(lines):
    return {canonicalize_name(each.name): each for each in map(Requirement, lines)}


PLAIN = parse(PROJECT["dependencies"])
EVERYTHING = PLAIN | parse(line for lines in EXTRAS.values() for line in lines)


@pytest.fixture(scope="module")
def imported():
    """(file, the names of the packages that may supply one of its imports)."""
    suppliers, found = metadata.packages_distributions(), []
    for path in [*settings.PACKAGE.rglob("*.py"), *(settings.ROOT / "tests").rglob("*.py")]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            modules += [node.module] if isinstance(node, ast.ImportFrom) and not node.level else []
            for top in {name.split(".")[0] for name in modules} - {
                *sys.stdlib_module_names,
                "labkit",
                "labkit_exercises",
                "labkit_teach",
                "tests",
                "joeynmt",  # a peer, imported only by a script that runs in its own environment
            }:
                names = set(map(canonicalize_name, suppliers.get(top, [top])))
                found.append((path.relative_to(settings.ROOT), names))
    assert len(found) > 100
    return found


@pytest.mark.slow
def test_every_imported_package_is_declared(imported):
    assert not [(path, names) for path, names in imported if not names & EVERYTHING.keys()]


def test_a_hosted_kernel_gets_every_plain_dependency_that_a_notebook_can_reach(imported):
    reached = [
        (path, names & PLAIN.keys())
        for path, names in imported
        if path.parts[0] == "labkit" and path.parts[1] not in OUTSIDE_NOTEBOOKS
    ]
    assert not [(path, names) for path, names in reached if names - set(hosted.NEEDED)]
    assert set(hosted.NEEDED) <= PLAIN.keys() - {"jupyterlab", "pytest", "ipywidgets"}


def test_all_is_every_extra():
    assert parse(EXTRAS["all"])["labkit"].extras == EXTRAS.keys() - {"all"}


def test_the_constraints_hold_a_public_version_within_each_range():
    lines = (settings.ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines()
    pins = parse(line for line in lines if not line.startswith("#"))
    assert not [line for line in lines if "+" in line or "://" in line or "@" in line]
    for name in EVERYTHING.keys() - {"labkit"}:
        (pin,) = pins[name].specifier
        assert pin.version in EVERYTHING[name].specifier, name
    assert not pins["torch"].marker.evaluate({"sys_platform": "darwin"})


def test_a_missing_extra_is_named():
    with pytest.raises(LabkitError, match=r"Flying needs the wings extra.*labkit\[wings\]"):
        optional_imports.extra_module("no_such_module", "wings", "Flying")


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=settings.ROOT, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def test_the_hosted_entry_needs_only_the_standard_library():
    assert (
        python("-S", "-c", "from labkit import hosted; print(hosted.install.__name__)").strip() == "install"
    )


@pytest.mark.slow
def test_a_notebook_imports_nothing_of_jupyterlab_pytest_or_the_grader():
    code = "import sys, labkit; from labkit import checks, data, models, plots, training; labkit.start()"
    loaded = set(python("-c", f"{code}; labkit.save; print(*sys.modules)").split())
    unwanted = {"jupyterlab", "pytest", "nbval", "nbformat", "nbclient", "nbconvert", "labkit_teach.grading"}
    assert "torch" in loaded and not loaded & unwanted


@pytest.mark.slow
def test_the_first_check_waits_for_nothing_that_draws_downloads_or_compiles():
    code = "import sys, labkit; from labkit import data, models, plots, training; labkit.start()"
    loaded = set(python("-c", f"{code}; labkit.check('pig-latin-rule', str); print(*sys.modules)").split())
    assert not loaded & {"matplotlib", "jinja2", "requests", "ipywidgets", "torch._dynamo"}


def test_a_package_is_missing_only_within_the_block():
    with commands.without("this"), commands.without("os"), pytest.raises(ImportError):
        __import__("this")
    assert "this" not in sys.modules and sys.modules["os"] is os


@pytest.mark.slow
def test_a_hosted_kernel_gains_what_it_lacks_and_keeps_what_it_has(tmp_path, monkeypatch):
    for version, needs in (("1.0", "six"), ("2.0", "six==0.1")):  # the newer would replace the host's six
        with zipfile.ZipFile(tmp_path / f"sample-{version}-py3-none-any.whl", "w") as wheel:
            facts = f"Metadata-Version: 2.1\nName: sample\nVersion: {version}\nRequires-Dist: {needs}\n"
            wheel.writestr(f"sample-{version}.dist-info/METADATA", facts)
            wheel.writestr(f"sample-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    with zipfile.ZipFile(tmp_path / "six-0.1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("six-0.1.dist-info/METADATA", "Metadata-Version: 2.1\nName: six\nVersion: 0.1\n")
        wheel.writestr("six-0.1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    report = tmp_path / "report.json"
    options = {"CONFIG_FILE": os.devnull, "NO_INDEX": 1, "DRY_RUN": 1, "REPORT": report}
    for name, value in (options | {"FIND_LINKS": tmp_path.as_uri()}).items():
        monkeypatch.setenv(f"PIP_{name}", str(value))
    assert hosted.install() == [] and not report.exists()
    monkeypatch.setattr(hosted, "NEEDED", ("torch", "six", "sample"))
    assert hosted.install() == ["sample"]
    planned = report.read_text(encoding="utf-8")
    assert "sample-1.0" in planned and "six-0.1" not in planned
