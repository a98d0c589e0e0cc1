"""`visualize`: pictures of predictions, of labels, or of both side by side."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from tqdm import tqdm

from ..datasets import load_split
from ..evaluation.pairing import pair_classes, pair_photos
from ..inference import Predictor
from ..inference.inputs import find_inputs, split_inputs
from ..report import drawing
from ..report.redaction import classes_to_redact, known_boxes, redacted
from ..structures.errors import OrdinalRCNNError
from ..structures.folders import claim_pictures
from ..structures.names import photo_name
from ..structures.photo_prediction import PhotoPrediction
from ..structures.photos import PhotoError, locate_photo
from ..structures.predictions import Predictions
from ..structures.records import Sample, Split
from ..structures.storage import PathLike, as_path, atomic_path, locked
from .decide import open_predictions

logger = logging.getLogger(__name__)

_SMALLEST_SIDE = 640
"""Smaller photos are enlarged, so that the labels leave something to see."""


class Drawn(NamedTuple):
    """The pictures that were written, and the photos that have none."""

    pictures: list[Path]
    failed: list[str]


class _Scene(NamedTuple):
    file_name: str
    path: Path
    truth: Sample | None
    found: PhotoPrediction | None


def visualize(
    output: PathLike,
    *,
    predictor: Predictor | None = None,
    inputs: Sequence[PathLike] = (),
    predictions: Predictions | PathLike | Sequence[PathLike] | None = None,
    images: PathLike | None = None,
    dataset: PathLike | None = None,
    split: str | None = None,
    score_threshold: float | None = None,
    limit: int | None = None,
    redact: Sequence[str] | None = None,
) -> Drawn:
    """Draw a picture of each photo into a folder. The arguments are the command's flags."""
    if bool(dataset) != bool(split):
        raise OrdinalRCNNError("--dataset and --split go together. Give both.")
    if limit is not None and limit < 1:
        raise OrdinalRCNNError(f"--limit is {limit}. Give 1 or more.")
    folder = as_path(output)
    truth = load_split(dataset, split) if dataset and split else None
    run = None
    if predictions is not None:
        run, sources = open_predictions(predictions, images)
        if not truth and not (run.root and run.root.is_dir()):
            raise OrdinalRCNNError(
                f"The photos of {sources[0] if sources else 'the predictions'} are not at "
                f"{run.root or 'a place that it names'}. Give their folder with --images."
            )
    if truth:
        truth = replace(truth, samples=truth.samples[:limit])
    known = (truth, run, predictor and predictor.card)
    hidden = classes_to_redact(redact, [name for each in known if each for name in each.classes])
    with locked(folder):
        claim_pictures(folder, ())  # refuses a folder of photos before the model runs
        if predictor:
            found = split_inputs(truth) if truth else find_inputs(inputs)
            run = predictor.predict_inputs(found._replace(photos=found.photos[:limit]))
        scenes = _scenes(truth, run)[:limit]
        names = _picture_names(folder, scenes)
        claim_pictures(folder, names)

        drawn = Drawn([], [])
        for scene, name in zip(tqdm(scenes, unit="photo", disable=None), names, strict=True):
            try:
                picture = _draw(scene, truth, run, score_threshold, hidden)
            except PhotoError as error:
                logger.warning("No picture of %s: %s.", scene.file_name, error.reason)
                drawn.failed.append(scene.file_name)
                continue
            with atomic_path(folder / name) as temporary:
                picture.save(temporary, "JPEG", quality=90, subsampling=0)
            drawn.pictures.append(folder / name)
    return drawn


def _scenes(split: Split | None, predictions: Predictions | None) -> list[_Scene]:
    if split is None:
        assert predictions and predictions.root
        return [
            _Scene(found.file_name, locate_photo(predictions.root, found.file_name), None, found)
            for found in predictions.images
        ]
    results: list[PhotoPrediction | None] = [None] * len(split.samples)
    if predictions:
        pair_classes(split, predictions)  # one legend serves both sides only if the scales agree
        results = pair_photos(split, predictions)
    return [
        _Scene(truth.file_name, truth.path, truth, found)
        for truth, found in zip(split.samples, results, strict=True)
    ]


def _picture_names(folder: Path, scenes: Sequence[_Scene]) -> list[str]:
    """Name each picture after its photo: once, and below `folder` whatever the name holds."""
    photos = {scene.path.resolve() for scene in scenes if scene.path.exists()}
    names: dict[str, str] = {}
    for scene in scenes:
        parts = photo_name(scene.file_name).replace(":", "_").split("/")
        stem = "/".join(part.lstrip(".") or "_" for part in parts if part not in ("", ".."))
        name, copy = stem.removesuffix(".jpg") + ".jpg", 1
        while name.casefold() in names:
            name = f"{stem}.{(copy := copy + 1)}.jpg"
        names[name.casefold()] = name
        if (folder / name).resolve() in photos:
            raise OrdinalRCNNError(
                f"A picture would replace the photo {folder / name}. Give another --output."
            )
    return list(names.values())


def _draw(
    scene: _Scene,
    split: Split | None,
    predictions: Predictions | None,
    threshold: float | None,
    hidden: Collection[str] | None,
) -> Image.Image:
    panels, captions, grades = {}, {}, split.grades if split else ()
    subjects = {"Truth": scene.truth.subject if scene.truth else None}
    if split and scene.truth:
        panels["Truth"] = drawing.region_marks(scene.truth.regions, split.classes, grades)
        captions["Truth"] = drawing.sample_caption(scene.truth, split.classes, grades)
    if predictions:
        if scene.found is None:
            raise PhotoError(scene.path, "it is not in the predictions")
        if not (overall := predictions.overall_of(scene.found)):
            raise PhotoError(scene.path, scene.found.error or "it was not read")
        grades, title = tuple(predictions.grades), "Predicted" if split else ""
        captions[title], subjects[title] = drawing.overall_caption(overall), scene.found.outline
        panels[title] = drawing.detection_marks(
            scene.found.detections,
            grades,
            drawing.DEFAULT_MIN_SCORE if threshold is None else threshold,
            predictions.class_thresholds if threshold is None else None,
        )
    photo = drawing.open_photo(scene.path, min_side=_SMALLEST_SIDE, like=scene.truth or scene.found)
    if hidden is not None:
        boxes = known_boxes(scene.found, scene.truth, split.classes if split else ())
        shown = [mark.bbox for marks in panels.values() for mark in marks]
        photo = redacted(photo, shown, boxes, hidden)
    return drawing.picture(photo, panels, grades, captions, subjects)
