"""The one guard for outputs: a command replaces only what Ordinal R-CNN itself wrote."""

import re
from collections.abc import Iterable
from pathlib import Path

from .errors import OrdinalRCNNError, first_few
from .folders import PICTURES_NAME, files_below
from .names import photo_name
from .photos import PHOTO_SUFFIXES
from .storage import LOCK_NAME, PathLike, as_path, forget_listings, reaching, read_json, write_json

# How our own files are recognised, by their kind, their name or their suffix. The guard reads the
# file itself and keeps no list, so it holds for a folder that was copied or lies in a bucket.
_MARKS = {
    ".html": rb'<link rel="icon" href="data:,">\s*<title>',
    ".json": rb'\A\{\s*"format_version": \d+,',
    ".csv": rb"\A(\xef\xbb\xbf)?(file_name,group,class,|file_name,grade,vehicle,site\b"
    rb"|vehicle,verdict,priority,|vehicle,rental,change,|kind,rank,split,)",
    "config.yaml": rb"(?m)^CUDNN_BENCHMARK: .*\nDATALOADER:",
    "predictions.json": rb'\A\{"format_version":\d+,"classes":',
    ".onnx": rb'"format_version":\d+,"classes":',
    # A calibrated copy. A training's own checkpoints hold a `data_hash`, and are its only result.
    ".pth": rb'(?s)\A(?!.*?data_hash).*?"calibration":\{',
    "model_final.pth": rb"(?!)",  # never: calibrating one in place used to drop its `data_hash`
    # What users name themselves. A labelling tool's export of corrections matches none of these.
    "coco": rb'\A\{"format_version": \d+, "info": \{"description": ',
    "cvat": rb"</version>\s*(<image |</annotations>)",
    "cvat labels": rb'"default_value": "__undefined__"',
    "label_studio config": rb'\A<View>\s*<Image name="image" value="\$image" />',
    "label_studio": rb'\A\[(\]|\{"data": \{"image": "[^"]*"\}, "predictions": )',
    "depot export": rb"\A# Staff's grades from `ordinal-rcnn depot export`",
    "dataset synthesize": rb"\A# .*`ordinal-rcnn dataset synthesize`",
}
_MODEL_SUFFIXES = (".onnx", ".pth")
_HEAD_BYTES = 4096


def guard_outputs(
    *paths: PathLike, inputs: Iterable[PathLike | None] = (), kind: str | None = None
) -> None:
    """Refuse outputs that would replace an input, or a file that Ordinal R-CNN did not write.

    Call it before the work begins, so that a refusal costs no time.

    Args:
        kind: a key of `_MARKS`, for a file whose name does not say what it holds.
    """
    sources = [as_path(each) for each in inputs if each]
    for path in map(as_path, paths):
        with reaching(path, "write"):
            forget_listings(path)
            if not path.exists():
                continue
            if any(type(x) is type(path) and x.exists() and path.samefile(x) for x in sources):
                raise OrdinalRCNNError(f"{path} is an input and would be lost. Change --output.")
            if not path.is_file():
                raise OrdinalRCNNError(f"{path} exists and is not a file. Change --output.")
            if not _is_ours(path, kind):
                raise OrdinalRCNNError(
                    f"{path} exists, is not an earlier output of this command, and would be lost. "
                    "Move it away, or change --output."
                )


def _is_ours(path: Path, kind: str | None) -> bool:
    suffix = path.suffix.lower()
    mark = _MARKS[kind] if kind else _MARKS.get(path.name) or _MARKS[suffix]
    with path.open("rb") as file:
        # A model's card may lie anywhere in its file.
        content = file.read(-1 if suffix in _MODEL_SUFFIXES else _HEAD_BYTES)
    return not content or re.search(mark, content) is not None


def require_new(*paths: PathLike) -> None:
    """Refuse anything but an empty folder at the paths of outputs that users go on to edit."""
    for path in map(as_path, paths):
        if path.is_file():
            raise OrdinalRCNNError(
                f"{path} exists and would be lost. Move it away, or change --output."
            )
        if path.is_dir() and any(each.name != LOCK_NAME for each in path.iterdir()):
            raise OrdinalRCNNError(f"{path} holds other files. Give a new or empty folder.")


def guard_pictures(folder: PathLike, names: Iterable[str]) -> None:
    """Refuse a folder that holds photos, and list the pictures about to be drawn into it.

    A picture is a JPEG like any other, so only the list keeps `predict` from reading it as a photo.
    """
    folder, names = as_path(folder), set(names)
    if photos := list(files_below(folder, PHOTO_SUFFIXES)):
        raise OrdinalRCNNError(
            f"{folder} holds photos that this command did not draw, and that could be lost: "
            f"{first_few([photo_name(name) for name in photos], 3)}. Give another --output."
        )
    record = folder / PICTURES_NAME
    if record.exists():
        names.update(name for name in read_json(record) if (folder / name).exists())
    write_json(record, sorted(names), indent=0)
