"""Keep a read-only copy of the lesson beside the hand-outs, since JupyterLab opens nothing outside their folder."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from labkit import settings
from labkit.support import files

FOLDER = "lesson"
PACKAGES = ("models", "training", "data")


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def copy_lesson(folder: Path) -> Iterator[str]:
    """Bring the copy up to date. Yields a line for each file that is left alone because somebody edited it."""
    record = folder / FOLDER / ".copied"
    ours = set(record.read_text(encoding="utf-8").split()) if record.exists() else set()
    for package in PACKAGES:
        for original in sorted((settings.PACKAGE / package).glob("[!_]*.py")):
            name = f"{FOLDER}/{package}/{original.name}"
            copy = folder / name
            ours.add(_digest(original))
            if copy.exists():
                if _digest(copy) == _digest(original):
                    continue
                if _digest(copy) not in ours:
                    yield f"{name}: yours is kept, but labkit does not run it; delete it to get labkit's again"
                    continue
                copy.chmod(0o644)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(original.read_bytes())
            copy.chmod(0o444)
    files.write_text(record, "\n".join(sorted(ours)))


def supply(folder: Path) -> None:
    """Copy the lesson code for a hand-out that links to it but was downloaded on its own."""
    link = f"]({FOLDER}/".encode()
    with suppress(OSError):  # a folder that cannot be written to gets no copy
        notebooks = (path.read_bytes() for path in folder.glob("*.ipynb"))
        if not (folder / FOLDER).exists() and any(link in notebook for notebook in notebooks):
            list(copy_lesson(folder))
