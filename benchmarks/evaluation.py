"""Time of `ordinal-rcnn evaluate`, from files to scores.json and report.html.

The data is simulated: 4 classes, 5 annotations and 10 detections a photo, and 4 photos a vehicle.
Every photo is a link to one 1000x1000 JPEG, so that the time includes the report's crops.

    python benchmarks/evaluation.py [--photos 500 5000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from bootstrap_coverage import GRADES, PHOTOS_PER_VEHICLE, simulate
from PIL import Image
from tabulate import tabulate

from ordinal_rcnn.datasets.coco_writer import coco_document
from ordinal_rcnn.structures.storage import write_json, write_text

SPEC = f"""name: simulated
format: coco
grades: [{", ".join(GRADES)}]
splits:
  val: {{annotations: val.json, images: val}}
"""


def measure(folder: Path, photos: int) -> list[str]:
    """Write the inputs into `folder`, run the command on them, and return a row of the table."""
    split, predictions = simulate(np.random.default_rng(0), photos // PHOTOS_PER_VEHICLE, 4, 5, 10)
    write_text(folder / "dataset.yaml", SPEC)
    write_json(folder / "val.json", coco_document(split), indent=None)
    predictions.save(folder / "predictions.json")
    Image.effect_noise((1000, 1000), 20).convert("RGB").save(folder / "photo.jpg")
    (folder / "val").mkdir()
    for sample in split.samples:
        (folder / "val" / sample.file_name).hardlink_to(folder / "photo.jpg")

    command = (
        "evaluate --dataset dataset.yaml --split val --predictions predictions.json --output ."
    )
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "ordinal_rcnn", *command.split()],
        cwd=folder,
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        raise SystemExit("evaluate failed")
    return [
        f"{len(split.samples):,}",
        f"{sum(len(photo.detections) for photo in predictions.images):,}",
        f"{seconds:.1f}",
        f"{usage.ru_utime + usage.ru_stime:.1f}",
        f"{usage.ru_maxrss / 1024:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--photos", type=int, nargs="+", default=[500, 5000])
    rows = []
    for photos in parser.parse_args().photos:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(Path(folder), photos))
    header = ["Photos", "Detections", "Seconds, 1,000 resamples", "CPU seconds", "Peak MB"]
    print(tabulate(rows, header, tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
