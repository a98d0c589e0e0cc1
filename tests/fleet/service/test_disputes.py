"""The page that sets a rental's start beside its end."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from ordinal_rcnn.fleet.service.retention import expire
from tests.fleet.service.harness import HTML, POLICY, fresh

VIEWS = ["front", "rear", "left", "right"]


def rent(service, number, start, end, vehicle="van"):
    """Upload both ends of a rental, given what each of their first views shows."""
    for phase, kinds in (("start", start.split()), ("end", end.split())):
        photos, views = map(fresh, kinds), VIEWS[: len(kinds)]
        answer = service.inspect(vehicle, *photos, views=views, rental=number, phase=phase)
    return answer


def test_an_old_rental_is_found_and_printed_on_one_sheet(phone, start):
    service = start()
    end = rent(service, "R/7 <b>", "heavy clean clean clean", "heavy clean heavy light")
    service.grade(end, 3, "clean")
    for number in range(6):
        rent(service, f"later{number}", "clean", "clean")
    page = phone(f"{service.url}/?site=North")
    page.get_by_role("searchbox").fill("r/7<B>")
    page.get_by_role("link", name="Rental R/7 <b> of van").click()

    words = service.http.get("/v1/rentals/R/7 <b>").json()["comparison"]["words"]
    assert words.startswith("Came back dirtier, left side: clean, then heavy")
    expect(page.locator(".verdict")).to_have_text(words)
    rows = page.locator(".ends tbody")
    expect(rows.locator("th")).to_have_text(["Front", "Rear", "Left side", "Right side"])
    expect(page.locator(".dirtier")).to_have_count(1)
    expect(rows.nth(2).locator("td").last.locator(".dirtier rect:not(.halo)")).to_have_count(1)
    corrected = rows.last.locator("td").last
    expect(corrected).to_contain_text(re.compile(r"model.s grade: light.*Staff.s grade: clean"))
    expect(corrected).to_contain_text(re.compile(rf"Received .*{datetime.now().year}"))
    expect(page.locator(".basis")).to_contain_text(end["policy"]["sha256"][:16])
    before, after = (rows.first.locator("img").nth(n).bounding_box() for n in (0, 1))
    assert before["y"] == after["y"] and after["x"] + after["width"] <= 390
    for paper in ("A4", "Letter"):
        assert len(re.findall(rb"/Type\s*/Page\b", page.pdf(format=paper))) == 1


def test_expired_photos_prove_nothing(start):
    service = start()
    service.grade(rent(service, "R1", "clean", "heavy"), 0, "heavy")  # which keeps that one
    assert "Dirtier here" in service.http.get("/rentals/R1").text
    expire(service.store, datetime.now(UTC) + timedelta(days=1))
    page = service.http.get("/rentals/R1").text
    assert page.count("This photo has expired") == 1 and "cannot show a change" in page
    assert "Dirtier here" not in page


def test_rentals_that_share_a_number_are_shown_apart(start):
    service = start()
    for vehicle, end in [("van", "heavy"), ("van", "clean"), ("bus", "clean")]:
        rent(service, "R1", "clean", end, vehicle)
    choice = service.http.get("/rentals/r1").text
    links = [x.replace("&amp;", "&") for x in re.findall(r'href="(/rentals/.*?)"', choice)]
    assert "<img" not in choice
    assert ["Dirtier here" in service.http.get(x).text for x in links] == [False, False, True]
    assert service.http.get("/rentals/R2", headers=HTML).status_code == 404


@pytest.mark.parametrize("phase", ["start", "end"])
def test_a_rental_with_one_end_has_a_page(start, phase):
    service = start()
    service.inspect("van", fresh("heavy"), b"broken", rental="R1", phase=phase)
    page = service.http.get("/rentals/R1").raise_for_status().text
    assert "Cannot compare" in page and "No photo" in page and "cannot be opened" in page


def test_staffs_answer_to_a_doubt_counts(start):
    service = start(policy=f"{POLICY}review_probability: 0.05\n")
    first = service.inspect("van", fresh("light"), rental="R1", phase="start")
    fields = {"vehicle": "van", "photos": f"{first['id']}/0", "answer": "wash", "seen": 1}
    assert service.http.post("/check", data=fields).status_code == 303
    end = service.inspect("van", fresh("moderate"), rental="R1", phase="end")
    assert end["comparison"]["change"] != "dirtier"  # as it would be after light mud
    assert "Staff asked for a wash" in service.http.get("/rentals/R1").text


def test_a_vehicle_that_is_fine_later_does_not_make_its_return_fine(start):
    service = start()
    end = rent(service, "R1", "clean", "heavy")
    service.inspect("van", fresh("clean"))
    fields = {"vehicle": "van", "photos": f"{end['id']}/0", "answer": "fine", "seen": 3}
    assert service.http.post("/check", data=fields).status_code == 303
    page = service.http.get("/rentals/R1").text
    assert service.states() == {"van": "ok"}
    assert "Dirtier here" in page and "found it fine" not in page
