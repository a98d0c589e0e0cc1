"""The pictures of an evaluation report: which mistakes to show, and drawing them."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from ..evaluation.boxes import Boxes, DetectedBoxes
from ..evaluation.matching import Matches
from ..evaluation.mistakes import Mistake, find_mistakes
from ..structures.annotations import Box, Split
from ..structures.grades import UNGRADED
from ..structures.photos import Photo, PhotoError, locate_photo
from ..structures.tables import fold
from .drawing import Mark, Panel, draw_photo, grade_colors, region_marks
from .page import image_uri
from .places import map_areas
from .redaction import sharp_places
from .tint import UNITS, Area, tint

COLORS = {"gt": "#00e5ff", "predicted": "#ff8c00"}
_DESCRIPTIONS = {
    "graded_too_clean": "a photo that is dirtier than the model says",
    "graded_too_dirty": "a photo that is cleaner than the model says",
    "wrong_grade": "found, but given another grade",
    "missed": "a true box that nothing found, not even with a poor box or the wrong class",
    "poor_box": "on a true box of its class, but with IoU from 0.1 to 0.5",
    "wrong_class": "on a true box of another class",
    "duplicate": "on a true box that a better-scored detection has found",
    "background": "on nothing that is labelled",
}
_MIN_EXAMPLES, _MIN_PER_CLASS, _MAX_EXAMPLES = 12, 6, 48
_PER_VEHICLE_AND_ROUND = 2
_CROP_SIDE, _PANEL_SIDE, _SOURCE_SIDE = 560, 340, 2048
_JPEG_QUALITY = 65


class Example(NamedTuple):
    """One mistake. `labels` and `boxes` have the keys of `COLORS`; a whole photo has no boxes."""

    photo: int
    class_ids: frozenset[int]
    labels: dict[str, str]
    boxes: dict[str, Box]


class Gallery(NamedTuple):
    """The number of mistakes of one type, in all and by class, and the worst of them."""

    description: str
    total: int
    by_class: list[int]
    examples: list[Example]


def make_galleries(matches: Matches, threshold: float) -> dict[str, Gallery]:
    """Return the mistakes on whole photos, then those of each type on boxes."""
    by_type = {
        "graded_too_clean": list(_photo_examples(matches, sign=1)),
        "graded_too_dirty": list(_photo_examples(matches, sign=-1)),
    }
    if not matches.whole_photo:
        for kind, mistakes in find_mistakes(matches, threshold).items():
            by_type[kind] = [_box_example(matches, mistake) for mistake in mistakes]
    galleries = {}
    for kind, examples in by_type.items():
        counts = Counter(class_id for example in examples for class_id in example.class_ids)
        by_class = [counts[class_id] for class_id in range(len(matches.split.classes))]
        shown = _select(matches.split, examples)
        galleries[kind] = Gallery(_DESCRIPTIONS[kind], len(examples), by_class, shown)
    return galleries


class Pictures:
    """Draws a split's photos as `data:` URIs while the page renders, and notes the `unreadable`.

    Args:
        root: the predictions' folder, which is tried after the dataset's unless `prefer_root`.
        redact: from `classes_to_redact`.
    """

    def __init__(
        self,
        matches: Matches,
        root: Path | None,
        prefer_root: bool = False,
        redact: Collection[str] | None = None,
    ) -> None:
        self._matches, self._root, self._prefer_root = matches, root, prefer_root
        self.redact = redact
        # A box around the whole photo leaves nothing to blur, so redaction leaves the photo out.
        self.disabled = redact is not None and matches.whole_photo
        self.unreadable: set[int] = set()

    def of_mistakes(self, examples: Sequence[Example]) -> Iterator[tuple[Example, str, str]]:
        """Yield each example that can be shown, with its photo's name and its picture.

        That is a square around its boxes or, without redaction, its whole photo.
        """
        split = self._matches.split
        for example in examples:
            if not example.boxes and self.redact is not None:
                continue
            prediction, boxes = self._matches.levels.photos[example.photo], example.boxes
            areas = map_areas(prediction) if prediction else []
            if boxes:
                photo = self._draw(example.photo, sharp=[*boxes.values()], max_side=_SOURCE_SIDE)
                image = photo and _crop(photo, boxes, areas, grade_colors(len(split.grades)))
            else:
                photo = self._draw(example.photo, areas=areas, max_side=_CROP_SIDE)
                image = photo and photo.image
            if image:
                name = split.samples[example.photo].file_name
                yield example, name, image_uri(image, _JPEG_QUALITY)

    def of_both_models(self, file_name: str, other: Matches, threshold: float) -> str | None:
        """Return a photo three times: with the ground truth, and with each model's detections."""
        split = self._matches.split
        index = [sample.file_name for sample in split.samples].index(file_name)
        regions = split.samples[index].regions
        panels = [Panel("Ground truth", region_marks(regions, split.classes, split.grades))]
        for title, matches in (("This model", self._matches), ("The other model", other)):
            boxes = matches.detections
            marks = [
                Mark(tuple(boxes.bbox[row]), boxes.grade[row], _box_label(split, boxes, row))
                for row in boxes.in_photo(index)
                if boxes.score[row] >= threshold
            ]
            panel = Panel(title, marks)
            if prediction := matches.levels.photos[index]:
                areas = map_areas(prediction)
                graded = [(x.bbox, None if x.grade == UNGRADED else x.grade) for x in marks]
                panel = panel._replace(areas=areas, sharp=sharp_places(prediction, graded, areas))
            panels.append(panel)
        photo = self._draw(index, other, panels=panels, max_side=_PANEL_SIDE, min_side=_PANEL_SIDE)
        return image_uri(photo.image) if photo else None

    def _draw(self, index: int, other: Matches | None = None, **options: Any) -> Photo | None:
        if self.disabled:
            return None
        split = self._matches.split
        sample = split.samples[index]
        predicted = [each.levels.photos[index] for each in (self._matches, other) if each]
        paths = [sample.path]
        if self._root is not None:
            under_root = locate_photo(self._root, (predicted[0] or sample).file_name)
            paths.insert(0 if self._prefer_root else 1, under_root)
        for path in paths:
            try:
                return draw_photo(
                    path,
                    sample=sample,
                    predicted=predicted,
                    classes=split.classes,
                    grades=split.grades,
                    redact=self.redact,
                    **options,
                )
            except PhotoError:
                continue
        self.unreadable.add(index)
        return None


