"""`evaluate` from end to end: read the inputs, compute every figure, and write both files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..datasets import Dataset, load_dataset
from ..evaluation import model_checks
from ..evaluation.analysis import analyse
from ..evaluation.bootstrap import RESAMPLES, Bootstrap
from ..evaluation.coco_results import read_coco_results
from ..evaluation.matching import Matches, match
from ..evaluation.pairing import pair_classes
from ..inference import Predictor
from ..report.crops import CROP_MODES, Pictures
from ..report.redaction import classes_to_redact
from ..report.sentences import summarise
from ..structures.errors import OrdinalRCNNError, suggest
from ..structures.predictions import Predictions
from ..structures.records import Split
from ..structures.run_folder import FILE_NAME, FILE_SIGNATURE
from ..structures.storage import (
    PathLike,
    as_path,
    guard_output,
    locked,
    read_json,
    sha256,
    write_json,
)
from ..structures.wording import format_share
from .models import load_predictor

_SIGNATURES = {
    "scores.json": '"gAP50": ',
    "report.html": "<title>Evaluation on ",
    FILE_NAME: FILE_SIGNATURE,
}
_FEW_VEHICLES = 20

Source = Predictions | PathLike | Sequence[PathLike]


@dataclass(frozen=True)
class Evaluation:
    """The contents of scores.json, and the `files` that were written."""

    scores: dict[str, Any]
    files: list[Path]


def evaluate(
    dataset: PathLike | Dataset,
    split: str,
    predictions: Source | None = None,
    *,
    output: PathLike | None = None,
    against: Source | None = None,
    images: PathLike | None = None,
    coco_labels: PathLike | None = None,
    score_threshold: float | None = None,
    grade_tolerance: float | None = None,
    resamples: int = RESAMPLES,
    crops: str = "plain",
    predictor: Predictor | None = None,
    robustness_photos: int = model_checks.ROBUSTNESS_PHOTOS,
    weights: PathLike | None = None,
    device: str = "auto",
    redact: Sequence[str] | None = None,
) -> Evaluation:
    """Score predictions, and write scores.json and the report if `output` is given.

    The options are the command's flags, which docs/evaluation.md describes. A loaded `predictor`
    may take the place of `weights`.
    """
    if not (predictions or weights or predictor):
        raise OrdinalRCNNError("There is nothing to score. Give --predictions, --weights or both.")
    if crops not in CROP_MODES:
        raise OrdinalRCNNError(f"There is no crop mode {crops!r}. {suggest(crops, CROP_MODES)}")
    if robustness_photos < 0:
        raise OrdinalRCNNError(f"--robustness-photos is {robustness_photos}. Give 0 or more.")
    if images is not None and not as_path(images).is_dir():
        raise OrdinalRCNNError(f"--images {images} is not a folder. Give the photos' folder.")
    dataset = load_dataset(dataset)
    truth = dataset.split(split)
    if not truth.samples:
        raise OrdinalRCNNError(" ".join([f"{truth.name} has no photos to score.", *truth.notes]))
    bootstrap = Bootstrap(truth, resamples)
    names = list(_SIGNATURES)[: 2 if predictions else 3]
    files = [] if output is None else [as_path(output) / name for name in names]
    inputs = [*_paths(predictions), *_paths(against), coco_labels, dataset.path]
    for file in files:
        guard_output(file, signature=_SIGNATURES[file.name], inputs=inputs)

    warnings: list[str] = []
    theirs = None if against is None else _read(against, dataset, split, coco_labels, warnings)
    if predictor := load_predictor(weights, device=device) if weights else predictor:
        pair_classes(truth, predictor.header(truth.root))
    if predictions:
        ours = _read(predictions, dataset, split, coco_labels, warnings)
        if images is not None:
            ours = ours.model_copy(update={"root": as_path(images).resolve()})
    elif predictor:
        ours = predictor.predict_split(truth)
    hidden = classes_to_redact(redact, [*ours.classes, *truth.classes])
    crops = "blurred" if redact is not None and crops == "plain" else crops
    matches, other = match(truth, ours), None if theirs is None else match(truth, theirs)
    analysis = analyse(
        matches,
        bootstrap,
        other=other,
        training=_training_split(dataset, split, warnings),
        threshold=score_threshold,
        tolerance=grade_tolerance,
    )

    scores = analysis.scores
    scores["model"] = _describe(ours)
    warnings += _split_warnings(truth, split, bootstrap) + _calibration_warnings(ours, truth)
    if theirs is not None and other is not None:
        scores["against"]["model"] = _describe(theirs)
        warnings += _other_warnings(matches, other)
    scores |= dict.fromkeys(("true_box_grades", "robustness", "cost"))
    if predictor is not None:
        warnings += _check_model(scores, predictor, matches, robustness_photos)
    scores |= {"warnings": warnings, "summary": summarise(scores)}

    if output is not None:
        from ..report.evaluation_page import write_report  # matplotlib is slow to import

        with locked(output):
            if not predictions:
                ours.save(files[2])
            pictures = Pictures(matches, ours.root, crops, images is not None, hidden or ())
            write_report(files[1], analysis, pictures)
            write_json(files[0], scores)
    return Evaluation(scores, files)


def _paths(source: Source | None) -> list[Path]:
    if source is None or isinstance(source, Predictions):
        return []
    given = [source] if isinstance(source, str | os.PathLike) else source
    return [
        path / FILE_NAME if (path / FILE_NAME).is_file() else path for path in map(as_path, given)
    ]


def _read(
    source: Source, dataset: Dataset, split: str, labels: PathLike | None, warnings: list[str]
) -> Predictions:
    if isinstance(source, Predictions):
        return source
    paths = [source] if isinstance(source, str | os.PathLike) else source
    if len(paths) == 1 and (path := as_path(paths[0])).is_file():
        content = read_json(path)
        if isinstance(content, list):
            own = None if labels is None else as_path(labels)
            predictions, note = read_coco_results(path, content, dataset, split, own)
            warnings.append(note)
            return predictions
    return Predictions.load(*paths)


def _training_split(dataset: Dataset, split: str, warnings: list[str]) -> Split | None:
    if split == "train" or "train" not in dataset.split_names:
        return None
    try:
        training = dataset.split("train")
    except OrdinalRCNNError as error:
        warnings.append(f"The size-only grader could not use the training split. {error}")
        return None
    return training if training.counts()[:, :-1].any() else None


def _describe(predictions: Predictions) -> dict[str, Any]:
    model, when = predictions.model, predictions.predicted_at
    calibration = model and model.calibration
    return {
        **{key: getattr(model, key, None) for key in ("file", "sha256", "method")},
        "predicted_at": when and when.isoformat(timespec="minutes"),
        "score_floor": predictions.score_threshold,
        "promised_coverage": calibration and calibration.coverage,
    }


def _split_warnings(truth: Split, split: str, bootstrap: Bootstrap) -> list[str]:
    warnings = list(truth.notes)
    if split == "train":
        warnings.append("This is the training split, so the figures flatter the model.")
    if bootstrap.vehicles == 1:
        warnings.append("The split holds one vehicle, so there are no intervals.")
    elif bootstrap.resamples and bootstrap.vehicles < _FEW_VEHICLES:
        warnings.append(f"With only {bootstrap.vehicles} vehicles, the intervals are rough.")
    if bootstrap.resamples and bootstrap.vehicles == len(truth.samples):
        warnings.append(
            "Each photo is taken as a vehicle of its own. If some show the same vehicle, the "
            "intervals are too narrow: set `group` or `manifest` in the dataset spec."
        )
    return warnings


def _calibration_warnings(predictions: Predictions, truth: Split) -> list[str]:
    calibration = predictions.model and predictions.model.calibration
    fitted_on = calibration and calibration.fitted_on
    if not fitted_on or not (share := fitted_on.share_in(truth)):
        return []
    return [
        f"The model was calibrated on {fitted_on.split}, and about {format_share(share)} of "
        "those photos are scored here. Probabilities and interval coverage look better than they "
        "will on new photos."
    ]


def _other_warnings(ours: Matches, theirs: Matches) -> list[str]:
    warnings = [f"The other model: {note}" for note in theirs.notes]
    if 0 < ours.score_floor != theirs.score_floor > 0:
        warnings.append(
            f"The two files keep scores from {ours.score_floor:g} and from {theirs.score_floor:g}. "
            "The lower limit is an advantage in every AP figure."
        )
    return warnings


def _check_model(
    scores: dict[str, Any], predictor: Predictor, matches: Matches, robustness_photos: int
) -> list[str]:
    path, truth, warnings = predictor.backend.path, matches.levels.split, []
    if path and scores["model"]["sha256"] not in (None, sha256(path)):
        warnings.append(
            f"The predictions were not made by {path.name}. Grades of the true boxes, robustness "
            "and cost describe that file; all the rest describes the predictions."
        )
    milliseconds, photos = model_checks.latency(predictor, truth)
    if milliseconds is None:
        raise OrdinalRCNNError(
            f"--weights needs the photos of {truth.name}, which cannot be read in {truth.root}. "
            "Correct `images` in the dataset spec."
        )
    scores["cost"] = {"parameters": None, "flops": None, "latency_ms": milliseconds}
    if path and path.suffix.lower() == ".onnx":
        warnings.append(
            "An ONNX model cannot grade the true boxes or count its parameters and FLOPs, so those "
            "are left out. Give the .pth checkpoint for them."
        )
    else:
        from ..training.cost import network_cost

        scores["cost"] |= network_cost(predictor, photos[:5])
        if truth.has_boxes or predictor.card.whole_photo:
            scores["true_box_grades"] = model_checks.true_box_grades(predictor, matches.split)
    if robustness_photos:
        settings = (robustness_photos, scores["score_threshold"], scores["grade_tolerance"])
        scores["robustness"] = model_checks.robustness(predictor, truth, *settings)
    return warnings
