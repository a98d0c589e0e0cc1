import base64
import csv
import io
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from ordinal_rcnn.cli import main
from ordinal_rcnn.structures.storage import locked
from tests.evaluation.builders import SIDE
from tests.fleet.builders import BOX, RULE, mud, photo, predicted

MARKUP = "<script>alert(1)</script>"


@pytest.fixture
def command(tmp_path):
    photos = [
        photo("ok.jpg", group="=1+1"),
        photo("doubt.jpg", mud(0, top=1), group=MARKUP),
        photo("broken.jpg", group="van7", error="cut short"),
        photo("진흙 #1.jpg", mud(2), group="12가 3456"),
    ]
    (tmp_path / "photos").mkdir()
    for each in photos:
        Image.new("RGB", (SIDE, SIDE), "grey").save(tmp_path / "photos" / each.file_name)
    predicted(*photos, root=tmp_path / "photos").save(tmp_path / "predictions.json")
    (tmp_path / "policy.yaml").write_text(RULE, encoding="utf-8")
    flags = {"predictions": "predictions.json", "policy": "policy.yaml", "output": "out"}
    return ["decide", *(f"--{flag}={tmp_path / name}" for flag, name in flags.items())]


def table(folder):
    with (folder / "out/decisions.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_table(command, tmp_path, capsys):
    assert main(command) == 0
    assert "4 vehicles: 1 act, 1 retake, 1 review, 1 ok" in capsys.readouterr().out
    assert [(r["priority"], r["vehicle"], r["verdict"], r["photo"]) for r in table(tmp_path)] == [
        ("1", "12가 3456", "act", "진흙 #1.jpg"),
        ("2", "van7", "retake", "broken.jpg"),
        ("3", MARKUP, "review", "doubt.jpg"),
        ("4", "'=1+1", "ok", ""),
    ]


def test_moved_photos_cost_only_the_pictures(command, tmp_path, caplog):
    (tmp_path / "photos").rename(tmp_path / "moved")
    moved = f"--images={tmp_path / 'moved'}"
    for flags, pictures in ([], 0), ([moved], 2), ([moved, "--max-pictures=0"], 0):
        assert main([*command, *flags]) == 0
        assert (tmp_path / "out/decisions.html").read_text("utf-8").count("<img") == pictures
    assert caplog.text.count("pass --images") == 1


def test_with_labels(command, tmp_path, capsys):
    rows = [f"{name},mud,heavy,0,0,{BOX[2]},{BOX[3]}" for name in ("ok.jpg", "doubt.jpg")]
    rows = ["file_name,class,grade,xmin,ymin,xmax,ymax", *rows, "진흙 #1.jpg,mud,light,0,0,50,50"]
    (tmp_path / "labels.csv").write_text("\n".join(rows), encoding="utf-8")
    (tmp_path / "spec.yaml").write_text(
        "name: toy\nformat: csv\ngrades: [light, moderate, heavy]\n"
        "splits: {val: {annotations: labels.csv, images: photos}}",
        encoding="utf-8",
    )
    (tmp_path / "policy.yaml").write_text(RULE + "costs: {wash: 12, missed: 60}", encoding="utf-8")
    assert main([*command, f"--dataset={tmp_path / 'spec.yaml'}", "--split=val"]) == 0
    assert [row["truth"] for row in table(tmp_path)] == ["clean", "unknown", "dirty", "dirty"]
    scores = json.loads((tmp_path / "out/decision_scores.json").read_text("utf-8"))
    assert (scores["missed"], scores["needless"], scores["review_share"]) == (1, 1, 0.25)
    assert scores["costs"]["policy"]["cost"]["value"] == (12 + 60 + 12) / 3
    for text in capsys.readouterr().out, (tmp_path / "out/decisions.html").read_text("utf-8"):
        assert "Washing all vehicles is cheaper" in text
    assert "Dirty vehicles missed against needless washes" in text


@pytest.mark.parametrize(
    "flag", ["--group=(", "--split=val", "--target-recall=0.9", "--images=nowhere", "--manifest=no"]
)
def test_a_refusal_writes_nothing(command, tmp_path, flag):
    assert main([*command, flag]) == 2
    assert not (tmp_path / "out").exists()


def test_it_needs_no_torch(command):
    code = "import sys; sys.modules['torch'] = None; import ordinal_rcnn.cli as c; exit(c.main())"
    assert subprocess.run([sys.executable, "-c", code, *command], check=False).returncode == 0


@pytest.mark.parametrize("name", ["decisions.csv", "decisions.html"])
def test_only_its_own_outputs_are_replaced(command, tmp_path, name):
    assert main(command) == main(command) == 0
    (tmp_path / "out" / name).write_text("the depot's own notes", encoding="utf-8")
    assert main(command) == 2
    assert (tmp_path / "out" / name).read_text("utf-8") == "the depot's own notes"


def test_a_second_run_into_one_folder_is_refused(command, tmp_path, capsys):
    with locked(tmp_path / "out"):
        assert main(command) == 2
    assert "Another run" in capsys.readouterr().err


def test_a_redacted_page_holds_no_sharp_photo(command, tmp_path):
    def contrast(*flags):
        assert main([*command, *flags]) == 0
        page = (tmp_path / "out/decisions.html").read_text("utf-8")
        first = re.search(r"data:image/jpeg;base64,([\w+/=]+)", page)[1]
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(first))))[-99:].std()

    noise = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE), np.uint8)
    Image.fromarray(noise).save(tmp_path / "photos/진흙 #1.jpg")
    assert contrast("--redact") < contrast() / 5
    assert main([*command, "--redact", "plate"]) == 2


def test_predictions_with_no_photo_are_refused(command, tmp_path, capsys):
    predicted().save(tmp_path / "predictions.json")
    assert main(command) == 2
    assert "holds no photo" in capsys.readouterr().err
