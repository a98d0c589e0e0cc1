"""Write a spec of `car_dirt` with unlabelled photos, or with outlines of its vehicles.

python benchmarks/dirt_spec.py spec.yaml --unlabelled datasets/car_damage/train
"""

import argparse
import os
from pathlib import Path

import yaml

from ordinal_rcnn.structures.storage import read_text, write_text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", type=Path)
    parser.add_argument("--unlabelled", type=Path, nargs="+", default=[], metavar="DIR")
    parser.add_argument("--outlines", type=Path, nargs=2, default=[], metavar=("TRAIN", "VAL"))
    args = parser.parse_args()
    root = Path(os.environ.get("DETECTRON2_DATASETS", "datasets"), "car_dirt").resolve()
    spec = yaml.safe_load(read_text(root / "dataset.yaml")) | {"root": str(root)}
    spec["unlabelled"] = [str(folder.resolve()) for folder in args.unlabelled]
    spec["subject"] = [
        {"annotations": str(path.resolve()), "images": split}
        for path, split in zip(args.outlines, ("train", "val"), strict=False)
    ]
    write_text(args.output, yaml.safe_dump(spec))


if __name__ == "__main__":
    main()
