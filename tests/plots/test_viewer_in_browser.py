"""The viewer in real JupyterLab and in exported HTML. Needs Chromium and the `dev` extra."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest
from nbformat.v4 import new_code_cell, new_notebook

from labkit.course import notebooks

playwright = pytest.importorskip(
    "playwright.sync_api", reason="playwright, of the dev extra, is not installed"
)
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")

TOKENS = ["<s>", "$a$", "</script><img src=x onerror=alert(1)>"]
CODE = f"""import torch
from labkit import plots, training
weights = torch.eye(3).repeat(2, 2, 1, 1)
weights[1, 1, 0] = torch.tensor([0.2, 0.8, 0])
tokens = {TOKENS!r}
cross = training.Attention(torch.ones(1, 1, 1, 3) / 3, ["mot"], tokens)
plots.viewer({{"self": training.Attention(weights, tokens, tokens), "cross": cross}})"""
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, notebook = tmp_path_factory.mktemp("viewer"), new_notebook(cells=[new_code_cell(CODE)])
    assert notebooks.execute(notebook, notebooks.kernel_environment("smoke")) is None
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    notebooks.write(notebook, folder / "view.ipynb")
    (folder / "view.html").write_text(notebooks.to_html(notebook, "view"), encoding="utf-8")
    return folder


@pytest.fixture
def page():
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_page()
        page.set_default_timeout(90_000)
        page.route(
            lambda url: not url.startswith(("file:", "http://127.0.0.1:")), lambda route: route.abort()
        )
        yield page


@pytest.fixture
def jupyter(folder, tmp_path):
    """The notebook's address in a JupyterLab that has its own settings and no contact with the outside."""
    homes = {f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--expose-app-in-browser"]
    options += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    with subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options], cwd=folder, env=os.environ | homes
    ) as server:
        try:
            while not (found := list(tmp_path.glob("RUNTIME/jpserver-*-open.html"))):
                assert server.poll() is None
                time.sleep(0.2)
            time.sleep(0.5)
            facts = json.loads(next(found[0].parent.glob("jpserver-*.json")).read_text(encoding="utf-8"))
            yield f"{facts['url']}lab/tree/view.ipynb?token={facts['token']}"
        finally:
            server.terminate()


def use(page):
    view = page.locator(".labkit-viewer")
    view.get_by_title("layer 2, head 2").click()
    view.locator(".queries .token").first.hover()
    shown = view.locator(".keys .token").all_text_contents()
    assert shown == [weight + token for weight, token in zip(("0.20", "0.80", "0.00"), TOKENS, strict=True)]
    view.get_by_role("button", name="cross").click()
    assert view.locator(".queries .token").all_text_contents() == ["mot"]
    return view.locator(".token").first.evaluate("token => getComputedStyle(token).color")


def test_in_exported_html(page, folder):
    page.goto((folder / "view.html").as_uri())
    use(page)
    assert not page.locator(".labkit-viewer img").is_visible()


def test_in_jupyterlab_untrusted_then_run_light_and_dark(page, jupyter):
    page.goto(jupyter)
    picture = page.locator(".jp-OutputArea-output img")
    playwright.expect(picture).to_be_visible(timeout=90_000)
    assert picture.evaluate("image => image.naturalWidth") > 300 and not page.locator(".token").count()
    page.evaluate("jupyterapp.restored.then(() => jupyterapp.shell.currentWidget.sessionContext.ready)")
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)")
    light = use(page)
    page.evaluate("jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})")
    page.wait_for_selector("body[data-jp-theme-light=false]", state="attached")
    page.locator(".labkit-viewer").get_by_role("button", name="self").click()
    assert light.startswith("rgba(0, 0, 0") and "255, 255, 255" in use(page)
