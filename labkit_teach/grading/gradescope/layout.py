"""Describe Gradescope's folders, and what the instructor chose when the bundle was made."""

import json
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Choices:
    """The options of `labkit gradescope`. They are stored in bundle.json, which only the bundle's labkit reads."""

    parts: list[str]
    seed: int
    off_spec: float
    cell_seconds: float
    minutes: float  # Gradescope's time-out
    format: int = 1


class Layout:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.source = root / "source"
        self.submission = root / "submission"
        self.metadata = root / "submission_metadata.json"
        self.results = root / "results" / "results.json"

    @property
    def choices(self) -> Choices:
        return Choices(**json.loads((self.source / "bundle.json").read_bytes()))
