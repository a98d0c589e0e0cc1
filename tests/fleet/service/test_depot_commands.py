import csv
import io
import json
import os
import time
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from PIL import ExifTags, Image

from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import load_split
from ordinal_rcnn.fleet.service.retention import expire
from tests.fleet.service.harness import (
    BROKEN,
    CLEAN,
    HEAVY,
    LIGHT,
    MODERATE,
    fresh,
    photo,
    stub_predictor,
)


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


def predict(folder, photos, hours_ago=0, **card):
    for name, content in photos.items():
        path = folder / "photos" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        os.utime(path, (time.time() - 3600 * hours_ago,) * 2)
    stub_predictor(**card).predict(folder / "photos").save(folder / "run/predictions.json")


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
    assert "washed (washed)" in caplog.text

    assert (
        service.grade({"id": service.store.line("graded").inspection.id}, 0, None)["state"] == "act"
    )
    predict(tmp_path, {"washed/a.png": photo(2, seed=1)})
    assert depot("load") == 0
    assert service.states()["washed"] == "act"


@pytest.mark.parametrize("view", ["", "front"])
def test_old_files_that_are_listed_again_clear_no_newer_dirt(start, depot, tmp_path, view):
    service, manifest = start(), tmp_path / "manifest.csv"
    predict(tmp_path, {"van/old.png": CLEAN})
    assert depot("load") == 0
    predict(tmp_path, {"van/old.png": CLEAN, "van/new.png": HEAVY})
    rows = [f"van/new.png,van,r,start,{view}", f"van/old.png,van,r,end,{view}"]
    manifest.write_text("\n".join(["file_name,vehicle,rental,phase,view", *rows]), encoding="utf-8")
    assert depot("load", f"--manifest={manifest}") == 0
    assert service.states() == {"van": "act"}

    (tmp_path / "photos/van/new.png").unlink()
    predict(tmp_path, {"van/old.png": CLEAN})
    assert depot("load") == 0
    assert service.states() == {"van": "act"}


def test_another_programs_photos_are_measured_as_decide_does(start, depot, tmp_path):
    service = start()
    predict(tmp_path, {"van/a.png": fresh("dark")})
    path = tmp_path / "run/predictions.json"
    run = json.loads(path.read_text(encoding="utf-8"))
    keys = ("file_name", "width", "height", "detections")
    run["images"] = [{key: entry[key] for key in keys} for entry in run["images"]]
    path.write_text(json.dumps(run), encoding="utf-8")
    assert depot("load") == 0
    assert service.states() == {"van": "retake"}


def test_a_loaded_run_is_recognised_whatever_its_stored_wording(start, depot, tmp_path, capsys):
    service = start()
    predict(tmp_path, {"van/a.png": HEAVY})
    assert depot("load") == 0
    with service.store.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE inspections SET reason = 'in other words'")
    assert depot("load") == 0
    assert "1 were there already" in capsys.readouterr().out
    assert len(service.store.record("van").inspections) == 1


def test_a_load_makes_no_store(depot, tmp_path, capsys):
    predict(tmp_path, {"van/a.png": HEAVY})
    assert depot("load") == 2
    assert "not a folder that `serve` has made" in capsys.readouterr().err
    assert not (tmp_path / "data").exists()


def test_a_load_needs_no_policy_and_corrects_its_site(start, tmp_path, capsys):
    service = start()
    predict(tmp_path, {"van/a.png": HEAVY})
    load = ["depot", "load", f"--predictions={tmp_path / 'run'}", f"--data={tmp_path / 'data'}"]
    for flags, site in ((["--site=Nroth"], "Nroth"), (["--site=North"], "North"), ([], "North")):
        assert main([*load, *flags]) == 0
        assert service.store.sites() == [site]
    assert service.states() == {"van": "act"} and len(service.files()) == 1
    assert "moderate or above" in capsys.readouterr().out


def test_a_load_stores_every_end_and_column(start, database, depot, tmp_path):
    service = start(database=database)
    ends = {"van/1.png": "r1,start", "van/2.png": "r1,end", "van/3.png": "r2,start"}
    predict(tmp_path, dict(zip(ends, map(fresh, ["clean", "heavy", "clean"]), strict=True)))
    rows = [
        f"{name},{end},{14 + n}/05/2026 09:10,Kim" for n, (name, end) in enumerate(ends.items())
    ]
    manifest = tmp_path / "manifest.csv"
    manifest.write_text("\n".join(["file_name,rental,phase,time,Driver", *rows]), encoding="utf-8")
    for _ in range(2):
        assert depot("load", f"--manifest={manifest}", database=database) == 0
    stored = service.store.record("van").inspections
    assert [f"{each.rental},{each.phase}" for each in stored] == list(ends.values())
    (listed,) = service.http.get("/v1/vehicles").json()
    assert (listed["state"], listed["columns"]) == ("retake", {"driver": "Kim"})
    assert stored[1].comparison["change"] == "dirtier" and len(service.files()) == 3
    back = service.inspect("van", fresh("moderate"), rental="R2", phase="end")
    assert (back["comparison"]["change"], back["comparison"]["start_photo"]) == (
        "dirtier",
        "van/3.png",
    )


