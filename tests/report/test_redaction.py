"""`--redact` on the pages, in a notebook and in the service's pictures."""

import io
import re
from base64 import b64decode

import numpy as np
import pytest
from PIL import Image

from ordinal_rcnn import OrdinalRCNNError, Predictions, decide, evaluate
from ordinal_rcnn.cli import main
from ordinal_rcnn.commands.load_predictor import NotebookPredictor
from ordinal_rcnn.structures.grade_map import GradeMap
from tests.datasets.textures import photo, write_dataset
from tests.fleet.service.harness import running, stub_predictor
from tests.inference.stub import StubBackend

CHECKS = np.indices((240, 320)).sum(0) // 6 % 2
PIXELS = (CHECKS[..., None] * (0, 200, 0) + (0, 20, 0)).astype(np.uint8)
PIXELS[120:200, 200:300, 0] = 255
"""Stripes all over, and mud at the lower right."""
PIXELS[156:164, 246:254, 1] = 200


def stripes(image):
    """Return how much is left of the stripes off the mud, and on it."""
    green = np.array(image.convert("RGB").resize((320, 240)), float)[..., 1]
    return green[50:90, 30:120].std() > 30, green[135:150, 215:285].std() > 30


@pytest.mark.parametrize(
    ("redact", "left"), [(None, (True, True)), ([], (False, True)), (["mud"], (False, False))]
)
def test_the_service_and_a_notebook(tmp_path, redact, left):
    Image.fromarray(PIXELS).save(file := io.BytesIO(), "PNG")
    with running(tmp_path, redact=redact) as service:
        address = f"/inspections/{service.inspect('van', file.getvalue())['id']}/photos/0"
        for size in ("small", "medium", "large"):
            content = service.http.get(f"{address}/{size}.jpg").content
            assert stripes(Image.open(io.BytesIO(content))) == left
    card = stub_predictor().card
    predictor = NotebookPredictor(
        StubBackend(
            card.model_copy(
                update={"preprocessing": card.preprocessing.model_copy(update={"min_size": 0})}
            )
        )
    )
    predictor.redact = redact
    shown = Image.open(io.BytesIO(predictor(PIXELS)._repr_jpeg_()))
    assert stripes(shown.crop((0, 33, 400, 333))) == left


def test_the_service_refuses_a_class_that_it_cannot_find(tmp_path):
    with pytest.raises(OrdinalRCNNError, match="'plate'"), running(tmp_path, redact=["plate"]):
        pass


@pytest.mark.parametrize(("words", "sharp"), [((), True), (("--redact",), False)])
def test_the_check_page(tmp_path, words, sharp):
    outside = [("mud", "heavy", (300, 200, 60, 60))]
    spec = write_dataset(
        tmp_path, {"train": [photo("a.jpg", Image.fromarray(PIXELS), outside)]}, ("mud",)
    )
    main(["dataset", "check", str(spec), "--output", str(tmp_path / "check"), *words])
    (picture,) = embedded(tmp_path / "check/check.html")
    assert stripes(picture)[0] == sharp


def embedded(page):
    pictures = re.findall(r"data:image/jpeg;base64,([^\"]+)", page.read_text(encoding="utf-8"))
    return [Image.open(io.BytesIO(b64decode(each))) for each in pictures]


def run_of(root, *boxes, width=320):
    found = [{"bbox": box, "class": name, "score": 0.9, "grade": 2} for name, box in boxes]
    entry = {"file_name": "a.jpg", "width": width, "height": 240, "detections": found}
    grades = ["light", "moderate", "heavy"]
    return Predictions(classes=["mud", "plate"], grades=grades, images=[entry], root=root)


@pytest.mark.parametrize(("width", "pictures"), [(320, 1), (640, 0)])
def test_a_photo_that_has_changed_size_is_not_shown(tmp_path, width, pictures):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg")
    run = run_of(tmp_path, ("mud", (200, 120, 100, 80)), width=width)
    decide(run, {"rules": [{"class": "mud", "min_score": 0.5}]}, output=tmp_path, redact=["plate"])
    assert len(embedded(tmp_path / "decisions.html")) == pictures


def test_a_plate_that_only_the_other_model_finds_is_blanked(tmp_path):
    mud, plate = (200, 120, 100, 80), (20, 30, 120, 80)
    photos = [photo("a.jpg", Image.fromarray(PIXELS), [("mud", "heavy", mud)])]
    spec = write_dataset(tmp_path, {"val": photos}, ("mud", "plate"))
    ours, theirs = run_of(None, ("mud", mud)), run_of(None, ("plate", plate))
    evaluate(
        spec, "val", ours, against=theirs, redact=["plate"], output=tmp_path / "out", resamples=0
    )
    (panels,) = [each for each in embedded(tmp_path / "out/report.html") if each.width > 1000]
    assert stripes(panels.crop((0, 33, 340, 288))) == (False, True)


def with_map(run):
    tails = np.zeros((3, 12, 16))
    tails[0, 6:10, 10:15] = 1
    run.images[0].grade_map = GradeMap.of(tails)
    return run


def test_the_map_narrows_a_loose_box_on_the_wash_list(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg")
    run = run_of(tmp_path, ("mud", (0, 20, 310, 190)))
    for left in ((True, True), (False, True)):
        decide(run, output=tmp_path / "out", redact=[])
        assert stripes(*embedded(tmp_path / "out/decisions.html")) == left
        with_map(run)


def test_a_photo_with_a_map_and_no_boxes_has_a_tinted_picture_in_the_report(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg")
    (tmp_path / "val.csv").write_text("file_name,grade\na.jpg,heavy\n", encoding="utf-8")
    (spec := tmp_path / "dataset.yaml").write_text(
        "name: cars\nformat: csv\ngrades: [light, moderate, heavy]\n"
        "splits: {val: {annotations: val.csv, images: .}}\n",
        encoding="utf-8",
    )
    evaluate(spec, "val", with_map(run_of(None)), output=tmp_path / "out", resamples=0)
    (picture,) = embedded(tmp_path / "out/report.html")
    assert np.array(picture)[135:150, 215:285, 1].mean() > PIXELS[135:150, 215:285, 1].mean() + 10
