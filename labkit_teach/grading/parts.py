"""Recognise which part, and which edition of it, a submitted notebook is. Its name and metadata are not used."""

import re
from collections import Counter

from labkit_teach.course import Course, handouts
from labkit_teach.course.parts import Part
from labkit_teach.saved_notebooks.reader import Node, code_in, defines, lines_of

MIN_SCORE = 8  # a shared line scores 1
ANSWER_SCORE = 10  # for defining an exercise's answer, and again for checking it
CHANCE_LINES = 3  # lines of another edition that a student may have written by chance
PART_LINK = re.compile(r"\]\((\d+[a-z])_[^)]*\.ipynb\)")


class Recogniser:
    """Holds the lines of each edition, and the lines that belong to only one part."""

    def __init__(self, course: Course) -> None:
        self.editions = course.editions
        self.lines = {name: [lines_of(each.handout) for each in own] for name, own in self.editions.items()}
        by_part = {name: set().union(*own) for name, own in self.lines.items()}
        counts = Counter(line for lines in by_part.values() for line in lines)
        self.unique = {name: {line for line in lines if counts[line] == 1} for name, lines in by_part.items()}
        self.guide_cells = {cell.get("id") for guide in course.guides.values() for cell in guide.cells}

    def parts_in(self, notebook: Node) -> list[Part]:
        """Return the part whose answers and text the notebook has most of, then any other part that it holds."""
        lines, code = lines_of(notebook), "\n".join(cell.source for cell in notebook.cells)
        answers = {task.answer for own in self.editions.values() for each in own for task in each.tasks}
        defined = {name for name in answers if name in code and defines(code, name)}
        quoted = set(re.findall(r"""["']([\w-]+)["']""", code))

        def score(name: str) -> int:
            tasks = {task for each in self.editions[name] for task in each.tasks}
            found = len({task.answer for task in tasks} & defined) + len({t.exercise for t in tasks} & quoted)
            return len(self.unique[name] & lines) + ANSWER_SCORE * found

        likely = [name for name in self.editions if score(name) >= MIN_SCORE]
        found: list[Part] = []
        for name in sorted(likely, key=score, reverse=True):
            part = self._edition(name, lines, quoted)
            if not found or self._is_also_held(part, found, lines, defined):
                found.append(part)
        return found

    def _edition(self, name: str, lines: set[str], quoted: set[str]) -> Part:
        """Choose the edition that shares most with the notebook. Of equal ones, the latest is chosen."""
        editions, texts = self.editions[name], self.lines[name]
        scores = [
            len((text | lines_of(edition.worked)) & lines)  # one edition may give what another asks for
            + ANSWER_SCORE * sum(task.exercise in quoted for task in edition.tasks)
            for edition, text in zip(editions, texts, strict=True)
        ]
        # A later edition may only have added text. The earlier one is then recognised by what it lacks, unless the
        # notebook lacks most of the text of both.
        close = [index for index, score in enumerate(scores) if score >= max(scores) - CHANCE_LINES]
        nearest = min(close, key=lambda index: len(texts[index] ^ lines))
        has_its_text = 2 * len(texts[nearest] & lines) >= len(texts[nearest])
        return editions[nearest if has_its_text else scores.index(max(scores))]

    def _is_also_held(self, part: Part, found: list[Part], lines: set[str], defined: set[str]) -> bool:
        """Return whether a second part is there. An answer pasted in because the first part needs it is not enough."""
        text = self.unique[part.name] & lines_of(part.handout)
        if len(text & lines) >= max(MIN_SCORE, len(text) / 4):
            return True
        code = (source for each in found for source in code_in(each.worked))
        own = {task.answer for task in part.tasks} - set(re.findall(r"\w+", "\n".join(code)))
        return 2 * len(own & defined) >= max(1, len(part.tasks))

    def is_guide(self, notebook: Node) -> bool:
        """Return whether this is a guide, such as any edition's index, which may be submitted beside the work."""
        linked = {part for cell in notebook.cells for part in PART_LINK.findall(cell.source)}
        known = sum(cell.id in self.guide_cells for cell in notebook.cells)
        return 2 * known >= max(1, len(notebook.cells)) or 2 * len(linked) > max(2, len(self.editions))


def recognise(notebook: Node, course: Course) -> Part | None:
    """Return the part that one notebook is most like. For many notebooks, keep a `Recogniser`."""
    return next(iter(Recogniser(course).parts_in(notebook)), None)


def is_untouched(notebook: Node, part: Part) -> bool:
    """Return whether every exercise is still a stub, as in a new edition submitted beside the real work."""
    sources = [cell.source for cell in notebook.cells]
    stubs = [handouts.STUB[1] in s for task in part.tasks for s in sources if defines(s, task.answer)]
    return bool(stubs) and all(stubs)
