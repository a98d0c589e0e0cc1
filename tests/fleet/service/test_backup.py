import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from ordinal_rcnn.cli import main
from ordinal_rcnn.commands.backup import backup
from ordinal_rcnn.fleet.service import backup as module
from ordinal_rcnn.fleet.service.listing import count_vehicles
from ordinal_rcnn.fleet.service.store import Store
from ordinal_rcnn.structures.errors import OrdinalRCNNError
from tests.fleet.service.harness import CLEAN, HEAVY, LIGHT, photo, running


def test_a_copy_answers_as_the_store_does(start, database, tmp_path, capsys):
    service = start(database=database)
    answers = [
        service.inspect("12가 3456", CLEAN, rental="r1", phase="start", site="North"),
        service.inspect("12가 3456", HEAVY, rental="r1", phase="end", key="k"),
        service.inspect("van", LIGHT),
        service.inspect("bus", photo(2, seed=1)),
    ]
    service.mark(answers[2], "grade", photo=0, grade="heavy")
    service.mark(answers[3], "washed")
    (tmp_path / "data/policy.yaml").write_text("# edited", encoding="utf-8")
    copy = tmp_path / "copy/data"
    words = [f"--data={tmp_path / 'data'}", f"--output={copy}", f"--database={database or ''}"]
    assert main(["depot", "backup", *words]) == 0
    assert "4 inspections and 4 photos" in capsys.readouterr().out
    assert list(copy.parent.iterdir()) == [copy] and copy.stat().st_mode & 0o77 == 0
    assert (copy / "policy.yaml").read_text("utf-8") == "# edited"
    with running(copy.parent) as restored:
        paths = [f"/v1/inspections/{each['id']}" for each in answers]
        paths += [f"/inspections/{each['id']}/photos/0/small.jpg" for each in answers]
        for path in ("/v1/vehicles", *paths):
            assert restored.http.get(path).content == service.http.get(path).content
        assert restored.states() == {"12가 3456": "act", "van": "act", "bus": "washed"}
        assert restored.inspect("12가 3456", HEAVY, rental="r1", phase="end", key="k") == answers[1]
        assert restored.inspect("car", photo(2, seed=2))["verdict"] == "act"


def test_a_busy_store_is_copied_at_one_moment(start, database, tmp_path, monkeypatch):
    service, stop, numbers, sent = start(database=database), threading.Event(), count(), {}

    def upload():
        number = next(numbers)
        sent[f"van{number}"] = content = photo(2, seed=number)
        service.inspect(f"van{number}", content)

    def keep_uploading():
        while not stop.is_set():
            upload()

    def then_upload(step):
        return lambda *arguments: (step(*arguments), upload())

    service.inspect("first", sent.setdefault("first", CLEAN))
    for name in ("_copy_table", "_copy_new_files"):
        monkeypatch.setattr(module, name, then_upload(getattr(module, name)))
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_uploading)
        try:
            result = backup(data=tmp_path / "data", output=tmp_path / "b/data", database=database)
        finally:
            stop.set()
    busy.result()
    with closing(sqlite3.connect(result.folder / "inspections.db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert connection.execute("PRAGMA foreign_key_check").fetchall() == []
    with running(tmp_path / "b") as restored:
        vehicles = restored.http.get("/v1/vehicles").json()
        assert 1 < len(vehicles) == result.inspections < len(sent)
        for each in vehicles:
            stored = restored.store.photo_path(restored.store.get(each["inspection"]), 0)
            assert stored.read_bytes() == sent[each["vehicle"]]


def test_an_earlier_release_s_store_is_copied_and_not_migrated(tmp_path):
    old = shutil.copytree(Path(__file__).parents[2] / "released/386ab2a/depot", tmp_path / "old")
    before = (old / "inspections.db").read_bytes()
    result = backup(data=old, output=tmp_path / "copy")
    assert (old / "inspections.db").read_bytes() == before
    with closing(Store(result.folder, create=False)) as copy, closing(Store(old)) as store:
        assert count_vehicles(copy) == count_vehicles(store) != {}


def test_a_vehicle_that_is_deleted_meanwhile_leaves_no_photo(start, tmp_path, monkeypatch):
    service, copy_files = start(), module._copy_new_files
    service.inspect("van", HEAVY)

    def copy_then_delete(*folders):
        copy_files(*folders)
        service.http.delete("/v1/vehicles/van")

    monkeypatch.setattr(module, "_copy_new_files", copy_then_delete)
    result = backup(data=tmp_path / "data", output=tmp_path / "copy")
    assert (result.inspections, result.photos) == (0, 0)
    assert not list(result.folder.glob("photos/*/*"))


def test_a_refused_or_failed_backup_leaves_nothing(start, tmp_path, monkeypatch):
    start().inspect("van", HEAVY)
    data, output = tmp_path / "data", tmp_path / "backups/monday"
    (tmp_path / "empty.db").touch()
    Store(tmp_path / "other").close()
    for arguments, named in [
        ({"database": f"sqlite:///{tmp_path}/other/inspections.db"}, "another database"),
        ({"data": tmp_path / "typo"}, "holds no store"),
        ({"database": f"sqlite:///{tmp_path}/typo.db"}, "holds no store"),
        ({"database": f"sqlite:///{tmp_path}/empty.db"}, "holds no store"),
        ({"database": f"sqlite:///{tmp_path}/policy.yaml"}, "not a database"),
        ({"output": data / "photos/copy"}, "lies in --data"),
        ({"output": tmp_path}, "holds other files"),
    ]:
        with pytest.raises(OrdinalRCNNError, match=named):
            backup(**{"data": data, "output": output, **arguments})

    def disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("shutil.copyfile", disk_full)
    with pytest.raises(OrdinalRCNNError, match="No space left"):
        backup(data=data, output=output)
    assert not list(output.parent.iterdir()) and not list(tmp_path.glob("typo*"))
