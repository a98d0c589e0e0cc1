"""The `Predictor`: read a photo, run a backend on it, and postprocess the output."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image
from tqdm import tqdm

from ..structures.annotations import Box, Split
from ..structures.detections import NetworkOutput
from ..structures.errors import ModelError, OrdinalRCNNError
from ..structures.names import photo_name
from ..structures.photo_prediction import ErrorCode, PhotoPrediction
from ..structures.photos import Photo, PhotoError, PhotoLike, read_photo, source_name
from ..structures.predictions import DEFAULT_SCORE_THRESHOLD, Predictions, empty_predictions
from ..structures.storage import PathLike, is_path, is_remote
from .backends import Backend, OnnxBackend
from .inputs import Input, Inputs, find_inputs, split_inputs
from .postprocess import postprocess
from .tiling import detect_in_tiles

Transform = Callable[[Image.Image], Image.Image]

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

REMOTE_READERS = 8
"""Photos that are fetched at once, to hide a bucket's latency."""

_SEVERAL = "it holds several pages or frames"

_TORCH_LOCK = threading.RLock()
"""Held while a torch model runs, because some timm backbones keep state in hooks."""


class Predictor:
    """Finds and grades regions in photos. `load_predictor` makes one.

    Attributes:
        card: the model's description, read at every call.
        score_threshold: the minimum score of a detection that is kept.
    """

    def __init__(self, backend: Backend, score_threshold: float = DEFAULT_SCORE_THRESHOLD) -> None:
        if not 0 <= score_threshold <= 1:
            raise OrdinalRCNNError(
                f"The score threshold is {score_threshold}. Give a number from 0 to 1."
            )
        self.backend = backend
        self.card = backend.card
        self.score_threshold = score_threshold

    def __call__(self, photo: PhotoLike, name: str | None = None) -> PhotoPrediction:
        """Predict one photo. Several threads may call this at once.

        Args:
            photo: a path or URL, bytes, an open file, a Pillow image or an RGB array.
            name: the result's `file_name`; by default the file's own.

        Raises:
            OrdinalRCNNError: the photo cannot be read, or the model is broken.
        """
        return self._predict(self.backend, self._read(photo), name_photo(photo, name))

    def predict_or_error(
        self, photo: PhotoLike, name: str | None = None, *, single_core: bool = False
    ) -> PhotoPrediction:
        """Predict one photo. If it cannot be read, the result has an `error` and nothing is raised.

        Args:
            single_core: keep an ONNX model to one core, because other threads are predicting too.
        """
        try:
            read = self._read(photo, single_core)
        except PhotoError as error:
            return _failed(name_photo(photo, name), error)
        backend = self.backend
        if single_core and isinstance(backend, OnnxBackend):
            backend = backend.on_one_core
        return self._predict(backend, read, name_photo(photo, name))

    def predict(self, *paths: PathLike | Sequence[PathLike]) -> Predictions:
        """Predict files, folders, manifests or their URLs. An unreadable photo gets its `error`."""
        flat: list[Any] = []
        for each in paths:
            flat += each if isinstance(each, list | tuple) else [each]
        if not all(map(is_path, flat)):
            raise OrdinalRCNNError(
                "predict() takes paths. For other photos, call predictor(photos)."
            )
        return self.predict_inputs(find_inputs(flat))

    def predict_split(self, split: Split, transform: Transform | None = None) -> Predictions:
        """Predict a dataset's split, in its order.

        Args:
            transform: changes each photo after it has been resized for the network, and keeps
                its size. It is called in the photos' order.
        """
        return self.predict_inputs(split_inputs(split), transform)

    def grade(self, photo: PhotoLike, boxes: Sequence[Box], classes: Sequence[int]) -> np.ndarray:
        """Return the (R, K) grade probabilities, calibrated if the model is, of given boxes.

        Args:
            boxes: x, y, width and height, in pixels of the upright photo.
            classes: each box's index into the model's classes.
        """
        if not len(boxes):
            return np.zeros((0, len(self.card.grades)))
        read = self._read(photo)
        corners = np.array(boxes, dtype=np.float64)
        corners[:, 2:] += corners[:, :2]
        corners *= np.tile(np.divide(read.image.size, (read.width, read.height)), 2)
        with _TORCH_LOCK:
            probs = self.backend.grade(np.array(read.image), corners, np.array(classes))
        return self.card.calibration.apply(probs) if self.card.calibration else probs

    def stream(
        self, photos: Sequence[Input], transform: Transform | None = None
    ) -> Iterator[PhotoPrediction]:
        """Yield each photo's result in order, decoding the next ones while the network runs."""
        backend, workers = self.backend, 1
        # Much of a detector's graph runs on one core, so a photo for each core is the quickest.
        if isinstance(backend, OnnxBackend) and len(photos) >= 2 * backend.threads:
            backend, workers = backend.on_one_core, backend.threads

        def read(photo: Input) -> tuple[Input, Photo | PhotoError]:
            if photo.fault:
                return photo, PhotoError(photo.file_name, photo.fault, missing=not photo.path)
            try:
                return photo, self._read(photo.path, single_core=len(photos) > 1)
            except PhotoError as error:
                return photo, error

        def change(item: tuple[Input, Photo | PhotoError]) -> tuple[Input, Photo | PhotoError]:
            source, photo = item
            if transform and isinstance(photo, Photo):
                return source, replace(photo, image=transform(photo.image))
            return item

        def predict(item: tuple[Input, Photo | PhotoError]) -> PhotoPrediction:
            source, photo = item
            if isinstance(photo, PhotoError):
                result = _failed(source.file_name, photo)
            else:
                result = self._predict(backend, photo, source.file_name)
            result.group, result.columns = source.group, dict(source.columns)
            return result

        readers = REMOTE_READERS if photos and is_remote(photos[0].path) else 2
        ready = map(change, in_threads(read, photos, max(readers, workers)))
        return in_threads(predict, ready, workers) if workers > 1 else map(predict, ready)

    def header(self, root: Path) -> Predictions:
        """Return predictions that describe this model and hold no photo yet."""
        return empty_predictions(
            self.card, self.score_threshold, root=root, weights=self.backend.path
        )

    def predict_inputs(self, inputs: Inputs, transform: Transform | None = None) -> Predictions:
        """Predict the photos that `find_inputs` or `split_inputs` listed."""
        predictions = self.header(inputs.root)
        predictions.passed_over = list(inputs.passed_over)
        results = self.stream(inputs.photos, transform)
        predictions.images += tqdm(
            results, total=len(inputs.photos), unit="photo", leave=False, disable=None
        )
        return predictions

    def _read(self, photo: PhotoLike, single_core: bool = False) -> Photo:
        two_cores = _has_spare_core(self.backend) and not single_core
        read = read_photo(photo, self.card.preprocessing.resized, measure=True, two_cores=two_cores)
        if read.is_one_of_several:
            raise PhotoError(source_name(photo), _SEVERAL)
        return read

    def _predict(self, backend: Backend, photo: Photo, file_name: str) -> PhotoPrediction:
        # A photo's level must not depend on how high the caller set the threshold. Backends keep
        # the scores above it; subtracting 1e-6 also keeps those that round up to it.
        threshold = min(self.score_threshold, DEFAULT_SCORE_THRESHOLD) - 1e-6

        def detect(rgb: np.ndarray) -> NetworkOutput:
            with nullcontext() if isinstance(backend, OnnxBackend) else _TORCH_LOCK:
                output = backend.detect(rgb, threshold)
            if not output.is_finite():
                raise ModelError(backend.path, f"its output for {file_name} is not a number")
            return output

        # Much of an ONNX graph runs on one core, so another can measure the quality meanwhile.
        rgb = np.array(photo.image)  # first, or this would wait for the other thread's Python
        with ThreadPoolExecutor(1) as pool:
            measures = pool.submit(lambda: photo.measures) if _has_spare_core(backend) else None
            output = detect_in_tiles(rgb, detect, self.card.preprocessing)
        result = postprocess(output, photo, self.card, file_name, self.score_threshold)
        result.resolution = round(max(photo.width, photo.height) / max(photo.image.size), 3)
        return result.model_copy(update=measures.result() if measures else photo.measures)


def _has_spare_core(backend: Backend) -> bool:
    return isinstance(backend, OnnxBackend) and backend.threads > 1


def _failed(file_name: str, error: PhotoError) -> PhotoPrediction:
    code: ErrorCode | None = "missing" if error.missing else None
    if error.reason == _SEVERAL:
        code = "several"
    return PhotoPrediction(file_name=file_name, error=error.reason, error_code=code)


def name_photo(photo: PhotoLike, given: str | None) -> str:
    """Return the `file_name` of a photo that is predicted alone."""
    return photo_name(given or "") or photo_name(source_name(photo)).rpartition("/")[2] or "image"


def in_threads(
    function: Callable[[_Item], _Result], items: Iterable[_Item], threads: int
) -> Iterator[_Result]:
    """Map in order. Unlike `Executor.map`, this holds only a few items at a time."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[_Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
