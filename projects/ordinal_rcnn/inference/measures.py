"""Measuring the photos of another program's predictions, so that a policy can check them."""

from contextlib import suppress
from pathlib import Path

from ..structures.photo_prediction import PhotoPrediction
from ..structures.photos import PhotoError, locate_photo, read_photo
from ..structures.predictions import Predictions


def with_measures(run: Predictions) -> Predictions:
    """Return predictions in which each photo that has no measures, and opens, is measured."""
    if run.root is None:
        return run
    return run.model_copy(update={"images": [_measured(each, run.root) for each in run.images]})


def _measured(photo: PhotoPrediction, root: Path) -> PhotoPrediction:
    if photo.error is None and photo.brightness is None:
        with suppress(PhotoError):  # `decide` warns of the photos that stay unmeasured
            read = read_photo(locate_photo(root, photo.file_name), lambda *_: (1, 1), measure=True)
            measures = read.measures
            stated = photo.model_dump(include=set(measures), exclude_none=True)
            return photo.model_copy(update=measures | stated)
    return photo
