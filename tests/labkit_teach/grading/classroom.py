"""Submissions made from the worked notebooks, and a way to grade them."""

import csv
import json

from labkit_teach.course import Course, handouts, notebooks
from tests.sandbox import labkit_grade

COURSE = Course.built_in()


def code(source):
    return {"cell_type": "code", "source": source, "metadata": {}, "outputs": [], "execution_count": None}


def text(source):
    return {"cell_type": "markdown", "source": source, "metadata": {}}


class Work:
    """A student's copy of a part, with every answer right. Part 3a has exercises of 1, 2 and 2 points."""

    def __init__(self, part="3a", answered=True):
        (path,) = COURSE.find([part])
        worked = notebooks.read(path)
        self.notebook = json.loads(json.dumps(worked if answered else handouts.derive(worked, path.name)))
        self.cells = self.notebook["cells"]

    def at(self, words):
        return next(i for i, cell in enumerate(self.cells) if words in cell["source"])

    def edit(self, old, new):
        cell = self.cells[self.at(old)]
        cell["source"] = cell["source"].replace(old, new)
        return self

    def insert(self, before, *cells):
        self.cells[self.at(before) : self.at(before)] = cells
        return self

    def take(self, words):
        return self.cells.pop(self.at(words))

    def strip(self):
        for cell in self.cells:
            cell["metadata"] = {}
            cell.pop("id", None)
        self.notebook["metadata"] = {"kernelspec": {"name": "my-own-kernel"}}
        return self

    def bytes(self):
        return json.dumps(self.notebook).encode()

    def save(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.bytes())
        return path


def sheet(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def grade(path, out, *options, budget="smoke"):
    assert labkit_grade(path, "--out", out, "--budget", budget, *options) == 0
    return {row["student"]: row for row in sheet(out / "grades.csv") if row["status"] != "superseded"}
