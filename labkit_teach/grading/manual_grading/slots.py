"""Keep each score with its student, even when a folder is renamed or an old sheet has only a name."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import count

from labkit_teach.grading.manual_grading.log import COMMENT, SCORE, SLOT, Log
from labkit_teach.grading.manual_grading.scores import Slot
from labkit_teach.grading.rows import Row, digest

PartSlots = dict[str, Slot]  # one student's slots in one part, by question
DISTINCTIVE_LENGTH = 20  # characters; a shorter answer does not identify its author


def record(log: Log, key: str, slot: Slot) -> None:
    value = asdict(slot)
    del value["keys"]
    previous = log.current([key], SLOT)
    if [entry.value for entry in previous] != [value]:
        log.add(key, SLOT, value, "labkit", previous)


def known(log: Log) -> list[Slot]:
    """Return every slot. Those that merged copies made for the same answer become one, with several keys."""
    slots: dict[tuple[str, ...], Slot] = {}
    for key in sorted(log.fields):
        if entries := log.current([key], SLOT):
            slot = Slot(**entries[-1].value)
            owner = (slot.person, "" if slot.person else slot.student)
            slots.setdefault((*owner, slot.part, slot.question), slot).keys.append(key)
    return list(slots.values())


def by_owner(log: Log) -> dict[tuple[str, str, str], Slot]:
    return {(slot.person, slot.part, slot.question): slot for slot in known(log)}


def _first(slots: PartSlots) -> Slot:
    return next(iter(slots.values()))


def _notebook_digest(row: Row) -> str:
    return row.notebook.rpartition("/")[2][:16]  # a stored notebook is named after its SHA-256


def _similarity(old: PartSlots, row: Row) -> tuple[int, ...]:
    """Score the evidence that these slots belong to this row, strongest first. All zeros means none."""
    first = _first(old)
    if first.has_id and row.origin.user:  # two ids are two people
        return (0,)
    same_name = not first.person and first.student in (row.person, row.student)
    namesake = not first.person and first.student.split(" (")[0] == row.student.split(" (")[0]
    same = [slot.answer for name, slot in old.items() if slot.answer and slot.answer == row.written.get(name)]
    same_notebook = bool(same and first.work) and first.work == _notebook_digest(row)
    return same_name, same_notebook, sum(len(answer) > DISTINCTIVE_LENGTH for answer in same), namesake


def _unique_best(similarity: Mapping[int, tuple[int, ...]]) -> int | None:
    best = max(similarity.values(), default=(0,))
    winners = [index for index, value in similarity.items() if value == best]
    return winners[0] if any(best) and len(winners) == 1 else None


def _match(
    departed: Sequence[PartSlots], rows: Sequence[Row], is_new: Sequence[bool]
) -> dict[int, PartSlots]:
    """Map rows to the slots of students who left, where each is the other's unique best match."""
    similarity = [
        {
            i: _similarity(old, row)
            for i, row in enumerate(rows)
            if row.part == _first(old).part and (is_new[i] or not _first(old).person)
        }
        for old in departed
    ]
    return {
        i: old
        for j, old in enumerate(departed)
        if (i := _unique_best(similarity[j])) is not None
        and _unique_best({k: each[i] for k, each in enumerate(similarity) if i in each}) == j
    }


def _new_key(log: Log, slot: Slot) -> str:
    """Return an unused key that is the same in every copy of the folder."""
    keys = (digest(slot.person, slot.part, slot.question + "'" * n) for n in count())
    return next(key for key in keys if not log.current([key], SLOT))


def _copy_scores(log: Log, old: Slot, key: str) -> None:
    for entry in log.current(old.keys, SCORE):
        log.add(key, SCORE, {"out_of": old.most} | entry.value, entry.by, id=digest(entry.id, key))
    for entry in log.current(old.keys, COMMENT):
        log.add(key, COMMENT, entry.value, entry.by, id=digest(entry.id, key))


def assign(log: Log, all_rows: Sequence[Row]) -> None:
    """Give a slot to every answer that counts.

    A new student who matches one who left takes over their slots, or a copy of their scores if they still have a row.
    """
    rows = [row for row in all_rows if row.counts]
    groups: dict[tuple[str, str, str], PartSlots] = defaultdict(dict)
    for slot in known(log):
        groups[slot.person, slot.part, "" if slot.person else slot.student][slot.question] = slot
    listed = {(row.person, row.part) for row in all_rows}
    present = {(row.person, row.part) for row in all_rows if not row.is_gone}
    departed = [group for (person, part, _), group in groups.items() if (person, part) not in present]
    is_new = [(row.person, row.part, "") not in groups for row in rows]
    matches = _match(departed, rows, is_new)
    unclaimed = [
        _first(group)
        for group in departed
        if group not in matches.values() and any(log.current(slot.keys, SCORE) for slot in group.values())
    ]
    for i, row in enumerate(rows):
        has_id, maybe = bool(row.origin.user), ""
        if is_new[i] and i not in matches:
            names = [s.student for s in unclaimed if s.part == row.part and not (s.has_id and has_id)]
            maybe = " or ".join(names[:3])
        for question in row.questions:
            answer = row.written[question.name]
            slot = Slot(row.part, question.name, row.student, row.person, answer, question.points, has_id)
            slot = replace(slot, work=_notebook_digest(row), maybe=maybe)
            keys = []
            if own := groups.get((row.person, row.part, ""), {}).get(question.name):
                keys = list(own.keys)
                slot = replace(slot, former=own.former, maybe=own.maybe)
            inherited = matches.get(i, {}).get(question.name)
            if inherited and inherited.student != row.student:
                slot = replace(slot, former=inherited.student)
            if inherited and (inherited.person, inherited.part) in listed:
                keys = keys or [_new_key(log, slot)]
                _copy_scores(log, inherited, keys[0])
            elif inherited:
                keys += inherited.keys
            for key in keys or [_new_key(log, slot)]:
                record(log, key, slot)
