"""Chooses a shipped recipe for a dataset, where the user names no config."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from detectron2.config import CfgNode

from ..config import load_config, shipped_configs
from ..structures.annotations import Sample
from ..structures.card import Preprocessing
from ..structures.storage import PathLike
from .recipe import DENSE_SIZE_RANGE, box_sizes, training_samples
from .run_folder import last_checkpoint
from .warm_start import stored_config

DEFAULT_RECIPE = "ordinal_rcnn_vehicles"
TINY_BOX_PIXELS = 4
MAX_TINY_SHARE = 0.1
"""If more of the boxes than this shrink to under `TINY_BOX_PIXELS`, the input is too small."""

_TILED_RECIPE, _TILE_SIZE = "ordinal_rcnn_R18_cpu", 512


class Choice(NamedTuple):
    """A recipe's name, KEY VALUE items to apply to it, and the reason, as part of a sentence."""

    recipe: str
    overrides: list[str]
    reason: str


def choose_recipe(cfg: CfgNode) -> Choice:
    """Choose for a config that is the default recipe with the user's overrides and datasets."""
    if recipe := _recipe_of_weights(cfg):
        return Choice(recipe, [], "which has the backbone of MODEL.WEIGHTS")
    if cfg.INPUT.TILE.SIZE > 0:
        return Choice(_TILED_RECIPE, [], "which is fast enough for tiles")
    samples, largest = training_samples(cfg), DENSE_SIZE_RANGE[1]
    share = tiny_share(samples, Preprocessing(min_size=largest, max_size=2 * largest))
    sides = [min(sample.width, sample.height) for sample in samples]
    is_size_free = cfg.INPUT.MIN_SIZE_TEST < 0 and cfg.INPUT.TILE.SIZE < 0
    if share > MAX_TINY_SHARE and np.median(sides) >= 2 * _TILE_SIZE and is_size_free:
        reason = f"because {share:.0%} of the boxes would vanish unless the photos are tiled"
        return Choice(_TILED_RECIPE, ["INPUT.TILE.SIZE", str(_TILE_SIZE)], reason)
    reason = "because its frozen DINOv2 learns the most from few labels, boxes or not"
    return Choice(DEFAULT_RECIPE, [], reason)


def tiny_share(samples: list[Sample], preprocessing: Preprocessing) -> float:
    """Return the share of the boxes that shrink to under `TINY_BOX_PIXELS`."""
    sizes = box_sizes(samples, preprocessing)
    return float(np.mean(sizes < TINY_BOX_PIXELS)) if sizes.size else 0.0


def inherited_method(cfg: CfgNode, recipe: PathLike, resume: bool) -> list[str]:
    """Return KEY VALUE items for the method of a teacher or of MODEL.WEIGHTS, whose heads then fit.

    A config file of the user's own keeps its method.
    """
    path, folder = cfg.MODEL.TEACHER.WEIGHTS or cfg.MODEL.WEIGHTS, Path(cfg.OUTPUT_DIR)
    if not path or str(recipe) not in shipped_configs():
        return []
    if resume and (last := last_checkpoint(folder)):  # the first weights may be gone by now
        path = str(last)
    source = stored_config(path, cfg.OUTPUT_DIR)
    return ["MODEL.ORDINAL_HEAD.METHOD", source.MODEL.ORDINAL_HEAD.METHOD] if source else []


def _recipe_of_weights(cfg: CfgNode) -> str | None:
    """Return the shipped recipe with the backbone of the model that training starts from."""
    if (source := stored_config(cfg.MODEL.WEIGHTS, cfg.OUTPUT_DIR)) is None:
        return None
    theirs = source.MODEL
    for name in shipped_configs():  # sorted, so the CPU recipe comes before the demo's
        ours = load_config(name).MODEL
        if (ours.BACKBONE.NAME, ours.TIMM.NAME) == (theirs.BACKBONE.NAME, theirs.TIMM.NAME):
            return name
    return None
