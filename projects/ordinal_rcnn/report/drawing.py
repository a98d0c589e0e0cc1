"""Boxes, areas and grades drawn on photos."""

import io
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from ..datasets.interpret import DEFAULT_CLASS
from ..structures import masks
from ..structures.annotations import Box, Region, Sample
from ..structures.grades import UNGRADED, level_names
from ..structures.photo_prediction import Detection, Overall, PhotoPrediction
from ..structures.photos import Photo, PhotoError, PhotoLike, read_photo
from ..structures.wording import format_share
from .places import (
    Finding,
    areas_showing,
    boxes_to_draw,
    is_whole_photo,
    likeliest_box,
    looks_clean,
)
from .redaction import Spared, redact_photo, sharp_places
from .tint import UNITS, Area, contrast_color, tint

DEFAULT_MIN_SCORE = 0.3
UNGRADED_COLOR = "#b0b0b0"
CLEAN_COLOR = "#cdeed6"
SUBJECT_COLOR = "#00d2e6"

# From yellow to violet the lightness only falls, so the order survives any colour blindness.
_RAMP = np.array([(250, 232, 50), (250, 160, 55), (222, 95, 100), (170, 40, 145), (90, 10, 165)])
_FONTS = (
    "DejaVuSans.ttf",
    "NanumGothic.ttf",
    "NotoSansCJK-Regular.ttc",
    "malgun.ttf",
    "AppleSDGothicNeo.ttc",
)
_BAR_TEXT = 15

_Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


class Mark(NamedTuple):
    """A box to draw, in pixels of the upright photo. Its grade gives its colour."""

    bbox: Box
    grade: int
    label: str = ""
    outline: Any = None
    """COCO polygons or an RLE, whose area is tinted."""


class Caption(NamedTuple):
    """A whole photo's grade, written above it in the colour of its level."""

    level: int
    label: str


class Panel(NamedTuple):
    """One of the copies of a photo that a picture shows side by side."""

    title: str = ""
    marks: Sequence[Mark] = ()
    caption: Caption | None = None
    subject: masks.RLE | None = None
    """The vehicle's mask, whose border is drawn."""
    areas: Sequence[Area] = ()
    sharp: Sequence[Spared] | None = None
    """What redaction spares; by default the marks."""


def draw_photo(
    source: PhotoLike | Photo,
    *,
    marks: Sequence[Mark] = (),
    areas: Sequence[Area] = (),
    panels: Sequence[Panel] = (),
    grades: Sequence[str] = (),
    predicted: Sequence[PhotoPrediction | None] = (),
    sample: Sample | None = None,
    classes: Sequence[str] = (),
    redact: Collection[str] | None = None,
    sharp: Sequence[Spared] = (),
    max_side: int = 1280,
    min_side: int = 0,
) -> Photo:
    """Open a photo, redact it if asked to, and draw on it. Every picture of a photo is made here.

    Args:
        marks, areas: boxes to draw, and areas to tint, on the bare photo.
        panels: in place of those: copies to set side by side, above a legend of the grades.
        grades: the names of the grades that the marks and areas index.
        predicted: what models found in the photo, which tells redaction what to blank.
        sample: the photo's annotations, likewise. `classes` are the names that they index.
        redact: from `classes_to_redact`. Unless it is None, these classes are blanked, and all is
            blurred but the marks and the places in `sharp`.
        max_side, min_side: the limits of the photo's longer side, in pixels.

    Returns:
        The picture as `image`, with the `width` and `height` that boxes refer to.

    Raises:
        PhotoError: the photo cannot be read, or does not have the size that its boxes are for.
            They would mark, or fail to hide, the wrong places.
    """

    def resized(width: int, height: int) -> tuple[int, int]:
        longer = max(width, height)
        scale = min(max(longer, min_side), max_side) / longer
        return max(1, round(width * scale)), max(1, round(height * scale))

    if isinstance(source, Photo):
        photo = replace(source, image=read_photo(source.image, resized).image)
    else:
        photo = read_photo(source, resized)
    predictions = [each for each in predicted if each]
    described = sample or next(iter(predictions), None)
    size = (photo.width, photo.height)
    if described and described.width and (described.width, described.height) != size:
        raise PhotoError(
            source,
            f"it is {photo.width}x{photo.height}, but its boxes are for "
            f"{described.width}x{described.height}",
        )

    if redact is not None:
        spared = [*sharp, *(mark.bbox for mark in marks)]
        for panel in panels:
            spared += [mark.bbox for mark in panel.marks] if panel.sharp is None else panel.sharp
        found = [each for photo in predictions for each in photo.with_outside().detections]
        hidden = [each.bbox for each in found if each.class_name in redact]
        if sample:
            hidden += [each.bbox for each in sample.regions if classes[each.class_id] in redact]
        photo = redact_photo(photo, spared, hidden)
    if panels:
        return replace(photo, image=_side_by_side(photo, panels, grades))
    return replace(photo, image=draw_marks(photo, marks, len(grades), None, areas))


