"""The depot's work list. The service and the static `decisions.html` both render it from here."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from ..report.drawing import UNGRADED_COLOR, grade_colors, open_photo
from ..report.page import image_uri, write_page
from ..report.redaction import known_boxes, redacted
from ..structures.errors import first_few
from ..structures.photos import PhotoError, locate_photo
from ..structures.predictions import Predictions
from ..structures.records import Box
from ..structures.tables import fold
from .policy import Policy
from .verdicts import VERDICTS, Decision

logger = logging.getLogger(__name__)

DEFAULT_MAX_PICTURES = 300

STATES = {"act": "Wash", "retake": "Retake", "review": "Check", "washed": "Washed", "ok": "OK"}
"""What staff read for each verdict, and for a vehicle that they washed; the most urgent first."""

_PICTURE_SIDE = 720


class View(NamedTuple):
    """One tab of the list."""

    label: str
    states: tuple[str, ...]


VIEWS = {
    "todo": View("To do", ("act", "retake", "review")),
    **{state: View(label, (state,)) for state, label in STATES.items()},
    "all": View("All", tuple(STATES)),
}


@dataclass(frozen=True)
class Picture:
    """A photo's address and upright size, and the boxes to draw over it."""

    source: str
    width: int
    height: int
    marks: Sequence[tuple[Box, str]]
    """Each box with its colour."""
    large: str = ""
    """The address of a larger copy, if there is one."""


@dataclass(frozen=True)
class Line:
    """One vehicle of the list."""

    vehicle: str
    state: str
    words: str
    color: str | None = None
    """That of the finding's grade."""
    notes: Sequence[str] = ()
    site: str = ""
    details: Sequence[str] = ()
    picture: Picture | None = None
    taken_at: datetime | None = None
    inspection: str | None = None
    """Its id in the service."""
    file_name: str = ""

    @property
    def search(self) -> str:
        """What a search looks through."""
        return search_text(self.state, self.vehicle, self.site, self.words, *self.details)


def search_key(text: str) -> str:
    """Return text as it is searched, so that `12가 3456` is found by `12가-3456`.

    `list.js` does the same to what is typed.
    """
    return re.sub(r"[\s\x00|-]", "", fold(text))


def search_text(state: str, *texts: str) -> str:
    """Join what a vehicle is found by: its state, and its own words, but no file name."""
    return "|".join(map(search_key, (state, STATES[state], *texts)))


def grade_color(grade: int | None, grades: Sequence[str]) -> str:
    """Return the colour that a grade has in every picture."""
    return UNGRADED_COLOR if grade is None else grade_colors(len(grades))[grade]


def advice_of(decision: Decision) -> str:
    """Say what to do about a bad photo or, below a finding, that there is one."""
    fault = next((reason for reason in decision.reasons if not reason.is_finding), None)
    if fault is None or fault is decision.reasons[0]:
        return decision.advice
    return f"Also: {fault.words[:1].lower()}{fault.words[1:]}"


def tabs(counts: Mapping[str, int], views: Iterable[str] = VIEWS) -> list[tuple[str, View, int]]:
    """Return each view with its number of vehicles, given the number in each state."""
    return [
        (name, VIEWS[name], sum(counts.get(state, 0) for state in VIEWS[name].states))
        for name in views
    ]


def write_depot_page(
    path: Path,
    decisions: Sequence[Decision],
    predictions: Predictions,
    policy: Policy,
    *,
    notes: Sequence[str] = (),
    check: Mapping[str, Any] | None = None,
    max_pictures: int = DEFAULT_MAX_PICTURES,
    redact: Collection[str] | None = None,
) -> None:
    """Write the list as one file that holds its own pictures, and so can be moved or mailed.

    Args:
        notes: warnings to show above the list.
        check: the comparison with the truth, as in `decision_scores.json`.
        max_pictures: only so many vehicles of each verdict get a picture.
        redact: blur the pictures but for the findings, and also the regions of these classes.
    """
    readable: dict[str, list[int]] = {verdict: [] for verdict in VERDICTS}
    for index, each in enumerate(decisions):
        if predictions.root and each.photo and each.photo.error is None:
            readable[each.verdict].append(index)
    chosen = [index for indices in readable.values() for index in indices[:max_pictures]]
    pictures = _pictures(decisions, chosen, predictions, redact)
    lines = [_line(each, pictures.get(index), policy) for index, each in enumerate(decisions)]
    counts = Counter(line.state for line in lines)
    write_page(
        path,
        "decisions.html",
        lines=lines,
        states=STATES,
        tabs=tabs(counts, [name for name in VIEWS if name != "washed"]),
        sites=sorted({line.site for line in lines} - {""}, key=fold),
        photos=len(predictions.images),
        predicted_at=predictions.predicted_at,
        written_at=datetime.now(UTC),
        model=predictions.model and predictions.model.file,
        policy=policy,
        notes=notes,
        check=check,
        picture_limit=max_pictures if len(chosen) < sum(map(len, readable.values())) else None,
    )


def _line(decision: Decision, picture: Picture | None, policy: Policy) -> Line:
    columns = dict(decision.vehicle.columns)
    return Line(
        decision.vehicle.name,
        decision.verdict,
        decision.words,
        color=None if decision.grade is None else grade_color(decision.grade, policy.grades),
        notes=[
            text
            for text in (advice_of(decision), decision.rental and decision.rental.words)
            if text
        ],
        site=columns.pop("site", ""),
        details=[value for column, value in columns.items() if column != "phase"],
        picture=picture,
        file_name=decision.photo.file_name if decision.photo else "",
    )


def _pictures(
    decisions: Sequence[Decision],
    indices: Sequence[int],
    predictions: Predictions,
    redact: Collection[str] | None,
) -> dict[int, Picture | None]:
    """Return the pictures of some decisions, by index."""
    lost = []

    def picture(index: int) -> Picture | None:
        decision = decisions[index]
        assert decision.photo and predictions.root
        file = locate_photo(predictions.root, decision.photo.file_name)
        try:
            photo = open_photo(file, _PICTURE_SIDE, like=decision.photo)
        except PhotoError:
            lost.append(decision.photo.file_name)
            return None
        if redact is not None:
            found = known_boxes(decision.photo)
            photo = redacted(photo, [each.bbox for each in decision.regions], found, redact)
        marks = [(box, grade_color(grade, predictions.grades)) for box, grade in decision.marks]
        return Picture(image_uri(photo.image, quality=60), photo.width, photo.height, marks)

    with ThreadPoolExecutor() as pool:
        drawn = tqdm(pool.map(picture, indices), total=len(indices), leave=False, disable=None)
        pictures = dict(zip(indices, drawn, strict=True))
    if lost:
        logger.warning(
            "The page has no picture of photos that cannot be read under %s, or have changed size "
            "(%d): %s. If they have moved, pass --images.",
            predictions.root,
            len(lost),
            first_few(sorted(lost)),
        )
    return pictures
