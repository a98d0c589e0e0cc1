"""What is particular to CVAT's XML."""

import pytest

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.datasets import load_dataset
from tests.datasets.documents import WHOLE, cvat, split_of
from tests.datasets.scenes import as_scene, photos, spec, write


def test_cvat_shapes(tmp_path):
    shapes = {
        'box xtl="10" ytl="10" xbr="30" ybr="20" rotation="90"': (15, 5, 10, 20),
        'polygon points="1,2;9,2;5,8"': (1, 2, 8, 6),
        'polyline points="1,2;9,4"': (1, 2, 8, 2),
        'ellipse cx="20" cy="20" rx="10" ry="5" rotation="90"': (15, 10, 10, 20),
        'mask rle="0, 12" left="3" top="4" width="4" height="3"': (3, 4, 4, 3),
    }
    text = cvat(('name="a.jpg"', [*shapes, "tag"]), ('name="b.jpg"', ['points points="1,1"']))
    split = split_of(tmp_path, "cvat", "a.xml", text, on_disk=["a.jpg", "b.jpg"])
    assert as_scene(split) == {"a.jpg": [("mud", "heavy", box) for box in shapes.values()]}
    assert len(split.notes) == 2  # the point, and the photo that had only the point


def test_cvat_tags_label_whole_photos(tmp_path):
    split = split_of(tmp_path, "cvat", "a.xml", cvat(('name="a.jpg"', ["tag"]), ('name="b"', [])))
    assert not split.has_boxes
    assert as_scene(split) == {"a.jpg": [("mud", "heavy", WHOLE)]}


def test_cvat_project_subsets_and_declared_default(tmp_path):
    meta = """<project><labels><label><attributes><attribute><name>severity</name>
        <default_value>moderate</default_value></attribute></attributes></label></labels></project>"""
    box = 'box xtl="1" ytl="1" xbr="5" ybr="5"'
    images = ('name="a.jpg" subset="Train"', [box]), ('name="a.jpg" subset="Test"', [])
    write(tmp_path / "a.xml", cvat(*images, meta=meta))
    photos(tmp_path / "images", "Train/a.jpg", "Test/a.jpg")
    folders = {"train": "images/Train", "test": "images/Test", "all": "images"}
    splits = {name: {"annotations": "a.xml", "images": path} for name, path in folders.items()}
    dataset = load_dataset(spec(tmp_path, "cvat", splits=splits))
    assert as_scene(dataset.split("test")) == {"a.jpg": []}
    assert list(as_scene(dataset.split("all"))) == ["Test/a.jpg", "Train/a.jpg"]
    assert "subset 'Test'" in dataset.split("all").notes[1] and not dataset.split("test").notes
    assert dataset.tool_default("train") == 1


def test_cvat_for_video_is_refused_by_name(tmp_path):
    with pytest.raises(OrdinalRCNNError, match="CVAT for video"):
        split_of(tmp_path, "cvat", "a.xml", '<annotations><track id="0"/></annotations>')
