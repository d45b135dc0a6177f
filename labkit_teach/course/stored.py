"""Store a worked notebook's outputs and its variance over seeds, and check what is stored."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from textwrap import shorten

from filelock import BaseFileLock, FileLock
from nbformat import NotebookNode
from nbval.plugin import find_comment_markers, find_metadata_tags

from labkit import settings
from labkit.support import caveats
from labkit_teach.course import extra_files, notebooks, pictures
from labkit_teach.course.measurements import claim_of, claims_in, figures_of, numbers_in, tolerance_of
from labkit_teach.course.notebooks import code_cells

LEAST_SEEDS = 3
LEAST_CLAIMS = 2
WIDEST_SHARE = 0.25


def spread(notebook: NotebookNode, kind: str = "seeds") -> dict[str, list[float]]:
    """Return each figure's values over the stored seeds or, for "claims", whether each claim held."""
    values: dict[str, list[float]] = {}
    for run in notebook.metadata.get("labkit", {}).get(kind, {}).values():
        for name, value in run.items():
            values.setdefault(name, []).append(value)
    return values


def faults(notebook: NotebookNode) -> Iterator[str]:
    """Yield each defect that would let a re-run pass without proving anything."""
    code = list(code_cells(notebook).values())
    if not code or [cell.execution_count for cell in code] != list(range(1, len(code) + 1)):
        yield "it was not executed once, from top to bottom"
    for position, cell in code_cells(notebook).items():
        if dict(find_comment_markers(cell.source)) or dict(find_metadata_tags(cell.metadata)):
            yield f"cell {position} has an nbval marker; declare an illustration instead"
    yield from _unfit_outputs(notebook)
    numbers, claims = list(numbers_in(code)), list(claims_in(code))
    names = [name for name, _ in numbers] + [claim.words for claim in claims]
    yield from (f"{name} is reported twice" for name in dict.fromkeys(names) if names.count(name) > 1)
    over_seeds, held = spread(notebook), spread(notebook, "claims")
    for name, number in numbers:
        if number.floor is None and number.ceiling is None:
            yield f"{name} has neither a floor nor a ceiling"
        if why := number.breach():
            yield f"{name} {why}"
        if len(over_seeds.get(name, [])) < LEAST_SEEDS:
            yield f"{name} has not been measured with {LEAST_SEEDS} seeds"
    for claim in claims:
        if not (claim.holds and all(held.get(claim.words, []))):
            yield f"the claim {claim.words!r} does not hold under every stored seed"
        elif len(held.get(claim.words, [])) < LEAST_SEEDS:
            yield f"the claim {claim.words!r} has not been tried with {LEAST_SEEDS} seeds"


def _unfit_outputs(notebook: NotebookNode) -> Iterator[str]:
    for number, cell in code_cells(notebook).items():
        yield from (f"cell {number} {fault}" for output in cell.outputs for fault in _output_faults(output))


def _output_faults(output: NotebookNode) -> Iterator[str]:
    shown = output.get("data", {})
    if output.output_type == "error" or output.get("name") == "stderr":
        yield f"stores an error or a warning: {shorten(output.get('text') or output.get('evalue', ''), 200)}"
    if result := figures_of(output) or claim_of(output):
        if result._repr_mimebundle_() != shown:
            yield "does not show the numbers that it holds"
        if caveats.exercises_in(result.caveats, caveats.BORROWED, caveats.STAND_IN):
            yield (
                f"uses {'; '.join(result.caveats)}, in place of a worked answer. "
                "To drop an exercise, keep its solution and its `lab.use` as given code"
            )
        elif result.caveats:
            yield f"has a result with the caveat [{'; '.join(result.caveats)}]"
        elif not result.judged:
            yield "is not from the lab budget"


