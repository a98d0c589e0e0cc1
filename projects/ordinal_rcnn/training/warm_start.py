"""Starting a training from another model's weights."""

import logging
from itertools import product
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN
from detectron2.utils.file_io import PathManager
from torch import Tensor

from ..config import parse_config
from ..structures.card import CARD_KEY, ModelCard
from ..structures.errors import OrdinalRCNNError, first_few
from .checkpoint import card_of, read_checkpoint
from .recipe import inherit_photo_head
from .run_folder import find_moved

logger = logging.getLogger(__name__)

_GRADE_HEADS = ("roi_heads.grade_head.", "photo_head.")


def warm_start(model: GeneralizedRCNN, card: ModelCard, path: str) -> None:
    """Load what fits of a checkpoint, and say what was kept and what is new.

    Layers with a row for each class keep the rows of the classes that both models name. A
    checkpoint with no card, such as Detectron2's COCO models, names no class.
    """
    loader = _QuietCheckpointer(model)
    checkpoint = loader.read(path)
    old = card_of(checkpoint, path) if CARD_KEY in checkpoint else None
    weights, own = checkpoint["model"], model.state_dict()

    for key in list(weights):
        if key.startswith(_GRADE_HEADS) and not (old and _same_grading(old, card)):
            del weights[key]
        elif key in own and (rows := _row_names(key, card, own[key])):
            given = weights.pop(key)
            if old and given.shape[1:] == own[key].shape[1:]:
                weights[key] = _keep_rows(given, _row_names(key, old, given), own[key], rows)

    new = loader.fill(checkpoint)
    if all(f"backbone.{key}" in new for key, _ in model.backbone.named_parameters()):
        raise OrdinalRCNNError(
            f"MODEL.WEIGHTS is {path}, which fits no layer of this backbone. Use the config that "
            "it was trained with."
        )
    layers = sorted({".".join(key.split(".")[:-1][:3]) for key in new})
    logger.info("Warm start from %s: kept %d of %d tensors.", path, len(own) - len(new), len(own))
    logger.info("  New layers: %s.", first_few(layers, 12) or "none")
    if old:
        _log_changes(old, card)


def stored_config(path: str, output_dir: str) -> CfgNode | None:
    """Return the config of the model that a run starts from, if it is one of this project."""
    if not path.endswith(".pth") or "://" in path:
        return None
    checkpoint = read_checkpoint(path := find_moved(path, Path(output_dir)))
    return parse_config(card_of(checkpoint, path).config) if CARD_KEY in checkpoint else None


def keep_heads(cfg: CfgNode) -> None:
    """Give a run that learns nothing the heads of MODEL.WEIGHTS, as others would stay random."""
    if not cfg.SOLVER.BASE_LR and (source := stored_config(cfg.MODEL.WEIGHTS, cfg.OUTPUT_DIR)):
        inherit_photo_head(cfg, source)
        cfg.MODEL.ORDINAL_HEAD.METHOD = source.MODEL.ORDINAL_HEAD.METHOD


def _log_changes(old: ModelCard, new: ModelCard) -> None:
    kept = [name for name in new.classes if name in old.classes]
    for title, names in (
        ("Classes kept", kept),
        ("New classes", [name for name in new.classes if name not in kept]),
        ("Classes left behind", [name for name in old.classes if name not in kept]),
    ):
        logger.info("  %s: %s.", title, first_few(names, 20) or "none")
    if not _same_grading(old, new):
        logger.info(
            "  The grade head is new: it was %s over %s, and is %s over %s.",
            *(old.method, " < ".join(old.grades), new.method, " < ".join(new.grades)),
        )


def _same_grading(old: ModelCard, new: ModelCard) -> bool:
    return (old.grades, old.method) == (new.grades, new.method)


def _row_names(key: str, card: ModelCard, tensor: Tensor) -> list[object]:
    """Name each row of a tensor that has rows for classes; return nothing for any other."""
    layer = key.rpartition(".")[0]
    if layer.endswith("cls_score"):
        grades = [(tuple(card.grades), name) for name in card.grades]
        return [*product(card.classes, grades if card.method == "flat" else [None]), "background"]
    if layer.endswith(("bbox_pred", "mask_head.predictor", "class_embedding")):
        width = 4 if layer.endswith("bbox_pred") else 1
        per_class = len(tensor) == width * len(card.classes)
        class_agnostic = layer.endswith("bbox_pred") and len(tensor) == width
        if per_class and not class_agnostic:
            return list(product(card.classes, range(width)))
    return []


def _keep_rows(given: Tensor, given_rows: list[object], own: Tensor, rows: list[object]) -> Tensor:
    """Return `own`, with the rows of `given` in place of those that have the same names."""
    known = dict(zip(given_rows, given, strict=False))
    return torch.stack([known.get(name, row) for name, row in zip(rows, own.cpu(), strict=True)])


class _QuietCheckpointer(DetectionCheckpointer):
    """Opens Detectron2's own formats, and loads without logging each tensor."""

    def read(self, path: str) -> dict[str, Any]:
        try:
            local = PathManager.get_local_path(path)
        except OSError as error:
            raise OrdinalRCNNError(
                f"Cannot download MODEL.WEIGHTS, {path} ({error}). Fetch it on any machine and "
                "give the file's path instead."
            ) from None
        if local.endswith(".pkl") and Path(local).is_file():
            return self._load_file(local)
        checkpoint = read_checkpoint(local)
        return checkpoint if "model" in checkpoint else {"model": checkpoint}

    def fill(self, checkpoint: dict[str, Any]) -> set[str]:
        """Load the tensors that fit, and return the names of the model's others."""
        return set(self._load_model(checkpoint).missing_keys)
