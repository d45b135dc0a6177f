"""The conditions under which every test and every docstring example runs.

The fixtures import torch when they run, because the process that only starts the workers also loads this file.
"""

import os
from pathlib import Path
from uuid import uuid4
from weakref import WeakValueDictionary

import pytest

import labkit


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path_factory):
    import torch

    from labkit import context

    for name in [name for name in os.environ if name.startswith("LABKIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("LABKIT_BUDGET", "smoke")
    monkeypatch.setenv(
        "LABKIT_DATA_DIR", str(tmp_path_factory.getbasetemp() / f"downloads-{uuid4().hex[:8]}")
    )
    monkeypatch.setattr(context, "_opened", WeakValueDictionary())
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def docstring_examples(request, isolated, doctest_namespace, monkeypatch):
    """Run each example in a temporary folder, with the names that a notebook imports."""
    import torch

    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))
        doctest_namespace.update(torch=torch, nn=torch.nn, labkit=labkit, Path=Path)
        for package in ("data", "models", "training", "plots", "checks"):
            doctest_namespace[package] = getattr(labkit, package)
        if request.node.name.startswith("labkit.session"):
            doctest_namespace["lab"] = labkit.start()
