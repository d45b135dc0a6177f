"""Whether this machine has the grader's sandbox. Windows and macOS never do."""

import pytest

from labkit_teach import cli
from labkit_teach.grading.running import sandbox

HAS_SANDBOX = not sandbox.unavailable_reason()
needs_sandbox = pytest.mark.skipif(not HAS_SANDBOX, reason="the sandbox needs Linux and bubblewrap")


def labkit_grade(*arguments):
    """Run `labkit grade`, in the sandbox if there is one, and return its exit status."""
    return cli.main(["grade", *map(str, arguments), *([] if HAS_SANDBOX else ["--no-sandbox"])])
