"""What each command does. It is given its arguments and the course, and returns the exit status."""

import argparse
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TypeVar

from labkit import settings
from labkit.settings import UsageError
from labkit.support.files import write_text
from labkit_teach.course import Course, editions, extra_files, notebooks, pictures, release, startup, testing
from labkit_teach.course.parts import Part, part_of
from labkit_teach.grading.limits import Limits

T = TypeVar("T")


def _report_faults(faults: Mapping[Path, str]) -> bool:
    """Print the authoring errors, and return whether there were any."""
    for path, words in faults.items():
        print(f"labkit: part {part_of(path)} is left out. {words}", file=sys.stderr, flush=True)
    return bool(faults)


def _read_each(course: Course, parts: Sequence[str], read: Callable[[Path], T]) -> tuple[dict[Path, T], bool]:
    """Return what `read` makes of each of these parts, and whether an error was reported for any."""
    found, faults = course.read_each(parts, read)
    return found, _report_faults(faults)


def _grade_worked_notebook(course: Course, path: Path, part: Part) -> None:
    if course.checks.files and not course.is_built_in:
        from labkit_teach.grading import worked_notebooks  # only now, since it imports torch

        worked_notebooks.require_full_points(course, path, part)


def _work_folder(course: Course) -> Path:
    return (settings.ROOT if settings.IN_CHECKOUT and course.is_built_in else Path.cwd()) / "work"


def open_lab(args: argparse.Namespace, course: Course) -> int:
    work = _work_folder(course)
    done = release.hand_out(course, work)
    for line in done.written:
        print(line, flush=True)
    if _report_faults(done.faults) and not done.ready:
        return 1
    command = [sys.executable, "-m", "jupyterlab", "index.ipynb"]
    command.append("--LabApp.default_url=/lab/tree/index.ipynb")
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in a container
        command.append("--allow-root")
    environment = startup.environment() | notebooks.kernel_environment(args.budget)
    with subprocess.Popen(command, cwd=work, env=environment) as jupyter:
        while True:
            with suppress(KeyboardInterrupt):  # JupyterLab got it too, and asks whether to stop
                return min(abs(jupyter.wait()), 1)


def status(args: argparse.Namespace, course: Course) -> int:
    from labkit_teach.grading.student.overview import overview

    is_among_notebooks = Path("index.ipynb").exists()  # as in JupyterLab's terminal
    folder = args.folder or (Path.cwd() if is_among_notebooks else _work_folder(course))
    print("\n".join(overview(folder, course)))
    return 0


def hand_in(args: argparse.Namespace, course: Course) -> int:
    from labkit_teach.grading.student.hand_in import hand_in

    out = args.out or args.notebook.parent / f"{args.notebook.stem}.zip"
    print("\n".join(hand_in(args.notebook, out, course)))
    return 0


def new(args: argparse.Namespace, course: Course) -> int:
    from labkit_teach.course.new import create

    print("\n".join(create(args.folder, course, args.parts, args.syllabus)))
    return 0


def import_(args: argparse.Namespace, course: Course) -> int:
    from labkit_teach.course.importing import import_notebook

    print("\n".join(import_notebook(args.notebook, args.part.lower(), course)))
    return 0


def handout(args: argparse.Namespace, course: Course) -> int:
    done = release.hand_out(course, args.folder, args.parts, _grade_worked_notebook)
    editions.remember(course, done.ready)
    leaks = release.leaks(course, args.folder, done)
    if not (done.written or done.faults or leaks):
        print(f"{args.folder} is up to date.")
    for line in (*done.written, *done.remarks):
        print(line, flush=True)
    for line in leaks:
        print(line, file=sys.stderr)
    return 1 if _report_faults(done.faults) or leaks else 0


def site(args: argparse.Namespace, course: Course) -> int:
    from labkit_teach.course.site.build import build
    from labkit_teach.course.site.front_page import install_address

    done = build(course, args.folder, args.parts)
    editions.remember(course, done.ready)
    if done.ready:
        names = ", ".join(map(part_of, done.ready))
        print(f"The site has {names}. Open {args.folder / 'index.html'}", flush=True)
    if done.ready and not install_address(course):
        print(
            "labkit: warning: the hand-outs have no address from which to install labkit, so they cannot "
            'start where it is missing. Set install = "pip install git+URL" in course.toml.',
            file=sys.stderr,
        )
    return int(_report_faults(done.faults))


