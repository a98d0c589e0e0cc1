import json

import pytest

from ordinal_rcnn import OrdinalRCNNError, Predictions
from ordinal_rcnn.structures.card import ModelCard
from ordinal_rcnn.structures.migrate import FORMAT_VERSION
from tests.inference.stub import make_card


@pytest.mark.parametrize("version", [{}, {"format_version": 1}, {"format_version": 2}])
def test_the_sentences_of_old_predictions_get_their_codes(tmp_path, version):
    errors = [
        "No such file or directory",
        "its row in the manifest has no file_name",
        "it is empty",
    ]
    reasons = ["it is an empty folder", "it is a hidden folder"]
    old = {
        "classes": ["mud"],
        "grades": ["light", "heavy"],
        "images": [{"file_name": f"{n}.jpg", "error": text} for n, text in enumerate(errors)],
        "passed_over": [{"file_name": f"{n}/", "reason": text} for n, text in enumerate(reasons)],
    }
    (tmp_path / "old.json").write_text(json.dumps(old | version), encoding="utf-8")
    Predictions.load(tmp_path / "old.json").save(tmp_path / "new.json")

    new = json.loads((tmp_path / "new.json").read_bytes())
    assert new["format_version"] == FORMAT_VERSION
    assert [photo.get("error_code") for photo in new["images"]] == ["missing", "missing", None]
    assert [each.get("code") for each in new["passed_over"]] == ["empty_folder", None]


def test_a_card_from_a_later_release_is_refused():
    later = make_card().model_dump() | {"format_version": FORMAT_VERSION + 1, "grades": "changed"}
    with pytest.raises(OrdinalRCNNError, match=r"model\.pth has format_version.*Upgrade"):
        ModelCard.parse(json.dumps(later), "model.pth")


def test_an_old_card_needs_no_config():
    old = make_card().model_dump() | {"format_version": 1, "config": ""}
    assert ModelCard.parse(json.dumps(old), "model.onnx") == make_card()
