"""Time each part from the launch of a fresh kernel to the verdict of its first check."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from labkit import context
from labkit.settings import LabkitError
from labkit_teach.bench.result import Result
from labkit_teach.course import Course, notebooks, startup
from labkit_teach.course.parts import part_of
from labkit_teach.saved_notebooks.tasks import checked_in

RUNS = 3


def up_to_first_check(path: Path) -> list[str]:
    cells = list(notebooks.code_cells(notebooks.read(path)).values())
    last = next((number for number, cell in enumerate(cells) if checked_in(cell)), -1)
    return [cell.source for cell in cells[: last + 1]]


def measure(sources: list[str], environment: dict[str, str], folder: str) -> float:
    """Return the seconds that `sources` take in a new kernel. The last cell must show a correct answer."""
    manager = KernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    shown: list[dict] = []
    began = time.monotonic()
    manager.start_kernel(cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=180)
        for source in sources:
            shown.clear()
            reply = client.execute_interactive(source, timeout=600, output_hook=shown.append)["content"]
            if reply["status"] != "ok":
                raise LabkitError(f"A cell raised {reply['ename']}: {reply['evalue']}")
        seconds = time.monotonic() - began
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    if not any(each["content"].get("data", {}).get("text/plain", "").startswith("✓") for each in shown):
        raise LabkitError("The first check did not find the worked answer correct.")
    return seconds


def benchmark() -> Result:
    course = Course.built_in()
    environment = notebooks.kernel_environment(context.current().budget) | startup.environment()
    environment["LABKIT_NOTEBOOKS"] = str(course.notebooks)
    figures = {}
    for path in course.find():
        sources = up_to_first_check(path)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            times = [measure(sources, environment, folder) for _ in range(RUNS)]
        figures[f"{part_of(path)}_seconds"] = statistics.median(times)
    return Result(figures, f"from a kernel's launch to the first verdict, with any loading; median of {RUNS}")