def to_jpeg(image: Image.Image, quality: int = 80) -> bytes:
    """Return a picture as a JPEG file's bytes, with no EXIF data."""
    pixels = image.convert("RGB")
    pixels.info.clear()
    pixels.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return buffer.getvalue()


def grade_colors(count: int) -> list[str]:
    """Return a `#rrggbb` colour for each of `count` grades, darker as the grade rises."""
    places = np.linspace(0, len(_RAMP) - 1, count)
    channels = [np.interp(places, np.arange(len(_RAMP)), channel) for channel in _RAMP.T]
    return ["#" + bytes(map(round, color)).hex() for color in zip(*channels, strict=True)]


def prediction_panel(
    prediction: PhotoPrediction,
    grades: Sequence[str],
    min_score: float | None = None,
    class_thresholds: Mapping[str, float] | None = None,
    *,
    overall: Overall | None = None,
    finding: Finding | None = None,
) -> Panel:
    """Show a prediction: its map, its detections, its overall grade and the vehicle's outline.

    Args:
        min_score: by default each class's threshold, or else `DEFAULT_MIN_SCORE`. Beside a map
            it is never less than that, since weak boxes of dirt would only hide the map.
        overall: in place of the prediction's own, from `Predictions.overall_of`.
        finding: what a verdict says of the photo.
    """
    outline, overall = prediction.outline, overall or prediction.overall
    photo = prediction.with_outside() if finding and finding.is_outside else prediction
    thresholds = class_thresholds or {}

    def threshold_of(detection: Detection) -> float:
        if min_score is not None:
            return min_score
        calibrated = thresholds.get(detection.class_name, DEFAULT_MIN_SCORE)
        is_mapped = photo.grade_map and detection.grade is not None
        return max(calibrated, DEFAULT_MIN_SCORE) if is_mapped else calibrated

    found = [each for each in photo.detections if each.score >= threshold_of(each)]
    level = level_names(grades).index(overall.grade_name) if overall else 0
    grade = level - 1 if level else None
    if finding and finding.grade is not None:
        grade = finding.grade

    if photo.grade_map and looks_clean(photo) and not finding and min_score is None:
        drawn, areas = boxes_to_draw(photo, (), (x for x in found if x.grade is None)), []
    else:
        drawn = boxes_to_draw(photo, finding.regions if finding else (), found)
        may_add_a_place = photo.grade_map or min_score is None
        areas = areas_showing(photo, grade if may_add_a_place else None, drawn)

    # With no map to show the photo's grade, the box that is likeliest to have it does.
    raised = None
    if grade is not None and not areas and all((each.grade or 0) < grade for each in drawn):
        raised = likeliest_box(drawn, grade)
    marks = [_detection_mark(each, grades, grade if each is raised else None) for each in drawn]

    caption = None
    if overall:
        label = f"photo: {overall.grade_name} {format_share(overall.probs[level])}"
        unboxed = [x for x in found if is_whole_photo(x.bbox, photo) and x not in drawn]
        names = [x.class_name for x in unboxed if level and x.class_name != DEFAULT_CLASS]
        caption = Caption(level, ", ".join([label, *names]))
    # A box that only a verdict brings into the picture stays blurred.
    own = [(x.bbox, x.grade) for x in drawn if x in found and x in prediction.detections]
    sharp = sharp_places(photo, own, areas)
    return Panel("", marks[::-1], caption, outline, areas, sharp)  # the best is drawn on top


