"""The depot's pages in a real browser, at the size of a phone."""

import io
import re
import shutil
from importlib.resources import files

import pytest
from PIL import Image, ImageColor
from playwright.sync_api import expect

from ordinal_rcnn.commands.decide import decide
from ordinal_rcnn.report.drawing import grade_colors
from tests.fleet.service.harness import (
    CLEAN,
    DARK,
    HEAVY,
    MODERATE,
    POLICY,
    fresh,
    stub_predictor,
)
from tests.fleet.service.phones import double_tap

MARKUP = "<img src=x>"
FLEET = {
    "12가 3456": (HEAVY, "North"),
    MARKUP: (HEAVY, "South"),
    **{f"van{number}": (MODERATE, "South") for number in range(5)},
    "bus": (DARK, "North"),
    "car": (CLEAN, "North"),
}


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


@pytest.mark.parametrize("kind", ["service", "static_page"])
def test_a_search_says_where_else_a_vehicle_is(phone, kind, request):
    source = request.getfixturevalue(kind)
    page = phone(source.url if kind == "service" else source)
    page.get_by_label("Site").select_option("South")
    page.get_by_role("searchbox").fill("12가3456")
    expect(page.locator(".hint")).to_have_text(["12가 3456 is at North."])
    expect(names(page)).to_have_count(0)
    expect(page.locator("#found")).to_be_hidden()


def test_a_double_tap_undoes_no_mark(phone, service):
    page = phone(f"{service.url}/?q=bus")  # its line stays, with Undo in the same place
    double_tap(page, page.get_by_role("button", name="Mark washed"))
    assert service.states()["bus"] == "washed"

    page = phone(f"{service.url}/inspections/{service.inspect('jeep', fresh('heavy'))['id']}")
    light = page.get_by_role("button", name="light", exact=True)
    double_tap(page, light)
    with page.expect_response(lambda answer: answer.request.method == "GET"):
        light.click()  # nor does a later tap
    expect(light).to_have_attribute("aria-pressed", "true")
    assert service.states()["jeep"] == "ok"
    page.get_by_role("button", name="Take the grade back").click()
    expect(page.locator(".verdict")).to_contain_text("Heavy mud")


def test_a_slow_save_shows_as_such(phone, service):
    page, held = phone(service.url), []
    page.clock.install()
    page.route("**/washed", lambda route: held.append(route))
    buttons = page.get_by_role("button", name="Mark washed")
    buttons.first.click()
    expect(page.locator("#toast")).to_have_text("Saving…")
    expect(buttons.last).to_be_disabled()
    page.clock.fast_forward(20_000)
    expect(page.locator("#toast")).to_contain_text("Still saving")
    page.clock.fast_forward(11_000)
    expect(page.locator("#toast")).to_contain_text("may not be saved")
    expect(buttons.last).to_be_enabled()
    held[0].abort()


def test_the_printout_waits_for_its_pictures(phone, service):
    page, held = phone(f"{service.url}/?show=washed"), []
    page.route("**/*.jpg", lambda route: held.append(route))
    widths = "[...document.images].map(image => image.naturalWidth)"
    page.evaluate(f"() => {{ print = () => (printed = {widths}) }}")
    page.locator("[name=show][value=all]").check()
    expect(names(page)).to_have_count(9)
    page.get_by_role("button", name="Print").click()
    expect(page.locator("#print")).to_have_text("Loading…")
    while len(held) < 9:
        page.wait_for_timeout(20)
    assert page.evaluate("window.printed") is None
    for route in held:
        route.continue_()
    assert page.wait_for_function("() => window.printed").json_value() == [80] * 9


def test_the_pages_use_nothing_that_safari_15_lacks():
    newer = r":has\(|\d[dsl]v[hw]\b|<dialog|focus-visible|@container|@layer|color-mix\(|\.at\("
    newer += r"|\.submitter|structuredClone|\.findLast|\.toSorted|Object\.hasOwn"
    newer += r"|randomUUID|\(\?<[=!]"
    for file in (files("ordinal_rcnn.fleet") / "templates").iterdir():
        assert not re.findall(newer, file.read_text("utf-8")), file.name


def test_a_vehicles_page_shows_a_whole_visit(phone, service):
    first = service.inspect("jeep", fresh("heavy"), views="front")
    last = service.inspect("jeep", fresh("dark"), views="rear", retakes=first["id"])
    page = phone(f"{service.url}/inspections/{last['id']}")
    expect(page.locator(".photos img")).to_have_count(2)
    assert page.get_by_role("link", name="Retake").get_attribute("href").endswith(last["id"])
    page.get_by_role("button", name="clean", exact=True).first.click()
    expect(page.locator(".verdict")).to_contain_text("too dark")
    expect(page.locator(".history")).to_have_count(0)


def test_a_long_list_says_that_it_is_cut(phone, service):
    page = phone(f"{service.url}/?limit=3")
    expect(page.locator(".more")).to_contain_text("first 3 of 8")
    page.get_by_role("link", name="Show all").click()
    expect(names(page)).to_have_count(8)
