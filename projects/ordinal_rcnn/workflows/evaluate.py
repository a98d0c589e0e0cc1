"""`evaluate` from end to end: read the inputs, compute every figure, and write both files."""

from collections.abc import Callable, Sequence
from os import PathLike as OsPathLike
from pathlib import Path
from typing import Any

from ..annotations import Dataset, load_dataset
from ..core.errors import OrdinalRCNNError, suggest
from ..core.predictions import Predictions
from ..core.records import Split
from ..core.storage import PathLike, read_json, sha256, write_json
from ..evaluation import model_checks
from ..evaluation.analysis import analyse
from ..evaluation.bootstrap import RESAMPLES, Bootstrap
from ..evaluation.matching import Matches, match
from ..evaluation.pairing import pair_classes
from ..report.crops import CROP_MODES, Pictures
from ..report.summary import summarise

SCORES_NAME = "scores.json"
REPORT_NAME = "report.html"
_FEW_VEHICLES = 20

Source = Predictions | PathLike | Sequence[PathLike]


def evaluate_predictions(
    dataset: PathLike | Dataset,
    split: str,
    predictions: Source,
    *,
    output: PathLike | None = None,
    against: Source | None = None,
    images: PathLike | None = None,
    coco_labels: PathLike | None = None,
    score_threshold: float | None = None,
    grade_tolerance: float | None = None,
    resamples: int = RESAMPLES,
    crops: str = "plain",
    predictor: Any = None,
    robustness_photos: int = model_checks.ROBUSTNESS_PHOTOS,
    network_cost: Callable[[Any, Sequence[Path]], dict[str, float]] | None = None,
) -> dict[str, Any]:
    """Return the figures of scores.json, and write it and the report if `output` is given.

    The options are the `evaluate` command's flags, which docs/evaluation.md describes, except:

    Args:
        predictor: a loaded model, for the figures that `--weights` adds.
        network_cost: counts the predictor's parameters and FLOPs, which needs torch.
    """
    if crops not in CROP_MODES:
        raise OrdinalRCNNError(f"There is no crop mode {crops!r}. {suggest(crops, CROP_MODES)}")
    if robustness_photos < 0:
        raise OrdinalRCNNError(f"--robustness-photos is {robustness_photos}. Give 0 or more.")
    if images is not None and not Path(images).is_dir():
        raise OrdinalRCNNError(f"--images {images} is not a folder. Give the photos' folder.")
    dataset = load_dataset(dataset)
    truth = dataset.split(split)
    if not truth.samples:
        raise OrdinalRCNNError(" ".join([f"{truth.name} has no photos to score.", *truth.notes]))
    bootstrap = Bootstrap(truth, resamples)

    warnings: list[str] = []
    ours = _read(predictions, dataset, split, coco_labels, warnings)
    if images is not None:
        ours = ours.model_copy(update={"root": Path(images).resolve()})
    theirs = None if against is None else _read(against, dataset, split, coco_labels, warnings)
    if predictor is not None:
        pair_classes(truth, predictor.header(truth.root))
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
        _check_model(scores, predictor, truth, robustness_photos, network_cost, warnings)
    scores["warnings"] = warnings
    scores["summary"] = summarise(scores)

    if output is not None:
        from ..report.evaluation_page import write_report  # matplotlib is slow to import

        pictures = Pictures(matches, ours.root, crops, prefer_root=images is not None)
        write_report(Path(output) / REPORT_NAME, analysis, pictures)
        write_json(Path(output) / SCORES_NAME, scores)
    return scores


def _read(
    source: Source, dataset: Dataset, split: str, labels: PathLike | None, warnings: list[str]
) -> Predictions:
    if isinstance(source, Predictions):
        return source
    paths = [Path(source)] if isinstance(source, str | OsPathLike) else list(map(Path, source))
    if len(paths) == 1 and paths[0].is_file() and isinstance(content := read_json(paths[0]), list):
        from ..evaluation.coco_results import read_coco_results

        predictions, note = read_coco_results(
            paths[0], content, dataset, split, None if labels is None else Path(labels)
        )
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
    model = predictions.model
    calibration = model and model.calibration
    return {
        **{key: getattr(model, key, None) for key in ("file", "sha256", "method")},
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
        f"The model was calibrated on {fitted_on.split}, and about {share:.0%} of those photos are "
        "scored here. Probabilities and interval coverage look better than they will on new photos."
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
    scores: dict[str, Any],
    predictor: Any,
    truth: Split,
    robustness_photos: int,
    network_cost: Callable[[Any, Sequence[Path]], dict[str, float]] | None,
    warnings: list[str],
) -> None:
    path = predictor.backend.path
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
        scores["true_box_grades"] = model_checks.true_box_grades(predictor, truth)
        scores["cost"] |= network_cost(predictor, photos[:5]) if network_cost else {}
    if robustness_photos:
        scores["robustness"] = model_checks.robustness(
            predictor,
            truth,
            robustness_photos,
            scores["score_threshold"],
            scores["grade_tolerance"],
        )
