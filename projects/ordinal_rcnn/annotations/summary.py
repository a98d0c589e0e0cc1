"""What is said about a split before it is used."""

from tabulate import tabulate

from ..core.errors import OrdinalRCNNError
from ..core.photos import PhotoError, photo_size
from ..core.records import Split

_FAULTS_SHOWN = 5


def count_table(split: Split) -> str:
    """Return a split's boxes by class and grade as a table, with its notes beneath."""
    counts = split.counts()
    rows = [[name, *row, row.sum()] for name, row in zip(split.classes, counts, strict=True)]
    if len(rows) > 1:
        rows.append(["total", *counts.sum(0), counts.sum()])
    table = tabulate(
        [[name, *(f"{count:,}" for count in row)] for name, *row in rows],
        ["class", *split.grades, "ungraded", "total"],
        disable_numparse=True,
        colalign=["left"] + ["right"] * (len(split.grades) + 2),
    )
    clean = sum(not sample.regions for sample in split.samples)
    crowds = sum(region.crowd for sample in split.samples for region in sample.regions)
    groups = len({sample.group for sample in split.samples})
    title = f"{split.name}: {len(split.samples):,} photos in {groups:,} groups, "
    title += "labelled as whole photos" if split.whole_photo else f"{clean:,} clean"
    title += f", {crowds:,} crowd regions not counted" if crowds else ""
    return "\n".join([title, table, *split.notes])


def require_photos(split: Split) -> None:
    """Refuse a split with no photo, or one that is missing or not the size that its labels say.

    Only headers are read; `dataset check` decodes the pixels.
    """
    faults = []
    expected = [(path, None) for path in split.unreadable]
    for path, size in expected + [(one.path, (one.width, one.height)) for one in split.samples]:
        try:
            actual = photo_size(path)
        except PhotoError as error:
            faults.append(f"{path}: {error.reason}")
            continue
        if size and actual != size:
            turned = " (it was labelled without its EXIF rotation)" if actual == size[::-1] else ""
            faults.append(
                f"{path}: it is {actual[0]}x{actual[1]} but its labels say "
                f"{size[0]}x{size[1]}{turned}"
            )
    if faults:
        lines = [f"{split.name}: {len(faults):,} of its photos cannot be used:"]
        lines += [f"  {fault}" for fault in faults[:_FAULTS_SHOWN]]
        lines.append(
            "Check `images` in the spec, then restore each photo as it was labelled or remove its "
            "labels. `ordinal-rcnn dataset check` lists more."
        )
        raise OrdinalRCNNError("\n".join(lines))
    if not split.samples:
        advice = "Check `annotations` and `images` in the spec."
        lines = [f"{split.name} has no labelled photo. {advice}", *split.notes]
        raise OrdinalRCNNError("\n".join(lines))
