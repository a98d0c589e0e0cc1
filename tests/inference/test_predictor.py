import threading

import numpy as np
import pytest
from PIL import Image, ImageOps

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.core.photos import Photo
from ordinal_rcnn.core.records import Sample, Split
from ordinal_rcnn.inference import Predictor
from ordinal_rcnn.inference import predictor as module
from ordinal_rcnn.inference.inputs import find_inputs
from tests.inference.stub import GRADES, StubBackend, make_card, paint, write_photos

PHOTO = paint((320, 240), [(40, 80, 120, 60, 1, 2)])


def test_boxes_are_in_pixels_of_the_upright_photo_however_it_is_given(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PHOTO.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.png", exif=exif)
    predictor = Predictor(StubBackend())
    for photo in (tmp_path / "a.png", str(tmp_path / "a.png"), PHOTO, np.asarray(PHOTO)):
        result = predictor(photo)
        (found,) = result.detections
        assert (result.width, result.height) == (320, 240)
        assert (found.bbox, found.class_name, found.grade) == ((40, 80, 120, 60), "=1+1", 2)
        assert result.brightness > 0 < result.sharpness


def test_tiles_find_a_mark_that_resizing_loses():
    photo = paint((1200, 900), [(597, 400, 6, 6, 0, 1)])
    assert Predictor(StubBackend())(photo).detections == []
    card = make_card(min_size=0, max_size=2000, tile_size=256)
    (found,) = Predictor(StubBackend(card))(photo).detections
    assert (found.bbox, found.grade) == ((597, 400, 6, 6), 1)


def test_given_boxes_are_graded_where_they_are():
    predictor = Predictor(StubBackend())
    probs = predictor.grade(PHOTO, [(200, 10, 20, 20), (40, 80, 120, 60)], [0, 1])
    assert probs.argmax(1).tolist() == [0, 2]
    assert predictor.grade(PHOTO, [], []).shape == (0, 3)


def test_a_broken_photo_gets_its_error_and_the_rest_go_on(tmp_path):
    write_photos(tmp_path, 7)
    (tmp_path / "van1" / "03.png").write_bytes(b"")
    predictor = Predictor(StubBackend())
    photos = predictor.predict(tmp_path).images
    assert [photo.error is not None for photo in photos] == [number == 3 for number in range(7)]
    assert [each.bbox[0] for photo in photos for each in photo.detections] == [0, 1, 2, 4, 5, 6]
    with pytest.raises(OrdinalRCNNError, match=r"03\.png"):
        predictor(tmp_path / "van1" / "03.png")


def test_a_split_keeps_its_names_and_vehicles_and_can_be_transformed(tmp_path):
    PHOTO.save(tmp_path / "a.png")
    samples = (Sample(tmp_path / "a.png", "a.png", 320, 240, "van7"),)
    split = Split("fleet_val", ("mud",), tuple(GRADES), tmp_path, samples)
    (photo,) = Predictor(StubBackend()).predict_split(split, ImageOps.mirror).images
    assert (photo.file_name, photo.group, photo.detections[0].bbox[0]) == ("a.png", "van7", 160)


def test_decoding_runs_ahead_of_the_network_but_not_far(tmp_path, monkeypatch):
    reads, later_read = [], threading.Event()

    def read_photo(path, *_, **__):
        reads.append(path)
        if len(reads) > 1:
            later_read.set()
        return Photo(PHOTO, *PHOTO.size)

    class Waiting(StubBackend):
        def detect(self, rgb, score_threshold):
            assert later_read.wait(10)
            return super().detect(rgb)

    monkeypatch.setattr(module, "read_photo", read_photo)
    stream = Predictor(Waiting()).stream(find_inputs([write_photos(tmp_path, 30)]).photos)
    assert next(stream).detections
    assert len(reads) <= 4


@pytest.mark.parametrize("array", [np.zeros((9, 9, 3)), np.zeros((3, 9, 9), np.uint8)])
def test_an_array_that_is_not_rgb_bytes_is_refused(array):
    with pytest.raises(OrdinalRCNNError, match=r"\(height, width, 3\)"):
        Predictor(StubBackend())(array)


@pytest.mark.parametrize("threshold", [-0.1, 50, float("nan")])
def test_a_threshold_outside_0_to_1_is_refused(threshold):
    with pytest.raises(OrdinalRCNNError, match="from 0 to 1"):
        Predictor(StubBackend(), threshold)
