"""The object that a notebook calls `lab`: its budget, its data, its answers and its results."""

import hashlib
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import torch
from IPython.display import display
from packaging.version import Version

import labkit
from labkit import checks, context, data, models, settings
from labkit.checks.runner import examine
from labkit.data.corpora import catalogue, own
from labkit.data.tokens.pretrained_bpe import HubPairs
from labkit.session import earlier, lesson_copy, running_cell
from labkit.session.results import Results
from labkit.support import caveats, edited_modules, hub, outputs, parts_in_use, stop_button

T = TypeVar("T")
RANKS = {"correct": 3, "off-spec": 2, "unanswered": 0}  # any other verdict ranks 1
KERNEL_STATUS = "labkit_teach.saved_notebooks.kernel_status"  # loaded by name, and only when it is asked for
PERSONAL_SEEDS = 999_999  # few enough that 1000 times a seed is still a valid seed for NumPy
STOP_BORROWING = "take out `borrow=True` and run again from there"
UNTRAINED = "untrained stand-in model", "A TINY UNTRAINED MODEL"  # its caveat, and its announcement


def start(needs: str = "0.1", *, student: str | int | None = None) -> "Session":
    """Start a notebook's session, seed PyTorch and show the budget and device. Return the session.

    `needs` is the version of labkit that the notebook was written for. If there is a `student` id, the seed is
    computed from it.

    >>> lab = labkit.start()
    labkit ...: smoke budget, seed 0, ...
    >>> lab = labkit.start(student="s1234567")
    labkit ...: smoke budget, seed 449357, ...
    """
    if Version(needs) > Version(labkit.__version__):
        raise settings.LabkitError(
            f"This notebook needs labkit {needs}, but {labkit.__version__} is installed. "
            "Update labkit (in a clone: pull, then run `python lab.py`), and restart the kernel."
        )
    lab, previous = Session(), context.current()
    if student is not None and (student_id := str(student).strip().casefold()):
        lab.seed = 1 + int(hashlib.sha256(student_id.encode()).hexdigest(), 16) % PERSONAL_SEEDS
    elif student is not None:
        _warn('Type your student id in labkit.start(student="..."), and run all the cells again.')
    if running_cell.installed() and isinstance(previous, Session):
        for source, caveat in previous._caveats_by_source.items():  # the variables are still there too
            lab._set_caveat(source, caveat)
    else:
        parts_in_use.in_use.clear()
    stop_button.install()
    running_cell.install()
    lab.open()
    lab.checkpoints = None if lab.fresh else Path(".labkit-checkpoints").resolve()
    lab.reseed()
    if running_cell.installed():
        lesson_copy.supply(Path.cwd())
    where = f"{settings.device()}, {torch.get_num_threads()} thread(s)"
    words = f"labkit {labkit.__version__}: {lab.budget} budget, seed {lab.seed}, {where}"
    display(outputs.Illustration("set-up", words))
    return lab


