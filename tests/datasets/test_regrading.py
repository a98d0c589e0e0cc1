"""From suspects.csv, through a spreadsheet, back into the dataset."""

import csv
import io
from dataclasses import replace

import openpyxl
import pytest

from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.evaluation.label_noise import Label, Ranking, Suspect
from ordinal_rcnn.report.suspects_page import write_suspects_table
from tests.datasets.scenes import spec, write
from tests.datasets.textures import photo, texture, write_dataset

BOXES = [("mud", "light", (10.5, 12.345, 40.5, 30)), ("dust", "heavy", (80, 60, 20, 20))]


@pytest.fixture
def fleet(tmp_path):
    """Both splits have an a.jpg, and the photos of `train` have grades of their own."""
    train = [photo("a.jpg", boxes=BOXES), photo("=é.jpg", boxes=[]), photo("b.jpg", boxes=BOXES)]
    path = write_dataset(
        tmp_path, {"train": train, "val": [photo("a.jpg", texture(0), BOXES)]}, ("mud", "dust")
    )
    write(tmp_path / "grades.csv", "file_name,grade\na.jpg,heavy\nb.jpg,heavy\n")
    splits = load_dataset(path).spec.model_dump(mode="json", exclude_none=True)["splits"]
    splits["train"].append({"format": "csv", "annotations": "grades.csv", "images": "train"})
    return spec(tmp_path, "coco", splits=splits, grade_from=None, classes=["mud", "dust"])


def samples(path):
    dataset = load_dataset(path)
    return {(n, x.file_name): x for n in dataset.split_names for x in dataset.split(n).samples}


def suspects(path, corrections):
    """Return the table's rows, with new grades by split, file name and class."""
    labels = {"photo": [], "box": []}
    for (split, _), sample in samples(path).items():
        labels["photo"].append(Label(split, sample, None, sample.level))
        labels["box"] += [Label(split, sample, x, x.grade + 1) for x in sample.regions]
    rankings = {k: Ranking(len(v), [Suspect(x, 2.0) for x in v]) for k, v in labels.items()}
    write_suspects_table(path.parent / "suspects.csv", rankings, load_dataset(path))
    with (path.parent / "suspects.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        key = row["split"], row["file_name"].lstrip("'"), row["class"]
        row["grade"] = corrections.get(key, row["grade"])
    return rows


def save(folder, rows, way="plain"):
    if way == "only the corrected rows":
        rows = [row for row in rows if row["grade"] != row["old_grade"]]
    if way == "released":  # no `old_grade`, and exact coordinates
        exact = {"x": "10,5", "y": "12,345", "width": "40,5"}
        rows = [row | exact if row["class"] == "mud" else row for row in rows]
        rows = [{key: row[key] for key in row if key != "old_grade"} for row in rows]
    cells = [list(rows[0]), *(list(row.values()) for row in reversed(rows))]
    if way == "workbook":
        book = openpyxl.Workbook()
        for row in cells:
            book.active.append([int(cell) if cell.isdecimal() else cell for cell in row])
        book.save(folder / "edited.xlsx")
        return folder / "edited.xlsx"
    text = io.StringIO()
    csv.writer(text, delimiter="," if way == "plain" else ";").writerows(cells)
    (folder / "edited.csv").write_bytes(
        text.getvalue().encode("cp1252" if way == "ANSI" else "utf-8")
    )
    return folder / "edited.csv"


def merge(path, table):
    return main(["dataset", "merge", str(path), str(table), "--output", str(path.parent / "new")])


@pytest.mark.parametrize(
    "way", ["plain", "ANSI", "workbook", "only the corrected rows", "released"]
)
def test_a_row_changes_its_own_grade_and_nothing_else(fleet, tmp_path, capsys, way):
    corrections = {("val", "a.jpg", "mud"): "Moderate ", ("train", "=é.jpg", ""): "light"}
    assert merge(fleet, save(tmp_path, suspects(fleet, corrections), way)) == 0
    expected = samples(fleet)
    mud, dust = expected["val", "a.jpg"].regions
    regions = replace(mud, grade=1), dust
    expected["val", "a.jpg"] = replace(expected["val", "a.jpg"], regions=regions)
    expected["train", "=é.jpg"] = replace(expected["train", "=é.jpg"], stated_level=1, boxed=False)
    assert samples(tmp_path / "new") == expected
    text = capsys.readouterr().out
    assert "Regraded 1 photo and 1 box." in text and "Removed" not in text


def test_clean_removes_boxes_and_says_so(fleet, tmp_path, capsys):
    keys = [("train", "a.jpg", ""), ("val", "a.jpg", "dust")]
    keys += [("train", "b.jpg", name) for name in ("mud", "dust")]
    assert merge(fleet, save(tmp_path, suspects(fleet, dict.fromkeys(keys, "clean")))) == 0
    found = {
        key: (x.level, len(x.regions), x.boxed) for key, x in samples(tmp_path / "new").items()
    }
    assert found["train", "a.jpg"] == (0, 0, True) and found["val", "a.jpg"] == (1, 1, True)
    assert found["train", "b.jpg"] == (3, 0, False)  # still heavy, so none of it is background
    text = capsys.readouterr().out
    assert "Removed 5 boxes from 3 photos" in text and "val/a.jpg: 1 box" in text


def test_a_photo_that_now_contradicts_its_boxes_is_named(fleet, tmp_path, capsys):
    assert merge(fleet, save(tmp_path, suspects(fleet, {("train", "b.jpg", ""): "light"}))) == 0
    assert len(samples(tmp_path / "new")["train", "b.jpg"].regions) == 2
    assert "worst boxes: train/b.jpg" in capsys.readouterr().out


def test_photos_in_grade_folders_are_regraded(tmp_path):
    for seed, name in enumerate(["clean/a.jpg", "heavy/b.jpg", "light/c.jpg", "light/d.jpg"]):
        (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        texture(seed).save(tmp_path / "images" / name)
    path = spec(tmp_path, "folders", "images", clean=["clean"])
    grades = {"clean/a.jpg": "heavy", "heavy/b.jpg": "moderate", "light/c.jpg": "clean"}
    rows = suspects(path, {("train", name, ""): grade for name, grade in grades.items()})
    assert merge(path, save(tmp_path, rows)) == 0
    assert [each.level for each in samples(tmp_path / "new").values()] == [3, 2, 0, 1]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"grade": "hevy"}, "Did you mean 'heavy'"),
        ({"grade": ""}, "Choose from: clean, light"),
        ({"file_name": "b.jpg"}, "val has no photo 'b.jpg'"),
        ({"split": ""}, "a.jpg is in train, val"),
        ({"x": "70"}, "has no box with"),
        ({"x": "12. Mai"}, "has no box with"),
        ({"grade": "clean"}, "different grades"),
    ],
)
def test_a_row_that_cannot_be_placed_is_refused(fleet, tmp_path, capsys, edit, message):
    rows = suspects(fleet, {("val", "a.jpg", "dust"): "light"})
    assert merge(fleet, save(tmp_path, [*rows, rows[-1] | edit])) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "new").exists()
