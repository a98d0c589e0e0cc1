"""Selects the photos to label next, by uncertainty and diversity."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from sklearn.metrics.pairwise import euclidean_distances

from ..datasets.duplicates import Fingerprint, find_duplicates, read_fingerprints
from ..datasets.preannotations import Task, review_queue
from ..structures.photo_prediction import PhotoPrediction
from ..structures.photos import locate_photo
from ..structures.predictions import Predictions
from ..structures.storage import is_remote

_MAX_COMPARED = 3000  # the similarity matrix is quadratic
_MIN_SEARCHED, _SEARCHED_PER_WANTED = 500, 5  # how many top photos are searched for duplicates
_SAME_VEHICLE_SIMILARITY = 0.5  # the minimum for two photos of one vehicle


class Selection(NamedTuple):
    """The photos to label, best first, and for each reason the names of those set aside."""

    tasks: list[Task]
    set_aside: dict[str, list[str]]


def select_photos(
    run: Predictions,
    limit: int | None = None,
    *,
    score_threshold: float | None = None,
    unusable: Mapping[str, str] | None = None,
) -> Selection:
    """Rank the photos that were read, and set aside duplicates and unusable ones.

    Args:
        limit: how many to take. With None, all are taken, and those set aside come last.
        score_threshold: as in `review_queue`.
        unusable: the file names of the photos to set aside, each with the reason.
    """
    tasks: list[Task] = []
    set_aside: dict[str, list[Task]] = defaultdict(list)
    for task in review_queue(run, score_threshold):
        if unusable and task.file_name in unusable:
            set_aside[unusable[task.file_name]].append(task)
        else:
            tasks.append(task)

    if tasks:
        photos = {photo.file_name: photo for photo in run.images}
        uncertainty = np.array([1 - task.certainty for task in tasks])
        order = _rank([photos[task.file_name] for task in tasks], uncertainty)
        tasks = [tasks[index] for index in order]
    searched = max(_MIN_SEARCHED, _SEARCHED_PER_WANTED * (limit or 0))
    if duplicates := _redundant_duplicates(tasks[:searched], run.root):
        set_aside["copies of others"] = duplicates
        dropped = {task.file_name for task in duplicates}
        tasks = [task for task in tasks if task.file_name not in dropped]
    names = {reason: [task.file_name for task in some] for reason, some in set_aside.items()}
    if limit:
        return Selection(tasks[:limit], names)
    return Selection(tasks + [task for some in set_aside.values() for task in some], names)


def _rank(photos: Sequence[PhotoPrediction], uncertainty: np.ndarray) -> list[int]:
    """Return the order in which to label photos, which are given most uncertain first."""
    if len({len(photo.features or ()) for photo in photos}) > 1 or not photos[0].features:
        return _rank_without_features(photos, uncertainty)
    # Weighted sampling without replacement, with the uncertainty as the weight.
    keys = np.random.default_rng(0).exponential(size=len(photos)) / uncertainty.clip(1e-6)
    rows = np.sort(keys.argsort()[:_MAX_COMPARED])
    ranked = rows[_facility_location(_similarity([photos[row] for row in rows]), uncertainty[rows])]
    return [*ranked, *np.setdiff1d(np.arange(len(photos)), rows)]


def _rank_without_features(photos: Sequence[PhotoPrediction], uncertainty: np.ndarray) -> list[int]:
    """Rank by uncertainty, divided by n for a vehicle's nth photo."""
    per_vehicle: Counter[str] = Counter()
    scores = []
    for photo, value in zip(photos, uncertainty, strict=True):
        vehicle = photo.group or photo.file_name
        per_vehicle[vehicle] += 1
        scores.append(value / per_vehicle[vehicle])
    return sorted(range(len(photos)), key=lambda index: -scores[index])


def _similarity(photos: Sequence[PhotoPrediction]) -> np.ndarray:
    """Return (N, N) similarities from 0 to 1, by features, expected level and vehicle."""
    features = np.array([photo.features for photo in photos], np.float32)
    distances = euclidean_distances(features, squared=True)
    distances /= np.median(distances) or 1
    probs = (photo.overall.probs if photo.overall else [1] for photo in photos)
    levels = np.array([np.arange(len(each)) @ each for each in probs], np.float32)
    distances += (levels[:, None] - levels) ** 2 / (4 * levels.var() or 1)
    vehicles = np.unique([x.group or x.file_name for x in photos], return_inverse=True)[1]
    same_vehicle = vehicles[:, None] == vehicles
    return np.maximum(np.exp(-2 * distances), np.float32(_SAME_VEHICLE_SIMILARITY) * same_vehicle)


def _facility_location(similarity: np.ndarray, weights: np.ndarray) -> list[int]:
    """Order points by lazy greedy facility location: each covers the most weight that is left.

    A point's gain can only fall, so a stale gain in the heap is an upper bound.
    """
    covered, order = np.zeros(len(weights), np.float32), []
    heap = [(-np.inf, index) for index in range(len(weights))]
    while heap:
        index = heapq.heappop(heap)[1]
        gain = weights[index] * ((similarity[index] - covered).clip(0) @ weights)
        if heap and (-gain, index) > heap[0]:
            heapq.heappush(heap, (-gain, index))
        else:
            order.append(index)
            covered = np.maximum(covered, similarity[index])
    return order


def _redundant_duplicates(tasks: Sequence[Task], root: Path | None) -> list[Task]:
    """Return all but the most certain photo of each set of duplicates.

    The others are usually uncertain only because they are degraded copies.
    """
    if root is None or is_remote(root):
        return []
    results = read_fingerprints([locate_photo(root, task.file_name) for task in tasks])
    readable = {index: x for index, x in enumerate(results) if isinstance(x, Fingerprint)}
    indices = list(readable)
    duplicate_sets = DisjointSet(indices)
    for match in find_duplicates(list(readable.values()), [0] * len(readable)):
        duplicate_sets.merge(indices[match.first], indices[match.second])
    redundant = []
    for members in duplicate_sets.subsets():
        by_certainty = sorted(members, key=lambda index: (-tasks[index].certainty, index))
        redundant += [tasks[index] for index in by_certainty[1:]]
    return redundant
