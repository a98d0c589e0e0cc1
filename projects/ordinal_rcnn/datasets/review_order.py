"""Which pre-annotations to export, and in what order."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from scipy.cluster.hierarchy import DisjointSet

from ..structures.errors import OrdinalRCNNError
from ..structures.names import PhotoIndex
from ..structures.photos import locate_photo
from ..structures.predictions import Predictions
from ..structures.storage import PathLike, is_remote
from ..structures.tables import read_table
from .duplicates import Fingerprint, find_duplicates, read_fingerprints
from .preannotations import Task, review_queue

_MIN_SEARCHED, _SEARCHED_PER_WANTED = 500, 5  # how many top photos are searched for duplicates


class Selection(NamedTuple):
    """The photos to export, in order, and for each reason the names of those set aside."""

    tasks: list[Task]
    set_aside: dict[str, list[str]]


def select_photos(
    run: Predictions,
    limit: int | None = None,
    *,
    score_threshold: float | None = None,
    unusable: Mapping[str, str] | None = None,
    chosen: Sequence[str] | None = None,
) -> Selection:
    """Order the photos that were read, and set aside duplicates and unusable ones.

    Args:
        limit: how many to take. With None, all are taken, and those set aside come last.
        score_threshold: as in `review_queue`.
        unusable: the file names of the photos to set aside, each with the reason.
        chosen: the only photos to take, in order. By default the least certain come first.
    """
    tasks: list[Task] = []
    set_aside: dict[str, list[Task]] = defaultdict(list)
    queue = review_queue(run, score_threshold)
    if chosen is not None:
        by_name = {task.file_name: task for task in queue}
        queue = [by_name[name] for name in chosen if name in by_name]
    for task in queue:
        if unusable and task.file_name in unusable:
            set_aside[unusable[task.file_name]].append(task)
        else:
            tasks.append(task)

    searched = max(_MIN_SEARCHED, _SEARCHED_PER_WANTED * (limit or 0))
    if duplicates := _redundant_duplicates(tasks[:searched], run.root):
        set_aside["copies of others"] = duplicates
        dropped = {task.file_name for task in duplicates}
        tasks = [task for task in tasks if task.file_name not in dropped]
    names = {reason: [task.file_name for task in some] for reason, some in set_aside.items()}
    if limit:
        return Selection(tasks[:limit], names)
    return Selection(tasks + [task for some in set_aside.values() for task in some], names)


def read_chosen(path: PathLike, run: Predictions) -> list[str]:
    """Return the photos of a run that a table such as `label`'s chosen.csv lists, in its order."""
    table = read_table(path, ["file_name"])
    listed = [cells[table.column("file_name") or ""] for _, cells in table.rows]
    found = PhotoIndex((photo.file_name for photo in run.images), run.root).match(listed, path)
    if not found:
        raise OrdinalRCNNError(f"{path} lists none of the predicted photos. Predict on its folder.")
    return [found[name] for name in dict.fromkeys(listed) if name in found]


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
