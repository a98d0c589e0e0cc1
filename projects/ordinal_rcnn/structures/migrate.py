"""Turns what an earlier release stored into today's form, as it is loaded.

No other module knows of earlier formats, and only today's is written. Each function takes a
file's contents as plain dictionaries.
The service's tables are migrated by Alembic, from `fleet/service/migrations`.
"""

import copy
import logging
from typing import Any

import yaml

from .errors import OrdinalRCNNError

logger = logging.getLogger(__name__)

FORMAT_VERSION = 3
"""Of model cards and predictions files."""

REMOVED_KEYS: dict[str, tuple[object, str]] = {
    "MODEL.ORDINAL_HEAD.BALANCE": (0.0, "DATALOADER.REPEAT_THRESHOLD oversamples rare grades"),
    "MODEL.ORDINAL_HEAD.DETACH": (False, "the grade loss always trains the backbone"),
    "MODEL.ORDINAL_HEAD.USE_BOX_SIZE": (True, "the grade head always gets the box's size"),
    "MODEL.ORDINAL_HEAD.SORD.DISTANCE": ("absolute", "SORD.GRADE_VALUES spaces the grades"),
    "MODEL.ORDINAL_HEAD.SORD.SHARPNESS": (1.0, "scaling SORD.GRADE_VALUES has the same effect"),
    "MODEL.ORDINAL_HEAD.ORD2SEQ.MASK_ALPHA": (0.3, "the factor is always 0.3"),
    "MODEL.PHOTO_HEAD.LOSS_WEIGHT": (1.0, "the weight is always 1"),
    "MODEL.ROI_MASK_HEAD.FROM_LABELS": (False, "`MODEL.MASK_ON None` follows the labels"),
    "MODEL.RPN.ANCHORS_PER_BOX": (9, "each box gets 9 anchors"),
    "MODEL.SUBJECT.ZOOMS": (2, "each outlined photo gives 2 close-ups and 2 montages"),
    "MODEL.TEACHER.START": (1.0, "`ordinal-rcnn distill` learns from unlabelled photos"),
}
"""The default that each removed config key had, and what takes its place."""

REMOVED_RECIPES = {
    "ordinal_rcnn_R18_cpu_v1": "Use ordinal_rcnn_R18_cpu, with `MODEL.ROI_HEADS.JITTERED_BOXES 2 "
    "MODEL.ROI_BOX_HEAD.IOU_TARGETS True INPUT.LIGHT_JITTER 0.25` for the same training.",
}

# Formats 1 and 2 told these cases from the others by their wording alone.
_EMPTY_FOLDER_REASON = "it is an empty folder"
_MISSING_PHOTO_ERRORS = (
    "No such file or directory",
    "its row in the manifest has no file_name",
    "it is in the manifest but not among the predicted photos",
)


def upgrade_card(card: dict[str, Any], source: object) -> dict[str, Any]:
    """Return a model card in today's form."""
    if not _is_old(card, source):
        return card
    if not card.get("config"):  # a model that another program exported; prediction needs none
        return card | {"format_version": FORMAT_VERSION, "config": ""}
    try:
        config = upgrade_config(yaml.safe_load(card["config"]))
        head = config["MODEL"]["ORDINAL_HEAD"]
        if "ungraded_classes" not in card and not head["WHOLE_PHOTO"]:
            # Format 1 lacks this key, but its config counts the graded boxes of each class.
            counts = zip(card["classes"], head["GRADE_COUNTS"], strict=False)
            card = card | {"ungraded_classes": [name for name, row in counts if not any(row)]}
    except (KeyError, TypeError, AttributeError, yaml.YAMLError):
        raise OrdinalRCNNError(f"The model card in {source} is damaged. Copy it again.") from None
    return card | {"format_version": FORMAT_VERSION, "config": yaml.safe_dump(config)}


