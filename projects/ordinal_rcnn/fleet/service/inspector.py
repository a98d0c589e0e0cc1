"""Runs the model and the policy on uploaded photos, and stores the result."""

import asyncio
import hashlib
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from ...inference import Predictor
from ...structures.errors import OrdinalRCNNError
from ...structures.names import photo_name
from ...structures.photo_prediction import PhotoPrediction
from ...structures.storage import PathLike
from ..policy import find_blind_spots, load_policy
from ..vehicles import Vehicle
from ..verdicts import VERDICTS, decide_vehicle
from .database import Inspection
from .recorder import Recorder, hash_photo_set
from .store import Store

logger = logging.getLogger(__name__)

MAX_NAME_LENGTH = 200

_Result = tuple[PhotoPrediction, str | None]
"""A photo's prediction and, if it was stored, its SHA-256."""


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
        [(prediction, _)] = await self._predict_all([upload], None)
        return prediction

    async def inspect(
        self, new: Inspection, uploads: Sequence[UploadFile], key: str | None
    ) -> Inspection:
        """Give a vehicle its verdict, and return once that and its photos are on the disk.

        Args:
            new: from `Recorder.begin`.
            key: the idempotency key. A request that repeats it gets the first one's inspection.
        """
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
        # After a database error the photos stay until they expire: the commit may have happened.
        return await run_in_threadpool(self._decide_and_save, new, results)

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
            sha256 = saving.result() if saving else None
        if inspection and prediction.error is not None:
            self.store.photo_path(inspection, number).unlink()
        self.metrics.photos.labels("read" if prediction.error is None else "unreadable").inc()
        return prediction, sha256

    def _decide_and_save(self, new: Inspection, results: Sequence[_Result]) -> Inspection:
        vehicle = Vehicle(new.vehicle, [prediction for prediction, _ in results])
        decision = decide_vehicle(vehicle, self.policy)
        self.recorder.fill(new, decision, [sha256 for _, sha256 in results])
        stored = self.recorder.save(new)
        if stored is new:
            self.metrics.verdicts.labels(new.verdict).inc()
        else:
            _check_same_request(stored, new)
        return stored


def _check_same_request(first: Inspection, new: Inspection) -> None:
    """Refuse a key's second use for other photos, which the first verdict could wrongly clear."""
    columns = ("vehicle_key", "rental", "phase", "photos_sha256")
    if any(getattr(first, column) != getattr(new, column) for column in columns):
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
