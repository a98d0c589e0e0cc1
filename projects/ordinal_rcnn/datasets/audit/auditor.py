"""Run every check on a dataset."""

import re
import shlex
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from ...structures.photos import PhotoError
from ...structures.records import Split
from ..copies import Fingerprint, read_fingerprints
from ..dataset import Dataset
from .findings import KINDS, UNLABELLED, Audit, Case, Finding, Shot
from .labels import check_boxes, check_cells, check_default
from .leaks import check_copies, check_unlabelled, check_vehicles


def audit(dataset: Dataset, beside: Path = Path("output")) -> Audit:
    """Decode every photo, and find what is wrong with the photos and labels.

    Args:
        beside: the folder in which the commands that it advises would write.
    """
    splits = {name: dataset.split(name) for name in dataset.split_names}
    shots = [Shot(name, one) for name, split in splits.items() for one in split.every_photo()]

    cases = [*check_vehicles(shots), *check_cells(splits)]
    for name, split in splits.items():
        cases += check_boxes(name, split)
        # Only an attribute has a default; a class name has to be chosen.
        if any(source.grade_from.attribute for source in dataset.sources[name]):
            cases += check_default(name, split, dataset.tool_default(name))

    labelled, unlabelled = [], []
    spare = [Shot(UNLABELLED, sample) for sample in dataset.unlabelled_samples]
    results = read_fingerprints([shot.sample.path for shot in (*shots, *spare)])
    for shot, result in zip(shots, results, strict=False):
        if fault := _photo_fault(shot, result):
            cases.append(fault)
        if isinstance(result, Fingerprint):
            labelled.append((shot, result))
    for shot, result in zip(spare, results[len(shots) :], strict=True):
        if isinstance(result, Fingerprint):
            unlabelled.append((shot, result))
        else:
            cases.append(Case("broken_photo", result.reason, (shot,)))
    readable, prints = [shot for shot, _ in labelled], [result for _, result in labelled]
    cases += check_copies(readable, prints, next(iter(splits.values())))
    cases += check_unlabelled(labelled, unlabelled)

    commands = _commands(dataset, splits, beside)
    findings = [
        Finding(
            name,
            kind._replace(advice=kind.advice.format_map(commands)),
            [case for case in cases if case.kind == name],
        )
        for name, kind in KINDS.items()
    ]
    return Audit(dataset.name, splits, findings, len(shots) + len(spare), len(spare))


def _commands(dataset: Dataset, splits: Mapping[str, Split], beside: Path) -> dict[str, str]:
    """Return commands that run from any folder, and keep the splits' names and sizes."""
    folders = (beside.resolve() / f"{dataset.name}_split{n if n > 1 else ''}" for n in count(1))
    output = next(folder for folder in folders if not folder.exists())
    spec = dataset.path.resolve() if dataset.path else dataset.name
    names = [name for name, split in splits.items() if split.samples]
    shares = [f"{name}={len(splits[name].samples)}" for name in names if re.fullmatch(r"\w+", name)]
    words = ["ordinal-rcnn", "dataset", "split", str(spec), "--output", str(output)]
    words += ["--shares", *shares] if shares else []
    return {"split": shlex.join(words), "split_and_keep": shlex.join([*words, "--keep", *names])}


def _photo_fault(shot: Shot, result: Fingerprint | PhotoError) -> Case | None:
    sample = shot.sample
    if isinstance(result, PhotoError):
        if not sample.path.exists():
            return Case("missing_photo", f"not in {sample.path.parent}", (shot,))
        return Case("broken_photo", result.reason, (shot,))
    if result.size == (sample.width, sample.height):
        return None
    detail = "it is {}x{} and its labels say {}x{}".format(
        *result.size, sample.width, sample.height
    )
    if result.size == (sample.height, sample.width):
        detail += "; the labels probably ignore its EXIF rotation, or it has lost it"
    return Case("size_mismatch", detail, (shot._replace(regions=sample.regions),))
