"""One reader for each format. Each module's `read(source)` returns raw `Labels`."""

from ..raw import Labels
from ..spec import Source
from . import coco, csv, cvat, grade_folders, label_studio, labelme, voc, yolo
from .label_files import add_spellings
from .subsets import select

_READERS = {
    "coco": coco,
    "csv": csv,
    "cvat": cvat,
    "folders": grade_folders,
    "label_studio": label_studio,
    "labelme": labelme,
    "voc": voc,
    "yolo": yolo,
}


def read_source(source: Source) -> Labels:
    """Read a source with its format's reader."""
    labels = _READERS[source.format].read(source)
    for photo in labels.photos:
        add_spellings(photo)
    return select(labels, source)
