"""Find an exercise by name."""

from labkit.check_files import CheckFiles
from labkit.checks import registry
from labkit.checks.registry import Exercise


def find(files: CheckFiles, name: str) -> Exercise:
    return registry.find(registry.BUILT_IN, name)


for_grading = find
