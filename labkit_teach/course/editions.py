"""Keep notebooks as they were handed out, for the grader.

For a release: `python -m labkit_teach.course.editions VERSION [FOLDER]`.
"""

import copy
import hashlib
import sys
from collections.abc import Iterable
from datetime import date
from pathlib import Path

from nbformat import NotebookNode

from labkit.support import outputs
from labkit_teach.course import Course, notebooks


def _keep(worked: NotebookNode, path: Path) -> None:
    """Write what grading needs: the text, answers and points, and of the outputs only the measured figures."""
    kept = copy.deepcopy(worked)
    for cell in kept.cells:
        cell.pop("attachments", None)
        if cell.cell_type == "code":
            cell.outputs = [
                output for output in cell.outputs if notebooks.declared(output).get("kind") == "figures"
            ]
            for output in cell.outputs:
                output.data = {outputs.MIME: output.data[outputs.MIME]}
    notebooks.write(kept, path)


def remember(course: Course, paths: Iterable[Path]) -> None:
    """Keep an instructor's parts as they were handed out, so that a later edit does not change what those asked."""
    if course.is_built_in:
        return
    for path in paths:
        part = course.part(path)
        name = hashlib.sha256(repr(part.text).encode()).hexdigest()[:6]
        if not any(course.editions_folder.glob(f"*-{name}/{part.name}*.ipynb")):
            _keep(part.worked, course.editions_folder / f"{date.today()}-{name}" / path.name)


if __name__ == "__main__":
    released = Course(Path(sys.argv[2])) if sys.argv[2:] else Course.built_in()
    for path in released.find():
        _keep(notebooks.read(path), Course.built_in().editions_folder / sys.argv[1] / path.name)
