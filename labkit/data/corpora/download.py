"""Fetch the files of data/manifest.json. A file is kept only once its SHA-256 is right."""

import gzip
import hashlib
import json
import os
import shutil
import sys
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock
from tqdm import tqdm

from labkit import settings
from labkit.support import files

MANIFEST = settings.ROOT / "data" / "manifest.json"
TIMEOUT = (3, 15)  # seconds to connect, and seconds of silence once connected
PATIENCE = 60  # the total number of seconds to wait for a busy host
RETRIES = 5


class DataUnavailable(settings.LabkitError):
    """No source could supply the right bytes."""


@dataclass(frozen=True)
class File:
    path: str
    sha256: str
    bytes: int
    urls: list[str]

    @property
    def local(self) -> Path:
        return settings.downloads() / self.path

    def is_present(self) -> bool:
        return self.local.is_file() and _sha256(self.local) == self.sha256


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def manifest() -> dict[str, list[File]]:
    datasets = json.loads(MANIFEST.read_text(encoding="utf-8"))["datasets"]
    return {name: [File(**entry) for entry in entries] for name, entries in datasets.items()}


def fetch(name: str) -> Path:
    """Make sure that a data set's files are here, and return its folder."""
    folder = settings.downloads() / name
    missing = [file for file in manifest()[name] if not file.is_present()]
    if not missing:
        return folder
    unreachable: set[str] = set()  # hosts not worth waiting for a second time
    size = sum(file.bytes for file in missing)
    with tqdm(desc=name, total=size, unit="B", unit_scale=True, delay=1) as bar:
        for file in missing:
            done = bar.n + file.bytes
            file.local.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{file.local}.lock"):
                if not file.is_present():  # another notebook may have held the lock
                    _fetch_file(name, file, unreachable, bar.update)
            bar.update(done - bar.n)
    return folder


def _fetch_file(name: str, file: File, unreachable: set[str], progress: Callable[[int], object]) -> None:
    import requests  # here, so that a notebook's first cell does not wait for it

    mirror = os.environ.get("LABKIT_DATA_MIRROR")
    failures = []
    for source in ([f"{mirror.rstrip('/')}/{file.path}"] if mirror else []) + file.urls:
        host = urlsplit(source).netloc if source.startswith(("http://", "https://")) else None
        if host in unreachable:
            continue
        try:
            with files.replacing(file.local) as draft:
                if host:
                    _download(source, draft, progress)
                else:
                    _copy(Path(source).expanduser(), draft)
                if _sha256(draft) != file.sha256:
                    raise ValueError(source)
            return
        except (requests.ConnectionError, requests.Timeout):
            unreachable.add(str(host))
            failures.append(f"{host} did not answer")
        except (ValueError, EOFError, gzip.BadGzipFile, zlib.error):
            failures.append(f"{source} has the wrong SHA-256")
        except requests.HTTPError as error:
            if _retry_after(error.response) is not None:
                unreachable.add(str(host))
            failures.append(f"{source} answered {error.response.status_code}")
        except OSError as error:
            failures.append(f"{source}: {error.strerror or 'the transfer broke off'}")
    raise DataUnavailable(
        f"Could not fetch {file.path} ({'; '.join(failures)}). Run `labkit data {name}` when you are online, "
        "or set LABKIT_DATA_MIRROR to a folder or URL that holds the file."
    )


def _copy(source: Path, destination: Path) -> None:
    """Copy a file from a mirror folder, which may hold it compressed as NAME.gz."""
    compressed = Path(f"{source}.gz")
    if compressed.exists() and not source.exists():
        destination.write_bytes(gzip.decompress(compressed.read_bytes()))
    else:
        shutil.copyfile(source, destination)


def _download(url: str, destination: Path, progress: Callable[[int], object]) -> None:
    """A busy host that says when to come back is waited for: a whole class may be asking from one address."""
    import requests

    patience: float = PATIENCE
    for retries_left in range(RETRIES, -1, -1):
        with requests.get(url, timeout=TIMEOUT, stream=True) as response:
            asked = _retry_after(response)
            if asked is None or not retries_left or patience <= 0:
                response.raise_for_status()
                with destination.open("wb") as file:
                    for chunk in response.iter_content(2**16):
                        progress(file.write(chunk))
                return
        wait = min(asked, patience)
        print(f"{urlsplit(url).netloc} is busy; trying again in {wait:.0f} s.", file=sys.stderr)
        time.sleep(wait)
        patience -= wait


def _retry_after(response: Any) -> float | None:
    """Return the number of seconds that a busy host asks for, or None if it is not busy or does not say."""
    from urllib3 import Retry, exceptions

    if response.status_code not in (429, 503):
        return None
    try:
        return Retry().parse_retry_after(response.headers.get("Retry-After", ""))
    except (exceptions.InvalidHeader, ValueError, OverflowError):
        return None
