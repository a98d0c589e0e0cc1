"""What the depot's pages share: answering with a page, and a vehicle or a photo as a `Line`."""

import re
from collections.abc import Sequence
from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from ...report.tint import Area
from ...structures.annotations import Box
from ..state import Outcome
from ..wash_list import Line, Picture, render
from .database import Inspection, StoredPhoto
from .languages import language_of
from .rows import StoredRecord, color_of
from .store import Listed


def html_page(
    request: Request, template: str, status: int = 200, /, **context: Any
) -> HTMLResponse:
    """Answer with one of the depot's pages, in the browser's language."""
    return HTMLResponse(render(f"{template}.html", language_of(request), **context), status)


def redirect(path: str) -> Response:
    """Redirect within this site only."""
    return RedirectResponse(path if re.fullmatch(r"/([\w?][!-~]*)?", path) else "/", 303)


def listed_line(listed: Listed, size: str) -> Line:
    """Return a vehicle's line of the list, with a picture of some size."""
    line, inspection, photo = listed
    areas = [(Area(*area), color) for area, color in line.areas]
    return Line(
        inspection.vehicle,
        line.state,
        line.words,
        color=line.color,
        notes=line.notes,
        site=line.site,
        details=list(inspection.columns.values()),
        picture=_picture(inspection, photo, line.boxes, areas, size),
        taken_at=inspection.taken_at,
        inspection=inspection.id,
        last_arrival=line.last_arrival,
    )


def outcome_line(stored: StoredRecord, outcome: Outcome) -> Line:
    """Return the verdict on an inspection or on one photo, with the picture that shows it."""
    shown, decision = outcome.shown, outcome.decision
    inspection = stored.by_id[shown.inspection.id]
    photo = inspection.photos[shown.number] if inspection.photos else None
    return Line(
        inspection.vehicle,
        outcome.verdict,
        decision.words,
        color=color_of(outcome),
        notes=[decision.fault_note] if decision.fault_note else [],
        picture=_picture(inspection, photo, stored.boxes(shown), stored.areas(shown), "medium"),
        taken_at=inspection.taken_at,
        inspection=inspection.id,
    )


def _picture(
    inspection: Inspection,
    photo: StoredPhoto | None,
    boxes: Sequence[tuple[Box, str]],
    areas: Sequence[tuple[Area, str]],
    size: str,
) -> Picture | None:
    if not photo or photo.file != "kept":
        return None
    url = f"/inspections/{inspection.id}/photos/{photo.number}"
    width, height = photo.width or 0, photo.height or 0
    return Picture(f"{url}/{size}.jpg", width, height, boxes, areas, f"{url}/large.jpg")
