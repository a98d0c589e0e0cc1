"""The wash list: its lines and tabs, which the service shows too, and the files of `decide`."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from tqdm import tqdm

from ..report.drawing import UNGRADED_COLOR, draw_photo, grade_colors
from ..report.page import image_uri
from ..report.redaction import sharp_places
from ..report.tint import Area
from ..structures.annotations import Box
from ..structures.errors import first_few
from ..structures.photos import PhotoError, locate_photo
from ..structures.predictions import Predictions
from ..structures.storage import PathLike, write_csv, write_text
from ..structures.tables import fold
from ..structures.vehicles import name_key
from .check_text import plot_costs, tabulate_check
from .language import ENGLISH, Language
from .phrases import Phrase
from .policy import Policy
from .rentals import RentalChange, compare_latest_rental
from .runs import split_vehicle, state_of
from .state import VehicleState
from .vehicles import Vehicle
from .verdicts import Decision

logger = logging.getLogger(__name__)

STATES = {
    "act": Phrase("Wash"),
    "retake": Phrase("Retake"),
    "review": Phrase("Check"),
    "washed": Phrase("Washed"),
    "ok": Phrase("OK"),
}
"""What staff read for each verdict, and for a vehicle that they washed; the most urgent first."""
TABS = {
    "todo": ("act", "retake", "review"),
    **{state: (state,) for state in STATES},
    "all": tuple(STATES),
}
"""The states of the vehicles under each tab of the list."""

OWN_COLUMNS = ("site", "rental", "phase", "time", "view")
"""The manifest's columns that have a meaning. The others are only shown and searched."""

_PICTURE_SIDE = 720


class Picture(NamedTuple):
    """A photo's URL and upright size, and the boxes and areas to draw over it, with colours."""

    source: str
    width: int
    height: int
    boxes: Sequence[tuple[Box, str]]
    areas: Sequence[tuple[Area, str]]
    large: str = ""
    """The URL of a larger copy, if there is one."""


@dataclass(frozen=True)
class Line:
    """One vehicle on the list."""

    vehicle: str
    state: str
    words: str
    color: str | None = None
    """The colour of the finding's grade."""
    notes: Sequence[str] = ()
    site: str = ""
    details: Sequence[str] = ()
    picture: Picture | None = None
    taken_at: datetime | None = None
    inspection: str | None = None
    """The id of the inspection that it shows, in the service."""
    last_arrival: int = 0
    """The last of the vehicle's uploads and runs that it takes into account, in the service."""
    file_name: str = ""
    search: str = ""
    """The `search_text`, on the page that searches by itself."""

    @property
    def site_key(self) -> str:
        """The same for every spelling of its site."""
        return fold(self.site)


def search_key(text: str) -> str:
    """Normalise text so that `12가-3456` finds `12가 3456`. `decisions.js` must do the same."""
    return re.sub(r"[\x00|-]", "", name_key(text))


def search_text(state: str, vehicle: str, *texts: str) -> str:
    """Join a vehicle's name, its state and other texts into one string to search, in that order."""
    return "|".join(map(search_key, (vehicle, state, STATES[state], *texts)))


def current_site(state: VehicleState, sites: Mapping[str, str | None]) -> str:
    """Return the site of a vehicle's latest photos, or else the last that any photos name.

    Args:
        sites: by the id of each inspection, the earliest first.
    """
    latest = [visit.inspections[-1].id for visit in state.latest]
    return next(filter(None, (sites[each] for each in reversed([*sites, *latest]))), "")


