"""`calibrate`: fit a temperature, grade intervals and score thresholds, and store them."""

from ..datasets import Dataset, load_dataset, require_photos
from ..evaluation import calibration_fit as fitting
from ..evaluation.matching import match
from ..evaluation.pairing import pair_classes
from ..inference import Predictor
from ..structures.calibration import OutlierModel, distance_quantiles
from ..structures.errors import OrdinalRCNNError, needs_detectron2
from ..structures.storage import PathLike, as_path
from .models import load_predictor


def calibrate(
    weights: PathLike,
    dataset: PathLike,
    split: str,
    output: PathLike,
    *,
    coverage: float = fitting.DEFAULT_COVERAGE,
    per_grade: bool = False,
    target_recall: float = fitting.DEFAULT_TARGET_RECALL,
    device: str = "auto",
) -> fitting.Calibrated:
    """Write a checkpoint again with a calibration. docs/calibration.md describes the options."""
    weights, output = as_path(weights), as_path(output)
    if not 0 < coverage < 1:
        raise OrdinalRCNNError(
            f"--coverage is {coverage:g}. Give a share between 0 and 1, such as 0.9."
        )
    if not 0 < target_recall <= 1:
        raise OrdinalRCNNError(
            f"--target-recall is {target_recall:g}. Give a share above 0 and up to 1."
        )
    if weights.suffix.lower() == ".onnx":
        raise OrdinalRCNNError(
            f"{weights} is an exported model. Calibrate its checkpoint (.pth), then run "
            "`ordinal-rcnn export` again: the calibration travels with it."
        )
    if output.is_dir() or output.suffix.lower() != ".pth":
        raise OrdinalRCNNError(
            f"--output is {output}. Give the name of a checkpoint, such as calibrated.pth."
        )
    data = load_dataset(dataset)
    truth = data.split(split)
    require_photos(truth)
    with needs_detectron2("`calibrate`"):
        from ..training.checkpoint import card_of, read_checkpoint, replace_card

    # The one input that may be replaced is the model itself, whose weights are kept.
    if output.exists() and output.resolve() != weights.resolve():
        try:
            replaceable = card_of(read_checkpoint(output), output).calibration is not None
        except OrdinalRCNNError:
            replaceable = False
        if not replaceable:
            raise OrdinalRCNNError(
                f"{output} exists, is not a calibrated model, and would be lost. Change --output."
            )

    predictor = load_predictor(weights, device=device)
    replaced = predictor.card.calibration is not None
    card = predictor.card = predictor.card.model_copy(update={"calibration": None})
    class_ids = pair_classes(truth, predictor.header(truth.root))
    if card.familiar is None and split != "train":
        card.familiar = _familiar(predictor, data)
    predictions = predictor.predict_split(truth)
    own_names = {class_ids.get(name): name for name in card.classes}
    result = fitting.calibrate(
        match(truth, predictions),
        [own_names.get(index) for index in range(len(truth.classes))],
        coverage=coverage,
        target_recall=target_recall,
        per_grade=per_grade,
        decoder=card.decoder,
        boxes=truth.has_boxes or card.whole_photo,
    )
    if card.familiar:
        seen = (photo.features for photo in predictions.images if photo.features)
        result.calibration.distances = distance_quantiles(seen)
    else:
        result.warnings.append(
            f"{weights} does not describe its training photos, so it will give no `unfamiliar`. "
            "Calibrate it with a dataset whose `train` split holds them."
        )
    replace_card(weights, output, card.model_copy(update={"calibration": result.calibration}))
    if replaced:
        result.warnings.append(f"{weights} was calibrated already. The new fit replaces that one.")
    if split == "train":
        result.warnings.append(
            "A model is too sure of the photos that it was trained on, so these intervals will be "
            "too narrow on new ones. Calibrate on another split."
        )
    return result


def _familiar(predictor: Predictor, data: Dataset) -> OutlierModel | None:
    """Describe the training photos for a model that was saved before the end of its training."""
    from ..config import parse_config
    from ..modeling.tap import can_tap
    from ..training.backbone_maps import BackboneMaps, fit_familiar
    from ..training.feature_cache import drop_cache, use_cache

    model, cfg = predictor.backend.model, parse_config(predictor.card.config)  # type: ignore[attr-defined]
    here = all(source.annotations.exists() for source in data.sources.get("train", ()))
    if not (can_tap(model) and "train" in data.split_names and here):
        return None
    if not (samples := [one for one in data.split("train").samples if one.path.is_file()]):
        return None
    if as_path(cfg.DATALOADER.FEATURE_CACHE.DIR).expanduser().is_dir():
        use_cache(model, cfg)
    familiar = fit_familiar(BackboneMaps(cfg, model), samples)
    drop_cache(model)
    return familiar
