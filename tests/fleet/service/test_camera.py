"""The guided camera in a real browser, at the size of a phone."""

import io
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageFilter
from playwright.sync_api import expect

from ordinal_rcnn.structures.copies import is_surely_copy
from tests.fleet.service.harness import PASSWORD, TOKEN, fresh
from tests.fleet.service.test_links import make_link, printed_codes

LABELS = ["Front", "Rear", "Left side", "Right side"]


@pytest.fixture
def service(start):
    return start(token=TOKEN, password=PASSWORD)


def take(page, label, photo="clean"):
    """Wait until the page asks for a view, and hand it a photo from the phone's camera app."""
    expect(page.locator("#view")).to_have_text(label)
    expect(page.locator("[capture]")).to_be_enabled()
    buffer = fresh(photo) if isinstance(photo, str) else photo
    file = {"name": "image.jpg", "mimeType": "image/jpeg", "buffer": buffer}
    page.locator("[capture]").set_input_files(file)


def walk(page, *kinds):
    for label, kind in zip(LABELS, kinds, strict=True):
        take(page, label, kind)
    expect(page.locator("#done")).to_be_visible()


def stop_clock(page):
    """Keep the page from going on to the next view while a busy machine checks the photo."""
    page.clock.install(time=0)
    page.clock.pause_at(10)


def says(page, text):
    expect(page.locator("#trouble").get_by_text(text).first).to_be_visible()


def sign_in(page):
    page.get_by_label("Staff password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()


def large_jpeg(blur=0):
    """Return a 7-megapixel photo that lies on its side, with mud at its upright top left."""
    rng = np.random.default_rng(0)
    blocks = Image.fromarray(rng.integers(20, 120, (24, 32), np.uint8))
    grey = blocks.resize((640, 480), Image.Resampling.NEAREST).filter(ImageFilter.BoxBlur(blur))
    pixels = np.array(grey.resize((3072, 2304)))
    pixels = (pixels + rng.integers(0, 5, pixels.shape, np.uint8))[..., None].repeat(3, 2)
    if not blur:
        pixels[-700:-100, 100:700] = (200, 200, 0)
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    dates = exif.get_ifd(ExifTags.IFD.Exif)
    dates[ExifTags.Base.DateTimeOriginal] = "2020:05:31 18:30:00"
    dates[ExifTags.Base.OffsetTimeOriginal] = "+09:00"
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=95, exif=exif, icc_profile=profile)
    return buffer.getvalue()


def test_a_driver_walks_around_and_takes_only_the_bad_photo_again(phone, service):
    url = make_link(service)
    page, calls = phone(url), []
    page.on("request", calls.append)
    page.reload()
    stop_clock(page)
    take(page, "Front")
    take(page, "Rear", "dark")
    expect(page.locator("#fault")).to_contain_text("Photo is too dark")
    assert service.states() == {"van7": "retake"}
    take(page, "Rear")
    expect(page.locator("#view")).to_have_text("Left side")
    expect(page.locator("#steps")).to_be_in_viewport(ratio=1)
    assert page.locator("#outline").bounding_box()["width"] > 250
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    take(page, "Left side", "heavy")
    take(page, "Right side")
    expect(page.locator("#done")).to_contain_text("Heavy mud, left side")
    assert service.states() == {"van7": "act"} and len(service.files()) == 5
    assert not page.locator("a:visible").count()
    token = url.partition("#")[2]
    assert not any(token in call.url + call.headers.get("referer", "") for call in calls)

    page.goto(url[:-3])
    says(page, "This link is not valid")
    page.goto(make_link(service, hours=1e-9))
    says(page, "This link has expired")


def test_one_printed_code_compares_a_rental_with_nothing_typed(phone, service):
    office = phone(f"{service.url}/codes")
    sign_in(office)
    office.get_by_label("Vehicles, one on each line").fill("12가 3456")
    office.get_by_role("button", name="Show the codes").click()
    url = office.get_by_role("link", name="QR code").get_attribute("href")

    page = phone(url)
    page.get_by_role("button", name="I am picking it up").click()
    walk(page, "clean", "clean", "clean", "clean")
    assert service.states() == {"12가 3456": "ok"}
    page.reload()
    page.get_by_role("button", name="I am returning it").click()
    page.reload()
    walk(page, "clean", "heavy", "clean", "clean")
    expect(page.locator("#done")).to_contain_text("Came back dirtier")

    office.get_by_text("A code is lost or misused").click()
    office.get_by_role("button", name="Withdraw them").click()
    expect(office.locator("#withdrawn")).to_be_visible()
    page.reload()
    says(page, "was withdrawn")


