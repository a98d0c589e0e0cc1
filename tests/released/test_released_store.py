"""The store of 386ab2a migrates whole, on SQLite and on PostgreSQL."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
import yaml
from alembic import command
from alembic.config import Config

from ordinal_rcnn.fleet.service.database import database_url
from ordinal_rcnn.fleet.service.listing import count_vehicles
from ordinal_rcnn.fleet.service.store import Store
from tests.fleet.service.conftest import database, postgres  # noqa: F401
from tests.released.test_released import WORDING, assert_holds, assert_same_rows
from tests.released.using import LOAD_NIGHT, lay_out_fleet, read_json, run, serving, upload

SQLITE = Path("depot/inspections.db")


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("386ab2a"), tmp_path / "release"))
    monkeypatch.delenv("ORDINAL_RCNN_DATABASE", raising=False)


def move_to(url):
    """Put the release's rows into another database, in the release's tables."""
    if url is None:
        return ""
    source, target = (sa.create_engine(database_url(SQLITE.parent, x)) for x in (None, url))
    with source.connect() as old, target.begin() as new:
        config = Config(attributes={"connection": new})
        config.set_main_option("script_location", "ordinal_rcnn.fleet.service:migrations")
        command.upgrade(config, "0001")
        tables = sa.MetaData()
        tables.reflect(old, only=["setups", "vehicles", "inspections", "photos"])
        for table in tables.sorted_tables:
            copy = sa.Table(table.name, sa.MetaData(), autoload_with=new)
            new.execute(copy.insert(), old.execute(table.select()).mappings().all())
    source.dispose()
    target.dispose()
    SQLITE.unlink()
    return f"--database {url}"


def test_the_store_gives_the_same_answers_and_goes_on(database, capsys):  # noqa: F811
    flags = move_to(database)
    routes = read_json("routes.json")
    states = {each["state"] for each in routes["/v1/vehicles"]}
    assert states == {"act", "retake", "review", "washed", "ok"}
    lay_out_fleet()
    run(f"{LOAD_NIGHT} {flags}")
    assert "Added 2 vehicles" in capsys.readouterr().out  # the earlier ends of their rentals
    with serving(flags) as client:
        for route, then in routes.items():
            assert_holds(client.get(route).json(), then, 0, (), route)
            if route.startswith("/v1/inspections"):
                client.get(route.removeprefix("/v1")).raise_for_status()
        again = upload(client, [1, 4], "bus1-evening", vehicle="bus1", site="North")
        assert f"/v1/inspections/{again['id']}" in routes
        end = upload(client, [1, 3], vehicle="car9", rental="r9", phase="end")
        assert_holds(end, read_json("rental_end.json"), 1e-3, WORDING)


def test_a_store_at_the_second_revision_opens_and_finds_its_rentals(database):  # noqa: F811
    move_to(database)
    engine = sa.create_engine(database_url(SQLITE.parent, database))
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "ordinal_rcnn.fleet.service:migrations")
        command.upgrade(config, "0002")
        connection.exec_driver_sql(
            "UPDATE vehicles SET words = 'Heavy {mud', notes = '[\"Also: {\"]', inspection_id = "
            "(SELECT max(id) FROM inspections WHERE vehicle_key = vehicles.key)"
        )
    engine.dispose()
    routes = read_json("routes.json")
    ends = [x for x in routes.values() if isinstance(x, dict) and x.get("phase")]
    with closing(Store(SQLITE.parent, database)) as store:
        for then in routes["/v1/vehicles"]:
            line = store.line(then["vehicle"]).line
            assert line.state == then["state"] and "{" not in line.words
        for then in ends:
            found = store.rentals(then["rental"].upper())
            visits = [getattr(each.rental, then["phase"]) for each in found]
            assert then["id"] in [each.id for visit in visits for each in visit.inspections]
    assert ends


def test_no_listed_dirt_is_lost_where_two_vehicles_become_one(database):  # noqa: F811
    # Each pair's photos were two vehicles' at the release. bus2's dirty photos are graded clean,
    # and van6 and car6 each hold one of them too.
    pairs = {"van 6": ("van6", "bus2"), "bus 3": ("bus3", "van2"), "bus 1": ("car6", "bus1")}
    with closing(sqlite3.connect(SQLITE)) as connection, connection:
        for name, (dirty, other) in pairs.items():
            for old, new in ((other, "spare"), (dirty, name), ("spare", name.replace(" ", ""))):
                connection.execute("UPDATE vehicles SET key = ? WHERE key = ?", (new, old))
                update = "UPDATE inspections SET vehicle_key = ? WHERE vehicle_key = ?"
                connection.execute(update, (new, old))
    move_to(database)
    with closing(Store(SQLITE.parent, database)) as store:
        assert [store.line(name).line.state for name in pairs] == ["review", "review", "act"]
        assert sum(count_vehicles(store).values()) == 17


@pytest.mark.parametrize("output", ["new", "staff"])
def test_the_store_exports_the_same_labels(output):
    then = Path(shutil.copytree("staff", "then"))
    run(f"depot export --data depot --output {output} --val-share 0.4")
    for table in ("train.csv", "val.csv"):
        assert_same_rows(Path(output, table), then / table)
    for path in (then / "photos").iterdir():
        assert Path(output, "photos", path.name).read_bytes() == path.read_bytes()
    specs = (yaml.safe_load(Path(each, "dataset.yaml").read_bytes()) for each in (output, then))
    assert_holds(*specs, 0)
