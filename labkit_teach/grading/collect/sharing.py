"""Find the helper files whose owner is unknown, as in a flat folder, so that nobody gets another student's."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from labkit_teach.grading.collect import helpers
from labkit_teach.grading.collect.owners import Owned
from labkit_teach.grading.collect.unpack import Entry
from labkit_teach.saved_notebooks.reader import defines

ADVICE = "Put each student's files in a folder of their own, and grade again."


def _content(entry: Entry) -> bytes:
    return entry.path.read_bytes() if entry.path else b""


class Sharing:
    """Records which files go with each notebook, and which students use each file.

    `people` holds each student's files, `code` each notebook's code, and `common` the loose files. `container` is
    the name given to a student whose files name nobody.
    """

    def __init__(
        self, people: list[list[Owned]], code: Mapping[Entry, str], common: list[Entry], container: str
    ) -> None:
        notebooks = {each: own for own in people for each in own if each.entry in code}
        self.files = {
            x: helpers.beside(x, code[x.entry], own, common if x.shared else [])
            for x, own in notebooks.items()
        }
        self.asked = {x: list(helpers.wanted(code[x.entry], self.files[x]).values()) for x in notebooks}
        self.users: dict[Entry, set[str]] = defaultdict(set)
        for each, asked in self.asked.items():
            for entry in asked:
                self.users[entry].add(each.person)
        self.students = {each.person for each in notebooks}
        named = {x.entry for own in notebooks.values() for x in own if x.person != container}
        self.loose = set(common) - named if self.students != {container} else set()
        unasked = [entry for entry in common if entry not in self.users]
        self.namesakes = {
            e: helpers.namesakes(e, unasked, self.students) for e in self.loose & set(self.users)
        }
        taken = [e for each, asked in self.asked.items() if each.shared for e in asked]
        self.used = {entry.name.parts[0] for entry in sum(self.namesakes.values(), taken)}

    def _is_shared(self, entry: Entry) -> bool:
        """Return whether more students use a file than there are copies of it."""
        return len(self.users.get(entry, ())) > 1 + len(self.namesakes.get(entry, ()))

    def dispute(self, notebook: Owned, answers: Collection[str]) -> str:
        """Say why a notebook cannot be graded until the owner of a file is known, or return "" if it can."""
        for entry in self.asked[notebook]:
            name = entry.name.name
            if any(_content(other) != _content(entry) for other in self.namesakes.get(entry, ())):
                return f"It uses {name}, and the folder has several versions of that file. {ADVICE}"
            if entry.suffix == ".py" and self._is_shared(entry):
                source = _content(entry).decode(errors="replace")
                if any(defines(source, answer) for answer in answers):
                    return f"Its answers are in {name}, which another notebook imports too. {ADVICE}"
        return ""

    def is_own(self, notebook: Owned, entry: Entry) -> bool:
        """Return whether a file that goes with a notebook cannot belong to somebody else."""
        if entry in self.asked[notebook]:
            return not self._is_shared(entry)
        return entry not in self.loose and self.users.get(entry, set()) <= {notebook.person}

    def notes(self, notebook: Owned) -> list[str]:
        """Return a note for each shared module, unless most of the class imports it, as if it were the instructor's."""
        return [
            f"it imports {entry.name.name}, which another student's notebook imports too"
            for entry in self.asked[notebook]
            if entry.suffix == ".py"
            and self._is_shared(entry)
            and len(self.users[entry]) <= max(2, len(self.students) / 2)
        ]
