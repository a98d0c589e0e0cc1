"""What the words and the grades so far say of a pile of photos."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from ..structures.annotations import Sample
from ..structures.grades import CLEAN, UNGRADED
from ..structures.vehicles import name_key
from .estimate import Estimator, choose
from .grades import SKIP, Grades
from .pile import PilePhoto


@dataclass(frozen=True)
class Evidence:
    """What is known of N photos apart from their grades.

    Attributes:
        copies: the sets of rows that are copies of one another.
        word_scores: (N,) that rise with the level.
        describes_clean: whether the words know a clean level. Fruit has none.
        model_levels: (N,) a trained model's expected levels, if one was given.
    """

    photos: Sequence[PilePhoto]
    copies: Sequence[set[int]]
    word_scores: np.ndarray
    describes_clean: bool
    model_levels: np.ndarray | None = None


class Ranking:
    """Photos are known by their rows in `photos`.

    Attributes:
        levels: (N,) the level that a person gave each photo, or UNGRADED.
        groups: a name for each photo, which it shares with its vehicle's and with its copies.
        reasons: why each row is set aside, if it is. A graded photo never is.
        usable: the other rows.
        ranked: the usable photos of the folder, the highest level first.
        chosen: the ungraded ones of those, the most useful first.
        estimator: it knows nothing of a trained model, which has seen the grades and would carry
            them past cross-validation.
    """

    def __init__(self, evidence: Evidence, grades: Grades, num_grades: int) -> None:
        self.photos = photos = evidence.photos
        given = [grades.of(photo.sample.file_name, photo.sha256) for photo in photos]
        self._vehicles = [x.vehicle or p.sample.vehicle for x, p in zip(given, photos, strict=True)]
        self.levels = np.array(
            [
                grades.scale.levels.get(grade.grade, photo.sample.level)
                for grade, photo in zip(given, photos, strict=True)
            ]
        )
        self.groups = self._find_groups(evidence.copies)
        skipped = {row for row, grade in enumerate(given) if grade.grade == SKIP}
        self.reasons = self._set_aside(skipped, evidence.copies)
        self.usable = [row for row in range(len(photos)) if row not in self.reasons]

        has_clean = CLEAN in grades.scale.levels.values() and evidence.describes_clean
        scale = range(CLEAN if has_clean or CLEAN in self.levels else 1, num_grades + 1)
        embeddings = np.stack([photo.embedding for photo in photos])
        self.estimator = Estimator(embeddings, evidence.word_scores, scale, self.usable)
        scores = evidence.model_levels
        if scores is None:
            scores = self.estimator.estimate(self.levels)

        # A hash orders the photos at random, and alike in every run.
        own = sorted(
            (x for x in self.usable if not photos[x].split), key=lambda x: photos[x].sha256
        )
        is_graded = self.levels != UNGRADED
        shown = np.where(is_graded, self.levels, scores)
        self.ranked = sorted(own, key=lambda row: (-shown[row], -scores[row]))
        rows = own + [row for row in self.usable if photos[row].split and is_graded[row]]
        order = choose(scores[rows], [self.groups[x] for x in rows], is_graded[rows]) if own else []
        self.chosen = [rows[place] for place in order]

    def sample(self, row: int) -> Sample:
        """Return a photo with its vehicle, and with a person's grade if it has one."""
        photo, level = self.photos[row], int(self.levels[row])
        sample = replace(photo.sample, group=self._vehicles[row] or photo.sample.file_name)
        if photo.split and sample.regions:
            return sample
        # The grades have no classes, so another dataset's whole photos lose theirs.
        return replace(sample, stated_level=level, boxed=level == CLEAN, class_grades=())

    def _find_groups(self, copies: Sequence[set[int]]) -> list[str]:
        keys = [
            name_key(vehicle) if vehicle else photo.sha256
            for photo, vehicle in zip(self.photos, self._vehicles, strict=True)
        ]
        sets = DisjointSet(keys)
        for photo, key in zip(self.photos, keys, strict=True):
            # A grade may name another vehicle than the folder, whose other photos still show it.
            if photo.sample.vehicle:
                sets.add(own := name_key(photo.sample.vehicle))
                sets.merge(key, own)
        for first, *others in copies:
            for other in others:
                sets.merge(keys[first], keys[other])
        names = {key: name for subset in sets.subsets() for name in [min(subset)] for key in subset}
        return [names[key] for key in keys]

    def _set_aside(self, skipped: set[int], copies: Sequence[set[int]]) -> Mapping[int, str]:
        photos = self.photos
        is_kept = [bool(x.split) or self.levels[row] != UNGRADED for row, x in enumerate(photos)]
        reasons = {row: x.fault for row, x in enumerate(photos) if x.fault and not is_kept[row]}

        def merit(row: int) -> tuple[object, ...]:
            pixels = photos[row].sample.width * photos[row].sample.height
            return is_kept[row], row in skipped, row not in reasons, pixels, -row

        for members in copies:
            best = max(members, key=merit)
            for row in members - {best}:
                if not is_kept[row]:
                    reasons.setdefault(row, f"it is a copy of {photos[best].sample.file_name}")
        return reasons | dict.fromkeys(skipped, "a person set it aside")
