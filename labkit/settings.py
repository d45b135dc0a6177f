"""Settings from the environment: the budget, the seed, the device and the course's folders."""

import os
import sys
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

BUDGETS = ("smoke", "lab", "full")
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"  # the default of `labkit chat`
PACKAGE = Path(__file__).resolve().parent
PACKAGES = tuple(PACKAGE.with_name(name) for name in ("labkit", "labkit_exercises", "labkit_teach"))
IN_CHECKOUT = not (PACKAGE / "bundled").is_dir()
ROOT = PACKAGE.parent if IN_CHECKOUT else PACKAGE / "bundled"  # holds notebooks/ and data/manifest.json


class LabkitError(Exception):
    """An error that the user can correct. It is shown as a sentence, without a traceback."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


class UsageError(LabkitError):
    """An invalid command or setting."""


def budget() -> str:
    name = os.environ.get("LABKIT_BUDGET") or "lab"
    if name not in BUDGETS:
        raise UsageError(f"LABKIT_BUDGET is {name!r}; it must be one of {', '.join(BUDGETS)}.")
    return name


def seed() -> int:
    text = os.environ.get("LABKIT_SEED") or "0"
    if not text.isdecimal():
        raise UsageError(f"LABKIT_SEED is {text!r}; it must be a whole number, 0 or more.")
    return int(text)


def _trial_error(chosen: "torch.device") -> str | None:
    """Run one operation on a device, and return the first line of its error, if there is one."""
    import torch

    try:
        (torch.ones(1, device=chosen) + 1).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:  # each backend fails in its own way
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None


@cache
def _gpu_works() -> bool:
    """Try the GPU once, because torch also reports one that is too old for its build as available."""
    import torch

    if error := _trial_error(torch.device("cuda")):
        print(
            f"torch {torch.__version__} cannot use this GPU ({error}), so labkit will use the CPU. "
            "If the GPU is old, choose another one, or install a torch that was built for an earlier CUDA.",
            file=sys.stderr,
        )
    return not error


def device() -> "torch.device":
    """Return the device that LABKIT_DEVICE names, or else a GPU that works, or else the CPU."""
    import torch

    name = os.environ.get("LABKIT_DEVICE", "").strip()
    if not name:
        return torch.device("cuda" if torch.cuda.is_available() and _gpu_works() else "cpu")
    try:
        chosen = torch.device(name)
    except RuntimeError:
        raise UsageError(
            f"LABKIT_DEVICE is {name!r}; it must be a device such as cpu, cuda:0 or mps."
        ) from None
    if chosen.type != "cpu" and _trial_error(chosen):
        raise UsageError(
            f"LABKIT_DEVICE is {name!r}, which torch {torch.__version__} cannot use on this machine; "
            "unset it, or set it to cpu."
        )
    return chosen


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def starter_allowed() -> bool:
    """Tell whether starter data may replace a corpus. It may not while results are being verified."""
    return os.environ.get("LABKIT_REAL_DATA") != "1"


def fresh() -> bool:
    """Tell whether earlier runs must be ignored, as they are while a notebook is tested or verified."""
    return os.environ.get("LABKIT_FRESH") == "1" or not starter_allowed()


def withheld() -> frozenset[str]:
    """The exercises whose answers the grader does not let a notebook call."""
    return frozenset(os.environ.get("LABKIT_WITHHELD", "").split())


def in_the_grader() -> bool:
    return "LABKIT_WITHHELD" in os.environ


def notebooks() -> Path:
    """Return the folder of the earlier parts: beside the notebook, unless a command runs it elsewhere."""
    return Path(os.environ.get("LABKIT_NOTEBOOKS") or ".").resolve()


def holds_worked_notebooks(folder: Path) -> bool:
    return folder.name == "notebooks" and (folder.parent / "course.toml").exists()


def checks() -> Path:
    """Return the folder of the course's own checks: beside a hand-out, or one level above a worked notebook."""
    here = notebooks()
    is_worked = holds_worked_notebooks(here)
    return Path(os.environ.get("LABKIT_CHECKS") or (here.parent if is_worked else here) / "checks")


def downloads() -> Path:
    import platformdirs  # here, so that `import labkit` works with nothing else installed

    user_cache = platformdirs.user_cache_path("labkit", appauthor=False)
    usual = ROOT / "data" / "downloads" if IN_CHECKOUT else user_cache
    return Path(os.environ.get("LABKIT_DATA_DIR") or usual)
