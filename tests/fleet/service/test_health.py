import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psutil
import psycopg
import pytest

from ordinal_rcnn.fleet.service import health
from tests.fleet.service.harness import CLEAN, HEAVY, photo


@contextmanager
def frozen(folder, database):
    """Hold SQLite's write lock, or stop every process of the tests' own PostgreSQL server."""
    if database is None:
        with closing(sqlite3.connect(folder / "inspections.db")) as connection:
            connection.execute("BEGIN EXCLUSIVE")
            yield
        return
    with psycopg.connect(database) as connection:
        server = psutil.Process(connection.info.backend_pid).parent()
        processes = [server, *server.children()]
        for process in processes:
            process.suspend()
        try:
            yield
        finally:
            for process in reversed(processes):
                process.resume()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(health, "PATIENCE_SECONDS", 0.05)


def test_a_frozen_database_gives_503_and_stores_nothing_later(
    start, database, tmp_path, impatient, monkeypatch
):
    service = start(database=database)
    washed = f"/inspections/{service.inspect('van', HEAVY)['id']}/washed"
    with frozen(tmp_path / "data", database), monkeypatch.context() as patch:
        patch.setattr(health, "PROBE_SECONDS", 0.5)
        service.http.timeout = 20  # less than the drivers' own timeouts
        with ThreadPoolExecutor(50) as pool:  # more than the service has threads
            sent = [pool.submit(service.post, f"bus{n}", photo(2, n)) for n in range(4)]
            sent += [pool.submit(service.http.post, washed) for _ in range(46)]
        with ThreadPoolExecutor(50) as pool:
            sent += [pool.submit(service.post, "bus", HEAVY, key=f"k{n}") for n in range(50)]
        assert {each.result().status_code for each in sent} == {503}
        assert sent[0].result().headers["Retry-After"] == "10"
        assert 'status="503"' in service.http.get("/metrics").text
        unhealthy = service.http.get("/healthz")
        assert unhealthy.status_code == 503 and "database" in unhealthy.json()["detail"]
    for _ in range(600):
        if service.http.get("/healthz").is_success and not service.store.engine.pool.checkedout():
            break
        time.sleep(0.05)
    assert service.inspect("car", CLEAN)["verdict"] == "ok"
    assert service.states() == {"van": "act", "car": "ok"}


def test_a_slow_model_is_no_outage(start, impatient):
    service = start()
    backend = service.inspector.predictor.backend
    detect = backend.detect
    backend.detect = lambda *arguments: time.sleep(0.3) or detect(*arguments)
    assert service.inspect("van", HEAVY)["verdict"] == "act"
    assert service.http.get("/healthz").json() == {"status": "ok"}
