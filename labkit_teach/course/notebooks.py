"""Read, write and execute notebooks."""

import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from labkit import settings
from labkit.support import files, outputs
from labkit_teach.course import hub_models, runner

CELL_SECONDS = {"smoke": 300, "lab": 1200, "full": None}


def read(path: Path) -> NotebookNode:
    try:
        return nbformat.reads(path.read_text(encoding="utf-8-sig"), as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError):
        raise settings.LabkitError(f"{path} is not a readable notebook.") from None


def write(notebook: NotebookNode, path: Path) -> None:
    files.write_text(path, nbformat.writes(notebook) + "\n")


def code_cells(notebook: NotebookNode) -> dict[int, NotebookNode]:
    """Return the code cells by their numbers. Every command counts from 1, and counts text cells too."""
    return {number: cell for number, cell in enumerate(notebook.cells, 1) if cell.cell_type == "code"}


def code_of(notebook: NotebookNode) -> str:
    return "\n".join(cell.source for cell in code_cells(notebook).values())


def declared(output: Mapping[str, Any]) -> dict[str, Any]:
    """Return what an output says about itself, such as its `kind`. This is empty unless labkit made it."""
    return output.get("data", {}).get(outputs.MIME, {})


def corpora_of(notebook: NotebookNode) -> list[str]:
    """List the corpora that a notebook loads by name."""
    return re.findall(r"""lab\.load\(\s*["']([\w-]+)["']\s*\)""", code_of(notebook))


def fetch_data(notebooks: Iterable[NotebookNode], budget: str = "lab") -> None:
    """Download the corpora and pretrained models that these notebooks load, or stop and say which is missing."""
    from labkit.data.corpora import catalogue

    for notebook in notebooks:
        for name in corpora_of(notebook):
            catalogue.fetch(name)
        for name in hub_models.needed(notebook, budget):
            fetch_model(name)


@cache
def fetch_model(name: str) -> None:
    """Download a pretrained model and its tokenizer unless they are cached, and check that they load."""
    from labkit.models import Pretrained

    try:
        Pretrained.from_hub(name)
    except OSError:
        raise settings.LabkitError(f"{name} is needed, but the Hugging Face hub is out of reach.") from None


def kernel_environment(budget: str, real_data: bool = False, seed: int | None = None) -> dict[str, str]:
    """Return this process's environment, adjusted for a kernel that starts in another folder."""
    environment = os.environ | {
        "LABKIT_BUDGET": budget,
        "LABKIT_DATA_DIR": str(settings.downloads().resolve()),
    }
    environment.pop("PYTHONWARNDEFAULTENCODING", None)  # other packages' warnings would become outputs
    mirror = environment.get("LABKIT_DATA_MIRROR")
    if mirror and "://" not in mirror:
        environment["LABKIT_DATA_MIRROR"] = str(Path(mirror).expanduser().resolve())
    if real_data:
        environment["LABKIT_FRESH"] = "1"
    if real_data and budget != "smoke":
        environment["LABKIT_REAL_DATA"] = "1"
    if seed is not None:
        environment["LABKIT_SEED"] = str(seed)
    return environment


def execute(notebook: NotebookNode, environment: Mapping[str, str], folder: Path | None = None) -> str | None:
    """Run `notebook` in place with this interpreter, whatever kernel it names. Returns why it failed, if it did.

    It runs in `folder`, or in a scratch folder.
    """
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager
    from nbclient import NotebookClient
    from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError

    for cell in code_cells(notebook).values():
        cell.outputs, cell.execution_count = [], None
    manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    seconds = CELL_SECONDS[environment["LABKIT_BUDGET"]]
    client = NotebookClient(notebook, manager, timeout=seconds, record_timing=False, coalesce_streams=True)
    client.extra_arguments = ["--log-level=ERROR"]
    with tempfile.TemporaryDirectory() as scratch:
        try:
            runner.run(client, cwd=str(folder or scratch), env=dict(environment))
        except CellExecutionError as error:
            return f"{error.ename}: {error.evalue}"
        except CellTimeoutError:
            return f"a cell ran for more than {seconds} seconds"
        except DeadKernelError:
            return "the kernel died"
    return None
