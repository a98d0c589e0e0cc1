"""The page that sets a rental's start beside its end, to answer a customer."""

from datetime import datetime
from typing import NamedTuple

import numpy as np
from fastapi import APIRouter, Request, Response

from ...report.drawing import grade_colors
from ...structures.grades import decode, level_names
from ...structures.vehicles import name_key
from ..evidence import Evidence
from ..phrases import Phrase
from ..reasons import view_words
from ..record import Judgement, Settlement
from ..rentals import compare_ends, dirtier_photos, may_match
from ..state import Visit, photo_outcome
from ..wash_list import Line
from .database import Setup
from .limits import LimitedRoute
from .page_parts import html_page, outcome_line
from .routes import StoreDep
from .rows import StoredRecord, StoredRental
from .store import NotStoredError

_NO_RENTAL = Phrase("There is no such rental. Check its number.")

router = APIRouter(route_class=LimitedRoute, include_in_schema=False)


class _Exhibit(NamedTuple):
    """One photo of a rental, with who said what about it."""

    photo: Evidence
    card: Line
    file: str
    """Whether the store has its file and, if not, why."""
    setup: Setup
    """The last model to judge it."""
    model_grade: str | None
    graded_at: datetime | None
    """When staff graded it."""
    settlement: Settlement | None
    """Staff's answer about this photo."""


@router.get("/rentals/{number:path}")
def rental_page(
    request: Request, number: str, store: StoreDep, vehicle: str = "", use: int = 0
) -> Response:
    """One rental. If several have the number, a choice: a customer must see only their own."""
    found = [
        each
        for each in store.rentals(number)
        if name_key(vehicle) in ("", name_key(each.vehicle)) and use in (0, each.use)
    ]
    if not found:
        raise NotStoredError(_NO_RENTAL)
    if len(found) > 1:
        return html_page(request, "rentals", rentals=found)
    return _render(request, found[0])


def _render(request: Request, found: StoredRental) -> Response:
    start, end = found.rental.start, found.rental.end
    before, after = _exhibits(found.stored, start), _exhibits(found.stored, end)
    dirtier = dirtier_photos(start, end)

    def is_still_shown(photo: Evidence) -> bool:
        proof = [x for x in before if may_match(x.photo, photo)]
        proof += [x for x in after if x.photo is photo]
        return all(each.file == "kept" for each in proof)

    # Photos with no view share the last row: nothing says which of them belong together.
    views = {x.photo.view: x.photo.view_name for x in (*before, *after)}
    rows = [
        (
            view_words(views[view]) if view else "",
            [each for each in before if each.photo.view == view],
            [each for each in after if each.photo.view == view],
        )
        for view in sorted(views, key=lambda view: not view)
    ]
    setups = list({each.setup.id: each.setup for each in (*before, *after)}.values())
    scales = (zip(x.grades, grade_colors(len(x.grades)), strict=True) for x in setups)
    return html_page(
        request,
        "rental",
        found=found,
        change=compare_ends(start, end),
        shown=list(filter(is_still_shown, dirtier)),
        is_gone=any(each.file in ("expired", "deleted") for each in (*before, *after)),
        ends=[[found.stored.by_id[x.id] for x in visit.inspections] for visit in (start, end)],
        rows=rows,
        setups=setups,
        legend=list(dict.fromkeys(pair for scale in scales for pair in scale)),
    )


def _exhibits(stored: StoredRecord, visit: Visit) -> list[_Exhibit]:
    exhibits = []
    for photo in visit.photos:
        inspection = stored.by_id[photo.inspection.id]
        if not inspection.photos:
            continue
        row = inspection.photos[photo.number]
        copies = [
            (holder.setup, copy)
            for holder in stored.inspections
            for copy in holder.photos
            if copy is row or (photo.sha256 and copy.sha256 == photo.sha256)
        ]
        setup, last = copies[-1]
        judgement, settlement = Judgement.model_validate(last.judgement), photo.settlement
        levels = judgement.levels
        # If the photo was in no doubt, the answer was about the vehicle at a later time.
        if photo.staff_grade or judgement.verdict != "review":
            settlement = None
        exhibits.append(
            _Exhibit(
                photo,
                outcome_line(stored, photo_outcome(photo)),
                row.file,
                setup,
                level_names(setup.grades)[decode(np.array(levels))] if levels else None,
                next((copy.graded_at for _, copy in copies if copy.graded_at), None),
                settlement,
            )
        )
    return exhibits
