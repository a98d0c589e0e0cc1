"""`evaluate`: score predictions against a split, and write scores.json and report.html."""

import logging
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from ..datasets import Dataset, load_dataset
from ..evaluation.analysis import analyse, use_held_out_coverage
from ..evaluation.bootstrap import RESAMPLES, Bootstrap
from ..evaluation.coco_results import read_coco_results
from ..evaluation.matching import Matches, match
from ..evaluation.model_checks import grade_gt_boxes, latency, measure_robustness
from ..evaluation.pairing import pair_classes
from ..evaluation.wash import compare_outcomes, rate_model, recommend, wash_scores
from ..fleet.policy_check import default_outcomes
from ..inference import Predictor
from ..report.evaluation_text import evaluation_parts, summarise
from ..report.galleries import Pictures
from ..report.notebook import mistake_figures
from ..report.redaction import classes_to_redact
from ..structures.annotations import Split
from ..structures.display import Displayable, Figure
from ..structures.errors import OrdinalRCNNError
from ..structures.outputs import guard_outputs
from ..structures.predictions import FILE_NAME, ModelInfo, Predictions
from ..structures.storage import PathLike, as_path, locked, read_json, sha256, write_json
from .arguments import (
    REQUIRED,
    Device,
    Integer,
    PredictionsLike,
    Redact,
    check_range,
    open_predictions,
    paths_of,
)
from .load_predictor import load_predictor

logger = logging.getLogger(__name__)

_SCORES, _REPORT = "scores.json", "report.html"
_FEW_VEHICLES = 20
_FLOP_PHOTOS = 5


class EvaluateResult(Displayable, dict[str, Any]):
    """The contents of scores.json.

    Attributes:
        files: the files that were written.
        exit_code: 1 if `evaluate` itself predicted, and some photos could not be read.
    """

    files: Sequence[Path] = ()
    exit_code: int = 0
    _draw_mistakes: Callable[[], list[Figure]] | None = None

    @property
    def verdict(self) -> str:
        """A few plain lines on how good the model is."""
        return self["summary"][0]

    def _parts(self) -> list[object]:
        return [*self["summary"], *self["warnings"], *evaluation_parts(self)]

    def _figures(self) -> list[Figure]:
        return self._draw_mistakes() if self._draw_mistakes else []

    def __str__(self) -> str:
        parts = evaluation_parts(self)
        if self.files:
            parts.append(f"Wrote {', '.join(map(str, self.files))}")
        parts += [textwrap.fill(paragraph, 100) for paragraph in self["summary"]]
        if self["against"]:
            parts[-1] = self["summary"][-1]  # the recommendation stays on one line
        return "\n\n".join(map(str, parts))


