from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from ordinal_rcnn.evaluation.model_checks import CORRUPTIONS, grade_gt_boxes, measure_robustness
from ordinal_rcnn.structures.annotations import Region
from ordinal_rcnn.structures.photos import PhotoError
from tests.evaluation.builders import found, make_predictions, make_split, square


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_corruptions_rise_in_strength_and_repeat(name):
    noise = np.random.default_rng(0).integers(40, 200, (12, 16, 3), np.uint8)
    image = Image.fromarray(noise).resize((64, 48))
    corrupted = [
        CORRUPTIONS[name].transform(setting)(image) for setting in CORRUPTIONS[name].settings
    ]
    changes = [np.abs(np.asarray(each, float) - np.asarray(image)).mean() for each in corrupted]
    assert 0 < changes[0] < changes[1] < changes[2]
    assert CORRUPTIONS[name].transform(CORRUPTIONS[name].settings[0])(image) == corrupted[0]


def test_gt_boxes_are_graded_under_the_models_own_class_ids():
    def grade(path, boxes, classes):
        if path.name == "broken.jpg":
            raise PhotoError(path, "it is empty")
        return np.eye(3)[classes]

    regions = [Region(square(0), 0, 1), Region(square(20), 1, 2), Region(square(40), 2, 0)]
    regions += [Region(square(60), 0, -1), Region(square(80), 0, 0, crowd=True)]
    gt = make_split({"a.jpg": regions, "broken.jpg": regions[:1]}, ("mud", "dust", "rust"))
    card = SimpleNamespace(classes=["dust", "mud"], decoder="median", ungraded_classes=[])
    metrics = grade_gt_boxes(SimpleNamespace(card=card, grade=grade), gt)
    assert metrics["confusion"] == [[0, 0, 0], [0, 1, 0], [1, 0, 0]]
    assert (metrics["boxes"], metrics["left_out"], metrics["MAE"]) == (2, 2, 1)


def test_robustness_finds_a_model_that_is_blind_in_the_dark():
    def predict_split(split, transform):
        image = Image.new("RGB", (32, 32), "gray")
        bright = np.mean(transform(image) if transform else image) > 60
        return make_predictions(
            {s.file_name: [found(square(0), 1)] * int(bright) for s in split.samples}
        )

    gt = make_split({f"{n}.jpg": [Region(square(0), 0, 1)] for n in range(5)})
    result = measure_robustness(SimpleNamespace(predict_split=predict_split), gt, 3, 0.5, None)
    recalls = {
        name: [row["recall"] for row in rows] for name, rows in result["corruptions"].items()
    }
    assert recalls.pop("darkness") == [1, 0, 0]
    assert all(row == [1, 1, 1] for row in recalls.values())
    assert (result["photos"], result["clean"]["recall"]) == (3, 1)
