"""Folders that name a class and a grade."""

from ordinal_rcnn.datasets import load_split
from tests.datasets.documents import WHOLE
from tests.datasets.scenes import as_scene, photos, spec


def test_folders_for_each_class_and_grade(tmp_path):
    photos(tmp_path / "images", "mud/Heavy/a.jpg", "dust/light/van1/a.jpg", "mud/unsorted.jpg")
    keys = {"grade_from": {"class_name": "{class}/{grade}"}}
    split = load_split(spec(tmp_path, "folders", splits={"t": {"images": "images"}}, **keys), "t")
    assert as_scene(split) == {
        "dust/light/van1/a.jpg": [("dust", "light", WHOLE)],
        "mud/Heavy/a.jpg": [("mud", "heavy", WHOLE)],
    }
    assert split.notes == (
        "Photos left out because they are in no grade's folder: 1 (mud/unsorted.jpg)",
    )
