"""How training uses a dataset's model-labelled photos, beside those that a person graded."""

from typing import Any

from detectron2.config import CfgNode

from ..datasets.leaks import shared_vehicles
from ..datasets.model_labels import ModelLabels, Probs
from ..structures.annotations import Sample
from ..structures.errors import OrdinalRCNNError, first_few
from ..structures.grades import CLEAN
from ..structures.photos import PhotoError, photo_size
from .dataset_dicts import as_record, catalog_split, model_labels_of

_WORTH = 100
"""Together they are drawn as often as this many graded photos, so more grades outweigh them."""
_VIEWS = 2
_MIN_CLEAN_PROBABILITY = 0.9
"""A photo that is this surely clean is background everywhere."""


def used_model_labels(cfg: CfgNode) -> list[ModelLabels]:
    """Return the model labels that a config trains on. A student has its teacher's instead."""
    if cfg.MODEL.TEACHER.WEIGHTS or not cfg.MODEL.PHOTO_HEAD.ENABLED:
        return []
    return model_labels_of(cfg.DATASETS.TRAIN)


def model_labelled_samples(cfg: CfgNode) -> list[Sample]:
    """Return the photos of `used_model_labels`."""
    return [sample for labels in used_model_labels(cfg) for sample in labels.samples]


def worth(count: int) -> int:
    """Return how many graded photos some model-labelled ones count as."""
    return min(count, _WORTH)


def model_labelled_dicts(cfg: CfgNode) -> list[dict[str, Any]]:
    """Return their dataset dicts. `frequency` is how often each is drawn, if a graded one has 1."""
    records = [
        as_record(sample) | soft_label(label.probs)
        for labels in used_model_labels(cfg)
        for sample, label in zip(labels.samples, labels.labels, strict=True)
    ]
    views = min(cfg.INPUT.VIEWS, _VIEWS)
    return [x | {"views": views, "frequency": worth(len(records)) / len(records)} for x in records]


def soft_label(probs: Probs) -> dict[str, Any]:
    """Return the fields of a dataset dict that hold a photo's probabilities of the levels."""
    return {"level_probs": probs, "boxed": probs[CLEAN] >= _MIN_CLEAN_PROBABILITY}


def check_model_labels(cfg: CfgNode) -> None:
    """Refuse model labels that know a held-out photo, or whose own photos have changed."""
    held_out = [sample for name in cfg.DATASETS.TEST for sample in catalog_split(name).samples]
    for labels in model_labels_of(cfg.DATASETS.TRAIN):
        known = {*labels.folds, *(sample.path for sample in labels.samples)}
        leaks = [x.file_name for x in held_out if x.path.resolve() in known]
        if leaks := leaks or shared_vehicles(labels.samples, held_out):
            raise OrdinalRCNNError(
                f"{labels.path} rests on what is held out ({first_few(leaks, 3)}), so the scores "
                "would be too good and the verdicts unsafe. Give `label --labels` a dataset with "
                "that `val` split, or delete `model_labelled` from the spec."
            )
        if changed := [x.path for x in labels.samples if not _has_its_size(x)]:
            raise OrdinalRCNNError(
                f"{labels.path} labels photos that are gone or changed: {first_few(changed, 3)}. "
                "Run `label` again."
            )


def _has_its_size(sample: Sample) -> bool:
    try:
        return photo_size(sample.path) == (sample.width, sample.height)
    except PhotoError:
        return False