def evaluate(
    dataset: PathLike,
    split: str,
    predictions: PredictionsLike | None = None,
    *,
    output: Annotated[PathLike | None, REQUIRED] = None,
    against: PredictionsLike | None = None,
    weights: PathLike | None = None,
    predictor: Annotated[Predictor | None, Parameter(parse=False)] = None,
    images: PathLike | None = None,
    coco_labels: PathLike | None = None,
    score_threshold: float | None = None,
    grade_tolerance: float | None = None,
    resamples: Integer = RESAMPLES,
    robustness_photos: Integer = 100,
    redact: Redact = None,
    device: Device = "auto",
) -> EvaluateResult:
    """Score a model against a split's boxes and photo grades, and write a report.

    Give `--predictions`, `--weights` or both.

    Args:
        dataset: A spec file or a built-in name.
        split: The split to score against, such as val.
        predictions: A predictions file, its folder, all the parts of a run, or COCO results.
        output: The folder for scores.json and report.html.
        against: The predictions of the model in service. Adds paired differences, the photos that
            changed, and whether to replace that model.
        weights: A .pth or .onnx model. Adds its grades of the ground-truth boxes, its robustness
            and its speed. Without `--predictions` it predicts too, and the exit code is 1 if a
            photo could not be read.
        predictor: A loaded model, in place of `weights`.
        images: The predicted photos' folder, if it has moved. Only the pictures need it.
        coco_labels: The COCO file whose image and category ids the COCO results use.
        score_threshold: For the boxes' recall, precision, grade metrics and mistakes; 0.5 by
            default. The AP metrics use every detection.
        grade_tolerance: A box this many grades off earns no gAP; by default 2, or 1 of two grades.
        resamples: Bootstrap resamples for the intervals: 100 or more, or 0 for no intervals.
        robustness_photos: How many photos to corrupt, 15 times each, with `--weights`. 0 skips it.
    """
    if not (predictions or weights or predictor):
        raise OrdinalRCNNError("There is nothing to score. Give --predictions, --weights or both.")
    check_range("--robustness-photos", robustness_photos, 0)
    if images is not None and not as_path(images).is_dir():
        raise OrdinalRCNNError(f"--images is {images}, which is no folder. Check the path.")
    data = load_dataset(dataset)
    labelled = data.split(split)
    if not labelled.samples:
        raise OrdinalRCNNError(
            " ".join([f"{labelled.name} has no photos to score.", *labelled.notes])
        )
    bootstrap = Bootstrap(labelled, resamples)
    names = [_SCORES, _REPORT] if predictions else [_SCORES, _REPORT, FILE_NAME]
    files = [] if output is None else [as_path(output) / name for name in names]
    sources = [as_path(path) for path in (*paths_of(predictions), *paths_of(against))]
    sources += [path / FILE_NAME for path in sources if path.is_dir()]
    guard_outputs(*files, inputs=[*sources, coco_labels, data.path])

    warnings: list[str] = []
    theirs = None if against is None else _read(against, data, split, coco_labels, warnings)
    if weights:
        predictor = load_predictor(weights, device=device)
    if predictor:
        pair_classes(labelled, predictor.header(labelled.root))  # refuse it before it predicts
    if predictions:
        ours = open_predictions(_read(predictions, data, split, coco_labels, warnings), images)
    elif predictor:
        ours = predictor.predict_split(labelled)
    hidden = classes_to_redact(redact, [*ours.classes, *labelled.classes])

    matches = match(labelled, ours, grade_tolerance)
    other = None if theirs is None else match(labelled, theirs, grade_tolerance)
    training = _training_split(data, split, warnings)
    scores = analyse(matches, bootstrap, other=other, training=training, threshold=score_threshold)
    warnings += _add_verdicts(
        scores, labelled, bootstrap, ours, theirs, trained_on=split == "train"
    )
    if other is not None:
        warnings += _against_warnings(matches, other)
    if predictor:
        scores |= _check_model(predictor, matches, scores["model"]["sha256"], warnings)
    if predictor and robustness_photos:
        scores["robustness"] = measure_robustness(
            predictor, labelled, robustness_photos, scores["score_threshold"], grade_tolerance
        )
    scores |= {"warnings": warnings, "summary": summarise(scores)}

    if output is not None:
        from ..report.evaluation_page import write_report  # matplotlib is slow to import

        with locked(output):
            if not predictions:
                ours.save(as_path(output) / FILE_NAME)
            pictures = Pictures(matches, ours.root, prefer_root=images is not None, redact=hidden)
            write_report(as_path(output) / _REPORT, scores, matches, other, pictures)
            write_json(as_path(output) / _SCORES, scores)
    for warning in warnings:
        logger.warning("warning: %s", warning)
    result = EvaluateResult(scores)
    result.files = files
    if hidden is None:
        result._draw_mistakes = partial(mistake_figures, matches.levels, ours)
    if not predictions and scores["failed_photos"]:
        result.exit_code = 1
    return result


def write_training_report(
    path: Path,
    labelled: Split,
    predictions: Predictions,
    training: Split | None = None,
    *,
    trained_on: bool = False,
) -> EvaluateResult:
    """Score a model that has just been trained, and write its report.html to `path`.

    Args:
        labelled: photos that the model was not trained on, unless `trained_on`.
        training: the split to fit the size-only baseline on.
    """
    from ..report.evaluation_page import write_report  # matplotlib is slow to import

    bootstrap, matches = Bootstrap(labelled), match(labelled, predictions)
    has_graded_boxes = training is not None and training.counts()[:, :-1].any()
    scores = analyse(matches, bootstrap, training=training if has_graded_boxes else None)
    warnings = _add_verdicts(scores, labelled, bootstrap, predictions, None, trained_on)
    scores |= {"warnings": warnings, "summary": summarise(scores)}
    write_report(path, scores, matches, None, Pictures(matches, predictions.root))
    result = EvaluateResult(scores)
    result.files = [path]
    result._draw_mistakes = partial(mistake_figures, matches.levels, predictions)
    return result


def _add_verdicts(
    scores: dict[str, Any],
    labelled: Split,
    bootstrap: Bootstrap,
    ours: Predictions,
    theirs: Predictions | None,
    trained_on: bool,
) -> list[str]:
    """Add the model, its verdicts and its rating to what `analyse` gave. Return warnings."""
    warnings = _split_warnings(labelled, trained_on, bootstrap)
    scores |= dict.fromkeys(("true_box_grades", "robustness", "cost", "wash"))
    scores["model"] = _describe(ours)
    if calibration := ours.model.calibration if ours.model else None:
        share = calibration.fitted_on.share_in(labelled) if calibration.fitted_on else 0
        if share or trained_on:
            use_held_out_coverage(scores, calibration)
        if share:
            warnings.append(
                "The model was calibrated on some of these photos, so its probabilities and its "
                "`review` verdicts may do a little worse on new ones."
            )

    if theirs is not None:
        scores["against"] |= {"model": _describe(theirs), "wash": None}
    try:
        outcomes = default_outcomes(labelled, ours)
        scores["wash"] = wash_scores(outcomes, bootstrap)
        if theirs is not None:
            other = default_outcomes(labelled, theirs)
            scores["against"]["wash"] = compare_outcomes(outcomes, other, bootstrap)
    except OrdinalRCNNError as error:  # such as predictions that were saved without low scores
        warnings.append(f"The verdicts could not be counted. {error}")

    scores["rating"] = rate_model(scores)
    if trained_on and scores["rating"] in ("good", "unproven"):
        scores["rating"] = "trained_on"
    if theirs is not None:
        scores["against"]["recommendation"], _ = recommend(scores["against"])
    return warnings


