"""Near-duplicate search that survives resizing, recompression, rotation and mirroring.

1. Each photo is read once and reduced to a `Fingerprint`.
2. A nearest-neighbour search over rotation-invariant descriptors proposes pairs.
3. Each pair is aligned, and its fine detail is compared patch by patch.

The last stage is what a perceptual hash lacks. Two cars on one turntable share their coarse edges,
but only a duplicate also shares the wheel spokes, reflections and marks on the floor.
"""

import hashlib
import io
import os
import tempfile
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet
from tqdm import tqdm

from ..structures.cores import usable_cores
from ..structures.photos import PhotoError, read_photo
from .alignment import DUPLICATE_AGREEMENT, SIDE, DetailPyramid, agreement

_READ_BATCH = 256
_COARSE_SIDE, _RINGS, _RING_SAMPLES, _HARMONICS = 32, 8, 64, 12
_RADII = np.linspace(2, 13, _RINGS)[:, None]
_THETAS = np.linspace(0, 2 * np.pi, _RING_SAMPLES, endpoint=False)
_POLAR_GRID = (_COARSE_SIDE - 1) / 2 + _RADII * np.array([[np.sin(_THETAS)], [np.cos(_THETAS)]])

_NEIGHBOURS = 4
_MIN_EDGE_CORRELATION = 0.6
_LOOK_ALIKE_AGREEMENT = 0.4
_SEARCH_ANGLES = 128
_BLOCK_CELLS, _BLOCK_PAIRS = 2**23, 4096  # bound the search's memory


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """What the search needs of one photo.

    Attributes:
        size: the photo's upright width and height.
        digest: a hash of its resized pixels. split.json stores it, so it must never change.
        spectrum: (rings, harmonics) Fourier coefficients of its edges along circles about the
            centre, of norm 1 or 0. Rotation changes only their phases; mirroring conjugates them.
        thumbnail: returns a greyscale JPEG of `SIDE` by `SIDE`.
    """

    size: tuple[int, int]
    digest: bytes
    spectrum: np.ndarray
    thumbnail: Callable[[], bytes]


@dataclass(frozen=True, slots=True)
class Match:
    """Two photos that are duplicates or look alike, as indices with `first < second`.

    Attributes:
        agreement: the similarity of their fine detail, from 0 to 1.
        angle: the clockwise rotation from `first` to `second` in degrees, after any mirroring.
        mirrored: whether `first` is flipped left to right before the rotation.
    """

    first: int
    second: int
    agreement: float
    angle: float = 0.0
    mirrored: bool = False

    @property
    def is_duplicate(self) -> bool:
        return self.agreement >= DUPLICATE_AGREEMENT

    def transform(self, points: np.ndarray) -> np.ndarray:
        """Map (N, 2) points of `first` to `second`, both as fractions of the width and height."""
        offsets = (points - 0.5) * [-1 if self.mirrored else 1, 1]
        cos, sin = np.cos(np.radians(self.angle)), np.sin(np.radians(self.angle))
        return offsets @ np.array([[cos, sin], [-sin, cos]]) + 0.5


