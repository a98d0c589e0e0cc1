import pytest

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.structures.names import PhotoIndex, pair_names


@pytest.mark.parametrize(
    ("name", "root", "found"),
    [
        ("van7/front.JPG", None, "van7/front.jpg"),
        ("side", None, "van7/side.png"),
        ("C:\\export\\van7\\front.jpg", "/data/photos", "van7/front.jpg"),
        ("van9/front.jpg", None, None),
        ("upload/3/top.jpg", None, "top.jpg"),
        ("photos/top.jpg", "/data/photos", "top.jpg"),
        ("/elsewhere/photos/top.jpg", "/data/photos", "top.jpg"),
        ("van8/top.jpg", "/data/van7", None),
    ],
)
def test_a_name_finds_its_photo_unless_folders_disagree(name, root, found):
    index = PhotoIndex(["van7/front.jpg", "van8/front.jpg", "van7/side.png", "top.jpg"], root)
    assert index.find(name, "labels") == found


def test_a_name_for_two_photos_and_a_photo_with_two_names_are_refused():
    with pytest.raises(
        OrdinalRCNNError, match=r"labels: 'a\.jpg' could be any of x/a.jpg, y/a.jpg"
    ):
        PhotoIndex(["x/a.jpg", "y/a.jpg"]).find("a.jpg", "labels")
    with pytest.raises(OrdinalRCNNError, match=r"could be 'x/a\.jpg' or 'y/a\.jpg'"):
        PhotoIndex(["a.jpg"]).match(["x/a.jpg", "y/a.jpg"], "labels")


@pytest.mark.parametrize(
    ("others", "other_root", "pairs"),
    [
        (["val/a.jpg", "a.jpg"], ".", {"a.jpg": "val/a.jpg"}),  # the same file beats the same name
        (["a.jpg", "x/b.jpg"], None, {"a.jpg": "a.jpg"}),  # b.jpg borrows no namesake
        (["x/a.jpg", "x/b.jpg"], "moved", {"a.jpg": "x/a.jpg", "b.jpg": "x/b.jpg"}),
    ],
)
def test_two_lists_are_paired_by_one_rule_for_all_photos(tmp_path, others, other_root, pairs):
    other_root = other_root and tmp_path / other_root
    assert pair_names(["a.jpg", "b.jpg"], tmp_path / "val", others, other_root, "list") == pairs
