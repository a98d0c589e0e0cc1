"""What a person reads: the page, the photos to grade, and every file's rank or reason."""

import hashlib
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..report.page import ENVIRONMENT
from ..structures.grades import UNGRADED
from ..structures.storage import write_csv
from ..structures.wording import counted
from .grades import SKIP, TAKEN_BACK, Grades
from .ranking import Ranking

PAGE, CHOSEN, RANKING, GRADES = "label.html", "chosen.csv", "ranking.csv", "grades.csv"


def write_tables(output: Path, ranking: Ranking, others: Mapping[str, str]) -> None:
    """Write chosen.csv, whose `grade` is for a person to fill in, and ranking.csv."""

    def describe(row: int) -> tuple[str, str]:
        sample = ranking.sample(row)
        return sample.file_name, sample.vehicle or ""

    chosen = ((*describe(row), "", ranking.photos[row].sha256) for row in ranking.chosen)
    write_csv(output / CHOSEN, ("file_name", "vehicle", "grade", "sha256"), chosen)
    rows: list[tuple[object, ...]] = [
        *((*describe(row), rank, "") for rank, row in enumerate(ranking.ranked, 1)),
        *((*describe(row), "", reason) for row, reason in sorted(ranking.reasons.items())),
        *((name, "", "", reason) for name, reason in others.items()),
    ]
    write_csv(output / RANKING, ("file_name", "vehicle", "rank", "set_aside"), rows)


def render_page(
    output: Path,
    folder: Path,
    ranking: Ranking,
    grades: Grades,
    others: Mapping[str, str],
    *,
    by_model: bool,
    served: bool,
) -> str:
    """Return the page. It shows the latest `grades`, which may be newer than the `ranking`."""
    rows = [*ranking.ranked, *sorted(ranking.reasons)]
    places = {row: place for place, row in enumerate(rows)}

    def entry(row: int) -> dict[str, Any]:
        photo, name = ranking.photos[row], ranking.photos[row].sample.file_name
        return {
            "key": f"{photo.sha256[:12]} {name}",
            "file_name": name,
            "sha256": photo.sha256,
            "preview": photo.preview,
            "rank": None if row in ranking.reasons else places[row] + 1,
            "reason": ranking.reasons.get(row, ""),
            "grade": grades.of(name, photo.sha256).grade,
        }

    levels = list(grades.scale.levels)
    identity = ascii((str(output.resolve()), levels)).encode()
    state = {
        "photos": list(map(entry, rows)),
        "queue": [places[row] for row in ranking.chosen],
        "levels": levels,
        "skip": SKIP,
        "takenBack": TAKEN_BACK,
        "served": served,
        "storage": f"ordinal-rcnn label {hashlib.sha256(identity).hexdigest()[:16]}",
        "command": f"ordinal-rcnn label --output {shlex.quote(str(output.resolve()))}",
    }
    basis = "a trained model" if by_model else "the grades' descriptions"
    if count := int((ranking.levels != UNGRADED).sum()):
        basis += f" and {counted(count, 'grade')}"
    return ENVIRONMENT.get_template(PAGE).render(
        folder=folder.name,
        basis=f"Ordered by {basis}.",
        aside=ranking.reasons,
        others=others,
        state=state,
    )
