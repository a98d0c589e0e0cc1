"""report.html: an analysis as one page."""

import logging
from pathlib import Path

from ..evaluation.analysis import Analysis
from ..evaluation.corruptions import CORRUPTIONS
from ..evaluation.galleries import PHOTO_KINDS
from ..evaluation.gap import RARE_COUNT
from ..evaluation.mistakes import KINDS
from ..evaluation.slices import BOX_METRICS, COLUMN_METRICS
from . import evaluation_charts, metric_text, score_tables
from .crops import COLORS, Pictures
from .page import write_page
from .sentences import BASELINE_NAMES, wash_grade

logger = logging.getLogger(__name__)


def write_report(path: Path, analysis: Analysis, pictures: Pictures) -> None:
    """Write the page."""
    galleries = {
        kind: [(example, uri) for example in gallery.examples if (uri := pictures.of(example))]
        for kind, gallery in analysis.galleries.items()
    }
    changed = pictures.changed(analysis)
    if pictures.unreadable:
        logger.warning(
            "The report leaves out the pictures of %d photos that could not be read. Pass --images "
            "with their folder.",
            len(pictures.unreadable),
        )
    write_page(
        path,
        "evaluation.html",
        s=analysis.scores,
        wash_grade=wash_grade(analysis.scores),
        analysis=analysis,
        galleries=galleries,
        changed_pictures=changed,
        pictures=pictures,
        text=metric_text,
        tables=score_tables,
        charts=evaluation_charts,
        BASELINE_NAMES=BASELINE_NAMES,
        BOX_METRICS=BOX_METRICS,
        COLORS=COLORS,
        COLUMN_METRICS=COLUMN_METRICS,
        CORRUPTIONS=CORRUPTIONS,
        KINDS=PHOTO_KINDS | KINDS,
        RARE_COUNT=RARE_COUNT,
    )
