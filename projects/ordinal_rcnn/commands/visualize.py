"""`visualize`: pictures of predictions, of labels, or of both side by side."""

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from tqdm import tqdm

from ..datasets import load_split
from ..evaluation.pairing import pair_classes, pair_photos
from ..inference.inputs import find_inputs, split_inputs
from ..report import drawing
from ..report.redaction import classes_to_redact
from ..structures.annotations import Sample, Split
from ..structures.display import MAX_FIGURES, Displayable, Figure
from ..structures.errors import OrdinalRCNNError, first_few
from ..structures.names import photo_name
from ..structures.outputs import guard_pictures
from ..structures.photo_prediction import PhotoPrediction
from ..structures.photos import PhotoError, locate_photo, read_photo
from ..structures.predictions import DEFAULT_SCORE_THRESHOLD, Predictions
from ..structures.storage import PathLike, as_path, atomic_path, locked
from ..structures.wording import counted
from .arguments import (
    Device,
    Integer,
    Paths,
    PredictionsLike,
    Redact,
    as_list,
    check_range,
    check_split,
    open_predictions,
)
from .load_predictor import load_predictor

logger = logging.getLogger(__name__)

_MIN_SIDE = 640
"""Smaller photos are enlarged, so that the labels do not cover them."""


@dataclass
class VisualizeResult(Displayable):
    """The pictures that were written to `output`, and the photos that could not be drawn."""

    output: Path
    pictures: list[Path] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        """1 if some photos could not be drawn."""
        return 1 if self.failed else 0

    def _parts(self) -> list[object]:
        return [str(self), f"Not drawn: {first_few(self.failed)}" if self.failed else ""]

    def _figures(self) -> list[Figure]:
        figures = []
        for path in self.pictures[:MAX_FIGURES]:
            with suppress(PhotoError):
                picture = read_photo(path).image
                picture.thumbnail((_MIN_SIDE, _MIN_SIDE))
                figures.append(Figure(drawing.to_jpeg(picture), str(path.relative_to(self.output))))
        return figures

    def __str__(self) -> str:
        photos = counted(len(self.pictures) + len(self.failed), "photo")
        return f"Drew {len(self.pictures)} of {photos} in {self.output}"


class _Item(NamedTuple):
    """A photo to draw, with its annotations and its prediction where they are known."""

    file_name: str
    path: Path
    sample: Sample | None
    prediction: PhotoPrediction | None


def visualize(
    *,
    output: PathLike,
    predictions: PredictionsLike | None = None,
    images: PathLike | None = None,
    weights: PathLike | None = None,
    input: Paths = (),
    dataset: PathLike | None = None,
    split: str | None = None,
    score_threshold: float | None = None,
    limit: Integer | None = None,
    redact: Redact = None,
    device: Device = "auto",
) -> VisualizeResult:
    """Draw predictions or labels on photos.

    Give `--predictions`, or `--weights` and `--input`. With `--dataset` its labels are drawn,
    beside the predictions if there are any. The exit code is 1 if a photo could not be drawn.

    Args:
        output: The folder for the pictures. One that holds other photos is refused.
        predictions: A predictions.json, its folder, or all the parts of a sharded run.
        images: The folder of the predicted photos, if it has moved.
        weights: A .pth or .onnx model to predict with.
        input: Photos, folders or a CSV manifest, for `--weights`.
        dataset: A spec file or a built-in name.
        split: The split of `--dataset`.
        score_threshold: Draw the boxes that score this or more, and the marks of photos that are
            graded clean. By default a calibrated model's threshold for each class, or else 0.3.
        limit: Draw only so many photos, from the first.
    """
    check_split(dataset, split)
    check_range("--score-threshold", score_threshold, 0, 1)
    check_range("--limit", limit, 1)
    photo_sources = [each for each in (input, dataset, images) if each]
    has_photos = dataset or (input if weights else predictions and not input)
    if (weights and predictions) or len(photo_sources) > 1 or not has_photos:
        raise OrdinalRCNNError(
            "Say what to draw: --weights W --input PATH, or --predictions P, or --dataset D "
            "--split S, which may be combined with --weights or --predictions."
        )

    gt = run = predictor = None
    classes: list[str] = []
    if dataset and split:
        gt = load_split(dataset, split)
        gt = replace(gt, samples=gt.samples[:limit])
        classes += gt.classes
    if predictions:
        run = open_predictions(predictions, images)
        classes += run.classes
        if not gt and not (run.root and run.root.is_dir()):
            raise OrdinalRCNNError(
                f"The predicted photos are not at {run.root or 'a place that the file names'}. "
                "Give their folder with --images."
            )
    if weights:
        keep = min(DEFAULT_SCORE_THRESHOLD, 1 if score_threshold is None else score_threshold)
        predictor = load_predictor(weights, score_threshold=keep, device=device)
        classes += predictor.card.classes
    hidden = classes_to_redact(redact, classes)

    result = VisualizeResult(as_path(output))
    with locked(result.output):
        guard_pictures(result.output, ())  # refuses a folder of photos before the model runs
        if predictor:
            inputs = split_inputs(gt) if gt else find_inputs(as_list(input))
            run = predictor.predict_inputs(inputs._replace(photos=inputs.photos[:limit]))
        items = _list_items(gt, run)[:limit]
        names = _picture_names(result.output, items)
        guard_pictures(result.output, names)
        for item, name in zip(tqdm(items, unit="photo", disable=None), names, strict=True):
            try:
                picture = _draw(item, gt, run, score_threshold, hidden)
            except PhotoError as error:
                logger.warning("No picture of %s: %s.", item.file_name, error.reason)
                result.failed.append(item.file_name)
                continue
            with atomic_path(result.output / name) as temporary:
                picture.save(temporary, "JPEG", quality=90, subsampling=0)
            result.pictures.append(result.output / name)
    return result


