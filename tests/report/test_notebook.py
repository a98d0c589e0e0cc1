import io

import numpy as np
import pytest
from PIL import Image, ImageColor

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.commands.load_predictor import NotebookPredictor
from ordinal_rcnn.report.drawing import grade_colors
from tests.inference.stub import StubBackend, paint, write_photos

PHOTO = paint((400, 300), [(100, 100, 200, 100, 1, 2)])
CLEAN = paint((400, 300), [])


@pytest.fixture
def predictor():
    return NotebookPredictor(StubBackend())


def test_a_list_gives_each_photos_entry(predictor):
    assert predictor([PHOTO, np.asarray(CLEAN)]) == [
        predictor.predict_or_error(PHOTO),
        predictor.predict_or_error(CLEAN),
    ]
    with pytest.raises(OrdinalRCNNError, match="takes paths"):
        predictor.predict([PHOTO])


@pytest.mark.parametrize("as_file", [False, True])
def test_a_result_shows_its_box_where_it_is(predictor, tmp_path, as_file):
    PHOTO.save(path := tmp_path / "a.png")
    with path.open("rb") as file:
        result = predictor(file if as_file else path)
    heavy = ImageColor.getrgb(grade_colors(3)[2])
    picture = result.picture()
    middle = np.asarray(picture)[picture.height // 2]
    assert np.flatnonzero((middle == heavy).all(1))[[0, -1]].tolist() == [100, 300]
    assert not (np.asarray(result.picture(0.95))[picture.height // 2] == heavy).all(1).any()
    assert Image.open(io.BytesIO(result._repr_jpeg_())).size == picture.size


def test_results_convert_to_a_dataframe(predictor, tmp_path):
    pytest.importorskip("pandas")
    (row,) = predictor(PHOTO).to_dataframe().to_dict("records")
    assert (row["class"], row["grade"], row["x"], row["overall"]) == ("=1+1", 2, 100, "heavy")
    assert predictor(CLEAN).to_dataframe().empty
    CLEAN.save(write_photos(tmp_path, 2) / "clean.png")
    table = predictor.predict([tmp_path / "van0", tmp_path / "clean.png"]).to_dataframe()
    assert table["overall"].tolist() == ["clean", "light", "moderate"]


def test_a_result_converts_to_supervision(predictor):
    pytest.importorskip("supervision")
    found = predictor(PHOTO).to_supervision()
    assert (found.xyxy.tolist(), found.class_id.tolist()) == ([[100, 100, 300, 200]], [1])
    assert found[found.data["grade"] >= 2].data["grade_name"].tolist() == ["heavy"]
    assert len(predictor(CLEAN).to_supervision()) == 0
