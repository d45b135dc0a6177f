"""The viewer in real JupyterLab and in exported HTML. Needs Chromium and the `dev` extra."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch
from nbformat.v4 import new_code_cell, new_notebook

from labkit import context, plots, training
from labkit_teach.course import notebooks
from labkit_teach.course.site.export import export
from tests.chromium import expect, needs_chromium, open_page

pytestmark = [pytest.mark.slow, needs_chromium]

TOKENS = ["<s>", "$a$", "</script><img src=x onerror=alert(1)>"]
CODE = f"""import torch
from labkit import plots, training
weights = torch.eye(3).repeat(2, 2, 1, 1)
weights[1, 1, 0] = torch.tensor([0.2, 0.8, 0])
tokens = {TOKENS!r}
cross = training.AttentionMap(torch.ones(1, 1, 1, 3) / 3, ["mot"], tokens)
plots.viewer({{"self": training.AttentionMap(weights, tokens, tokens), "cross": cross}})"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, notebook = tmp_path_factory.mktemp("viewer"), new_notebook(cells=[new_code_cell(CODE)])
    assert notebooks.execute(notebook, notebooks.kernel_environment("smoke")) is None
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    notebooks.write(notebook, folder / "view.ipynb")
    (folder / "view.html").write_text(export(notebook, "view"), encoding="utf-8")
    return folder


@pytest.fixture
def page():
    with open_page() as page:
        page.set_default_timeout(90_000)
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
    assert shown == [weight + token for weight, token in zip(("0.200", "0.800", "0"), TOKENS, strict=True)]
    view.get_by_role("button", name="cross").click()
    assert view.locator(".queries .token").all_text_contents() == ["mot"]
    return view.locator(".token").first.evaluate("token => getComputedStyle(token).color")


def use_the_keyboard(page, view):
    view.get_by_role("button", name="self").click()
    for key in ("Tab", "Tab", "Home", "Tab", "ArrowDown", "ArrowUp", "Enter", "ArrowRight", "ArrowDown"):
        page.keyboard.press(key)
    reading = view.get_by_role("status")
    assert "Pinned" in reading.inner_text() and "gives 0 to" in reading.inner_text()
    for key in ("Shift+Tab", "Shift+Tab", "ArrowRight", "ArrowDown"):
        page.keyboard.press(key)
    page.mouse.wheel(0, 200)
    assert view.locator(":focus").get_attribute("aria-label") == "layer 2, head 2"
    assert "Pinned" in reading.inner_text() and "gives 0.8000 to" in reading.inner_text()
    for key in ("a", "b", "m", "x", "Escape"):  # in JupyterLab, these would add, change and cut cells
        page.keyboard.press(key)
    assert "Pinned" not in reading.inner_text() and view.locator(":focus").count() == 1


def test_in_exported_html(page, folder):
    page.goto((folder / "view.html").as_uri())
    use(page)
    assert not page.locator(".labkit-viewer img").is_visible()
    use_the_keyboard(page, page.locator(".labkit-viewer"))


INKED_COLUMNS = """canvases => canvases.map(canvas => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const box = canvas.getBoundingClientRect(), inked = new Set();
    for (let i = 0; 4 * i < data.length; i++) if (data[4 * i + 3]) inked.add(i % canvas.width);
    return box.width >= canvas.width && box.height >= canvas.height ? [...inked] : "shrunk";
})"""


def test_several_saved_on_a_dark_phone_show_every_weight_as_it_is(page, tmp_path):
    tokens = [f"t{n}" for n in range(128)]
    columns = torch.eye(128)[:, None].expand(-1, 40, -1).reshape(8, 16, 40, 128)  # head k attends to key k
    odd = torch.tensor([[[[1e-20, 0.12345678, torch.nan], [0.25, 0.25, 0]]]])
    held = context.Context(caveats=["starter data"]).open()  # noqa: F841
    first = plots.viewer(training.AttentionMap(columns, tokens[:40], tokens), layer=3, head=2)
    second = plots.viewer(training.AttentionMap(odd, ["שלום", "猫"], ["a" * 200, "\n", " "]))
    replace(first, html=first.html + second.html).save(tmp_path / "two.html")
    screen = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "color_scheme": "dark"}
    phone = page.context.browser.new_page(**screen, offline=True)
    phone.goto((tmp_path / "two.html").as_uri())
    first, second = phone.locator(".labkit-viewer").all()
    assert first.locator(".name").inner_text().startswith("layer 3, head 2")
    assert first.locator(".heads canvas").evaluate_all(INKED_COLUMNS) == [[key] for key in range(128)]
    assert first.locator("[tabindex='0']:visible").count() == 4 and not first.locator(".faults").is_visible()
    second.locator(".queries .token").first.click()
    assert second.locator(".keys .weight").all_text_contents() == ["1.0e-20", "0.123", "NaN"]
    assert "gives 0.1235 to" in second.get_by_role("status").inner_text()
    assert "do not sum to 1: 2 of 2" in second.locator(".faults").inner_text()
    assert second.locator(".caveats").inner_text() == "[starter data]"
    assert "Pinned" not in first.get_by_role("status").inner_text()
    assert phone.evaluate("document.documentElement.scrollWidth") == 360
    assert second.evaluate("view => getComputedStyle(view).color") == "rgb(255, 255, 255)"


def test_in_jupyterlab_untrusted_then_run_light_and_dark(page, jupyter):
    page.goto(jupyter)
    picture = page.locator(".jp-OutputArea-output img")
    expect(picture).to_be_visible(timeout=90_000)
    assert picture.evaluate("image => image.naturalWidth") > 300 and not page.locator(".token").count()
    page.evaluate("jupyterapp.restored.then(() => jupyterapp.shell.currentWidget.sessionContext.ready)")
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)")
    light = use(page)
    page.evaluate("jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})")
    page.wait_for_selector("body[data-jp-theme-light=false]", state="attached")
    page.locator(".labkit-viewer").get_by_role("button", name="self").click()
    assert light.startswith("rgba(0, 0, 0") and "255, 255, 255" in use(page)
    use_the_keyboard(page, page.locator(".labkit-viewer"))
    assert page.locator(".jp-Cell").count() == page.locator(".jp-CodeCell").count() == 1
