"""Build the course's static site, without its answers. See docs/reference/site.md."""

import io
import json
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import nbformat

from labkit.session import lesson_copy
from labkit_teach.course import Course, extra_files, index, release, trees
from labkit_teach.course.site import answers, folder, front_page, manual, sources, sphinx_build

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".svg")


def _zipped(contents: Mapping[str, bytes]) -> bytes:
    """Zip the files without dates, so that the same course always gives the same archive."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in sorted(contents.items()):
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _downloads(course: Course, path: Path, ready: release.Ready, handout: bytes) -> dict[str, bytes]:
    """Return a part's downloads: its hand-out, and a zip if the hand-out needs other files."""
    needed = {f"checks/{name}": content for each in ready.checks.values() for name, content in each.items()}
    if not course.is_built_in:
        needed |= extra_files.used_by([ready.part.handout], course.notebooks)
    downloads = {f"downloads/{path.name}": handout}
    if needed:
        downloads[f"downloads/{path.stem}.zip"] = _zipped(needed | {path.name: handout})
    return downloads


def build(course: Course, out: Path, parts: Sequence[str] = ()) -> release.Release:
    """Build the site from the parts that can be handed out. If there is none, write nothing."""
    release.refuse_sources(course, out)
    with tempfile.TemporaryDirectory() as scratch:
        done = release.hand_out(course, Path(scratch), parts)
        given = trees.read(Path(scratch))
    if not done.ready:
        return done
    # The lesson's code would reveal answers.
    given = {name: data for name, data in given.items() if not name.startswith(f"{lesson_copy.FOLDER}/")}
    secret = answers.secrets(course.parts.values())
    contents = {"downloads/hand-outs.zip": _zipped(given)}
    shown = {}
    for path, ready in done.ready.items():
        downloads = _downloads(course, path, ready, given[path.name])
        shown[path.stem] = answers.for_readers(ready.part, secret)
        sources.offer(shown[path.stem], path.stem, list(downloads))
        script = f"window.labkitHandout = {json.dumps(given[path.name].decode())};\n"  # see page.js
        contents |= downloads | {f"downloads/{path.name}.js": script.encode()}
    guide_names = sorted({index.NAME, *course.guides} & set(given))
    guides = {Path(name).stem: nbformat.reads(given[name], 4) for name in guide_names}
    glossary = front_page.glossary_terms(guides["index"])
    files = {name: content for name, content in given.items() if name.lower().endswith(PICTURE_SUFFIXES)}
    files |= manual.files(course.is_built_in)
    for name, notebook in (shown | front_page.pages(course, guides, shown)).items():
        files |= sources.notebook_files(notebook, name)
    folder.write(contents | sphinx_build.render(course.title, files, glossary, contents), out)
    return done
