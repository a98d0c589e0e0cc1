"""A dataset with no box, scored by class: each label and each grade is a box around the photo."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ..structures.grades import CLEAN, decode
from ..structures.photo_prediction import Detection, Overall, PhotoPrediction
from ..structures.records import Region, Sample


def with_whole_boxes(sample: Sample) -> Sample:
    """Return a photo with a box for each of its labels."""
    labels = sample.class_grades or ((0, sample.level - 1),) * (sample.level > CLEAN)
    regions = tuple(Region((0, 0, sample.width, sample.height), *label) for label in labels)
    return replace(sample, regions=regions, boxed=sample.boxed or bool(regions))


def whole_detections(
    sample: Sample,
    photo: PhotoPrediction,
    overall: Overall,
    classes: Sequence[str],
    shared: Collection[str],
) -> list[Detection]:
    """Return a model's own boxes around the photo or, for a lone class, its overall grade as one.

    Args:
        classes: the dataset's.
        shared: the model's names for them.
    """
    least = 0.99 * sample.width * sample.height
    own = [d for d in photo.detections if d.class_name in shared and d.bbox[2] * d.bbox[3] >= least]
    dirty = np.array(overall.probs[1:])
    if own or len(classes) > 1 or not dirty.any():
        return own
    probs = dirty / dirty.sum()
    whole = Detection(
        bbox=(0, 0, sample.width, sample.height),
        class_name=classes[0],
        score=min(1, dirty.sum()),
        grade=overall.level - 1 if overall.level else int(decode(probs)),
        grade_probs=probs.tolist(),
    )
    return [whole]
