import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.evaluation.label_noise import Label, Ranking, Suspect
from ordinal_rcnn.report.suspects_page import write_suspects_page
from tests.datasets.textures import photo, write_dataset


@pytest.mark.parametrize(("redact", "shows_plate"), [(None, True), (["plate"], False)])
def test_a_small_box_gets_a_close_up_that_is_redacted_too(tmp_path, redact, shows_plate):
    image = Image.new("RGB", (1600, 1200), "grey")
    image.paste("lime", (1560, 1100, 1600, 1140))
    image.paste("blue", (1500, 1100, 1540, 1140))
    boxes = [("mud", "light", (1560, 1100, 40, 40)), ("plate", "light", (1500, 1100, 40, 40))]
    splits = {"train": [photo("a.png", image, boxes)]}
    dataset = load_dataset(write_dataset(tmp_path, splits, ("mud", "plate")))
    (sample,) = dataset.split("train").samples
    rankings = {"box": Ranking(1, [Suspect(Label("train", sample, sample.regions[0], 1), 3.0)])}
    write_suspects_page(tmp_path / "page.html", rankings, dataset, [], 1, redact, "")

    _, data = re.findall(r'base64,([^"]+)', (tmp_path / "page.html").read_text(encoding="utf-8"))
    close_up = np.asarray(Image.open(io.BytesIO(base64.b64decode(data))), int)
    mud, plate = (
        (np.abs(close_up - x).max(axis=2) < 40).mean() for x in ([0, 255, 0], [0, 0, 255])
    )
    assert mud > 0.08 and (plate > 0.01) == shows_plate
