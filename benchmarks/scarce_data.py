"""Write a dataset that keeps a tenth of another's training vehicles, and all of its `val`.

python benchmarks/scarce_data.py palm_ripeness output/tenth
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml

from ordinal_rcnn.annotations import count_table, load_dataset
from ordinal_rcnn.annotations.writers import coco_document
from ordinal_rcnn.core.storage import write_json, write_text


def main(name: str, output: Path) -> None:
    dataset = load_dataset(name)
    train = dataset.split("train")
    vehicles = sorted({sample.group for sample in train.samples})
    kept = set(np.random.default_rng(0).permutation(vehicles)[: round(len(vehicles) / 10)])
    tenth = replace(train, samples=tuple(x for x in train.samples if x.group in kept))
    print(count_table(tenth))

    sources = {}
    for key, split in {"train": tenth, "val": dataset.split("val")}.items():
        write_json(output / f"{key}.json", coco_document(split))
        sources[key] = {"annotations": f"{key}.json", "images": str(split.root)}
    spec = {"name": "tenth", "format": "coco", "grades": list(dataset.grades), "splits": sources}
    write_text(output / "dataset.yaml", yaml.safe_dump(spec, allow_unicode=True))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
