"""Knowledge distillation: a trained model teaches another, usually a much smaller one.

The student starts from the teacher's heads, imitates its dense map, and trains on its
pseudo-labels where a photo has no boxes. The losses are `OrdinalRCNN`'s.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import BoxMode
from detectron2.utils import comm

from ..config import parse_config
from ..inference import Predictor
from ..modeling.backbone import as_encoder, encode_image
from ..modeling.crops import StudentCrop
from ..structures.annotations import Sample
from ..structures.errors import OrdinalRCNNError
from ..structures.grades import CLEAN, UNGRADED
from ..structures.photo_prediction import PhotoPrediction
from .checkpoint import load_model, require_scale
from .dataset_dicts import as_record, unlabelled_photos
from .feature_cache import use_cache
from .mapper import OrdinalDatasetMapper
from .model_labelled import soft_label
from .recipe import training_samples
from .subject_fit import MAX_PHOTOS
from .torch_backend import TorchBackend
from .validation import predict_shard

logger = logging.getLogger(__name__)

Record = dict[str, Any]

_MIN_RELATIVE_SCORE = 0.8
"""A box becomes a pseudo-label if it scores at least this share of its photo's best box."""
_MAX_OVERLAP = 0.5
"""A box that overlaps a better one by more is the same dirt, as another class or in part."""


class Teacher:
    """The model in a student's MODEL.TEACHER.WEIGHTS.

    Attributes:
        cfg: the config that it was trained with.
        predictor: gives its results, uncalibrated.
    """

    def __init__(self, student_cfg: CfgNode) -> None:
        path = student_cfg.MODEL.TEACHER.WEIGHTS
        if path.endswith(".onnx"):
            raise OrdinalRCNNError(
                f"{path} hides its features from a student. Give the .pth it was exported from."
            )
        model, card = load_model(path, student_cfg.MODEL.DEVICE)
        require_scale(card, path, student_cfg, "Give one with the teacher's classes and grades.")
        card.calibration = None
        self.model: Any = model
        self.predictor = Predictor(TorchBackend(model, card, path))
        self.cfg = parse_config(card.config)
        self.cfg.DATALOADER = student_cfg.DATALOADER.clone()
        use_cache(model, self.cfg)

    def copy_heads(self, student: GeneralizedRCNN, student_cfg: CfgNode) -> None:
        """Start a student from those parts of the teacher that have the same shapes."""
        own, theirs = student.state_dict(), self.model.state_dict()

        def fits(part: str) -> bool:
            own_shapes, their_shapes = (
                {key: x.shape for key, x in weights.items() if key.startswith(f"{part}.")}
                for weights in (own, theirs)
            )
            return own_shapes == their_shapes

        same_method = student_cfg.MODEL.ORDINAL_HEAD.METHOD == self.cfg.MODEL.ORDINAL_HEAD.METHOD
        same_pyramid = fits("backbone.stages")  # the RPN and the ROI heads read its output
        usable = {
            "backbone.stages": True,
            "proposal_generator": same_pyramid,
            "roi_heads": same_pyramid and same_method,
            "photo_head": same_method,
        }
        parts = [part for part, is_usable in usable.items() if is_usable and fits(part)]
        prefixes = tuple(f"{part}." for part in parts)
        copied = {key: x for key, x in theirs.items() if key.startswith(prefixes)}
        student.load_state_dict(copied, strict=False)
        logger.info("Taken from the teacher: %s.", ", ".join(parts) or "no layer")

    def add_pseudo_labels(self, records: list[Record], student_cfg: CfgNode) -> list[Record]:
        """Return the dataset dicts with pseudo-labels, followed by those of unlabelled photos."""
        samples = _samples_without_boxes(student_cfg)
        logger.info("Labelling %d photos that have no boxes.", len(samples))
        labels = self._pseudo_labels(samples, student_cfg.MODEL.TEACHER.KEEP)
        boxed = sum("annotations" in fields for fields in labels.values())
        logger.info("%d of them have the teacher's boxes.", boxed)

        added = labels.keys() - {record["file_name"] for record in records}
        records = [*records, *(as_record(x) for x in samples if str(x.path) in added)]
        records = [record | labels.get(record["file_name"], {}) for record in records]
        if student_cfg.MODEL.PHOTO_HEAD.ENABLED:
            return records
        return [record for record in records if record.get("boxed", True)]

    def add_outlines(self, samples: Sequence[Sample]) -> list[Sample]:
        """Return photos with the teacher's outline of the vehicle on some that have none."""
        if not self.predictor.card.outlines_subject:
            return list(samples)
        rows = np.random.default_rng(0).permutation(len(samples))[:MAX_PHOTOS]
        bare = [samples[row] for row in rows if not samples[row].subject]
        outlines = {sample.path: photo.outline for sample, photo in self._predict(bare)}
        return [replace(x, subject=x.subject or outlines.get(x.path)) for x in samples]

    def _predict(self, samples: Sequence[Sample]) -> list[tuple[Sample, PhotoPrediction]]:
        """Share the photos among the processes, and give each process all the results."""
        shards = comm.all_gather(list(predict_shard(self.predictor, samples)))
        photos = {row: photo for shard in shards for row, photo in shard}
        return [(sample, photos[row]) for row, sample in enumerate(samples)]

    def _pseudo_labels(self, samples: Sequence[Sample], keep: float) -> dict[str, Record]:
        """Return the fields to set in each photo's dataset dict, by its path.

        Args:
            keep: the share of the dirty photos, those with the best boxes, that get boxes.
        """
        card = self.predictor.card
        labels: dict[str, Record] = {}
        dirty = []
        for sample, photo in self._predict(samples):
            if photo.overall is None:
                logger.warning("%s is left out: %s.", sample.path, photo.error)
                continue
            fields = labels[str(sample.path)] = {"width": photo.width, "height": photo.height}
            if sample.level == UNGRADED:
                # It gets only its first view, which this prediction put in the feature cache.
                fields |= soft_label(photo.overall.probs) | {"views": 1}
            is_dirty = sample.level > CLEAN or bool(photo.overall.level)
            if is_dirty and photo.detections and not card.whole_photo:
                dirty.append((sample, photo))

        dirty.sort(key=lambda pair: pair[1].detections[0].score)
        for sample, photo in dirty[::-1][: round(keep * len(dirty))]:
            boxes = _pseudo_boxes(photo, sample.level, card.classes, len(card.grades))
            labels[str(sample.path)] |= {"annotations": boxes, "boxed": True}
        return labels


