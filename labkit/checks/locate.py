"""Finding the student's own line among the frames of a stack or a traceback."""

import dis
import linecache
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

import torch

_TORCH = str(Path(torch.__file__).parent)
_LIBRARIES = (
    _TORCH,
    str(Path(__file__).parent.parent / "checks"),
    str(Path(__file__).parent.parent / "models"),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    "<frozen",
)


def student_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first of these frames that no library owns, as the end of a message; "" if there is none."""
    for frame, number in frames:
        code = frame.f_code
        if not code.co_filename.startswith(_LIBRARIES):
            source = linecache.getline(code.co_filename, number).strip()[:120]
            return f"\n    line {number}, in {code.co_name}" + (f": {source}" if source else "")
    return ""


def current_line(frame: FrameType) -> str:
    return student_line(traceback.walk_stack(frame))


def failing_line(error: BaseException) -> str:
    return student_line(reversed(list(traceback.walk_tb(error.__traceback__))))


def is_stub(error: BaseException) -> bool:
    """Whether this is a `raise NotImplementedError`. torch raises it too, for a missing forward or dtype."""
    last = error.__traceback__
    if not isinstance(error, NotImplementedError) or last is None:
        return False
    while last.tb_next:
        last = last.tb_next
    code = last.tb_frame.f_code
    return dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS" and not code.co_filename.startswith(
        _TORCH
    )
