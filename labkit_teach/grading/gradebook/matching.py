"""Match submissions to the students on the roster. A name alone is never enough."""

import re
from collections import defaultdict
from collections.abc import Sequence

from labkit_teach.grading.final_grades import Gradebook
from labkit_teach.grading.gradebook.entries import Entry
from labkit_teach.grading.gradebook.roster import Roster, Student
from labkit_teach.grading.gradebook.tables import normalize
from labkit_teach.grading.rows import Row

ADVICE = "Say whose it is in gradebook/people.csv."


def _names(row: Row) -> set[str]:
    names = (row.person, row.student, row.file, row.origin.name, row.origin.user)
    return {normalize(name) for name in names if name}


def _exported_name(row: Row) -> str:
    return normalize(row.student.removesuffix(f" ({row.person})"))


def _group_words(name: str) -> list[str]:
    """Split a group's name as Moodle's folder has it: with spaces for `_`, and without some punctuation."""
    return re.sub(r"""[&<>"`|':\\/]""", "", normalize(name)).replace("_", " ").strip("- ").split()


class Register:
    """The students and their rows. Without a roster, the students are those who submitted something."""

    def __init__(
        self, roster: Roster | None, rows: Sequence[Row], entries: Sequence[Entry], book: Gradebook
    ) -> None:
        self.book = book
        self.rows: dict[Student, list[Row]] = defaultdict(list)
        if roster:
            self.students = roster.students
            self._match(roster, rows, [entry for entry in entries if entry.kind == "people"])
        else:
            known = {row.person: Student(row.person, row.student, (row.person,)) for row in rows}
            self.students = list(known.values())
            for row in rows:
                self.rows[known[row.person]].append(row)

    def _with_key(self, key: str) -> list[Student]:
        return [student for student in self.students if normalize(key) in map(normalize, student.keys)]

    def find(self, entry: Entry) -> Student | None:
        """Find the student that a line names, by id, login or e-mail address, or else by a unique name."""
        name = normalize(entry.student)
        found = self._with_key(name) or [
            student
            for student in self.students
            if name in (normalize(student.name), normalize(str(student)))
            or any(name in _names(row) | {_exported_name(row)} for row in self.rows.get(student, ()))
        ]
        if len(found) == 1:
            return found[0]
        cause = f"could be {' or '.join(map(str, found))}" if found else "is not in this class"
        self._ignore(entry, entry.student, cause)
        return None

    def _ignore(self, entry: Entry, name: str, cause: str) -> None:
        self.book.problems.append(f"{entry.where}: {name!r} {cause}, so the line is not used.")

    def _match(self, roster: Roster, rows: Sequence[Row], people: Sequence[Entry]) -> None:
        by_person = defaultdict(list)
        listed = defaultdict(list)
        for row in rows:
            by_person[row.person].append(row)
        for entry in people:
            senders = {row.person for row in rows if normalize(entry.hand_in) in _names(row)}
            if len(senders) != 1:
                cause = f"fits {len(senders)} people's hand-ins" if senders else "is not among the hand-ins"
                self._ignore(entry, entry.hand_in, cause)
            elif student := self.find(entry):
                listed[senders.pop()].append(student)
        for person, own in by_person.items():
            row = own[0]
            owners = self._by_id(roster, row)
            if not row.origin.system and not listed[person] and len(found := self._with_key(person)) == 1:
                owners = found
            if not owners and not listed[person]:
                why = self._mismatch_reason(roster, row)
                self.book.unmatched.append(f"{row.student} ({row.file}): {why} {ADVICE}")
            elif len(owners) == 1 and not listed[person] and row.origin.system:
                self._compare_names(row, owners[0])
            for student in dict.fromkeys([*owners, *listed[person]]):
                self.rows[student] += own

    def _by_id(self, roster: Roster, row: Row) -> list[Student]:
        origin = row.origin
        if origin.system != roster.system or (origin.anonymous and origin.system == "canvas"):
            return []
        # The number in a group's folder is the group's, and may happen to be a participant's too.
        words = _group_words(_exported_name(row))
        members = [each for each in self.students if each.group and _group_words(each.group) == words]
        if len({each.group for each in members}) > 1:
            return []
        return members or [student for student in self.students if student.id == origin.user]

    def _mismatch_reason(self, roster: Roster, row: Row) -> str:
        origin = row.origin
        if not origin.system:
            if found := self._with_key(row.person):
                return f"that could be {' or '.join(map(str, found))}."
            return f"{row.person!r} is not an id, login or e-mail address in the roster, and a name is not enough."
        if origin.system != roster.system:
            exporter = origin.system.title()
            return f"it was exported from {exporter}, but the roster is {roster.system.title()}'s."
        if origin.anonymous and origin.system == "canvas":
            return "the export is anonymous, and the gradebook does not hold Canvas's anonymous ids."
        hint = " Is the worksheet for this assignment?" if origin.system == "moodle" else ""
        return f"the id {origin.user} is not in the roster.{hint}"

    def _compare_names(self, row: Row, student: Student) -> None:
        """Warn of a possible group, whose work Canvas files under the group's name and one member's id."""
        exported = re.sub(r"[\W_]", "", _exported_name(row))
        words = re.findall(r"[^\W\d_]+", normalize(student.name))
        has_no_name = row.origin.anonymous or student.name in student.keys
        if not (has_no_name or any(word in exported for word in words)):
            self.book.problems.append(
                f"{row.file} has the id of {student}, who gets the grade, but another name. "
                "If it is a group's, list the other members in gradebook/people.csv."
            )
