"""What the search keeps of each photo, so that no photo is read twice."""

import hashlib
import io
import os
import tempfile
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from tqdm import tqdm

from ...structures.photos import PhotoError, read_photo

SIDE = 128
"""Photos are compared as squares of this side, so a stretched copy is still a copy."""

_BATCH = 256
_COARSE, _RINGS, _ANGLES, _HARMONICS = 32, 8, 64, 12
_RADII = np.linspace(2, 13, _RINGS)[:, None]
_TURNS = np.linspace(0, 2 * np.pi, _ANGLES, endpoint=False)
_POLAR_GRID = (_COARSE - 1) / 2 + _RADII * np.array([np.sin(_TURNS), np.cos(_TURNS)])[:, None]


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """One photo, reduced."""

    size: tuple[int, int]
    """The photo's upright width and height."""
    digest: bytes
    """Equal for photos with the same pixels."""
    spectrum: np.ndarray
    """(rings, harmonics) Fourier coefficients along circles about the centre, of norm 1 or 0.
    Turning the photo changes only their phases, and mirroring it conjugates them."""
    thumbnail: Callable[[], bytes]
    """Fetches a grey JPEG of `SIDE` by `SIDE`."""

    def pixels(self) -> np.ndarray:
        """Return the (SIDE, SIDE) thumbnail as floats."""
        return np.asarray(Image.open(io.BytesIO(self.thumbnail())), dtype=np.float32)


class Spool:
    """Holds thumbnails, of 4 to 10 kB each, in a temporary file that goes when they do."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def keep(self, photo: Fingerprint) -> Fingerprint:
        """Return the same fingerprint with its thumbnail out of memory."""
        start = self._file.seek(0, os.SEEK_END)
        length = self._file.write(photo.thumbnail())
        return replace(photo, thumbnail=partial(self._fetch, start, length))

    def _fetch(self, start: int, length: int) -> bytes:
        self._file.seek(start)
        return self._file.read(length)


def fingerprint(image: Image.Image, size: tuple[int, int] | None = None) -> Fingerprint:
    """Reduce a photo. `size` is its own size, where `image` has been shrunk already."""
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    grey = small.convert("L")
    coarse = np.asarray(grey.convert("F").reduce(SIDE // _COARSE))
    outlines = ndimage.gaussian_filter(coarse, 0.9) - ndimage.gaussian_filter(coarse, 2.2)
    rings = ndimage.map_coordinates(outlines, _POLAR_GRID, order=1) * np.sqrt(_RADII)
    spectrum = np.fft.rfft(rings)[:, :_HARMONICS]
    spectrum[:, 0] /= np.sqrt(2)  # every other harmonic also stands for its negative twin
    spectrum /= max(float(np.linalg.norm(spectrum)), 1.0)

    jpeg = io.BytesIO()
    grey.save(jpeg, "JPEG", quality=90)
    digest = hashlib.blake2b(small.tobytes(), digest_size=16).digest()
    return Fingerprint(size or image.size, digest, spectrum.astype(np.complex64), jpeg.getvalue)


def read_fingerprints(paths: Sequence[Path]) -> list[Fingerprint | PhotoError]:
    """Decode every photo. One that cannot be read gives its error in place of a fingerprint."""

    def read(path: Path) -> Fingerprint | PhotoError:
        try:
            photo = read_photo(path, lambda *_: (SIDE, SIDE))
        except PhotoError as error:
            return PhotoError(path, error.reason)  # without the traceback, which holds pixels
        return fingerprint(photo.image, (photo.width, photo.height))

    spool, results = Spool(), []
    with (
        ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool,
        tqdm(desc="Reading photos", total=len(paths), leave=False, disable=None) as progress,
    ):
        for start in range(0, len(paths), _BATCH):
            for result in pool.map(read, paths[start : start + _BATCH]):
                results.append(spool.keep(result) if isinstance(result, Fingerprint) else result)
                progress.update()
    return results
