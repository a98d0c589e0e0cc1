"""The pictures of an evaluation report, with all outside the boxes hidden if the user asks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ..core.photos import Photo, PhotoError, locate_photo
from ..evaluation.analysis import Analysis
from ..evaluation.boxes import FoundBoxes
from ..evaluation.galleries import Example, box_label
from ..evaluation.matching import Matches
from .drawing import Mark, open_photo, picture, region_marks
from .page import image_uri

CROP_MODES = ("plain", "blurred", "none")
COLORS = {"true": "#00e5ff", "found": "#ff8c00"}
_CHANGED_PICTURES = 3
_CROP_SIDE = 560
_QUALITY = 65
_PANEL_SIDE = 340
_BLURRED_CELLS = 5
"""What is hidden keeps this many colours along each side, so that no filter can bring it back."""


class Pictures:
    """Cuts pictures from the split's photos. A photo that cannot be read gives None.

    Args:
        root: the predictions' folder, which is tried after the dataset's unless `prefer_root`.
        mode: one of `CROP_MODES`.
    """

    def __init__(self, matches: Matches, root: Path | None, mode: str, prefer_root: bool) -> None:
        # A whole-photo box leaves nothing outside it to blur.
        self.mode = "none" if mode == "blurred" and matches.whole_photo else mode
        self.unreadable: set[int] = set()
        self._matches, self._root, self._prefer_root = matches, root, prefer_root

    def of(self, mistake: Example) -> str | None:
        """Return a square around a mistake's boxes, or its whole photo, as an `<img>` address."""
        if not mistake.boxes:
            photo = self._open(mistake.photo, _CROP_SIDE) if self.mode == "plain" else None
            return image_uri(photo.image, _QUALITY) if photo else None
        photo = self._open(mistake.photo, 2048)
        if photo is None:
            return None
        boxes = {COLORS[side]: box.tolist() for side, box in mistake.boxes.items()}
        corners = _corners(photo, list(boxes.values()))
        low, high = corners[:, :2].min(0), corners[:, 2:].max(0)
        size = np.array(photo.image.size)
        side = round(min(max(1.5 * (high - low).max(), 48), size.max()))
        start = (low + high - side) / 2
        start = np.where(size >= side, start.clip(0, np.abs(size - side)), (size - side) / 2)
        left, top = start.round().astype(int).tolist()
        image = photo.image.crop((left, top, left + side, top + side))
        corners -= (left, top, left, top)
        image = self._hide(image, corners).resize((_CROP_SIDE, _CROP_SIDE))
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
                uris[row["file_name"]] = self._side_by_side(index, panels)
        return uris

    def _side_by_side(self, index: int, panels: dict[str, list[Mark]]) -> str | None:
        photo = self._open(index, _PANEL_SIDE, _PANEL_SIDE)
        if photo is None:
            return None
        corners = _corners(photo, [mark.bbox for marks in panels.values() for mark in marks])
        photo = replace(photo, image=self._hide(photo.image, corners))
        return image_uri(picture(photo, panels, self._matches.split.grades))

    def _open(self, index: int, max_side: int, min_side: int = 0) -> Photo | None:
        if self.mode == "none":
            return None
        sample, predicted = self._matches.split.samples[index], self._matches.levels.photos[index]
        paths = [sample.path]
        if self._root is not None:
            elsewhere = locate_photo(self._root, (predicted or sample).file_name)
            paths.insert(0 if self._prefer_root else 1, elsewhere)
        for path in paths:
            try:
                photo = open_photo(path, max_side, min_side)
            except PhotoError:
                continue
            if (photo.width, photo.height) == (sample.width, sample.height):
                return photo
        self.unreadable.add(index)
        return None

    def _hide(self, image: Image.Image, corners: np.ndarray) -> Image.Image:
        if self.mode != "blurred":
            return image
        coarse = image.resize((_BLURRED_CELLS, _BLURRED_CELLS), Image.Resampling.BOX)
        hidden = coarse.resize(image.size, Image.Resampling.BICUBIC)
        for left, top, right, bottom in corners.round().astype(int).tolist():
            hidden.paste(image.crop((left, top, right, bottom)), (left, top))
        return hidden


def _corners(photo: Photo, boxes: Sequence[Sequence[float] | np.ndarray]) -> np.ndarray:
    corners = np.array(boxes, float).reshape(-1, 4)
    corners[:, 2:] = corners[:, :2] + corners[:, 2:].clip(0)
    scale = np.divide(photo.image.size, (photo.width, photo.height))
    return (corners * np.tile(scale, 2)).clip(0, np.tile(photo.image.size, 2))
