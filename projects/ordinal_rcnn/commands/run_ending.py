"""The end of `train`: calibrate the final model, export it, and report how good it is.

Each step replaces its file whole, and `--resume` takes them again, so a kill here loses nothing.
"""

import logging
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from detectron2.config import CfgNode

from ..datasets.grade_words import lowest_dirty_grade
from ..evaluation.calibration import CalibrationFit
from ..ordinal.metrics import quadratic_weighted_kappa
from ..structures.annotations import Split
from ..structures.errors import OrdinalRCNNError
from ..structures.grades import CLEAN, decode, level_names
from ..structures.predictions import FILE_NAME, Predictions
from ..structures.storage import reason_of
from ..structures.wording import counted
from ..training import runs
from ..training.checkpoint import card_of, read_checkpoint
from ..training.dataset_dicts import catalog_split, joined_split
from ..training.model_labelled import used_model_labels
from ..training.run_folder import (
    BEST_MODEL,
    EXPORTED_MODEL,
    FINAL_MODEL,
    REPORT,
    link_best_to_final,
)
from .calibrate import calibrate_checkpoint
from .evaluate import write_training_report
from .export import export
from .load_predictor import load_predictor

logger = logging.getLogger(__name__)

_FEW_VEHICLES = 30
_REPORTED_TRAINING_PHOTOS = 200


class Ending(NamedTuple):
    """The ONNX file, if the model could be exported, and sentences on how good the model is."""

    onnx: Path | None
    summary: list[str]


def finish(cfg: CfgNode) -> Ending:
    """Finish the run whose final checkpoint is in OUTPUT_DIR. Call it in one process."""
    weights = Path(cfg.OUTPUT_DIR, FINAL_MODEL)
    try:
        return _finish(cfg, weights)
    except (OrdinalRCNNError, OSError) as error:
        raise OrdinalRCNNError(
            f"{error}\nThe trained model is safe in {weights}. Repeat the command with --resume "
            "to finish the run."
        ) from None


def _finish(cfg: CfgNode, weights: Path) -> Ending:
    training = joined_split(cfg.DATASETS.TRAIN)
    held_out = catalog_split(cfg.DATASETS.TEST[0]) if cfg.DATASETS.TEST else None
    folder, onnx, notes = weights.parent, weights.with_name(EXPORTED_MODEL), []
    model_labels, cross_validated = next(iter(used_model_labels(cfg)), None), []
    calibrate = partial(
        calibrate_checkpoint,
        train=training,
        val=held_out,
        model_labels=model_labels,
        device=cfg.MODEL.DEVICE,
    )
    if card_of(read_checkpoint(weights), weights).calibration is None:
        logger.info("Calibrating.")
        onnx.unlink(missing_ok=True)  # it would lack the calibration
        fit = calibrate(weights).fit
        cross_validated = _describe_cross_validation(fit) if model_labels else []
        for warning in fit.warnings:
            logger.info("%s", warning)
    best = folder / BEST_MODEL
    if (
        best.is_file()
        and read_checkpoint(best)["iteration"] == read_checkpoint(weights)["iteration"]
    ):
        link_best_to_final(folder)
    # Without a calibration it would know no unfamiliar photo, and could call a receipt `ok`.
    if best.is_file() and card_of(read_checkpoint(best), best).calibration is None:
        logger.info("Calibrating %s too.", BEST_MODEL)
        calibrate(best)
    if not onnx.exists():
        logger.info("Exporting to ONNX.")
        try:
            export(weights=weights, output=onnx)
        except OSError:
            raise
        except Exception as error:  # a user's own module may raise anything while it is traced
            notes.append(
                f"There is no {EXPORTED_MODEL}, so use the checkpoint. {reason_of(error)}."
            )

    logger.info("Writing the report.")
    if held_out:
        runs.evaluate_checkpoint(weights, cfg, ())
        predictions = Predictions.load(folder / "inference" / held_out.name / FILE_NAME)
        scores = write_training_report(folder / REPORT, held_out, predictions, training)
        summary = [scores.verdict, *_describe_small_split(held_out)]
    else:
        step = math.ceil(len(training.samples) / _REPORTED_TRAINING_PHOTOS)
        shown = replace(training, samples=training.samples[::step])
        predictions = load_predictor(weights, device=cfg.MODEL.DEVICE).predict_split(shown)
        write_training_report(folder / REPORT, shown, predictions, trained_on=True)
        summary = cross_validated or [
            "No photos were held out, so how good the model is has not been measured. The report "
            "shows training photos, which flatter it. Label more vehicles of each grade."
        ]
    summary += [*_describe_missing_grades(training), *notes]
    return Ending(onnx if onnx.exists() else None, summary)


def _describe_cross_validation(fit: CalibrationFit) -> list[str]:
    """Describe the fit's photos, which are all cross-validated if there is no `val` split."""
    return [
        f"In cross-validation on the {counted(len(photos.gt), 'photo')} that a person graded, QWK "
        f"is {quadratic_weighted_kappa(photos.gt, decode(photos.probs)):.2f}. That is a rough "
        "figure. The report shows those photos after training on them, which flatters the model."
        for photos in (quality.examples for quality in fit.quality)
        if photos.name == "photo"
    ]


def _describe_small_split(held_out: Split) -> list[str]:
    vehicles = len({sample.group for sample in held_out.samples})
    if vehicles >= _FEW_VEHICLES:
        return []
    photos = counted(len(held_out.samples), "validation photo")
    return [f"This rests on only {photos} of {counted(vehicles, 'vehicle')}."]


def _describe_missing_grades(training: Split) -> list[str]:
    counts = training.level_counts()[:-1]
    counts[1:] += training.counts().sum(0)[:-1]
    names = level_names(training.grades)
    missing = [name for name, total in zip(names, counts, strict=True) if not total]
    # What lies around the boxes teaches `clean` too, and so does a grade that means clean.
    if not counts[CLEAN] and (training.has_boxes or lowest_dirty_grade(training.grades)):
        missing.pop(0)
    if not missing:
        return []
    return [f"No training photo is {' or '.join(missing)}, so the model cannot recognise that."]
