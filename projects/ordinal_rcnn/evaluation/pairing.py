"""Pairing a predictions file with a split: photos by file name, classes and grades by name."""

from collections import Counter

from ..structures.annotations import Split
from ..structures.errors import OrdinalRCNNError, first_few
from ..structures.grades import UNGRADED
from ..structures.names import pair_names, photo_name
from ..structures.photo_prediction import PhotoPrediction
from ..structures.predictions import Predictions
from ..structures.tables import fold


def pair_photos(split: Split, predictions: Predictions) -> list[PhotoPrediction | None]:
    """Return each sample's prediction, or None where the predictions lack the photo."""
    names = [photo_name(sample.file_name) for sample in split.samples]
    predicted_names = [photo_name(photo.file_name) for photo in predictions.images]
    if repeated := [name for name, count in Counter(predicted_names).items() if count > 1]:
        raise OrdinalRCNNError(
            f"The predictions list {first_few(repeated)} more than once. Keep one entry a photo."
        )
    pairs = pair_names(names, split.root, predicted_names, predictions.root, "The predictions")
    if names and not pairs:
        raise OrdinalRCNNError(
            f"The predictions hold none of the photos of {split.name}. The split has "
            f"{first_few(names, 2)}; the predictions have "
            f"{first_few(predicted_names, 2) or 'no photos'}. "
            "Check --split, or predict on this split."
        )

    by_name = dict(zip(predicted_names, predictions.images, strict=True))
    photos = [by_name[pairs[name]] if name in pairs else None for name in names]
    for sample, photo in zip(split.samples, photos, strict=True):
        if photo is None or photo.error is not None:
            continue
        width, height = photo.width or sample.width, photo.height or sample.height
        if (width, height) != (sample.width, sample.height):
            raise OrdinalRCNNError(
                f"{sample.file_name} is {sample.width}x{sample.height} in {split.name} but "
                f"{width}x{height} in the predictions, so their boxes cannot be compared. "
                "Predict on the photos that were labelled."
            )
    return photos


def require_same_grades(split: Split, predictions: Predictions) -> None:
    """Refuse predictions on another grade scale."""
    if list(map(fold, predictions.grades)) != list(map(fold, split.grades)):
        raise OrdinalRCNNError(
            f"The predictions use the grades {' < '.join(predictions.grades)}, but {split.name} "
            f"uses {' < '.join(split.grades)}. Score a model on data with its own scale."
        )


def pair_classes(split: Split, predictions: Predictions) -> dict[str, int]:
    """Map the predictions' class names, and the split's own, to the split's class ids.

    Raises:
        OrdinalRCNNError: the grades differ, or no class is shared and the split has no
            whole-photo grades to score the model by.
    """
    require_same_grades(split, predictions)
    by_folded = {fold(name): index for index, name in enumerate(split.classes)}
    ids = {name: by_folded[fold(name)] for name in predictions.classes if fold(name) in by_folded}
    has_photo_grades = any(sample.stated_level != UNGRADED for sample in split.samples)
    if split.classes and not ids and not has_photo_grades:
        raise OrdinalRCNNError(
            f"The predictions' classes ({first_few(predictions.classes)}) are none of those of "
            f"{split.name} ({first_few(split.classes)}). Check --dataset, or rename the classes."
        )
    return ids | {name: index for index, name in enumerate(split.classes)}
