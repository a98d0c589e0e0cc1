import csv
import os
import time
from datetime import UTC, datetime

import pytest
from PIL import Image

from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import load_split
from tests.fleet.service.harness import BROKEN, CLEAN, HEAVY, LIGHT, MODERATE, photo, stub_predictor


@pytest.fixture
def depot(tmp_path):
    def depot(command, *flags, database=None):
        flags = [*flags, f"--data={tmp_path / 'data'}"]
        if database:
            flags.append(f"--database={database}")
        if command == "load":
            flags += [f"--predictions={tmp_path / 'run'}", f"--policy={tmp_path / 'policy.yaml'}"]
        return main(["depot", command, *flags])

    return depot


def predict(folder, photos, hours_ago=0):
    for name, content in photos.items():
        path = folder / "photos" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        os.utime(path, (time.time() - 3600 * hours_ago,) * 2)
    stub_predictor().predict(folder / "photos").save(folder / "run/predictions.json")


def test_a_loaded_run_has_the_verdicts_of_decide(start, database, depot, tmp_path, capsys):
    service = start(database=database)
    photos = {"van1/a.png": CLEAN, "van1/b.png": HEAVY, "van2/a.png": BROKEN, "12가/a.png": LIGHT}
    predict(tmp_path, photos)
    rows = [f"{name},{name.partition('/')[0]},North" for name in photos]
    manifest = tmp_path / "manifest.csv"
    manifest.write_text("\n".join(["file_name,vehicle,site", *rows, ",van8,"]), encoding="utf-8")
    flags = [f"--manifest={manifest}", "--site=South"]
    assert depot("load", *flags, database=database) == 0
    decide = [f"--predictions={tmp_path / 'run'}", f"--policy={tmp_path / 'policy.yaml'}"]
    assert main(["decide", *decide, flags[0], f"--output={tmp_path / 'out'}"]) == 0
    with (tmp_path / "out/decisions.csv").open(encoding="utf-8-sig") as file:
        expected = {row["vehicle"]: row["verdict"] for row in csv.DictReader(file)}
    assert service.states() == expected
    assert expected == {"van1": "act", "van2": "retake", "van8": "retake", "12가": "ok"}
    assert service.store.sites() == ["North", "South"]

    assert depot("load", *flags, database=database) == 0
    assert "4 were there already" in capsys.readouterr().out
    assert len(service.files()) == 3
    for listed in service.http.get("/v1/vehicles").json():
        assert service.http.get(f"/inspections/{listed['inspection']}").status_code == 200


def test_a_run_undoes_no_mark_and_hides_no_newer_photo(start, depot, tmp_path, caplog):
    service = start()
    service.mark(service.inspect("washed", HEAVY), "washed")
    service.mark(service.inspect("graded", MODERATE), "grade", grade="light")
    service.inspect("dirty since", HEAVY)
    photos = {"washed/a.png": HEAVY, "graded/a.png": MODERATE, "dirty since/a.png": CLEAN}
    predict(tmp_path, photos, hours_ago=5)
    with (tmp_path / "policy.yaml").open("a", encoding="utf-8") as file:
        file.write("min_brightness: 20\n")
    assert depot("load") == 0
    assert service.states() == {"washed": "washed", "graded": "ok", "dirty since": "act"}
    assert "has newer photos" in caplog.text

    service.mark({"id": service.store.line("graded").inspection_id}, "grade", grade="")
    assert not service.store.graded_photos()
    predict(tmp_path, {"washed/a.png": photo(2, seed=1)})
    assert depot("load") == 0
    assert service.states()["washed"] == "act"


def test_a_loaded_run_is_recognised_whatever_its_stored_wording(start, depot, tmp_path, capsys):
    service = start()
    predict(tmp_path, {"van/a.png": HEAVY})
    assert depot("load") == 0
    with service.store.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE inspections SET reason = 'in other words'")
    assert depot("load") == 0
    assert "1 were there already" in capsys.readouterr().out
    assert len(service.store.history("van", 9)) == 1


