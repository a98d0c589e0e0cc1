"""YOLO: a text file for each photo, and class names in a `data.yaml` or `classes.txt`."""

from pathlib import Path

from pydantic import BaseModel

from ...core.errors import OrdinalRCNNError, validating
from ...core.storage import read_text, read_yaml
from ..raw import LabelledPhoto, Labels, Shape
from ..spec import Source
from .geometry import enclosing_box, sized_box
from .label_files import MALFORMED, label_files, malformed, stem_below

NAME_FILES = ("data.yaml", "data.yml", "classes.txt", "obj.names")
NOT_LABELS = {"classes.txt", "readme.txt", "readme.dataset.txt", "readme.roboflow.txt"}
_LARGEST_FRACTION = 2  # a box may overhang its photo, but numbers past this are pixels


class _DataYaml(BaseModel):
    names: list[str] | dict[int, str]


def read(source: Source) -> Labels:
    """Read a source. An empty file is a clean photo; a photo with no file is unlabelled."""
    names_path, names = class_names(source)
    labels = Labels()
    for path in label_files(source, ".txt"):
        if path.name.lower() in NOT_LABELS:
            continue
        photo = LabelledPhoto(stem_below(source, path), path, fractional=True)
        for number, line in enumerate(read_text(path, source.encoding).splitlines(), 1):
            fields = line.partition("#")[0].split()
            try:
                if fields:
                    photo.shapes.append(_shape(fields, names, names_path))
            except MALFORMED as error:
                raise malformed(path, f"line {number}", "YOLO", error) from None
        labels.photos.append(photo)
    return labels


def _shape(fields: list[str], names: dict[int, str], names_path: Path) -> Shape:
    class_id, *values = map(float, fields)
    if class_id not in names:
        raise ValueError(f"the class {fields[0]} is not among the {len(names)} of {names_path}")
    if len(values) == 4:
        x, y, width, height = values
        box = sized_box(x - width / 2, y - height / 2, width, height)
    elif len(values) >= 6 and len(values) % 2 == 0:
        box = enclosing_box(values)
    else:
        raise ValueError(f"it has {len(values)} numbers after the class; a box has 4")
    if max(values) > _LARGEST_FRACTION:
        raise ValueError(f"{max(values):g} is not a fraction of the photo's size")
    return Shape(names[int(class_id)], box)


def class_names(source: Source) -> tuple[Path, dict[int, str]]:
    """Read the list of names nearest to the labels, so that joined exports keep their own."""
    folders = [source.annotations, *source.annotations.parents]
    inside = [folder for folder in folders if folder.is_relative_to(source.root)]
    for folder in inside or [*folders[:3], source.root]:
        for path in (folder / name for name in NAME_FILES):
            if not path.is_file():
                continue
            if path.suffix in (".txt", ".names"):
                return path, dict(enumerate(read_text(path, source.encoding).strip().splitlines()))
            with validating(path):
                names = _DataYaml.model_validate(read_yaml(path)).names
            return path, names if isinstance(names, dict) else dict(enumerate(names))
    raise OrdinalRCNNError(
        f"The class names of {source.annotations} were not found. Put the export's data.yaml or "
        f"classes.txt in {source.root}."
    )