def _read(
    source: PredictionsLike,
    data: Dataset,
    split: str,
    coco_labels: PathLike | None,
    warnings: list[str],
) -> Predictions:
    """Open predictions, or convert a file of COCO results."""
    paths = [as_path(path) for path in paths_of(source)]
    content = read_json(paths[0]) if len(paths) == 1 and paths[0].is_file() else None
    if not isinstance(content, list):
        return open_predictions(source)
    labels = None if coco_labels is None else as_path(coco_labels)
    predictions, note = read_coco_results(paths[0], content, data, split, labels)
    warnings.append(note)
    return predictions


def _training_split(data: Dataset, split: str, warnings: list[str]) -> Split | None:
    """Return the split to fit the size-only baseline on, if there is one with graded boxes."""
    if split == "train" or "train" not in data.split_names:
        return None
    try:
        training = data.split("train")
    except OrdinalRCNNError as error:
        warnings.append(f"The size-only grader could not use the training split. {error}")
        return None
    return training if training.counts()[:, :-1].any() else None


def _describe(predictions: Predictions) -> dict[str, Any]:
    model, time = predictions.model or ModelInfo(), predictions.predicted_at
    return {
        "file": model.file,
        "sha256": model.sha256,
        "method": model.method,
        "predicted_at": time.isoformat(timespec="minutes") if time else None,
        "score_floor": predictions.score_threshold,
        "promised_coverage": model.calibration.coverage if model.calibration else None,
    }


def _split_warnings(labelled: Split, trained_on: bool, bootstrap: Bootstrap) -> list[str]:
    warnings = list(labelled.notes)
    if trained_on:
        warnings.append("This is the training split, so the metrics flatter the model.")
    if bootstrap.vehicles == 1:
        warnings.append("The split holds one vehicle, so there are no intervals.")
    elif bootstrap.resamples and bootstrap.vehicles < _FEW_VEHICLES:
        warnings.append(f"With only {bootstrap.vehicles} vehicles, the intervals are rough.")
    if bootstrap.resamples and bootstrap.vehicles == len(labelled.samples):
        warnings.append(
            "Each photo is taken as a vehicle of its own. If some show the same vehicle, the "
            "intervals are too narrow: set `group` or `manifest` in the dataset spec."
        )
    return warnings


def _against_warnings(ours: Matches, theirs: Matches) -> list[str]:
    warnings = [f"The other model: {note}" for note in theirs.notes]
    # COCO results state no threshold, and have 0.
    if ours.min_score and theirs.min_score and ours.min_score != theirs.min_score:
        warnings.append(
            f"The two files keep scores from {ours.min_score:g} and from {theirs.min_score:g}. "
            "The lower limit is an advantage in every AP metric."
        )
    return warnings


def _check_model(
    predictor: Predictor, matches: Matches, predicted_by: str | None, warnings: list[str]
) -> dict[str, Any]:
    """Return the `cost` and `true_box_grades`. `predicted_by` is the predictions' model's hash."""
    path, labelled = predictor.backend.path, matches.levels.split
    if path and predicted_by not in (None, sha256(path)):
        warnings.append(
            f"The predictions were not made by {path.name}. Grades of the true boxes, robustness "
            "and cost describe that file; all the rest describes the predictions."
        )
    milliseconds, photos = latency(predictor, labelled)
    if milliseconds is None:
        raise OrdinalRCNNError(
            f"--weights needs the photos of {labelled.name}, which cannot be read in "
            f"{labelled.root}. Correct `images` in the dataset spec."
        )
    cost = {"parameters": None, "flops": None, "latency_ms": milliseconds}
    if path and path.suffix.lower() == ".onnx":
        warnings.append(
            "An ONNX model cannot grade the true boxes or count its parameters and FLOPs, so those "
            "are left out. Give the .pth checkpoint for them."
        )
        return {"cost": cost}

    from ..training.torch_backend import network_cost

    can_grade = labelled.has_boxes or predictor.card.whole_photo
    return {
        "cost": cost | network_cost(predictor, photos[:_FLOP_PHOTOS]),
        "true_box_grades": grade_gt_boxes(predictor, matches.split) if can_grade else None,
    }
