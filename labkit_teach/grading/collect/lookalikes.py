"""Decide whether `nlp_224_5001_erin` and `nlp_224_5002_frank` belong to one Canvas user or to two people."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from labkit_teach.grading.collect import names
from labkit_teach.grading.collect.owners import DOCUMENTS, Held, Owned
from labkit_teach.grading.rows import Origin

SEPARATED = (
    "its name looks like Canvas user {}'s, and so does that of another notebook of the same part with an "
    "unrelated title, so each is treated as a separate student; if they are one person's, give --roster"
)
JOINED = "the roster has this Canvas id, but its notebooks of the same part have unrelated titles"


def _could_be_several(own: Sequence[Owned], held: Held, cleaner: names.NameCleaner) -> bool:
    """Return whether two titles are unrelated, as `lab_erin` and `lab_frank` are. `erin_fixed` relates to `erin`."""
    titles = defaultdict(list)
    for each in own:
        for part in held.get(each.entry, ()):
            titles[part].append(set(re.findall(r"[^\W_]+", cleaner.title(each.within.parts[0]).casefold())))
    pairs = (pair for same in titles.values() for pair in combinations(same, 2))
    return any(one - other and other - one for one, other in pairs)


def _split(own: Sequence[Owned], held: Held, cleaner: names.NameCleaner) -> Iterator[Owned]:
    """Make each title a student. A module or a data file is offered to all of them."""

    def name(each: Owned) -> str:
        return f"{each.student}_{each.origin.user}_{cleaner.title(each.within.parts[0])}".strip("_")

    works = {each.origin.name: name(each) for each in own if each.entry in held}
    for each in own:
        is_work = each.origin.name in works or each.entry.suffix in (*DOCUMENTS, ".zip", ".md")
        origin, warning = Origin(name=each.origin.name), SEPARATED.format(each.origin.user)
        for student in [name(each)] if is_work else dict.fromkeys(works.values()):
            yield replace(each, student=student, origin=origin, warning=warning)


def resolve(
    owned: Sequence[Owned], held: Held, cleaner: names.NameCleaner, enrolled: Collection[str]
) -> list[Owned]:
    """Split a user unless their id is `enrolled` in Canvas's gradebook, or their files are marked late or anonymous."""
    found: list[Owned] = []
    users: dict[str, list[Owned]] = defaultdict(list)
    for each in owned:
        is_upload = each.origin.system == "canvas" and each.origin.attachment
        (users[each.person] if is_upload else found).append(each)
    for user, own in users.items():
        if any(x.origin.late or x.origin.anonymous for x in own) or not _could_be_several(own, held, cleaner):
            found += own
        elif user in enrolled:
            found += [replace(each, warning=JOINED) for each in own]
        else:
            found += _split(own, held, cleaner)
    return found
