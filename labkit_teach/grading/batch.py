"""Grade a batch: collect the submissions, run the new ones, add them to the record, and write the reports."""

import json
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from tqdm import tqdm

from labkit.settings import LabkitError, UsageError
from labkit.support import workers
from labkit.support.files import write_text
from labkit_teach.course import Course, extra_files, notebooks
from labkit_teach.course.parts import Part
from labkit_teach.grading import autograder, copying, gradebook, grades, pages, records, written
from labkit_teach.grading.collect import NoNotebooks, Submission, attempts, collect
from labkit_teach.grading.gradebook import Choices, History, inputs
from labkit_teach.grading.jobs import Job
from labkit_teach.grading.options import Options
from labkit_teach.grading.records import Record
from labkit_teach.grading.rows import Row

Batch = Sequence[Submission]
REPORT_LOCK = ".cache/report-lock"  # `labkit mark` takes this one too


def grade(
    course: Course,
    path: Path,
    out: Path,
    options: Options,
    roster: Path | None = None,
    choices: Choices | None = None,
) -> list[Row]:
    """Grade the submissions in `path`, and return every row in `out`, including those of earlier batches."""
    if out.resolve() == path.resolve():
        raise UsageError("--out must not be the folder of submissions.")
    for fault in course.faults.values():
        print(f"WARNING: {fault}", file=sys.stderr)
    limits = options.recalling(records.read(out).settings_of("") if records.exists(out) else {}).limits
    choices = choices or Choices()
    enrolled = inputs.canvas_ids(out, roster)
    assigned = inputs.assigned_parts(course, out, choices)
    with tempfile.TemporaryDirectory() as staging:
        found = collect(course, path, out, Path(staging), limits, enrolled, assigned)
        batch = [each for each in found if not options.only or each.hand_in.part in ("", *options.only)]
        if not batch:
            raise NoNotebooks(f"{path} holds no notebooks to grade.")
        with _exclusive(out):
            record = _earlier_record(course, out)
            parts = [each.hand_in.part for each in batch]
            by_part = {part: options.recalling(record.settings_of(part)) for part in parts}
            is_new = not record.main_parts() & records.main_parts(parts)
            choices = inputs.validate(course, out, roster, choices, is_new)
            _store(batch, course, record, path, out)
            hidden = (*(str(each.resolve()) for each in (course.notebooks, path, out)), staging)
            _run(course, batch, out, options, by_part, hidden)
            _add_batch(record, course, batch, by_part)
            with FileLock(out / REPORT_LOCK):
                inputs.save(out, roster, choices)
                records.write(out, record)
            copying.write(course, out, grades.rows(record.hand_ins, course, out))
            print(_describe({part: record.protocols[part] for part in by_part if part}))
            return report(course, out)


def report(course: Course, out: Path, quiet: bool = False) -> list[Row]:
    """Rewrite the sheets, pages and uploads without running any notebook.

    With `quiet`, nothing is printed, and the grades that changed are left for the next report to list.
    """
    records.read(out)  # fails before the lock can create the folder
    with FileLock(out / REPORT_LOCK):
        record = records.read(out)
        rows = grades.rows(record.hand_ins, course, out)
        written.merge(out, rows)
        history = History(out)
        book = gradebook.apply(course, out, rows, history)
        pages.write(out, rows, _describe(record.protocols), book)
        grades.write(out, rows)
        if not quiet:
            if summary := str(book):
                print(summary, flush=True)
            history.acknowledge(book.grades, book.changes)
    return rows


def course_of(out: Path) -> Course:
    """Return the course that this folder was last graded with."""
    folder = records.read(out).course
    return Course.open(Path(folder)) if folder else Course.built_in()


@contextmanager
def _exclusive(out: Path) -> Iterator[None]:
    (out / ".cache").mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(out / ".cache" / "lock", timeout=0):
            yield
    except Timeout:
        raise LabkitError(f"Another `labkit grade` is writing to {out}.") from None


def _earlier_record(course: Course, out: Path) -> Record:
    """Read what the folder already has, so that any error in it is raised before the notebooks are run."""
    written.check(out)
    if records.exists(out):
        record = records.read(out)
        for each in record.hand_ins:
            grades.edition_of(each, course)
        if not History(out).exists:  # 0.3.0 did not record what its decisions were about, so do that first
            with suppress(LabkitError):  # this run's flags may be the cure
                report(course, out, quiet=True)
        return record
    if (sheet := out / "grades.csv").exists() and not (copy := out / "grades-before.csv").exists():
        shutil.copyfile(sheet, copy)
        print(f"{sheet} is from a version without {records.NAME}, so it is kept as {copy.name}.")
    return Record()


def _store(batch: Batch, course: Course, record: Record, path: Path, out: Path) -> None:
    """Copy the students' work into the folder of grades, and note where and when it arrived."""
    among = sorted({each.hand_in.part for each in batch} - {""})
    arrival = 1 + max((each.arrival for each in record.hand_ins), default=0)
    for each in batch:
        hand_in = each.hand_in
        hand_in.source, hand_in.among, hand_in.arrival = str(path.resolve()), among, arrival
        hand_in.notebook = records.store(out, each.path, ".ipynb") if each.path else ""
        hand_in.helpers = {name: records.store(out, file, ".txt") for name, file in each.modules.items()}
        hand_in.texts = {name: records.store(out, file, ".txt") for name, file in each.texts.items()}
        hand_in.checks = grades.check_digests(course, each.edition) if each.edition else {}