def test_staff_take_photos_and_retake_only_the_bad_one(phone, service):
    views = ["front", "rear", "left", "right"]
    bad = service.inspect("bus", *map(fresh, ["clean", "clean", "dark", "clean"]), views=views)
    page = phone(f"{service.url}/inspections/{bad['id']}")
    sign_in(page)
    page.get_by_role("link", name="Retake").click()
    take(page, "Left side")
    page.get_by_role("link", name="Next vehicle").click()
    assert service.states() == {"bus": "ok"}

    page.get_by_label("Vehicle").fill("van7")
    page.get_by_label("Site").fill("North")
    page.get_by_role("button", name="Start").click()
    walk(page, "clean", "clean", "clean", "heavy")
    page.get_by_role("link", name="Open the vehicle").click()
    expect(page.locator(".verdict")).to_contain_text("Heavy mud, right side")
    assert service.store.line("van7").line.site == "North"


def test_the_viewfinder_takes_what_its_outline_frames(phone, service):
    page = phone(make_link(service))
    page.add_init_script("""navigator.mediaDevices.getUserMedia = async () => {
        const canvas = document.createElement("canvas");
        [canvas.width, canvas.height] = [600, 1200];
        const context = canvas.getContext("2d");
        setInterval(() => {
            context.fillStyle = "rgb(200 200 0)";
            context.fillRect(250, 550, 100, 100);
        }, 50);
        return canvas.captureStream();
    }""")
    page.reload()
    page.get_by_role("button", name="Take the photo").click()
    expect(page.locator("#steps button").first).to_have_class("bad")
    (photo,) = service.store.get(service.store.line("van7").inspection.id, entries=True).photos
    (mud,) = photo.prediction.detections
    assert photo.width == 600 and photo.height < 600 and photo.view == "front"
    assert mud.bbox[1] + 50 == pytest.approx(photo.height / 2, abs=15)


@pytest.mark.parametrize("blur", [0, 12])
def test_a_reduced_photo_is_judged_as_its_original(phone, service, blur):
    original = large_jpeg(blur)
    page = phone(make_link(service))
    take(page, "Front", original)
    expect(page.locator("#steps button").first).to_have_class("bad" if blur else "good")
    (path,) = service.files()
    assert path.stat().st_size < len(original) / 2
    (photo,) = service.store.get(path.parent.name, entries=True).photos
    reduced, whole = photo.prediction, service.inspector.predictor(original)
    assert (reduced.width, reduced.height) == (1152, 1536)
    assert photo.taken_after == datetime(2020, 5, 31, 9, 30, tzinfo=UTC)
    assert is_surely_copy(reduced.fingerprint, whole.fingerprint)
    for measure in ("brightness", "crispness", "glare"):
        assert getattr(reduced, measure) == pytest.approx(getattr(whole, measure), 0.05, 0.02)
    if not blur:
        assert max(reduced.detections[0].bbox[:2]) < 100