def test_a_refused_run_makes_no_store(depot, tmp_path):
    assert depot("load") == 2
    assert not (tmp_path / "data").exists()


def test_a_manifest_says_when_a_run_s_photos_were_taken(start, depot, tmp_path):
    service = start()
    service.inspect("van", HEAVY)
    predict(tmp_path, {"van/a.png": CLEAN})
    manifest = tmp_path / "manifest.csv"
    manifest.write_text("file_name,vehicle,time\nvan/a.png,van,2020-05-31T18:30", encoding="utf-8")
    assert depot("load", f"--manifest={manifest}") == 0
    assert service.states() == {"van": "act"}


def test_a_run_whose_photos_have_moved_keeps_its_verdicts(start, depot, tmp_path, caplog):
    service = start()
    predict(tmp_path, {"van/a.png": HEAVY}, hours_ago=5)
    (tmp_path / "photos").rename(tmp_path / "moved")
    assert depot("load") == 0
    assert service.states() == {"van": "act"} and "pass --images" in caplog.text
    assert "No picture" in service.http.get("/").text
    assert depot("load", f"--images={tmp_path / 'moved'}") == 0
    assert "No picture" not in service.http.get("/").text


def test_a_photo_resized_since_its_prediction_is_not_shown_under_redaction(start, depot, tmp_path):
    service = start(redact=["mud"])
    predict(tmp_path, {"kept/a.png": HEAVY, "resized/a.png": HEAVY})
    path = tmp_path / "photos/resized/a.png"
    Image.open(path).resize((160, 120)).save(path)
    assert depot("load") == 0
    for vehicle, status in (("kept", 200), ("resized", 404)):
        inspection = service.store.line(vehicle).inspection_id
        assert (
            service.http.get(f"/inspections/{inspection}/photos/0/large.jpg").status_code == status
        )


def test_only_what_staff_said_becomes_a_label(start, depot, tmp_path, caplog):
    service, output = start(), f"--output={tmp_path / 'labels'}"
    spec = tmp_path / "labels/dataset.yaml"

    def labels(split="train"):
        samples = load_split(spec, split).samples
        return {(each.group, each.path.read_bytes()): each.level for each in samples}

    service.mark(service.inspect("only washed", HEAVY), "washed")
    assert depot("export", output) == 2
    first = service.inspect("=12가", HEAVY, CLEAN, LIGHT)
    service.mark(first, "grade", photo=0, grade="heavy")
    service.mark(first, "grade", photo=0, grade="moderate")
    service.mark(first, "grade", photo=2, grade="clean")
    assert depot("export", output, "--val-share=0") == 0
    assert labels() == {("=12가", HEAVY): 2, ("=12가", LIGHT): 0}

    service.mark(first, "grade", photo=2, grade="")
    service.mark(service.inspect("too late", MODERATE), "grade", grade="light")
    service.store.expire(datetime.now(UTC))
    for number in range(8):
        both = [photo(seed=seed) for seed in (10 + number, 20 + number)]
        service.mark(service.inspect(f"van{number}", *both), "grade", grade="clean")
    assert depot("export", output, "--val-share=0.5") == 0
    train, val = labels(), labels("val")
    assert len(train | val) == 17 and (train | val)["=12가", HEAVY] == 2
    assert val and not {name for name, _ in train} & {name for name, _ in val}
    assert "deleted before they were exported: 1" in caplog.text

    spec.write_text("name: mine\n", encoding="utf-8")
    assert depot("export", output) == 2


def test_an_export_with_nothing_to_write_is_refused(start, depot, tmp_path, capsys):
    output = f"--output={tmp_path / 'labels'}"
    assert depot("export", output) == 2
    assert "which is no folder" in capsys.readouterr().err
    service = start()
    service.mark(service.inspect("van", HEAVY), "grade", grade="heavy")
    service.store.expire(datetime.now(UTC))
    assert depot("export", output) == 2
    assert "graded photos have been deleted" in capsys.readouterr().err
    assert not (tmp_path / "labels/dataset.yaml").exists()
