"""Settling doubts with "Needs a wash" and "Fine"."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from ordinal_rcnn.fleet.service.labels import export_labels
from ordinal_rcnn.fleet.service.retention import expire
from tests.fleet.service.harness import HTML, POLICY, fresh
from tests.fleet.service.phones import double_tap

DOUBTING = f"{POLICY}review_probability: 0.05\n"
"""Under it, the stub's light mud may be moderate."""


@pytest.fixture
def service(start):
    return start(policy=DOUBTING)


def form(service, vehicle, answer):
    """Return the fields of the first form with an answer on a vehicle's page, or None."""
    page = service.http.get("/check", params={"vehicle": vehicle}).raise_for_status().text
    for html in re.findall(r"<form.*?</form>", page, re.DOTALL):
        fields = {}
        for name, value in re.findall(r'name="(\w+)" value="(.*?)"', html):
            fields.setdefault(name, []).append(value)
        if fields["answer"] == [answer]:
            return fields
    return None


def send(service, fields, status=303, **changes):
    response = service.http.post("/check", data=fields | changes, headers=HTML)
    assert response.status_code == status, response.text
    return service.states()[fields["vehicle"][0]]


def test_one_tap_settles_a_vehicle_and_the_next_follows(phone, service):
    views = ["front", "rear", "left", "right"]
    service.inspect("a", *(fresh("light") for _ in views), views=views, site="North")
    for vehicle, site in [("b", "North"), ("c", "North"), ("d", "North"), ("e", "South")]:
        service.inspect(vehicle, fresh("clean"), fresh("light"), site=site)
    page = phone(f"{service.url}/?site=North")
    page.locator(".vehicles b a").first.click()
    fine, wash = (page.get_by_role("button", name=x, exact=True) for x in ("Fine", "Needs a wash"))
    expect(page.locator(".doubts img")).to_have_count(4)
    expect(fine).to_be_in_viewport(ratio=1)
    fine.click()
    expect(page.locator("h1")).to_have_text("b")
    expect(page.locator(".doubts img")).to_have_count(1)
    double_tap(page, wash)
    expect(page.locator("h1")).to_have_text("c")
    assert service.states() == {"a": "ok", "b": "act", "c": "review", "d": "review", "e": "review"}

    page.get_by_role("button", name="Undo").click()
    expect(page.locator("h1")).to_have_text("b")
    for following in "cdb":
        page.get_by_role("link", name="Skip").click()
        expect(page.locator("h1")).to_have_text(following)


def test_fine_waits_until_the_photos_can_be_seen(phone, service):
    service.inspect("van", fresh("light"))
    page = phone(f"{service.url}/?show=ok")
    page.route("**/*.jpg", lambda route: route.abort())
    page.goto(f"{service.url}/check")
    expect(page.get_by_role("button", name="Fine")).to_be_disabled()
    page.get_by_role("button", name="Needs a wash").click()
    expect(page.locator("#found")).to_have_text("No vehicle is left to check.")


@pytest.mark.parametrize(("kind", "state"), [("heavy", "act"), ("light", "review")])
def test_fine_says_nothing_of_photos_that_arrived_meanwhile(service, kind, state):
    service.inspect("van", fresh("light"))
    fields = form(service, "van", "fine")
    service.inspect("van", fresh(kind))
    assert send(service, fields) == state


@pytest.mark.parametrize("other", ["wash", "grade"])
def test_fine_from_an_old_screen_does_not_overrule_a_colleague(service, other):
    answer = service.inspect("van", fresh("light"))
    fields = form(service, "van", "fine")
    if other == "wash":
        wash = form(service, "van", "wash")
        assert send(service, wash) == send(service, wash) == "act"
    else:
        service.grade(answer, 0, "heavy")
    assert send(service, fields, 422) == "act"


def test_earlier_dirt_is_settled_beside_the_newer_photos(service):
    dirty = fresh("heavy")
    service.inspect("van", dirty)
    newer = service.inspect("van", fresh("clean"))
    assert f"/inspections/{newer['id']}/photos/0" in service.http.get("/check").text
    wash, fine = form(service, "van", "wash"), form(service, "van", "fine")
    assert send(service, wash) == "act"
    assert send(service, wash, answer="undo") == "review"
    assert send(service, fine) == "ok"
    # That answer was about the vehicle since. The photo itself still shows dirt.
    assert service.inspect("van", dirty)["state"] != "ok"


def test_a_photo_that_is_gone_cannot_be_found_fine(service):
    service.inspect("van", fresh("light"))
    fields = form(service, "van", "fine")
    expire(service.store, datetime.now(UTC) + timedelta(days=1))
    assert form(service, "van", "fine") is None
    assert send(service, fields, 422) == "review"
    assert send(service, form(service, "van", "wash")) == "act"


def test_only_a_vehicles_own_photos_are_settled(service):
    service.inspect("van", fresh("light"))
    other = service.inspect("bus", fresh("light"))
    fields = form(service, "van", "fine")
    own = fields["photos"][0]
    for photo, status in [(f"{other['id']}/0", 404), (own[:-1] + "1", 404), ("0", 422)]:
        assert send(service, fields, status, photos=[own, photo]) == "review"


def test_an_answer_is_no_training_label_and_a_grade_replaces_it(service, tmp_path):
    answers = {name: service.inspect(name, fresh("light")) for name in ("wash", "fine", "graded")}
    for name in answers:
        send(service, form(service, name, "fine" if name == "fine" else "wash"))
    assert service.grade(answers["graded"], 0, "light")["state"] == "ok"
    assert export_labels(service.store, tmp_path / "out", 0) == {"train": 1, "val": 0}
    assert ",light,graded," in (tmp_path / "out/train.csv").read_text("utf-8-sig")
