"""The rules of a vehicle's record, as a depot meets them."""

import io
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import time_machine
from PIL import ExifTags, Image, ImageDraw

from ordinal_rcnn.fleet.service.listing import list_vehicles
from tests.fleet.service.harness import (
    BROKEN,
    CLEAN,
    HEAVY,
    MODERATE,
    POLICY,
    fresh,
    stub_predictor,
)

# Each step is a wash, or an upload of photos such as `heavy:front`, after any end of a rental.
HISTORIES = {
    "heavy | clean": "review",
    "heavy | clean | clean": "review",
    "heavy | dark": "act",
    "heavy | clean dark": "act",
    "heavy | clean | dark": "retake",
    "heavy | clean | wash": "washed",
    "heavy | wash | clean": "ok",
    "heavy | wash | heavy": "act",
    "heavy:front | clean:FRONT": "ok",
    "heavy:front | clean:rear": "review",
    "heavy:front | clean": "review",
    "heavy | clean:front": "review",
    "heavy:front | dark:front clean:rear": "act",
    "heavy:front heavy:rear | clean:front": "review",
    "heavy:front heavy:rear | clean:front | clean:rear": "ok",
    "dark | clean": "ok",
    "r1/end dark | r1/end clean": "ok",
    "r1/end dark:rear | r1/end clean:front": "retake",
    "R-1/end heavy:front | r-1/end clean:front": "act",
    "r1/end heavy:front | clean:front | r1/end clean:front": "act",
    "r1/end heavy | r2/start clean | r1/end clean": "act",
    "r1/start heavy:front | r1/end clean:front": "ok",
    "r1/start heavy | r1/end clean": "review",
    "r1/start clean | r1/end heavy:front | r1/start clean:front | r1/end clean": "ok",
}


def test_dirt_stays_until_it_is_dealt_with(start, database):
    service = start(database=database)
    for number, history in enumerate(HISTORIES):
        for step in map(str.split, history.split("|")):
            if step == ["wash"]:
                service.wash(number)
                continue
            rental, _, phase = step.pop(0).partition("/") if "/" in step[0] else ("", "", "")
            kinds, _, views = zip(*(each.partition(":") for each in step), strict=True)
            service.inspect(number, *map(fresh, kinds), views=views, rental=rental, phase=phase)
    states = service.states()
    assert {history: states[str(number)] for number, history in enumerate(HISTORIES)} == HISTORIES
    page = service.http.get("/").text
    assert "Newer photos could not be used" in page and "Heavy mud earlier, not yet cleared" in page


def test_the_model_alone_cannot_clear_dirt_that_it_missed(start):
    service = start()
    for vehicle, kind in (("seen", "moderate"), ("missed", "clean")):
        service.grade(service.inspect(vehicle, fresh(kind), views=["left"]), 0, "heavy")
        newer = service.inspect(vehicle, fresh("clean"), views=["left"])
    assert service.states() == {"seen": "ok", "missed": "review"}
    assert service.grade(newer, 0, "clean")["state"] == "ok"


def test_an_answer_gives_the_vehicles_state_beside_its_own_verdict(start):
    service = start()
    dirty = service.inspect("12가 3456", HEAVY)
    clean = service.inspect("12가3456", CLEAN)
    assert (clean["verdict"], clean["state"]) == ("ok", "review")
    assert "<h2>Check</h2>" in service.http.get(f"/inspections/{clean['id']}").text
    (listed,) = service.http.get("/v1/vehicles").json()
    assert listed["inspection"] == dirty["id"]
    assert service.grade(dirty, 0, "light")["state"] == "ok"


def test_a_wash_holds_for_the_photos_that_its_maker_had_seen(start, database):
    service = start(database=database)
    morning = service.inspect("Van 1", HEAVY, site="North")
    service.mark(morning, "washed")
    assert start(database=database).states() == {"Van 1": "washed"}
    assert service.inspect("Van 1", HEAVY)["state"] == "washed"  # the very same photo
    evening = service.inspect("van 1", fresh("heavy"))
    for fields in ({}, {"seen": 1}):  # from a phone that still shows the morning's list
        service.mark(morning, "washed", **fields)
        assert service.states() == {"van 1": "act"}
    assert len(list_vehicles(service.store, "todo", site="NORTH")) == 1
    for _ in range(2):
        service.mark(evening, "washed")
    assert service.states() == {"van 1": "washed"}
    service.mark(evening, "washed", washed="no")
    assert service.states() == {"van 1": "act"}
    assert service.http.post("/v1/vehicles/nobody/washed").status_code == 404
    assert list(service.states()) == ["van 1"]


