"""From a vehicle's rows to its record, and from its state back to the rows that repeat it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from ...report.tint import Area
from ...structures.annotations import Box
from ...structures.grades import CLEAN_NAME
from ...structures.tables import fold
from .. import record
from ..evidence import Evidence
from ..phrases import WITH_TEMPLATES
from ..reasons import NEWER_PHOTOS_UNUSABLE
from ..record import Grade, Judgement, Photo, Record, Settlement, Standard, Wash, marked_level
from ..rentals import compare_latest_rental, compare_visit
from ..state import (
    Outcome,
    Rental,
    VehicleState,
    faults_of_visits,
    vehicle_state,
    visit_outcome,
    with_retaken,
)
from ..wash_list import column_values, current_site, grade_color, merged_columns, search_text
from .database import Inspection, ListedVehicle, StoredPhoto, StoredWash


@dataclass(frozen=True)
class StoredRecord:
    """A vehicle's rows, the earliest first."""

    inspections: Sequence[Inspection]
    washes: Sequence[StoredWash]

    @cached_property
    def state(self) -> VehicleState:
        """The state that follows from them."""
        inspections, grades, settlements = [], {}, {}
        for row in self.inspections:
            setup = row.setup
            standard = Standard(setup.grades, setup.wash_level, setup.min_photos, setup.views)
            inspection = record.Inspection(
                id=row.id,
                arrival=row.arrival,
                received_at=row.received_at,
                standard=standard,
                photos=list(map(_record_photo, row.photos)),
                rental=row.rental,
                phase=row.phase,
                retakes=row.retakes,
                from_run=row.from_run,
                is_history=row.is_history,
            )
            inspections.append(inspection)
            for photo in row.photos:
                if photo.sha256 and photo.staff_level is not None:
                    grades[photo.sha256] = Grade(photo.staff_level, standard)
                if photo.sha256 and photo.needs_wash is not None and photo.settled_at:
                    settlements[photo.sha256] = Settlement(
                        photo.needs_wash, photo.settled_after or 0, photo.settled_at
                    )
        washes = [Wash(row.at, row.after, row.seen) for row in self.washes]
        return vehicle_state(Record(inspections, grades, washes, settlements))

    @cached_property
    def by_id(self) -> dict[str, Inspection]:
        """The inspections, by their ids."""
        return {row.id: row for row in self.inspections}

    def boxes(self, photo: Evidence) -> list[tuple[Box, str]]:
        """Return the boxes to draw on a photo, each with its colour."""
        row = self.by_id[photo.inspection.id]
        if not row.photos or photo.staff_grade == CLEAN_NAME:
            return []
        boxes = row.photos[photo.number].boxes
        if photo.staff_grade and photo.findings:  # the model's colours would contradict staff
            color = grade_color(photo.findings[0].grade, photo.standard.grades)
            return [(box, color) for box, _ in boxes]
        return [(box, grade_color(grade, row.setup.grades)) for box, grade in boxes]

    def areas(self, photo: Evidence) -> list[tuple[Area, str]]:
        """Return the areas to draw on a photo, each with its colour."""
        row = self.by_id[photo.inspection.id]
        if not row.photos or photo.staff_grade == CLEAN_NAME:
            return []
        areas, grades = [Area(*each) for each in row.photos[photo.number].areas], row.setup.grades
        if photo.staff_grade:
            # Staff say how dirty it is, and not where: keep what the map marks, up to their grade.
            top = grades.index(photo.staff_grade) if photo.staff_grade in grades else len(grades)
            areas = [area for area in areas if area.is_marked and area.grade <= top]
        return [(area, grade_color(area.grade, grades)) for area in areas]

    def fill_answer(self, row: Inspection) -> None:
        """Give a new inspection its answer."""
        decision = visit_outcome(with_retaken(self.state, row.id)).decision
        change = compare_visit(self.state.visits[row.id])
        row.verdict, row.words, row.advice = decision.verdict, decision.words, decision.advice
        row.reason = decision.reason.replace("\0", "")  # PostgreSQL refuses NUL
        row.comparison = change.model_dump(mode="json") if change else None
        row.state, row.retake_views = self.state.status, decision.retake_views

    def fill_line(self, line: ListedVehicle) -> None:
        """Make the vehicle's line of the wash list say its state."""
        state = self.state
        shown, decision = state.outcome.shown, state.outcome.decision
        change, row = compare_latest_rental(state), self.by_id[shown.inspection.id]

        notes = [decision.fault_note]
        is_earlier = all(shown not in visit.photos for visit in state.latest)
        if is_earlier and faults_of_visits(state.latest):
            notes = [NEWER_PHOTOS_UNUSABLE, decision.advice]
        if state.status == "washed":
            notes = []
        line.notes = [note for note in (*notes, change.words if change else "") if note]
        line.comparison = change.model_dump(mode="json", context=WITH_TEMPLATES) if change else None

        latest = [self.by_id[visit.inspections[-1].id] for visit in state.latest]
        line.site = current_site(state, {each.id: each.site for each in self.inspections})
        line.site_key = fold(line.site)
        line.inspection_id, line.photo, line.boxes = row.id, shown.number, self.boxes(shown)
        line.areas = [[list(area), color] for area, color in self.areas(shown)]
        line.last_arrival = self.inspections[-1].arrival
        line.state, line.words = state.status, decision.words
        line.grade, line.score = decision.grade or 0, -decision.sort_key[2]
        line.color = color_of(state.outcome)
        texts = [each.rental or "" for each in (row, *latest)]
        texts += merged_columns(each.columns for each in self.inspections).values()
        runs = [each for each in self.inspections if each.from_run and not each.is_history]
        photos = [x for each in runs if each.arrival == runs[-1].arrival for x in each.photos]
        texts += column_values(photo.entry.get("columns", {}) for photo in photos)
        line.search = search_text(state.status, row.vehicle, line.site, line.words, *texts)


class StoredRental(NamedTuple):
    """One rental of one vehicle, with the record that it is a part of."""

    stored: StoredRecord
    rental: Rental
    use: int
    """Counts from 1 the vehicle's rentals that have this name."""

    @property
    def vehicle(self) -> str:
        """The vehicle's name."""
        return self.stored.inspections[-1].vehicle

    @property
    def received_at(self) -> datetime:
        """When its last photos arrived."""
        return max(
            x.received_at for x in (*self.rental.start.inspections, *self.rental.end.inspections)
        )


def color_of(outcome: Outcome) -> str | None:
    """Return the colour of the main reason's grade, if it has one."""
    grade = outcome.decision.grade
    return None if grade is None else grade_color(grade, outcome.shown.standard.grades)


def _record_photo(row: StoredPhoto) -> Photo:
    return Photo(
        row.file_name,
        Judgement.model_validate(row.judgement),
        digest=row.sha256 if row.width else None,
        fingerprint=row.fingerprint,
        view=row.view,
        taken_after=row.taken_after,
        taken_before=row.taken_before,
        held_elsewhere=row.held_elsewhere,
        copy_of=row.copy_of,
        marked_level=marked_level(
            row.boxes, (Area(*each) for each in row.areas), (row.width or 0) * (row.height or 0)
        ),
    )