def _samples_without_boxes(cfg: CfgNode) -> list[Sample]:
    """Return the training photos whose dirt has no box, and some of the unlabelled photos."""
    samples, unlabelled = training_samples(cfg), unlabelled_photos(cfg.DATASETS.TRAIN)
    order = np.random.default_rng(cfg.SEED).permutation(len(unlabelled))
    taken = sorted(order[: round(cfg.MODEL.TEACHER.UNLABELLED * len(samples))])
    if len(taken) < len(unlabelled):
        logger.info(
            "Using %d of the %d unlabelled photos; MODEL.TEACHER.UNLABELLED raises that.",
            *(len(taken), len(unlabelled)),
        )
    unboxed = [sample for sample in samples if not sample.boxed and not sample.regions]
    return unboxed + [unlabelled[row] for row in taken]


def _pseudo_boxes(
    photo: PhotoPrediction, level: int, classes: list[str], num_grades: int
) -> list[Record]:
    """Return a photo's confident detections as annotations with soft grades.

    If the photo's level is labelled, its best box takes that grade, and no box a higher one.
    """
    boxes: list[Record] = []
    for found in photo.detections:
        if found.score < _MIN_RELATIVE_SCORE * photo.detections[0].score:
            break
        if any(_intersection_over_smaller(found.bbox, x["bbox"]) > _MAX_OVERLAP for x in boxes):
            continue
        probs = np.array(found.grade_probs or np.zeros(num_grades))
        if level > CLEAN:
            first_moved = level - 1 if boxes else 0
            moved = probs[first_moved:].sum()
            probs[first_moved:] = 0
            probs[level - 1] = moved
        box = {
            "bbox": list(found.bbox),
            "bbox_mode": BoxMode.XYWH_ABS,
            "category_id": classes.index(found.class_name),
            "grade": int(probs.argmax()) if probs.any() else UNGRADED,
            "grade_probs": probs.tolist(),
            "pseudo_label": True,
        }
        if found.segmentation:
            box["segmentation"] = found.segmentation
        boxes.append(box)
    return boxes


def _intersection_over_smaller(first: Sequence[float], second: Sequence[float]) -> float:
    boxes = np.array([first, second])
    starts, sides = boxes[:, :2], boxes[:, 2:]
    intersection = ((starts + sides).min(0) - starts.max(0)).clip(0).prod()
    return float(intersection / max(sides.prod(1).min(), 1e-9))


class DistillMapper:
    """The student's mapper, which adds the teacher's maps to each record.

    The teacher sees a photo as in its own training, and so finds its features in the cache. The
    student sees a crop of that.
    """

    def __init__(self, teacher: Teacher, student: GeneralizedRCNN, student_cfg: CfgNode) -> None:
        cfg = teacher.cfg.clone()
        cfg.INPUT.FORMAT, cfg.MODEL.MASK_ON = student_cfg.INPUT.FORMAT, student_cfg.MODEL.MASK_ON
        cfg.MODEL.PHOTO_HEAD.ENABLED = student_cfg.MODEL.PHOTO_HEAD.ENABLED
        self._mapper = OrdinalDatasetMapper(cfg, is_train=True)
        sizes = student_cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MIN_SIZE_TEST
        self._crop = StudentCrop(student_cfg, sizes[0] / sizes[1] if all(sizes) else 1)
        self._teacher, self._dense_features = teacher.model, cfg.MODEL.ROI_HEADS.IN_FEATURES
        self._reverse_channels = student_cfg.INPUT.FORMAT != teacher.cfg.INPUT.FORMAT

        # A random projection to the student's width keeps the distances between the map's cells.
        given = as_encoder(teacher.model.backbone, self._dense_features).dense_channels
        wanted = as_encoder(student.backbone, student.dense_features).dense_channels
        self._projection = None
        if given != wanted:
            generator = torch.Generator().manual_seed(0)
            self._projection = torch.randn(wanted, given, generator=generator) / given**0.5

    @torch.no_grad()
    def __call__(self, record: Record) -> Record:
        record = self._mapper(record)
        image = record["image"].flip(0) if self._reverse_channels else record["image"]
        (dense,) = encode_image(self._teacher, image, self._dense_features).dense
        record, dense = self._crop(record, dense)
        photo_head = getattr(self._teacher, "photo_head", None)
        if photo_head:
            evidence = photo_head(dense)
            record["teacher_evidence"] = evidence.cpu()
        if photo_head and self._teacher.grades_photos and "levels" in record:
            # The label is of the whole photo and the teacher's answer of this crop: average them.
            levels = record["levels"] + photo_head.photo_probs(evidence).cpu()
            record["levels"] = levels / levels.sum(1, keepdim=True)
        dense = dense.cpu()
        if self._projection is not None:
            dense = torch.einsum("dc,chw->dhw", self._projection, dense)
        return record | {"teacher_map": dense}
