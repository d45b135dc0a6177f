"""The commands and their flags."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from labkit import __version__, settings
from labkit_teach.cli import actions, chat, downloads
from labkit_teach.course import Course
from labkit_teach.grading.limits import Limits
from labkit_teach.saved_notebooks.tasks import OFF_SPEC

PATHS = ("DIR", "FILE", "FILE.zip", "NOTEBOOK", "PATH")  # the placeholders that stand for a path
COURSE = "use this course folder instead of the built-in course"
PARTS = "a part such as 3b, or a whole lab such as 3"
BUDGET = "the size of the data and models: smoke takes seconds, lab takes minutes, and full is for a GPU"
RESULTS = "the folder for the results"
SEED = "the random seed for the checks"
SHARE = "the fraction of its points that an off-spec answer earns"
BENCHMARKS = (
    "speedrun, speedrun-5min (or -4min, -2min, -1min, -30s), tagger, ablation, lab1 to lab5, or assistant; by default "
    "all of these run, which takes about an hour. The others are time-to-loss, assistant-90s and time-to-loss-90s "
    "(with any number), generation, first-verdict, speedups, readers, scale, scale-10, grading, grading-100, nbgrader "
    "and joey"
)


class _Remembered(argparse.Action):
    """Store a setting, and note that it was given. Otherwise a folder of grades uses its remembered value."""

    def __call__(self, parser: object, args: argparse.Namespace, value: object, flag: object = None) -> None:
        setattr(args, self.dest, value)
        setattr(args, f"given_{self.dest}", True)


class _Arguments:
    """The arguments of a command, or of one of its groups. Each is declared by its usage, such as "--out DIR"."""

    def __init__(self, parser: Any) -> None:
        self.parser = parser

    def add(self, usage: str, words: str, **options: Any) -> None:
        name, _, placeholder = usage.partition(" ")
        if placeholder:
            options["metavar"] = placeholder
        if placeholder in PATHS:
            options["type"] = Path
        self.parser.add_argument(name, help=words, **options)

    def number(self, usage: str, words: str, kind: type, default: float) -> None:
        self.add(usage, f"{words} (default: {default:g})", type=kind, default=default)

    def remembered(self, usage: str, words: str, kind: type, default: Any) -> None:
        words = f"{words} (default: the last value used, or {default})"
        self.add(usage, words, type=kind, default=default, action=_Remembered)

    def parts(self) -> None:
        self.add("parts PART", f"{PARTS} (default: all)", nargs="*")

    def budget(self, words: str = BUDGET, default: str | None = argparse.SUPPRESS) -> None:
        self.add("--budget", words, action=_Remembered, choices=settings.BUDGETS, default=default)

    def group(self, title: str, description: str | None = None) -> "_Arguments":
        return _Arguments(self.parser.add_argument_group(title, description))


Action = Callable[[argparse.Namespace, Course], int]
NewCommand = Callable[[Action, str], _Arguments]


def parser() -> argparse.ArgumentParser:
    words = "With no command, put your hand-outs in work/ and open JupyterLab there."
    top = argparse.ArgumentParser(prog="labkit", description=words)
    top.add_argument("--version", action="version", version=f"labkit {__version__}")
    top.set_defaults(action=actions.open_lab)
    _Arguments(top).budget(f"{BUDGET} (default: $LABKIT_BUDGET, or lab)", default=None)
    _Arguments(top).add("--course DIR", COURSE)
    commands = top.add_subparsers(metavar="COMMAND")

    def command(action: Action, words: str) -> _Arguments:
        name = action.__name__.rstrip("_").replace("_", "-")
        sub = _Arguments(commands.add_parser(name, help=words, description=words))
        sub.parser.set_defaults(action=action)
        sub.add("--course DIR", COURSE, default=argparse.SUPPRESS)
        return sub

    for add_commands in (_for_students, _for_instructors, _for_graders, _for_authors):
        add_commands(command)
    return top


def _for_students(command: NewCommand) -> None:
    sub = command(actions.status, "show your progress in each part, from your saved notebooks")
    sub.add("folder DIR", "the folder of your notebooks (default: work/)", nargs="?")

    sub = command(actions.hand_in, "grade your code, and zip the notebook with the files that it needs")
    sub.add("notebook NOTEBOOK", "your saved notebook")
    sub.add("--out FILE.zip", "the zip to write (default: beside the notebook)")

    sub = command(chat.chat, "talk to a language model in the terminal, or pipe lines to it")
    words = "a saved model's folder, or a Hugging Face name (default: %(default)s)"
    sub.add("model MODEL", words, nargs="?", default=settings.CHAT_MODEL)
    hub = sub.group("options for a Hugging Face model")
    words = "the type of the weights (default: chosen by a quick trial)"
    hub.add("--precision", words, default="", choices=("int8", "bfloat16", "float32"))
    hub.number("--temperature T", "sample at this temperature; 0 is greedy", float, 0.0)
    hub.number("--max-tokens N", "the longest reply", int, 256)
    hub.number("--context N", "the most tokens to remember", int, 2048)

    sub = command(downloads.data, "download the corpora and pretrained models that parts need")
    sub.add("names NAME", f"{PARTS}, or a corpus such as multi30k (default: all)", nargs="*")
    sub.budget()


def _for_instructors(command: NewCommand) -> None:
    new = command(actions.new, "create a course folder with the given built-in parts and an example part")
    new.add("--syllabus NAME", "start from 14-weeks, 10-weeks or language-models", default="")
    handout = command(actions.handout, "write the students' notebooks, without answers or outputs")
    site = command(actions.site, "build the course as a static site, without answers")
    slides = command(actions.slides, "write a deck of lecture slides for each part, without answers")
    for sub in (new, handout, site, slides):
        sub.add("folder DIR", "the folder to write")
        sub.parts()

    sub = command(actions.import_, "add an nbgrader source notebook to your course as a new part")
    sub.add("notebook NOTEBOOK", "the notebook, with its solutions")
    sub.add("--as PART", "the part's name, such as 12a", dest="part", required=True)

    sub = command(actions.run, "run worked notebooks, and write them as .ipynb and HTML")
    sub.parts()
    sub.budget()
    sub.add("--out DIR", RESULTS, required=True)


def _for_graders(command: NewCommand) -> None:
    sub = command(actions.grade, "run and grade submissions, and write grades.csv and feedback")
    sub.add("path PATH", "a folder, a notebook, or a Canvas or Moodle zip")
    sub.budget()
    sub.add("--out DIR", RESULTS, required=True)
    sub.remembered("--seed", SEED, int, 0)
    sub.remembered("--off-spec SHARE", SHARE, float, OFF_SPEC)
    words = "the number of submissions to run at once (default: one for each core)"
    sub.add("--workers N", words, type=int, default=settings.cores())
    sub.add("--scheduler ADDRESS", "run the submissions on this Dask cluster")
    words = "run students' code without isolation, so that it can read and overwrite your files"
    sub.add("--no-sandbox", words, dest="sandbox", action="store_false")
    for limit in fields(Limits):
        sub.remembered(f"--{limit.name.replace('_', '-')} N", limit.metadata["help"], float, limit.default)

    words = "DIR remembers these for later runs. See docs/reference/gradebooks.md."
    book = sub.group("gradebook options", words)
    book.add("--roster FILE", "Canvas's gradebook export, or Moodle's grading worksheet")
    book.add("--column TITLE", "the roster's column to fill", default="")
    words = "an assignment to upload; may be repeated (default: the one that most students submitted)"
    book.add("--assignment NAME", words, action="append", default=[])
    words = "the translated name of a Moodle column; may be repeated"
    book.add("--header ENGLISH=YOURS", words, action="append", default=[])
    words = "the time zone of times without an offset (default: the course's)"
    book.add("--time-zone ZONE", words, default="")
    words = "how to read a date such as 3/9/2026"
    book.add("--date-order", words, default="", choices=("day-first", "month-first"))

    sub = command(actions.mark, "grade written answers in the browser")
    sub.add("folder DIR", "the folder that `labkit grade` wrote")
    sub.add("--as NAME", "the grader's name", dest="name", required=True)
    sub.add("--port N", "the port on 127.0.0.1 (default: any free port)", type=int, default=0)
    words = "print the page's address without opening it"
    sub.add("--no-browser", words, dest="browser", action="store_false")

    sub = command(actions.gradescope, "write an autograder bundle for Gradescope")
    sub.add("parts PART", PARTS, nargs="+")
    sub.add("--out FILE.zip", "the bundle to write", required=True)
    sub.number("--seed", SEED, int, 0)
    sub.number("--off-spec SHARE", SHARE, float, OFF_SPEC)
    sub.number("--cell-seconds N", "time limit for each cell and each check", float, 60)
    sub.number("--minutes N", "the autograder's timeout on Gradescope", float, 10)


def _for_authors(command: NewCommand) -> None:
    words = "run the unit tests and every notebook at the smoke budget, or only the given parts"
    sub = command(actions.test, words)
    sub.parts()
    sub.add("--quick", "run only the fast tests, which start no kernel or browser", action="store_true")

    words = "run notebooks on the real data, and compare their outputs with the stored ones"
    sub = command(actions.verify, words)
    sub.parts()
    sub.budget()
    sub.number("--seed", "the random seed; any seed should pass", int, 0)

    sub = command(actions.store, "for authors: update the notebooks' stored outputs and tolerances")
    sub.parts()
    words = "the seeds to run; seed 0 gives the stored outputs (default: 0 1 2)"
    sub.add("--seeds SEED", words, type=int, nargs="+", default=[0, 1, 2])
    sub.add("--out DIR", "keep each executed notebook and its checkpoints in this folder")

    sub = command(actions.draw, "for authors: add or update the diagrams that the notebooks refer to")
    sub.parts()

    sub = command(actions.bench, "run benchmarks; write results.json and save each trained model")
    sub.add("names NAME", BENCHMARKS, nargs="*")
    sub.budget()
    sub.add("--peer PYTHON", "for nbgrader and joey: a Python that has that program")
    sub.add("--out DIR", RESULTS, required=True)
    sub.number("--seeds N", "the number of seeds to average over", int, 1)
    words = "compare the speedrun with nn.Transformer and the original assignment's model"
    sub.add("--baseline", words, action="store_true")
