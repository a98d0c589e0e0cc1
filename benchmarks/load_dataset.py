"""Time the loading of a split, ten boxes to a photo, in each format.

    python benchmarks/load_dataset.py                 # COCO at 5,000 and 50,000; the rest at 5,000
    python benchmarks/load_dataset.py --photos 50000  # every format at one size (minutes)

Each load runs in a new process, with the files in the page cache. The photos are links to one small
JPEG; formats that give no sizes (YOLO, CSV) open each of them.
"""

import argparse
import multiprocessing
import os
import random
import resource
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).parents[1]))  # the tests' writers make the files

from ordinal_rcnn.datasets import load_split
from tests.datasets import scenes

BOXES = 10


def write_dataset(folder: Path, format_: str, photos: int) -> Path:
    """Write a dataset and return its spec."""
    rng = random.Random(0)
    scene = {
        f"van{number // 4}_{number % 4}.jpg": [
            (
                rng.choice(["mud", "dust", "water stain"]),
                rng.choice(scenes.GRADES),
                tuple(rng.randrange(4, 80) / 4 for _ in range(4)),
            )
            for _ in range(BOXES)
        ]
        for number in range(photos)
    }
    (folder / "images").mkdir()
    for number, name in enumerate(scene):
        if number % 1000 == 0:  # file systems limit the links to one file
            scenes.photos(folder, original := f"{number}.jpg")
        os.link(folder / original, folder / "images" / name)
    annotations, grade_from = scenes.WRITERS[format_](folder, scene)
    return scenes.spec(folder, format_, annotations, grade_from=grade_from, group=r"^(van\d+)_")


def load(spec: Path) -> tuple[int, float, float, float]:
    """Return the boxes loaded, wall and CPU seconds, and the process's peak memory in MB."""
    wall, cpu = time.perf_counter(), time.process_time()
    split = load_split(spec, "train")
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return sum(len(sample.regions) for sample in split.samples), wall, cpu, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--photos", type=int)
    parser.add_argument("--formats", nargs="+", choices=scenes.WRITERS, default=[*scenes.WRITERS])
    args = parser.parse_args()
    runs = [(format_, args.photos or 5_000) for format_ in args.formats]
    if args.photos is None and "coco" in args.formats:
        runs.insert(1, ("coco", 50_000))
    rows = []
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for format_, photos in runs:
            with tempfile.TemporaryDirectory() as folder:
                spec = pool.apply(write_dataset, (Path(folder), format_, photos))
                boxes, wall, cpu, peak = pool.apply(load, (spec,))
            rows.append([format_, photos, boxes, wall, cpu, round(peak)])
    header = ["Format", "Photos", "Boxes", "Seconds", "CPU seconds", "Peak MB"]
    print(tabulate(rows, header, tablefmt="github", floatfmt=".1f", intfmt=","))


if __name__ == "__main__":
    main()