def _detection_mark(detection: Detection, grades: Sequence[str], possibly: int | None) -> Mark:
    grade, word = UNGRADED, ""
    if possibly is not None:
        grade, word = possibly, f"possibly {grades[possibly]}"
    elif detection.grade is not None:
        grade, word = detection.grade, grades[detection.grade]
    is_made_up = detection.class_name == DEFAULT_CLASS and word
    name = word if is_made_up else f"{detection.class_name} {word}".strip()
    label = f"{name} {format_share(detection.score)}"
    return Mark(detection.bbox, grade, label, detection.segmentation)


def label_panel(sample: Sample, classes: Sequence[str], grades: Sequence[str]) -> Panel:
    """Show a photo's annotations: its regions, its level and the vehicle's outline."""
    if len(classes) > 1 and sample.class_grades:
        label = ", ".join(f"{grades[k]} {classes[index]}" for index, k in sample.class_grades)
    else:
        label = [*level_names(grades), "ungraded"][sample.level]
        if not sample.boxed:
            label += ", not boxed"
    marks = region_marks(sample.regions, classes, grades)
    return Panel("Ground truth", marks, Caption(sample.level, f"photo: {label}"), sample.subject)


def region_marks(
    regions: Iterable[Region], classes: Sequence[str], grades: Sequence[str]
) -> list[Mark]:
    """Mark annotated regions. Crowds and ungraded boxes are grey."""
    marks = []
    for region in regions:
        grade = UNGRADED if region.crowd else region.grade
        word = "crowd" if region.crowd else "ungraded" if grade == UNGRADED else grades[grade]
        label = f"{classes[region.class_id]} {word}"
        marks.append(Mark(region.bbox, grade, label, region.segmentation))
    return marks


def draw_marks(
    photo: Photo,
    marks: Sequence[Mark],
    grade_count: int,
    subject: masks.RLE | None = None,
    areas: Sequence[Area] = (),
) -> Image.Image:
    """Return a copy of the photo's pixels with the subject's border, areas and marks on it."""
    image = photo.image.copy()
    draw = ImageDraw.Draw(image)
    colors = [*grade_colors(grade_count), UNGRADED_COLOR]
    line = max(2, round(max(image.size) / 250))
    scale, last = np.divide(image.size, (photo.width, photo.height)), np.subtract(image.size, 1)
    boxes = [
        (np.sort([[x, y], [x + width, y + height]], 0) * scale).clip(0, last).ravel()
        for (x, y, width, height), *_ in marks
    ]

    def stencil(outline: Any) -> Image.Image:
        flags = masks.pixels(outline, (photo.width, photo.height), image.size)
        return Image.fromarray(flags).convert("L")

    if subject:
        border = stencil(subject).filter(ImageFilter.FIND_EDGES).filter(ImageFilter.MaxFilter(3))
        image.paste(SUBJECT_COLOR, mask=border)
    tint(image, areas, colors)
    for mark in marks:
        if mark.outline:
            image.paste(colors[mark.grade], mask=stencil(mark.outline).point([0] + [90] * 255))
    for mark, box in zip(marks, boxes, strict=True):
        color = colors[mark.grade]
        draw.rectangle((box + np.array([-1, -1, 1, 1])).tolist(), outline=contrast_color(color))
        draw.rectangle(box.tolist(), outline=color, width=line)
    size = max(11, round(max(image.size) / 55))
    tags = [(mark.label, mark.grade, box) for mark, box in zip(marks, boxes, strict=True)]
    for area in areas:
        if not area.is_marked:
            points = np.reshape(area.rings[0], (-1, 2)) * last / UNITS
            tags.append(("likeliest place", area.grade, np.r_[points.min(0), points.max(0)]))
    taken: list[Box] = []
    for label, grade, box in reversed(tags):
        if label:
            taken.append(_place_tag(_tag_size(label, size), box, image.size, taken))
            _tag(draw, taken[-1][:2], label, size, colors[grade])
    return image


