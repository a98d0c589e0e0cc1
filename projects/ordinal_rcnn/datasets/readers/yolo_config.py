"""What a YOLO export says of itself: Ultralytics' YAML, of any name, or a list of class names."""

import os
import re
from dataclasses import dataclass, field
from math import prod
from pathlib import Path

from pydantic import BaseModel

from ...structures.errors import OrdinalRCNNError, first_few, validating
from ...structures.names import is_outside, path_endings, photo_name
from ...structures.storage import MAX_YAML_BYTES, read_text, read_yaml
from ..spec import GradeFrom, Source

YAML_SUFFIXES = (".yaml", ".yml")
_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_NAMES_KEY = re.compile(rb"^\W{0,4}names\W?\s*:", re.MULTILINE)


class _Yaml(BaseModel):
    names: list[str] | dict[int, str]
    path: str = ""
    train: str | list[str] = ""
    val: str | list[str] = ""
    validation: str | list[str] = ""
    valid: str | list[str] = ""
    test: str | list[str] = ""
    kpt_shape: list[int] = []
    task: str = ""


@dataclass(frozen=True)
class YoloConfig:
    """One file of class names, with all else that it says."""

    path: Path
    names: dict[int, str]
    splits: dict[str, list[Path]] = field(default_factory=dict)
    """The folders of photos, and the lists of them, that it names and that are on disk."""
    keypoint_values: int = 0
    """How many numbers follow the box in a row of a pose dataset."""
    has_polygons: bool = False

    def covers(self, images: Path) -> bool:
        """Tell whether a folder's photos may be in one of the splits."""
        return any(
            place.is_file() or place.is_relative_to(images) or images.is_relative_to(place)
            for places in self.splits.values()
            for place in places
        )


def is_ultralytics_yaml(path: Path) -> bool:
    """Tell a dataset's YAML from a spec or from training's settings, without parsing it."""
    if path.suffix.lower() not in YAML_SUFFIXES or path.name.startswith(".") or not path.is_file():
        return False
    with path.open("rb") as file:
        text = file.read(MAX_YAML_BYTES)
    return bool(_NAMES_KEY.search(text)) or (path.stem == "data" and b"names" in text)


def read_config(path: Path, source: Source) -> YoloConfig:
    """Read a YAML, or a file with a class on each line."""
    if path.suffix.lower() not in YAML_SUFFIXES:
        lines = read_text(path, source.encoding).strip().splitlines()
        return YoloConfig(path, dict(enumerate(lines)))
    entries = read_yaml(path)
    if isinstance(entries, dict):
        entries = {key: value for key, value in entries.items() if value not in ("", "null", "~")}
    with validating(path):
        given = _Yaml.model_validate(entries)
    stated = {"train": given.train, "val": given.val or given.validation or given.valid}
    splits = {
        split: [
            place
            for entry in ([value] if isinstance(value, str) else value)
            if entry and (place := locate(entry, given.path, [path.parent, source.root]))
        ]
        for split, value in (stated | {"test": given.test}).items()
    }
    return YoloConfig(
        path,
        given.names if isinstance(given.names, dict) else dict(enumerate(given.names)),
        {split: places for split, places in splits.items() if places},
        prod(given.kpt_shape) if given.kpt_shape else 0,
        given.task in ("segment", "obb"),
    )


def dataset_folder(path: Path) -> Path:
    """Return the folder that holds the dataset of a YAML, which may be kept elsewhere."""
    source = Source("yolo", path, path, path.parent.parent, GradeFrom())
    places = [place for places in read_config(path, source).splits.values() for place in places]
    if all(path.parent in (place, *place.parents) for place in places):
        return path.parent
    tops = (f"{place.parent.as_posix()}/".rsplit("/images/", 1)[0] for place in places)
    return Path(os.path.commonpath(tops))


def locate(entry: str, base: str, folders: list[Path]) -> Path | None:
    """Find a path that was written for another machine, or with Roboflow's `../` before it."""
    entry = photo_name(entry)
    inner = re.sub(r"^(\.\./)+", "", entry)
    if is_outside(inner) or inner.endswith(".txt"):
        tails = [tail for tail in path_endings(inner) if not is_outside(tail)]
        tails = [tail for tail in tails if "/" in tail or "." in tail] + tails[-1:]
    else:
        tails = [f"{head}/{inner}" for head in path_endings(photo_name(base)) if head] + [inner]
    for folder in folders:
        for tail in (*tails, entry):
            if os.path.exists(folder / tail):  # noqa: PTH110 - it never raises
                return (folder / tail).resolve()
    return None


def find_config(source: Source) -> tuple[YoloConfig, Path | None]:
    """Return a source's class names, and a list of names that they overrule, if any.

    The nearest file is taken, so that joined exports keep their own. A YAML beats a nearer list,
    which labelling tools rewrite, unless the YAML's splits lie elsewhere.
    """
    if source.names:
        return read_config(source.names, source), None
    folders = [source.annotations, *source.annotations.parents]
    inside = [folder for folder in folders if folder.is_relative_to(source.root)]
    listed = None
    for folder in inside or [*folders[:3], source.root]:
        lists = (folder / name for name in _NAME_LISTS if (folder / name).is_file())
        listed = listed or next((read_config(path, source) for path in lists), None)
        config = _yaml_in(folder, source)
        if config and (not listed or not config.splits or config.covers(source.images)):
            differs = listed and [*map(str.strip, listed.names.values())] != [
                *config.names.values()
            ]
            return config, listed.path if listed and differs else None
    if listed:
        return listed, None
    raise OrdinalRCNNError(
        f"The class names of {source.annotations} were not found. Put the export's YAML or "
        f"classes.txt in {source.root}, or give its path as the source's `names`."
    )


def _yaml_in(folder: Path, source: Source) -> YoloConfig | None:
    paths = sorted(path for path in folder.glob("*.[yY]*[lL]") if is_ultralytics_yaml(path))
    configs = [read_config(path, source) for path in paths]
    configs = [config for config in configs if config.covers(source.images)] or configs
    configs = [config for config in configs if config.path.stem == "data"] or configs
    if any(config.names != configs[0].names for config in configs):
        raise OrdinalRCNNError(
            f"{folder} holds {first_few([config.path.name for config in configs])}, whose class "
            "names differ. Give the right one to `dataset init`, or as the source's `names`."
        )
    return configs[0] if configs else None
