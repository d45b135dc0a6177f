"""Keep marks with the person, when a folder is renamed or an older sheet knew only a name."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import count

from labkit.grading.desk.log import Log
from labkit.grading.desk.scores import Slot
from labkit.grading.rows import Row, digest

Sheet = dict[str, Slot]  # one person's slots in one part, by question
TELLING = 20  # characters: a shorter answer says nothing of who wrote it


def record(log: Log, key: str, slot: Slot) -> None:
    value, before = asdict(slot), log.standing([key], "slot")
    del value["keys"]
    if [entry.value for entry in before] != [value]:
        log.add(key, "slot", value, "labkit", before)


def known(log: Log) -> list[Slot]:
    """Where merged copies made several slots for the same person and question, they are one slot with several keys."""
    slots: dict[tuple[str, ...], Slot] = {}
    for key in sorted(log.fields):
        if entries := log.standing([key], "slot"):
            slot = Slot(**entries[-1].value)
            whose = (slot.person, "" if slot.person else slot.student)
            slots.setdefault((*whose, slot.part, slot.question), slot).keys.append(key)
    return list(slots.values())


def _likeness(old: Sheet, row: Row, work: str) -> tuple[int, ...]:
    """How strongly these slots are this row's. All noughts, if nothing says so."""
    first = next(iter(old.values()))
    if first.has_id and row.origin.user:  # two ids are two people
        return (0,)
    named = not first.person and first.student in (row.person, row.student)
    namesake = not first.person and first.student.split(" (")[0] == row.student.split(" (")[0]
    same = [slot.answer for name, slot in old.items() if slot.answer and slot.answer == row.written.get(name)]
    telling = sum(len(answer) > TELLING for answer in same)
    return named, bool(same and work) and first.work == work, telling, namesake


def _only_best(likeness: Mapping[int, tuple[int, ...]]) -> int | None:
    best = max(likeness.values(), default=(0,))
    winners = [each for each, value in likeness.items() if value == best]
    return winners[0] if any(best) and len(winners) == 1 else None


def place(log: Log, rows: Sequence[Row], works: Sequence[str], present: set[tuple[str, str]]) -> None:
    """Give each row's answers their slots. A newcomer takes those of someone gone, if each is the other's one match."""
    sheets: dict[tuple[str, str, str], Sheet] = defaultdict(dict)
    for slot in known(log):
        sheets[slot.person, slot.part, "" if slot.person else slot.student][slot.question] = slot
    gone = [(part, sheet) for (person, part, _), sheet in sheets.items() if (person, part) not in present]
    is_new = [(row.person, row.part, "") not in sheets for row in rows]
    likeness = [
        {
            i: _likeness(sheet, row, works[i])
            for i, row in enumerate(rows)
            if row.part == part and (is_new[i] or not next(iter(sheet.values())).person)
        }
        for part, sheet in gone
    ]
    taken: dict[int, Sheet] = {}
    left: dict[str, list[str]] = defaultdict(list)
    for j, (part, sheet) in enumerate(gone):
        i = _only_best(likeness[j])
        if i is not None and _only_best({k: each[i] for k, each in enumerate(likeness) if i in each}) == j:
            taken[i] = sheet
        elif any(log.standing(slot.keys, "mark") for slot in sheet.values()):
            left[part].append(next(iter(sheet.values())).student)
    for i, row in enumerate(rows):
        own = sheets.get((row.person, row.part, ""), {})
        fresh = Slot(row.part, "", row.student, row.person, "", 0, bool(row.origin.user), works[i])
        if is_new[i] and i not in taken:
            fresh = replace(fresh, maybe=" or ".join(left[row.part][:3]))
        for question in row.questions:
            slot = replace(
                fresh, question=question.name, answer=row.written[question.name], most=question.points
            )
            before = [each[question.name] for each in (own, taken.get(i, {})) if question.name in each]
            for old in before:
                renamed = old.student if old.person not in ("", row.person) else ""
                slot = replace(slot, former=old.former or renamed, maybe=old.maybe)
            for key in [key for old in before for key in old.keys] or [_new_key(log, slot)]:
                record(log, key, slot)


def _new_key(log: Log, slot: Slot) -> str:
    """The same on every copy of the folder."""
    keys = (digest(slot.person, slot.part, slot.question + "'" * n) for n in count())
    return next(key for key in keys if not log.standing([key], "slot"))