@dataclass(eq=False, repr=False)
class Session(Results):
    """The state of one notebook. It holds only plain values, so a copy can be sent to another machine."""

    scratch: Path = field(init=False)  # a folder for results that must not outlive the session
    stand_ins: list[str] = field(default_factory=list)  # "starter" and "own", once such data has been loaded
    notebooks: Path = field(default_factory=settings.notebooks)  # the folder that holds the earlier parts
    _caveats_by_source: dict[str, str] = field(default_factory=dict, init=False)  # exercise, corpus or model

    def __post_init__(self) -> None:
        self.scratch = Path(tempfile.gettempdir(), f"labkit-{uuid.uuid4().hex}")
        weakref.finalize(self, shutil.rmtree, self.scratch, ignore_errors=True)

    @property
    def borrowed(self) -> set[str]:
        """The exercises for which labkit's part, or a stand-in, is in use."""
        return set(caveats.exercises_in(self.caveats, caveats.BORROWED, caveats.STAND_IN))

    def pick(self, *, smoke: T, lab: T, full: T) -> T:
        """Return the argument that is named after the session's budget.

        >>> lab.pick(smoke=1, lab=10, full=100)
        1
        """
        return {"smoke": smoke, "lab": lab, "full": full}[self.budget]

    def file(self, name: str) -> Path:
        """Return a path for a result called `name`, in a folder of `results/` for this budget and kind of data.

        A run that is being tested or graded gets a temporary folder, so that it never reuses an earlier result.

        >>> lab.file("sweep.json").name
        'sweep.json'
        """
        if self.budget == "smoke" or self.fresh:
            self.scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
            return self.scratch / name
        folder = Path("results", "-".join([self.budget, *self.stand_ins]))
        folder.mkdir(parents=True, exist_ok=True)
        return folder / name

    def reseed(self) -> None:
        """Seed PyTorch with the session's seed, so that running a cell twice builds the same model.

        >>> lab.reseed()
        >>> model = nn.Linear(4, 2)
        """
        torch.manual_seed(self.seed)

    def load(self, name: str, **yours: own.Source) -> data.Corpus:
        """Load the corpus called `name`, or your own files or rows in its place, as in `train="mine.tsv"`.

        Starter data and your own data are announced, and the results that follow are labelled.

        >>> corpus = lab.load("udpos")
        {...STARTER DATA stands in for udpos...
        >>> len(corpus["train"])
        400
        """
        corpus = catalogue.read(name, yours, self)
        kind = "own" if yours else "starter"
        if (yours or corpus.starter) and kind not in self.stand_ins:
            self.stand_ins.append(kind)
        self._set_caveat(f"own {name}", "your own data" if yours else "")
        self._set_caveat(f"starter {name}", "starter data" if corpus.starter else "")
        if yours:
            _warn(f"Your own data stands in for {corpus}. The figures will not match the text.")
        if leak := corpus.leak():
            _warn(leak)
        if corpus.starter:
            _warn(
                f"STARTER DATA stands in for {name}. {corpus.starter} Everything runs, but the figures "
                "are not comparable with the real ones, and will not match the text."
            )
        return corpus

    def pretrained(self, name: str, texts: Iterable[str]) -> models.Pretrained:
        """Load the Hugging Face model `name` or, failing that, make a tiny untrained one for the words of `texts`.

        >>> model = lab.pretrained("distilgpt2", ["the cat sat", "the dog ran"])
        {...A TINY UNTRAINED MODEL stands in for distilgpt2...
        """
        found = self._from_hub(name, models.Pretrained.from_hub, *UNTRAINED)
        return found or models.Pretrained.untrained(name, texts)

    def from_pretrained(self, auto_class: Any, name: str, **options: Any) -> tuple[Any, Any]:
        """Return `auto_class.from_pretrained(name, **options)` and its tokenizer or, failing that, tiny stand-ins.

        `auto_class` is one of transformers' `AutoModel` classes. The model is in float32, on the CPU.

        >>> from transformers import AutoModelForCausalLM
        >>> model, tokenizer = lab.from_pretrained(AutoModelForCausalLM, "HuggingFaceTB/SmolLM2-135M")
        {...A TINY UNTRAINED MODEL stands in for HuggingFaceTB/SmolLM2-135M...
        """
        found = self._from_hub(name, partial(hub.load_as, auto_class, **options), *UNTRAINED)
        return found or hub.untrained_as(auto_class, name, **options)

    def pretrained_merges(self, name: str, texts: Iterable[str]) -> HubPairs:
        """Load the byte-level BPE of the Hugging Face model `name` or, failing that, train a tiny one on `texts`.

        >>> tokenizer = lab.pretrained_merges("distilgpt2", ["the cat sat", "the dog ran"])
        {...A TINY TOKENISER stands in for distilgpt2...
        """
        found = self._from_hub(name, HubPairs.from_hub, "stand-in tokeniser", "A TINY TOKENISER")
        return found or HubPairs.trained(texts)

    def use(
        self, exercise: str | checks.Exercise, answer: Any, borrow: bool = False, *, stand_in: Any = None
    ) -> Any:
        """Return your `answer` to an `exercise`, or labkit's own if you have none yet or ask to `borrow` it.

        Results are labelled while a borrowed or failing part is in use. A course's own exercise has no answer to
        lend, so its notebook may offer a `stand_in`. You can assign the result to the answer's own name.

        >>> def positions(length, d_model):
        ...     raise NotImplementedError
        >>> positions = lab.use("sinusoidal-positions", positions)
        {...Going on with labkit...s own sinusoidal-positions...
        >>> positions(5, 8).shape
        torch.Size([5, 8])
        """
        task = checks.exercise(exercise)
        remedy = STOP_BORROWING if borrow else "answer the exercise and run again from there"
        answer = parts_in_use.students_own(task.name, answer, self.caveats)
        if borrow:
            verdict = "unanswered"
        elif task.name in self.withheld:
            verdict = "withheld" if task.name in parts_in_use.answered else "unanswered"
        else:
            verdict = examine(task, answer, self.seed).verdict
        return self._choose(task, answer, verdict, remedy, stand_in)

    def earlier(
        self, part: str, exercise: str | checks.Exercise, borrow: bool = False, *, stand_in: Any = None
    ) -> Any:
        """Do what `use` does, for your answer to an `exercise` in the saved notebook of an earlier `part`.

        >>> cell_class = lab.earlier("2a", "lstm-cell")
        {...Going on with labkit...s own lstm-cell...
        """
        task = checks.exercise(exercise)
        if borrow or task.name in self.withheld:
            return self._choose(task, None, "unanswered", STOP_BORROWING, stand_in)
        tried, folder = [], self.notebooks
        if settings.holds_worked_notebooks(folder) and not earlier.is_asked(folder, part, task.name):
            folder = settings.ROOT / "notebooks"  # the course omits the part that its outputs came from
        for rebuilt in earlier.answers(folder, part, task.name, self):
            tried.append((examine(task, rebuilt.answer, self.seed).verdict, rebuilt))
            if tried[-1][0] == "correct":
                break
        nothing = "unanswered", earlier.Rebuilt(None)
        verdict, best = max(tried, key=lambda each: RANKS.get(each[0], 1), default=nothing)
        remedy = f"answer it in {part}, save that notebook, and run this cell again"
        if not earlier.copies_of(self.notebooks, part):
            remedy += f" ({part} is not in this folder; your course may leave it out)"
        elif verdict != "correct" and (best.problem or best.passed):
            changed = "it passed its saved check, but it has changed since or needs a deleted cell"
            _warn(f"Your {task.name} could not be rebuilt from {part}: {best.problem or changed}.")
            remedy = f"make {part} run from the top, save it, and run this cell again"
        elif not earlier.is_asked(self.notebooks, part, task.name):
            remedy += f" (the {part} in this folder does not have it; your course may leave it out)"
        return self._choose(task, best.answer, verdict, remedy, stand_in)

    def status(self) -> None:
        """Show your points so far, what is wrong, borrowed or unanswered, and what to do next.

        >>> lab.status()
        Nothing shows yet which part this is, or what it is worth...
        """
        import_module(KERNEL_STATUS).show_status(self)

    def hand_in(self, out: str | Path | None = None) -> None:
        """Grade the saved notebook as the grader will, and zip it with the files that it needs.

        The zip file is written to `out`, or else beside the notebook.

        >>> lab.hand_in("2a.zip")
        Nothing was packed: this notebook's file cannot be found...
        """
        import_module(KERNEL_STATUS).hand_in(self, out)

    def _from_hub(self, name: str, fetch: Callable[[str], T], caveat: str, stand_in: str) -> T | None:
        """Return `fetch(name)` or, after announcing the stand-in, None."""
        why = "The smoke budget downloads nothing."
        if self.budget != "smoke":
            try:
                found = fetch(name)
                self._set_caveat(f"{stand_in} {name}", "")
                return found
            except OSError as error:
                why = f"It could not be fetched from the Hugging Face hub ({str(error).splitlines()[0]})"
                if not self.starter_allowed:
                    raise settings.LabkitError(f"{name} is needed. {why}") from None
        self._set_caveat(f"{stand_in} {name}", caveat)
        _warn(f"{stand_in} stands in for {name}. {why} Everything runs, but shows nothing of pretraining.")
        return None

    def _choose(self, task: checks.Exercise, answer: Any, verdict: str, remedy: str, stand_in: Any) -> Any:
        """Return the part to use, and replace the exercise's caveat."""
        part, caveat = answer, ""
        substitute = task.reference if stand_in is None else stand_in
        if verdict == "unanswered":
            if substitute is None:
                raise settings.LabkitError(f"This course has no {task.name} to lend. To go on, {remedy}.")
            part = substitute
            caveat = (caveats.BORROWED if stand_in is None else caveats.STAND_IN).format(task.name)
            _warn(f"Going on with {caveat}. To use yours, {remedy}.")
        elif verdict == "wrong":
            caveat = caveats.FAILING.format(task.name)
            offer = "" if substitute is None else " If you are stuck, add `borrow=True` to use labkit's."
            _warn(f"Going on, but {caveat}.{offer}")
        self._set_caveat(task.name, caveat)
        parts_in_use.remember(task.name, answer, part, caveat)
        return part

    def _set_caveat(self, source: str, caveat: str) -> None:
        """Replace the caveat that comes from an exercise, corpus or model. An empty one removes it."""
        old = self._caveats_by_source.pop(source, "")
        if old in self.caveats and old not in self._caveats_by_source.values():
            self.caveats.remove(old)
        if caveat:
            self._caveats_by_source[source] = caveat
            if caveat not in self.caveats:
                self.caveats.append(caveat)

    def _caveats_now(self) -> list[str]:
        if self.fresh:  # the notebook is run once, from top to bottom
            return list(self.caveats)
        modules = ["a .py file was edited after its import"] if edited_modules.warnings() else []
        return self.caveats + parts_in_use.edited() + modules

    def _caveats_of(self, models: tuple) -> list[str]:
        return super()._caveats_of(models) if models else running_cell.caveats()


def _warn(words: str) -> None:
    display({"text/plain": words, "text/html": outputs.banner(words, "#de8f05")}, raw=True)
