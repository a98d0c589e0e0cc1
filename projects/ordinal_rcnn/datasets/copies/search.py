"""The search: nearest neighbours by outline, then a close look at each likely pair."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from tqdm import tqdm

from .confirm import COPY_AGREEMENT, Detail, agreement
from .fingerprint import Fingerprint

_NEIGHBOURS = 4
_MIN_RESEMBLANCE = 0.6
_LOOK_ALIKE_AGREEMENT = 0.4
_ANGLES = 128
_BLOCK_CELLS = 2**23
_BLOCK_PAIRS = 4096


@dataclass(frozen=True, slots=True)
class Match:
    """Two photos with the same outlines, as indices with `first < second`."""

    first: int
    second: int
    agreement: float
    """How well their fine detail agrees, from 0 to 1."""
    angle: float = 0.0
    """Degrees by which `second` is turned clockwise from `first`, after any mirroring."""
    mirrored: bool = False
    """`first` is flipped left to right before the turn."""

    @property
    def is_copy(self) -> bool:
        """Otherwise the two only look alike."""
        return self.agreement >= COPY_AGREEMENT

    def move(self, points: np.ndarray) -> np.ndarray:
        """Carry (N, 2) points of `first` to `second`, both as shares of the width and height."""
        offsets = (points - 0.5) * [-1 if self.mirrored else 1, 1]
        cos, sin = np.cos(np.radians(self.angle)), np.sin(np.radians(self.angle))
        return offsets @ np.array([[cos, sin], [-sin, cos]]) + 0.5


def find_matches(prints: Sequence[Fingerprint], sides: Sequence[Hashable]) -> list[Match]:
    """Find the pairs of photos that are copies or look-alikes.

    Each photo is compared with its few nearest neighbours, so many copies of one photo give a
    connected set of pairs rather than every pair.

    Args:
        prints: one for each photo.
        sides: each photo's split or vehicle. Neighbours are sought on its own side and on the
            others separately, so that a crowd of copies at home cannot hide one across.
    """
    matches = []
    distinct: dict[tuple[bytes, Hashable], int] = {}
    earliest: dict[bytes, int] = {}
    for index, (photo, side) in enumerate(zip(prints, sides, strict=True)):
        distinct.setdefault((photo.digest, side), index)
        if (original := earliest.setdefault(photo.digest, index)) != index:
            matches.append(Match(original, index, 1.0))
    indices = np.array(list(distinct.values()))
    if len(indices) < 2:
        return matches

    spectra = np.stack([prints[index].spectrum for index in indices])
    codes = {side: code for code, side in enumerate(dict.fromkeys(sides))}
    pairs = _neighbours(_invariants(spectra), np.array([codes[sides[i]] for i in indices]))

    @lru_cache(maxsize=256)
    def detail(index: int) -> Detail:
        return Detail(prints[index].pixels())

    for row, column, angle, mirrored in _likely(spectra, pairs):
        first, second = int(indices[row]), int(indices[column])
        if prints[first].digest == prints[second].digest:
            continue
        score = agreement(detail(first), detail(second), angle, mirrored)
        if score >= _LOOK_ALIKE_AGREEMENT:
            # A flip top to bottom is a flip left to right and half a turn.
            degrees = (np.degrees(angle) + 180 * mirrored + 179) % 360 - 179
            matches.append(Match(first, second, score, round(float(degrees), 1), mirrored))
    return sorted(matches, key=lambda match: (match.first, match.second))


def _invariants(spectra: np.ndarray) -> np.ndarray:
    """Return (N, D) unit vectors that turning and mirroring a photo leave unchanged."""
    between_rings = (spectra[:, 2:] * spectra[:, :-2].conj()).real
    between_rings = np.sign(between_rings) * np.sqrt(np.abs(between_rings))
    vectors = np.hstack([np.abs(spectra), between_rings / 2]).reshape(len(spectra), -1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6)


def _neighbours(vectors: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Return (P, 2) sorted, distinct pairs of each row and its nearest rows, at home and across."""
    found, height = [], max(1, _BLOCK_CELLS // len(vectors))
    for start in tqdm(range(0, len(vectors), height), "Searching", leave=False, disable=None):
        rows = np.arange(start, min(start + height, len(vectors)))
        similar = vectors[rows] @ vectors.T
        similar[rows - start, rows] = -np.inf
        at_home = sides[rows, None] == sides
        home = np.where(at_home, similar, -np.inf)
        np.putmask(similar, at_home, -np.inf)
        for table in (home, similar):
            for _ in range(_NEIGHBOURS):
                nearest = table.argmax(axis=1)
                exists = np.isfinite(table[rows - start, nearest])
                found.append(np.column_stack([rows, nearest])[exists])
                table[rows - start, nearest] = -np.inf
    return np.unique(np.sort(np.concatenate(found), axis=1), axis=0)


def _likely(spectra: np.ndarray, pairs: np.ndarray) -> Iterator[tuple[int, int, float, bool]]:
    """Yield the pairs whose outlines correlate, with the turn and mirroring that fit best."""
    for start in tqdm(range(0, len(pairs), _BLOCK_PAIRS), "Comparing", leave=False, disable=None):
        block = pairs[start : start + _BLOCK_PAIRS]
        first, second = spectra[block[:, 0]], spectra[block[:, 1]]
        cross = np.stack([(second * first.conj()).sum(axis=1), (second * first).sum(axis=1)], 1)
        cross[..., 0] *= 2
        # (P, 2 * angles): the correlation at every angle, plain and then mirrored.
        table = np.fft.irfft(cross, _ANGLES).reshape(len(block), -1) * _ANGLES / 2
        best, peaks = table.argmax(axis=1), table.max(axis=1)
        for index in np.flatnonzero(peaks >= _MIN_RESEMBLANCE):
            mirrored, step = divmod(int(best[index]), _ANGLES)
            row, column = block[index]
            yield row, column, 2 * np.pi * step / _ANGLES, bool(mirrored)
