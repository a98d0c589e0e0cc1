"""The pictures of an evaluation report, with all outside the boxes hidden if the user asks."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from PIL import ImageDraw

from ..evaluation.analysis import Analysis
from ..evaluation.boxes import FoundBoxes
from ..evaluation.galleries import Example, box_label
from ..evaluation.matching import Matches
from ..structures.photo_prediction import PhotoPrediction
from ..structures.photos import Photo, PhotoError, locate_photo
from ..structures.records import Box
from .drawing import Mark, open_photo, picture, region_marks
from .page import image_uri
from .redaction import known_boxes, redacted

CROP_MODES = ("plain", "blurred", "none")
COLORS = {"true": "#00e5ff", "found": "#ff8c00"}
_CHANGED_PICTURES = 3
_CROP_SIDE = 560
_QUALITY = 65
_PANEL_SIDE = 340


class Pictures:
    """Cuts pictures from the split's photos. A photo that cannot be read gives None.

    Args:
        root: the predictions' folder, which is tried after the dataset's unless `prefer_root`.
        mode: one of `CROP_MODES`.
        hidden: the classes to blank, even inside a box, where the mode is `blurred`.
    """

    def __init__(
        self,
        matches: Matches,
        root: Path | None,
        mode: str,
        prefer_root: bool,
        hidden: Collection[str] = (),
    ) -> None:
        # A whole-photo box leaves nothing outside it to blur.
        self.mode = "none" if mode == "blurred" and matches.whole_photo else mode
        self._hidden = hidden
        self.unreadable: set[int] = set()
        self._matches, self._root, self._prefer_root = matches, root, prefer_root

    def of(self, mistake: Example) -> str | None:
        """Return a square around a mistake's boxes, or its whole photo, as an `<img>` address."""
        if not mistake.boxes:
            photo = self._open(mistake.photo, [], _CROP_SIDE) if self.mode == "plain" else None
            return image_uri(photo.image, _QUALITY) if photo else None
        boxes = {COLORS[side]: tuple(box.tolist()) for side, box in mistake.boxes.items()}
        photo = self._open(mistake.photo, list(boxes.values()), 2048)
        if photo is None:
            return None
        corners = _corners(photo, list(boxes.values()))
        low, high = corners[:, :2].min(0), corners[:, 2:].max(0)
        size = np.array(photo.image.size)
        side = round(min(max(1.5 * (high - low).max(), 48), size.max()))
        start = (low + high - side) / 2
        start = np.where(size >= side, start.clip(0, np.abs(size - side)), (size - side) / 2)
        left, top = start.round().astype(int).tolist()
        image = photo.image.crop((left, top, left + side, top + side))
        corners -= (left, top, left, top)
        image = image.resize((_CROP_SIDE, _CROP_SIDE))
        draw = ImageDraw.Draw(image)
        for color, box in zip(boxes, corners * (_CROP_SIDE - 1) / side, strict=True):
            draw.rectangle(box.tolist(), outline=color, width=5)
        return image_uri(image, _QUALITY)

    def changed(self, analysis: Analysis) -> dict[str, str | None]:
        """Return the truth and both models on the photos that changed most, by file name."""
        if analysis.other is None:
            return {}
        split, against = analysis.matches.split, analysis.scores["against"]
        indices = {sample.file_name: index for index, sample in enumerate(split.samples)}

        def marks(found: FoundBoxes, index: int) -> list[Mark]:
            rows = [
                r for r in found.of_photo(index) if found.score[r] >= against["score_threshold"]
            ]
            return [
                Mark(tuple(found.bbox[r]), found.grade[r], box_label(split, found, r)) for r in rows
            ]

        uris = {}
        for side in against["changed_photos"].values():
            for row in side["photos"][:_CHANGED_PICTURES]:
                index = indices[row["file_name"]]
                panels = {
                    "Truth": region_marks(
                        split.samples[index].regions, split.classes, split.grades
                    ),
                    "This model": marks(analysis.matches.found, index),
                    "The other model": marks(analysis.other.found, index),
                }
                uris[row["file_name"]] = self._side_by_side(
                    index, panels, analysis.other.levels.photos[index]
                )
        return uris

    def _side_by_side(
        self, index: int, panels: dict[str, list[Mark]], other: PhotoPrediction | None
    ) -> str | None:
        boxes = [mark.bbox for marks in panels.values() for mark in marks]
        photo = self._open(index, boxes, _PANEL_SIDE, _PANEL_SIDE, other)
        return image_uri(picture(photo, panels, self._matches.split.grades)) if photo else None

    def _open(
        self,
        index: int,
        sharp: Sequence[Box],
        max_side: int,
        min_side: int = 0,
        other: PhotoPrediction | None = None,
    ) -> Photo | None:
        if self.mode == "none":
            return None
        sample, predicted = self._matches.split.samples[index], self._matches.levels.photos[index]
        paths = [sample.path]
        if self._root is not None:
            elsewhere = locate_photo(self._root, (predicted or sample).file_name)
            paths.insert(0 if self._prefer_root else 1, elsewhere)
        for path in paths:
            try:
                photo = open_photo(path, max_side, min_side, like=sample)
            except PhotoError:
                continue
            if self.mode == "plain":
                return photo
            known = known_boxes(predicted, sample, self._matches.split.classes) + known_boxes(other)
            return redacted(photo, sharp, known, self._hidden)
        self.unreadable.add(index)
        return None


def _corners(photo: Photo, boxes: Sequence[Box]) -> np.ndarray:
    corners = np.array(boxes, float).reshape(-1, 4)
    corners[:, 2:] = corners[:, :2] + corners[:, 2:].clip(0)
    scale = np.divide(photo.image.size, (photo.width, photo.height))
    return (corners * np.tile(scale, 2)).clip(0, np.tile(photo.image.size, 2))
