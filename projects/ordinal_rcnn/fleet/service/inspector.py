"""Takes uploaded photos through the model and the policy into the store."""

import asyncio
import hashlib
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import IO, NamedTuple

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from ...inference import Predictor
from ...structures.errors import OrdinalRCNNError
from ...structures.names import photo_name
from ...structures.photo_prediction import PhotoPrediction
from ...structures.storage import PathLike
from ...structures.tables import fold
from ..policy import load_policy
from ..vehicles import Vehicle
from ..verdicts import blind_spots, decide_vehicle
from .intake import (
    LONGEST_NAME,
    Occasion,
    describe_setup,
    new_inspection,
    photos_digest,
    relate_to_rental,
)
from .monitoring import Monitor
from .photo_files import Receipt
from .schema import Inspection
from .store import Store

logger = logging.getLogger(__name__)


class _Result(NamedTuple):
    entry: PhotoPrediction
    sha256: str | None


class Inspector:
    """Runs one photo on each core, in the order of arrival. Call it from one event loop."""

    def __init__(self, predictor: Predictor, policy_path: PathLike, store: Store) -> None:
        self.predictor, self.store, self.monitor = predictor, store, Monitor()
        self.policy = load_policy(policy_path, predictor.header(store.files.folder))
        for note in blind_spots(self.policy.model, self.policy):
            logger.warning(note)
        self.setup = describe_setup(self.policy, policy_path)
        store.register(self.setup)
        # A checkpoint runs one photo at a time, while a second thread decodes the next.
        lanes = getattr(predictor.backend, "threads", 2)
        self._lanes = ThreadPoolExecutor(lanes, "predict")
        self._disk = ThreadPoolExecutor(lanes, "keep")
        self._waiting = 0

    def close(self) -> None:
        """Finish what was begun."""
        self._lanes.shutdown()
        self._disk.shutdown()

    async def predict(self, upload: UploadFile) -> PhotoPrediction:
        """Predict one photo, and store nothing."""
        return (await self._predict_all([upload], None))[0].entry

    async def inspect(
        self, occasion: Occasion, uploads: Sequence[UploadFile], key: str | None = None
    ) -> Inspection:
        """Give a vehicle its verdict, and return once that and its photos are on the disk.

        Args:
            key: a request that repeats it gets the first one's inspection, and stores nothing.
        """
        if key and (first := await run_in_threadpool(self.store.with_key, key)):
            hashes = await run_in_threadpool(lambda: [_hash(each.file) for each in uploads])
            return _repeated(first, occasion, photos_digest(hashes))
        receipt = Receipt()
        try:
            results = await self._predict_all(uploads, receipt)
        except Exception:
            await run_in_threadpool(self.store.files.delete, receipt)
            raise
        return await run_in_threadpool(self._record, receipt, occasion, results, key)

    async def _predict_all(
        self, uploads: Sequence[UploadFile], receipt: Receipt | None
    ) -> list[_Result]:
        loop = asyncio.get_running_loop()
        self._waiting += len(uploads)
        try:
            jobs = [
                loop.run_in_executor(self._lanes, self._predict, each.file, name, receipt, number)
                for number, (each, name) in enumerate(zip(uploads, _names(uploads), strict=True))
            ]
            # If one fails, the others must end before their files are cleared away.
            await asyncio.gather(*jobs, return_exceptions=True)
        finally:
            self._waiting -= len(uploads)
        return [job.result() for job in jobs]

    def _predict(self, file: IO[bytes], name: str, receipt: Receipt | None, number: int) -> _Result:
        content = file.read()
        kept = receipt and self._disk.submit(self.store.files.keep, receipt, number, content)
        try:
            entry = self.predictor.entry(content, name, busy=self._waiting > 1)
        finally:
            sha256 = kept.result() if kept else None
        if receipt and entry.error is not None:
            self.store.files.path(receipt, number).unlink()
        self.monitor.photos.labels("read" if entry.error is None else "unreadable").inc()
        return _Result(entry, sha256)

    def _record(
        self, receipt: Receipt, occasion: Occasion, results: Sequence[_Result], key: str | None
    ) -> Inspection:
        # After a database error the photos stay until they expire: the commit may have happened.
        vehicle = Vehicle(occasion.vehicle, [each.entry for each in results])
        decision = decide_vehicle(vehicle, self.policy)
        hashes = [each.sha256 for each in results]
        new = new_inspection(receipt, occasion, decision, hashes, self.policy, self.setup)
        new.idempotency_key = key
        stored = self.store.add(new, partial(relate_to_rental, new, policy=self.policy))
        if stored is not new:
            self.store.files.delete(receipt)
            return _repeated(stored, occasion, new.photos_sha256)
        self.monitor.verdicts.labels(new.verdict).inc()
        return new


def _repeated(first: Inspection, occasion: Occasion, photos_sha256: str) -> Inspection:
    """Refuse a key's second use for other photos, which the first verdict would wrongly clear."""
    given = (fold(occasion.vehicle), occasion.rental, occasion.phase, photos_sha256)
    if given != (first.vehicle_key, first.rental, first.phase, first.photos_sha256):
        raise OrdinalRCNNError(
            "This Idempotency-Key was used for other photos, or for another vehicle or rental. "
            "Give each inspection a key of its own."
        )
    return first


def _hash(file: IO[bytes]) -> str:
    return hashlib.sha256(file.read()).hexdigest()


def _names(uploads: Sequence[UploadFile]) -> list[str]:
    """Name the photos, as text only. Phones call each one `image.jpg`, so repeats get a number."""
    names: list[str] = []
    for upload in uploads:
        given = photo_name(upload.filename or "").rpartition("/")[2]
        name = base = "".join(filter(str.isprintable, given))[-LONGEST_NAME:].strip() or "photo"
        while name in names:
            name = f"{base} ({len(names) + 1})" if name == base else f"{name}+"
        names.append(name)
    return names
