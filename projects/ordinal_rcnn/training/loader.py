"""A training loader in which a batch depends on the seed and the iteration alone."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import DatasetCatalog, DatasetFromList
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset

from ..modeling.views import add_scenes
from ..structures.errors import OrdinalRCNNError
from .mapper import OrdinalDatasetMapper
from .model_labelled import model_labelled_dicts

Record = dict[str, Any]

_MIN_COUNT = 10
"""A pair in fewer photos than this is repeated as if it were in this many."""


def repeat_factors(dicts: list[Record], threshold: float) -> np.ndarray:
    """Return how often to draw each photo, by its rarest (class, grade) pair.

    A pair that a share f of the photos shows is repeated sqrt(threshold / f) times, and at
    least once, as in LVIS (arXiv 1908.03195).
    """
    pairs = [
        {(x["category_id"], x["grade"]) for x in record["annotations"] if "pseudo_label" not in x}
        for record in dicts
    ]
    counts, total = Counter(pair for shown in pairs for pair in shown), len(dicts)
    rarest = np.array([min((counts[pair] for pair in shown), default=total) for shown in pairs])
    return np.sqrt(threshold * total / rarest.clip(min(_MIN_COUNT, total))).clip(1)


class _SampledDataset(Dataset):
    """An endless sequence of mapped photos. Each epoch samples them in proportion to `repeats`."""

    def __init__(
        self,
        dicts: list[Record],
        repeats: np.ndarray,
        mapper: Callable[[Record], Record],
        seed: int,
    ) -> None:
        self._dicts, self._mapper, self._seed = DatasetFromList(dicts, copy=False), mapper, seed
        self._repeats = repeats
        shares = repeats * [record.get("frequency", 1.0) for record in dicts]
        self._bounds = shares.cumsum() / shares.mean()
        self._epoch, self._order = -1, np.arange(0)

    def __getitem__(self, draw: int) -> Record:
        epoch, position = divmod(draw, len(self._dicts))
        if epoch != self._epoch:
            self._epoch = epoch
            rng = np.random.default_rng([self._seed, epoch])
            # Systematic sampling: evenly spaced points, in random order.
            points = rng.permutation(len(self._dicts)) + rng.random()
            self._order = np.searchsorted(self._bounds[:-1], points, side="right")
        np.random.seed([self._seed, draw])  # Detectron2's augmentations use the global generator
        row = self._order[position]
        # The weight undoes the oversampling for the photo head, which must see the true rates.
        return self._mapper(self._dicts[row]) | {"weight": 1 / float(self._repeats[row])}


class TrainLoader:
    """Yields this process's share of each batch, from iteration `start_iter` on.

    The batches are the same for any number of workers, so a resumed run sees what an unbroken
    one would have seen. `dicts` and `start_iter` may be set until the first batch is read.
    """

    start_iter = 0

    @configurable
    def __init__(
        self,
        dicts: list[Record],
        *,
        mapper: Callable[[Record], Record],
        total_batch_size: int,
        seed: int,
        repeat_threshold: float = 0.0,
        num_workers: int = 0,
    ) -> None:
        if total_batch_size % comm.get_world_size():
            raise OrdinalRCNNError(
                f"SOLVER.IMS_PER_BATCH is {total_batch_size}, which {comm.get_world_size()} "
                "processes cannot share. Make it a multiple of their number."
            )
        self.dicts = dicts
        self._mapper, self._seed, self._repeat_threshold = mapper, seed, repeat_threshold
        self._total_batch_size, self._num_workers = total_batch_size, num_workers

    @classmethod
    def from_config(cls, cfg: CfgNode, mapper: Any = None) -> dict[str, Any]:
        dicts = [record for name in cfg.DATASETS.TRAIN for record in DatasetCatalog.get(name)]
        if cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS:
            dicts = [record for record in dicts if record["annotations"] or record.get("level", 0)]
        if cfg.MODEL.PHOTO_HEAD.ENABLED < 1 and not cfg.MODEL.TEACHER.WEIGHTS:
            dicts = [record for record in dicts if record.get("boxed", True)]
        return {
            "dicts": add_scenes(dicts + model_labelled_dicts(cfg)),
            "mapper": mapper or OrdinalDatasetMapper(cfg, is_train=True),
            "total_batch_size": cfg.SOLVER.IMS_PER_BATCH,
            "seed": cfg.SEED,
            "repeat_threshold": cfg.DATALOADER.REPEAT_THRESHOLD,
            "num_workers": cfg.DATALOADER.NUM_WORKERS,
        }

    def __iter__(self) -> Iterator[list[Record]]:
        size, repeats = self._total_batch_size, repeat_factors(self.dicts, self._repeat_threshold)
        batches = (
            list(range(start + comm.get_rank(), start + size, comm.get_world_size()))
            for start in itertools.count(self.start_iter * size, size)
        )
        yield from DataLoader(
            _SampledDataset(self.dicts, repeats, self._mapper, self._seed),
            batch_sampler=batches,
            num_workers=self._num_workers,
            collate_fn=list,
            generator=torch.Generator(),  # or it would draw its seed from the global generator
        )
