import csv
import runpy
import sys
from pathlib import Path

from ordinal_rcnn.datasets.synthesis import synthesize

ROOT = Path(__file__).parents[1]


def column(path, name):
    with path.open(encoding="utf-8-sig") as file:
        return [row[name] for row in csv.DictReader(file)]


def test_the_example_gives_every_vehicle_a_verdict(tmp_path, monkeypatch):
    data, output = tmp_path / "data", tmp_path / "out"
    counts = {"train": 16, "val": 8}
    synthesize(data, counts=counts, size=(128, 96), boxed_share=0.5, name="example")
    config = ROOT / "configs/ordinal_rcnn_instant.yaml"
    words = ["", data, "--config-file", config, "--output", output]
    monkeypatch.setattr(sys, "argv", list(map(str, words)))
    names = runpy.run_path(str(ROOT / "examples/photos_to_verdicts.py"))

    vehicles = set(column(data / "val_photos.csv", "vehicle"))
    assert set(names["result"].verdicts) == vehicles and len(vehicles) < counts["val"]
    assert sorted(column(output / "verdicts/decisions.csv", "vehicle")) == sorted(vehicles)
    assert (output / "report/report.html").is_file()
