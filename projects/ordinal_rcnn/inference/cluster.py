"""Predicting on a Ray cluster: workers run the `Predictor`, and the caller keeps the journal."""

import json
import logging
import os
import re
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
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
    def __init__(self, load: Callable[[Path], Predictor], name: str, weights: Any) -> None:
        import ray

        self._folder = tempfile.TemporaryDirectory()
        self._load, self._path = load, Path(self._folder.name, name)
        self._path.write_bytes(ray.get(weights))
        self._predictor: Predictor | None = None

    def __call__(self, task: dict[str, str]) -> dict[str, str]:
        # JSON text, since Arrow would change the results' types and refuses some file names.
        try:
            self._predictor = self._predictor or self._load(self._path)
            results = self._predictor.stream([Input(*row) for row in json.loads(task["photos"])])
            return {"lines": "\n".join(each.model_dump_json() for each in results), "refusal": ""}
        except OrdinalRCNNError as error:
            return {"lines": "", "refusal": str(error)}
        finally:
            self._folder.cleanup()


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
    import_extra("ray.data", "ray")
    import ray.data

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
        rows = [photo._replace(columns=dict(photo.columns)) for photo in photos]
        tasks = [{"photos": json.dumps(rows[at : at + size])} for at in range(0, len(rows), size)]
        done: Any = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map(
            _Worker,
            fn_constructor_args=(load_on_worker, name, ray.put(weights)),
            # The pool grows if nodes join the cluster.
            compute=ray.data.ActorPoolStrategy(
                min_size=1, initial_size=min(workers, len(tasks)), max_size=len(tasks)
            ),
            num_cpus=cores,
            num_gpus=gpus,
            max_restarts=-1,
            max_task_retries=_RETRIES,
        )
        try:
            for batch in done.iter_batches(batch_size=None, batch_format="pyarrow"):
                for task in batch.to_pylist():
                    if task["refusal"]:
                        raise OrdinalRCNNError(f"On a Ray worker: {task['refusal']}")
                    yield from map(PhotoPrediction.model_validate_json, task["lines"].split("\n"))
        except ray.exceptions.RayError as error:
            raise OrdinalRCNNError(
                f"The Ray cluster at {address} failed: {str(error).strip().splitlines()[-1]}\n"
                "Check that every node has this release of Ordinal R-CNN and enough memory, then "
                "run the same command with --resume."
            ) from None

    with reaching(f"the Ray cluster at {address}", "join", "Check it with `ray status`"):
        if server := re.fullmatch(r"([\w.-]+):(\d+)", address):  # Ray would try for minutes
            socket.create_connection((server[1], int(server[2])), timeout=10).close()
        ray.init(address, include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
    ray.data.DataContext.get_current().enable_progress_bars = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    try:
        yield stream
    finally:
        ray.shutdown()
