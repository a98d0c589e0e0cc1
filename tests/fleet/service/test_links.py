"""Links and printed codes: what they allow, for how long, and the walks that they record."""

import io
import re
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import cv2
import numpy as np
import pytest
from PIL import Image

from ordinal_rcnn.fleet.service import camera, link_routes, walks
from ordinal_rcnn.fleet.service.walks import DEFAULT_VIEWS
from tests.fleet.service.harness import PASSWORD, POLICY, TOKEN, client, fresh


@pytest.fixture
def service(start):
    return start(token=TOKEN, password=PASSWORD)


def make_link(service, vehicle="van7", **fields):
    response = service.http.post("/v1/links", json={"vehicle": vehicle, **fields})
    return response.raise_for_status().json()["url"]


def printed_codes(service, **query):
    page = service.http.get("/codes", params=query).raise_for_status()
    return re.findall(r'<a href="(http[^"]*#[^"]*)"', page.text)


class Driver:
    """Does what the page's script does, with a link's token or else as staff."""

    def __init__(self, service, url=None, **fields):
        self.service, self.fields = service, fields
        self.address = "/driver" if url else "/camera"
        self.headers = {"Authorization": f"Link {url.partition('#')[2]}"} if url else {}

    def ask(self):
        address = f"{self.address}/walk"
        return self.service.http.get(address, params=self.fields, headers=self.headers)

    def post(self, view, photo="clean", **fields):
        data = {**self.fields, "views": view, "key": uuid4().hex, **fields}
        files = {"photos": ("image.jpg", fresh(photo) if isinstance(photo, str) else photo)}
        return self.service.http.post(self.address, data=data, files=files, headers=self.headers)

    def take(self, view, photo="clean", **fields):
        walk = self.post(view, photo, **fields).raise_for_status().json()
        self.fields["retakes"] = walk["last"]
        return walk

    def walk(self, **kinds):
        return [self.take(view, kinds.get(view, "clean")) for view in DEFAULT_VIEWS][-1]


def needed(walk):
    return {step["view"]: step["needed"] for step in walk["steps"] if step["needed"]}


def test_half_a_walk_is_never_ok(start, database):
    service = start(database=database)
    service.inspect("van7", fresh("clean"))
    driver = Driver(service, make_link(service))
    for view in DEFAULT_VIEWS[:3]:
        walk = driver.take(view)
        assert service.states() == {"van7": "retake"} and not walk["result"]
    service.inspect("van7", fresh("clean"), retakes=walk["last"])
    assert service.states() == {"van7": "retake"}
    assert needed(driver.take("right", "dark")) == {"right": 1}
    assert not needed(driver.take("right"))
    assert service.states() == {"van7": "ok"}
    assert needed(driver.take("front", "dark")) == {"front": 1}


def test_dirt_counts_at_once_and_another_photo_does_not_hide_it(service):
    driver = Driver(service, make_link(service))
    driver.take("left", "heavy")
    assert service.states() == {"van7": "act"}
    assert driver.walk()["result"] == ["Heavy mud, left side"]
    assert service.states() == {"van7": "act"}


def test_one_photo_does_not_serve_for_two_views(service):
    driver, photo = Driver(service, make_link(service)), fresh("clean")
    driver.take("front", photo)
    resaved = io.BytesIO()
    Image.open(io.BytesIO(photo)).save(resaved, "BMP")
    for place, (view, copy) in enumerate([("rear", photo), ("left", resaved.getvalue())], 1):
        step = driver.take(view, copy)["steps"][place]
        assert step["needed"] and step["problem"]


def test_the_policy_names_the_views_and_the_number_of_photos(start):
    service = start(policy=f"{POLICY}views: [Front, cargo bay]\nmin_photos: 4\n")
    driver = Driver(service, vehicle="van7")
    assert needed(driver.ask().json()) == {"Front": 1, "cargo bay": 1, "": 2}
    for view in ("Front", "cargo bay", ""):
        walk = driver.take(view)
    assert needed(walk) == {"": 1} and service.states() == {"van7": "retake"}
    assert not needed(driver.take("")) and service.states() == {"van7": "ok"}


def test_each_bad_photo_of_an_upload_is_taken_again(service):
    first = service.inspect("van7", *map(fresh, ["dark", "clean", "dark"]), site="North")
    walk = Driver(service, retakes=first["id"]).ask().json()
    assert needed(walk) == {"": 2} and len(walk["pictures"]) == 2
    for kind, left in (("clean", {"": 1}), ("dark", {"": 1}), ("clean", {})):
        assert service.states() == {"van7": "retake"}
        assert needed(Driver(service, retakes=first["id"]).take("", kind)) == left
    assert service.states() == {"van7": "ok"}


