"""Grading in a browser: on the page as a file, and as `label --serve` serves it."""

import logging
import queue
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from ordinal_rcnn import label
from ordinal_rcnn.datasets import load_dataset
from tests.labelling.builders import GREEN, LEVELS, draw, saved_grades, start, true_grade

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect


@pytest.fixture
def phone():
    """A page of a phone's size. An error in a script fails the test."""
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("Chromium is not on PATH")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        page, faults = browser.new_page(viewport={"width": 360, "height": 640}, has_touch=True), []
        page.on("pageerror", lambda error: faults.append(error))
        yield page
        browser.close()
    assert not faults


@pytest.fixture
def served(photos):
    """The address of a running `label --serve`, and the future of its result."""
    urls, logger = queue.Queue(), logging.getLogger("ordinal_rcnn.commands.label")
    logger.addFilter(listen := lambda record: urls.put(record.args[0]))
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(start, photos, serve=True)
        url = urls.get(timeout=120)
        yield url, result
        with suppress(httpx.TransportError):
            httpx.post(f"{url}finish", json=[], trust_env=False)
    logger.removeFilter(listen)


def grade_by_key(page):
    name = page.locator("#name").inner_text()
    page.keyboard.press(str(LEVELS.index(true_grade(name)) + 1))
    return name


def test_a_person_grades_by_keys_and_taps_straight_into_the_folder(served, phone, photos):
    (url, result), output = served, photos.parent / "out"
    phone.goto(url)
    expect(phone.locator("figcaption").first).to_contain_text("1. heavy_")
    phone.get_by_role("link", name="Grade").tap()
    expect(phone.locator("#undo")).to_be_in_viewport(ratio=1)
    assert phone.evaluate("document.documentElement.scrollWidth") == 360
    phone.wait_for_function("document.getElementById('photo').naturalWidth === 128")
    names = [grade_by_key(phone) for _ in range(4)]

    mistaken = phone.locator("#name").inner_text()
    phone.get_by_role("button", name="Set aside").tap()
    expect(phone.locator("#saved")).to_have_text("All saved")
    assert saved_grades(output)[mistaken] == "skip"
    phone.reload()
    expect(phone.locator("#count")).to_have_text("4 of 24 graded")
    phone.get_by_role("button", name="Undo").tap()
    expect(phone.locator("#name")).to_have_text(mistaken)
    expect(phone.locator("#saved")).to_have_text("All saved")
    assert mistaken not in saved_grades(output)
    phone.get_by_role("button", name=true_grade(mistaken)).tap()

    phone.get_by_role("button", name="Finish").tap()
    samples = load_dataset(result.result(timeout=120).dataset).split("train").samples
    expected = {name: true_grade(name) for name in [*names, mistaken]}
    assert {x.path.name: LEVELS[x.level] for x in samples} == expected


def test_a_grade_that_cannot_be_sent_is_kept_and_sent_later(served, phone, photos):
    phone.goto(f"{served[0]}#grade")
    phone.route("**/grades", lambda route: route.abort())
    first = grade_by_key(phone)
    expect(phone.get_by_role("alert")).to_contain_text("only in this browser")
    expect(phone.get_by_role("button", name="Download grades")).to_be_enabled()
    phone.unroute("**/grades")
    second = grade_by_key(phone)
    expect(phone.locator("#saved")).to_have_text("All saved")
    assert saved_grades(photos.parent / "out").keys() == {first, second}


def test_a_reload_keeps_grades_that_the_browsers_storage_has_lost(photos, phone):
    phone.goto(f"{(start(photos).output / 'label.html').as_uri()}#grade")
    for _ in range(3):
        grade_by_key(phone)
    phone.evaluate("localStorage.clear()")
    phone.reload()
    expect(phone.locator("#saved")).to_have_text("3 only in this browser")


def test_the_file_keeps_grades_over_a_reload_and_hands_them_over(photos, phone):
    odd = '=<img src=x onerror=alert(1)>, "é".png'
    draw(photos / odd, 0, 8, GREEN)
    output = start(photos).output
    phone.goto(f"{(output / 'label.html').as_uri()}#grade")
    names = [grade_by_key(phone) for _ in range(4)]
    phone.keyboard.press("u")
    phone.reload()
    expect(phone.locator("#name")).to_have_text(names.pop())
    phone.get_by_role("link", name="Set aside").click()
    expect(phone.locator("figcaption")).to_have_text(f"{odd} it seems to show something else")
    phone.locator("figure button").click()
    phone.get_by_role("button", name="moderate").click()
    with phone.expect_download() as download:
        phone.get_by_role("button", name="Download grades").click()
    download.value.save_as(table := photos.parent / "new_grades.csv")

    assert not label(output=output, labels=table).set_aside
    brought_back = {f"'{odd}": "moderate"}  # a spreadsheet would run it without the apostrophe
    assert saved_grades(output) == {name: true_grade(name) for name in names} | brought_back
    phone.reload()
    expect(phone.locator("#count")).to_have_text("4 of 25 graded")
    expect(phone.locator("#saved")).to_have_text("All saved")


def test_only_the_page_itself_reaches_the_server(served, photos):
    url, rows = served[0], [{"file_name": "heavy_0.png", "grade": "clean"}]
    origin = url.rsplit("/", 2)[0]
    assert origin.startswith("http://127.0.0.1:")
    with httpx.Client(trust_env=False) as client:
        foreign = {"Origin": "https://example.com"}
        assert client.post(f"{url}grades", json=rows, headers=foreign).status_code == 403
        assert client.post(f"{origin}/guess/grades", json=rows).status_code == 403
        for address in (origin, f"{url}grades.csv", f"{url}previews/..%2Flabel.json"):
            assert client.get(address).status_code == 404
        for bad in ([*rows, {"file_name": "light_0.png", "grade": "odd"}], {"a": 1}):
            assert client.post(f"{url}grades", json=bad).status_code == 400
        assert not saved_grades(photos.parent / "out")
        assert client.post(f"{url}grades", json=rows, headers={"Origin": origin}).is_success
    assert saved_grades(photos.parent / "out") == {"heavy_0.png": "clean"}
