"""Predicting on a Ray cluster: workers run the `Predictor`, and the caller keeps the journal."""

import logging
import os
import re
import socket
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ..structures.errors import OrdinalRCNNError, import_extra
from ..structures.photo_prediction import PhotoPrediction
from ..structures.storage import reaching
from .inputs import Input
from .long_run import Stream
from .predictor import Predictor

_BATCH = 16
"""The maximum number of photos in one task. If a worker dies, its task is done again."""
_RETRIES = 5


class _Worker:
    """A Ray actor that holds the model."""

    def __init__(self, load: Callable[[Path], Predictor], name: str, weights: bytes) -> None:
        self._load, self._name, self._weights = load, name, weights

    @cached_property
    def _predictor(self) -> Predictor:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, self._name)
            path.write_bytes(self._weights)
            return self._load(path)

    def predict(self, photos: Sequence[Input]) -> list[PhotoPrediction]:
        return list(self._predictor.stream(photos)) if photos else []


def _distribute(
    batches: list[Sequence[Input]], start_worker: Callable[[], Any], workers: int
) -> Iterator[PhotoPrediction]:
    """Give each idle worker the next batch, and yield the results as they come.

    One more worker always waits for room, so the pool grows when a node joins the cluster.
    """
    import ray

    # A new worker's first task is empty, and only shows that it has started.
    starting = {each.predict.remote([]): each for each in (start_worker() for _ in range(workers))}
    busy: dict[Any, Any] = {}
    todo = deque(batches)
    while todo or busy:
        if todo and not starting:
            spare = start_worker()
            starting[spare.predict.remote([])] = spare
        (task,), _ = ray.wait([*busy, *starting])
        worker = busy.pop(task) if task in busy else starting.pop(task)
        yield from ray.get(task)
        if todo:
            busy[worker.predict.remote(todo.popleft())] = worker
        else:
            ray.kill(worker)  # a worker that has to be restarted may need its room


@contextmanager
def on_cluster(
    address: str,
    load: Callable[..., Predictor],
    name: str,
    weights: bytes,
    *,
    cores: int = 1,
    gpus: int = 0,
) -> Iterator[Stream]:
    """Join a Ray cluster, and yield a stream that predicts there.

    Args:
        load: makes a worker's predictor from its copy of the model and a `device`.
        name: the name of the model's file, whose bytes are `weights`.
        cores, gpus: what each worker is given.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray = import_extra("ray", "ray")

    # Ray shows a worker only the GPU that it was given, but shows all to one that was given none.
    load_on_worker = partial(load, device="cuda" if gpus else "cpu")

    def stream(photos: Sequence[Input]) -> Iterator[PhotoPrediction]:
        if not photos:
            return
        free = ray.cluster_resources()
        workers = int(min(free.get("CPU", 0) // cores, free.get("GPU", 0) if gpus else len(photos)))
        if not workers:
            raise OrdinalRCNNError(
                f"The Ray cluster at {address} has no room for a worker with {cores} cores and "
                f"{gpus} GPUs. Add a node, or change --threads or --device."
            )
        size = max(1, min(_BATCH, len(photos) // (4 * workers)))
        batches = [photos[start : start + size] for start in range(0, len(photos), size)]
        actor = ray.remote(
            num_cpus=cores, num_gpus=gpus, max_restarts=-1, max_task_retries=_RETRIES
        )(_Worker)
        start_worker = partial(actor.remote, load_on_worker, name, ray.put(weights))
        try:
            yield from _distribute(batches, start_worker, workers)
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), OrdinalRCNNError):
                raise OrdinalRCNNError(f"On a Ray worker: {cause}") from None
            raise OrdinalRCNNError(
                f"The Ray cluster at {address} failed: {str(error).strip().splitlines()[-1]}\n"
                "Check that every node has this release of Ordinal R-CNN and enough memory, then "
                "run the same command with --resume."
            ) from None

    with reaching(f"the Ray cluster at {address}", "join", "Check it with `ray status`"):
        if server := re.fullmatch(r"([\w.-]+):(\d+)", address):  # Ray would try for minutes
            socket.create_connection((server[1], int(server[2])), timeout=10).close()
        ray.init(address, include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
    try:
        yield stream
    finally:
        ray.shutdown()
