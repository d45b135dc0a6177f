"""`labkit data`: download what the chosen parts need, so that they run offline."""

import argparse
import sys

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
    from labkit.data.corpora import catalogue, download
    from labkit.support import hub

    manifest = download.manifest()
    corpora = [name for name in args.names or manifest if name in manifest]
    parts = [name for name in args.names if name not in manifest]
    if unknown := [name for name in parts if not name[:1].isdigit()]:
        raise settings.UsageError(
            f"There is no corpus {unknown[0]!r}; name a part such as 3b, or choose from {', '.join(manifest)}."
        )
    models = []
    for path in course.find(parts) if parts or not args.names else []:
        notebook = notebooks.read(path)
        corpora += [name for name in notebooks.corpora_of(notebook) if name in manifest]
        models += hub_models.needed(notebook, "full" if args.budget == "full" else "lab")
    megabytes: dict[str, float | None] = {}
    megabytes |= {name: sum(file.bytes for file in manifest[name]) / 1e6 for name in corpora}
    megabytes |= {name: MEGABYTES.get(hub.full_name(name)) for name in models}
    if not megabytes:
        print("There is nothing to download.")
        return 0
    _announce(megabytes)
    ready = 0
    for name in megabytes:
        fetch = catalogue.fetch if name in corpora else notebooks.fetch_model
        try:
            fetch(name)
        except settings.LabkitError as error:
            print(error, file=sys.stderr)
        else:
            print(f"{name} is ready.", flush=True)
            ready += 1
    print(f"{ready} of {len(megabytes)} are ready. Corpora are kept in {settings.downloads()}")
    return int(ready < len(megabytes))


def _announce(megabytes: dict[str, float | None]) -> None:
    width = max(map(len, megabytes))
    for name, size in megabytes.items():
        print(f"{name:{width}}  " + ("size unknown" if size is None else f"{size:7.2f} MB"))
    total = f"{sum(size or 0 for size in megabytes.values()):,.2f} MB"
    if None in megabytes.values():
        total += ", and the models of unknown size"
    print(f"In all {total}. Files that are already here are not downloaded again.", flush=True)
