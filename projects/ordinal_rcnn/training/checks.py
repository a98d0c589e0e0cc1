"""What is refused or warned of before a training starts."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import (
    BACKBONE_REGISTRY,
    META_ARCH_REGISTRY,
    PROPOSAL_GENERATOR_REGISTRY,
    ROI_HEADS_REGISTRY,
)

from ..config import DERIVED, flatten
from ..datasets import count_table, require_photos
from ..modeling.meta_arch import OrdinalRCNN
from ..modeling.methods import find_method
from ..structures.errors import OrdinalRCNNError, first_few, suggest
from ..structures.grades import DECODERS
from ..structures.photos import read_photo
from ..structures.tables import fold
from .dataset_dicts import catalog_split, unlabelled_photos
from .recipe import box_sizes, preprocessing_of
from .teacher import has_teacher

logger = logging.getLogger(__name__)

_MAX_DECODED_BYTES = 3 * 10**9  # about half a minute
_VANISHING_PIXELS = 4
_VANISHING_SHARE = 0.1


def check_config(cfg: CfgNode) -> None:
    """Refuse values that would fail late, or give a wrong result in silence."""
    find_method(cfg.MODEL.ORDINAL_HEAD.METHOD)
    values = flatten(cfg)
    choices = {
        "MODEL.BACKBONE.NAME": [name for name, _ in BACKBONE_REGISTRY],
        "MODEL.PROPOSAL_GENERATOR.NAME": [name for name, _ in PROPOSAL_GENERATOR_REGISTRY],
        "MODEL.ROI_HEADS.NAME": [name for name, _ in ROI_HEADS_REGISTRY],
        "MODEL.ORDINAL_HEAD.DECODER": list(DECODERS),
        "SOLVER.OPTIMIZER": ["SGD", "ADAMW"],
        "SOLVER.LR_SCHEDULER_NAME": ["WarmupCosineLR", "WarmupMultiStepLR"],
        "INPUT.FORMAT": ["RGB", "BGR"],
        "INPUT.RANDOM_FLIP": ["horizontal", "vertical", "none"],
        "DATALOADER.SAMPLER_TRAIN": ["TrainingSampler"],
    }
    for key, allowed in choices.items():
        if values[key] not in allowed:
            raise OrdinalRCNNError(
                f"{key} is {values[key]!r}. {suggest(str(values[key]), allowed)}"
            )

    model, head, solver = cfg.MODEL, cfg.MODEL.ORDINAL_HEAD, cfg.SOLVER
    rules = {
        "SOLVER.MAX_ITER": (solver.MAX_ITER > 0 or solver.MAX_ITER == -1, "1 or more, or -1"),
        "OUTPUT_DIR": ("://" not in cfg.OUTPUT_DIR, "a folder on this machine"),
        "SOLVER.IMS_PER_BATCH": (solver.IMS_PER_BATCH > 0, "1 or more"),
        "MODEL.ORDINAL_HEAD.NUM_FC": (head.NUM_FC > 0, "1 or more"),
        "INPUT.TILE.OVERLAP": (0 <= cfg.INPUT.TILE.OVERLAP < 1, "at least 0 and under 1"),
        "INPUT.LIGHT_JITTER": (0 <= cfg.INPUT.LIGHT_JITTER < 1, "at least 0 and under 1"),
        "INPUT.VIEWS": (cfg.INPUT.VIEWS >= DERIVED, "0 or more, or -1"),
        "INPUT.MAP_CROP": (0 < cfg.INPUT.MAP_CROP <= 1, "above 0 and at most 1"),
        "MODEL.VIT.DROPOUT": (0 <= model.VIT.DROPOUT < 1, "at least 0 and under 1"),
        "MODEL.PHOTO_HEAD.ENABLED": (model.PHOTO_HEAD.ENABLED in (DERIVED, 0, 1), "0, 1 or -1"),
        "MODEL.SUBJECT.ENABLED": (model.SUBJECT.ENABLED in (DERIVED, 0, 1), "0, 1 or -1"),
        "MODEL.SUBJECT.ZOOMS": (model.SUBJECT.ZOOMS >= 0, "0 or more"),
        "MODEL.PHOTO_HEAD.TOP_SHARE": (
            0 < model.PHOTO_HEAD.TOP_SHARE <= 1,
            "above 0 and at most 1",
        ),
        "MODEL.PHOTO_HEAD.BOX_SHARE": (0 <= model.PHOTO_HEAD.BOX_SHARE <= 1, "0 to 1"),
        "MODEL.TEACHER.START": (0 < model.TEACHER.START <= 1, "above 0 and at most 1"),
        "MODEL.TEACHER.UNLABELLED": (model.TEACHER.UNLABELLED >= 0, "0 or more"),
        "MODEL.TEACHER.KEEP": (0 <= model.TEACHER.KEEP <= 1, "0 to 1"),
        "DATALOADER.FEATURE_CACHE.GB": (cfg.DATALOADER.FEATURE_CACHE.GB >= 0, "0 or more"),
        "TEST.AUG.ENABLED": (not cfg.TEST.AUG.ENABLED, "False: merging its boxes drops the grades"),
        "MODEL.ROI_BOX_HEAD.VOTE_IOU": (
            cfg.MODEL.ROI_BOX_HEAD.VOTE_IOU >= 1 or cfg.MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG,
            "1.0, or turn on CLS_AGNOSTIC_BBOX_REG",
        ),
    }
    for key, (holds, fix) in rules.items():
        if not holds:
            raise OrdinalRCNNError(f"{key} is {values[key]!r}. Make it {fix}.")


def check_fitted_config(cfg: CfgNode) -> None:
    """Refuse a key that would have no effect beside the others, once all are filled in."""
    model, sizes = cfg.MODEL, cfg.INPUT
    vit = model.BACKBONE.NAME == "build_timm_vit_backbone"
    idle = {
        "INPUT.CROP.ENABLED": (
            sizes.CROP.ENABLED and (sizes.WINDOW.SIZE or sizes.VIEWS),
            "INPUT.WINDOW.SIZE, INPUT.TILE.SIZE and INPUT.VIEWS are 0",
        ),
        "MODEL.TEACHER.START": (
            model.TEACHER.START < 1 and model.TEACHER.WEIGHTS,
            "MODEL.TEACHER.WEIGHTS is empty",
        ),
        "MODEL.TEACHER.WEIGHTS": (
            model.TEACHER.WEIGHTS and not sizes.WINDOW.SIZE,
            "the student trains on windows, with INPUT.WINDOW.SIZE",
        ),
        "DATALOADER.NUM_WORKERS": (
            model.TEACHER.WEIGHTS and cfg.DATALOADER.NUM_WORKERS,
            "MODEL.TEACHER.WEIGHTS is empty",
        ),
        "INPUT.WINDOW.SIZE": (sizes.WINDOW.SIZE and sizes.VIEWS, "INPUT.VIEWS is 0"),
        "INPUT.VIEWS": (
            sizes.VIEWS and not (vit and model.BACKBONE.FREEZE_AT),
            "the backbone is a ViT with a frozen part",
        ),
        "INPUT.MAP_CROP": (sizes.MAP_CROP < 1 and not vit, "the backbone is a ViT"),
        "MODEL.VIT.BLOCKS": (model.VIT.BLOCKS and not vit, "the backbone is a ViT"),
        "MODEL.VIT.NECK_DIM": (model.VIT.NECK_DIM and not vit, "the backbone is a ViT"),
        "MODEL.VIT.DROPOUT": (model.VIT.DROPOUT and not model.VIT.NECK_DIM, "there is a neck"),
    }
    values = flatten(cfg)
    for key, (has_no_effect, need) in idle.items():
        if has_no_effect:
            raise OrdinalRCNNError(
                f"{key} is {values[key]!r}, which has no effect unless {need}. Change one of them."
            )
    architecture = META_ARCH_REGISTRY.get(model.META_ARCHITECTURE)
    for head, what in (("PHOTO_HEAD", "the photos' grades"), ("SUBJECT", "the vehicle's outline")):
        if model[head].ENABLED and not issubclass(architecture, OrdinalRCNN):
            raise OrdinalRCNNError(
                f"MODEL.META_ARCHITECTURE is {model.META_ARCHITECTURE}, which cannot learn {what}. "
                f"Derive it from OrdinalRCNN, or set MODEL.{head}.ENABLED 0."
            )


def warn_of_shared_vehicles(cfg: CfgNode) -> None:
    """Warn of vehicles that are both trained and scored on."""

    def vehicles(names: Sequence[str]) -> dict[str, str]:
        found = (sample.vehicle for name in names for sample in catalog_split(name).samples)
        return {fold(vehicle): vehicle for vehicle in found if vehicle}

    trained = vehicles(cfg.DATASETS.TRAIN)
    for name in cfg.DATASETS.TEST:
        if shared := [vehicle for key, vehicle in vehicles([name]).items() if key in trained]:
            logger.warning(
                "%s shares %d vehicles with the training photos (%s), so its scores will be too "
                "good. `ordinal-rcnn dataset split` keeps each vehicle in one split.",
                *(name, len(shared), first_few(shared)),
            )


def warn_of_unused_photos(cfg: CfgNode) -> None:
    """Say which of the dataset's photos this config does not learn from."""
    model, names = cfg.MODEL, cfg.DATASETS.TRAIN
    unboxed = sum(not sample.boxed for name in names for sample in catalog_split(name).samples)
    if unboxed and not model.PHOTO_HEAD.ENABLED and not has_teacher(cfg):
        logger.warning("%d photos lack boxes, and with no photo head they are not used.", unboxed)
    if not has_teacher(cfg) and (count := len(unlabelled_photos(names))):
        logger.warning(
            "The %d unlabelled photos are not used. That needs MODEL.TEACHER.START below 1, and "
            "some photos with boxes.",
            count,
        )


