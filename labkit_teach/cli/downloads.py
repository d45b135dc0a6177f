"""`labkit data`: download what the chosen parts need, so that they run offline."""

import argparse
import sys
from collections.abc import Callable, Collection, Sequence

from labkit import settings
from labkit_teach.course import Course, hub_models, notebooks

MEGABYTES = {  # the download of each model that `hub.REVISIONS` pins
    "distilbert/distilbert-base-uncased": 269,
    "distilbert/distilgpt2": 356,
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": 269,
    "HuggingFaceTB/SmolLM2-135M": 273,
    "HuggingFaceTB/SmolLM2-135M-Instruct": 273,
    "sentence-transformers/all-MiniLM-L6-v2": 92,
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": 480,
}


def data(args: argparse.Namespace, course: Course) -> int:
    from labkit.data.corpora import download
    from labkit.support import hub

    manifest = download.manifest()
    corpora, models = _needed(args.names, course, args.budget, manifest)
    if not (corpora or models):
        print("There is nothing to download.")
        return 0
    megabytes: dict[str, float | None] = {
        name: sum(file.bytes for file in manifest[name]) / 1e6 for name in corpora
    }
    megabytes |= {name: MEGABYTES.get(hub.full_name(name)) for name in models}
    _announce(megabytes)
    ready = [_fetched(name, download.fetch) for name in corpora]
    ready += [_fetched(name, notebooks.fetch_model) for name in models]
    print(f"{sum(ready)} of {len(ready)} are ready. Corpora are kept in {settings.downloads()}")
    return int(not all(ready))


def _needed(
    names: Sequence[str], course: Course, budget: str, known: Collection[str]
) -> tuple[list[str], list[str]]:
    """Return the corpora and the models that these parts and corpus names stand for. No names stand for all."""
    corpora = [name for name in names or known if name in known]
    parts = [name for name in names if name not in known]
    if unknown := [name for name in parts if not name[:1].isdigit()]:
        raise settings.UsageError(
            f"There is no corpus {unknown[0]!r}; name a part such as 3b, or choose from {', '.join(known)}."
        )
    models = []
    for path in course.find(parts) if parts or not names else []:
        notebook = notebooks.read(path)
        corpora += [name for name in notebooks.corpora_of(notebook) if name in known]
        models += hub_models.needed(notebook, "full" if budget == "full" else "lab")
    return list(dict.fromkeys(corpora)), list(dict.fromkeys(models))


def _announce(megabytes: dict[str, float | None]) -> None:
    width = max(map(len, megabytes))
    for name, size in megabytes.items():
        print(f"{name:{width}}  " + ("size unknown" if size is None else f"{size:7.2f} MB"))
    total = sum(size or 0 for size in megabytes.values())
    others = ", and the models of unknown size" if None in megabytes.values() else ""
    print(
        f"In all {total:,.2f} MB{others}. Files that are already here are not downloaded again.", flush=True
    )


def _fetched(name: str, fetch: Callable[[str], object]) -> bool:
    try:
        fetch(name)
    except settings.LabkitError as error:
        print(error, file=sys.stderr)
        return False
    print(f"{name} is ready.", flush=True)
    return True
