"""`/docs`, and a rental's JSON."""

from datetime import UTC, datetime, timedelta

import time_machine
from playwright.sync_api import expect

from ordinal_rcnn.fleet.service.retention import expire
from tests.fleet.service.harness import CLEAN, HEAVY, TOKEN, fresh


def test_the_docs_describe_every_field(start):
    schema = start().http.get("/openapi.json").json()
    fields = {
        f"{name}.{key}": field
        for name, model in schema["components"]["schemas"].items()
        for key, field in model.get("properties", {}).items()
    }
    for path, methods in schema["paths"].items():
        for method in methods.values():
            fields |= {f"{path} {each['name']}": each for each in method.get("parameters", ())}
    assert {"Upload.site", "RentalEnd.photos", "/v1/vehicles limit"} <= fields.keys()
    assert [name for name, field in fields.items() if not field.get("description")] == []


def test_the_docs_open_with_the_token_and_their_form_makes_nothing_up(phone, start):
    service = start(token=TOKEN)
    page = phone(f"{service.url}/docs")
    page.get_by_label("Token").fill(TOKEN)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("button", name="Authorize").click()
    page.locator(".auth-container input").fill(TOKEN)
    page.locator(".auth-container button.authorize").click()
    page.locator(".auth-container button.btn-done").click()

    route = page.locator(".opblock-post", has=page.locator("[data-path='/v1/inspections']"))
    route.locator(".opblock-summary-method").click()
    route.get_by_role("button", name="Try it out").click()

    def field(name):
        return route.locator(f"[data-property-name={name}]")

    def add(name):
        field(name).locator(".json-schema-form-item-add").click()
        return field(name).locator("input:not([type=checkbox])").last

    def send():
        with page.expect_response("**/v1/inspections") as call:
            route.get_by_role("button", name="Execute").click()
        assert call.value.ok, call.value.text()
        return call.value.json()

    heavy, clean = ({"name": "a.png", "mimeType": "image/png", "buffer": x} for x in (HEAVY, CLEAN))
    field("photos").locator("input[type=file]").set_input_files(heavy)
    add("photos").set_input_files(clean)
    expect(field("vehicle").locator("input")).to_have_value("")
    field("vehicle").locator("input").fill("van")
    answer = send()
    assert [answer[key] for key in ("site", "rental", "phase", "retakes")] == [None] * 4
    assert [photo["columns"] for photo in answer["photos"]] == [{}, {}]

    for view in ("left", "rear"):
        add("views").fill(view)
    assert send()["words"] == "Heavy mud, left side"


def test_a_rental_is_found_by_its_number_however_old(start, database):
    service, views = start(database=database), ["front", "left"]
    rental = {"rental": "R/7 가", "site": "North"}
    service.inspect("van", fresh("clean"), fresh("clean"), views=views, phase="start", **rental)
    found = service.http.get("/v1/rentals/r/7가").json()
    assert (found["end"], found["comparison"]["change"]) == (None, "unknown")
    end = service.inspect("van", fresh("dark"), HEAVY, views=views, phase="end", **rental)
    again = service.inspect("van", fresh("clean"), views="front", retakes=end["id"])
    for number in range(12):
        service.inspect("van", fresh("clean"), rental=number, phase="start")

    found = service.http.get("/v1/rentals/r/7가").json()
    assert (found["rental"], found["vehicle"], found["use"]) == ("R/7 가", "van", 1)
    assert found["comparison"] == again["comparison"] and found["comparison"]["change"] == "dirtier"
    assert (found["start"]["verdict"], found["end"]["words"]) == ("ok", "Heavy mud, left side")
    assert found["end"]["inspections"] == [end["id"], again["id"]]
    photos = [(x["inspection"], x["number"], x["view"], x["model"]) for x in found["end"]["photos"]]
    assert photos == [(end["id"], 1, "left", end["model"]), (again["id"], 0, "front", end["model"])]

    service.grade(end, 1, "clean")
    expire(service.store, datetime.now(UTC))
    found = service.http.get("/v1/rentals/r/7가").json()
    marks = [(each["staff_grade"], each["file"]) for each in found["end"]["photos"]]
    assert marks == [("clean", "kept"), (None, "expired")]
    assert found["comparison"]["change"] == "same"
    for missing in ("r", "%00", "%25", "0?vehicle=bus", "0?use=2"):
        assert service.http.get(f"/v1/rentals/{missing}").status_code == 404


def test_rentals_that_share_a_number_are_kept_apart(start, database):
    service = start(database=database)

    def ends(query):
        found = service.http.get(f"/v1/rentals/7?{query}").raise_for_status().json()
        return [found[end] and found[end]["verdict"] for end in ("start", "end")]

    service.inspect("van", fresh("clean"), rental="7", phase="start")
    service.inspect("bus", fresh("heavy"), rental="7", phase="end")
    refusal = service.http.get("/v1/rentals/7")
    assert refusal.status_code == 409 and "bus, van" in refusal.text
    assert ends("vehicle=VAN") == ["ok", None] and ends("vehicle=bus") == [None, "act"]

    service.http.delete("/v1/vehicles/bus").raise_for_status()
    with time_machine.travel(datetime.now(UTC) + timedelta(days=400)):
        service.inspect("van", fresh("heavy"), rental="7", phase="start")
    assert ends("") == ["act", None] and ends("use=1") == ["ok", None]