def slides(args: argparse.Namespace, course: Course) -> int:
    from labkit_teach.course.site import answers
    from labkit_teach.course.site.slides import render

    release.refuse_sources(course, args.folder)
    ready, failed = _read_each(course, args.parts, partial(release.prepare, course))
    secret = answers.secrets(course.parts.values())
    for path, (part, _) in ready.items():
        deck = args.folder / f"{path.stem}.slides.html"
        used = extra_files.used_by([part.handout], course.notebooks)
        write_text(deck, render(part, secret, course.title, used))
        print(deck, flush=True)
    return int(failed)


def test(args: argparse.Namespace, course: Course) -> int:
    has_unit_tests = settings.IN_CHECKOUT and course.is_built_in and not args.parts
    unit_tests = [settings.ROOT / "tests", settings.PACKAGE] if has_unit_tests else []
    options = ["-q", "--doctest-modules"] if has_unit_tests else ["-q"]
    if args.quick:
        if not has_unit_tests:
            raise UsageError("--quick runs labkit's own unit tests, so it needs a clone, and takes no part.")
        return testing.run_pytest(unit_tests, "smoke", [*options, "-m", "not slow"])
    prepare = partial(release.prepare, course, test=_grade_worked_notebook)
    ready, failed = _read_each(course, args.parts, prepare)
    paths = [*unit_tests, *ready]
    return int(not paths or testing.run_pytest(paths, "smoke", options) or failed)


def verify(args: argparse.Namespace, course: Course) -> int:
    ready, failed = _read_each(course, args.parts, partial(release.prepare, course))
    if args.budget == "full":
        raise UsageError("The stored outputs are from the lab budget; for the full one, use `labkit run`.")
    if args.budget == "lab":
        notebooks.fetch_data(each.part.worked for each in ready.values())
    return int(not ready or testing.run_pytest(list(ready), args.budget, seed=args.seed) or failed)


def run(args: argparse.Namespace, course: Course) -> int:
    from labkit_teach.course.site.export import export

    worked, failed = _read_each(course, args.parts, notebooks.read)
    if args.out.resolve() == course.notebooks.resolve():
        raise UsageError("That would overwrite the worked notebooks; `labkit store` is the command for that.")
    args.out.mkdir(parents=True, exist_ok=True)
    environment = notebooks.kernel_environment(args.budget) | {"LABKIT_NOTEBOOKS": str(course.notebooks)}
    for path, notebook in worked.items():
        began = time.monotonic()
        print(f"{path.name} ... ", end="", flush=True)
        if any(pictures.missing(notebook)):  # a page cannot be made without them
            pictures.embed(notebook)
        if lacking := next(pictures.missing(notebook), None):
            raise settings.LabkitError(f"{path.name}: {lacking}")
        used = extra_files.supply(notebook, course.notebooks, args.out)
        failure = notebooks.execute(notebook, environment, args.out)
        notebooks.write(notebook, args.out / path.name)
        (args.out / f"{path.stem}.html").write_text(export(notebook, path.stem, used), encoding="utf-8")
        print(f"FAILED: {failure}" if failure else f"{time.monotonic() - began:.0f} s")
        failed |= bool(failure)
    return int(failed)


def grade(args: argparse.Namespace, course: Course) -> int:
    from labkit_teach.grading import batch, gradebook, records
    from labkit_teach.grading.options import Options
    from labkit_teach.grading.running import sandbox

    limits = {limit.name: getattr(args, limit.name) for limit in fields(Limits)}
    given = frozenset(name for name in vars(args) if f"given_{name}" in args)
    conditions = (args.budget, args.seed, args.off_spec, args.workers, args.scheduler, Limits(**limits))
    options = Options(*conditions, sandbox=args.sandbox, given=given)
    if not 0 <= args.off_spec <= 1 or args.workers < 1 or args.seed < 0 or min(limits.values()) <= 0:
        raise UsageError(
            "--off-spec must be from 0 to 1, --seed at least 0, and --workers and every limit positive."
        )
    if args.sandbox:  # before anything is written
        sandbox.require(args.scheduler)
    if not args.course and records.exists(args.out):
        course = batch.course_of(args.out)
    choices = gradebook.Choices(args.assignment, args.column, args.header, args.time_zone, args.date_order)
    rows = batch.grade(course, args.path, args.out, options, args.roster, choices)
    statuses = Counter(row.status for row in rows)
    print(
        ", ".join(f"{count} {status}" for status, count in statuses.items())
        + f". Open {args.out / 'index.html'}"
    )
    return int("failed" in statuses)


