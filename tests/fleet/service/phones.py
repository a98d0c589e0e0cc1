"""Fixtures that open the depot's pages in a real browser, at the size of a phone."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

# Take away what Safari 15.0 lacks.
OLD_SAFARI = """
window.FormData = class extends FormData { constructor(form) { super(form); } };
delete SubmitEvent.prototype.submitter;
delete HTMLDialogElement.prototype.showModal;
delete HTMLFormElement.prototype.requestSubmit;
delete AbortSignal.timeout;
"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("Chromium is not on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def phone(browser):
    """Open an address on an old phone of its own. A script error or a request elsewhere fails."""
    faults, pages = [], []

    def phone(address, locale="en-US"):
        own = ("/".join(address.split("/")[:3]) if address.startswith("http") else address, "blob:")
        page = browser.new_page(
            viewport={"width": 390, "height": 750}, is_mobile=True, locale=locale
        )
        page.add_init_script(OLD_SAFARI)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda call: call.url.startswith(own) or faults.append(call.url))
        page.goto(address)
        pages.append(page)
        return page

    yield phone
    for page in pages:
        page.close()
    assert not faults


def double_tap(page, button):
    """Tap one spot twice, the second time once the first tap's answer is on the screen."""
    button.click(trial=True)
    box = button.bounding_box()
    spot = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.clock.install(time=0)
    page.clock.pause_at(10)
    page.mouse.click(*spot)
    while page.evaluate("saving"):
        page.wait_for_timeout(20)
    page.clock.run_for(500)
    page.mouse.click(*spot)
    assert not page.evaluate("saving")
    page.clock.resume()
