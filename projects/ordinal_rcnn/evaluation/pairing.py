"""Pairing a predictions file with a split: photos by file name, classes and grades by name."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..core.errors import OrdinalRCNNError, first_few
from ..core.grades import UNGRADED
from ..core.predictions import PhotoPrediction, Predictions
from ..core.records import Split
from ..core.tables import fold


def pair_photos(truth: Split, predictions: Predictions) -> list[PhotoPrediction | None]:
    """Return each true photo's prediction, or None where the predictions lack the photo.

    The first rule that pairs any photo is used for all: the same place on disk, the same file
    name, or one name ending with the other (predictions made from a parent or child folder).
    """
    wanted = [_parts(sample.file_name) for sample in truth.samples]
    given = [_parts(photo.file_name) for photo in predictions.images]
    repeated = ["/".join(name) for name, count in Counter(given).items() if count > 1]
    if repeated:
        raise OrdinalRCNNError(
            f"The predictions list {first_few(repeated)} more than once. Keep one entry a photo."
        )
    pairs = {}
    if predictions.root is not None:
        here, there = (_parts(Path(root).resolve()) for root in (truth.root, predictions.root))
        pairs = _same([here + name for name in wanted], [there + name for name in given])
    pairs = pairs or _same(wanted, given) or _same_ending(wanted, given)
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


_Name = tuple[str, ...]


def _parts(name: str | Path) -> _Name:
    parts = unicodedata.normalize("NFC", str(name)).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", "."))


def _same(wanted: Sequence[_Name], given: Sequence[_Name]) -> dict[int, int]:
    indices = {name: index for index, name in enumerate(given)}
    return {row: indices[name] for row, name in enumerate(wanted) if name in indices}


def _same_ending(wanted: Sequence[_Name], given: Sequence[_Name]) -> dict[int, int]:
    by_length = defaultdict(list)
    for row, index in _endings(wanted, given):
        by_length[len(given[index])].append((row, index))
    for index, row in _endings(given, wanted):
        by_length[len(wanted[row])].append((row, index))
    pairs: dict[int, int] = {}
    for length in sorted(by_length, reverse=True):
        taken = set(pairs.values())
        free = [pair for pair in by_length[length] if pair[0] not in pairs and pair[1] not in taken]
        rows: dict[int, int] = {}
        for row, index in free:
            if row in pairs:
                raise _ambiguous(wanted[row], given[pairs[row]], given[index])
            if index in rows:
                raise _ambiguous(given[index], wanted[rows[index]], wanted[row])
            pairs[row], rows[index] = index, row
    return pairs


def _endings(long: Sequence[_Name], short: Sequence[_Name]) -> list[tuple[int, int]]:
    indices = {name: index for index, name in enumerate(short)}
    return [
        (row, indices[name[start:]])
        for row, name in enumerate(long)
        for start in range(1, len(name))
        if name[start:] in indices
    ]


def _ambiguous(*names: _Name) -> OrdinalRCNNError:
    name, first, second = ("/".join(parts) for parts in names)
    return OrdinalRCNNError(
        f"Cannot pair the predictions with the truth: {name} could be {first} or {second}. "
        "Pass --images with the folder that the predictions were made from, or predict with "
        "--dataset and --split."
    )