def test_photos_from_before_a_wash_are_asked_for_again(service):
    driver = Driver(service, vehicle="van7")
    driver.take("front")
    service.wash("van7")
    for view in DEFAULT_VIEWS[1:]:
        walk = driver.take(view)
    assert needed(walk) == {"front": 1}


def test_a_photo_that_waited_on_the_phone_clears_no_newer_dirt(service):
    service.inspect("van7", fresh("heavy"), views="left")
    Driver(service, make_link(service), waited=3600).walk()
    assert service.states() == {"van7": "act"}
    Driver(service, make_link(service)).walk()
    assert service.states() == {"van7": "ok"}


def test_a_link_reaches_its_own_inspection_and_nothing_else(service):
    other = service.inspect("secret-bus", fresh("heavy"), site="Secret site", rental="R-9")
    earlier = service.inspect("van7", fresh("dark"), site="Secret site")
    url = make_link(service, rental="R-1", phase="end")
    driver = Driver(service, url, vehicle="secret-bus", rental="R-9", phase="start", site="Else")
    with client(service.url, headers=driver.headers) as phone:
        shown = phone.get(url).text + driver.ask().text
        for path in ("/", "/camera", "/camera/walk?vehicle=van7", "/codes", "/v1/vehicles"):
            assert phone.get(path).status_code == 401
        assert phone.get(f"/inspections/{earlier['id']}/photos/0/small.jpg").status_code == 401
        assert phone.post("/v1/links", json={"vehicle": "secret-bus"}).status_code == 401
    for foreign in (other, earlier):
        response = driver.post("front", retakes=foreign["id"])
        stored = service.store.get(response.json()["last"])
        assert (stored.vehicle, stored.rental, stored.phase) == ("van7", "R-1", "end")
        assert stored.retakes != foreign["id"] and not stored.site
        (code,) = printed_codes(service, vehicles="van7")
        assert Driver(service, code).post("front", retakes=foreign["id"]).status_code == 404
        shown += response.text
    assert "secret" not in shown.lower()


def test_a_changed_expired_or_foreign_link_is_refused(service, start, tmp_path):
    url = make_link(service)
    head, _, signature = url.rpartition(".")
    forged = f"{make_link(service, 'bus').rpartition('.')[0]}.{signature}"
    refused = {forged: 403, head: 403, "#x": 403, make_link(service, hours=1e-9): 410}
    for each, status in refused.items():
        driver = Driver(service, each)
        assert driver.ask().status_code == driver.post("front").status_code == status
    assert not service.files()
    for token, status in ((TOKEN, 200), ("another-token", 403)):
        assert Driver(start(token=token, password="changed"), url).ask().status_code == status


@pytest.mark.parametrize(
    "fields",
    [{"vehicle": " "}, {"phase": "end"}, {"rental": "R", "phase": "back"}, {"hours": 0}, {"a": 1}],
)
def test_a_bad_request_for_a_link_is_named(service, fields):
    refused = service.http.post("/v1/links", json={"vehicle": "van7"} | fields)
    assert refused.status_code == 422 and list(fields)[-1] in refused.text


def test_a_link_lasts_two_days_and_ends_with_its_inspection(service, monkeypatch):
    fields = {"vehicle": "van7", "rental": "R-1", "phase": "start"}
    answer = service.http.post("/v1/links", json=fields).json()
    life = datetime.fromisoformat(answer["expires_at"]) - datetime.now(UTC)
    assert timedelta(hours=47) < life <= timedelta(hours=48)
    monkeypatch.setattr(walks, "PAUSE", timedelta(0))
    for view in DEFAULT_VIEWS:  # each on another phone
        walk = Driver(service, answer["url"]).take(view)
    assert walk["result"]
    assert Driver(service, answer["url"]).post("left", "heavy").status_code == 409

    unused = make_link(service, **fields)
    service.inspect("van7", fresh("heavy"), rental="R-1", phase="end")
    service.inspect("van7", fresh("clean"))
    assert Driver(service, unused).post("left", "heavy").status_code == 409


def test_a_photo_whose_answer_was_lost_is_stored_once(service, monkeypatch):
    monkeypatch.setattr(walks, "PAUSE", timedelta(0))
    for url in (make_link(service), *printed_codes(service, vehicles="van7")):
        driver, photo = Driver(service, url, phase="start"), fresh("clean")
        first, second = (driver.post("front", photo, key="same").json() for _ in range(2))
        assert first == second and first["last"]
        assert driver.post("front", "heavy", key="same").status_code == 422
    assert len(service.files()) == 2


def test_a_printed_code_pairs_each_return_with_its_pick_up(service, monkeypatch):
    (code,) = printed_codes(service, vehicles="van7", site="North")
    monkeypatch.setattr(walks, "PAUSE", timedelta(0))
    service.inspect("van7", fresh("clean"), rental="R-1", phase="start")
    phases = ["end", "start", "start", "", "end", "end"]
    rentals = [Driver(service, code, phase=phase).take("front")["rental"] for phase in phases]
    assert rentals[0] == "R-1" and rentals[3] == "" and rentals[4] == rentals[2]
    assert len(set(rentals)) == 5

    assert service.store.line("van7").line.site == "North"
    service.inspect("van7", fresh("clean"), site="South")
    Driver(service, code).take("front")
    assert service.store.line("van7").line.site == "South"


