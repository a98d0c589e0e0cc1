"""What is refused or warned of before a training starts."""

import logging
from concurrent.futures import ThreadPoolExecutor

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
from ..datasets.leaks import shared_vehicles
from ..modeling.methods import find_method
from ..structures.errors import OrdinalRCNNError, first_few, suggest
from ..structures.grades import DECODERS
from ..structures.photos import read_photo
from .dataset_dicts import catalog_split, unlabelled_photos
from .model_labelled import model_labelled_samples
from .recipe import preprocessing_of, training_samples
from .recipe_choice import MAX_TINY_SHARE, TINY_BOX_PIXELS, tiny_share

logger = logging.getLogger(__name__)

_MAX_DECODED_BYTES = 3 * 10**9  # about half a minute


def check_config(cfg: CfgNode) -> None:
    """Refuse values that would fail late, or give a wrong result in silence."""
    find_method(cfg.MODEL.ORDINAL_HEAD.METHOD)
    values = flatten(cfg)
    choices = {
        "MODEL.META_ARCHITECTURE": [name for name, _ in META_ARCH_REGISTRY],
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

    model, sizes, solver = cfg.MODEL, cfg.INPUT, cfg.SOLVER
    photo_head, box_head, overlap = model.PHOTO_HEAD, model.ROI_BOX_HEAD, sizes.TILE.OVERLAP
    rules = {
        "OUTPUT_DIR": ("://" not in cfg.OUTPUT_DIR, "a folder on this machine"),
        "SOLVER.MAX_ITER": (solver.MAX_ITER > 0 or solver.MAX_ITER == DERIVED, "1 or more, or -1"),
        "SOLVER.IMS_PER_BATCH": (solver.IMS_PER_BATCH > 0, "1 or more"),
        "INPUT.TILE.OVERLAP": (0 <= overlap < 1 or overlap == DERIVED, "at least 0 and under 1"),
        "INPUT.LIGHT_JITTER": (0 <= sizes.LIGHT_JITTER < 1, "at least 0 and under 1"),
        "INPUT.VIEWS": (sizes.VIEWS >= DERIVED, "0 or more, or -1"),
        "INPUT.VIEW_KINDS": (
            sizes.VIEW_KINDS and all(x in ("crop", "cast", "far") for x in sizes.VIEW_KINDS),
            "a list of some of crop, cast and far",
        ),
        "INPUT.MAP_CROP": (0 < sizes.MAP_CROP <= 1, "above 0 and at most 1"),
        # Over None, YACS accepts any type, so that the word `false` would turn the masks on.
        "MODEL.MASK_ON": (model.MASK_ON in (True, False, None), "True, False or None"),
        "MODEL.ORDINAL_HEAD.NUM_FC": (model.ORDINAL_HEAD.NUM_FC > 0, "1 or more"),
        "MODEL.VIT.DROPOUT": (0 <= model.VIT.DROPOUT < 1, "at least 0 and under 1"),
        "MODEL.SUBJECT.ENABLED": (model.SUBJECT.ENABLED in (0, 1, DERIVED), "0, 1 or -1"),
        "MODEL.PHOTO_HEAD.ENABLED": (photo_head.ENABLED in (0, 1, DERIVED), "0, 1 or -1"),
        "MODEL.PHOTO_HEAD.TOP_SHARE": (0 < photo_head.TOP_SHARE <= 1, "above 0 and at most 1"),
        "MODEL.PHOTO_HEAD.BOX_SHARE": (0 <= photo_head.BOX_SHARE <= 1, "0 to 1"),
        "MODEL.TEACHER.UNLABELLED": (model.TEACHER.UNLABELLED >= 0, "0 or more"),
        "MODEL.TEACHER.KEEP": (0 <= model.TEACHER.KEEP <= 1, "0 to 1"),
        "MODEL.ROI_BOX_HEAD.VOTE_IOU": (
            box_head.VOTE_IOU >= 1 or box_head.CLS_AGNOSTIC_BBOX_REG,
            "1.0, or turn on CLS_AGNOSTIC_BBOX_REG",
        ),
        "DATALOADER.FEATURE_CACHE.GB": (cfg.DATALOADER.FEATURE_CACHE.GB >= 0, "0 or more"),
        "TEST.AUG.ENABLED": (not cfg.TEST.AUG.ENABLED, "False: merging its boxes drops the grades"),
    }
    for key, (holds, fix) in rules.items():
        if not holds:
            raise OrdinalRCNNError(f"{key} is {values[key]!r}. Make it {fix}.")


def check_fitted_config(cfg: CfgNode) -> None:
    """Refuse a key that would have no effect beside the others, once all are filled in."""
    model, sizes = cfg.MODEL, cfg.INPUT
    is_vit = model.BACKBONE.NAME == "build_timm_vit_backbone"
    # For each key: whether its requirement is met, and that requirement.
    requirements = {
        "INPUT.CROP.ENABLED": (
            not sizes.WINDOW.SIZE and not sizes.VIEWS,
            "INPUT.WINDOW.SIZE and INPUT.VIEWS are 0",
        ),
        "MODEL.TEACHER.WEIGHTS": (sizes.WINDOW.SIZE, "the student has an INPUT.WINDOW.SIZE"),
        "DATALOADER.NUM_WORKERS": (not model.TEACHER.WEIGHTS, "MODEL.TEACHER.WEIGHTS is empty"),
        "INPUT.WINDOW.SIZE": (not sizes.VIEWS, "INPUT.VIEWS is 0"),
        "INPUT.VIEWS": (
            is_vit and model.BACKBONE.FREEZE_AT,
            "the backbone is a ViT with a frozen part",
        ),
        "INPUT.MAP_CROP": (is_vit or sizes.MAP_CROP == 1, "the backbone is a ViT"),
        "MODEL.VIT.BLOCKS": (is_vit, "the backbone is a ViT"),
        "MODEL.VIT.NECK_DIM": (is_vit, "the backbone is a ViT"),
        "MODEL.VIT.DROPOUT": (model.VIT.NECK_DIM, "there is a neck"),
    }
    values = flatten(cfg)
    for key, (is_met, requirement) in requirements.items():
        if values[key] and not is_met:
            raise OrdinalRCNNError(
                f"{key} is {values[key]!r}, which has no effect unless {requirement}. Change one "
                "of them."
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


def warn_about_data(cfg: CfgNode) -> None:
    """Warn of vehicles in two splits, of photos that go unused, and of boxes that are too small."""
    samples = training_samples(cfg)
    for name in cfg.DATASETS.TEST:
        if shared := shared_vehicles(samples, catalog_split(name).samples):
            logger.warning(
                "%s shares %d vehicles with the training photos (%s), so its scores will be too "
                "good. `ordinal-rcnn dataset split` keeps each vehicle in one split.",
                name,
                len(shared),
                first_few(shared),
            )

    if not cfg.MODEL.TEACHER.WEIGHTS:
        unboxed = sum(not sample.boxed for sample in samples)
        if unboxed and not cfg.MODEL.PHOTO_HEAD.ENABLED:
            logger.warning("%d photos lack boxes, and with no photo head are not used.", unboxed)
        if used := {sample.path for sample in model_labelled_samples(cfg)}:
            logger.info("%d more photos are model-labelled, and only train.", len(used))
        unlabelled = unlabelled_photos(cfg.DATASETS.TRAIN)
        if count := sum(sample.path.resolve() not in used for sample in unlabelled):
            logger.warning("The %d unlabelled photos are not used, except by `distill`.", count)

    share = tiny_share(samples, preprocessing_of(cfg))
    if share > MAX_TINY_SHARE:
        logger.warning(
            "At an input size of %d px, %.0f%% of the boxes shrink to under %d px and will hardly "
            "be found. Raise INPUT.MIN_SIZE_TEST, or tile the photos with `INPUT.TILE.SIZE 512`.",
            cfg.INPUT.MIN_SIZE_TEST,
            100 * share,
            TINY_BOX_PIXELS,
        )
