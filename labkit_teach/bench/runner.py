"""Run each benchmark and seed in a process of its own, and record its figures and hardware."""

import json
import multiprocessing
import os
import platform
import re
import shutil
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from labkit import __version__, settings
from labkit.context import Context
from labkit.support import files
from labkit_teach.bench.memory import peak_megabytes

FORMAT = 1
Measurement = tuple[dict[str, float], dict[str, Any]]  # one run's figures, and its conditions


class Entry(NamedTuple):
    corpus: str | None  # loaded before the clock starts, and passed as the first argument
    function: str  # in this package
    arguments: tuple[Any, ...] = ()
    needs_peer: bool = False  # whether the last argument is the Python of another program's environment


ENTRIES = {
    "speedrun": Entry("multi30k", "translation.speedrun", (600,)),
    "speedrun-5min": Entry("multi30k", "translation.speedrun", (300,)),
    "speedrun-4min": Entry("multi30k", "translation.speedrun", (240,)),
    "speedrun-2min": Entry("multi30k", "translation.speedrun", (120,)),
    "speedrun-1min": Entry("multi30k", "translation.speedrun", (60,)),
    "speedrun-30s": Entry("multi30k", "translation.speedrun", (30,)),
    "tagger": Entry("udpos", "labs.tagger"),
    "lab1": Entry("udpos", "labs.lab1"),
    "lab2": Entry("pig-latin", "labs.lab2"),
    "lab3": Entry("multi30k", "labs.translation", ("3b", 1, "The GRU of 3b, greedy")),
    "ablation": Entry("multi30k", "labs.ablation"),
    "lab4": Entry("ted", "labs.translation", ("4b", 4, "The Transformer of 4b, beam 4")),
    "lab5": Entry("speeches", "labs.lab5"),
    "assistant": Entry("conversations", "assistant.benchmark", (600,)),
}
"""The benchmarks that train a model. They all run when no name is given."""
TIMINGS = {
    "first-verdict": Entry(None, "first_verdict.benchmark"),
    "generation": Entry(None, "generation.benchmark"),
    "speedups": Entry(None, "speedups.benchmark"),
    "readers": Entry(None, "scale.readers"),
    "scale": Entry("multi30k", "scale.batching", (1,)),
    "scale-10": Entry("multi30k", "scale.batching", (10,)),
    "grading": Entry(None, "grading.with_labkit", (10,)),
    "grading-100": Entry(None, "grading.with_labkit", (100,)),
    "nbgrader": Entry(None, "grading.with_nbgrader", (10,), needs_peer=True),
    "time-to-loss": Entry("conversations", "time_to_loss.benchmark", (600,)),
    "joey": Entry("multi30k", "joey.benchmark", needs_peer=True),
}
BASELINES = {
    "stock": Entry("multi30k", "baselines.stock", (600,)),
    "a_fifth_of_the_time": Entry("multi30k", "translation.speedrun", (120,)),
    "original": Entry("multi30k", "baselines.original"),
}
"""What `--baseline` adds to the speedrun, with the first seed."""


def _hardware() -> dict[str, Any]:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text(encoding="utf-8").splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "processor": next(names, platform.processor() or platform.machine()),
        "cores": settings.cores(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "system": f"{platform.system()} {platform.machine()}",
    }


def _measure(entry: Entry, seed: int, budget: str, folder: Path | None) -> Measurement:
    """Run one seed, and save any model in `folder`. A process does this once, so the peak memory is this run's."""
    conditions = Context(budget=budget, seed=seed, starter_allowed=False).open()
    import torch
    import torch._dynamo  # every optimiser imports it, and those seconds are no part of training

    import labkit
    from labkit.data.corpora import catalogue

    module, _, name = entry.function.partition(".")
    function = getattr(import_module(f"{__package__}.{module}"), name)
    corpus = catalogue.read(entry.corpus, {}, conditions) if entry.corpus else None
    torch.manual_seed(seed)
    began = time.perf_counter()
    result = function(corpus, *entry.arguments) if corpus else function(*entry.arguments)
    figures = result.figures | {"wall_seconds": time.perf_counter() - began}
    if folder and result.model is not None:
        labkit.save(result.model, folder)
    device = settings.device()
    return figures | {"peak_memory_mb": peak_megabytes()}, {
        "protocol": result.protocol,
        "data": corpus and repr(corpus),
        "leak": corpus and corpus.leak(),
        "threads": torch.get_num_threads(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "versions": {"labkit": __version__, "torch": torch.__version__, "python": platform.python_version()},
        "format": FORMAT,
        "budget": budget,
        "hardware": _hardware(),
    }


def _run(entry: Entry, seed: int, budget: str, folder: Path | None = None) -> Measurement:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, entry, seed, budget, folder).result()


def _read_results(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8-sig"))) if path.exists() else {}
    except (ValueError, TypeError):
        raise settings.LabkitError(
            f"{path} is not a results file. Move it, or choose another folder."
        ) from None


def _line(name: str, figures: dict[str, float]) -> str:
    return f"{name}: " + ", ".join(f"{figure} {value:.5g}" for figure, value in figures.items())


def _entry(name: str, peer: str | None) -> Entry:
    known = ENTRIES | TIMINGS
    if timed := re.fullmatch(r"(assistant|time-to-loss)-([1-9]\d*)s", name):  # these take any time limit
        return known[timed[1]]._replace(arguments=(int(timed[2]),))
    if name not in known:
        raise settings.UsageError(f"There is no benchmark {name!r}; choose from {', '.join(known)}.")
    entry = known[name]
    if not entry.needs_peer:
        return entry
    if not (python := shutil.which(peer or "")):
        raise settings.UsageError(f"Give --peer the Python of an environment in which {name} is installed.")
    # The path is not resolved, because following its link would leave the environment.
    return entry._replace(arguments=(*entry.arguments, os.path.abspath(python)))


def bench(
    names: Sequence[str], out: Path, seeds: int, baseline: bool, budget: str, peer: str | None = None
) -> Iterator[str]:
    """Yield a line for each run. `out/results.json` is updated after each, and keeps its other benchmarks."""
    entries = {name: _entry(name, peer) for name in names or ENTRIES}
    if seeds < 1 or budget == "full":
        raise settings.UsageError("--seeds must be at least 1, and the budget lab or smoke.")
    if budget != "smoke":
        from labkit.data.corpora import catalogue

        for corpus in {entry.corpus for entry in entries.values() if entry.corpus}:
            catalogue.fetch(corpus)
    path, first = out / "results.json", settings.seed()
    results = _read_results(path)
    out.mkdir(parents=True, exist_ok=True)

    def save() -> None:
        files.write_text(path, json.dumps(results, indent=2) + "\n")

    for name, entry in entries.items():
        runs: list[dict[str, float]] = []
        for seed in range(first, first + seeds):
            figures, conditions = _run(entry, seed, budget, out / name if seed == first else None)
            runs.append(figures)
            means = {figure: statistics.mean(run[figure] for run in runs) for figure in figures}
            means["peak_memory_mb"] = max(run["peak_memory_mb"] for run in runs)
            results[name] = means | conditions | {"seeds": list(range(first, seed + 1)), "runs": runs}
            save()
            yield _line(f"{name}, seed {seed}", figures)
        for other in BASELINES if baseline and name == "speedrun" else ():
            figures, conditions = _run(BASELINES[other], first, budget)
            results[name].setdefault("baseline", {})[other] = figures | {"protocol": conditions["protocol"]}
            save()
            yield _line(f"baseline {other}", figures)
