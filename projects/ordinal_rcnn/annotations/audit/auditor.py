"""Run every check on a dataset."""

from ...core.photos import PhotoError
from ..copies import Fingerprint, read_fingerprints
from ..dataset import Dataset
from .findings import KINDS, Audit, Case, Finding, Shot
from .labels import check_boxes, check_cells, check_default
from .leaks import check_copies, check_vehicles


def audit(dataset: Dataset) -> Audit:
    """Decode every photo of every split, and find what is wrong with the photos and labels."""
    splits = {name: dataset.split(name) for name in dataset.split_names}
    shots = [Shot(name, one) for name, split in splits.items() for one in split.every_photo()]

    cases = [*check_vehicles(shots), *check_cells(splits)]
    for name, split in splits.items():
        cases += check_boxes(name, split)
        # Only an attribute has a default; a class name has to be chosen.
        if any(source.grade_from.attribute for source in dataset.sources[name]):
            cases += check_default(name, split, dataset.tool_default(name))

    readable, prints = [], []
    for shot, result in zip(shots, read_fingerprints([s.sample.path for s in shots]), strict=True):
        if fault := _photo_fault(shot, result):
            cases.append(fault)
        if isinstance(result, Fingerprint):
            readable.append(shot)
            prints.append(result)
    cases += check_copies(readable, prints, next(iter(splits.values())))

    findings = [
        Finding(name, kind, [case for case in cases if case.kind == name])
        for name, kind in KINDS.items()
    ]
    return Audit(dataset.name, splits, findings, len(shots))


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
