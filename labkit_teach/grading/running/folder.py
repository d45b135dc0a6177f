"""Arrange a submission's files in a scratch folder as they were in the student's own folder."""

import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from labkit_teach.grading.cells import EARLIER_CALL
from labkit_teach.grading.running import machine

# These are inside the scratch folder. A submission's files may reach one level above its notebook.
WORK = Path("hand-in", "work")
EARLIER = Path("earlier")
CHECKS = Path("checks")


def _write(path: Path, content: bytes) -> None:
    """Write a file, unless this file system refuses its name or the name is also a folder's."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except (OSError, ValueError) as error:
        if machine.fault_in(str(error)):
            raise


def _in_packages(files: Mapping[str, bytes], code: str) -> dict[str, bytes]:
    """Put modules back in their packages. An upload form drops folders, so `src.cell` may arrive as `cell.py`."""
    imported = re.findall(r"(?m)^\s*(?:from|import) +(\w+\.[\w.]+)", code)
    for package, names in re.findall(r"(?m)^\s*from +(\w[\w.]*) +import +([\w, ]+)", code):
        imported += (f"{package}.{name}" for name in re.findall(r"\w+", names))
    paths = (PurePosixPath(name.replace(".", "/") + ".py") for name in imported)
    return {str(p): files[p.name] for p in paths if p.name in files and f"{p.parts[0]}.py" not in files}


def lay_out(scratch: Path, files: Mapping[str, bytes], code: str) -> list[str]:
    """Write the files that go with a notebook, and return their paths relative to the notebook's folder."""
    for folder in (WORK, EARLIER, CHECKS):
        (scratch / folder).mkdir(parents=True)
    written = []
    for name, content in {**_in_packages(files, code), **files}.items():
        path = Path(os.path.normpath(scratch / WORK / name))
        if not path.is_relative_to(scratch / WORK.parent):
            path = scratch / WORK / path.name
        _write(path, content)
        written.append(Path(os.path.relpath(path, scratch / WORK)).as_posix())
    notebooks = [content for name, content in sorted(files.items()) if name.lower().endswith(".ipynb")]
    # `lab.earlier` finds a notebook by the start of its name, and skips one that lacks the exercise.
    for part, exercise in set(EARLIER_CALL.findall(code)):
        for number, content in enumerate(notebooks):
            if exercise.encode() in content:
                _write(scratch / EARLIER / f"{part}_{number}.ipynb", content)
    return written
