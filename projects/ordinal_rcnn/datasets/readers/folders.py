"""Photos sorted into a folder for each grade, or for each class and grade."""

from ...structures.folders import files_below
from ...structures.photos import PHOTO_SUFFIXES
from ..labels import Labels, PhotoLabels, Shape
from ..spec import Source


def read(source: Source) -> Labels:
    """Read a source. A photo's label is as many of its top folders as `grade_from` spans."""
    depth = (source.grade_from.class_name or "").count("/") + 1
    labels = Labels()
    for name in files_below(source.annotations, PHOTO_SUFFIXES):
        folders = name.split("/")[:-1]
        if len(folders) < depth:
            labels.notes.add("Photos left out because they are in no grade's folder", name)
            continue
        shape = Shape("/".join(folders[:depth]), None)
        labels.photos.append(PhotoLabels(name, source.annotations, shapes=[shape]))
    return labels
