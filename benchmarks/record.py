#!/usr/bin/env python
"""Measure how an upload slows as its record and the store grow, and `depot export`'s memory."""

import base64
import hashlib
import io
import tempfile
import time
import tracemalloc
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from PIL import Image
from sqlalchemy import insert

from ordinal_rcnn.fleet.policy import load_policy
from ordinal_rcnn.fleet.service.database import Inspection, StoredPhoto
from ordinal_rcnn.fleet.service.labels import export_labels
from ordinal_rcnn.fleet.service.recorder import Recorder
from ordinal_rcnn.fleet.service.store import Store
from ordinal_rcnn.structures.copies import bucket
from ordinal_rcnn.structures.photo_prediction import PhotoPrediction
from ordinal_rcnn.structures.predictions import Predictions

PHOTOS = 4
RANDOM = np.random.default_rng(0)
SCENE = RANDOM.integers(70, 180, (16, 16))


def fingerprint() -> str:
    """Return that of a fixed camera's photo: one scene, in which the light varies by 10 levels."""
    light = RANDOM.normal(0, 10, (4, 2)).repeat(4, 0).repeat(8, 1)
    return base64.b64encode((SCENE + light).astype(np.uint8).tobytes()).decode()


def inspection(recorder: Recorder, vehicle: str, photos: int) -> Inspection:
    new = recorder.begin(vehicle, None, None, None)
    new.photos_sha256 = new.id
    for number in range(photos):
        photo = PhotoPrediction(file_name=f"{number}.jpg", width=640, height=480, detections=[])
        photo = photo.model_copy(update={"fingerprint": fingerprint()})
        digest = hashlib.sha256(f"{new.id}{number}".encode()).hexdigest()
        new.photos.append(recorder.photo_row(number, photo, digest, []))
    return new


def measure_uploads(store: Store, recorder: Recorder) -> None:
    print(f"earlier inspections of {PHOTOS} photos, CPU ms to store one more, ratio to the first")
    first = None
    for size in (1, 30, 365):
        vehicle = f"van{size}"
        store.add([inspection(recorder, vehicle, PHOTOS)])
        with store.sessions.begin() as session:
            for arrival in range(2, size + 1):
                row = inspection(recorder, vehicle, PHOTOS)
                row.arrival, row.part = arrival, 0
                session.add(row)
        timings = []
        for _ in range(5):
            started = time.process_time()
            store.add([inspection(recorder, vehicle, PHOTOS)])
            timings.append(time.process_time() - started)
        first = first or min(timings)
        print(f"{size:6} {1000 * min(timings):8.1f} {min(timings) / first:6.1f}")


def measure_search(store: Store, recorder: Recorder) -> None:
    print("other photos in the store, CPU ms to store a new vehicle's, ratio to the first")
    holder, first = store.add([inspection(recorder, "others", 1)]), None
    row = {x.key: getattr(holder.photos[0], x.key) for x in StoredPhoto.__mapper__.column_attrs}
    for before, size in ((1, 1000), (1000, 100_000)):
        rows = [
            row | {"number": number, "fingerprint": (text := fingerprint()), "bucket": bucket(text)}
            for number in range(before, size)
        ]
        with store.sessions.begin() as session:
            session.execute(insert(StoredPhoto), rows)
        timings = []
        for attempt in range(5):
            new, started = inspection(recorder, f"car{size}-{attempt}", PHOTOS), time.process_time()
            store.add([new])
            timings.append(time.process_time() - started)
        first = first or min(timings)
        print(f"{size:6} {1000 * min(timings):8.1f} {min(timings) / first:6.1f}")


def measure_export(store: Store, recorder: Recorder, folder: Path) -> None:
    print("graded photos, peak MB of Python objects in an export, ratio to the first")
    content, first = io.BytesIO(), None
    Image.new("RGB", (8, 8)).save(content, "JPEG")
    for before, size in ((0, 1000), (1000, 4000)):
        for stored in range(before, size, 100):
            row = inspection(recorder, f"bus{stored}", 100)
            store.photo_path(row, 0).parent.mkdir(parents=True)
            for photo in row.photos:
                photo.file, photo.staff_level, photo.graded_at = "kept", 1, datetime.now(UTC)
                store.photo_path(row, photo.number).write_bytes(content.getvalue())
            store.add([row])
        tracemalloc.start()
        export_labels(store, folder / f"export{size}", 0.2)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        first = first or peak
        print(f"{size:6} {peak / 1e6:8.1f} {peak / first:6.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, closing(Store(Path(name, "data"))) as opened:
        path = Path(name, "policy.yaml")
        path.write_text("rules: [{grade_at_least: heavy, min_score: 0.5}]", encoding="utf-8")
        header = Predictions(classes=["mud"], grades=["light", "heavy"], images=[])
        maker = Recorder(opened, load_policy(path, header), path)
        measure_uploads(opened, maker)
        measure_export(opened, maker, Path(name))
        measure_search(opened, maker)
