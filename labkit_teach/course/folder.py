"""A course: a folder of worked notebooks, and the checks that they call."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

from nbformat import NotebookNode
from nbformat.v4 import new_notebook

from labkit import settings
from labkit.support.check_files import CheckFiles
from labkit_teach.course import notebooks, personal_seeds, syllabus
from labkit_teach.course.parts import Part, in_order, part_of, select
from labkit_teach.course.syllabus import Assignment

T = TypeVar("T")


@dataclass(frozen=True)
class Course:
    folder: Path

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Open a course folder. An error in its settings is reported now, and one in a part when that is used."""
        course = cls(Path(folder).expanduser().resolve())
        if not (course.folder / "course.toml").is_file():
            raise settings.UsageError(
                f"{folder} holds no course.toml. `labkit new DIR` makes a course folder."
            )
        if not course.find():
            raise settings.LabkitError(f"{course.notebooks} holds no part, named like 9a_title.ipynb.")
        course.syllabus  # noqa: B018
        return course

    @classmethod
    def built_in(cls) -> Self:
        return cls.open(settings.ROOT)

    @property
    def is_built_in(self) -> bool:
        return self.folder.resolve() == settings.ROOT.resolve()

    @cached_property
    def syllabus(self) -> syllabus.Syllabus:
        path = self.folder / "course.toml"
        return syllabus.read(path, self.find()) if path.exists() else syllabus.Syllabus(self.folder.name)

    @property
    def title(self) -> str:
        return self.syllabus.title

    @property
    def timezone(self) -> tzinfo | None:
        return self.syllabus.timezone

    @property
    def assignments(self) -> list[Assignment]:
        """The assignments in course.toml, followed by one for each part that none of them includes."""
        listed = self.syllabus.assignments
        taken = {part for assignment in listed for part in assignment.parts}
        others = dict.fromkeys(name for name in map(part_of, self.find()) if name not in taken)
        return [*listed, *(Assignment(name, f"Lab {name}", (name,)) for name in others)]

    @cached_property
    def checks(self) -> CheckFiles:
        return CheckFiles.read(self.folder / "checks")

    @property
    def notebooks(self) -> Path:
        return self.folder / "notebooks"

    def find(self, parts: Sequence[str] = ()) -> list[Path]:
        """Return the worked notebooks of these parts ("3b", or "3" for the whole lab), or of all parts."""
        paths = in_order(self.notebooks.glob("*.ipynb"))
        return [path for name in select(paths, parts) for path in paths if part_of(path) == name] or paths

    def read_each(
        self, parts: Sequence[str], read: Callable[[Path], T]
    ) -> tuple[dict[Path, T], dict[Path, str]]:
        """Return what `read` makes of each of these parts, and the message for each where it raised an error."""
        found, faults = {}, {}
        for path in self.find(parts):
            try:
                found[path] = read(path)
            except settings.LabkitError as error:
                faults[path] = str(error)
        return found, faults

    def part(self, path: Path) -> Part:
        """Read a part from disk. If its author made an error, `fault` describes it."""
        try:
            worked = notebooks.read(path)
            if self.syllabus.personal_seeds:
                personal_seeds.ask_for_id(worked)
            part = Part.of(worked, path)
        except settings.LabkitError as error:
            return Part(part_of(path), "", [], [], new_notebook(), new_notebook(), fault=str(error))
        if len(namesakes := self.find([part.name])) > 1:
            names = " and ".join(each.name for each in namesakes)
            return replace(part, fault=f"{names} are both part {part.name}; rename or remove one.")
        return part

    @cached_property
    def _every_part(self) -> dict[str, Part]:
        return {part_of(path): self.part(path) for path in self.find()}

    @property
    def parts(self) -> dict[str, Part]:
        """The parts that have no authoring error, by name."""
        return {name: part for name, part in self._every_part.items() if not part.fault}

    @property
    def faults(self) -> dict[str, str]:
        """The author's errors in the other parts, each naming its notebook and cell."""
        return {name: part.fault for name, part in self._every_part.items() if part.fault}

    @property
    def editions_folder(self) -> Path:
        return self.notebooks / "editions"

    @cached_property
    def editions(self) -> dict[str, list[Part]]:
        """Each part as it is today, followed by the editions that were handed out before.

        A built-in edition keeps its points. An instructor's edition takes today's points, so that a correction reaches
        the whole class.
        """
        found = {name: [part] for name, part in self._every_part.items()}
        for path in sorted(self.editions_folder.glob("*/*.ipynb"), reverse=True):
            part = Part.of(notebooks.read(path), path, path.parent.name)
            if part.name in found and part.text != found[part.name][0].text:
                found[part.name].append(part if self.is_built_in else part.worth_as(found[part.name][0]))
        return found

    @cached_property
    def guides(self) -> dict[str, NotebookNode]:
        """The notebooks that are not parts, such as the index, by file name."""
        others = set(self.notebooks.glob("*.ipynb")) - set(self.find())
        found = {}
        for path in sorted(others):
            with suppress(settings.LabkitError):  # a stray file, such as the ._ twin that macOS leaves
                found[path.name] = notebooks.read(path)
        return found
