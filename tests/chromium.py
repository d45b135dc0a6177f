"""A page in Chromium that reaches only files and loopback. Needs the `dev` extra."""

import shutil
from contextlib import contextmanager

import pytest

playwright = pytest.importorskip(
    "playwright.sync_api", reason="playwright, of the dev extra, is not installed"
)
expect = playwright.expect
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")


@contextmanager
def open_page(**options):
    """Fails at the end if the page asked for anything else; such a request is never sent."""
    outside = []

    def refuse(route):
        outside.append(route.request.url)
        route.abort()

    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_page(**options)
        page.route(
            lambda url: not url.startswith(("file:", "http://127.0.0.1:", "http://localhost:")), refuse
        )
        yield page
    assert not outside
