"""What is refused or warned of before a training starts."""

import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import (
    BACKBONE_REGISTRY,
    PROPOSAL_GENERATOR_REGISTRY,
    ROI_HEADS_REGISTRY,
)

from ..annotations import count_table, require_photos
from ..config import flatten
from ..core.errors import OrdinalRCNNError, suggest
from ..core.grades import DECODERS
from ..core.photos import read_photo
from ..data.dataset_dicts import catalog_split
from ..data.recipe import box_sizes, preprocessing_of
from ..modeling.methods import find_method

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

    head, solver = cfg.MODEL.ORDINAL_HEAD, cfg.SOLVER
    rules = {
        "SOLVER.MAX_ITER": (solver.MAX_ITER > 0 or solver.MAX_ITER == -1, "1 or more, or -1"),
        "SOLVER.IMS_PER_BATCH": (solver.IMS_PER_BATCH > 0, "1 or more"),
        "MODEL.ORDINAL_HEAD.NUM_FC": (head.NUM_FC > 0, "1 or more"),
        "INPUT.TILE.OVERLAP": (0 <= cfg.INPUT.TILE.OVERLAP < 1, "at least 0 and under 1"),
        "INPUT.LIGHT_JITTER": (0 <= cfg.INPUT.LIGHT_JITTER < 1, "at least 0 and under 1"),
        "TEST.AUG.ENABLED": (not cfg.TEST.AUG.ENABLED, "False: merging its boxes drops the grades"),
        "MODEL.ROI_BOX_HEAD.VOTE_IOU": (
            cfg.MODEL.ROI_BOX_HEAD.VOTE_IOU >= 1 or cfg.MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG,
            "1.0, or turn on CLS_AGNOSTIC_BBOX_REG",
        ),
    }
    for key, (holds, fix) in rules.items():
        if not holds:
            raise OrdinalRCNNError(f"{key} is {values[key]!r}. Make it {fix}.")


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
    share = np.mean(box_sizes(samples, preprocessing_of(cfg)) < _VANISHING_PIXELS)
    if share > _VANISHING_SHARE:
        logger.warning(
            "At an input size of %d px, %.0f%% of the boxes shrink to under %d px and will hardly "
            "be found. Raise INPUT.MIN_SIZE_TEST, or tile the photos with `INPUT.TILE.SIZE 512`.",
            *(cfg.INPUT.MIN_SIZE_TEST, 100 * share, _VANISHING_PIXELS),
        )
