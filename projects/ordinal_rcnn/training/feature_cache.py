"""A frozen backbone's features, kept on disk and shared between runs."""

import hashlib
import logging
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import diskcache
import safetensors.torch
import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..modeling.devices import mixed_precision_type
from ..modeling.vit import ViT

logger = logging.getLogger(__name__)

_CACHE_ERRORS = (OSError, sqlite3.Error, diskcache.Timeout)
_MIN_FREE_BYTES = 2 * 10**9
"""The cache leaves this much of its disk free, for the run's checkpoints."""


class FeatureCache:
    """Wraps a ViT's frozen part, so that an image's features are computed only once.

    The key is a hash of the frozen weights and of the image's pixels, so it covers the photo, its
    size and its view, and nothing can go stale. Each image is computed alone and rounded to half
    precision whether or not it is then stored, so a run's result does not depend on the cache,
    and a cache that fails only slows it down.

    Args:
        gigabytes: past this size, the oldest entries are evicted.
        mixed: compute in mixed precision, on a device where that is faster.
        exact: round nothing, so that results are those of a model with no cache.

    Attributes:
        misses, miss_seconds: how many images it has had to compute, and the time that they took.
    """

    def __init__(
        self, vit: ViT, folder: str, gigabytes: float, mixed: bool = False, exact: bool = False
    ) -> None:
        self._mixed, self._exact, self._capacity = mixed and not exact, exact, gigabytes * 1e9
        self.misses, self.miss_seconds, self._miss_bytes = 0, 0.0, 0
        self._folder, self._writable = Path(folder).expanduser(), gigabytes > 0
        self._store: diskcache.Cache | None = None
        try:
            # With the least recently used evicted, every read would write, and fail on a full disk.
            self._store = diskcache.Cache(
                self._folder,
                size_limit=int(gigabytes * 1e9),
                eviction_policy="least-recently-stored",
            )
        except _CACHE_ERRORS as error:
            self._stop_storing(error)
        self._weights_hash = hashlib.sha256(repr((vit.out_blocks, vit.frozen_blocks)).encode())
        for name, parameter in vit.named_parameters():
            if not parameter.requires_grad:
                self._weights_hash.update(name.encode() + parameter.cpu().numpy().tobytes())

    @torch.no_grad()
    def __call__(self, compute: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        features = [self._features(compute, image).float() for image in images]
        return torch.stack(features).to(images.device)

    def _features(self, compute: Callable[[Tensor], Tensor], image: Tensor) -> Tensor:
        device = image.device.type
        precision = mixed_precision_type(image.device) if self._mixed else None
        digest = self._weights_hash.copy()
        digest.update(repr((image.shape, device, "exact" if self._exact else precision)).encode())
        digest.update(image.cpu().contiguous().numpy())
        if stored := self._read(digest.hexdigest()):
            try:
                return safetensors.torch.load(stored)["features"]
            except safetensors.SafetensorError:
                pass  # the entry was cut short, as by a power failure: compute it again
        start, limit = time.perf_counter(), torch.finfo(torch.float16).max
        with torch.autocast(device, precision, enabled=precision is not None):
            features = compute(image[None])[0].float().cpu()
        if not self._exact:
            features = features.clamp(-limit, limit).half()
        self._write(digest.hexdigest(), features)
        self.misses += 1
        self.miss_seconds += time.perf_counter() - start
        self._miss_bytes += features.nbytes
        return features

    def can_hold(self, count: int) -> bool:
        """Tell whether that many images like those computed so far will stay in the cache."""
        return self._writable and count * self._miss_bytes <= self._capacity * self.misses

    def _read(self, key: str) -> bytes | None:
        try:
            return None if self._store is None else self._store.get(key)
        except _CACHE_ERRORS as error:
            self._store = None
            self._stop_storing(error)
            return None

    def _write(self, key: str, features: Tensor) -> None:
        if self._store is None or not self._writable:
            return
        try:
            if shutil.disk_usage(self._folder).free < _MIN_FREE_BYTES:
                self._stop_storing("the disk is nearly full")
            else:
                # Assigning would retry for ever on a database that cannot be written.
                self._store.set(key, safetensors.torch.save({"features": features}))
        except _CACHE_ERRORS as error:
            self._stop_storing(error)

    def _stop_storing(self, reason: object) -> None:
        self._writable = False
        logger.warning(
            "No more features are stored in %s (%s), so training will be slower. "
            "DATALOADER.FEATURE_CACHE.DIR can name another folder on a local disk.",
            self._folder,
            reason,
        )


def use_cache(model: nn.Module, cfg: CfgNode, exact: bool = False) -> None:
    """Turn on a model's feature cache, if its config gives each photo fixed views."""
    if cfg.INPUT.VIEWS:
        keys = cfg.DATALOADER.FEATURE_CACHE
        for vit in _vits(model):
            vit.cache = FeatureCache(vit, keys.DIR, keys.GB, cfg.SOLVER.AMP.ENABLED, exact)


@contextmanager
def existing_cache(model: nn.Module, cfg: CfgNode, exact: bool = False) -> Iterator[None]:
    """Use the training's feature cache for a while, if it is on this machine."""
    if Path(cfg.DATALOADER.FEATURE_CACHE.DIR).expanduser().is_dir():
        use_cache(model, cfg, exact)
    try:
        yield
    finally:
        drop_cache(model)


def cache_of(model: nn.Module) -> FeatureCache | None:
    """Return a model's feature cache, if it is on."""
    return next((vit.cache for vit in _vits(model) if isinstance(vit.cache, FeatureCache)), None)


def drop_cache(model: nn.Module) -> None:
    """Disable the fp16 cache, so that results match those of a reloaded checkpoint."""
    for vit in _vits(model):
        vit.cache = None


def _vits(model: nn.Module) -> list[ViT]:
    return [module for module in model.modules() if isinstance(module, ViT)]
