"""A hand-out's first cell, which installs labkit where it is missing."""

import json
import re
import shlex
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

from labkit import settings
from labkit_teach.saved_notebooks.reader import OPENING

ID = "install-labkit"
CODE = Template("""\
$opening
import importlib.util

if globals().get("half_installed") or not getattr(importlib.util.find_spec("labkit"), "origin", None):
    import subprocess
    import sys

    class NotInstalled(Exception):
        def _render_traceback_(self):
            return [str(self)]

    labkit_address = $address
    if not labkit_address:
        raise NotInstalled(
            "labkit is missing and this hand-out has no address for it: set `labkit_address` in this cell to "
            "git+URL, with the URL of labkit's repository (an instructor sets `install` in course.toml)."
        )
    half_installed = True
    print("Installing labkit", flush=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", labkit_address]$options
    pip = subprocess.run(pip, capture_output=True, encoding="utf-8", errors="replace")
    if pip.returncode:
        raise NotInstalled(f"pip could not install labkit. Is the internet on here? It said:\\n{pip.stderr}")
    importlib.invalidate_caches()
    importlib.import_module("labkit.hosted").install()$checks
    half_installed = False""")
CHECKS = """
    print("This part has checks of its own: upload the hand-outs' `checks` folder beside this notebook.")"""

# Of pip's options, only those that say where to look are passed on. The others could replace the host's packages.
SWITCHES = ("--no-index", "--no-build-isolation", "--pre")
PLACES = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--trusted-host")
DROPPED = ("-r", "--requirement", "-c", "--constraint", "-t", "--target", "--python", "--prefix")
NAMED = re.compile(r"labkit\s*($|[\[@=<>~!])|.*\blabkit-[^/]*\.(whl|tar\.gz|zip)$", re.IGNORECASE)
ADDRESS = re.compile(r"[\w+]+://|[A-Z]:[\\/]|\.{0,2}/")


def _commands(line: str) -> list[list[str]]:
    """Return the words after `install` in each command of a shell line, without running or expanding it."""
    found = []
    for command in line.replace("\\\n", " ").splitlines():
        words = shlex.shlex(
            re.sub(r"\s+@\s+", "@", command.split(" #")[0]), posix=True, punctuation_chars=";&|"
        )
        words.whitespace_split, words.commenters, words.escape = True, "", ""
        with suppress(ValueError):  # a quote is left open
            for each in re.split(r"\0[;&|]+\0", "\0".join(words)):
                if arguments := re.search(r"pip[\d.x]*\0install\0(.*)", each):
                    found.append(arguments[1].split("\0"))
    return found


def arguments(line: str) -> list[str]:
    """Return labkit's address or requirement, then pip's options for finding it. The list may be empty."""
    choices = [[line]] if not _commands(line) else []
    for words in map(iter, _commands(line)):
        wanted, options = [], []
        for word in words:
            if word in PLACES:
                options += [word, next(words, "")]
            elif word in DROPPED:
                next(words, "")
            elif word in SWITCHES or word.partition("=")[0] in PLACES:
                options.append(word)
            else:
                wanted.append(word)
        choices += [[word, *options] for word in wanted]
    usable = [each for each in choices if NAMED.match(each[0]) or ADDRESS.match(each[0])]
    return max(reversed(usable), key=lambda each: "labkit" in each[0].lower(), default=[])


def public(url: str) -> str:
    """Make an address safe to publish: remove any user, password or token, and use https instead of ssh."""
    if short := re.fullmatch(r"(?:[^/@]+@)?([^/:\\]{2,}):(?!//)(.*)", url):
        url = f"ssh://{short[1]}/{short[2].lstrip('/')}"
    if "://" not in url:
        return (settings.ROOT / Path(url)).resolve().as_uri()
    parts = urlsplit(url)
    if parts.scheme.endswith("ssh"):
        return f"https://{parts.hostname}{parts.path}"
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def origin() -> list[str]:
    """Return the address from which this labkit was installed, if it is known."""
    with suppress(OSError, metadata.PackageNotFoundError):
        if settings.IN_CHECKOUT:
            command = ["git", "config", "--file", str(settings.ROOT / ".git" / "config"), "remote.origin.url"]
            url = subprocess.run(command, capture_output=True, encoding="utf-8").stdout.strip()
            return [f"git+{public(url)}"] if url else []
        facts = json.loads(metadata.distribution("labkit").read_text("direct_url.json") or "{}")
        if vcs := facts.get("vcs_info"):
            return [f"{vcs['vcs']}+{public(facts['url'])}@{vcs['commit_id']}"]
        if facts.get("url", "").startswith("http"):
            return [public(facts["url"])]
    return []


def source(line: str) -> list[str]:
    """Return pip's arguments for the course's `install` line or, without one, for this labkit's own origin."""
    return arguments(line) if line else origin()


def _literal(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) < 85 else f"{text}  # noqa: E501"


def cell(pip_arguments: list[str], has_checks: bool = False) -> NotebookNode:
    address, *options = pip_arguments or [""]
    code = CODE.substitute(
        opening=OPENING,
        address=_literal(address),
        options=f"\n    pip += {_literal(options)}" if options else "",
        checks=CHECKS * has_checks,
    )
    return new_code_cell(code, id=ID, metadata={"cellView": "form", "jupyter": {"source_hidden": True}})
