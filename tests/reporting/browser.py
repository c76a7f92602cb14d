"""Debian's Chromium, driven by Playwright."""

import contextlib
import shutil

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextlib.contextmanager
def launch_browser():
    """Yield a headless browser, or skip the test if there is none. Calls cannot be nested."""
    if not (executable_path := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH. Install it with `apt-get install chromium`.")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable_path, args=CHROMIUM_FLAGS) as browser,
    ):
        yield browser


@contextlib.contextmanager
def open_page(browser, path, width=1200):
    """Yield the HTML file `path` with empty storage. Fail on a script error or a CSP violation."""
    errors = []
    with browser.new_context(viewport={"width": width, "height": 900}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda entry: entry.type == "error" and errors.append(entry.text))
        page.goto(path.absolute().as_uri())
        yield page
    assert errors == []