def test_a_grade_outlives_one_more_photo_and_a_model_with_other_grades(start, depot, tmp_path):
    service = start()
    predict(tmp_path, {"fine/a.png": HEAVY, "dirty/a.png": CLEAN})
    assert depot("load") == 0
    for vehicle, grade in (("fine", "light"), ("dirty", "heavy")):
        service.grade({"id": service.store.line(vehicle).inspection.id}, 0, grade)
    predict(tmp_path, {"fine/b.png": fresh("clean"), "dirty/b.png": fresh("clean")})
    assert depot("load") == 0
    assert service.states() == {"dirty": "act", "fine": "ok"}
    predict(tmp_path, {}, grades=["dusty", "moderate", "caked"])
    assert depot("load") == 0
    assert service.states() == {"dirty": "act", "fine": "ok"}
    assert "Heavy, as graded by staff" in service.http.get("/").text


@pytest.mark.parametrize(
    ("hours_ago", "state"), [(None, "act"), (5, "act"), (-24 * 365 * 70, "act"), (0, "ok")]
)
def test_a_run_clears_an_upload_only_if_it_is_known_to_be_newer(
    start, depot, tmp_path, hours_ago, state
):
    service, now = start(), datetime.now(UTC)
    with time_machine.travel(now - timedelta(hours=1)):
        service.inspect("van", HEAVY, views="front")
    predict(tmp_path, {"van/a.png": CLEAN})
    taken = "" if hours_ago is None else now - timedelta(hours=hours_ago)
    manifest = tmp_path / "manifest.csv"
    manifest.write_text(f"file_name,view,time\nvan/a.png,Front,{taken}", encoding="utf-8")
    assert depot("load", f"--manifest={manifest}") == 0
    assert service.states() == {"van": state}


def test_a_run_whose_photos_have_moved_keeps_its_verdicts(start, depot, tmp_path, caplog):
    service = start()
    predict(tmp_path, {"van/a.png": HEAVY}, hours_ago=5)
    (tmp_path / "photos").rename(tmp_path / "moved")
    assert depot("load") == 0
    assert service.states() == {"van": "act"} and "pass --images" in caplog.text
    assert "No picture" in service.http.get("/").text
    assert depot("load", f"--images={tmp_path / 'moved'}") == 0
    assert "No picture" not in service.http.get("/").text


def test_a_photo_changed_since_its_prediction_is_not_stored(start, depot, tmp_path):
    service = start()
    predict(tmp_path, {"kept/a.png": HEAVY, "changed/a.png": HEAVY})
    (tmp_path / "photos/changed/a.png").write_bytes(CLEAN)
    assert depot("load") == 0
    for vehicle, status in (("kept", 200), ("changed", 404)):
        inspection = service.store.line(vehicle).inspection.id
        assert (
            service.http.get(f"/inspections/{inspection}/photos/0/large.jpg").status_code == status
        )


def test_only_what_staff_said_becomes_a_label(start, depot, tmp_path):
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
    service.mark(service.inspect("old", MODERATE), "grade", grade="light")
    expire(service.store, datetime.now(UTC))
    for number in range(8):
        both = [photo(seed=seed) for seed in (10 + number, 20 + number)]
        service.mark(service.inspect(f"van{number}", *both), "grade", grade="clean")
    assert depot("export", output, "--val-share=0.5") == 0
    train, val = labels(), labels("val")
    assert len(train | val) == 18 and (train | val)["=12가", HEAVY] == 2
    assert val and not {name for name, _ in train} & {name for name, _ in val}
    assert len(list((tmp_path / "labels/photos").iterdir())) == 18

    spec.write_text("name: mine\n", encoding="utf-8")
    assert depot("export", output) == 2


def test_a_deleted_vehicle_leaves_the_next_export(start, database, depot, tmp_path, capsys):
    folder = tmp_path / "labels"
    assert depot("export", f"--output={folder}", database=database) == 2
    assert "not a folder that `serve` has made" in capsys.readouterr().err
    service = start(database=database)
    for vehicle in ("van", "bus"):
        service.grade(service.inspect(vehicle, fresh("heavy")), 0, "heavy")
    for deleted, code, left in (("", 0, 2), ("van?keep_records=true", 0, 1), ("bus", 2, 0)):
        service.http.delete(f"/v1/vehicles/{deleted}")
        assert depot("export", f"--output={folder}", database=database) == code
        assert len(list((folder / "photos").iterdir())) == left
        assert sum(len(x.read_bytes().splitlines()) - 1 for x in folder.glob("*.csv")) == left


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_an_export_is_upright_and_says_nothing_of_the_place(start, depot, tmp_path, kind):
    exif, content = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSAreaInformation: b"my own drive"}
    Image.open(io.BytesIO(HEAVY)).save(content, kind, exif=exif.tobytes())
    assert b"my own drive" in content.getvalue()
    service = start()
    service.grade(service.inspect("van", content.getvalue()), 0, "heavy")
    for _ in range(2):
        assert depot("export", f"--output={tmp_path / 'labels'}") == 0
        (path,) = (tmp_path / "labels/photos").iterdir()
        assert b"my own drive" not in path.read_bytes() and Image.open(path).size == (60, 80)
        path.write_bytes(content.getvalue())  # as an earlier release left it