def check_data(names: list[str]) -> None:
    """Refuse missing or broken photos and wrong sizes, and show what each dataset holds."""
    splits = [catalog_split(name) for name in dict.fromkeys(names)]
    for split in splits:
        require_photos(split)
    paths = [sample.path for split in splits for sample in split.samples]
    if sum(path.stat().st_size for path in paths) <= _MAX_DECODED_BYTES:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(lambda path: read_photo(path, lambda *_: (8, 8)), paths))
    else:
        logger.info("Only the photos' headers were checked; `dataset check` decodes them all.")
    for split in splits:
        logger.info("%s\n", count_table(split))


def warn_of_vanishing_boxes(cfg: CfgNode) -> None:
    """Warn if resizing leaves many training boxes too small to find."""
    samples = [sample for name in cfg.DATASETS.TRAIN for sample in catalog_split(name).samples]
    sizes = box_sizes(samples, preprocessing_of(cfg))
    share = np.mean(sizes < _VANISHING_PIXELS) if sizes.size else 0
    if share > _VANISHING_SHARE:
        logger.warning(
            "At an input size of %d px, %.0f%% of the boxes shrink to under %d px and will hardly "
            "be found. Raise INPUT.MIN_SIZE_TEST, or tile the photos with `INPUT.TILE.SIZE 512`.",
            *(cfg.INPUT.MIN_SIZE_TEST, 100 * share, _VANISHING_PIXELS),
        )
