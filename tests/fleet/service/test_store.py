import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from ordinal_rcnn.fleet.service.database import Base, Inspection
from ordinal_rcnn.fleet.service.store import Store
from ordinal_rcnn.structures.errors import OrdinalRCNNError
from tests.fleet.service.harness import BROKEN, CLEAN, DARK, HEAVY, LIGHT, MODERATE, running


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


def test_a_wash_holds_for_its_own_photos_only(start, database):
    service = start(database=database)
    morning = service.inspect("Van 1", HEAVY, site="North")
    service.mark(morning, "washed")
    assert start(database=database).states() == {"Van 1": "washed"}
    evening = service.inspect("van 1", HEAVY)
    service.mark(morning, "washed")  # from a phone that still shows the morning's list
    assert service.states() == {"van 1": "act"}
    assert len(service.store.wash_list("todo", site="NORTH")[0]) == 1
    service.mark(evening, "washed")
    assert service.states() == {"van 1": "washed"}
    service.mark(evening, "washed", washed="no")
    assert service.states() == {"van 1": "act"}


def test_only_usable_later_photos_clear_dirt(start):
    service = start()
    end = {"rental": "r", "phase": "end"}
    cases = {
        "cleaned": ([(HEAVY, {}), (CLEAN, {})], "ok"),
        "dark since": ([(HEAVY, {}), (DARK, {}), (BROKEN, {})], "act"),
        "cleaned then dark": ([(HEAVY, {}), (CLEAN, {}), (DARK, {})], "retake"),
        "retaken": ([(DARK, end), (CLEAN, end)], "ok"),
        "side by side": ([(HEAVY, end), (CLEAN, end), (LIGHT, end)], "act"),
        "came back clean": ([(HEAVY, {**end, "phase": "start"}), (CLEAN, end)], "ok"),
    }
    for vehicle, (uploads, _) in cases.items():
        for photo, fields in uploads:
            service.inspect(vehicle, photo, **fields)
    assert service.states() == {vehicle: state for vehicle, (_, state) in cases.items()}
    assert service.http.get("/").text.count("Newer photos could not be used") == 1


def test_a_grade_speaks_for_its_own_photo(start, database):
    service = start(database=database)
    answer = service.inspect("van", HEAVY, MODERATE, CLEAN)
    for photo, grade, state, words in [
        (0, "light", "act", "Moderate mud"),
        (1, "clean", "ok", "Light, as graded by staff"),
        (2, "moderate", "act", "Moderate, as graded by staff"),
        (0, "", "act", "Heavy mud"),
        ("", "clean", "ok", "Clean, as graded by staff"),
    ]:
        service.mark(answer, "grade", photo=photo, grade=grade)
        (listed,) = service.http.get("/v1/vehicles").json()
        assert (listed["state"], listed["words"]) == (state, words)
    assert service.http.get(f"/v1/inspections/{answer['id']}").json() == answer

    answer = service.inspect("bus", HEAVY, BROKEN)
    service.mark(answer, "grade", grade="clean")
    assert service.states()["bus"] == "retake"
    for fields, status in (({"grade": "filthy"}, 422), ({"grade": "clean", "photo": 1}, 404)):
        refused = service.http.post(f"/inspections/{answer['id']}/grade", data=fields)
        assert refused.status_code == status


def test_photos_expire_and_their_inspections_stay(start, database):
    service = start(database=database)
    old = service.inspect("van1", HEAVY, CLEAN)
    picture = f"/inspections/{old['id']}/photos/0/small.jpg"
    assert service.http.get(picture).status_code == 200
    cut_short = Inspection(id="0", received_at=datetime.now(UTC) - timedelta(days=2))
    service.store.save_photo(cut_short, 0, LIGHT)
    limit = datetime.now(UTC)
    service.inspect("van2", MODERATE)
    service.store.expire(limit)
    assert [path.read_bytes() for path in service.files()] == [MODERATE]
    assert service.http.get(picture).status_code == 404
    assert "has been deleted" in service.http.get(f"/inspections/{old['id']}").text
    assert service.states() == {"van1": "act", "van2": "act"}


def test_the_service_expires_photos_by_itself(start, tmp_path, monkeypatch):
    service = start()
    service.inspect("van", HEAVY)
    done, expire = threading.Event(), Store.expire
    monkeypatch.setattr(Store, "expire", lambda *given: (expire(*given), done.set()))
    with running(tmp_path, keep_days=1e-9):
        assert done.wait(30)
    assert not service.files()


def test_a_vehicle_can_be_deleted(start, database):
    service = start(database=database)
    gone = [service.inspect("북/12가", photo) for photo in (HEAVY, LIGHT)]
    service.inspect("van", MODERATE)
    deleted = service.http.delete("/v1/vehicles/북/12가?keep_records=true")
    assert deleted.json() == {"inspections": 2}
    assert [path.read_bytes() for path in service.files()] == [MODERATE]
    assert service.states() == {"van": "act", "북/12가": "ok"}
    service.http.delete("/v1/vehicles/북/12가").raise_for_status()
    assert service.states() == {"van": "act"}
    assert service.http.get(f"/v1/inspections/{gone[0]['id']}").status_code == 404
    assert service.http.delete("/v1/vehicles/북/12가").status_code == 404
    assert service.store.wash_list("all")[1] == {"act": 1}
