"""The run record: what it takes to repeat a training."""

import hashlib
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from .. import __version__
from ..structures.grades import UNGRADED
from ..structures.storage import guard_output, sha256, write_json, write_text
from .dataset_dicts import catalog_split


def data_hash(names: list[str]) -> str:
    """Return a SHA-256 of the datasets' labels and of their photos' names and sizes in bytes."""
    digest = hashlib.sha256()
    for split in map(catalog_split, names):
        digest.update(repr((split.classes, split.grades)).encode())
        for sample in split.samples:
            boxes = [(*map(float, r.bbox), r.class_id, r.grade, r.crowd) for r in sample.regions]
            digest.update(repr((sample.file_name, sample.path.stat().st_size, boxes)).encode())
            if sample.stated_level != UNGRADED or not sample.boxed or sample.ignored:
                more = sample.stated_level, sample.boxed, sample.class_grades, sample.ignored
                digest.update(repr(more).encode())
            if sample.subject:
                digest.update(sample.subject["counts"].encode())
    return digest.hexdigest()


def guard_record(folder: str) -> None:
    """Refuse a folder in which a file of the user's own has the name of a record."""
    guard_output(Path(folder, "config.yaml"), signature=r"(?m)^CUDNN_BENCHMARK: .*\nDATALOADER:")
    guard_output(Path(folder, "run.json"), signature='"command": ')


def write_record(cfg: CfgNode, train_hash: str, seconds: float | None = None) -> None:
    """Write `config.yaml` and `run.json`, with the `seconds` that a finished run's steps took."""
    write_text(Path(cfg.OUTPUT_DIR, "config.yaml"), cfg.dump())
    libraries = ("torch", "torchvision", "detectron2", "timm", "numpy", "pillow", "pycocotools")
    record = {
        "format_version": 1,
        "command": sys.argv,
        "config": "config.yaml",
        "seed": cfg.SEED,
        "commit": _commit(),
        "versions": {"ordinal_rcnn": __version__, "python": platform.python_version()}
        | {name: version(name) for name in libraries},
        "data_hash": {"train": train_hash, "test": data_hash(cfg.DATASETS.TEST)},
        "device": cfg.MODEL.DEVICE,
        "processes": comm.get_world_size(),
        "threads": torch.get_num_threads(),
        "seconds": seconds,
    }
    write_json(Path(cfg.OUTPUT_DIR, "run.json"), record)


def _commit() -> str | None:
    """Return the project's commit, if it runs from a checkout."""
    checkout = Path(__file__).parents[3]
    if not (checkout / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40"]
    try:
        return subprocess.check_output(command, cwd=checkout, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def training_hash(cfg: CfgNode) -> str:
    """Identify all that a run learns from: its training data, and any teacher."""
    parts = [data_hash(names := cfg.DATASETS.TRAIN)]
    if cfg.MODEL.ROI_MASK_HEAD.NAME == "OptionalMaskHead":
        samples = (sample for split in map(catalog_split, names) for sample in split.samples)
        masks = [region.segmentation for sample in samples for region in sample.regions]
        parts.append(hashlib.sha256(repr(masks).encode()).hexdigest())
    if cfg.MODEL.TEACHER.WEIGHTS:
        parts.append(sha256(cfg.MODEL.TEACHER.WEIGHTS))
    return "+".join(parts)
