"""Run one exercise's probe on one answer, without side effects."""

import inspect
from contextlib import ExitStack
from typing import Any

import torch

from labkit import interrupts
from labkit.checks.isolation import isolate
from labkit.checks.locate import failing_line
from labkit.checks.registry import Exercise
from labkit.checks.report import Finding, Report
from labkit.checks.trial import Failure, Trial, Unanswered, describe, refuse_built
from labkit.support.check_files import CheckError

HOLD = 1.0  # seconds for which Stop waits for the check's end, before it interrupts the answer
HABITS = {  # for an event of the `Watch`: the tag and the text of its warning
    "gpu": (
        "forced_cuda",
        "Your code moves a tensor to a GPU, and there is none here. The check ignored that move, but the code "
        "will not run on this machine. Take the device from one of the inputs.",
    ),
    "no_device": (
        "no_device",
        "This will fail on a GPU: a tensor that was made with no device stays on the CPU, and here it meets "
        "one that follows your inputs. Make it with an input's `device=`, or register it as a buffer.",
    ),
    "live_dropout": (
        "dropout_in_eval",
        "Dropout stays on after .eval(), so your test results will be noisy.",
    ),
}


def examine(task: Exercise, answer: Any, seed: int) -> Report:
    """Check an answer. Raises CheckError if the check itself is at fault."""
    with interrupts.guarded(HOLD), ExitStack() as cleanup:
        isolate(cleanup, seed)
        trial = Trial(answer, task.signature, seed, cleanup, task.reference)
        try:
            trial.run(lambda _: _admit(task, answer))
            if not trial.mistaken:
                trial.run(task.probe)
            if not trial.mistaken and not trial.has_evidence:
                trial.cannot_tell("The check ended before your answer had given it a result.")
        except Unanswered as line:
            text = f"It stopped at this line, which must go once your answer is written:{line}"
            return Report(task.name, (Finding("unanswered", "unanswered", text if str(line) else ""),))
        except CheckError:
            raise
        except Exception as error:
            if answer is task.reference:
                raise CheckError(
                    f"The check of {task.name} crashes on its own reference: {error!r:.200}"
                ) from error
            examine(task, task.reference, seed)  # if that crashes too, the answer is not at fault
            trial.raised.add(type(error))
            reason = f"{type(error).__name__}: {str(error)[:160]}{failing_line(error)}"
            trial.wrong(
                "unreadable", f"The check could not read your result. It expects a {task.signature}. {reason}"
            )
        uses_labkit = _report_finished_parts(task, trial)
        for event, (tag, text) in HABITS.items():
            if trial.watch.saw(event) and not (event == "gpu" and torch.cuda.is_available()):
                trial.warn(tag, text + trial.watch.line(event))
    findings = tuple(trial.findings.values())
    return Report(task.name, findings, frozenset(trial.raised), uses_labkit, cases=tuple(trial.cases))


def _admit(task: Exercise, answer: Any) -> None:
    if answer is None or answer is ...:
        raise Unanswered
    if inspect.isclass(task.reference):
        refuse_built(answer)
    if not (callable(answer) or task.any_value):
        got = f"a tensor of shape {describe(answer)}" if torch.is_tensor(answer) else describe(answer)
        raise Failure("not_callable", f"You passed {got}. The exercise asks for a {task.signature}.")


def _report_finished_parts(task: Exercise, trial: Trial) -> bool:
    """Report the forbidden parts that the answer ran, and return whether one of them is labkit's."""
    uses_labkit = False
    for part in (each for each in (task.reference, *task.forbidden) if hasattr(each, "__name__")):
        code = getattr(inspect.unwrap(getattr(part, "forward", part)), "__code__", None)
        used = id(code) in trial.watch.callers if code else trial.watch.saw(part.__name__)
        if used or trial.answer is part:
            module = str(getattr(part, "__module__", ""))
            ours = module.startswith("labkit")
            owner = "labkit" if ours else "the course" if part is task.reference else "torch"
            uses_labkit |= ours
            text = f"Your answer runs {owner}'s finished {part.__name__}. The exercise is to write that step yourself."
            trial.off_spec("finished_part", text)
    return uses_labkit
