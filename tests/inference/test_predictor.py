import io
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image, ImageOps

from ordinal_rcnn import OrdinalRCNNError, Predictions
from ordinal_rcnn.inference import Predictor
from ordinal_rcnn.inference import predictor as module
from ordinal_rcnn.inference.inputs import find_inputs
from ordinal_rcnn.structures.annotations import Sample, Split
from ordinal_rcnn.structures.detections import NetworkOutput, RawDetections
from ordinal_rcnn.structures.photos import Photo
from tests.inference.stub import GRADES, StubBackend, make_card, paint, write_photos

PHOTO = paint((320, 240), [(40, 80, 120, 60, 1, 2)])


def test_boxes_are_in_pixels_of_the_upright_photo_however_it_is_given(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PHOTO.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.png", exif=exif)
    predictor = Predictor(StubBackend())
    path, data = tmp_path / "a.png", (tmp_path / "a.png").read_bytes()
    for photo in (path, str(path), path.as_uri(), data, io.BytesIO(data), PHOTO, np.asarray(PHOTO)):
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


class Fixed(StubBackend):
    """Finds one heavy region for each score, of the classes in turn."""

    def __init__(self, scores, overall=None, box=(0, 0, 80, 60), **card):
        super().__init__(make_card().model_copy(update=card))
        rows = np.arange(len(scores))
        found = np.tile(box, (len(rows), 1)), np.array(scores), rows % 2, np.eye(3)[rows * 0 + 2]
        self.found = NetworkOutput(RawDetections(*found), overall and np.array(overall))

    def detect(self, rgb, score_threshold):
        kept = ~(self.found.detections.scores <= score_threshold)
        return self.found._replace(detections=self.found.detections.select(kept))


def test_a_photos_level_is_the_networks_or_else_implied_whatever_the_threshold():
    assert Predictor(Fixed([0.2], [0.1, 0.6, 0.2, 0.1]))(PHOTO).overall.grade_name == "light"
    assert Predictor(Fixed([0.01]))(PHOTO).overall.probs == [1, 0, 0, 0]
    result = Predictor(Fixed([0.7]), score_threshold=0.8)(PHOTO)
    assert (result.detections, result.overall.probs) == ([], [0.3, 0, 0, 0.7])


def test_findings_on_the_whole_photo_add_up():
    overall = Predictor(Fixed([0.46, 0.46]))(PHOTO).overall
    assert (overall.grade_name, overall.probs[0]) == ("heavy", pytest.approx(0.54**2))


def test_a_class_that_was_never_graded_has_no_grade_and_no_say_in_the_level(tmp_path):
    predictor = Predictor(Fixed([0.9, 0.2], ungraded_classes=["진흙"]))
    predictor.predict(write_photos(tmp_path, 1)).save(tmp_path / "p.json")
    predictions = Predictions.load(tmp_path / "p.json")
    (photo,) = predictions.images
    grades = [(each.grade, each.grade_name, each.grade_probs) for each in photo.detections]
    assert grades == [(None, None, None), (2, "heavy", [0, 0, 1])]
    assert photo.overall.grade_name == "clean"


@pytest.mark.parametrize(
    "backend",
    [Fixed([np.nan]), Fixed([0.9], box=(0, 0, np.inf, 9)), Fixed([], [np.nan] * 4)],
    ids=["score", "box", "level"],
)
def test_output_that_is_not_a_number_is_an_error(backend):
    with pytest.raises(OrdinalRCNNError, match="is broken"):
        Predictor(backend).predict_or_error(PHOTO)


@pytest.mark.parametrize("photo", [b"text", io.StringIO("text"), 7, Image.new("L", (0, 0))])
def test_whatever_cannot_be_read_fails_in_one_way(photo):
    predictor = Predictor(StubBackend())
    with pytest.raises(OrdinalRCNNError, match="Cannot read the photo"):
        predictor(photo)
    result = predictor.predict_or_error(photo, "front.jpg")
    assert (result.file_name, bool(result.error), result.overall) == ("front.jpg", True, None)


def test_threads_take_turns_in_a_network_that_keeps_state():
    inside, met = threading.Barrier(2), []

    class Meeting(StubBackend):
        def detect(self, rgb, score_threshold):
            with suppress(threading.BrokenBarrierError):
                met.append(inside.wait(0.3))
            return super().detect(rgb)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(Predictor(Meeting()), [PHOTO, PHOTO])
    assert (first, met) == (second, [])
