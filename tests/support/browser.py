"""Fixtures that drive a real Chromium. tests/conftest.py registers this module as a pytest plugin."""

import os
import re
import shutil
from pathlib import Path

import pytest

DESKTOP = {"width": 1280, "height": 800}
PHONE = {"width": 375, "height": 740}
ACTION_TIMEOUT_MILLISECONDS = 20_000
EXTERNAL_URL_PATTERN = re.compile(r"^(?!http://127\.0\.0\.1:|file:|data:)")
CHROMIUM_ARGUMENTS = ["--disable-gpu", "--disable-quic"]


@pytest.fixture(scope="session")
def chromium_executable():
    from carprice.scraper.rendering.middleware import find_chromium
    from carprice.scraper.rendering.result import RenderingError

    try:
        return find_chromium(None)
    except RenderingError:
        abort_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort_test("no Chromium or Chrome is on the PATH")


@pytest.fixture(scope="session")
def headless_executable(chromium_executable):
    """Chromium's headless shell if it is installed. It has no window to draw, so it needs much less CPU time."""
    return shutil.which("chromium-headless-shell") or chromium_executable


# Module scope, because Playwright runs an event loop in this thread, and other tests need to run their own.
@pytest.fixture(scope="module")
def browser(headless_executable):
    # A plugin is loaded by every test run, and most runs need no browser.
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=ACTION_TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=Path(headless_executable), args=CHROMIUM_ARGUMENTS)
        yield browser
        browser.close()


# Opening a window costs more than most tests, and the pages keep no state in the browser.
@pytest.fixture(scope="module")
def monitored_page(browser):
    """Yield a tab, and the list of its dialogs, script errors, CSP violations and requests to other hosts."""
    context = browser.new_context(viewport=DESKTOP)
    context.set_default_timeout(ACTION_TIMEOUT_MILLISECONDS)
    page = context.new_page()
    violations = []

    def block_external_request(route):
        violations.append(f"request to {route.request.url}")
        route.abort()

    def record_dialog(dialog):
        violations.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    def record_policy_violation(message):
        if "Content Security Policy" in message.text:
            violations.append(message.text)

    context.route(EXTERNAL_URL_PATTERN, block_external_request)
    page.on("dialog", record_dialog)
    page.on("pageerror", lambda error: violations.append(str(error)))
    page.on("console", record_policy_violation)
    yield page, violations
    context.close()
    assert violations == []


@pytest.fixture
def page(monitored_page):
    """Yield a tab that fails its test on a dialog, a script error, a CSP violation or a request to another host."""
    page, violations = monitored_page
    page.set_viewport_size(DESKTOP)
    page.emulate_media(media="null")
    yield page
    page.wait_for_load_state()
    test_violations = violations.copy()
    violations.clear()
    assert test_violations == []


def has_horizontal_overflow(page):
    """Return whether the document is wider than the viewport."""
    return page.locator("html").evaluate("html => html.scrollWidth > html.clientWidth")
