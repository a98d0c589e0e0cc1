import shutil
from pathlib import Path

import pytest

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.structures.outputs import guard_outputs, guard_pictures, require_new
from ordinal_rcnn.structures.storage import locked, write_json

RELEASED = Path(__file__).parents[1] / "released" / "ffd7e59"


def test_an_output_replaces_only_an_earlier_output_that_is_no_input(tmp_path):
    path, link = tmp_path / "scores.json", tmp_path / "link.json"
    guard_outputs(path)
    write_json(path, {"format_version": 1, "gAP": 0})
    link.hardlink_to(path)
    guard_outputs(path, inputs=[None, tmp_path / "other"])
    with pytest.raises(OrdinalRCNNError, match="is an input"):
        guard_outputs(path, inputs=[link])
    with pytest.raises(OrdinalRCNNError, match="not an earlier output"):
        guard_outputs(path, kind="coco")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("report.html", "<!doctype html><title>Evaluation on our fleet</title>"),
        ("scores.json", '{"gAP50": 1}'),
        ("predictions.json", '{"format_version": 1, "classes": []}'),
        ("decisions.csv", "vehicle,washed by"),
        ("config.yaml", "SEED: 1"),
        ("model.onnx", "another program's model"),
        ("model.pth", "another program's model"),
    ],
)
def test_a_users_own_file_is_kept(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(OrdinalRCNNError, match=f"{name} exists.*would be lost"):
        guard_outputs(tmp_path / name)


def test_an_earlier_releases_outputs_are_replaced_but_not_its_trained_model(tmp_path):
    names = ("calibrated.onnx", "boxes_pth/predictions.json", "boxes_pth/decisions.csv")
    guard_outputs(*(shutil.copy(RELEASED / name, tmp_path) for name in names))
    with pytest.raises(OrdinalRCNNError, match="would be lost"):
        guard_outputs(RELEASED / "boxes.pth")


def test_what_users_edit_is_written_only_where_nothing_is(tmp_path):
    with locked(tmp_path):
        require_new(tmp_path, tmp_path / "dataset.yaml")
    (tmp_path / "dataset.yaml").touch()
    with pytest.raises(OrdinalRCNNError, match="holds other files"):
        require_new(tmp_path)
    with pytest.raises(OrdinalRCNNError, match="would be lost"):
        require_new(tmp_path / "dataset.yaml")


def test_pictures_are_drawn_over_their_own_kind_but_not_among_photos(tmp_path):
    for name in ("a.jpg", "b.jpg", "a.jpg"):
        guard_pictures(tmp_path, [name])
        (tmp_path / name).touch()
    (tmp_path / "photo.png").touch()
    with pytest.raises(OrdinalRCNNError, match=r"did not draw.*photo\.png"):
        guard_pictures(tmp_path, ["a.jpg"])