def _list_items(gt: Split | None, run: Predictions | None) -> list[_Item]:
    if gt is None:
        assert run and run.root
        return [
            _Item(each.file_name, locate_photo(run.root, each.file_name), None, each)
            for each in run.images
        ]
    paired: list[PhotoPrediction | None] = [None] * len(gt.samples)
    if run:
        pair_classes(gt, run)  # one legend serves both sides only if their grades agree
        paired = pair_photos(gt, run)
    return [
        _Item(sample.file_name, sample.path, sample, prediction)
        for sample, prediction in zip(gt.samples, paired, strict=True)
    ]


def _picture_names(folder: Path, items: Sequence[_Item]) -> list[str]:
    """Name each picture after its photo. The names are unique, and none leads out of `folder`."""
    photos = {item.path.resolve() for item in items if item.path.exists()}
    names: dict[str, str] = {}
    for item in items:
        parts = photo_name(item.file_name).replace(":", "_").split("/")
        stem = "/".join(part.lstrip(".") or "_" for part in parts if part not in ("", ".."))
        name, number = stem.removesuffix(".jpg") + ".jpg", 1
        while name.casefold() in names:
            number += 1
            name = f"{stem}.{number}.jpg"
        names[name.casefold()] = name
        if (folder / name).resolve() in photos:
            raise OrdinalRCNNError(
                f"A picture would replace the photo {folder / name}. Give another --output."
            )
    return list(names.values())


def _draw(
    item: _Item,
    gt: Split | None,
    run: Predictions | None,
    score_threshold: float | None,
    redact: Collection[str] | None,
) -> Image.Image:
    panels = []
    grades: Sequence[str] = ()
    if gt and item.sample:
        grades = gt.grades
        panels.append(drawing.label_panel(item.sample, gt.classes, grades))
    if run:
        if item.prediction is None:
            raise PhotoError(item.path, "it is not in the predictions")
        if item.prediction.error is not None:
            raise PhotoError(item.path, item.prediction.error or "it was not read")
        grades = run.grades
        overall = run.overall_of(item.prediction)
        panel = drawing.prediction_panel(
            item.prediction, grades, score_threshold, run.class_thresholds, overall=overall
        )
        panels.append(panel._replace(title="Predicted" if gt else ""))
    return drawing.draw_photo(
        item.path,
        panels=panels,
        grades=grades,
        predicted=[item.prediction],
        sample=item.sample,
        classes=gt.classes if gt else (),
        redact=redact,
        min_side=_MIN_SIDE,
    ).image
