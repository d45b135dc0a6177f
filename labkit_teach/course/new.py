"""Start a course folder from built-in parts and the example."""

import json
import re
import tomllib
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import nbformat

from labkit import settings
from labkit_teach.course import Course, index, notebooks, trees
from labkit_teach.course.parts import part_of, part_order

EXAMPLE = settings.ROOT / "example"
WORKFLOW = ".github/workflows/course.yml"
SETTINGS = """\
# This course's settings. labkit's docs/reference/courses.md explains them.
format = 1
title = {title}

# The command that installs labkit for your students, such as "pip install git+URL@TAG".
install = ""

# The zone of any deadline that gives no offset of its own.
# timezone = "Europe/London"

# Give each student their own random seed, from their id, so that their figures differ.
# personal_seeds = true

# An assignment is one column of the gradebook, and its title is that column's. It may hold several parts, and:
#   points = 20                     # scaled to this; otherwise it is out of the sum of its parts
#   deadline = 2027-02-05T17:00:00+00:00
#   late = {{ per_day = 0.1, grace_minutes = 15, most = 0.5 }}   # otherwise nothing is deducted
"""
ASSIGNMENT = '\n[[assignments]]\nname = "{0}"\ntitle = "Lab {0}"\nparts = ["{0}"]\n'
IGNORED = "__pycache__/\n.ipynb_checkpoints/\n.labkit-checkpoints/\nresults/\nwork/\n"


def _syllabus(name: str) -> str:
    """Return a built-in syllabus, as the assignments of a course.toml."""
    known = {path.stem: path for path in sorted(EXAMPLE.glob("syllabi/*.toml"))}
    if name not in known:
        raise settings.UsageError(f"There is no syllabus {name!r}; choose from {', '.join(known)}.")
    return "\n" + known[name].read_text(encoding="utf-8")


def _example_part(example: Course, chosen: Sequence[Path]) -> dict[str, bytes]:
    """Return the example's notebook, in the first lab from 9 that is free, or nothing if it is among `chosen`."""
    (path,) = example.find()
    old, title = path.name.split("_", 1)
    if any(each.name.endswith(f"_{title}") for each in chosen):
        return {}
    taken = {int(part_of(each)[:-1]) for each in chosen}
    name = next(f"{number}a" for number in count(int(old[:-1])) if number not in taken)
    text = re.sub(rf"(# |Part |from ){old}", rf"\g<1>{name}", path.read_text(encoding="utf-8"))
    return {f"{name}_{title}": text.encode()}


def create(folder: Path, source: Course, parts: Sequence[str] = (), syllabus: str = "") -> Iterator[str]:
    """Create a course folder, and yield notes for its author. Write nothing if any of its files exists."""
    example = Course.open(EXAMPLE)
    weeks = _syllabus(syllabus) if syllabus else ""
    scheduled = [part for week in tomllib.loads(weeks).get("assignments", []) for part in week["parts"]]
    parts = [*scheduled, *parts]
    wanted = [part for part in parts if part != EXAMPLE.name]
    chosen = source.find(wanted) if wanted or not parts else []
    added = _example_part(example, chosen)
    files = {path.name: path.read_bytes() for path in chosen} | added
    worked = {path.name: notebooks.read(path) for path in chosen}
    worked |= {name: nbformat.reads(content.decode(), as_version=4) for name, content in added.items()}
    names = [part_of(Path(name)) for name in files]
    title = folder.resolve().name
    listing = nbformat.writes(index.listing(source.guides.get(index.NAME), title, worked)) + "\n"
    toml = SETTINGS.format(title=json.dumps(title, ensure_ascii=False)) + weeks
    toml += "".join(ASSIGNMENT.format(name) for name in names if name not in scheduled)
    checks = example.checks.files | source.checks.files
    optional = {".gitignore": IGNORED.encode(), WORKFLOW: (EXAMPLE / "workflow.yml").read_bytes()}
    contents = {"course.toml": toml.encode(), f"notebooks/{index.NAME}": listing.encode()}
    contents |= {f"notebooks/{name}": content for name, content in files.items()}
    contents |= {f"checks/{name}": content for name, content in checks.items()}
    contents |= {name: content for name, content in optional.items() if not (folder / name).exists()}
    trees.add(contents, folder)
    yield f"{folder} holds {', '.join(names)}. It holds their answers too, so keep it private."
    for path in chosen:
        code = "\n".join(cell.source for cell in worked[path.name].cells)
        earlier = set(re.findall(r'lab\.earlier\(\s*"(\w+)"', code))
        if absent := sorted(earlier - set(map(part_of, chosen)), key=part_order):
            yield f"{part_of(path)} builds on {' and '.join(absent)}, so students will borrow labkit's solutions."
