"""A program written against a release still runs."""

import json
from pathlib import Path

import pytest

from tests.released import surface

SNAPSHOTS = sorted(Path(__file__).parent.glob("*/surface.json"))
# Names that were removed or changed on purpose, each with the reason.
REMOVED = json.loads(Path(__file__).with_name("removed.json").read_text(encoding="utf-8"))
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
NOW = surface.names()  # before any test runs, because Sphinx rewrites the signatures that it documents


@pytest.fixture(params=SNAPSHOTS, ids=lambda path: path.parent.name)
def released(request):
    snapshot = json.loads(request.param.read_text(encoding="utf-8"))
    names = snapshot["names"]
    snapshot["names"] = {
        name: names[name] for name in names if not any(is_within(name, old) for old in REMOVED)
    }
    return snapshot


def is_within(name, owner):
    return name == owner or name.startswith((f"{owner}.", f"{owner} "))


def breaks(old, new):
    """Whether some call that suited the parameters `old` fails, or means something else, with `new`."""
    if old is None or new is None:
        return old is not new
    now = {name: (place, kind, default) for place, (name, kind, default) in enumerate(new)}
    for place, (name, kind, default) in enumerate(old):
        if name not in now:
            return True
        new_place, new_kind, new_default = now.pop(name)
        if new_kind != kind or (kind in POSITIONAL and new_place != place):
            return True
        if default not in ("required", new_default):
            return True
    return any(default == "required" and not kind.startswith("VAR") for _, kind, default in now.values())


def test_every_name_takes_the_same_calls(released):
    assert [
        name for name, old in released["names"].items() if name not in NOW or breaks(old, NOW[name])
    ] == []


def test_every_command_takes_the_same_flags(released):
    now = surface.commands()
    for flag, old in released["commands"].items():
        assert flag in now and set(old["choices"]) <= set(now[flag]["choices"]), flag
        ignored = {"choices": []}
        if old["nargs"] == "*":  # it may always be left out, though Python 3.11 calls it required
            ignored["required"] = False
        assert now[flag] | ignored == old | ignored, flag
    old_commands = {flag.rpartition(" ")[0] for flag in released["commands"]}
    added = [
        flag for flag in now.keys() - released["commands"].keys() if flag.rpartition(" ")[0] in old_commands
    ]
    assert [flag for flag in added if now[flag]["required"] and now[flag]["nargs"] != "*"] == []


def test_every_exercise_keeps_its_signature(released):
    reworded = {
        name: text.replace("slopes", "partial derivatives") for name, text in released["exercises"].items()
    }
    assert reworded.items() <= surface.exercises().items()


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        (lambda a, b=1, c=2: 0, False),
        (lambda a=0, b=1, *, c=2: 0, False),
        (lambda a: 0, True),
        (lambda a, c=2, b=1: 0, True),
        (lambda a, b=2: 0, True),
        (lambda a, *, b=1: 0, True),
        (lambda a, b=1, *, c: 0, True),
    ],
)
def test_the_comparison_tells_an_addition_from_a_break(new, broken):
    assert breaks(surface._parameters(lambda a, b=1: 0), surface._parameters(new)) == broken
