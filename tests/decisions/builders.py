"""Predictions and policies for the tests of `decide`."""

from ordinal_rcnn.core.predictions import PhotoPrediction, Predictions
from ordinal_rcnn.decisions.policy import load_policy
from tests.evaluation.builders import GRADES, SIDE, found, square

RULE = "rules:\n- {class: mud, grade_at_least: moderate, min_score: 0.5, min_area: 0.01}\n"
BOX = square(0, 40)  # 1% of the photo


def mud(grade, score=0.9, top=None, bbox=BOX, name="mud"):
    return found(bbox, grade, score, name, grade_interval=(grade, top or grade))


def photo(file_name, *detections, **fields):
    usable = {"width": SIDE, "height": SIDE, "brightness": 120, "sharpness": 300}
    return PhotoPrediction(file_name=file_name, detections=list(detections), **usable | fields)


def predicted(*photos, **fields):
    return Predictions(classes=["mud", "dust"], grades=list(GRADES), images=list(photos), **fields)


def policy_for(folder, predictions, text=RULE):
    (folder / "policy.yaml").write_text(text, encoding="utf-8")
    return load_policy(folder / "policy.yaml", predictions)
