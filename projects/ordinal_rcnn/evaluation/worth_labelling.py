"""Which photos to label next: those that are doubtful, unlike each other, and usable."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from sklearn.metrics.pairwise import euclidean_distances

from ..datasets.copies import Fingerprint, find_matches, read_fingerprints
from ..datasets.writers.preannotations import Task, review_queue
from ..fleet.policy import Policy
from ..fleet.usable import measured
from ..structures.photo_prediction import PhotoPrediction
from ..structures.photos import locate_photo
from ..structures.predictions import Predictions
from ..structures.storage import is_remote

_COMPARED = 3000
"""The most photos that are compared with each other."""
_LEAST_SEARCHED, _SEARCHED_FOR_EACH = 500, 5
"""How many of the first photos are read in search of copies: at least, and for each one wanted."""
_SAME_VEHICLE = 0.5
"""The least likeness of two photos of one vehicle."""


@dataclass(frozen=True)
class Choice:
    """Photos to label, best first, and the names of those that were set aside, by the reason."""

    tasks: list[Task]
    set_aside: dict[str, list[str]]


def choose(
    run: Predictions,
    limit: int | None = None,
    *,
    score_threshold: float | None = None,
    policy: Policy | None = None,
) -> Choice:
    """Choose among the photos that were read.

    Args:
        limit: how many to take. With none, all are taken, and those set aside come last.
        score_threshold: as in `review_queue`.
        policy: its limits say which photos are usable, in place of the default ones.
    """
    policy = policy or Policy(run, rules=())
    photos = {photo.file_name: photo for photo in run.images}
    usable: list[Task] = []
    aside: dict[str, list[Task]] = defaultdict(list)
    for task in review_queue(run, score_threshold):
        limits = measured(photos[task.file_name], policy)
        faults = [each.fault for each, x in limits if x is not None and not each.allows(x)]
        (aside[f"too {faults[0]}"] if faults else usable).append(task)

    doubts = np.array([1 - task.certainty for task in usable])
    order = _order([photos[task.file_name] for task in usable], doubts) if usable else []
    tasks = [usable[index] for index in order]
    searched = max(_LEAST_SEARCHED, _SEARCHED_FOR_EACH * (limit or 0))
    if copies := _copies(tasks[:searched], run.root):
        aside["copies of others"] = copies
        copied = {task.file_name for task in copies}
        tasks = [task for task in tasks if task.file_name not in copied]
    names = {reason: [task.file_name for task in own] for reason, own in aside.items()}
    last = [task for own in aside.values() for task in own]
    return Choice(tasks[:limit] if limit else tasks + last, names)


def _order(photos: Sequence[PhotoPrediction], doubts: np.ndarray) -> list[int]:
    """Return the indices of photos, which come most doubtful first, in the order to label them."""
    if len({len(photo.features or ()) for photo in photos}) > 1 or not photos[0].features:
        return _by_doubt(photos, doubts)
    # Of a large batch, a sample in which each photo's chance goes by its doubt.
    waits = np.random.default_rng(0).exponential(size=len(photos)) / doubts.clip(1e-6)
    rows = np.sort(waits.argsort()[:_COMPARED])
    first = rows[_covering(_likeness([photos[row] for row in rows]), doubts[rows])]
    return [*first, *np.setdiff1d(np.arange(len(photos)), rows)]


def _likeness(photos: Sequence[PhotoPrediction]) -> np.ndarray:
    """Return how alike each two photos are in looks and in level, from 0 to 1."""
    features = np.array([photo.features for photo in photos], np.float32)
    apart = euclidean_distances(features, squared=True)
    apart /= np.median(apart) or 1
    probs = (photo.overall.probs if photo.overall else [1] for photo in photos)
    levels = np.array([np.arange(len(each)) @ each for each in probs], np.float32)
    apart += (levels[:, None] - levels) ** 2 / (4 * levels.var() or 1)
    vehicles = np.unique([x.group or x.file_name for x in photos], return_inverse=True)[1]
    return np.maximum(
        np.exp(-2 * apart), np.float32(_SAME_VEHICLE) * (vehicles[:, None] == vehicles)
    )


def _covering(likeness: np.ndarray, doubts: np.ndarray) -> list[int]:
    """Take next the doubtful photo that is most like the doubtful ones which nothing covers yet.

    This is greedy facility location. A photo's worth only falls, so a stale one is a bound.
    """
    covered, order = np.zeros(len(doubts), np.float32), []
    queue = [(-np.inf, index) for index in range(len(doubts))]
    while queue:
        index = heapq.heappop(queue)[1]
        worth = doubts[index] * ((likeness[index] - covered).clip(0) @ doubts)
        if queue and (-worth, index) > queue[0]:
            heapq.heappush(queue, (-worth, index))
        else:
            order.append(index)
            covered = np.maximum(covered, likeness[index])
    return order


def _by_doubt(photos: Sequence[PhotoPrediction], doubts: np.ndarray) -> list[int]:
    """Order photos that have no features. A vehicle's nth photo counts an nth of its doubt."""
    seen: Counter[str] = Counter()
    worths = []
    for photo, doubt in zip(photos, doubts, strict=True):
        seen[vehicle := photo.group or photo.file_name] += 1
        worths.append(doubt / seen[vehicle])
    return sorted(range(len(photos)), key=lambda index: -worths[index])


def _copies(tasks: Sequence[Task], root: Path | None) -> list[Task]:
    """Return all of each set of copies but its surest: the others' doubt is of their own making."""
    if root is None or is_remote(root):
        return []
    read = read_fingerprints([locate_photo(root, task.file_name) for task in tasks])
    prints = {place: each for place, each in enumerate(read) if isinstance(each, Fingerprint)}
    places = list(prints)
    sets = DisjointSet(places)
    for match in find_matches(list(prints.values()), [0] * len(prints)):
        if match.is_copy:
            sets.merge(places[match.first], places[match.second])
    ranked = (sorted(each, key=lambda at: (-tasks[at].certainty, at)) for each in sets.subsets())
    return [tasks[place] for each in ranked for place in each[1:]]
