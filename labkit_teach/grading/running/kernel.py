"""A Jupyter kernel for one submission, with limits on its time, memory and output."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from glob import glob
from pathlib import Path
from queue import Empty
from typing import Any

import psutil
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from labkit_teach.grading.limits import Limits
from labkit_teach.grading.running.folder import WORK

# Importing the debugger, and collecting garbage during the other imports, would take a fifth of the time.
LAUNCHER = (
    "import gc, sys; gc.set_threshold(50_000); sys.modules['debugpy'] = None;"
    "from ipykernel.kernelapp import launch_new_instance; launch_new_instance()"
)
OPTIONS = ["--HistoryManager.enabled=False", "--InteractiveShellApp.ignore_cwd=True"]
START_SECONDS = 180
INTERRUPT_SECONDS = 5  # for an interrupt to take effect
POLL_SECONDS = 0.1
MAX_OUTPUTS = 1000
# SIGHUP, SIGKILL and SIGTERM, as Popen reports them and as bubblewrap does.
KILLED = (-1, -9, -15, 129, 137, 143)
# The errors of a cell that lacks a module, a file, a network or a keyboard. `%run` raises a bare Exception.
ENVIRONMENT_ERRORS = {
    *("ImportError", "ModuleNotFoundError", "Exception", "StdinNotImplementedError"),
    *("OSError", "FileNotFoundError", "PermissionError", "ConnectionError", "URLError"),
}


@dataclass
class Outcome:
    """What happened when some code ran."""

    outputs: list[dict[str, Any]] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)  # the first message of each exception class
    limit: str = ""  # "timeout", "memory" or "kernel_died", if one of them ended it
    was_killed: bool = False  # another process ended the kernel
    reply: dict[str, Any] | None = None  # from the grader's own code in the kernel
    size: int = 0

    @property
    def error(self) -> str:
        return next(iter(self.errors.values()), "")

    @property
    def environment_error(self) -> str:
        return next((message for kind, message in self.errors.items() if kind in ENVIRONMENT_ERRORS), "")

    @property
    def lacks_something(self) -> bool:
        """Whether it failed for lack of a name, a module or a file, which another cell may provide."""
        return bool(self.errors.keys() & {"NameError", "AttributeError", *ENVIRONMENT_ERRORS})


class _Manager(KernelManager):
    prefix: list[str] = []

    def format_kernel_cmd(self, extra_arguments: list[str] | None = None) -> list[str]:
        return [*self.prefix, sys.executable, "-c", LAUNCHER, "-f", self.connection_file, *OPTIONS]


class Kernel:
    """A running kernel. `prefix` is the start of the command that launches it, such as bubblewrap's."""

    def __init__(self, scratch: Path, prefix: list[str], environment: dict[str, str], limits: Limits) -> None:
        self.limits = limits
        self.manager = _Manager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        self.manager.prefix = prefix
        self.manager.connection_file = str(scratch / "kernel.json")
        # Sockets in the scratch folder need no network, and signals do not enter a sandbox.
        if os.name == "posix":
            self.manager.transport = "ipc"
            self.manager.ip = str(scratch / "socket")
            self.manager.kernel_spec.interrupt_mode = "message"  # type: ignore[union-attr]
        self.manager.start_kernel(
            cwd=str(scratch / WORK), env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        self.launched = self.manager.provisioner.process  # type: ignore[union-attr]
        self.process = psutil.Process(self.launched.pid)
        self.alive = True
        self.client = self.manager.client()
        self.client.context.reconnect_ivl = 10  # milliseconds, until the kernel listens
        self.client.start_channels(hb=False)
        try:
            self._wait_until_ready()
        except BaseException:
            self.stop()
            raise

    def _wait_until_ready(self) -> None:
        """Wait until outputs arrive. jupyter_client's own wait always ends with a fifth of a second of silence."""
        deadline = time.monotonic() + START_SECONDS
        while self.launched.poll() is None and time.monotonic() < deadline:
            self.client.kernel_info()
            with suppress(Empty):
                self.client.get_shell_msg(timeout=1)
                self.client.get_iopub_msg(timeout=POLL_SECONDS)
                return
        raise RuntimeError("the kernel did not start")

    def processes(self) -> list[psutil.Process]:
        """Return the kernel's process and its descendants."""
        found = [self.process]
        with suppress(psutil.Error):
            if os.name != "posix" or not os.path.exists("/proc/thread-self/children"):
                return found + self.process.children(recursive=True)  # reads every process on the machine
        for process in found:  # the list grows during the loop
            for listing in glob(f"/proc/{process.pid}/task/*/children"):
                with suppress(OSError, psutil.Error):
                    found += (psutil.Process(int(child)) for child in Path(listing).read_bytes().split())
        return found

    def _megabytes(self) -> float:
        total = 0
        for process in self.processes():
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total / 1e6

    def _seconds_queued(self) -> float:
        """Return how long the kernel has waited for a free core since it started. Only Linux reports this."""
        nanoseconds = [0]
        for process in self.processes():
            with suppress(OSError):
                nanoseconds.append(int(Path(f"/proc/{process.pid}/schedstat").read_bytes().split()[1]))
        return max(nanoseconds) / 1e9

    def stop(self) -> None:
        if self.alive:
            self.alive = False
            for process in self.processes():
                with suppress(psutil.Error):
                    process.kill()
            self.client.stop_channels()
            self.manager.shutdown_kernel(now=True)

    def run(self, code: str, seconds: float, silent: bool = False) -> Outcome:
        """Run `code` until it ends or reaches a limit. Afterwards `alive` says whether the kernel can go on.

        Time spent waiting for a free core does not count, up to nine times the limit, so that a busy machine
        costs no points. `silent` code stays out of the notebook's `In` and triggers none of its hooks.
        """
        outcome, began, queued = Outcome(), time.monotonic(), self._seconds_queued()
        request = self.client.execute(code, silent=silent, allow_stdin=False, stop_on_error=False)
        while not self._receive(request, outcome):
            elapsed = time.monotonic() - began - min(self._seconds_queued() - queued, 9 * seconds)
            if (status := self.launched.poll()) is not None:
                outcome.limit = outcome.limit or "kernel_died"
                outcome.was_killed = status in KILLED
            elif self._megabytes() > self.limits.memory_mb:
                outcome.limit = "memory"
            elif elapsed <= seconds + INTERRUPT_SECONDS or not outcome.limit:
                if elapsed > seconds and not outcome.limit:
                    outcome.limit = "timeout"
                    self.manager.interrupt_kernel()
                continue
            self.stop()
            break
        return outcome

    def _receive(self, request: str, outcome: Outcome) -> bool:
        """Collect messages for one polling interval, and return whether the request has finished."""
        until = time.monotonic() + POLL_SECONDS
        with suppress(Empty):
            while time.monotonic() < until:
                message = self.client.get_iopub_msg(timeout=POLL_SECONDS)
                if message["parent_header"].get("msg_id") == request:
                    if message["content"].get("execution_state") == "idle":
                        return True
                    self._record(message["msg_type"], message["content"], outcome)
        return False

    def _record(self, kind: str, content: dict[str, Any], outcome: Outcome) -> None:
        display, limit = content.get("transient", {}).get("display_id"), self.limits.output_mb * 1e6
        if kind == "labkit_reply":
            outcome.reply = json.loads(content["json"])
        elif kind == "error":
            message = f"{content['ename']}: {content['evalue']}"[:500]
            outcome.errors.setdefault(content["ename"], message)
            if len(outcome.outputs) < MAX_OUTPUTS:
                outcome.outputs.append({"data": {"text/plain": message}, "error": True})
        elif kind == "update_display_data":
            for output in outcome.outputs:
                if output.get("display") == display:
                    output["data"] = content["data"]
        elif kind in ("stream", "display_data", "execute_result") and outcome.size <= limit:
            data = content.get("data") or {"text/plain": content.get("text", "")}
            outcome.size += len(str(data)) + 200
            if outcome.size > limit:
                start = str(data.get("text/plain", ""))[:2000]
                data = {"text/plain": f"{start}\n[Output cut at {self.limits.output_mb:g} MB.]"}
            outcome.outputs.append({"data": data, "display": display})