class Spool:
    """Keeps thumbnails, of 4 to 10 kB each, in a temporary file that is deleted with them."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def keep(self, photo: Fingerprint) -> Fingerprint:
        """Return the same fingerprint, with its thumbnail moved from memory to the file."""
        start = self._file.seek(0, os.SEEK_END)
        length = self._file.write(photo.thumbnail())
        return replace(photo, thumbnail=partial(self._read, start, length))

    def _read(self, start: int, length: int) -> bytes:
        self._file.seek(start)
        return self._file.read(length)


def fingerprint(image: Image.Image, size: tuple[int, int] | None = None) -> Fingerprint:
    """Compute a photo's fingerprint. Give its original `size` if `image` is already resized."""
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    grey = small.convert("L")
    coarse = np.asarray(grey.convert("F").reduce(SIDE // _COARSE_SIDE))
    edges = ndimage.gaussian_filter(coarse, 0.9) - ndimage.gaussian_filter(coarse, 2.2)
    rings = ndimage.map_coordinates(edges, _POLAR_GRID, order=1) * np.sqrt(_RADII)
    spectrum = np.fft.rfft(rings)[:, :_HARMONICS]
    spectrum[:, 0] /= np.sqrt(2)  # each other harmonic also stands for its negative frequency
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
        ThreadPoolExecutor(min(8, usable_cores())) as pool,
        tqdm(desc="Reading photos", total=len(paths), leave=False, disable=None) as progress,
    ):
        for start in range(0, len(paths), _READ_BATCH):
            for result in pool.map(read, paths[start : start + _READ_BATCH]):
                results.append(spool.keep(result) if isinstance(result, Fingerprint) else result)
                progress.update()
    return results


def find_duplicates(fingerprints: Sequence[Fingerprint], groups: Sequence[Hashable]) -> list[Match]:
    """Return the results of `find_matches` without the look-alikes."""
    return [match for match in find_matches(fingerprints, groups) if match.is_duplicate]


def find_matches(
    fingerprints: Sequence[Fingerprint],
    groups: Sequence[Hashable],
    scores: dict[tuple[bytes, bytes], float] | None = None,
) -> list[Match]:
    """Find the pairs of photos that are duplicates or look-alikes.

    Each photo is compared with only a few nearest neighbours, so many duplicates of one photo give
    a connected set of pairs rather than every pair. The sets do not depend on the photos' order.

    Args:
        groups: each photo's split or vehicle. Neighbours are searched inside and outside its group
            separately, so that many look-alikes within a group cannot hide a duplicate in another.
        scores: a cache of agreements by pair of digests, for searching the same photos again.
    """
    # Exact duplicates match by digest, and only the first of them enters the search.
    matches = []
    earliest: dict[bytes, int] = {}
    group_of: dict[bytes, Hashable] = {}
    for index, (photo, group) in enumerate(zip(fingerprints, groups, strict=True)):
        original = earliest.setdefault(photo.digest, index)
        if original != index:
            matches.append(Match(original, index, 1.0))
        if group_of.setdefault(photo.digest, group) != group:
            group_of[photo.digest] = photo.digest  # it is in several groups, so it forms its own
    if len(earliest) < 2:
        return matches

    digests = sorted(earliest)
    numbers = {group: number for number, group in enumerate(dict.fromkeys(group_of.values()))}
    distinct = [fingerprints[earliest[digest]] for digest in digests]
    group_ids = np.array([numbers[group_of[digest]] for digest in digests])
    for match in _search(distinct, group_ids, {} if scores is None else scores):
        first, second = earliest[digests[match.first]], earliest[digests[match.second]]
        angle = match.angle
        if first > second and not match.mirrored:  # a mirroring is its own inverse
            angle = -angle
        first, second = sorted((first, second))
        matches.append(Match(first, second, match.agreement, angle, match.mirrored))
    return sorted(matches, key=lambda match: (match.first, match.second))


def _search(
    photos: Sequence[Fingerprint], groups: np.ndarray, scores: dict[tuple[bytes, bytes], float]
) -> Iterator[Match]:
    """Yield the matches among photos that all differ in their pixels.

    A photo's closest duplicates may take up all its neighbours, and hide one that is turned. So
    whenever a set of duplicates grows, its photos search again, among the photos outside the set.
    """

    @lru_cache(maxsize=256)
    def pyramid(index: int) -> DetailPyramid:
        thumbnail = Image.open(io.BytesIO(photos[index].thumbnail()))
        return DetailPyramid(np.asarray(thumbnail, dtype=np.float32))

    spectra = np.stack([photo.spectrum for photo in photos])
    vectors = _descriptors(spectra)
    duplicate_sets = DisjointSet(range(len(photos)))
    searching = set_ids = np.arange(len(photos))
    compared: set[tuple[int, int]] = set()
    while len(searching):
        is_first_round, merged = not compared, []
        pairs = _nearest_pairs(vectors, searching, groups, set_ids)
        for first, second, angle, mirrored in _estimate_poses(spectra, pairs):
            if (first, second) in compared:
                continue
            compared.add((first, second))
            if not is_first_round and duplicate_sets.connected(first, second):
                continue
            key = photos[first].digest, photos[second].digest
            if key not in scores:
                scores[key] = agreement(pyramid(first), pyramid(second), angle, mirrored)
            if scores[key] >= DUPLICATE_AGREEMENT and duplicate_sets.merge(first, second):
                merged.append(first)
            if scores[key] >= _LOOK_ALIKE_AGREEMENT:
                # A flip top to bottom equals a flip left to right and a rotation by 180 degrees.
                degrees = np.degrees(angle) + (180 if mirrored else 0)
                degrees = (degrees + 179) % 360 - 179
                yield Match(first, second, scores[key], round(float(degrees), 1), mirrored)
        set_ids = np.array([duplicate_sets[index] for index in range(len(photos))])
        searching = np.flatnonzero(np.isin(set_ids, set_ids[merged]))


def _descriptors(spectra: np.ndarray) -> np.ndarray:
    """Return (N, D) unit vectors that are invariant to rotation and mirroring."""
    between_rings = (spectra[:, 2:] * spectra[:, :-2].conj()).real
    between_rings = np.sign(between_rings) * np.sqrt(np.abs(between_rings))
    vectors = np.hstack([np.abs(spectra), between_rings / 2]).reshape(len(spectra), -1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6)


def _nearest_pairs(
    vectors: np.ndarray, searching: np.ndarray, groups: np.ndarray, set_ids: np.ndarray
) -> np.ndarray:
    """Pair the rows in `searching` with their nearest of other sets, in and out of their group.

    Returns:
        (P, 2) distinct, sorted pairs.
    """
    found, block_rows = [], max(1, _BLOCK_CELLS // len(vectors))
    for start in tqdm(range(0, len(searching), block_rows), "Searching", leave=False, disable=None):
        rows = searching[start : start + block_rows]
        places = np.arange(len(rows))
        similarity = vectors[rows] @ vectors.T
        similarity[set_ids[rows, None] == set_ids] = -np.inf
        same_group = groups[rows, None] == groups
        within_group = np.where(same_group, similarity, -np.inf)
        np.putmask(similarity, same_group, -np.inf)
        for table in (within_group, similarity):
            for _ in range(_NEIGHBOURS):
                nearest = table.argmax(axis=1)
                exists = np.isfinite(table[places, nearest])
                found.append(np.column_stack([rows, nearest])[exists])
                table[places, nearest] = -np.inf
    return np.unique(np.sort(np.concatenate(found), axis=1), axis=0)


def _estimate_poses(
    spectra: np.ndarray, pairs: np.ndarray
) -> Iterator[tuple[int, int, float, bool]]:
    """Yield the pairs whose edges correlate, each with its best angle (radians) and mirroring."""
    for start in tqdm(range(0, len(pairs), _BLOCK_PAIRS), "Comparing", leave=False, disable=None):
        block = pairs[start : start + _BLOCK_PAIRS]
        first, second = spectra[block[:, 0]], spectra[block[:, 1]]
        cross = np.stack([(second * first.conj()).sum(axis=1), (second * first).sum(axis=1)], 1)
        cross[..., 0] *= 2
        # (P, 2 * angles): the circular cross-correlation, unmirrored and then mirrored.
        table = np.fft.irfft(cross, _SEARCH_ANGLES).reshape(len(block), -1) * _SEARCH_ANGLES / 2
        best, peaks = table.argmax(axis=1), table.max(axis=1)
        for index in np.flatnonzero(peaks >= _MIN_EDGE_CORRELATION):
            mirrored, angle_bin = divmod(int(best[index]), _SEARCH_ANGLES)
            row, column = block[index].tolist()
            yield row, column, 2 * np.pi * angle_bin / _SEARCH_ANGLES, bool(mirrored)
