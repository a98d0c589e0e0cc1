import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ordinal_rcnn.cli import main
from ordinal_rcnn.inference import Predictor
from tests.inference.stub import StubBackend, write_photos

RELEASED = Path(__file__).parents[1] / "released/ffd7e59"
WEIGHTS = RELEASED / "calibrated.onnx"


def visualize(output, *words):
    return main(["visualize", *map(str, ("--output", output, *words))])


def pictures(folder):
    return {path.relative_to(folder).as_posix(): read(path) for path in folder.rglob("*.jpg")}


def read(path):
    with Image.open(path) as image:
        return np.asarray(image)


@pytest.fixture
def predictions(tmp_path):
    predictions = Predictor(StubBackend()).predict(write_photos(tmp_path / "photos", 4))
    predictions.save(tmp_path / "p.json")
    return predictions


def test_a_file_is_drawn_at_its_thresholds(tmp_path, predictions):
    predictions.class_thresholds = {"진흙": 0.95}
    predictions.save(tmp_path / "p.json")
    arms = {"own": [], "all": ["--score-threshold", 0], "none": ["--score-threshold", 1]}
    for name, words in arms.items():
        assert visualize(tmp_path / name, "--predictions", tmp_path / "p.json", *words) == 0
    own, every, none = (pictures(tmp_path / name) for name in arms)
    assert len(own) == 4
    under, over = "van0/00.png.jpg", "van0/01.png.jpg"
    assert (own[over] == every[over]).all() and (own[over] != none[over]).any()
    # The photo is dirty, so the box under its threshold is dashed as the likeliest place.
    assert (own[under] != every[under]).any() and (own[under] != none[under]).any()


def test_moved_photos_need_images_and_bad_ones_exit_with_1(tmp_path, predictions, capsys, caplog):
    moved = shutil.move(tmp_path / "photos", tmp_path / "moved")
    assert visualize(tmp_path / "out", "--predictions", tmp_path / "p.json") == 2
    assert "--images" in capsys.readouterr().err
    (moved / "van0" / "00.png").unlink()
    Image.new("RGB", (40, 30)).save(moved / "van0" / "01.png")
    assert visualize(tmp_path / "out", "--predictions", tmp_path / "p.json", "--images", moved) == 1
    assert sorted(pictures(tmp_path / "out")) == ["van0/02.png.jpg", "van1/03.png.jpg"]
    assert "it is 40x30, but its boxes are for 80x60" in caplog.text


def test_pictures_stay_in_the_output_and_never_replace_a_photo(tmp_path, predictions, capsys):
    Image.new("RGB", (80, 60)).save(photo := tmp_path / "photos" / "a.jpg")
    before = photo.read_bytes()
    predictions.images[0].file_name = "a.jpg"
    predictions.images[1].file_name = "../photos/van0/01.png"
    predictions.save(tmp_path / "p.json")
    assert visualize(tmp_path / "photos", "--predictions", tmp_path / "p.json") == 2
    assert "holds photos that this command did not draw" in capsys.readouterr().err
    assert photo.read_bytes() == before
    assert visualize(tmp_path / "out", "--predictions", tmp_path / "p.json") == 0
    assert len(pictures(tmp_path / "out")) == 4


def test_truth_is_drawn_alone_or_beside_predictions(tmp_path):
    made = RELEASED / "calibrated_onnx"
    arms = {"truth": [], "file": ["--predictions", made], "model": ["--weights", WEIGHTS]}
    for name, words in arms.items():
        split = [
            "--dataset",
            RELEASED / "data/dataset.yaml",
            "--split",
            "val",
            "--score-threshold",
            0.05,
        ]
        assert visualize(tmp_path / name, *split, "--limit", 2, *words) == 0
    truth, file, model = (pictures(tmp_path / name) for name in arms)
    assert len(truth) == 2
    for name in truth:
        assert file[name].shape[1] > 2 * truth[name].shape[1]
        assert (file[name] == model[name]).mean() > 0.95


def test_pictures_below_the_input_are_not_read_back(tmp_path):
    write_photos(tmp_path, 2)
    for _ in range(2):
        assert visualize(tmp_path / "out", "--weights", WEIGHTS, "--input", tmp_path) == 0
    assert len(pictures(tmp_path / "out")) == 2
    assert len(Predictor(StubBackend()).predict(tmp_path).images) == 2


@pytest.mark.parametrize("words", [[], ["--weights", "m.pth"], ["--input", "photos"]])
def test_too_little_to_draw_is_refused(tmp_path, capsys, words):
    assert visualize(tmp_path, *words) == 2
    assert "Say what to draw" in capsys.readouterr().err


def test_another_batchs_photos_are_not_replaced(tmp_path, predictions):
    other = tmp_path / "monday" / "van0" / "00.png.jpg"
    other.parent.mkdir(parents=True)
    Image.new("RGB", (80, 60)).save(other)
    before = other.read_bytes()
    assert visualize(tmp_path / "monday", "--predictions", tmp_path / "p.json") == 2
    assert other.read_bytes() == before


def test_every_photo_has_a_picture_of_its_own(tmp_path):
    for name in ("a.png", "a.png.jpg"):
        Image.new("RGB", (80, 60)).save(tmp_path / name)
    Predictor(StubBackend()).predict(tmp_path).save(tmp_path / "p.json")
    assert visualize(tmp_path / "out", "--predictions", tmp_path / "p.json") == 0
    assert len(pictures(tmp_path / "out")) == 2


def test_redacted_pictures(tmp_path, predictions, capsys):
    file = "--predictions", tmp_path / "p.json"
    assert visualize(tmp_path / "out", *file, "--redact", "plate") == 2
    assert "would never be found and hidden" in capsys.readouterr().err
    for classes, is_red in ([], True), (["진흙"], False):
        assert visualize(tmp_path / "out", *file, "--redact", *classes) == 0
        red, green, _ = read(tmp_path / "out/van0/00.png.jpg")[240, 80]  # inside the finding
        assert (red > 240 and green < 20) == is_red
