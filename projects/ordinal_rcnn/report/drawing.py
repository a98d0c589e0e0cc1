"""Boxes and grades drawn on photos."""

import io
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFilter, ImageFont

from ..datasets.interpret import DEFAULT_CLASS
from ..structures import masks
from ..structures.annotations import Box, Region, Sample
from ..structures.grades import UNGRADED, level_names
from ..structures.photo_prediction import Detection, PhotoPrediction
from ..structures.photos import Photo, PhotoError, PhotoLike, read_photo
from ..structures.wording import format_share
from .redaction import redact_photo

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


def draw_photo(
    source: PhotoLike | Photo,
    *,
    marks: Sequence[Mark] = (),
    panels: Sequence[Panel] = (),
    grades: Sequence[str] = (),
    predicted: Sequence[PhotoPrediction | None] = (),
    sample: Sample | None = None,
    classes: Sequence[str] = (),
    redact: Collection[str] | None = None,
    sharp: Sequence[Box] = (),
    max_side: int = 1280,
    min_side: int = 0,
) -> Photo:
    """Open a photo, redact it if asked to, and draw on it. Every picture of a photo is made here.

    Args:
        marks: boxes to draw on the bare photo.
        panels: in place of `marks`: copies to set side by side, above a legend of the grades.
        grades: the names of the grades that the marks index.
        predicted: what models found in the photo, which tells redaction what to blank.
        sample: the photo's annotations, likewise. `classes` are the names that they index.
        redact: from `classes_to_redact`. Unless it is None, these classes are blanked, and all is
            blurred but the marks and the boxes in `sharp`.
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
        shown = [*marks, *(mark for panel in panels for mark in panel.marks)]
        found = [each for photo in predictions for each in photo.with_outside().detections]
        hidden = [each.bbox for each in found if each.class_name in redact]
        if sample:
            hidden += [each.bbox for each in sample.regions if classes[each.class_id] in redact]
        photo = redact_photo(photo, [*sharp, *(mark.bbox for mark in shown)], hidden)
    if panels:
        return replace(photo, image=_side_by_side(photo, panels, grades))
    return replace(photo, image=draw_marks(photo, marks, len(grades)))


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


def detection_marks(
    detections: Iterable[Detection],
    grades: Sequence[str],
    min_score: float = DEFAULT_MIN_SCORE,
    class_thresholds: Mapping[str, float] | None = None,
) -> list[Mark]:
    """Mark the detections that reach their class's threshold or, if it has none, `min_score`."""
    marks = []
    for each in sorted(detections, key=lambda each: each.score):  # the best is drawn on top
        if each.score >= (class_thresholds or {}).get(each.class_name, min_score):
            grade, word = (UNGRADED, "") if each.grade is None else (each.grade, grades[each.grade])
            is_made_up = each.class_name == DEFAULT_CLASS and word
            name = word if is_made_up else f"{each.class_name} {word}".strip()
            label = f"{name} {format_share(each.score)}"
            marks.append(Mark(each.bbox, grade, label, each.segmentation))
    return marks


def prediction_panel(
    prediction: PhotoPrediction,
    grades: Sequence[str],
    min_score: float | None = None,
    class_thresholds: Mapping[str, float] | None = None,
) -> Panel:
    """Show a prediction: its detections, its overall grade and the vehicle's outline.

    Args:
        min_score: by default each class's threshold, or else `DEFAULT_MIN_SCORE`.
    """
    if min_score is None:
        marks = detection_marks(prediction.detections, grades, DEFAULT_MIN_SCORE, class_thresholds)
    else:
        marks = detection_marks(prediction.detections, grades, min_score)
    caption = None
    if overall := prediction.overall:
        level = overall.level or 0
        label = f"photo: {overall.grade_name} {format_share(overall.probs[level])}"
        caption = Caption(level, label)
    return Panel("", marks, caption, prediction.outline)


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
    photo: Photo, marks: Sequence[Mark], grade_count: int, subject: masks.RLE | None = None
) -> Image.Image:
    """Return a copy of the photo's pixels with the marks, and the subject's border, on it."""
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
    for mark in marks:
        if mark.outline:
            image.paste(colors[mark.grade], mask=stencil(mark.outline).point([0] + [90] * 255))
    for mark, box in zip(marks, boxes, strict=True):
        color = colors[mark.grade]
        draw.rectangle((box + np.array([-1, -1, 1, 1])).tolist(), outline=_contrast_color(color))
        draw.rectangle(box.tolist(), outline=color, width=line)
    size = max(11, round(max(image.size) / 55))
    for mark, (left, top, _, bottom) in zip(marks, boxes, strict=True):
        if mark.label:
            width, height = _tag_size(mark.label, size)
            x = max(0, min(left, image.width - width))
            y = top - height if top >= height else bottom if bottom < 3 * height else top
            _tag(draw, (x, y), mark.label, size, colors[mark.grade])
    return image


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
    for number, (title, marks, caption, subject) in enumerate(panels):
        left = number * (photo.image.width + gap)
        _tag(draw, (left, gap), title, _BAR_TEXT, "white")
        if caption:
            color = [CLEAN_COLOR, *grade_colors(len(grades)), UNGRADED_COLOR][caption.level]
            corner = left + _tag_size(title, _BAR_TEXT)[0], gap
            _tag(draw, corner, caption.label, _BAR_TEXT, color)
        page.paste(draw_marks(photo, marks, len(grades), subject), (left, top))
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
        _contrast_color(color),
        _font(text, size),
        anchor="mm",
    )


def _contrast_color(color: str) -> str:
    return "black" if np.mean(ImageColor.getcolor(color, "L")) > 125 else "white"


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
