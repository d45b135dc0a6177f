"""Set up the course in .venv if need be, then run `labkit` with the same arguments. Standard library only."""

import hashlib
import os
import re
import sqlite3
import subprocess
import sys
import threading
import urllib.request
import venv
from contextlib import closing, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
READY = VENV / "labkit-ready"  # holds the fingerprint of what was installed
UNFINISHED = VENV / "labkit-unfinished"  # exists while an installation may be half done
CPU_WHEELS = "https://download.pytorch.org/whl/cpu"


def say(words: str) -> None:
    print(f"[labkit] {words}", file=sys.stderr, flush=True)


def project() -> str:
    return (ROOT / "pyproject.toml").read_text(encoding="utf-8")


def fingerprint() -> str:
    return hashlib.sha256(f"{ROOT}\n{project()}".encode()).hexdigest()


def is_ready() -> bool:
    return PYTHON.exists() and READY.exists() and READY.read_text(encoding="utf-8") == fingerprint()


def pip(*arguments: str, quiet: bool = False) -> bool:
    output = subprocess.DEVNULL if quiet else sys.stderr
    command = [str(PYTHON), "-m", "pip", "--disable-pip-version-check", *arguments]
    return subprocess.call(command, stdout=output, stderr=output) == 0


def answers(url: str, seconds: float = 3) -> bool:
    """In a thread, because a socket's time-out does not cover looking up its name."""
    answered = threading.Event()

    def ask() -> None:
        with suppress(OSError), urllib.request.urlopen(url, timeout=seconds):
            answered.set()

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(seconds)
    return answered.is_set()


def prefer_cpu_torch() -> None:
    """On Linux the usual torch brings gigabytes of CUDA. Elsewhere it is a CPU build already."""
    if sys.platform != "linux" or os.environ.get("LABKIT_TORCH") == "cuda":
        return
    pin = re.findall(r'"(torch==[\d.]+)"', project())[0]
    if pip("install", "--no-deps", "--no-index", pin, quiet=True):  # installed, or among pip's local wheels
        return
    if not (answers(f"{CPU_WHEELS}/torch/") and pip("install", "--no-deps", "--index-url", CPU_WHEELS, pin)):
        say("No CPU-only torch is in reach, so the larger standard build will be installed.")


def install() -> None:
    afresh = UNFINISHED.exists() or not PYTHON.exists() or not pip("--version", quiet=True)
    if UNFINISHED.exists():
        say("The last installation did not finish; starting it again.")
    say("1/3 Making .venv" if afresh else "1/3 Updating .venv")
    if afresh:
        venv.create(VENV, clear=True, with_pip=True, symlinks=os.name != "nt")
    UNFINISHED.touch()
    READY.unlink(missing_ok=True)
    say("2/3 Installing PyTorch")
    prefer_cpu_torch()
    say("3/3 Installing labkit, JupyterLab and the rest (a few minutes, once)")
    if not pip("install", "--editable", str(ROOT)):
        sys.exit("[labkit] pip failed; its message is above. Check your connection, then run this again.")
    READY.write_text(fingerprint(), encoding="utf-8")
    UNFINISHED.unlink()


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"[labkit] The course needs Python 3.11 or later; this is {sys.version.split()[0]}.")
    try:
        if not is_ready():
            # SQLite's is the standard library's one portable lock, and it is freed if its holder dies.
            with closing(sqlite3.connect(ROOT / ".venv.lock", timeout=3600)) as lock:
                lock.execute("BEGIN EXCLUSIVE")
                if not is_ready():
                    install()
    except KeyboardInterrupt:
        sys.exit("[labkit] Interrupted. Run this again to finish setting up.")
    except (OSError, sqlite3.Error, subprocess.CalledProcessError) as error:
        sys.exit(f"[labkit] Could not make {VENV}: {error}")
    command = [str(PYTHON), "-m", "labkit", *sys.argv[1:]]
    os.environ["PATH"] = os.pathsep.join([str(PYTHON.parent), os.environ.get("PATH", "")])
    if os.name != "nt":
        os.execv(PYTHON, command)
    child = subprocess.Popen(command)
    while True:
        with suppress(KeyboardInterrupt):  # the child gets it too, and decides
            return child.wait()


if __name__ == "__main__":
    sys.exit(main())
