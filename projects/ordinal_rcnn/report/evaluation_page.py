"""report.html: an analysis as one page for a reviewer."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from ..evaluation.analysis import Analysis
from ..evaluation.errors import KINDS, Mistake
from ..evaluation.gap import RARE_COUNT
from ..evaluation.matching import Matches
from ..evaluation.robustness import CORRUPTIONS
from ..evaluation.text import AP_FIGURES, GRADE_FIGURES
from . import evaluation_charts as charts
from .charts import interval_chart
from .crops import FOUND_COLOR, TRUE_COLOR, Pictures
from .drawing import Mark, region_marks
from .page import write_page
from .summary import BASELINE_NAMES, headline_figure

logger = logging.getLogger(__name__)

_CROPS_OF_A_KIND = 12
_CROPS_OF_A_VEHICLE = 2
_CHANGED_PICTURES = 3


def write_report(path: Path, analysis: Analysis, pictures: Pictures) -> None:
    """Write the page."""
    scores, matches = analysis.scores, analysis.matches
    headline = headline_figure(scores)
    graders = {"this model": scores["intervals"]}
    graders |= {BASELINE_NAMES[key]: row["figures"] for key, row in scores["baselines"].items()}
    galleries = {
        kind: _gallery(matches, mistakes, pictures) for kind, mistakes in analysis.mistakes.items()
    }
    changed = _changed_pictures(analysis, pictures)
    if pictures.unreadable:
        logger.warning(
            "The report leaves out the pictures of %d photos that could not be read. Pass --images "
            "with their folder.",
            len(pictures.unreadable),
        )
    probabilities, robustness = scores["probabilities"], scores["robustness"]
    write_page(
        path,
        "evaluation.html",
        s=scores,
        headline=headline,
        graders=graders,
        grader_chart=interval_chart(
            {name: row[headline] for name, row in graders.items() if headline in row},
            f"{headline} with its 95% interval",
        ),
        precision_charts=charts.precision_charts(matches, scores["grade_tolerance"]),
        sweep_chart=charts.sweep_chart(scores["sweep"], scores["score_threshold"]),
        reliability_chart=probabilities and charts.reliability_chart(probabilities["reliability"]),
        robustness_chart=robustness and charts.robustness_chart(robustness, _plotted(headline)),
        galleries=galleries,
        changed_pictures=changed,
        pictures=pictures,
        colors={"true": TRUE_COLOR, "found": FOUND_COLOR},
        AP_FIGURES=AP_FIGURES,
        BASELINE_NAMES=BASELINE_NAMES,
        CORRUPTIONS=CORRUPTIONS,
        GRADE_FIGURES=GRADE_FIGURES,
        KINDS=KINDS,
        MAX_CURVES=charts.MAX_CURVES,
        RARE_COUNT=RARE_COUNT,
    )


def _plotted(headline: str) -> str:
    return "AP50" if headline == "AP" else headline


def _gallery(matches: Matches, mistakes: list[Mistake], pictures: Pictures) -> list[dict[str, Any]]:
    # Neighbouring frames repeat one mistake, so other vehicles' come before a vehicle's third.
    seen: dict[str, int] = {}
    rounds = []
    for mistake in mistakes:
        vehicle = matches.split.samples[mistake.photo].group
        seen[vehicle] = seen.get(vehicle, -1) + 1
        rounds.append(seen[vehicle] // _CROPS_OF_A_VEHICLE)
    chosen = sorted(np.argsort(rounds, kind="stable")[:_CROPS_OF_A_KIND])
    return [
        {
            "uri": uri,
            "file_name": matches.split.samples[mistake.photo].file_name,
            "true": None if mistake.true is None else _true_label(matches, mistake.true),
            "found": None if mistake.found is None else _found_label(matches, mistake.found),
        }
        for mistake in (mistakes[row] for row in chosen)
        if (uri := pictures.crop(mistake))
    ]


def _true_label(matches: Matches, row: int) -> str:
    grade = (*matches.split.grades, "ungraded")[matches.true.grade[row]]
    return _with_class(matches, matches.true.class_id[row], grade)


def _found_label(matches: Matches, row: int) -> str:
    found = matches.found
    grade = matches.split.grades[found.grade[row]]
    return f"{_with_class(matches, found.class_id[row], grade)} {found.score[row]:.2f}"


def _with_class(matches: Matches, class_id: int, grade: str) -> str:
    classes = matches.split.classes
    return grade if len(classes) == 1 else f"{classes[class_id]} {grade}"


def _changed_pictures(analysis: Analysis, pictures: Pictures) -> dict[str, str | None]:
    if analysis.other is None:
        return {}
    split, against = analysis.matches.split, analysis.scores["against"]
    indices = {sample.file_name: index for index, sample in enumerate(split.samples)}

    def marks(matches: Matches, photo: int) -> list[Mark]:
        found = matches.found
        return [
            Mark(tuple(found.bbox[row]), found.grade[row], _found_label(matches, row))
            for row in found.of_photo(photo)
            if found.score[row] >= against["score_threshold"]
        ]

    uris = {}
    for side in against["changed_photos"].values():
        for row in side["photos"][:_CHANGED_PICTURES]:
            photo = indices[row["file_name"]]
            panels = {
                "Truth": region_marks(split.samples[photo].regions, split.classes, split.grades),
                "This model": marks(analysis.matches, photo),
                "The other model": marks(analysis.other, photo),
            }
            uris[row["file_name"]] = pictures.side_by_side(photo, panels)
    return uris