def test_a_photo_that_is_cut_short_is_not_made_whole(phone, service):
    page, photo = phone(make_link(service)), large_jpeg()
    stop_clock(page)
    take(page, "Front", photo[: len(photo) // 2])
    expect(page.locator("#fault")).to_contain_text("Photo cannot be opened")


def test_photos_survive_a_reload_and_a_lost_network(phone, start):
    service = start()
    page = phone(f"{service.url}/camera?vehicle=van7")
    take(page, "Front")
    expect(page.locator("#view")).to_have_text("Rear")
    page.context.set_offline(True)
    take(page, "Rear", "dark")
    says(page, "There is no connection")
    take(page, "Left side")
    expect(page.locator("#view")).to_have_text("Right side")

    page.route("**/camera", lambda r: r.abort() if r.request.method == "POST" else r.continue_())
    page.context.set_offline(False)
    page.goto(f"{service.url}/camera")
    page.locator("#unsent").get_by_role("link", name="van7").click()
    expect(page.locator("#steps .waiting")).to_have_count(2)
    assert len(service.files()) == 1
    page.unroute_all()
    page.reload()
    take(page, "Right side")
    expect(page.locator("#fault")).to_contain_text("Photo is too dark")
    take(page, "Rear")
    expect(page.locator("#done")).to_be_visible()
    assert service.states() == {"van7": "ok"} and len(service.files()) == 5


def test_a_photo_left_over_from_the_pick_up_is_sent_before_the_return(phone, service):
    page = phone(*printed_codes(service, vehicles="van7"))
    page.clock.install(time=time.time() - 3 * 86400)
    page.get_by_role("button", name="I am picking it up").click()
    page.route("**/driver", lambda r: r.abort() if r.request.method == "POST" else r.continue_())
    take(page, "Front")
    says(page, "There is no connection")
    address = page.url
    page.goto(f"{service.url}/healthz")
    page.unroute_all()
    page.clock.set_system_time(time.time())
    page.goto(address)
    page.get_by_role("button", name="I am returning it").click()
    take(page, "Front")
    expect(page.locator("#steps button").first).to_have_class("good")
    start, end = service.store.record("van7").inspections
    assert (start.phase, end.phase, start.rental) == ("start", "end", end.rental)
    assert 2.9 < (start.received_at - start.photos[0].taken_after) / timedelta(days=1) < 3.1


def test_a_stalled_send_says_so_and_is_stored_once(phone, service):
    page, held = phone(make_link(service)), []
    page.clock.install()
    page.reload()
    expect(page.locator("#view")).to_have_text("Front")
    page.route("**/driver", lambda route: held.append(route), times=1)
    take(page, "Front")
    expect(page.locator("#steps progress").first).to_be_visible()
    while not held:
        page.wait_for_timeout(20)
    assert held[0].fetch().ok  # the photo arrives, and its answer does not
    page.clock.fast_forward(11_000)
    says(page, "Sending has stalled")
    expect(page.locator("#view")).to_have_text("Rear")
    page.clock.fast_forward(40_000)
    expect(page.locator("#steps button").first).to_have_class("good")
    expect(page.locator("#trouble")).to_be_hidden()
    assert len(service.files()) == 1


def test_a_proxy_s_refusal_is_named_and_loses_no_photo(phone, service):
    page = phone(make_link(service))
    expect(page.locator("#view")).to_have_text("Front")
    answer = {"status": 413, "content_type": "text/html", "body": "<h1>nginx</h1>"}
    page.route("**/driver", lambda route: route.fulfill(**answer))
    take(page, "Front")
    says(page, "The proxy in front of the service refused the photo as too large (error 413)")
    for answer["status"], text in [
        (502, "The proxy cannot reach the service (error 502)"),
        (200, "There is no connection"),
    ]:
        page.get_by_role("button", name="Try now").click()
        says(page, text)
    page.unroute_all()
    page.evaluate("dispatchEvent(new Event('online'))")
    expect(page.locator("#steps button").first).to_have_class("good")


def test_a_photo_that_is_refused_can_be_discarded(phone, start):
    page = phone(make_link(start(max_megabytes=0.05)))
    take(page, "Front", fresh("clean") + bytes(60_000))
    says(page, "larger than the service allows")
    page.get_by_role("button", name="Discard this photo").click()
    expect(page.locator("#steps button").first).to_have_class("wanted")
    take(page, "Rear")
    expect(page.locator("#steps .good")).to_have_count(1)


def test_a_link_from_another_site_keeps_staff_signed_in(phone, service):
    washed = f"{service.url}/inspections/{service.inspect('van7', fresh('heavy'))['id']}/washed"
    office = phone(service.url)
    sign_in(office)
    expect(office.get_by_role("link", name="van7")).to_be_visible()
    elsewhere = service.url.replace("127.0.0.1", "localhost")
    body = f'<a href="{service.url}/">List</a><form method="post" action="{washed}"><button>Post'
    context = office.context.browser.new_context(storage_state=office.context.storage_state())
    with context.new_page() as page:
        page.route(
            f"{elsewhere}/", lambda route: route.fulfill(content_type="text/html", body=body)
        )
        page.goto(elsewhere)
        page.get_by_role("link").click()
        expect(page.get_by_role("link", name="van7")).to_be_visible()
        page.goto(elsewhere)
        page.get_by_role("button").click()
        expect(page.locator("#problem")).to_contain_text("another site")
    assert service.states() == {"van7": "act"}
