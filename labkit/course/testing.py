"""Run pytest and nbval as `labkit test` and `labkit verify` do."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from labkit import settings
from labkit.course import notebooks


def run_pytest(paths: Sequence[Path], budget: str, options: Sequence[str] = ()) -> int:
    """Notebooks among `paths` go through nbval. At the smoke budget, files run side by side, a thread each."""
    environment = notebooks.kernel_environment(budget, real_data=True, seed=0)
    seconds = notebooks.CELL_SECONDS[budget] or 10**7
    command = [sys.executable, "-m", "pytest", "-p", "labkit.course.plugin", "-p", "no:cacheprovider"]
    command += ["--nbval", "--nbval-current-env", f"--nbval-cell-timeout={seconds}"]
    if budget == "smoke" and len(paths) > 1:
        environment |= {"OMP_NUM_THREADS": "1", "PYTHONWARNDEFAULTENCODING": "1"}
        command += ["-n", str(min(os.cpu_count() or 1, 4)), "--dist", "loadfile"]
    status = subprocess.call([*command, *options, *map(str, paths)], env=environment, cwd=settings.ROOT)
    return min(abs(status), 1)
