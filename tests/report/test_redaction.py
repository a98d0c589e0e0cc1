"""`--redact` on the check's page, in a notebook and in the service's pictures."""

import io
import re
from base64 import b64decode

import numpy as np
import pytest
from PIL import Image

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.cli import main
from ordinal_rcnn.workflows.models import NotebookPredictor
from tests.annotations.textures import photo, write_dataset
from tests.inference.stub import StubBackend
from tests.service.harness import running, stub_predictor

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
    page = (tmp_path / "check/check.html").read_text(encoding="utf-8")
    (picture,) = re.findall(r"data:image/jpeg;base64,([^\"]+)", page)
    assert stripes(Image.open(io.BytesIO(b64decode(picture))))[0] == sharp
