import csv
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[1] / "examples/photos_to_wash_list.ipynb"


def test_the_notebook_gives_every_vehicle_a_verdict_and_shows_its_results(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    vehicles = sorted(folder.name for folder in (tmp_path / "output/photos").iterdir())
    with (tmp_path / "output/today/decisions.csv").open(encoding="utf-8-sig") as file:
        assert sorted(row["vehicle"] for row in csv.DictReader(file)) == vehicles
    assert (tmp_path / "output/fleet/report.html").is_file()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = [each.data["text/html"] for each in outputs if "text/html" in each.get("data", ())]
    run, predictions, decisions = shown
    assert "<table" in run and "<img" in predictions
    assert all(f">{name}<" in decisions for name in vehicles)
