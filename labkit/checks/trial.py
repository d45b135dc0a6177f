"""One check in progress: it builds and calls the answer safely, and collects the findings."""

import inspect
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from labkit.checks import weights
from labkit.checks.arguments import copy_data, describe, is_changed, show
from labkit.checks.locate import asks_for_gpu, failing_line, is_bare_stub, is_stub, is_stub_only_in_init
from labkit.checks.report import CaseResult, Finding, Level, undecided
from labkit.checks.watch import Watch


class Unanswered(Exception):
    """The answer is still the hand-out's placeholder. The argument quotes its line, if there is other code."""


class Failure(Exception):
    """An error that leaves no result to compare. Unless a probe catches it, the answer is wrong."""

    def __init__(self, tag: str, text: str) -> None:
        super().__init__(text)
        self.tag = tag
        self.text = text


def accepts(function: Any, args: tuple[Any, ...]) -> bool:
    """Return whether a function, or a module's `forward`, takes these arguments."""
    try:
        inspect.signature(function.forward if isinstance(function, nn.Module) else function).bind(*args)
    except TypeError:
        return False
    except ValueError:
        pass  # a built-in with no signature
    return True


def refuse_built(answer: Any) -> None:
    """Fail if the student passed an instance where the exercise asks for a class."""
    if isinstance(answer, nn.Module):
        name = type(answer).__name__
        raise Failure(
            "not_a_class", f"You passed a built module. Pass the class itself: {name}, not {name}(...)."
        )


