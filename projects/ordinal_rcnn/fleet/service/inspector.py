"""Runs the model and the policy on uploaded photos, and stores the result."""

import asyncio
import hashlib
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import IO, NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from ...inference import Predictor
from ...structures.errors import OrdinalRCNNError
from ...structures.names import photo_name
from ...structures.photo_prediction import PhotoPrediction
from ...structures.storage import PathLike
from ...structures.vehicles import name_key
from ..policy import find_blind_spots, load_policy
from ..verdicts import VERDICTS
from .database import Inspection
from .recorder import Period, Recorder, exif_periods, hash_photo_set
from .store import Store

logger = logging.getLogger(__name__)

MAX_NAME_LENGTH = 200


class _Result(NamedTuple):
    prediction: PhotoPrediction
    sha256: str
    periods: list[Period]


class Metrics:
    """One service's Prometheus metrics. No label holds anything that a client chose."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = Counter(
            "ordinal_rcnn_requests", "Answers", ["route", "status"], registry=self.registry
        )
        self.seconds = Histogram(
            "ordinal_rcnn_request_seconds", "Time to answer", ["route"], registry=self.registry
        )
        self.uploads = Gauge(
            "ordinal_rcnn_uploads_in_progress", "Uploads in the queue", registry=self.registry
        )
        self.photos = Counter(
            "ordinal_rcnn_photos", "Photos predicted", ["result"], registry=self.registry
        )
        self.verdicts = Counter(
            "ordinal_rcnn_inspections", "Inspections stored", ["verdict"], registry=self.registry
        )
        for verdict in VERDICTS:
            self.verdicts.labels(verdict)


class Inspector:
    """Runs one photo on each core, in the order of arrival. Call it from one event loop."""

    def __init__(self, predictor: Predictor, policy_path: PathLike, store: Store) -> None:
        self.predictor, self.store, self.metrics = predictor, store, Metrics()
        self.policy = load_policy(policy_path, predictor.header(store.photo_folder))
        for note in find_blind_spots(self.policy):
            logger.warning(note)
        self.recorder = Recorder(store, self.policy, policy_path)
        # A checkpoint runs one photo at a time, while a second thread decodes the next.
        workers = getattr(predictor.backend, "threads", 2)
        self._model_pool = ThreadPoolExecutor(workers, "predict")
        self._disk_pool = ThreadPoolExecutor(workers, "save")
        self._waiting = 0

    def close(self) -> None:
        """Wait for the photos in progress."""
        self._model_pool.shutdown()
        self._disk_pool.shutdown()

    async def predict(self, upload: UploadFile) -> PhotoPrediction:
        """Predict one photo, and store nothing."""
        (result,) = await self._predict_all([upload], None)
        return result.prediction

    async def inspect(
        self,
        new: Inspection,
        uploads: Sequence[UploadFile],
        views: Sequence[str | None],
        key: str | None,
        taken_at: datetime | None = None,
    ) -> Inspection:
        """Add photos to a vehicle's record, and return once they and their verdict are on the disk.

        Args:
            new: from `Recorder.begin`, with its `retakes`.
            views: one for each photo, or none.
            key: the idempotency key. A request that repeats it gets the first one's inspection.
            taken_at: the time of the photos whose EXIF data give none.
        """
        views = views if any(views) else ()  # a form may send the field empty
        if views and len(views) != len(uploads):
            raise OrdinalRCNNError(
                f"There are {len(views)} `views` for {len(uploads)} `photos`. Give one for each "
                "photo, in the same order, or none."
            )
        if new.retakes:
            _continue_from(await run_in_threadpool(self.store.get, new.retakes), new)
        new.idempotency_key = key
        if key and (first := await run_in_threadpool(self.store.find_by_key, key)):
            new.photos_sha256 = await run_in_threadpool(_hash_uploads, uploads)
            _check_same_request(first, new)
            return first
        try:
            results = await self._predict_all(uploads, new)
        except Exception:
            await run_in_threadpool(self.store.delete_photos, new)
            raise
        if taken_at:
            results = [x._replace(periods=x.periods or [(taken_at, taken_at)]) for x in results]
        # After a database error the photos stay until they expire: the commit may have happened.
        return await run_in_threadpool(self._save, new, results, views)

    async def _predict_all(
        self, uploads: Sequence[UploadFile], inspection: Inspection | None
    ) -> list[_Result]:
        run, names = asyncio.get_running_loop().run_in_executor, _unique_names(uploads)
        self._waiting += len(uploads)
        try:
            jobs = [
                run(self._model_pool, self._predict, upload.file, names[number], inspection, number)
                for number, upload in enumerate(uploads)
            ]
            # If one fails, the others must end before their files are deleted.
            await asyncio.gather(*jobs, return_exceptions=True)
        finally:
            self._waiting -= len(uploads)
        return [job.result() for job in jobs]

    def _predict(
        self, file: IO[bytes], name: str, inspection: Inspection | None, number: int
    ) -> _Result:
        content, saving = file.read(), None
        if inspection:
            saving = self._disk_pool.submit(self.store.save_photo, inspection, number, content)
        try:
            prediction = self.predictor.predict_or_error(
                content, name, single_core=self._waiting > 1
            )
        finally:
            if saving:
                saving.result()
        if inspection and prediction.error is not None:
            self.store.photo_path(inspection, number).unlink()
        self.metrics.photos.labels("read" if prediction.error is None else "unreadable").inc()
        periods = exif_periods(content) if prediction.error is None else []
        return _Result(prediction, hashlib.sha256(content).hexdigest(), periods)

    def _save(
        self, new: Inspection, results: Sequence[_Result], views: Sequence[str | None]
    ) -> Inspection:
        for number, (prediction, sha256, periods) in enumerate(results):
            if views and views[number]:
                prediction = prediction.model_copy(update={"columns": {"view": views[number]}})
            row = self.recorder.photo_row(number, prediction, sha256, periods)
            row.file = "kept" if prediction.error is None else "absent"
            new.photos.append(row)
        new.photos_sha256 = hash_photo_set([result.sha256 for result in results])
        stored = self.store.add([new])
        if stored is new:
            self.metrics.verdicts.labels(new.verdict).inc()
        else:
            _check_same_request(stored, new)
        return stored


def _continue_from(earlier: Inspection, retake: Inspection) -> None:
    """Give a retake the site and the rental of the inspection that it completes."""
    for column in ("vehicle", "rental", "phase"):
        given, known = getattr(retake, column), getattr(earlier, column)
        if given and name_key(given) != name_key(known or ""):
            raise OrdinalRCNNError(
                f"`retakes` names an inspection with another `{column}` than {given!r}. Give that "
                "of the photos to retake, or leave `retakes` out."
            )
    retake.site = retake.site or earlier.site
    retake.rental, retake.phase = retake.rental or earlier.rental, earlier.phase


def _check_same_request(first: Inspection, new: Inspection) -> None:
    """Refuse a key's second use for other photos, which the first verdict could wrongly clear."""
    columns = ("vehicle_key", "phase", "retakes", "photos_sha256")
    same_rental = name_key(first.rental or "") == name_key(new.rental or "")
    if not same_rental or any(getattr(first, each) != getattr(new, each) for each in columns):
        raise OrdinalRCNNError(
            "This Idempotency-Key was used for other photos, or for another vehicle or rental. "
            "Give each inspection a key of its own."
        )


def _hash_uploads(uploads: Sequence[UploadFile]) -> str:
    return hash_photo_set([hashlib.sha256(each.file.read()).hexdigest() for each in uploads])


def _unique_names(uploads: Sequence[UploadFile]) -> list[str]:
    """Return names for display only. Phones call every photo `image.jpg`, so number repeats."""
    names: list[str] = []
    for upload in uploads:
        given = photo_name(upload.filename or "").rpartition("/")[2]
        name = base = "".join(filter(str.isprintable, given))[-MAX_NAME_LENGTH:].strip() or "photo"
        while name in names:
            name = f"{base} ({len(names) + 1})" if name == base else f"{name}+"
        names.append(name)
    return names
