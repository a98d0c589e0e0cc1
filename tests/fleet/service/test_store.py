import sqlite3
import subprocess
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import time_machine
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from ordinal_rcnn.fleet.service.database import Base, Inspection
from ordinal_rcnn.fleet.service.retention import Expiry, expire
from ordinal_rcnn.fleet.service.store import Store
from ordinal_rcnn.structures.errors import OrdinalRCNNError
from tests.fleet.service.harness import CLEAN, HEAVY, LIGHT, MODERATE, running


def test_the_migrations_give_the_schema_and_a_newer_one_is_refused(tmp_path, database):
    Store(tmp_path, database).close()
    with closing(Store(tmp_path, database)) as store, store.engine.begin() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(OrdinalRCNNError, match="newer release"):
        Store(tmp_path, database)


def test_a_database_that_cannot_be_opened_keeps_its_password(tmp_path, postgres):
    for url in (
        postgres.replace("test@", "test:secret@") + "/none",
        "mysql://a:secret@/b",
        "secret",
    ):
        with pytest.raises(OrdinalRCNNError, match="--database") as refusal:
            Store(tmp_path, url)
        assert "secret" not in str(refusal.value)


def test_photos_expire_unless_staff_graded_them(start, database):
    service = start(database=database)
    old = service.inspect("van1", HEAVY, CLEAN)
    service.grade(old, 1, "light")
    picture = f"/inspections/{old['id']}/photos/0/small.jpg"
    assert service.http.get(picture).status_code == 200
    cut_short = Inspection(id="0", received_at=datetime.now(UTC) - timedelta(days=2))
    service.store.save_photo(cut_short, 0, LIGHT)
    limit = datetime.now(UTC)
    service.inspect("van2", MODERATE)
    expire(service.store, limit)
    assert {path.read_bytes() for path in service.files()} == {CLEAN, MODERATE}
    assert service.http.get(picture).status_code == 404
    assert "has expired" in service.http.get(f"/inspections/{old['id']}").text
    assert service.states() == {"van1": "act", "van2": "act"}

    expire(service.store, limit + timedelta(days=2))
    assert [path.read_bytes() for path in service.files()] == [CLEAN]
    service.grade(old, 1, None)
    expire(service.store, limit + timedelta(days=2))
    assert not list(service.store.photo_folder.iterdir())


def test_the_service_expires_photos_by_itself(start, tmp_path, monkeypatch):
    service = start()
    service.inspect("van", HEAVY)
    done, run = threading.Event(), Expiry.run
    monkeypatch.setattr(Expiry, "run", lambda self: (run(self), done.set()))
    with running(tmp_path, keep_days=1e-9):
        assert done.wait(30)
    assert not service.files()


def test_a_clock_that_leaps_expires_nothing(start):
    service, now = start(), datetime.now(UTC)
    service.inspect("van", HEAVY)
    for days, left in [(365, 1), (366, 1), (-365, 1), *((x, 1) for x in range(5, 30, 6)), (31, 0)]:
        with time_machine.travel(now + timedelta(days=days)):
            Expiry(service.store, timedelta(days=30)).run()
        assert len(service.files()) == left, days


def test_a_deleted_vehicle_leaves_nothing(start, database, tmp_path):
    service = start(database=database)
    gone = [service.inspect("북/12가 secret", photo) for photo in (HEAVY, LIGHT)]
    service.wash("북/12가 secret")
    service.inspect("van", MODERATE)
    deleted = service.http.delete("/v1/vehicles/북/12가secret?keep_records=true")
    assert deleted.json() == {"inspections": 2}
    assert [path.read_bytes() for path in service.files()] == [MODERATE]
    assert service.states() == {"van": "act", "북/12가 secret": "washed"}

    for vehicle in ("북/12가 SECRET", "still on its way"):
        orphan = service.inspector.recorder.begin(vehicle, None, None, None)
        service.store.save_photo(orphan, 0, vehicle.encode())
    service.http.delete("/v1/vehicles/북/12가secret").raise_for_status()
    assert {path.read_bytes() for path in service.files()} == {MODERATE, b"still on its way"}
    assert service.states() == {"van": "act"}
    assert service.http.get(f"/v1/inspections/{gone[0]['id']}").status_code == 404
    assert service.http.delete("/v1/vehicles/북/12가secret").status_code == 404
    # Closing a file would drop this process's SQLite locks, so another one searches.
    assert subprocess.run(["grep", "-rqai", "secret", tmp_path / "data"]).returncode == 1


def test_a_folder_and_a_database_belong_together(tmp_path, database):
    folder, other = tmp_path / "data", f"sqlite:///{tmp_path / 'other.db'}"
    with pytest.raises(OrdinalRCNNError, match="not a folder that `serve` has made"):
        Store(folder, database, create=False)
    (folder / "photos").mkdir(parents=True)
    with pytest.raises(OrdinalRCNNError, match="not one that `serve` has made"):
        Store(folder, database, create=False)
    Store(folder, database).close()
    Store(folder, database, create=False).close()
    Store(tmp_path / "other", other).close()
    with pytest.raises(OrdinalRCNNError, match="photos of another database"):
        Store(folder, other, create=False)


def test_a_deletion_removes_the_scraps_of_rows_that_sqlite_had_moved(start):
    service = start()
    service.inspect("Lingering", HEAVY)
    file = Path(service.store.engine.url.database)
    # A page split leaves such scraps only now and then, so put some in free pages.
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("PRAGMA secure_delete = OFF")
        connection.execute("CREATE TABLE scraps AS SELECT ? AS name", ["Lingering" * 20_000])
        connection.execute("DROP TABLE scraps")
    service.http.delete("/v1/vehicles/Lingering").raise_for_status()
    # Closing the file in this process would drop SQLite's locks on it.
    search = subprocess.run(["grep", "-rli", "lingering", file.parent], capture_output=True)
    assert (search.returncode, search.stdout) == (1, b"")
