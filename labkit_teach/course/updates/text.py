"""Merge the course's and the student's changes to one text."""

import re
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

Settle = Callable[[list[str], list[str], list[str]], list[str]]


class Edit(NamedTuple):
    start: int
    end: int
    is_theirs: bool
    items: Sequence[str]


def _edits(base: Sequence[str], changed: Sequence[str], is_theirs: bool) -> list[Edit]:
    steps = SequenceMatcher(None, base, changed, autojunk=False).get_opcodes()
    edits = []
    for step, start, end, first, last in steps:
        if step == "replace" and end - start == last - first:  # one by one, so that fewer of them clash
            edits += [Edit(i, i + 1, is_theirs, [item]) for i, item in enumerate(changed[first:last], start)]
        elif step != "equal":
            edits.append(Edit(start, end, is_theirs, changed[first:last]))
    return edits


def _applied(base: Sequence[str], edits: Sequence[Edit], start: int, end: int) -> list[str]:
    items: list[str] = []
    for edit in edits:
        items += [*base[start : edit.start], *edit.items]
        start = edit.end
    return [*items, *base[start:end]]


def _merged(base: list[str], new: list[str], theirs: list[str], settle: Settle) -> tuple[list[str], bool]:
    """Return the merged items, and whether there was a conflict. `settle` resolves each conflict."""
    groups: list[list[Edit]] = []
    for edit in sorted([*_edits(base, new, False), *_edits(base, theirs, True)]):
        last = groups[-1] if groups else []
        if any(
            edit.start < other.end or (edit[:2], edit.items) == (other[:2], other.items) for other in last
        ):
            last.append(edit)
        else:
            groups.append([edit])
    settled, clashed = [], False
    for group in groups:
        start, end = group[0].start, max(edit.end for edit in group)
        old = base[start:end]
        ours, own = (_applied(base, [e for e in group if e.is_theirs == side], start, end) for side in (0, 1))
        is_clash = old != ours != own != old
        clashed |= is_clash
        settled.append(
            Edit(start, end, True, settle(old, ours, own) if is_clash else ours if own == old else own)
        )
    return _applied(base, settled, 0, len(base)), clashed


def _word_by_word(old: list[str], ours: list[str], own: list[str]) -> list[str]:
    """Merge two changes to one line, such as a new size and `borrow=True`, or else keep the course's."""
    if not len(old) == len(ours) == len(own) == 1:
        return ours
    base, new, theirs = (re.findall(r"\w+|\s+|.", lines[0]) for lines in (old, ours, own))
    words, clashed = _merged(base, new, theirs, lambda *sides: sides[1])
    return ours if clashed else ["".join(words)]


def _both(old: list[str], ours: list[str], own: list[str]) -> list[str]:
    """Return the course's lines, then the student's. For a line that they only lengthened, return the new words."""
    stems = [line for line in old if len(line) > 10]
    added = [line for line in own if line not in old]
    added = [next((line[len(s) :].strip() for s in stems if line.startswith(s)), line) for line in added]
    return [*ours, "", *added] if any(added) else ours


def code(base: str, new: str, theirs: str) -> tuple[str, bool]:
    """Return the merged code, and whether any line of the student's conflicted with the course's."""
    lines, clashed = _merged(base.split("\n"), new.split("\n"), theirs.split("\n"), _word_by_word)
    return "\n".join(lines), clashed


def prose(base: str, new: str, theirs: str) -> str:
    lines, _ = _merged(base.split("\n"), new.split("\n"), theirs.split("\n"), _both)
    return "\n".join(lines)


def presumed_base(new: str, theirs: str) -> str:
    """Guess a lost edition's text, so that added lines are the student's and a changed line is a conflict."""
    ours, own = new.split("\n"), theirs.split("\n")
    lines: list[str] = []
    for step, start, end, _, _ in SequenceMatcher(None, ours, own, autojunk=False).get_opcodes():
        lines += {"equal": ours[start:end], "replace": ["\0"]}.get(step, [])
    return "\n".join(lines)