def _place_tag(
    size: masks.Size, corners: np.ndarray, limits: masks.Size, taken: Sequence[Box]
) -> Box:
    """Return where a box's label goes: at the first of its corners that hides no other label."""
    (width, height), (left, top, right, bottom) = size, corners
    rows = [top - height, top, bottom, bottom - height]
    if bottom - top < 3 * height:  # a label inside would hide the dirt
        rows = [top - height, bottom]
    places = [
        (max(0, min(x, limits[0] - width)), y, width, height)
        for y in [y for y in rows if 0 <= y <= limits[1] - height] or [top]
        for x in (left, max(left, right - width))
    ]

    def hidden(place: Box) -> int:
        x, y = place[:2]
        return sum(-width < x - u < w and -height < y - v < h for u, v, w, h in taken)

    return min(places, key=hidden)


def _side_by_side(photo: Photo, panels: Sequence[Panel], grades: Sequence[str]) -> Image.Image:
    """Draw the photo once for each panel, in a row, above a legend of the grades."""
    gap, bar = 6, _tag_size("", _BAR_TEXT)[1] + 12
    width = len(panels) * (photo.image.width + gap) - gap
    top = bar if any(panel.title or panel.caption for panel in panels) else 0

    places, x, y = [], gap, top + photo.image.height + gap
    for name in grades:
        needed = _tag_size(name, _BAR_TEXT)[0] + gap
        if x > gap and x + needed > width:
            x, y = gap, y + bar - gap
        places.append((x, y))
        x += needed

    page = Image.new("RGB", (width, y + bar - gap), "white")
    draw = ImageDraw.Draw(page)
    for number, (title, marks, caption, subject, areas, _) in enumerate(panels):
        left = number * (photo.image.width + gap)
        _tag(draw, (left, gap), title, _BAR_TEXT, "white")
        if caption:
            color = [CLEAN_COLOR, *grade_colors(len(grades)), UNGRADED_COLOR][caption.level]
            corner = left + _tag_size(title, _BAR_TEXT)[0], gap
            _tag(draw, corner, caption.label, _BAR_TEXT, color)
        page.paste(draw_marks(photo, marks, len(grades), subject, areas), (left, top))
    for place, name, color in zip(places, grades, grade_colors(len(grades)), strict=True):
        _tag(draw, place, name, _BAR_TEXT, color)
    return page


def _tag_size(text: str, size: int) -> tuple[int, int]:
    text = " ".join(text.split())
    return round(_font(text, size).getlength(text)) + size // 2, round(size * 1.4)


def _tag(
    draw: ImageDraw.ImageDraw, corner: tuple[float, float], text: str, size: int, color: str
) -> None:
    (x, y), (width, height) = corner, _tag_size(text, size)
    text = " ".join(text.split())
    draw.rectangle((x, y, x + width, y + height), fill=color)
    draw.text(
        (x + width / 2, y + height / 2),
        text,
        contrast_color(color),
        _font(text, size),
        anchor="mm",
    )


def _font(text: str, size: int) -> _Font:
    """Return the installed font that lacks the fewest of the text's letters."""
    unusual = [letter for letter in text if not letter.isascii()]
    return min(_fonts(size), key=lambda font: sum(_lacks(font, letter) for letter in unusual))


@lru_cache
def _fonts(size: int) -> list[_Font]:
    fonts: list[_Font] = []
    for name in _FONTS:
        with suppress(OSError):
            fonts.append(ImageFont.truetype(name, size))
    return [*fonts, ImageFont.load_default(size)]


@lru_cache(maxsize=4096)
def _lacks(font: _Font, letter: str) -> bool:
    return bytes(font.getmask(letter)) == bytes(font.getmask("\U0010ffff"))