def test_a_grade_speaks_for_its_own_photo(start, database):
    service = start(database=database)
    answer = service.inspect("van", HEAVY, MODERATE, CLEAN)
    for photo, grade, state, words in [
        (0, "light", "act", "Moderate mud"),
        (1, "clean", "ok", "Light, as graded by staff"),
        (2, "moderate", "act", "Moderate, as graded by staff"),
        (0, None, "act", "Heavy mud"),
    ]:
        vehicle = service.grade(answer, photo, grade)
        assert (vehicle["state"], vehicle["words"]) == (state, words)
    service.mark(answer, "grade", grade="clean")
    assert service.states() == {"van": "ok"}
    assert service.http.get(f"/v1/inspections/{answer['id']}").json() == answer

    answer = service.inspect("bus", fresh("heavy"), BROKEN)
    service.mark(answer, "grade", grade="clean")
    assert service.states()["bus"] == "retake"
    for photo, body, status in [
        (0, {"grade": "filthy"}, 422),
        (0, {}, 422),
        *((photo, {"grade": "clean"}, 404) for photo in (1, 2, -1)),
    ]:
        address = f"/v1/inspections/{answer['id']}/photos/{photo}/grade"
        assert service.http.put(address, json=body).status_code == status


def test_a_grade_overrules_only_what_it_grades(start):
    predictor = stub_predictor(classes=["mud", "litter"], ungraded_classes=["litter"])
    service = start(predictor=predictor, policy=f"{POLICY}- {{class: litter, min_score: 0.5}}\n")
    image, content = Image.open(io.BytesIO(HEAVY)), io.BytesIO()
    ImageDraw.Draw(image).rectangle((2, 2, 15, 15), (200, 0, 255))
    image.save(content, "PNG")
    answer = service.inspect("van", content.getvalue())
    assert answer["words"] == "Heavy mud"
    vehicle = service.grade(answer, 0, "light")
    assert (vehicle["state"], vehicle["words"]) == ("act", "Litter")
    assert service.grade(answer, 0, "clean")["state"] == "ok"


def test_a_grade_corrects_the_rentals_comparison(start):
    service = start()
    first = service.inspect("van", CLEAN, rental="r", phase="start")
    last = service.inspect("van", HEAVY, rental="r", phase="end")
    assert last["comparison"]["change"] == "dirtier"
    assert service.grade(first, 0, "heavy")["comparison"]["change"] == "same"
    assert service.grade(last, 0, "light")["comparison"]["change"] == "cleaner"
    again = service.http.get(f"/v1/inspections/{last['id']}").json()
    assert again["comparison"]["change"] == "cleaner"
    assert "dirtier" not in service.http.get(f"/inspections/{last['id']}").text


def test_a_retake_joins_the_usable_photos_before_it(start):
    service = start(policy=f"min_photos: 2\n{POLICY}")
    light, fields = fresh("light"), {"rental": "r", "phase": "start"}
    first = service.inspect("van", light, fresh("dark"), site="North", **fields)
    assert service.inspect("van", light, retakes=first["id"])["verdict"] == "retake"
    second = service.inspect("van", fresh("dark"), retakes=first["id"])
    third = service.inspect("van", fresh("clean"), retakes=second["id"])
    assert [each["verdict"] for each in (first, second, third)] == ["retake", "retake", "ok"]
    assert (third["state"], third["site"], third["phase"]) == ("ok", "North", "start")
    back = service.inspect("van", fresh("light"), fresh("clean"), rental="r", phase="end")
    assert back["comparison"]["change"] == "same"

    dirty = service.inspect("bus", fresh("heavy"), fresh("dark"), views=["front", "rear"])
    retake = service.inspect("bus", fresh("clean"), views="front", retakes=dirty["id"])
    assert (retake["verdict"], retake["state"]) == ("act", "act")


def test_a_photo_that_is_held_already_clears_nothing(start, database):
    service = start(database=database)
    assert service.inspect("van", CLEAN, rental="r", phase="start")["verdict"] == "ok"
    for _ in range(2):
        assert service.inspect("bus", CLEAN)["words"] == "Photo was sent before"
    back = service.inspect("van", CLEAN, rental="r", phase="end")
    assert (back["verdict"], back["comparison"]["change"]) == ("retake", "unknown")
    assert service.states() == {"van": "retake", "bus": "retake"}

    old = fresh("clean")
    for photo in (old, HEAVY, old):
        service.inspect("car", photo, views="front")
    assert service.states()["car"] == "act"
    assert service.inspect("cab", HEAVY)["verdict"] == "act"


def scene(seed, size=(160, 120), quality=92, shift=0):
    """Return a JPEG of a clean vehicle with shapes of its own, which `fresh` ones lack."""
    blocks = np.random.default_rng(seed).integers(40, 110, (6, 8), np.uint8)
    pixels = np.asarray(Image.fromarray(blocks).resize((160, 120), Image.Resampling.NEAREST))
    content = io.BytesIO()
    Image.fromarray(np.roll(pixels, shift, 1)).resize(size).save(content, "JPEG", quality=quality)
    return content.getvalue()