def _add_batch(record: Record, course: Course, batch: Batch, by_part: Mapping[str, Options]) -> None:
    record.course = "" if course.is_built_in else str(course.folder.resolve())
    for each in record.hand_ins:
        each.is_recent = False
    record.hand_ins = attempts.together(record.hand_ins, [each.hand_in for each in batch])
    for part in sorted(by_part.keys() - {""}):
        record.settings[part] = record.settings[""] = by_part[part].settings
        record.protocols[part] = _protocol(batch, by_part[part])
    for each in record.hand_ins:
        if each.part in by_part:  # earlier batches of a part get the same share
            each.off_spec = by_part[each.part].off_spec


def _run(
    course: Course,
    batch: Batch,
    out: Path,
    options: Options,
    by_part: Mapping[str, Options],
    hidden: tuple[str, ...],
) -> None:
    given: dict[str, dict[str, bytes]] = {}  # the course's files, by the part's digest

    def job_for(part: Part, submission: Submission) -> Job:
        if part.digest not in given and not course.is_built_in:
            given[part.digest] = extra_files.used_by([part.handout], course.notebooks)
        files = given.get(part.digest, {}) | {
            name: path.read_bytes() for name, path in submission.files.items()
        }
        content = (out / submission.hand_in.notebook).read_bytes()
        own = by_part[part.name]
        job = Job(part, course.checks, content, files, own.budget, own.seed, own.limits)
        return replace(job, hidden=hidden, sandbox=options.sandbox)

    results: dict[str, dict[str, Any]] = {}
    waiting: dict[str, tuple[Part, Submission]] = {}
    for each in batch:
        if (part := each.edition) and not part.fault:
            each.hand_in.key = key = job_for(part, each).key
            if grades.cached(out, key).exists():
                results[key] = _without_cells(json.loads(grades.cached(out, key).read_bytes()))
            else:
                waiting.setdefault(key, (part, each))
    count = sum(bool(each.hand_in.key) for each in batch)
    print(f"{count} notebook(s) to grade, of which {len(waiting)} need running.", flush=True)
    if waiting and not options.scheduler:
        for part in {part.digest: part for part, _ in waiting.values()}.values():
            if (budget := by_part[part.name].budget) != "smoke":
                notebooks.fetch_data([part.worked], budget)
        if not options.sandbox:
            print("WARNING: submissions run WITHOUT ISOLATION, with your files and network.", file=sys.stderr)
    if waiting:
        jobs = ((key, job_for(*each)) for key, each in waiting.items())
        with closing(workers.run_all(autograder.grade, jobs, options.workers, options.scheduler)) as finished:
            for key, future in tqdm(finished, "Grading", len(waiting), unit="notebook"):
                results[key] = _result(future, grades.cached(out, key))
    for each in batch:
        each.hand_in.result = results.get(each.hand_in.key, {})


def _result(future: Future, cache: Path) -> dict[str, Any]:
    """Return a finished job's result. It is cached unless the grader failed, so that the next run tries again."""
    try:
        result = future.result()
    except LabkitError:
        raise
    except Exception as error:
        return {"error": f"The grader could not run it: {type(error).__name__}: {error}"}
    if all(each["verdict"] != "failed" for each in result["exercises"].values()):
        write_text(cache, json.dumps(result))
    return _without_cells(result)


def _without_cells(result: dict[str, Any]) -> dict[str, Any]:
    return {name: result[name] for name in ("exercises", "looks", "exposed")}


def _isolation(batch: Batch, options: Options) -> str:
    """Say how the code really ran. A cached result may come from a run with other flags."""
    results = [each.hand_in.result for each in batch]
    finished = [result["exposed"] for result in results if "exposed" in result]
    reasons = {reason for reason in finished if reason}
    if not options.sandbox and any("error" in result for result in results):
        reasons = reasons or {"--no-sandbox was given"}
    if reasons:
        which = "Submissions" if all(finished) else "Some submissions"
        return f"{which} ran WITHOUT ISOLATION, because {'; '.join(sorted(reasons))}."
    return "Submissions ran in bubblewrap." if finished else "No submission's code ran to the end."


def _protocol(batch: Batch, options: Options) -> str:
    conditions = f"Budget {options.budget}, seed {options.seed}; off-spec earns {options.off_spec:.0%}."
    if options.budget == "smoke":
        return f"{conditions} Figures were not compared. {_isolation(batch, options)}"
    return f"{conditions} Submitted figures were compared with a re-run. {_isolation(batch, options)}"


def _describe(protocols: Mapping[str, str]) -> str:
    parts = defaultdict(list)
    for part, protocol in protocols.items():
        parts[protocol].append(part)
    return "\n".join(f"{', '.join(own)}: {each}" if len(parts) > 1 else each for each, own in parts.items())
