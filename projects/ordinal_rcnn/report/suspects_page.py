"""What `dataset suspects` found, as sentences, suspects.csv and suspects.html."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from ..datasets import Dataset
from ..evaluation.suspect_grades import LEAST_GRADES, LEAST_VEHICLES, Label, Ranking
from ..structures.grades import level_names
from ..structures.photos import PhotoError
from ..structures.storage import write_csv
from ..structures.wording import format_share
from .drawing import draw_marks, open_photo, region_marks
from .page import image_uri, write_page
from .redaction import known_boxes, redacted

_SIDE = 480
_LEAST_GAIN = 0.2
_COLUMNS = (
    *("kind", "rank", "split", "file_name", "vehicle", "grade", "suggested", "gap"),
    *("class", "x", "y", "width", "height"),
)


def summary(kind: str, ranking: Ranking) -> str:
    """Say how many grades of one kind are suspect, and how far the ranking can be trusted."""
    if not ranking.labels:
        return f"There are no {kind} grades."
    if not ranking.suspects:
        return (
            f"The {ranking.labels:,} {kind} grades are not ranked: that takes {LEAST_GRADES}, on "
            f"{LEAST_VEHICLES} vehicles or more."
        )
    far = sum(each.gap >= 1 for each in ranking.suspects)
    return (
        f"{far:,} of {ranking.labels:,} {kind} grades lie a step or more from their estimate. The "
        f"estimates explain {format_share(ranking.gain)} of the grades' variance"
        + (", so this ranking says little." if ranking.gain < _LEAST_GAIN else ".")
    )


def write_suspects_table(path: Path, rankings: Mapping[str, Ranking], dataset: Dataset) -> None:
    """Write every ranked grade."""
    names = level_names(dataset.grades)

    def rows() -> Iterator[list[object]]:
        for kind, ranking in rankings.items():
            for rank, each in enumerate(ranking.suspects, 1):
                split, sample, region, level = each.label
                box = (dataset.classes[region.class_id], *region.bbox) if region else [None] * 5
                grades = names[level], names[round(each.estimate)], round(each.gap, 2)
                yield [kind, rank, split, sample.file_name, sample.vehicle, *grades, *box]

    write_csv(path, _COLUMNS, rows())


def write_suspects_page(
    path: Path,
    rankings: Mapping[str, Ranking],
    dataset: Dataset,
    unread: Sequence[Path],
    max_pictures: int,
    redact: Collection[str] | None,
) -> None:
    """Write the page.

    Args:
        redact: if not None, blur all but the labelled boxes and blank these classes.
    """

    def picture(label: Label) -> str | None:
        try:
            photo = open_photo(label.sample.path, _SIDE, like=label.sample)
        except PhotoError:
            return None
        shown = [label.region] if label.region else label.sample.regions
        if redact is not None:
            known = known_boxes(None, label.sample, dataset.classes)
            photo = redacted(photo, [x.bbox for x in shown], known, redact)
        marks = region_marks(shown, dataset.classes, dataset.grades)
        return image_uri(draw_marks(photo, marks, len(dataset.grades)), 70)

    write_page(
        path,
        "suspects.html",
        name=dataset.name,
        rankings=rankings,
        names=level_names(dataset.grades),
        unread=[dataset.name_of(each) for each in unread],
        max_pictures=max_pictures,
        summary=summary,
        picture=picture,
    )
