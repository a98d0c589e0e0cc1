"""Photos a second in training, against Detectron2's DefaultTrainer, and peak memory.

Usage: ``python benchmarks/training_speed.py DATASET [ITERATIONS]``

Both trainers build the recipe's network, with the same trainable layers, ROI counts, batch,
input size and threads. DefaultTrainer keeps its defaults: fp32, NCHW, SGD, `read_image` on
every draw, and the better of 0 and 2 loader workers. The recipe's windows are turned off, since
they would show the network fewer pixels, and so is its light jitter. A second round repeats this on
12-megapixel photos. Detectron2's mapper knows nothing of whole-photo grades, so give a dataset that
has only boxes.
"""

import logging
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from cpu_recipe import CONFIG_FILE, OVERRIDES
from detectron2.config import CfgNode
from detectron2.data import DatasetMapper, build_detection_train_loader
from detectron2.engine import DefaultTrainer
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage
from tabulate import tabulate

from ordinal_rcnn import OrdinalDatasetMapper, OrdinalTrainer, register_dataset
from ordinal_rcnn.config import load_config
from ordinal_rcnn.datasets.synthesis import synthesize
from ordinal_rcnn.modeling.timm_backbone import TimmBackbone

WARM_UP_ITERATIONS = 2


class StockMapper(DatasetMapper):
    """Detectron2's mapper, changed only to keep the annotations' grades."""

    _transform_annotations = OrdinalDatasetMapper._transform_annotations


class StockTrainer(DefaultTrainer):
    @classmethod
    def build_model(cls, cfg: CfgNode) -> torch.nn.Module:
        TimmBackbone.memory_format = torch.contiguous_format
        return build_model(cfg)

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Any:
        return build_detection_train_loader(cfg, mapper=StockMapper(cfg, is_train=True))


def measure(
    dataset: str, iterations: int, stock: bool, overrides: list[Any]
) -> tuple[float, float]:
    """Return photos a second and the peak memory in GB. Call it in a process of its own."""
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as output, EventStorage():
        cfg = load_config(CONFIG_FILE, [*OVERRIDES, "OUTPUT_DIR", output, *overrides])
        register_dataset(dataset, cfg)
        cfg.MODEL.DEVICE, cfg.INPUT.WINDOW.SIZE = "cpu", 0
        cfg.INPUT.LIGHT_JITTER = 0.0
        cfg.INPUT.MIN_SIZE_TRAIN = (cfg.INPUT.MIN_SIZE_TEST,)
        trainer = (StockTrainer if stock else OrdinalTrainer)(cfg)
        for trainer.iter in range(WARM_UP_ITERATIONS + iterations):
            if trainer.iter == WARM_UP_ITERATIONS:
                start = time.perf_counter()
            trainer.run_step()
        rate = iterations * cfg.SOLVER.IMS_PER_BATCH / (time.perf_counter() - start)
    return rate, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def compare(dataset: str, iterations: int, *overrides: Any) -> list[list[Any]]:
    def run(stock: bool, amp: bool, workers: int) -> tuple[float, float]:
        more = [*overrides, "SOLVER.AMP.ENABLED", amp, "DATALOADER.NUM_WORKERS", workers]
        with ProcessPoolExecutor(1, get_context("fork")) as pool:
            return pool.submit(measure, dataset, iterations, stock, more).result()

    results = {
        "DefaultTrainer": max(run(True, False, workers) for workers in (0, 2)),
        "OrdinalTrainer, fp32": run(False, False, 0),
        "OrdinalTrainer": run(False, True, 0),
    }
    stock_rate = results["DefaultTrainer"][0]
    return [[name, rate, rate / stock_rate, peak] for name, (rate, peak) in results.items()]


if __name__ == "__main__":
    iterations = int(sys.argv[2]) if len(sys.argv) > 2 else 20
    header = ["Trainer", "Photos a second", "Ratio", "Peak GB"]
    show = partial(tabulate, headers=header, tablefmt="github", floatfmt=".2f")
    print(sys.argv[1], show(compare(sys.argv[1], iterations)), sep="\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        spec = synthesize(Path(folder), counts={"train": 4}, size=(4000, 3000))
        uncached = ("DATALOADER.CACHE_MB", 0, "INPUT.MIN_SIZE_TEST", 224)
        rows = compare(str(spec), max(1, iterations // 4), *uncached)
    print("\n12 megapixels, no cache", show(rows), sep="\n")