def test_codes_are_withdrawn_by_vehicle_and_expire(start, database, monkeypatch):
    service = start(database=database)
    van, bus = printed_codes(service, vehicles="van7\r\n\r\n bus \nVAN7")
    link = make_link(service)
    service.http.post("/codes/withdraw", data={"vehicles": "Van7"})
    assert not service.states()
    (new,) = printed_codes(service, vehicles="van7")
    monkeypatch.setattr(link_routes, "CODE_LIFE", timedelta(seconds=-1))
    (old,) = printed_codes(service, vehicles="van7")
    again = start(database=database)
    for url, status in ((van, 410), (link, 410), (bus, 200), (new, 200), (old, 410)):
        assert Driver(again, url).post("front").status_code == status
    assert service.http.get("/codes", params={"vehicles": "x" * 201}).status_code == 422


def test_a_code_stores_only_so_many_photos_a_day(service, monkeypatch):
    monkeypatch.setattr(camera, "MAX_DRIVERS_PHOTOS", 2)
    (code,) = printed_codes(service, vehicles="van7")
    assert [Driver(service, code).post("front").status_code for _ in range(3)] == [200, 200, 422]
    assert Driver(service, vehicle="van7").post("front").status_code == 200


def test_a_site_s_codes_scan_from_the_printout(phone, start):
    service = start()
    for vehicle, site in (("12가 3456", "North"), ("<b>bus", "north"), ("van7", "South")):
        service.inspect(vehicle, fresh("clean"), site=site)
    page = phone(f"{service.url}/codes?site=North")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 900})
    scanned = []
    for card in page.locator(".codes figure").all():
        pixels = np.array(Image.open(io.BytesIO(card.screenshot())).convert("L"))
        url, *_ = cv2.QRCodeDetectorAruco().detectAndDecode(cv2.resize(pixels, None, fx=3, fy=3))
        assert url.startswith(f"{service.url}/driver#")
        scanned.append(Driver(service, url).ask().json()["vehicle"])
        assert scanned[-1] == card.locator("b").inner_text()
    assert scanned == ["12가 3456", "<b>bus"]


@pytest.mark.parametrize("by", ["link", "code", "staff"])
def test_a_second_walk_of_one_return_takes_every_view_itself(service, by):
    service.inspect("van7", fresh("clean"), rental="R-1", phase="start")
    Driver(service, make_link(service, rental="R-1", phase="end")).walk(rear="dark")
    urls = {
        "link": make_link(service, rental="R-1", phase="end"),
        "code": printed_codes(service, vehicles="van7")[0],
    }
    second = Driver(service, urls.get(by), vehicle="van7", phase="end")
    walk = second.take("front")
    assert walk["rental"] == "R-1" and needed(walk) == dict.fromkeys(DEFAULT_VIEWS[1:], 1)
    assert not any(step["problem"] for step in walk["steps"])
    assert second.walk(left="heavy")["result"][0] == "Heavy mud, left side"


def test_only_staff_are_asked_for_another_upload_s_bad_photo(service):
    end = {"rental": "R-1", "phase": "end"}
    first = service.inspect("van7", fresh("dark"), views="cargo bay", **end)
    walk = Driver(service, make_link(service, **end)).walk()
    assert walk["result"][0] == "No dirt found in 4 photos" and "cargo" not in str(walk)
    assert service.states() == {"van7": "retake"}
    staff = Driver(service, retakes=first["id"])
    assert needed(staff.ask().json()) == {"cargo bay": 1}
    assert not needed(staff.take("cargo bay")) and service.states() == {"van7": "ok"}


def test_a_walk_does_not_report_dirt_that_was_washed_off_meanwhile(service):
    driver = Driver(service, vehicle="van7")
    driver.take("left", "heavy")
    service.wash("van7")
    assert driver.walk()["result"] == ["No dirt found in 4 photos"]


@pytest.mark.parametrize("late", ["start", "end"])
def test_photos_that_waited_on_a_phone_stay_out_of_the_next_driver_s_rental(service, late):
    (code,) = printed_codes(service, vehicles="van7")
    first = Driver(service, code, phase="start", waited=3 * 3600).walk()["rental"]
    second = Driver(service, code, phase="start").walk()["rental"]
    joined = Driver(service, code, phase=late, waited=3600).walk(left="heavy")["rental"]
    assert joined != second and (joined == first) == (late == "end")
    assert Driver(service, code, phase="end").walk()["rental"] == second