class Trial:
    """What a probe is given. It holds the answer and the reference, runs the answer, and collects the findings.

    >>> def probe(trial):
    ...     assert trial.call(trial.answer, 2) == 4, "Twice 2 is 4."
    >>> double = checks.Exercise("double", "function (x) -> number", lambda x: 2 * x, probe)
    >>> labkit.check(double, lambda x: x).findings[0].text
    'Twice 2 is 4.'
    """

    def __init__(
        self, answer: Any, signature: str, seed: int, cleanup: ExitStack, reference: Any = None
    ) -> None:
        self._answer = answer
        self.signature = signature
        self.reference = reference
        self.generator = torch.Generator().manual_seed(seed)
        self.watch = Watch()
        self.findings: dict[str, Finding] = {}
        self.cases: list[CaseResult] = []
        self.raised: set[type[BaseException]] = set()
        self.faults = 0  # how often something worse than a warning has been reported
        self.on_result: Callable[[Any], None] = lambda result: None  # sees what each `call` returns
        self._cleanup = cleanup
        self._has_answered = False
        self._is_running = False
        self._was_read = False

    @property
    def answer(self) -> Any:
        """The student's function or class."""
        self._was_read = True
        return self._answer

    @property
    def has_evidence(self) -> bool:
        """False if no probe looked at the answer, or if every call of it raised an error."""
        return self._was_read and (self._has_answered or not self.raised)

    def randn(self, *shape: int) -> Tensor:
        """Draw standard normal numbers that depend only on the check's seed."""
        return torch.randn(shape, generator=self.generator)

    def add(self, level: Level, tag: str, text: str) -> None:
        """Record a finding. The first one with each tag is kept, unless it was only a warning."""
        self.faults += level != "warning"
        if tag not in self.findings or (self.findings[tag].level == "warning" and level != "warning"):
            self.findings[tag] = Finding(level, tag, text)

    def report(self, finding: Finding | None) -> None:
        """Record a finding, if there is one."""
        if finding:
            self.add(finding.level, finding.tag, finding.text)

    def wrong(self, tag: str, text: str) -> None:
        """Report a mistake that makes the answer wrong."""
        self.add("wrong", tag, text)

    def off_spec(self, tag: str, text: str) -> None:
        """Report that the answer works, but is not what was asked."""
        self.add("off-spec", tag, text)

    def warn(self, tag: str, text: str) -> None:
        """Add a note that does not change the verdict."""
        self.add("warning", tag, text)

    def cannot_tell(self, reason: str) -> None:
        """Report that the probe cannot decide. The answer does not pass, and the grader asks a person."""
        self.report(undecided(reason))

    def run(self, probe: Callable[["Trial"], object]) -> None:
        """Run a probe. A `Failure` or a failed `assert` ends it, and makes the answer wrong."""
        try:
            probe(self)
        except Failure as failure:
            self.wrong(failure.tag, failure.text)
            if failure.__cause__ and not isinstance(failure.__cause__, Failure):
                self.raised.add(type(failure.__cause__))
        except AssertionError as error:
            self.wrong("assertion", str(error).strip()[:400] or "It fails an assertion in the check.")

    def input_modified(self, index: int) -> None:
        """Report that the answer changed the argument at this index."""
        self.wrong(
            "input_modified",
            f"Argument {index + 1} was different after the call, and the caller still needs it. Look for an in-place "
            "step: += or *=, an assignment to an item or a slice, .append(), .sort(), or a method that ends in _.",
        )

    @property
    def mistaken(self) -> bool:
        """Whether anything worse than a warning has been found."""
        return any(finding.level != "warning" for finding in self.findings.values())

    def found(self, *tags: str) -> bool:
        """Return whether any of these tags has been reported."""
        return any(tag in self.findings for tag in tags)

    @contextmanager
    def through(self, wrapper: Any) -> Iterator[None]:
        """Make probes call `wrapper` in place of the answer, within the block."""
        answer = self.answer
        self._answer = wrapper
        try:
            yield
        finally:
            self._answer = answer

    def build(self, *args: Any, randomize: bool = True) -> nn.Module:
        """Build the answer with these arguments, in eval mode and, by default, with new random weights."""
        refuse_built(self.answer)  # a handed-out check has no reference to show that it wants a class
        module = self.guarded(self.answer, args, f"Building it with ({', '.join(map(describe, args))})")
        if not isinstance(module, nn.Module):
            raise Failure(
                "not_a_module", f"Your answer is not an nn.Module. It should be a {self.signature}."
            )
        if not hasattr(module, "_modules"):
            raise Failure(
                "crash", "Your __init__ never calls super().__init__(), so torch cannot run the module."
            )
        # A layer may be a global or a class attribute, and so outlive the check.
        for layer in weights.layers(module):
            self._cleanup.callback(setattr, layer, "training", layer.training)
            layer.training = False
        for parameter in weights.trainable(module, scalars=True):
            self._cleanup.callback(setattr, parameter, "data", parameter.data)
        if randomize:
            weights.randomise(module, self.generator)
        self.watch.devices.move(module)
        return module

    def call(self, function: Callable[..., Any], *args: Any, may_change: Container[int] = ()) -> Any:
        """Call the student's code on deep copies of the arguments, and report any that it changes.

        Functions, modules and other objects with methods are passed as they are, so a probe can hand in a spy.
        """
        copies = tuple(map(copy_data, args))
        result = self.guarded(function, copies, f"Calling it on ({show(*args)})")
        for index, (before, after) in enumerate(zip(args, copies, strict=True)):
            if index not in may_change and is_changed(before, after):
                self.input_modified(index)
        self.on_result(result)
        return result

    def guarded(self, function: Callable[..., Any], args: tuple[Any, ...], doing: str) -> Any:
        """Run the student's code on the arguments themselves. An exception becomes a Failure or Unanswered."""
        self.watch.linear_uses.clear()
        self.watch.devices.begin(function, args)
        was_running = self._is_running
        self._is_running = True
        try:
            with nullcontext() if was_running else self.watch:
                result = function(*args)
        except (KeyboardInterrupt, Failure, Unanswered):
            raise
        except BaseException as error:
            self.raised.add(type(error))
            raise self._explained(error, function, args, doing) from error
        finally:
            self._is_running = was_running
        if not inspect.isclass(function.func if isinstance(function, partial) else function):
            self._has_answered = True
        return result

    def _explained(self, error: BaseException, function: Any, args: tuple[Any, ...], doing: str) -> Exception:
        line = failing_line(error)
        if is_stub(error) and not self._has_answered:
            if is_stub_only_in_init(self.answer):
                return Failure(
                    "stub_left", f"The hand-out's placeholder is still in your answer. Delete it.{line}"
                )
            return Unanswered("" if is_bare_stub(error) else line)
        if isinstance(error, TypeError) and not accepts(function, args):
            text = f"{doing} failed: it takes other arguments. The exercise asks for a {self.signature}."
            return Failure("wrong_signature", text)
        reason = str(error).strip().partition("\n")[0][:200]
        text = f"{doing} raised {type(error).__name__}{': ' if reason else ''}{reason}{line}"
        if asks_for_gpu(error) and not torch.cuda.is_available():
            return Failure("forced_cuda", f"Your code asks for a GPU, and there is none here. {text}")
        return Failure("crash", text)
