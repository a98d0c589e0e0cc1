"""SigLIP (arXiv 2502.14786), which embeds photos and sentences in one space, behind a cache."""

import hashlib
import logging
import sqlite3
import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import diskcache
import numpy as np
import torch
from PIL import Image

from ..modeling.devices import choose_device, mixed_precision_type
from ..structures.errors import OrdinalRCNNError, import_extra
from ..structures.folders import stamp
from .outliner import load_pretrained

logger = logging.getLogger(__name__)

CACHE_FOLDER = "~/.cache/ordinal_rcnn/embeddings"
_CACHE_ERRORS = (OSError, sqlite3.Error, diskcache.Timeout)


class SigLIP:
    """Gives unit vectors. A half of the model is loaded only when the cache lacks one of its own.

    Args:
        name: a SigLIP of fixed resolution, by its name on the Hugging Face Hub or by its folder.
    """

    def __init__(self, name: str, device: str = "auto") -> None:
        self._name, self._device = name, torch.device(choose_device(device))
        self._dtype = mixed_precision_type(self._device) or torch.float32
        files = sorted(Path(name).glob("*")) if Path(name).is_dir() else []
        self._identity = ascii((name, [stamp(file) for file in files], self._dtype)).encode()
        self._cache: Any = {}
        try:
            self._cache = diskcache.Cache(Path(CACHE_FOLDER).expanduser())
        except _CACHE_ERRORS as error:
            self._stop_caching(error)

    def photo(self, image: Image.Image) -> np.ndarray:
        """Return an RGB photo's (D,) embedding."""
        return self._cached(repr(image.size).encode() + image.tobytes(), self._embed_photo, image)

    def sentences(self, texts: Sequence[str]) -> np.ndarray:
        """Return the (S, D) embeddings of some sentences."""
        return np.stack([self._cached(ascii(x).encode(), self._embed_text, x) for x in texts])

    def _embed_photo(self, image: Image.Image) -> torch.Tensor:
        side = self._vision.config.image_size
        rgb = np.array(image.resize((side, side), Image.Resampling.BILINEAR))
        pixels = torch.from_numpy(rgb).permute(2, 0, 1)[None] / 127.5 - 1
        return self._vision(pixel_values=pixels.to(self._device, self._dtype)).pooler_output[0]

    def _embed_text(self, text: str) -> torch.Tensor:
        # It was trained on lower case, and pools the last position of a padded sentence.
        length = self._text.config.max_position_embeddings
        tokens = self._tokenizer(
            text.lower(), padding="max_length", truncation=True, max_length=length
        )
        ids = torch.tensor([tokens["input_ids"]], device=self._device)
        return self._text(input_ids=ids).pooler_output[0]

    def _cached(
        self, content: bytes, embed: Callable[[Any], torch.Tensor], value: Any
    ) -> np.ndarray:
        key = hashlib.sha256(self._identity + content).hexdigest()
        try:
            if stored := self._cache.get(key):
                return np.frombuffer(stored, "<f4")
        except _CACHE_ERRORS as error:
            self._stop_caching(error)
        with torch.inference_mode():
            vector = torch.nn.functional.normalize(embed(value).float(), dim=0).cpu().numpy()
        try:
            if isinstance(self._cache, diskcache.Cache):
                self._cache.set(key, vector.astype("<f4").tobytes())
        except _CACHE_ERRORS as error:
            self._stop_caching(error)
        return vector

    def _stop_caching(self, reason: object) -> None:
        self._cache = {}
        logger.warning("Nothing is cached in %s (%s), so reruns are slow.", CACHE_FOLDER, reason)

    @cached_property
    def _library(self) -> Any:
        library = import_extra("transformers", "train")
        library.logging.set_verbosity_error()  # each half lists the other's weights as unused
        if not sys.stderr.isatty():
            library.logging.disable_progress_bar()
        return library

    @cached_property
    def _vision(self) -> Any:
        model = load_pretrained(self._library.SiglipVisionModel, self._name)
        return model.to(self._device, self._dtype)

    @cached_property
    def _text(self) -> Any:
        # Left in fp32, most of its gigabyte of word embeddings is never read from the disk.
        return load_pretrained(self._library.SiglipTextModel, self._name).to(self._device)

    @cached_property
    def _tokenizer(self) -> Any:
        try:
            return self._library.AutoTokenizer.from_pretrained(self._name)
        except (OSError, ValueError) as error:
            raise OrdinalRCNNError(
                f"Cannot load the tokenizer of {self._name}: {str(error).splitlines()[0]} Download "
                "the whole model on any machine, and give its folder instead."
            ) from None