def merged_columns(inspections: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Return the last value of each column. An upload has none, and must not erase a run's."""
    return {
        column: value
        for columns in inspections
        for column, value in columns.items()
        if column not in OWN_COLUMNS
    }


def column_values(photos: Iterable[Mapping[str, str]]) -> list[str]:
    """Return the different values in the columns of some photos, whose rows need not agree."""
    values = (value for each in photos for key, value in each.items() if key not in OWN_COLUMNS)
    return list(dict.fromkeys(values))


def site_choices(names: Iterable[str]) -> dict[str, str]:
    """Return one spelling of each site by its key, in the order in which to offer them."""
    spellings = {fold(name): name for name in sorted(names, reverse=True) if name}
    return dict(sorted(spellings.items()))


def grade_color(grade: int | None, grades: Sequence[str]) -> str:
    """Return the colour that a grade has in every picture."""
    return UNGRADED_COLOR if grade is None else grade_colors(len(grades))[grade]


def count_by_tab(by_state: Mapping[str, int]) -> dict[str, int]:
    """Return the number of vehicles under each tab, given the number in each state."""
    return {tab: sum(by_state.get(state, 0) for state in states) for tab, states in TABS.items()}


def render(template: str, language: Language, /, **context: Any) -> str:
    """Render one of the depot's pages."""
    return language.templates.get_template(template).render(states=STATES, tabs=TABS, **context)


def write_decisions_page(
    path: PathLike,
    decisions: Sequence[Decision],
    predictions: Predictions,
    policy: Policy,
    *,
    notes: Sequence[str],
    check: Mapping[str, Any] | None,
    max_pictures: int,
    redact: Collection[str] | None,
) -> None:
    """Write the list as one HTML file that embeds its pictures, and so can be moved or mailed.

    Args:
        notes: warnings to show above the list.
        check: the contents of `decision_scores.json`, if there are labels.
        max_pictures: the number of vehicles of each verdict that get a picture.
        redact: as for `draw_photo`.
    """
    pictured, with_photo = [], Counter[str]()
    for decision in decisions:
        if predictions.root and decision.photo and decision.photo.error is None:
            with_photo[decision.verdict] += 1
            if with_photo[decision.verdict] <= max_pictures:
                pictured.append(decision)
    embed = partial(_embed_picture, predictions=predictions, redact=redact)
    pictures, unreadable = {}, []
    with ThreadPoolExecutor() as pool:
        progress = tqdm(pool.map(embed, pictured), total=len(pictured), leave=False, disable=None)
        for decision, picture in zip(pictured, progress, strict=True):
            pictures[decision.vehicle.name] = picture
            if decision.photo and not picture:
                unreadable.append(decision.photo.file_name)
    warn_of_missing_pictures(unreadable, predictions)

    lines = [_build_line(each, pictures.get(each.vehicle.name), policy) for each in decisions]
    counts = count_by_tab(Counter(line.state for line in lines))
    del counts["washed"]  # only the service has marks
    page = render(
        "decisions.html",
        ENGLISH,
        lines=lines,
        counts=counts,
        sites=site_choices(line.site for line in lines),
        run=predictions,
        written_at=datetime.now(UTC),
        policy=policy,
        notes=notes,
        picture_limit=max_pictures if len(pictured) < with_photo.total() else None,
        check=check,
        check_tables=tabulate_check(check, policy) if check else (),
        cost_chart=plot_costs(check["costs"]) if check and check.get("costs") else None,
    )
    write_text(path, page)


def _build_line(decision: Decision, picture: Picture | None, policy: Policy) -> Line:
    vehicle, change = decision.vehicle, None
    parts = [Vehicle("", list(part.photos)).columns for part in split_vehicle(vehicle)]
    site = vehicle.columns.get("site", "")
    if vehicle.rentals:
        state = state_of(vehicle, policy)
        change = compare_latest_rental(state)
        sites = {str(number): each.get("site", site) for number, each in enumerate(parts)}
        site = current_site(state, sites)
    rentals = [rental.name for rental in vehicle.latest_rentals]
    texts = [vehicle.columns.get("rental", ""), *rentals, *merged_columns(parts).values()]
    texts += column_values(photo.columns for photo in vehicle.photos)
    return Line(
        decision.vehicle.name,
        decision.verdict,
        decision.words,
        color=None if decision.grade is None else grade_color(decision.grade, policy.grades),
        notes=[text for text in (decision.fault_note, change.words if change else "") if text],
        site=site,
        details=[value for key, value in vehicle.columns.items() if key not in ("site", "phase")],
        picture=picture,
        file_name=decision.photo.file_name if decision.photo else "",
        search=search_text(decision.verdict, vehicle.name, site, decision.words, *texts),
    )


def _embed_picture(
    decision: Decision, predictions: Predictions, redact: Collection[str] | None
) -> Picture | None:
    assert decision.photo and predictions.root
    boxes, areas = decision.boxes, decision.areas_on(decision.photo)
    try:
        photo = draw_photo(
            locate_photo(predictions.root, decision.photo.file_name),
            predicted=[decision.photo],
            redact=redact,
            sharp=sharp_places(decision.photo, boxes, areas),
            max_side=_PICTURE_SIDE,
        )
    except PhotoError:
        return None
    return Picture(
        image_uri(photo.image, quality=60),
        photo.width,
        photo.height,
        [(box, grade_color(grade, predictions.grades)) for box, grade in boxes],
        [(area, grade_color(area.grade, predictions.grades)) for area in areas],
    )


def warn_of_missing_pictures(file_names: Sequence[str], predictions: Predictions) -> None:
    """Log the predicted photos, if there are any, that the list cannot show."""
    if file_names:
        logger.warning(
            "The list has no picture of photos that cannot be read under %s, or have changed "
            "since (%d): %s. If they have moved, pass --images.",
            predictions.root,
            len(file_names),
            first_few(sorted(file_names)),
        )


def write_decisions_csv(
    path: PathLike, decisions: Sequence[Decision], labels: Mapping[str, str] | None
) -> None:
    """Write a row for each vehicle. `labels`, by vehicle, become the column `truth`."""
    header = ["vehicle", "verdict", "priority", "reason", "photo"]
    if labels:
        header.append("truth")
    rows = []
    for priority, each in enumerate(decisions, 1):
        name, photo = each.vehicle.name, each.photo
        row = [name, each.verdict, priority, each.reason, photo.file_name if photo else ""]
        if labels:
            row.append(labels[name])
        rows.append([*row, each.words, each.advice])
    write_csv(path, [*header, "summary", "advice"], rows)


def write_rentals_csv(path: PathLike, changes: Mapping[tuple[str, str], RentalChange]) -> None:
    """Write a row for each vehicle and rental, the likeliest to have come back dirtier first."""
    fields = ["change", "probability", "start_grade", "end_grade", "start_photo", "end_photo"]
    rows = (
        [*key, *(getattr(change, field) for field in fields), change.words]
        for key, change in sorted(changes.items(), key=lambda item: -(item[1].probability or 0))
    )
    write_csv(path, ["vehicle", "rental", *fields, "summary"], rows)
