import unicodedata

import pytest

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.structures.predictions import Predictions
from ordinal_rcnn.structures.vehicles import (
    assign_prediction_vehicles,
    assign_vehicles,
    read_manifest,
    vehicle_of,
)


@pytest.mark.parametrize(
    ("name", "patterns", "vehicle"),
    [
        ("may/van7_front.jpg", [r"^(car\d+)_", r"^(van\d+)_"], "van7"),
        ("van7/front.jpg", ["^([^/]+)/"], "van7"),
        ("north_x_12.jpg", [r"^([a-z]+)_x_(\d+)"], "north-12"),
        ("van7_front.jpg", [r"van\d+"], "van7"),
        ("a_jpg.rf.123.jpg", ["^van"], "a_jpg"),
        ("van7/closeups/a.rf.1.jpg", [], "van7"),
        ("front.jpg", [], "front.jpg"),
    ],
)
def test_vehicle_of(name, patterns, vehicle):
    assert vehicle_of(name, patterns) == vehicle


def manifest(tmp_path, rows):
    (tmp_path / "photos.csv").write_text(f"file_name,vehicle,Site\n{rows}", encoding="utf-8")
    return read_manifest(tmp_path / "photos.csv")


def test_the_longest_name_chooses_its_photo_first(tmp_path):
    rows = "a.jpg,Van 1,north\n.\\may\\A.jpg,van  1,south\n../b.jpg,van2,\n,van3,"
    (tmp_path / "lists").mkdir()
    found = manifest(tmp_path / "lists", rows)
    pairs = found.match(["may/a.jpg", "june/a.jpg", "b.jpg", "ba.jpg"], tmp_path)
    assert {key: (row.vehicle, row.columns["site"]) for key, row in pairs.items()} == {
        "may/a.jpg": ("Van 1", "south"),
        "june/a.jpg": ("Van 1", "north"),
        "b.jpg": ("van2", ""),
    }
    assert [row.vehicle for row in found.photoless] == ["van3"]


def test_a_vehicle_comes_from_the_first_source_that_names_one(tmp_path):
    names = [
        "a/p1_1.jpg",
        "b/p2_1.jpg",
        "c/p3_1.jpg",
        "d/1.jpg",
        "e/x/1.jpg",
        "f.rf.1.jpg",
        "g.jpg",
    ]
    found = assign_vehicles(
        names,
        manifest=manifest(tmp_path, "a/p1_1.jpg,listed,"),
        stated=dict.fromkeys(names[:2], "stated"),
        patterns=[r"^(p\d)_"],
        recorded=dict.fromkeys(names[2:4], "recorded"),
    )
    vehicles = ["listed", "stated", "p3", "recorded", "e", "f", "g.jpg"]
    assert list(found.vehicles.values()) == vehicles
    assert any("only subfolders" in note and note.endswith("(1): e.") for note in found.warnings)


def test_a_photo_that_the_manifest_forgot_or_left_blank_joins_its_neighbours(tmp_path):
    names = ["may/7/a.jpg", "may/7/b.jpg", "may/7/closeups/c.jpg", "may/8/a.jpg"]
    rows = "may/7/a.jpg,van7,\nmay/7/b.jpg,,\nmay/8/a.jpg,van8,\nmay/8/gone.jpg,,"
    found = assign_vehicles(names, manifest=manifest(tmp_path, rows))
    assert list(found.vehicles.values()) == ["van7", "van7", "van7", "van8"]
    assert [(row.file_name, row.vehicle) for row in found.absent] == [("may/8/gone.jpg", "van8")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [("a.jpg,van1,\na.jpg,van2,", "line 3: a.jpg is listed again"), (",,north", "is empty")],
)
def test_a_faulty_manifest_is_refused(tmp_path, rows, message):
    with pytest.raises(OrdinalRCNNError, match=message):
        manifest(tmp_path, rows)


def test_predicted_photos_keep_their_vehicles_and_columns_unless_the_manifest_has_others(tmp_path):
    images = [
        {"file_name": "x\\a.jpg", "group": "van1", "columns": {"site": "south", "view": "front"}},
        {"file_name": "y/b.jpg", "group": "van2", "columns": {"site": "south"}},
        {"file_name": "z/r7/c.jpg", "columns": {"rental": "r7"}},
    ]
    images = [image | {"width": 8, "height": 8, "detections": []} for image in images]
    predictions = Predictions(classes=["mud"], grades=["light", "heavy"], images=images)
    found = assign_prediction_vehicles(predictions, manifest(tmp_path, "x/a.jpg,bus,north"))
    assert found.vehicles == {"x\\a.jpg": "bus", "y/b.jpg": "van2", "z/r7/c.jpg": "z"}
    assert found.columns["x\\a.jpg"] == {"site": "north", "view": "front"}
    assert found.columns["y/b.jpg"] == {"site": "south"}
    assert assign_prediction_vehicles(predictions).warnings == []  # r7 is a rental, not a vehicle


def test_names_that_differ_in_case_spacing_or_unicode_form_are_one_vehicle(tmp_path):
    decomposed = unicodedata.normalize("NFD", "12가")
    folders = ["12가3456", "12가 3456", f"{decomposed}\u00a03456\u200b", "\uff11\uff12가3456"]
    found = assign_vehicles([f"{each}/{n}.jpg" for n, each in enumerate([*folders, "12가3457"])])
    assert list(found.vehicles.values()) == [*["12가3456"] * 4, "12가3457"]
    listed = manifest(tmp_path, "a.jpg,Van 7,\nb.jpg,VAN7,")
    found = assign_vehicles(["a.jpg", "b.jpg", "van7/c.jpg"], manifest=listed)
    assert set(found.vehicles.values()) == {"Van 7"}
