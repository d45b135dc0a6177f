"""Replacing a file all at once."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

DAY = 24 * 3600


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which then takes the place of `path`. A kill at any moment leaves the old file or the new.

    The draft has a hidden folder to itself, which also catches a library's temporary files. If a kill leaves that
    behind, the next write beside it removes it. The file gets the umask's mode, whatever its writer gave it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(path.parent)
    folder = path.with_name(f".labkit-{uuid.uuid4().hex[:8]}.draft")
    folder.mkdir()
    try:
        with FileLock(folder / ".lock"):
            draft = folder / path.name
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            with suppress(PermissionError):  # some drives have no modes
                draft.chmod(folder.stat().st_mode & 0o666)
            try:
                draft.replace(path)
            except PermissionError as error:
                advice = "If it is open in Excel or another program, close it and try again"
                raise PermissionError(error.errno, f"it cannot be replaced. {advice}", str(path)) from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned(parent: Path) -> None:
    """A writer holds its lock from before it writes until it ends or dies."""
    for folder in parent.glob(".labkit-*.draft"):
        with suppress(OSError):  # it is locked, gone, or another user's
            begun = any(file.name != ".lock" for file in folder.iterdir())
            if begun or time.time() - folder.stat().st_mtime > DAY:
                with FileLock(folder / ".lock", blocking=False):
                    pass
                shutil.rmtree(folder)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")
