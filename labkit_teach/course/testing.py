"""Run pytest and nbval as `labkit test` and `labkit verify` do."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from labkit import settings
from labkit_teach.course import notebooks


def run_pytest(paths: Sequence[Path], budget: str, options: Sequence[str] = (), seed: int = 0) -> int:
    """Run pytest on `paths`, sending the notebooks through nbval, and return the exit status."""
    environment = notebooks.kernel_environment(budget, real_data=True, seed=seed)
    seconds = notebooks.CELL_SECONDS[budget] or 10**7
    command = [sys.executable, "-m", "pytest", "-p", "labkit_teach.course.plugin", "-p", "no:cacheprovider"]
    command += ["--nbval", "--nbval-current-env", f"--nbval-cell-timeout={seconds}"]
    if len(paths) > 1:  # small models gain little from a second thread, so files run side by side
        workers = min(settings.cores(), len(paths), 4)
        environment.setdefault("OMP_NUM_THREADS", str(settings.cores() // workers))
        command += ["-n", str(workers), "--dist", "loadfile", "--no-loadscope-reorder"]
    if budget == "smoke" and all(path.is_relative_to(settings.ROOT) for path in paths):  # labkit's own
        environment["PYTHONWARNDEFAULTENCODING"] = "1"
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or every new process would compile labkit again
    status = subprocess.call([*command, *options, *map(str, paths)], env=environment, cwd=settings.ROOT)
    return min(abs(status), 1)