def weaknesses(notebook: NotebookNode) -> Iterator[str]:
    """Yield what makes `verify` too lenient or too strict with this notebook, and any missing pictures."""
    yield from pictures.missing(notebook)
    for position, cell in code_cells(notebook).items():
        if any("image/png" in each.get("data", {}) and not notebooks.declared(each) for each in cell.outputs):
            yield f"cell {position} has a picture that cannot show caveats; labkit.plots.canvas adds them"
    numbers, over_seeds = list(numbers_in(notebook.cells)), spread(notebook)
    if numbers and len(list(claims_in(notebook.cells))) < LEAST_CLAIMS:
        yield f"it measures something, but makes fewer than {LEAST_CLAIMS} claims"
    for name, number in numbers:
        values, value = over_seeds.get(name, []), number.value or 0
        if len(values) < 2:
            continue
        tolerance = tolerance_of(number, values)
        if number.band is None and tolerance > WIDEST_SHARE * abs(value):
            yield f"{name} may move by {tolerance:.3g}, which is over {WIDEST_SHARE:.0%} of its {number}"
        if number.band is not None and max(values) - min(values) > number.band / 2:
            yield f"{name} moves by over half of its band from seed to seed"
        if any(replace(number, value=each).breach() for each in values):
            yield f"{name} is outside its limits under some stored seed"


def store(path: Path, seed: int, out: Path | None = None) -> None:
    """Run a notebook with one seed, and record its figures and claims. Seed 0 also gives the stored outputs.

    The executed copy is written to `out`. Seeds other than 0 keep their checkpoints there, and reuse them.
    """
    ran, environment = notebooks.read(path), notebooks.kernel_environment("lab", real_data=True, seed=seed)
    environment["LABKIT_NOTEBOOKS"] = str(path.parent)
    if out and seed:  # a table made of starter data is still refused, below
        del environment["LABKIT_FRESH"], environment["LABKIT_REAL_DATA"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = (out or Path(scratch)) / f"seed-{seed}"
        folder.mkdir(parents=True, exist_ok=True)
        extra_files.supply(ran, path.parent, folder)
        failure = notebooks.execute(ran, environment, folder)
    if out:
        notebooks.write(ran, folder / path.name)
    if failure or (failure := next(_unfit_outputs(ran), None)):
        raise settings.LabkitError(f"{path.name} failed with seed {seed}: {failure}")
    _record(path, ran, seed)
    problems = [f"{name} {number.breach()}" for name, number in numbers_in(ran.cells) if number.breach()]
    problems += [f"{claim.words!r} does not hold" for claim in claims_in(ran.cells) if not claim.holds]
    if problems:
        raise settings.LabkitError(f"{path.name}, seed {seed}: {'; '.join(problems)}.")


def draw(path: Path) -> list[str]:
    """Redraw a notebook's diagrams, and list the pictures that are still missing."""
    with _lock():
        notebook = notebooks.read(path)
        pictures.embed(notebook)
        notebooks.write(notebook, path)
    return list(pictures.missing(notebook))


def _lock() -> BaseFileLock:
    settings.downloads().mkdir(parents=True, exist_ok=True)
    return FileLock(settings.downloads() / "store.lock")


def _record(path: Path, ran: NotebookNode, seed: int) -> None:
    with _lock():
        notebook = notebooks.read(path)  # again: its prose or its other seeds may have changed meanwhile
        old, new = code_cells(notebook).values(), code_cells(ran).values()
        if [cell.source for cell in old] != [cell.source for cell in new]:
            raise settings.LabkitError(f"The code of {path.name} changed while it ran; nothing was stored.")
        if seed == 0:
            for cell, result in zip(old, new, strict=True):
                cell.outputs, cell.execution_count = result.outputs, result.execution_count
            with suppress(Exception):  # never lose a run to a drawing; `weaknesses` names what is missing
                pictures.embed(notebook)
        found = {
            "seeds": {name: float(f"{n.value:.6g}") for name, n in numbers_in(new) if n.value is not None},
            "claims": {claim.words: claim.holds for claim in claims_in(new)},
        }
        for kind, values in found.items():
            notebook.metadata.setdefault("labkit", {}).setdefault(kind, {})[str(seed)] = values
        notebooks.write(notebook, path)
