"""The depot's pages in a real browser, at the size of a phone."""

import io
import shutil

import pytest
from PIL import Image, ImageColor
from playwright.sync_api import expect, sync_playwright

from ordinal_rcnn.commands.decide import decide
from ordinal_rcnn.report.drawing import grade_colors
from tests.fleet.service.harness import (
    CLEAN,
    DARK,
    HEAVY,
    MODERATE,
    PASSWORD,
    POLICY,
    TOKEN,
    stub_predictor,
)

MARKUP = "<img src=x>"
FLEET = {
    "12가 3456": (HEAVY, "North"),
    MARKUP: (HEAVY, "South"),
    **{f"van{number}": (MODERATE, "South") for number in range(5)},
    "bus": (DARK, "North"),
    "car": (CLEAN, "North"),
}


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
    """Open an address on a phone of its own. A script error or a request elsewhere fails."""
    faults, pages = [], []

    def phone(address):
        own = ("/".join(address.split("/")[:3]) if address.startswith("http") else address, "blob:")
        page = browser.new_page(viewport={"width": 390, "height": 750}, is_mobile=True)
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


@pytest.fixture
def service(start):
    service = start()
    for vehicle, (photo, site) in FLEET.items():
        service.inspect(vehicle, photo, site=site)
    return service


@pytest.fixture
def static_page(tmp_path):
    """A `decisions.html` that has been moved, and whose photos are gone."""
    folder, rows = tmp_path / "photos", ["file_name,vehicle,site"]
    folder.mkdir()
    for number, (vehicle, (photo, site)) in enumerate(FLEET.items()):
        (folder / f"IMG_{number}.png").write_bytes(photo)
        rows.append(f"IMG_{number}.png,{vehicle},{site}")
    (folder / "manifest.csv").write_text("\n".join(rows), encoding="utf-8")
    (tmp_path / "policy.yaml").write_text(POLICY, encoding="utf-8")
    run = stub_predictor().predict(folder)
    run.predicted_at = run.predicted_at.replace(year=2001, month=6, day=15)
    decide(run, tmp_path / "policy.yaml", manifest=folder / "manifest.csv", output=folder)
    path = (folder / "decisions.html").rename(tmp_path / "moved.html")
    shutil.rmtree(folder)
    return path.as_uri()


def names(page):
    return page.locator(".vehicles b:visible")


def counts(page, **expected):
    for view, count in expected.items():
        expect(page.locator(f"#count-{view}")).to_have_text(str(count))


@pytest.mark.parametrize("kind", ["service", "static_page"])
def test_the_list(phone, kind, request):
    source = request.getfixturevalue(kind)
    page = phone(source.url if kind == "service" else source)
    expect(names(page)).to_have_text(list(FLEET)[:-1])
    expect(page.locator(".vehicles li").nth(4)).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    text = page.inner_text("#list")
    assert "Heavy mud" in text and "too dark" in text
    assert "score" not in text and ".png" not in text
    assert ("2001" in page.inner_text("#age")) == (kind == "static_page")

    page.locator("button.shot").first.click()
    large = page.locator("#viewer img")
    large.evaluate("image => image.decode()")
    assert large.bounding_box()["width"] == 390
    screen = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    seen = {color: count for count, color in screen.getcolors(10**6)}
    _, moderate, heavy = map(ImageColor.getrgb, grade_colors(3))
    assert seen[heavy] > 500 and moderate not in seen
    page.get_by_role("button", name="Close").click()

    for typed, found in [("12가-3456", ["12가 3456"]), ("CAR", ["car"]), ("IMG_8", [])]:
        page.get_by_role("searchbox").fill(typed)
        expect(names(page)).to_have_text(found)
    expect(page.locator("#found")).to_contain_text("was not checked")
    page.get_by_role("searchbox").fill("act")
    counts(page, act=7, ok=0)
    page.get_by_role("searchbox").fill("")
    page.get_by_label("Site").select_option("North")
    counts(page, todo=2, act=1, retake=1, ok=1, all=3)
    page.locator("[name=show][value=retake]").check()
    expect(names(page)).to_have_text(["bus"])

    page.goto("about:blank")
    page.go_back()
    expect(names(page)).to_have_text(["bus"])
    expect(page.get_by_label("Site")).to_have_value("North")
    page.emulate_media(media="print")
    expect(page.locator("#scope")).to_have_text("Retake: 1 · North")
    expect(page.locator(".tick:visible")).to_have_count(1)
    expect(page.locator("#filter")).to_be_hidden()


def test_marks_show_on_other_phones(phone, service):
    mine, yours = phone(f"{service.url}/?site=north"), phone(service.url)
    yours.clock.install()
    yours.reload()
    mine.clock.install(time=0)
    mine.clock.pause_at(10)
    mine.get_by_role("button", name="Mark washed").first.click()
    expect(names(mine)).to_have_text(["bus"])
    expect(mine.get_by_role("button", name="Mark washed")).to_be_disabled()  # under a second tap
    mine.clock.resume()
    yours.clock.fast_forward(16_000)
    counts(yours, washed=1, act=6)
    mine.locator("#toast").get_by_role("button", name="Undo").click()
    expect(names(mine)).to_have_text(["12가 3456", "bus"])

    mine.get_by_role("link", name="12가 3456").click()
    mine.get_by_role("button", name="light").click()
    expect(mine.locator(".verdict")).to_contain_text("Light, as graded by staff")
    mine.go_back()
    expect(names(mine)).to_have_text(["bus"])
    assert service.states()["12가 3456"] == "ok"

    mine.context.set_offline(True)
    mine.get_by_role("button", name="Mark washed").click()
    expect(mine.locator("#toast")).to_contain_text("Not saved")


def test_a_long_list_says_that_it_is_cut(phone, service):
    page = phone(f"{service.url}/?limit=3")
    expect(page.locator(".more")).to_contain_text("first 3 of 8")
    page.get_by_role("link", name="Show all").click()
    expect(names(page)).to_have_count(8)


def test_staff_sign_in_take_photos_and_read_the_docs(phone, start):
    service = start(token=TOKEN, password=PASSWORD, max_photos=2)
    page = phone(f"{service.url}/camera?vehicle=van7")
    for password in ("wrong", PASSWORD):
        page.get_by_label("Staff password").fill(password)
        page.get_by_role("button", name="Sign in").click()
    for photo in (DARK, CLEAN, HEAVY):
        file = {"name": "image.png", "mimeType": "image/png", "buffer": photo}
        page.locator("[capture=environment]").set_input_files(file)
    page.get_by_role("button", name="Check the vehicle").click()
    expect(page.locator("#problem")).to_contain_text("Too many photos")
    page.get_by_label("Remove this photo").first.click()
    page.get_by_role("button", name="Check the vehicle").click()
    expect(page.locator(".verdict")).to_contain_text("Heavy mud")
    expect(page.locator(".photos img")).to_have_count(2)
    assert service.states() == {"van7": "act"}

    page.goto(f"{service.url}/docs")
    expect(page.locator("[data-path='/v1/inspections']")).to_be_visible()
