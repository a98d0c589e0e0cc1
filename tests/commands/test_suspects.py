"""`dataset suspects`, on photos whose grade is how dark a patch is."""

import base64
import csv
import io
import re
import shlex

import numpy as np
import pytest
from PIL import Image

from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import load_split
from tests.datasets.textures import GRADES, photo, texture, write_dataset

BOX = (80, 8, 72, 64)
WRONG = "<b>&흙.png"


def dataset(folder, count, name):
    def one(file_name, looks, grade):
        image = texture(list(file_name.encode()))
        image.paste((240 - 115 * looks,) * 3, (*BOX[:2], BOX[0] + BOX[2], BOX[1] + BOX[3]))
        return photo(file_name, image, [("mud", GRADES[grade], BOX)])

    splits = {
        "train": [one(f"{n}.png", n % 3, n % 3) for n in range(count)],
        "val": [one(WRONG, 2, 0), one("broken.png", 0, 0)],
    }
    spec = write_dataset(folder, splits, name=name)
    (folder / "val/broken.png").write_bytes(b"")
    return spec


def run(spec, output, *words):
    flags = ["--config-file", "ordinal_rcnn_instant", "--output", output]
    return main(["dataset", "suspects", *map(str, [spec, *flags, *words])])


def pictures(output):
    found = re.findall(r'base64,([^"]+)', (output / "suspects.html").read_text(encoding="utf-8"))
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(x))), float) for x in found]


def test_the_wrong_grade_comes_first(tmp_path, caplog):
    spec, output = dataset(tmp_path, 30, "suspects"), tmp_path / "out"
    assert run(spec, output, "--max-pictures", 3) == 1 and "broken.png" in caplog.text
    with (output / "suspects.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    first = [rows[0][key] for key in ("kind", "split", "file_name", "grade", "suggested", "class")]
    assert first == ["box", "val", WRONG, "light", "heavy", "mud"] and len(rows) == 31
    assert "<b>" not in (output / "suspects.html").read_text(encoding="utf-8")
    plain = pictures(output)
    assert len(plain) == 3

    assert run(spec, output, "--max-pictures", 1, "--redact") == 1
    details = [np.abs(np.diff(x[90:], axis=1)).mean() for x in (plain[0], *pictures(output))]
    assert details[1] < details[0] / 2
    assert run(spec, output, "--split", "train") == 0


def test_the_page_ends_with_a_command_that_merges_the_corrections(tmp_path, open_page):
    spec, output = dataset(tmp_path / "it's", 21, "corrections"), tmp_path / "out"
    run(spec, output, "--max-pictures", 2)
    page = open_page(output / "suspects.html")
    picture = page.locator("#box img").first
    assert 480 < picture.bounding_box()["width"] < 640
    picture.click()
    assert picture.bounding_box()["width"] == 1280

    table = output / "suspects.csv"
    edited = table.read_bytes().replace(b",light,heavy,", b",heavy,heavy,", 1).replace(b",", b";")
    table.write_bytes(edited)
    assert main(shlex.split(page.inner_text("#correct .command"))[1:]) == 0
    corrected = tmp_path / "corrections_corrected"
    assert [each.level for each in load_split(corrected, "val").samples] == [3, 1]

    assert run(spec, output, "--max-pictures", 0) == 1
    assert (output / "suspects.1.csv").read_bytes() == edited


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "0 photo grades and 4 box grades"),
        (["--set", "MODEL.WEIGHTS", "model_final.pth"], "seen none of the labels"),
        (["--split", "vall"], "no split 'vall'"),
        (["--redact", "plate"], "plate"),
        (["--max-pictures", -1], "0 or more"),
    ],
)
def test_refusals(tmp_path, capsys, words, message):
    assert run(dataset(tmp_path, 3, f"few{len(message)}"), tmp_path / "out", *words) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.glob("out/suspects.*"))