def mark(args: argparse.Namespace, course: Course) -> int:
    import signal
    import threading
    import webbrowser

    from labkit_teach.grading import batch
    from labkit_teach.grading.manual_grading.server import Server

    if not args.name.strip() or not 0 <= args.port < 2**16:
        raise UsageError("--as needs a name, and --port a number from 0 to 65535.")
    course = course if args.course else batch.course_of(args.folder)
    report = partial(batch.report, course, args.folder, quiet=True)
    server = Server(args.folder, args.name.strip(), report, args.port)
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with server.running(), suppress(KeyboardInterrupt):
            print(f"Mark at {server.address}\nEach score is saved at once. Press Ctrl+C to stop.", flush=True)
            if args.browser:
                threading.Thread(target=webbrowser.open, args=(server.address,), daemon=True).start()
            server.keep_up()
    finally:
        signal.signal(signal.SIGTERM, usual)
    if not server.report_error:
        batch.report(course, args.folder)  # lists the grades that changed
    return int(bool(server.report_error))


def gradescope(args: argparse.Namespace, course: Course) -> int:
    from labkit_teach.grading.gradescope import bundle
    from labkit_teach.grading.gradescope.layout import Choices

    positive = all(0 < value < float("inf") for value in (args.cell_seconds, args.minutes))
    if not 0 <= args.off_spec <= 1 or args.seed < 0 or not positive:
        raise UsageError("--off-spec must be from 0 to 1, --seed at least 0, and each limit positive.")
    if args.out.suffix.lower() != ".zip" or args.out.is_dir():
        raise UsageError("--out must name a .zip file.")
    parts = list(dict.fromkeys(map(part_of, course.find(args.parts))))
    bundle.write(course, Choices(parts, args.seed, args.off_spec, args.cell_seconds, args.minutes), args.out)
    points = sum(task.points for part in parts for task in course.parts[part].tasks)
    print(f"Upload {args.out} as the autograder of {', '.join(parts)}, worth {points:g} points.")
    print("It holds the worked answers, so keep it from students.")
    return 0


def bench(args: argparse.Namespace, course: Course) -> int:
    from labkit_teach.bench import runner

    for line in runner.bench(args.names, args.out, args.seeds, args.baseline, args.budget, args.peer):
        print(line, flush=True)
    print(f"The figures are in {args.out / 'results.json'}")
    return 0


def _require_writable(course: Course, command: str) -> None:
    if course.is_built_in and not settings.IN_CHECKOUT:
        raise UsageError(
            f"`{command}` rewrites the course's own notebooks, so it works only in a clone, or with --course."
        )


def store(args: argparse.Namespace, course: Course) -> int:
    from labkit_teach.course import stored

    _require_writable(course, "store")
    worked, failed = _read_each(course, args.parts, notebooks.read)
    notebooks.fetch_data(worked.values())
    for path in worked:
        for seed in args.seeds:
            began = time.monotonic()
            stored.store(path, seed, args.out)
            print(f"{path.name}, seed {seed}: {time.monotonic() - began:.0f} s", flush=True)
        if 0 in args.seeds:
            notebook = notebooks.read(path)
            for words in (*stored.faults(notebook), *stored.weaknesses(notebook)):
                print(f"{path.name}: {words}")
    return int(failed)


def draw(args: argparse.Namespace, course: Course) -> int:
    from labkit_teach.course import stored

    _require_writable(course, "draw")
    worked, failed = _read_each(course, args.parts, notebooks.read)
    for path in worked:
        problems = stored.draw(path)
        print("\n".join(f"{path.name}: {words}" for words in problems or ["drawn"]), flush=True)
        failed |= bool(problems)
    return int(failed)
