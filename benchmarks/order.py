"""Ordinal methods against a softmax head and flat classes, with several shares of the labels.

    python benchmarks/order.py palm_ripeness --output output/results/order

Every run trains its own neck, pyramid and heads from scratch, for the same number of iterations, on
a frozen DINOv2-S. The seed also picks the vehicles whose labels are kept. Finished runs are not
repeated, and several processes with the same command share the remaining ones.
"""

import argparse
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.engine import hooks
from filelock import FileLock, Timeout
from tabulate import tabulate

from ordinal_rcnn import OrdinalDatasetMapper, OrdinalTrainer
from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.evaluation.comparison import Entry, compare_entries
from ordinal_rcnn.structures.annotations import Split
from ordinal_rcnn.structures.photos import Photo, ResizeRule, read_photo
from ordinal_rcnn.training import runs
from ordinal_rcnn.training.dataset_dicts import as_record
from ordinal_rcnn.training.loader import TrainLoader

METHODS = "softmax flat corn coral sord clm ornn emd ord2seq regression"
SMALL = {
    "MODEL.TIMM.NAME": "vit_small_patch14_dinov2.lvd142m",
    "MODEL.TIMM.WEIGHTS": "hf-hub:facebook/dinov2-small",
    "MODEL.BACKBONE.FREEZE_AT": 13,
    "MODEL.VIT.BLOCKS": [8, 12],
    "MODEL.VIT.NECK_DIM": 64,
    "MODEL.VIT.DROPOUT": 0.0,
    "MODEL.FPN.OUT_CHANNELS": 32,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 128,
    "MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_WEIGHT": 2.0,  # at 10 it outweighs flat classes' loss
    "MODEL.PHOTO_HEAD.TOP_SHARE": 0.1,
    "MODEL.GRADE_MAP.ENABLED": False,  # its loss would train the neck beside every method's own
    "MODEL.RPN.POST_NMS_TOPK_TEST": 24,
    "INPUT.MIN_SIZE_TEST": 192,
    "INPUT.VIEWS": 1,
    "INPUT.MAP_CROP": 1.0,
    "SOLVER.IMS_PER_BATCH": 4,
    "SOLVER.BASE_LR": 0.002,
    "SOLVER.AMP.ENABLED": False,
    "DATASETS.TEST": (),
}
_PHOTO_CACHE: dict[Path, Photo] = {}


class BareTrainer(OrdinalTrainer):
    """Trains, and neither validates nor saves. All runs share one mapper and its photos."""

    mapper = None

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> TrainLoader:
        cls.mapper = cls.mapper or OrdinalDatasetMapper(cfg, is_train=True)
        return TrainLoader(cfg, mapper=cls.mapper)

    def build_hooks(self) -> list[hooks.HookBase]:
        return [hooks.LRScheduler()]


def read_cached(path: Path, resized: ResizeRule, measure: bool) -> Photo:
    if path not in _PHOTO_CACHE:
        _PHOTO_CACHE[path] = read_photo(path, resized, measure=measure)
    return _PHOTO_CACHE[path]


def register_subset(train: Split, share: float, seed: int) -> str:
    """Register a share of a split's vehicles, and return its name."""
    vehicles = np.random.default_rng(seed).permutation(sorted({x.group for x in train.samples}))
    kept = set(vehicles[: round(share * len(vehicles))])
    part = replace(train, samples=tuple(x for x in train.samples if x.group in kept))
    if (name := f"{train.name}_{share}_{seed}") not in DatasetCatalog:
        DatasetCatalog.register(name, lambda: [as_record(x) for x in part.samples])
        MetadataCatalog.get(name).set(load_split=partial(replace, part))
    return name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--methods", nargs="+", default=METHODS.split())
    parser.add_argument("--shares", type=float, nargs="+", default=[0.1, 0.3, 1.0])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument(
        "--no-table", action="store_true", help="only train; for the extra processes"
    )
    parser.add_argument("--iterations", type=int, default=500)
    args = parser.parse_args()
    data = load_dataset(args.dataset)
    train, val, folder = data.split("train"), data.split("val"), args.output / data.name
    folder.mkdir(parents=True, exist_ok=True)

    def path(method: str, share: float, seed: int) -> Path:
        return folder / f"{method}_{share}_{args.iterations}_{seed}.json"

    def run(method: str, share: float, seed: int) -> None:
        keys = SMALL | {
            "SEED": seed,
            "SOLVER.MAX_ITER": args.iterations,
            "OUTPUT_DIR": folder / "run",
        }
        keys["DATASETS.TRAIN"] = (register_subset(train, share, seed),)
        keys["MODEL.ORDINAL_HEAD.METHOD"] = "softmax" if method == "flat" else method
        keys["MODEL.ROI_HEADS.NAME"] = "FlatROIHeads" if method == "flat" else "OrdinalROIHeads"
        words = [str(word) for pair in keys.items() for word in pair]
        with mock.patch("ordinal_rcnn.trainer.check_data"):  # it reads every photo again
            trainer = BareTrainer(runs.set_up("ordinal_rcnn_vehicles", data, words))
        trainer.train()
        trainer.model.eval()
        with mock.patch("ordinal_rcnn.inference.predictor.read_photo", read_cached):
            trainer.build_predictor().predict_split(val).save(path(method, share, seed))

    grid = product(range(args.seeds), args.shares, args.methods)
    plan = [(method, share, seed) for seed, share, method in grid]
    # The first pass skips the runs that another process has locked. The second waits for them.
    timeouts = [0] if args.no_table else [0, -1]
    for timeout in timeouts:
        for settings in plan:
            try:
                with FileLock(path(*settings).with_suffix(".lock"), timeout=timeout):
                    if not path(*settings).exists():
                        run(*settings)
            except Timeout:
                continue
    if args.no_table:
        return

    rows = []
    for share in args.shares:
        entries = [
            Entry(method, {seed: path(method, share, seed) for seed in range(args.seeds)})
            for method in args.methods
        ]
        for row in compare_entries(val, entries, args.methods[0])["rows"]:
            cells = [f"{share:.0%}", row["name"]]
            for name, digits in (("gAP", 1), ("gAP50", 1), ("MAE", 3), ("overall_QWK", 3)):
                metric = row["figures"].get(name, {})
                difference = (row["difference"] or {}).get(name, {})
                cells.append("" if metric.get("value") is None else f"{metric['value']:.{digits}f}")
                if difference.get("low") is not None:
                    cells[-1] += " ({low:+.{0}f} to {high:+.{0}f})".format(digits, **difference)
            rows.append(cells)
    print(f"In brackets, the 95% interval of the difference from {args.methods[0]}.")
    print(tabulate(rows, ["labels", data.name, "gAP", "gAP50", "MAE", "photo QWK"], "github"))


if __name__ == "__main__":
    main()
