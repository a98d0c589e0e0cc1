"""`calibrate`: fit a temperature, grade intervals and score thresholds, and store them."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from ..datasets import Dataset, load_dataset, require_photos
from ..datasets.model_labels import ModelLabels
from ..evaluation.calibration import (
    DEFAULT_COVERAGE,
    MIN_CLASS_BOXES,
    CalibrationFit,
    ClassThreshold,
    FitQuality,
    distance_quantiles,
    fit_calibration,
)
from ..evaluation.matching import match
from ..evaluation.pairing import pair_classes
from ..report.metric_text import metric_table
from ..structures.annotations import Split
from ..structures.calibration import DEFAULT_TARGET_RECALL, HeldOutCoverage
from ..structures.card import CARD_KEY
from ..structures.display import Displayable, Table
from ..structures.errors import OrdinalRCNNError, first_few, needs_detectron2
from ..structures.grades import CLEAN
from ..structures.outputs import guard_outputs
from ..structures.storage import PathLike
from ..structures.wording import counted, format_share
from .arguments import Device, local_path
from .load_predictor import load_predictor

logger = logging.getLogger(__name__)

_ENOUGH_PHOTOS, _ENOUGH_DIRTY_PHOTOS = 100, 30
"""With fewer in `val`, cross-validated training photos are added."""


@dataclass(frozen=True)
class CalibrateResult(Displayable):
    """The `fit` that the checkpoint `output` holds, and the photos that could not be read."""

    output: Path
    fit: CalibrationFit
    failed_photos: dict[str, str]

    @property
    def exit_code(self) -> int:
        """1 if some photos could not be read."""
        return 1 if self.failed_photos else 0

    def __str__(self) -> str:
        return "\n\n".join(map(str, self._parts()))

    def _parts(self) -> list[object]:
        parts: list[object] = []
        for quality in self.fit.quality:
            examples = quality.examples
            count = counted(len(examples.gt), examples.name)
            vehicles = counted(len(set(examples.vehicle)), "vehicle")
            parts += [
                f"{count} of {vehicles}: temperature {quality.calibration.temperature:.2f}",
                metric_table("Probabilities", quality.probabilities, ("NLL", "Brier", "ECE")),
            ]
            if quality.calibration.held_out:
                parts.append(_coverage_table(quality, quality.calibration.held_out))
        if self.fit.thresholds and (target := self.fit.calibration.target_recall):
            parts.append(_threshold_table(self.fit.thresholds, target))
        return [*parts, f"Wrote {self.output}"]


def calibrate(
    *,
    weights: PathLike,
    dataset: PathLike,
    split: str,
    output: PathLike,
    coverage: float = DEFAULT_COVERAGE,
    per_grade: bool = False,
    target_recall: float = DEFAULT_TARGET_RECALL,
    device: Device = "auto",
) -> CalibrateResult:
    """Fit a model's probabilities, grade intervals, score thresholds and outlier score.

    A calibrated model is fitted anew from the network's own probabilities. The exit code is 1 if
    a photo could not be read.

    Args:
        weights: A checkpoint (.pth). An export of the result carries the calibration along.
        dataset: A spec file or a built-in name.
        split: A split that the model was not trained on, such as val. Where it is small, or is
            train, the training photos are cross-validated.
        output: The calibrated checkpoint. It may replace `--weights`, or an earlier output of
            this command.
        coverage: How often, at least, an interval holds the true grade. Higher gives wider
            intervals, and more vehicles to review.
        per_grade: Reach the coverage for each true grade, and not only on average.
        target_recall: The share of each class's boxes that its score threshold keeps.
    """
    weights, output = local_path("--weights", weights), local_path("--output", output)
    _check_arguments(weights, output, coverage, target_recall)
    data = load_dataset(dataset)
    labelled = data.split(split)
    require_photos(labelled)
    train, val = (labelled, None) if split == "train" else (_training_split(data), labelled)
    result = calibrate_checkpoint(
        weights,
        train,
        val,
        model_labels=data.model_labels if train else None,
        output=output,
        coverage=coverage,
        per_grade=per_grade,
        target_recall=target_recall,
        device=device,
    )
    for warning in result.fit.warnings:
        logger.warning("warning: %s", warning)
    return result


def calibrate_checkpoint(
    weights: Path,
    train: Split | None,
    val: Split | None,
    *,
    model_labels: ModelLabels | None = None,
    output: Path | None = None,
    coverage: float = DEFAULT_COVERAGE,
    per_grade: bool = False,
    target_recall: float = DEFAULT_TARGET_RECALL,
    device: str = "auto",
) -> CalibrateResult:
    """Calibrate a checkpoint, by default in place. Few labels only widen the intervals.

    Args:
        train: the photos that the model was trained on, if they are at hand.
        val: photos of other vehicles. One of the two splits must be given.
        model_labels: those that it was trained on too. Nothing is calibrated on their labels.
    """
    with needs_detectron2("`calibrate`"):
        from ..config import parse_config
        from ..training.backbone_features import fit_outlier_model
        from ..training.checkpoint import read_checkpoint, write_checkpoint
        from ..training.cross_validation import out_of_fold_distances, out_of_fold_levels
        from ..training.feature_cache import existing_cache
        from ..training.torch_backend import TorchBackend

    predictor = load_predictor(weights, device=device)
    card = predictor.card = predictor.card.model_copy(update={"calibration": None})
    labelled = val or (train and replace(train, samples=(), unreadable=()))
    assert labelled is not None
    class_ids = pair_classes(labelled, predictor.header(labelled.root))
    backend, trained_on = predictor.backend, train.samples if train else ()
    assert isinstance(backend, TorchBackend)
    seen = list(trained_on)
    if model_labels:
        seen += [sample for sample in model_labels.samples if sample.path.is_file()]
        if val and (leaks := [sample.file_name for sample in model_labels.fitted_on(val.samples)]):
            raise OrdinalRCNNError(
                f"{model_labels.path} was fitted on {first_few(leaks, 3)} of {val.name}, so the "
                "model has learnt those grades. Give `--split train`, which is cross-validated."
            )
    # A checkpoint from before the end of its training has no outlier model.
    if card.familiar is None and seen:
        card.familiar = fit_outlier_model(backend, seen)

    with existing_cache(backend.model, parse_config(card.config), exact=True):
        predictions = predictor.predict_split(labelled)
    matches = match(labelled, predictions)
    levels, out_of_fold = matches.levels.gt[matches.levels.paired], None
    if len(levels) < _ENOUGH_PHOTOS or (levels > CLEAN).sum() < _ENOUGH_DIRTY_PHOTOS:
        out_of_fold = out_of_fold_levels(backend, trained_on, model_labels)
    model_names = {class_ids.get(name): name for name in card.classes}
    fit = fit_calibration(
        matches,
        [model_names.get(class_id) for class_id in range(len(labelled.classes))],
        coverage=coverage,
        target_recall=target_recall,
        per_grade=per_grade,
        decoder=card.decoder,
        use_boxes=labelled.has_boxes or card.whole_photo,
        out_of_fold=out_of_fold,
        whole_photo=card.whole_photo,
        model_labelled=model_labels is not None,
    )
    distances = [photo.features[-1] for photo in predictions.images if photo.features]
    if card.familiar and seen and len(distances) < _ENOUGH_PHOTOS:
        distances += out_of_fold_distances(backend, card.familiar, seen)
    fit.calibration.distances = distance_quantiles(distances)
    if not fit.calibration.distances:
        fit.warnings.append(
            f"{weights} will not know unfamiliar photos. That takes a dataset whose `train` split "
            "holds its training photos, and photos of several vehicles."
        )
    card.calibration = fit.calibration
    checkpoint, output = read_checkpoint(weights), output or weights
    if output.resolve() != weights.resolve():  # a copy needs no optimizer or other training state
        checkpoint = {"model": checkpoint["model"]}
    write_checkpoint(output, checkpoint | {CARD_KEY: card.model_dump_json()})
    return CalibrateResult(output, fit, matches.levels.failed_photos)


def _check_arguments(weights: Path, output: Path, coverage: float, target_recall: float) -> None:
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
    if output.suffix.lower() != ".pth":
        raise OrdinalRCNNError(
            f"--output is {output}. Give the name of a checkpoint, such as calibrated.pth."
        )
    if output.resolve() != weights.resolve():  # the model may replace itself: its weights are kept
        guard_outputs(output)


def _training_split(data: Dataset) -> Split | None:
    """Return the training photos that are on this machine."""
    if "train" not in data.split_names:
        return None
    if not all(source.annotations.exists() for source in data.sources.get("train", ())):
        return None
    train = data.split("train")
    return replace(train, samples=tuple(x for x in train.samples if x.path.is_file()))


def _coverage_table(quality: FitQuality, held_out: HeldOutCoverage) -> Table:
    examples = quality.examples
    shares = [format_share(x, 1) for x in (held_out.coverage, *held_out.coverage_by_grade)]
    rows: list[list[object]] = [
        ["count", held_out.count, *held_out.count_by_grade, ""],
        ["on held-out vehicles", *shares, f"{held_out.mean_width:.2f}"],
    ]
    title = f"Coverage (target {format_share(quality.calibration.coverage, 1)})"
    return Table([title, "all", *examples.grade_names, "grades in an interval"], rows)


def _threshold_table(thresholds: list[ClassThreshold], target_recall: float) -> Table:
    rows = []
    for row in thresholds:
        if row.recall is not None:
            note = "the most that the model finds" if row.recall < target_recall - 1e-9 else ""
        elif row.boxes < MIN_CLASS_BOXES:
            note = f"needs {MIN_CLASS_BOXES} boxes"
        else:
            note = "the model finds none"
        threshold = "-" if row.threshold is None else f"{row.threshold:.3f}"
        shares = format_share(row.recall, 1), format_share(row.precision, 1)
        rows.append([row.name, row.boxes, threshold, *shares, note])
    title = f"Class (target recall {format_share(target_recall, 1)})"
    header = [title, "boxes", "threshold", "recall", "precision"]
    if any(row[-1] for row in rows):
        return Table([*header, "note"], rows)
    return Table(header, [row[:-1] for row in rows])
