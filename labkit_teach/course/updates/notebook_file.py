"""Write a hand-out into a folder, merging it with any copy there that a student has worked on."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from labkit.settings import LabkitError
from labkit.support import files
from labkit_teach.course import handouts, installer, notebooks
from labkit_teach.course.parts import part_of
from labkit_teach.course.updates import merging, pairing
from labkit_teach.saved_notebooks import parse_errors

KEPT = "before-update"  # each notebook as it was before a merge
GIVEN = ".handed-out"  # the text of each edition that was handed out here, as the base for a merge
FORMAT = 1
MERGED = "your work has moved into the new edition"


def _read(content: bytes) -> NotebookNode:
    """Read a notebook as leniently as the grader does, so that a stray field or a missing id loses no work."""
    try:
        raw = json.loads(content, strict=False)
        for cell in raw["cells"]:
            cell["source"] = "".join(cell.get("source") or "").replace("\r\n", "\n")
            cell["metadata"], cell["cell_type"] = dict(cell.get("metadata") or {}), str(cell["cell_type"])
        return nbformat.v4.to_notebook(raw | {"metadata": dict(raw.get("metadata") or {})})
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise LabkitError(parse_errors.explain(content, error)) from None
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError):
        raise LabkitError("line 1: the file is JSON, but it has no list of notebook cells.") from None


def _facts(notebook: NotebookNode) -> dict:
    facts = notebook.metadata.get("labkit")
    return facts if isinstance(facts, dict) else {}


def _installer(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells[:1] if installer.OPENING in cell.source]


def _record_path(notebook: Path, edition: object) -> Path:
    return notebook.parent / GIVEN / notebook.stem / f"{edition}.json"


def _records(notebook: Path) -> dict[str, list[NotebookNode]]:
    """Return the cells of each edition of a notebook that was handed out to its folder."""
    found = {}
    for record in sorted((notebook.parent / GIVEN / notebook.stem).glob("*.json")):
        with suppress(LabkitError):
            found[record.stem] = _read(record.read_bytes()).cells
    return found


def worked_on(folder: Path) -> list[Path]:
    """Return the hand-outs in a folder, and the copies of them, that have been edited or run."""
    found = []
    for pattern in ("*.ipynb", f"{KEPT}/*.ipynb", ".ipynb_checkpoints/*.ipynb"):
        for path in sorted(folder.glob(pattern)):
            with suppress(LabkitError, OSError):
                notebook = _read(path.read_bytes())
                as_it_is = handouts.fingerprint(notebook.cells[len(_installer(notebook)) :])
                if _facts(notebook).get("handout", as_it_is) != as_it_is:
                    found.append(path)
    return found


@dataclass(frozen=True)
class NotebookUpdate:
    """Brings the file of one hand-out up to date."""

    handout: NotebookNode
    path: Path
    editions: Callable[[], Sequence[NotebookNode]]  # the course's own record of its earlier hand-outs

    def run(self) -> str:
        """Return a description of what was done, or "" if the notebook was up to date."""
        found = self.path if self.path.exists() else self._under_an_old_name()
        if not found:
            self._write(self.handout)
            return "new"
        content = found.read_bytes()
        try:
            theirs = _read(content)
        except LabkitError as error:
            return self._beside(str(error))
        ours, facts = _facts(self.handout), _facts(theirs)
        is_current = found == self.path and facts.get("handout") == ours["handout"]
        is_current &= facts.get("points", ours["points"]) == ours["points"]
        is_untouched = self._is_untouched(theirs, found)
        if is_untouched:  # so its installer cell can be replaced too
            is_current &= [c.source for c in theirs.cells] == [c.source for c in self.handout.cells]
        if is_current:
            self._record()
            return ""
        if is_untouched:
            _record_path(found, facts["handout"]).unlink(missing_ok=True)  # it may hold an author's slip
            self._write(self.handout)
            done = "updated"
        else:
            done = self._merge(theirs, found, content)
        if found != self.path and self.path.exists():
            found.unlink()
        return done

    def _record(self, again: bool = False) -> None:
        record = _record_path(self.path, _facts(self.handout)["handout"])
        if again or not record.exists():
            cells = [{k: v for k, v in cell.items() if k != "attachments"} for cell in self.handout.cells]
            files.write_text(record, json.dumps({"format": FORMAT, "cells": cells}))

    def _write(self, notebook: NotebookNode) -> None:
        self._record(again=True)
        notebooks.write(notebook, self.path)

    def _under_an_old_name(self) -> Path | None:
        """Return the part's file, if the course has renamed the part since."""
        folder = self.path.parent
        given = (folder / f"{each.name}.ipynb" for each in folder.glob(f"{GIVEN}/[0-9]*"))
        return next((path for path in given if part_of(path) == part_of(self.path) and path.exists()), None)

    def _is_untouched(self, theirs: NotebookNode, found: Path) -> bool:
        edition, first = _facts(theirs).get("handout"), _installer(theirs)
        if edition != handouts.fingerprint(theirs.cells[len(first) :]):
            return False
        given = _records(found).get(str(edition), self.handout.cells)
        return not first or first[0].source == given[0].source

    def _beside(self, cause: str) -> str:
        beside = self.path.with_suffix(f".update-{_facts(self.handout)['handout']}.ipynb")
        if beside.exists():
            return ""
        self._record()
        notebooks.write(self.handout, beside)
        return (
            f"left as it is, since it cannot be read ({cause}) Once it is repaired, it will be updated; "
            f"the course's current edition is {beside.name}"
        )

    def _base(self, theirs: NotebookNode, found: Path) -> tuple[list[NotebookNode], bool]:
        """Return the edition that the student most likely began with, and whether it is an earlier one."""
        records, new = _records(found), self.handout.cells
        if (edition := str(_facts(theirs).get("handout"))) in records:
            return records[edition], True
        first = _installer(self.handout) if _installer(theirs) else []
        known = [new[len(_installer(self.handout)) :], *(each.cells for each in self.editions())]
        known = [*([*first, *cells] for cells in known), *records.values()]
        base = min(known, key=lambda cells: pairing.distance(cells, theirs.cells))
        return base, pairing.distance(base, known[0]) > 0

    def _backup_path(self, content: bytes) -> Path:
        places = (self.path.parent / KEPT / f"{self.path.stem}.{number}.ipynb" for number in count(1))
        return next(place for place in places if not place.exists() or place.read_bytes() == content)

    def _merge(self, theirs: NotebookNode, found: Path, content: bytes) -> str:
        base, is_sure = self._base(theirs, found)
        if not is_sure and found == self.path and "handout" not in _facts(theirs):
            paired = set(pairing.pair(base, theirs.cells).values())
            if all(index in paired for index, cell in enumerate(base) if cell.source.strip()):
                return ""  # this edition, saved by a program that drops metadata
        place = self._backup_path(content)
        kept = f"{KEPT}/{place.name}"
        merged, changes = merging.merge(base, self.handout, theirs, kept, is_sure)
        with files.replacing(place) as draft:
            draft.write_bytes(content)
        if found.read_bytes() != content:  # it was saved meanwhile
            return self.run()
        self._write(nbformat.from_dict(merged))
        opening = f"{MERGED}; the old file is {kept}. If it is open, reload it"
        return "\n    ".join([opening, *changes])
