"""A student's first sitting: `labkit` starts JupyterLab on loopback, and Chromium opens the address that it prints."""

import json
import os
import re
import subprocess
import sys
import time

import psutil
import pytest

from labkit_teach import cli
from tests.chromium import expect, needs_chromium, open_page

pytestmark = [pytest.mark.slow, needs_chromium]
SERVER = {
    "ServerApp": {"ip": "127.0.0.1"},
    "LabApp": {
        "open_browser": False,
        "expose_app_in_browser": True,
        "news_url": None,
        "extension_manager": "readonly",
        "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
    },
}
TRAINING = """from labkit import data, models
batches = data.Batches([([float(n % 5)], n % 2) for n in range(64)], 8)
loss = lambda model, x, y: models.cross_entropy(model(x), y)
training.train(torch.nn.Linear(1, 2), batches, batches, training.Recipe(steps=10**6), loss=loss)
print("went", "on")"""
PATIENCE = 90_000


@pytest.fixture
def address(tmp_path):
    assert cli.main(["new", str(tmp_path / "course"), "3a"]) == 0
    homes = (
        "JUPYTER_CONFIG",
        "JUPYTER_DATA",
        "JUPYTER_RUNTIME",
        "JUPYTERLAB_SETTINGS",
        "JUPYTERLAB_WORKSPACES",
    )
    environment = os.environ | {f"{name}_DIR": str(tmp_path / name) for name in homes}
    for name, settings in {
        "JUPYTER_CONFIG/jupyter_lab_config.json": SERVER,
        "JUPYTERLAB_SETTINGS/@jupyterlab/notebook-extension/tracker.jupyterlab-settings": {
            "windowingMode": "none"  # or only the cells in sight are in the page
        },
    }.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(json.dumps(settings), encoding="utf-8")
    command, log = [sys.executable, "-m", "labkit", "--course", "course"], tmp_path / "log"
    with log.open("wb") as file:
        labkit = psutil.Popen(command, cwd=tmp_path, env=environment, stdout=file, stderr=subprocess.STDOUT)
    try:
        deadline = time.monotonic() + PATIENCE / 1000
        while not (found := re.search(rb"(http://127\.0\.0\.1:\S+token=\w+)\s", log.read_bytes())):
            assert labkit.poll() is None and time.monotonic() < deadline, log.read_bytes()
            time.sleep(0.2)
        yield found[1].decode()
    finally:
        started = [*labkit.children(recursive=True), labkit] if labkit.poll() is None else []
        for process in started:
            process.kill()
        labkit.wait()


def test_from_the_printed_address_to_a_verdict_a_viewer_a_stop_and_the_status(address):
    with open_page(viewport={"width": 1280, "height": 900}) as page:
        page.set_default_timeout(PATIENCE)
        notebook = page.get_by_role("tabpanel", name="3a_")

        def cell(text):
            return (
                notebook.locator(".jp-CodeCell").filter(has=page.locator(".jp-InputArea", has_text=text)).last
            )

        def run(cell, code):
            cell.locator(".cm-content").click()
            page.keyboard.press("ControlOrMeta+a")
            page.keyboard.insert_text(code)
            page.keyboard.press("ControlOrMeta+Enter")

        page.goto(address)
        page.get_by_role("link", name="3a. What attention can do").click()
        expect(notebook.locator("mjx-container").first).to_be_visible(timeout=PATIENCE)
        page.wait_for_function(
            "document.querySelector('img[alt][src^=\"data:image/png\"]')?.naturalWidth > 300"
        )
        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.ready")
        page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
        last = notebook.locator(".jp-CodeCell").last
        expect(last.locator(".jp-OutputArea")).to_contain_text("Part 3a: 0 of", timeout=PATIENCE)
        expect(cell('labkit.check("copy-query"')).to_contain_text("copy-query: not answered yet")
        assert not notebook.locator("[data-mime-type='application/vnd.jupyter.stderr']").count()

        viewer = notebook.locator(".labkit-viewer").first
        viewer.locator(".queries .token").first.click()
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
        expect(viewer.get_by_role("status")).to_contain_text(re.compile("Pinned: .*draw 2"))

        run(cell("def copy_query"), "def copy_query(keys, j): return 30 * keys[j]")
        run(cell('labkit.check("copy-query"'), 'labkit.check("copy-query", copy_query)')
        expect(cell('labkit.check("copy-query"')).to_contain_text("copy-query: correct", timeout=PATIENCE)

        run(last, TRAINING)
        expect(last.locator("progress")).to_be_visible(timeout=PATIENCE)
        notebook.locator("jp-button[data-command='notebook:interrupt-kernel']").click()
        expect(last.locator(".jp-OutputArea")).to_contain_text("Stopped.", timeout=PATIENCE)
        assert not re.search(
            "Traceback|KeyboardInterrupt|went on", last.locator(".jp-OutputArea").inner_text()
        )

        run(last, "lab.status()")
        expect(last.locator(".jp-OutputArea")).to_contain_text(re.compile("Part 3a: [1-9]"), timeout=PATIENCE)
        expect(last.locator(".jp-OutputArea")).to_contain_text("Next:")
