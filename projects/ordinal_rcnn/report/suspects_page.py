"""What `dataset suspects` found, as sentences, suspects.csv and suspects.html."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from ..datasets import Dataset
from ..evaluation.label_noise import MIN_GRADES, MIN_VEHICLES, Label, Ranking
from ..structures.grades import level_names
from ..structures.photos import PhotoError
from ..structures.storage import write_csv
from ..structures.wording import format_share
from .drawing import draw_photo, region_marks
from .page import image_uri, write_page

_PICTURE_SIDE = 480
_MIN_R_SQUARED = 0.2
_COLUMNS = (
    *("kind", "rank", "split", "file_name", "vehicle", "grade", "suggested", "gap"),
    *("class", "x", "y", "width", "height"),
)


def summarize(kind: str, ranking: Ranking) -> str:
    """Say how many grades of one kind are suspect, and how far the ranking can be trusted."""
    if not ranking.num_labels:
        return f"There are no {kind} grades."
    if not ranking.suspects:
        return (
            f"The {ranking.num_labels:,} {kind} grades are not ranked: that takes {MIN_GRADES}, on "
            f"{MIN_VEHICLES} vehicles or more."
        )
    far = sum(each.gap >= 1 for each in ranking.suspects)
    ending = ", so this ranking says little" if ranking.r_squared < _MIN_R_SQUARED else ""
    return (
        f"{far:,} of {ranking.num_labels:,} {kind} grades lie a step or more from their estimate. "
        f"The estimates explain {format_share(ranking.r_squared)} of the grades' variance{ending}."
    )


def write_suspects_table(path: Path, rankings: Mapping[str, Ranking], dataset: Dataset) -> None:
    """Write every ranked grade."""
    names = level_names(dataset.grades)

    def rows() -> Iterator[list[object]]:
        for kind, ranking in rankings.items():
            for rank, each in enumerate(ranking.suspects, 1):
                split, sample, region, value = each.label
                box = (dataset.classes[region.class_id], *region.bbox) if region else [None] * 5
                grades = names[value], names[round(each.estimate)], round(each.gap, 2)
                yield [kind, rank, split, sample.file_name, sample.vehicle, *grades, *box]

    write_csv(path, _COLUMNS, rows())


def write_suspects_page(
    path: Path,
    rankings: Mapping[str, Ranking],
    dataset: Dataset,
    unreadable: Sequence[Path],
    max_pictures: int,
    redact: Collection[str] | None,
) -> None:
    """Write suspects.html. `redact` is as in `draw_photo`."""

    def picture(label: Label) -> str | None:
        regions = [label.region] if label.region else label.sample.regions
        try:
            photo = draw_photo(
                label.sample.path,
                marks=region_marks(regions, dataset.classes, dataset.grades),
                grades=dataset.grades,
                sample=label.sample,
                classes=dataset.classes,
                redact=redact,
                max_side=_PICTURE_SIDE,
            )
        except PhotoError:
            return None
        return image_uri(photo.image, 70)

    write_page(
        path,
        "suspects.html",
        name=dataset.name,
        rankings=rankings,
        names=level_names(dataset.grades),
        unreadable=[dataset.name_of(each) for each in unreadable],
        max_pictures=max_pictures,
        summarize=summarize,
        picture=picture,
    )