def test_a_resaved_copy_clears_nothing_but_a_similar_photo_does(start, database):
    service = start(database=database)
    for seed in range(5):
        van, bus, rental = f"van{seed}", f"bus{seed}", {"rental": "r", "views": "front"}
        assert service.inspect(van, scene(seed), phase="start", **rental)["state"] == "ok"
        for answer in (
            service.inspect(bus, scene(seed, size=(240, 180)), views="front"),
            service.inspect(van, scene(seed, quality=70), phase="end", **rental),
        ):
            assert (answer["state"], answer["words"]) == ("retake", "Photo was sent before, front")
        # The next vehicle at a fixed camera stops in almost the same place.
        assert service.inspect(bus, scene(seed, shift=2))["state"] == "ok"

    for photo in (scene(9), HEAVY, scene(9, quality=70)):
        answer = service.inspect("car", photo, views="front")
    assert answer["state"] == "act"
    assert service.inspect("car", scene(9, shift=2), views="front")["state"] == "ok"


def test_one_photo_shows_one_view(start):
    service = start()
    service.inspect("van", HEAVY, MODERATE, views=["front", "rear"])
    assert service.inspect("van", CLEAN, CLEAN, views=["front", "rear"])["state"] == "review"


def test_an_old_photo_is_no_retake(start):
    service = start()
    service.inspect("van", CLEAN)
    first = service.inspect("van", fresh("clean"), fresh("dark"))
    assert service.inspect("van", CLEAN, retakes=first["id"])["state"] == "retake"
    assert service.inspect("van", fresh("clean"), retakes=first["id"])["state"] == "ok"


def test_a_name_matches_whatever_its_dash(start):
    service = start()
    service.inspect("AB\N{NON-BREAKING HYPHEN}1", HEAVY)
    service.inspect("AB\N{EN DASH}1", CLEAN)
    assert service.inspect("ab-1", CLEAN)["state"] == "review"


def test_a_name_that_is_used_again_begins_a_new_rental(start):
    service = start()
    for kind, phase in [("heavy", "start"), ("heavy", "end"), ("clean", "start"), ("heavy", "end")]:
        answer = service.inspect("van", fresh(kind), rental="7", phase=phase)
    assert answer["comparison"]["change"] == "dirtier"


@pytest.mark.parametrize("days", [1, 365, -365])
def test_a_wrong_clock_hides_no_dirt(start, days):
    service = start()
    service.inspect("dirty then", fresh("clean"), views="front")
    with time_machine.travel(datetime.now(UTC) + timedelta(days=days)):
        service.inspect("clean then", fresh("clean"), views="front")
        service.wash("clean then")
        service.inspect("dirty then", fresh("heavy"), views="front")
    service.inspect("clean then", fresh("heavy"), views="front")
    assert service.states() == {"clean then": "act", "dirty then": "act"}
    for vehicle in service.states():
        assert service.inspect(vehicle, fresh("clean"), views="front")["state"] == "ok"


def taken(kind, hours_ago, zone="+00:00"):
    exif, content = Image.Exif(), io.BytesIO()
    time = f"{datetime.now(UTC) - timedelta(hours=hours_ago):%Y:%m:%d %H:%M:%S}"
    tags = {ExifTags.Base.DateTimeOriginal: time, ExifTags.Base.OffsetTimeOriginal: zone}
    exif[ExifTags.IFD.Exif] = tags
    Image.open(io.BytesIO(fresh(kind))).save(content, "PNG", exif=exif.tobytes())
    return content.getvalue()


def test_a_camera_that_is_days_behind_hides_no_dirt(start):
    service = start()
    service.inspect("van", CLEAN, views="front")
    assert service.inspect("van", taken("heavy", 2), views="front")["state"] == "ok"
    assert service.inspect("van", taken("heavy", 24 * 30), views="front")["state"] == "review"
    assert service.inspect("van", fresh("clean"), views="front")["state"] == "ok"


def test_a_photo_from_the_gallery_is_as_old_as_it_believably_says(start):
    service = start()
    service.inspect("van", HEAVY, views="front")
    assert service.inspect("van", taken("clean", 48), views="front")["state"] == "act"
    for photo, state in [
        (taken("heavy", 2), "washed"),
        (taken("heavy", 2, zone=""), "act"),  # the phone may be in another zone
        (taken("heavy", 24 * 365 * 20), "act"),
        (taken("heavy", -24), "act"),
        (taken("heavy", 2, zone="soon"), "act"),
    ]:
        service.wash("van")
        assert service.inspect("van", photo)["state"] == state
