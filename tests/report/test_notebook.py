import base64
import io
import re

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter
from PIL import Image, ImageColor

from ordinal_rcnn import OrdinalRCNNError, Predictions, decide, drift, visualize
from ordinal_rcnn.commands.load_predictor import NotebookPredictor
from ordinal_rcnn.report.drawing import grade_colors
from ordinal_rcnn.structures.display import MAX_FIGURES, MAX_ROWS
from ordinal_rcnn.structures.photo_prediction import PhotoPrediction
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


def test_results_show_pictures_and_keep_users_text_as_text(predictor, tmp_path):
    (folder := tmp_path / 'photos/<i>"van').mkdir(parents=True)
    for number in range(MAX_FIGURES + 2):
        PHOTO.save(folder / f"{number}.png")
    run = predictor.predict(folder.parent)
    drawn = visualize(predictions=run, output=tmp_path / "pictures")
    for result, pictures in ((run, MAX_FIGURES), (decide(run), 1), (drawn, MAX_FIGURES)):
        html = result._repr_html_()
        assert html.count("<img") == pictures
        assert "&lt;i&gt;&quot;van" in html and "<i>" not in html
    assert "<table" in drift(predictions=run, against=run, output=tmp_path / "drift")._repr_html_()


def test_a_predictors_redaction_holds_for_a_folders_pictures(predictor, tmp_path):
    def contrast():
        jpeg = re.search(r"base64,([^\"]+)", predictor.predict(tmp_path)._repr_html_())[1]
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(jpeg))))[50:90, :90].std()

    noise = np.random.default_rng(0).integers(100, 140, (300, 400), np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.png")
    sharp = contrast()
    predictor.redact = []
    assert contrast() < sharp / 3


def test_a_large_result_is_cut_short():
    photos = [PhotoPrediction(file_name=f"{n}.jpg", error="x" * 999) for n in range(2000)]
    run = Predictions(classes=["mud"], grades=["light"], images=photos)
    shown, _ = DisplayFormatter().format(run)
    assert f"first {MAX_ROWS} of 2,000 rows" in shown["text/html"]
    assert max(map(len, shown.values())) < 20_000
