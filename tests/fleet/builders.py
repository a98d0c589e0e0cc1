"""Predictions and policies for the tests of `decide`."""

import numpy as np

from ordinal_rcnn.fleet.policy import load_policy
from ordinal_rcnn.structures.grade_map import GradeMap
from ordinal_rcnn.structures.grades import decode, level_names
from ordinal_rcnn.structures.photo_prediction import Overall, PhotoPrediction
from ordinal_rcnn.structures.predictions import Predictions
from tests.evaluation.builders import GRADES, SIDE, found, square

RULE = "rules:\n- {class: mud, grade_at_least: moderate, min_score: 0.5, min_area: 0.01}\n"
OVERALL = "rules:\n- {overall_at_least: moderate, min_score: 0.5}\n"
BOX = square(0, 40)  # 1% of the photo


def mud(grade, score=0.9, top=None, bbox=BOX, name="mud"):
    return found(bbox, grade, score, name, grade_interval=(grade, top or grade))


def photo(file_name, *detections, **fields):
    usable = {"width": SIDE, "height": SIDE, "brightness": 120, "sharpness": 300}
    usable |= {"crispness": 1, "overexposure": 0, "glare": 0}
    return PhotoPrediction(file_name=file_name, detections=list(detections), **usable | fields)


def graded(file_name, *probs, interval=None, boxes=(), **fields):
    name = level_names(GRADES)[decode(np.array(probs))]
    overall = Overall(grade_name=name, probs=probs, grade_interval=interval)
    return photo(file_name, *boxes, overall=overall, **fields)


def map_of(*patches):
    """Return a map with cells of 20 px, from boxes that each come with their tails."""
    cells = np.zeros((len(GRADES), SIDE // 20, SIDE // 20))
    for bbox, tails in patches:
        x, y, width, height = (round(each / 20) for each in bbox)
        cells[:, y : y + height, x : x + width] = np.reshape(tails, (-1, 1, 1))
    return GradeMap.of(cells)


def predicted(*photos, classes=("mud", "dust"), **fields):
    return Predictions(classes=classes, grades=list(GRADES), images=list(photos), **fields)


def policy_for(folder, predictions, text=RULE):
    (folder / "policy.yaml").write_text(text, encoding="utf-8")
    return load_policy(folder / "policy.yaml", predictions)
