import pytest

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.core.names import read_manifest, vehicle_of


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


def test_the_longest_ending_of_a_path_finds_its_row(tmp_path):
    found = manifest(
        tmp_path, "a.jpg,Van 1,north\n.\\may\\A.jpg,van  1,south\n../b.jpg,van2,\n,van3,"
    )
    assert found.find("/photos/may/a.jpg").columns == {"site": "south"}
    assert found.find("/photos/june/a.jpg").columns == {"site": "north"}
    assert found.find(tmp_path.parent / "b.jpg").vehicle == "van2"
    assert found.find("/photos/ba.jpg") is None
    assert [row.vehicle for row in found.rows] == ["Van 1", "Van 1", "van2"]
    assert [row.vehicle for row in found.photoless] == ["van3"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [("a.jpg,van1,\na.jpg,van2,", "line 3: a.jpg is listed again"), (",,north", "is empty")],
)
def test_a_faulty_manifest_is_refused(tmp_path, rows, message):
    with pytest.raises(OrdinalRCNNError, match=message):
        manifest(tmp_path, rows)