def _photo_examples(matches: Matches, sign: int) -> Iterator[Example]:
    """Yield the photos whose `sign * (gt - predicted)` level is positive, worst first."""
    levels, gt = matches.levels, matches.gt
    errors = np.where(levels.paired, sign * (levels.gt - levels.predicted), 0)
    for photo in np.lexsort((sign * levels.predicted, -errors))[: (errors > 0).sum()]:
        rows, prediction = gt.in_photo(photo), levels.photos[photo]
        class_ids = gt.class_id[rows[~gt.crowd[rows]]].tolist()
        if not class_ids and prediction and prediction.detections:
            # A photo with no labelled class is filed under that of the model's best detection.
            best = fold(max(prediction.detections, key=lambda each: each.score).class_name)
            class_ids = [n for n, name in enumerate(matches.split.classes) if fold(name) == best]
        labels = {
            "gt": levels.names[levels.gt[photo]],
            "predicted": levels.names[levels.predicted[photo]],
        }
        yield Example(photo, frozenset(class_ids), labels, {})


def _box_example(matches: Matches, mistake: Mistake) -> Example:
    class_ids, labels, bboxes = set(), {}, {}
    sides = (("gt", matches.gt, mistake.gt), ("predicted", matches.detections, mistake.detection))
    for side, boxes, row in sides:
        if row is not None:
            class_ids.add(int(boxes.class_id[row]))
            labels[side] = _box_label(matches.split, boxes, row)
            bboxes[side] = tuple(boxes.bbox[row].tolist())
    return Example(mistake.photo, frozenset(class_ids), labels, bboxes)


def _box_label(split: Split, boxes: Boxes, row: int) -> str:
    label = (*split.grades, "ungraded")[boxes.grade[row]]
    if len(split.classes) > 1:
        label = f"{split.classes[boxes.class_id[row]]} {label}"
    return f"{label} {boxes.score[row]:.2f}" if isinstance(boxes, DetectedBoxes) else label


def _select(split: Split, worst_first: Sequence[Example]) -> list[Example]:
    """Pick examples round-robin by vehicle, since neighbouring frames repeat one mistake."""
    by_vehicle: Counter[str] = Counter()
    rounds = []
    for example in worst_first:
        vehicle = split.samples[example.photo].group
        rounds.append(by_vehicle[vehicle] // _PER_VEHICLE_AND_ROUND)
        by_vehicle[vehicle] += 1
    by_class: Counter[int] = Counter()
    selected: list[int] = []
    for row in np.argsort(rounds, kind="stable"):
        class_ids = worst_first[row].class_ids
        if len(selected) < _MIN_EXAMPLES or any(by_class[n] < _MIN_PER_CLASS for n in class_ids):
            selected.append(row)
        by_class.update(class_ids)
    return [worst_first[row] for row in sorted(selected[:_MAX_EXAMPLES])]


def _crop(
    photo: Photo, boxes: dict[str, Box], areas: Sequence[Area], colors: Sequence[str]
) -> Image.Image:
    """Cut a square with some context around the boxes, and outline each in its side's colour."""
    size = np.array(photo.image.size)
    corners = np.array([[(x, y), (x + max(w, 0), y + max(h, 0))] for x, y, w, h in boxes.values()])
    corners = (corners * (size / (photo.width, photo.height))).clip(0, size)
    low, high = corners.min((0, 1)), corners.max((0, 1))
    side = round(min(max(1.5 * (high - low).max(), 48), size.max()))
    # Keep the square inside the photo, or centre it along an axis where the photo is too short.
    inside = ((low + high - side) / 2).clip(0, np.abs(size - side))
    left, top = np.where(size >= side, inside, (size - side) / 2).round().astype(int).tolist()
    image = photo.image.crop((left, top, left + side, top + side)).resize((_CROP_SIDE, _CROP_SIDE))
    tint(image, areas, colors, tuple(np.array([left, top, side, side]) * UNITS / np.tile(size, 2)))
    draw = ImageDraw.Draw(image)
    for key, box in zip(boxes, (corners - (left, top)) * (_CROP_SIDE - 1) / side, strict=True):
        draw.rectangle(box.ravel().tolist(), outline=COLORS[key], width=5)
    return image
