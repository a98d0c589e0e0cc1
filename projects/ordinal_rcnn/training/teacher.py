"""A model draws the boxes that the labels lack: a teacher at the start, or itself partway."""

import logging
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.structures import BoxMode
from detectron2.utils import comm

from ..inference import Predictor
from ..structures.grades import CLEAN, UNGRADED
from ..structures.photo_prediction import PhotoPrediction
from ..structures.records import Sample
from .dataset_dicts import as_record, catalog_split, unlabelled_photos
from .validation import predict_share

logger = logging.getLogger(__name__)

Labels = dict[str, dict[str, Any]]
"""What to change in the dataset dict of each photo, by its path."""

_NEAR_BEST = 0.8
"""A photo keeps the boxes that score at least this share of its best one."""
_SURELY_CLEAN = 0.9


def has_teacher(cfg: CfgNode) -> bool:
    """Tell whether a filled-in config has photos labelled by the model itself or by another."""
    keys = cfg.MODEL.TEACHER
    return bool(keys.WEIGHTS) or (keys.START < 1 and not cfg.MODEL.ORDINAL_HEAD.WHOLE_PHOTO)


def untaught_photos(cfg: CfgNode) -> list[Sample]:
    """Return the training photos that are dirty in an unknown place, and some unlabelled ones."""
    names = cfg.DATASETS.TRAIN
    samples = [sample for name in names for sample in catalog_split(name).samples]
    unlabelled = unlabelled_photos(names)
    order = np.random.default_rng(cfg.SEED).permutation(len(unlabelled))
    taken = sorted(order[: round(cfg.MODEL.TEACHER.UNLABELLED * len(samples))])
    if len(taken) < len(unlabelled):
        logger.info(
            "Using %d of the %d unlabelled photos; MODEL.TEACHER.UNLABELLED raises that.",
            *(len(taken), len(unlabelled)),
        )
    unboxed = [sample for sample in samples if not sample.boxed and not sample.regions]
    return unboxed + [unlabelled[row] for row in taken]


def teach(predictor: Predictor, samples: Sequence[Sample], keep: float) -> Labels:
    """Return a model's labels for photos that have no boxes.

    Args:
        keep: the share of the dirty photos, those with the best boxes, that get them.
    """
    shares = comm.all_gather(list(predict_share(predictor, samples)))
    photos = dict(sorted(pair for share in shares for pair in share))
    labels: Labels = {}
    dirty = []
    for row, photo in photos.items():
        sample = samples[row]
        if photo.overall is None:
            logger.warning("%s is left out: %s.", sample.path, photo.error)
            continue
        own = labels[str(sample.path)] = {"width": photo.width, "height": photo.height}
        if sample.level == UNGRADED:
            own |= {"level_probs": photo.overall.probs, "views": 1}
            own |= {"boxed": photo.overall.probs[CLEAN] >= _SURELY_CLEAN}
        is_dirty = sample.level > CLEAN or photo.overall.level
        if is_dirty and photo.detections and not predictor.card.whole_photo:
            dirty.append((photo.detections[0].score, row))
    for _, row in sorted(dirty, reverse=True)[: round(keep * len(dirty))]:
        boxes = _boxes(photos[row], samples[row].level, predictor.card.classes)
        labels[str(samples[row].path)] |= {"annotations": boxes, "boxed": True}
    return labels


def _boxes(photo: PhotoPrediction, level: int, classes: list[str]) -> list[dict[str, Any]]:
    """Return the confident boxes with soft grades. None is worse than its photo's true level."""
    assert photo.overall is not None
    boxes: list[dict[str, Any]] = []
    for found in photo.detections:
        if found.score < _NEAR_BEST * photo.detections[0].score:
            break
        if any(_overlap(found.bbox, box["bbox"]) > 0.5 for box in boxes):
            continue  # the same dirt, as another class or in part
        probs = np.array(found.grade_probs or np.zeros(len(photo.overall.probs) - 1))
        if level > CLEAN:
            worse = slice(level - 1 if boxes else 0, None)  # the best box takes the photo's grade
            moved, probs[worse] = probs[worse].sum(), 0
            probs[level - 1] = moved
        boxes.append(
            {
                "bbox": list(found.bbox),
                "bbox_mode": int(BoxMode.XYWH_ABS),
                "category_id": classes.index(found.class_name),
                "grade": int(probs.argmax()) if probs.any() else UNGRADED,
                "grade_probs": probs.tolist(),
                "taught": True,
            }
            | ({"segmentation": found.segmentation} if found.segmentation else {})
        )
    return boxes


def _overlap(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the share of the smaller of two boxes that lies in the other."""
    starts, sides = np.array([first, second]).reshape(2, 2, 2).transpose(1, 0, 2)
    shared = ((starts + sides).min(0) - starts.max(0)).clip(0).prod()
    return float(shared / max(sides.prod(1).min(), 1e-9))


class Labelling(HookBase):
    """Before step `start`, has a model label `samples`, and trains on them too.

    The labels are stored in the checkpoints, so that a run resumes exactly.
    """

    def __init__(
        self, start: int, samples: list[Sample], keep: float, predictor: Callable[[], Predictor]
    ) -> None:
        self._start, self._samples, self._keep, self._predictor = start, samples, keep, predictor
        self._labels: Labels | None = None

    def before_train(self) -> None:
        if self._labels is not None:
            self._apply(self._labels, self.trainer.start_iter)

    def before_step(self) -> None:
        if self._labels is None and self.trainer.iter >= self._start:
            logger.info("Labelling %d photos that have no boxes.", len(self._samples))
            self._labels = teach(self._predictor(), self._samples, self._keep)
            boxed = sum("annotations" in own for own in self._labels.values())
            logger.info("%d of them now have the model's own boxes.", boxed)
            self._apply(self._labels, self.trainer.iter)

    def _apply(self, labels: Labels, step: int) -> None:
        loader = self.trainer.data_loader
        unseen = labels.keys() - {record["file_name"] for record in loader.dicts}
        new = [as_record(x) for x in self._samples if str(x.path) in unseen]
        labels = deepcopy(labels)  # a checkpoint holds plain values only
        loader.dicts = [x | labels.get(x["file_name"], {}) for x in (*loader.dicts, *new)]
        for box in (box for record in loader.dicts for box in record["annotations"]):
            box["bbox_mode"] = BoxMode(box["bbox_mode"])
        if not self.trainer.checkpointer.card.grades_photos:
            loader.dicts = [record for record in loader.dicts if record.get("boxed", True)]
        loader.start_iter = step
        self.trainer._trainer.restart_loader()

    def state_dict(self) -> dict[str, Any]:
        return {} if self._labels is None else {"labels": self._labels}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._labels = state_dict["labels"]