def upgrade_config(values: dict[str, Any], source: object = None) -> dict[str, Any]:
    """Return a config that a release dumped, as nested dictionaries, in today's form.

    Any other config is returned as it is.

    Args:
        source: the config's file, if it is to train again. A removed key that was not at its
            default is then warned of.
    """
    # Only a full dump has GLOBAL, and only those of earlier releases have ANCHORS_PER_BOX.
    if "GLOBAL" not in values or "ANCHORS_PER_BOX" not in values.get("MODEL", {}).get("RPN", {}):
        return values
    values = copy.deepcopy(values)
    for key, (default, replacement) in REMOVED_KEYS.items():
        *parents, name = key.split(".")
        node = values
        for parent in parents:
            node = node.get(parent, {})
        value = node.pop(name, default)
        if source and value != default:
            logger.warning("%s %s in %s is ignored: %s.", key, value, source, replacement)

    model, sizes = values["MODEL"], values["INPUT"]
    if model["META_ARCHITECTURE"] == "GeneralizedRCNN":
        model["META_ARCHITECTURE"] = "OrdinalRCNN"  # the same network, when it has no extra head
    if model["PROPOSAL_GENERATOR"]["NAME"] == "WholePhotoProposals":
        _propose_whole_photo(model)
    model.setdefault("PHOTO_HEAD", {"ENABLED": 0})
    model.setdefault("SUBJECT", {"ENABLED": 0})

    # Values that had no effect become those that the recipes give, so that a run resumes.
    mask_head = model["ROI_MASK_HEAD"]
    if mask_head["NAME"] == "MaskRCNNConvUpsampleHead":
        mask_head["NAME"] = "OptionalMaskHead"
    if not model["MASK_ON"] and "timm" in model["BACKBONE"]["NAME"]:
        mask_head.update(NUM_CONV=1, CONV_DIM=32, POOLER_RESOLUTION=8, POOLER_SAMPLING_RATIO=1)
    has_own_crops = sizes["WINDOW"]["SIZE"] or sizes.get("VIEWS")
    if has_own_crops and list(sizes["MIN_SIZE_TRAIN"]) == [800]:
        sizes["MIN_SIZE_TRAIN"] = [sizes["MIN_SIZE_TEST"]]
        sizes["MAX_SIZE_TRAIN"] = sizes["MAX_SIZE_TEST"]
    return values


def _propose_whole_photo(model: dict[str, Any]) -> None:
    """Describe the first release's whole-photo model, which ran the ROI heads on one fixed box.

    A stock RPN proposes that box: its one anchor is larger than any photo, and is clipped to it.
    """
    model["PROPOSAL_GENERATOR"]["NAME"] = "RPN"
    model["ANCHOR_GENERATOR"].update(SIZES=[[2**17]], ASPECT_RATIOS=[[1.0]])
    model["RPN"].update(CONV_DIMS=[1], PRE_NMS_TOPK_TEST=1, POST_NMS_TOPK_TEST=1)
    # Loading builds no photo head from -1, and training with this config derives one.
    model.setdefault("PHOTO_HEAD", {"ENABLED": -1})


def upgrade_weights(weights: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """Return a state dict with the layers that today's network has and the stored one lacked.

    The added values leave the model's results as they were.

    Args:
        config: the model's own, after `upgrade_config`.
    """
    weights = dict(weights)
    map_fc = weights.get("roi_heads.grade_head.map_fc.weight")
    if map_fc is not None:  # USE_BOX_SIZE False left this layer out
        weights.setdefault("roi_heads.grade_head.size_fc.weight", map_fc.new_zeros(len(map_fc), 2))

    regressor = "roi_heads.box_predictor.bbox_pred"
    if config["MODEL"]["ORDINAL_HEAD"]["WHOLE_PHOTO"] and f"{regressor}.bias" in weights:
        # See `_propose_whole_photo`. The box was never refined, and its objectness logit was 20.
        zeros = weights[f"{regressor}.bias"].new_zeros
        shapes = {
            "conv": (1, config["MODEL"]["FPN"]["OUT_CHANNELS"], 3, 3),
            "objectness_logits": (1, 1, 1, 1),
            "anchor_deltas": (4, 1, 1, 1),
        }
        layers = {f"proposal_generator.rpn_head.{name}": shape for name, shape in shapes.items()}
        layers[regressor] = weights[f"{regressor}.weight"].shape
        for layer, shape in layers.items():
            weights[f"{layer}.weight"], weights[f"{layer}.bias"] = zeros(shape), zeros(shape[0])
        weights["proposal_generator.rpn_head.objectness_logits.bias"] += 20
    return weights


def upgrade_predictions(predictions: dict[str, Any], source: object) -> dict[str, Any]:
    """Bring the contents of a predictions file to today's form, in place, and return them."""
    if _is_old(predictions, source):
        for skipped in _records(predictions, "passed_over"):
            if skipped.get("reason") == _EMPTY_FOLDER_REASON:
                skipped["code"] = "empty_folder"
        for photo in _records(predictions, "images"):
            photo.update(upgrade_photo(photo))
        predictions["format_version"] = FORMAT_VERSION
    return predictions


def upgrade_photo(photo: dict[str, Any]) -> dict[str, Any]:
    """Return a photo's prediction in today's form. The service stores these with no version."""
    if photo.get("error") in _MISSING_PHOTO_ERRORS:
        return photo | {"error_code": "missing"}
    return photo


def _is_old(stored: dict[str, Any], source: object) -> bool:
    """Tell whether a file is from an earlier release, and refuse one from a later release."""
    version = stored.get("format_version", 1)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise OrdinalRCNNError(
            f"{source} has format_version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade Ordinal R-CNN."
        )
    return isinstance(version, int) and version < FORMAT_VERSION


def _records(stored: dict[str, Any], key: str) -> list[dict[str, Any]]:
    records = stored.get(key)
    return [each for each in records if isinstance(each, dict)] if isinstance(records, list) else []
