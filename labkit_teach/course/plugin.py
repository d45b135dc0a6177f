"""A pytest plug-in that teaches nbval about tolerances, illustrations and live displays.

Load it with `-p labkit_teach.course.plugin`. At the smoke budget a notebook only has to run and pass its checks.
"""

import time
from collections.abc import Iterator
from queue import Empty
from typing import Any

import pytest
from nbformat import NotebookNode, from_dict
from nbval.plugin import IPyNbCell, IPyNbFile

from labkit import settings
from labkit_teach.course import stored
from labkit_teach.course.measurements import claim_of, differences, figures_of
from labkit_teach.course.notebooks import code_cells, declared


class StoredOutputs(pytest.Item):
    """A test of the notebook as committed, before anything runs."""

    def runtest(self) -> None:
        assert isinstance(self.parent, Notebook)
        if faults := list(stored.faults(self.parent.nb)):
            pytest.fail("\n".join([f"{self.path.name} needs `labkit store`:", *faults]), pytrace=False)


class Notebook(IPyNbFile):
    broken = False

    def collect(self) -> Iterator[pytest.Item]:
        cells = list(super().collect())
        if settings.budget() != "smoke":
            yield StoredOutputs.from_parent(self, name="stored outputs")
        for number, item in zip(code_cells(self.nb), cells, strict=True):
            name = f"Cell {number}"
            yield Cell.from_parent(self, name=name, cell_num=number, cell=item.cell, options=item.options)

    def setup(self) -> None:
        super().setup()
        self.displays: dict[str, dict[str, Any]] = {}
        await_reply = self.kernel.await_reply

        def await_reply_while_alive(message_id: str, timeout: float) -> None:
            deadline = time.monotonic() + timeout
            while time.monotonic() < deadline:
                try:
                    return await_reply(message_id, timeout=1)
                except Empty:
                    if not self.kernel.is_alive():
                        raise RuntimeError("the kernel died") from None
            raise Empty

        self.kernel.await_reply = await_reply_while_alive

    def get_kernel_message(self, timeout: float | None = None, stream: str = "iopub") -> dict[str, Any]:
        """nbval ignores updates to a display, so apply them to the output that it already holds."""
        while True:
            message = super().get_kernel_message(timeout, stream)
            content = message["content"]
            display_id = content.get("transient", {}).get("display_id")
            if message["msg_type"] == "update_display_data":
                if display_id in self.displays:
                    self.displays[display_id].clear()
                    self.displays[display_id].update(content["data"])
                continue
            if display_id:
                self.displays[display_id] = content["data"] = from_dict(content["data"])
            return message


class Cell(IPyNbCell):
    def runtest(self) -> None:
        if self.parent.broken:
            pytest.skip("an earlier cell raised an error")
        self.comparison_traceback: list[str] = []
        try:
            super().runtest()
        except Exception:
            self.parent.broken = not self.comparison_traceback
            raise
        for output in self.test_outputs:
            if declared(output).get("kind") == "check" and declared(output)["verdict"] != "correct":
                self.raise_cell_error("A check did not pass", output.data["text/plain"])

    def compare_outputs(
        self, test: list[NotebookNode], ref: list[NotebookNode], skip_compare: Any = None
    ) -> bool:
        if settings.budget() == "smoke":
            return True
        exact_test, exact_ref = list(map(_exact_part, test)), list(map(_exact_part, ref))
        same = super().compare_outputs(exact_test, exact_ref, skip_compare)
        old, new = ([f for f in map(figures_of, each) if f] for each in (ref, test))
        spread = stored.spread(self.parent.nb)
        problems = [line for pair in zip(old, new, strict=False) for line in differences(*pair, spread)]
        claims = filter(None, map(claim_of, test))
        problems += [f"The claim {claim.words!r} is false." for claim in claims if not claim.holds]
        self.comparison_traceback += problems
        return same and not problems


def _exact_part(output: NotebookNode) -> NotebookNode:
    """Return the part of an output that must match exactly: all of it, unless it declares otherwise."""
    facts = declared(output)
    if claim := claim_of(output):
        words = f"claim: {claim.words} {claim.caveats}"
    elif facts.get("kind") in ("figures", "illustrative"):
        words = f"{facts['kind']}: {facts.get('title') or facts.get('label')} {sorted(output.data)}"
    elif "image/png" in (shown := output.get("data", {})):
        words = "a picture"
    elif shown.get("text/plain", "").lstrip("[(").startswith("<matplotlib."):  # which includes an address
        words = "a part of a plot"
    else:
        return output
    return from_dict({"output_type": output.output_type, "data": {"text/plain": words}})


@pytest.hookimpl(wrapper=True)
def pytest_collect_file(parent: pytest.Collector) -> Any:
    found = yield
    return [Notebook.from_parent(parent, path=f.path) if isinstance(f, IPyNbFile) else f for f in found]
