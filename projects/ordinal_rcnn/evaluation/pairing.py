"""Pairing a predictions file with a split: photos by file name, classes and grades by name."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..structures.errors import OrdinalRCNNError, first_few
from ..structures.grades import UNGRADED
from ..structures.names import PhotoIndex, photo_name
from ..structures.photo_prediction import PhotoPrediction
from ..structures.predictions import Predictions
from ..structures.records import Split
from ..structures.tables import fold


def pair_photos(truth: Split, predictions: Predictions) -> list[PhotoPrediction | None]:
    """Return each true photo's prediction, or None where the predictions lack the photo.

    Photos that lie in one place on disk are paired by that, and otherwise by their names.
    """
    wanted = [photo_name(sample.file_name) for sample in truth.samples]
    given = [photo_name(photo.file_name) for photo in predictions.images]
    if repeated := [name for name, count in Counter(given).items() if count > 1]:
        raise OrdinalRCNNError(
            f"The predictions list {first_few(repeated)} more than once. Keep one entry a photo."
        )
    pairs = {}
    if predictions.root is not None:
        there = _places(predictions.root, given)
        pairs = {row: there[x] for x, row in _places(truth.root, wanted).items() if x in there}
    if not pairs:
        indices = {name: index for index, name in enumerate(given)}
        # Where names agree as they are, a missing photo does not borrow a namesake's result.
        names = {name: name for name in wanted if name in indices}
        names = names or PhotoIndex(given).match(wanted, "The predictions")
        pairs = {row: indices[names[name]] for row, name in enumerate(wanted) if name in names}
    if wanted and not pairs:
        raise OrdinalRCNNError(
            f"The predictions hold none of the photos of {truth.name}. The split has "
            f"{first_few([sample.file_name for sample in truth.samples], 2)}; the predictions have "
            f"{first_few([photo.file_name for photo in predictions.images], 2) or 'no photos'}. "
            "Check --split, or predict on this split."
        )
    for row, index in pairs.items():
        sample, photo = truth.samples[row], predictions.images[index]
        size = (photo.width or sample.width, photo.height or sample.height)
        if photo.error is None and size != (sample.width, sample.height):
            raise OrdinalRCNNError(
                f"{sample.file_name} is {sample.width}x{sample.height} in {truth.name} but "
                f"{size[0]}x{size[1]} in the predictions, so their boxes cannot be compared. "
                "Predict on the photos that were labelled."
            )
    return [predictions.images[pairs[row]] if row in pairs else None for row in range(len(wanted))]


def require_same_grades(truth: Split, predictions: Predictions) -> None:
    """Refuse predictions on another scale."""
    if list(map(fold, predictions.grades)) != list(map(fold, truth.grades)):
        raise OrdinalRCNNError(
            f"The predictions use the grades {' < '.join(predictions.grades)}, but {truth.name} "
            f"uses {' < '.join(truth.grades)}. Score a model on data with its own scale."
        )


def pair_classes(truth: Split, predictions: Predictions) -> dict[str, int]:
    """Map the predictions' class names to the split's ids. Another grade scale is refused.

    So is a model with none of the classes, unless whole photos have grades that can check it.
    """
    require_same_grades(truth, predictions)
    ids = {fold(name): index for index, name in enumerate(truth.classes)}
    shared = {name: ids[fold(name)] for name in predictions.classes if fold(name) in ids}
    shared |= {name: index for index, name in enumerate(truth.classes)}
    graded = any(sample.stated_level != UNGRADED for sample in truth.samples)
    if truth.classes and not graded and not any(name in shared for name in predictions.classes):
        raise OrdinalRCNNError(
            f"The predictions' classes ({first_few(predictions.classes)}) are none of those of "
            f"{truth.name} ({first_few(truth.classes)}). Check --dataset, or rename the classes."
        )
    return shared


def _places(root: Path, names: Sequence[str]) -> dict[str, int]:
    folder = photo_name(root.resolve())
    return {posixpath.normpath(posixpath.join(folder, x)): row for row, x in enumerate(names)}
