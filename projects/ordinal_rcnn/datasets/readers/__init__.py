"""One module for each label format. Its `read(source)` returns raw `Labels`.

They share `files` (finding and parsing label files), `geometry` (from shapes to boxes) and
`subsets` (reading a part of an export). `reserved` takes out the names that are never classes.
"""

from ..labels import Labels
from ..spec import Source
from . import coco, csv, cvat, folders, label_studio, labelme, voc, yolo
from .reserved import take_out_reserved
from .subsets import select

_READERS = {
    "coco": coco.read,
    "csv": csv.read,
    "cvat": cvat.read,
    "folders": folders.read,
    "label_studio": label_studio.read,
    "labelme": labelme.read,
    "voc": voc.read,
    "yolo": yolo.read,
}


def read_source(source: Source) -> Labels:
    """Read a source with its format's reader, and apply its `subset` and `only`."""
    return select(take_out_reserved(_READERS[source.format](source)), source)
