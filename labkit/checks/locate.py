"""Find the student's own line in a stack or a traceback, and classify the error raised there."""

import dis
import inspect
import linecache
import os
import re
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from labkit import settings

_TORCH = str(Path(torch.__file__).parent)
_LIBRARIES = (
    _TORCH,
    *(f"{package}{os.sep}" for package in settings.PACKAGES),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    "<frozen",
)


def _student_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """Quote the first of these frames that is not in a library, for the end of a message, or return ""."""
    for frame, number in frames:
        code = frame.f_code
        if not code.co_filename.startswith(_LIBRARIES):
            source = linecache.getline(code.co_filename, number).strip()[:120]
            return f"\n    line {number}, in {code.co_name}" + (f": {source}" if source else "")
    return ""


def current_line(frame: FrameType) -> str:
    """Quote the line of the student's code that is running."""
    return _student_line(traceback.walk_stack(frame))


def failing_line(error: BaseException) -> str:
    """Quote the last line of the student's code in a traceback."""
    return _student_line(reversed(list(traceback.walk_tb(error.__traceback__))))


def _is_raised_by_student(error: BaseException) -> bool:
    """Return whether an error comes from a `raise` statement outside torch."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or last.tb_frame.f_code.co_filename.startswith(_TORCH):
        return False
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def is_stub(error: BaseException) -> bool:
    """Return whether the error is a placeholder's `raise NotImplementedError`, and not one from torch."""
    return isinstance(error, NotImplementedError) and _is_raised_by_student(error)


def is_bare_stub(error: BaseException) -> bool:
    """Return whether the function that raised the error contains nothing but the placeholder."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return set(frame.f_code.co_names) <= {"super", "__init__", "NotImplementedError"}


def is_stub_only_in_init(answer: Any) -> bool:
    """Return whether a class with a `forward` has the placeholder in its `__init__`, but in no other method."""
    if not inspect.isclass(answer) or not hasattr(answer, "forward"):
        return False
    methods = {**vars(answer), "__init__": answer.__init__, "forward": answer.forward}
    codes = {name: method.__code__ for name, method in methods.items() if inspect.isfunction(method)}
    return [name for name, code in codes.items() if "NotImplementedError" in code.co_names] == ["__init__"]


def is_gpu(value: Any) -> bool:
    """Return whether a value names a GPU device."""
    return isinstance(value, str | torch.device) and str(value).startswith(("cuda", "mps"))


def asks_for_gpu(error: BaseException) -> bool:
    """Return whether an error arose in torch.cuda, or is torch's own complaint about a GPU."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__))
    if any(Path(file).is_relative_to(Path(_TORCH, "cuda")) for file in files):
        return True
    is_from_torch = isinstance(error, RuntimeError | TypeError) and not _is_raised_by_student(error)
    return is_from_torch and bool(re.search(r"\b(CUDA|MPS)\b|torch\.cuda\.", str(error)))
