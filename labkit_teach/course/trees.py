"""Read and write a folder's files as one mapping, from each relative path to its content."""

from collections.abc import Mapping
from pathlib import Path

from labkit.settings import UsageError


def read(folder: Path) -> dict[str, bytes]:
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def add(contents: Mapping[str, bytes], folder: Path) -> None:
    """Write these files into a folder, or write nothing if any of them is there already."""
    for name in contents:
        if (folder / name).exists():
            raise UsageError(f"{folder / name} is there already, so nothing was written.")
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
