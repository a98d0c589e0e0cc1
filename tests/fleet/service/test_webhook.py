import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from sqlalchemy import select

from ordinal_rcnn.cli import main
from ordinal_rcnn.commands.backup import backup
from ordinal_rcnn.fleet.service import outbox, webhook
from ordinal_rcnn.fleet.service.database import Delivery
from ordinal_rcnn.fleet.service.retention import Expiry
from ordinal_rcnn.fleet.service.webhook import Webhook
from ordinal_rcnn.structures.errors import OrdinalRCNNError
from tests.fleet.service.harness import HEAVY, fresh, running
from tests.fleet.service.receiver import SECRET, receiving, wait_until
from tests.fleet.service.test_depot_commands import predict


@pytest.fixture
def receiver():
    with receiving() as receiver:
        yield receiver


@pytest.fixture
def hook(receiver, monkeypatch):
    monkeypatch.setattr(webhook, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(outbox, "FIRST_DELAY", timedelta(seconds=0.05))
    monkeypatch.setattr(outbox, "MAX_DELAY", outbox.LEASE)
    return Webhook(receiver.url, SECRET)


def waiting(service):
    with service.store.sessions() as session:
        return session.scalars(select(Delivery).order_by(Delivery.made_at)).all()


def store_changes(service):
    """Have changes stored, with nothing to post them."""
    with service.store.sessions.begin() as session:
        outbox.report_webhook(session, True)


def test_each_change_is_posted_once_and_signed(receiver, hook, start, database):
    service = start(database=database, webhook=hook)
    answer = service.inspect("12가 3456", fresh("dark"), site="North", key="k")
    listed = service.http.get("/v1/vehicles").json()[0]
    answer = service.inspect("12가 3456", HEAVY)
    service.inspect("12가 3456", HEAVY)  # no change
    service.wash("12가 3456")
    service.wash("12가 3456")  # no change
    service.mark(answer, "washed", washed=False)
    service.grade(answer, 0, "clean")
    service.inspect("12가 3456", fresh("heavy"))
    states = [None, "retake", "act", "washed", "act", "ok", "act"]
    wait_until(lambda: not waiting(service))
    assert receiver.changes(6) == [("12가 3456", *states[n : n + 2]) for n in range(6)]
    assert receiver.accepted[0]["data"] == listed | {"previous_state": None}
    assert receiver.accepted[0]["type"] == "vehicle.state_changed"
    assert len({id_ for id_, _ in receiver.attempts}) == 6


def test_a_load_is_posted_even_if_no_service_was_running(receiver, hook, database, tmp_path):
    flags = [f"--data={tmp_path / 'data'}", f"--database={database or ''}"]
    with running(tmp_path, database, webhook=hook):
        predict(tmp_path, {"van/a.png": HEAVY})
    assert main(["depot", "load", f"--predictions={tmp_path / 'run'}", *flags]) == 0
    with running(tmp_path, database, webhook=hook):
        assert receiver.changes(1) == [("van", None, "act")]


def test_a_change_and_its_delivery_are_stored_together_or_not_at_all(start, database, monkeypatch):
    service, add = start(database=database), outbox.add
    store_changes(service)
    service.inspect("van", HEAVY)

    def add_and_fail(session, *arguments):
        add(session, *arguments)
        session.flush()
        raise OSError("the disk is full")

    monkeypatch.setattr(outbox, "add", add_and_fail)
    assert service.http.post("/v1/vehicles/van/washed").status_code == 503
    assert service.states() == {"van": "act"} and len(waiting(service)) == 1


def test_a_refused_change_holds_back_only_its_own_vehicle(receiver, hook, start, database):
    service = start(database=database, webhook=hook)
    receiver.refused.add("van")
    service.inspect("van", fresh("clean"))
    service.inspect("van", HEAVY)
    service.inspect("bus", fresh("clean"))
    wait_until(lambda: len(receiver.attempts) > 3)
    assert receiver.changes(1) == [("bus", None, "ok")] and len(set(receiver.attempts)) == 2
    receiver.refused.clear()
    assert receiver.changes(3)[1:] == [("van", None, "ok"), ("van", "ok", "act")]


@pytest.mark.parametrize("status", [302, 307, 410, None])
def test_only_a_timely_2xx_is_accepted(receiver, hook, start, status, monkeypatch, caplog):
    monkeypatch.setattr(webhook, "TIMEOUT_SECONDS", 1)
    service, receiver.status = start(webhook=hook), status
    service.inspect("van", HEAVY)
    wait_until(lambda: len(receiver.attempts) > 1)
    receiver.status = 200
    assert receiver.changes(1)[0] == ("van", None, "act") and receiver.paths == {"/hook"}
    assert "The webhook did not get a change" in caplog.text and "/hook" not in caplog.text


def test_a_receiver_that_is_down_is_tried_again(hook, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = Webhook(f"http://127.0.0.1:{closed.getsockname()[1]}", SECRET)
        with running(tmp_path, webhook=down) as service:
            service.inspect("van", HEAVY)
            wait_until(lambda: waiting(service)[0].attempts > 1)


def test_the_delays_grow_from_a_few_seconds(start, database):
    service, delays = start(database=database), []
    store_changes(service)
    with time_machine.travel(datetime.now(UTC) + timedelta(days=365)):  # a wrong clock
        service.inspect("van", HEAVY)
    now = datetime.now(UTC)
    for _ in range(11):
        with time_machine.travel(now, tick=False), service.store.sessions.begin() as session:
            (delivery,) = outbox.claim(session, 5)
            assert not outbox.claim(session, 5)
            outbox.finish(session, delivery, False)
            assert not outbox.claim(session, 5)
        delays.append((waiting(service)[0].due_at - now).total_seconds())
        now = waiting(service)[0].due_at
    assert delays == [3, 6, 12, 24, 48, 96, 192, 384, 768, 900, 900]


def test_several_services_post_each_change_once_and_in_order(receiver, hook, start, database):
    services = [start(database=database, webhook=each) for each in (hook, hook, None)]

    def go_round(vehicle):
        for service in services:
            service.inspect(vehicle, fresh("heavy"))
            service.wash(vehicle)

    vehicles = [f"van{number}" for number in range(4)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(go_round, vehicles))
    wait_until(lambda: not waiting(services[0]))
    for vehicle in vehicles:
        states = [state for name, _, state in receiver.changes(24) if name == vehicle]
        assert states == ["act", "washed"] * 3


def test_a_deleted_vehicle_s_changes_go_with_it(start, database, tmp_path):
    service = start(database=database)
    store_changes(service)
    service.inspect("Lingering", HEAVY)
    service.inspect("van", fresh("heavy"))
    service.http.delete("/v1/vehicles/lingering?keep_records=true").raise_for_status()
    assert len(waiting(service)) == 2
    service.http.delete("/v1/vehicles/lingering").raise_for_status()
    assert [each.vehicle_key for each in waiting(service)] == ["van"]
    assert subprocess.run(["grep", "-rqai", "lingering", tmp_path / "data"]).returncode == 1


def test_nothing_piles_up(receiver, hook, database, tmp_path):
    def expire_after(days):
        with time_machine.travel(datetime.now(UTC) + timedelta(days=days)):
            Expiry(service.store, timedelta(days=30)).run()
        return [each.number for each in waiting(service)]

    with running(tmp_path, database) as service:
        service.inspect("van", HEAVY)
        assert not waiting(service)
    receiver.status = 500
    with running(tmp_path, database, webhook=hook) as service:
        service.wash("van")
        service.inspect("van", fresh("heavy"))
    assert expire_after(2) == [1, 2] and expire_after(4) == [2]
    with running(tmp_path, database) as service:
        service.wash("van")
        assert expire_after(0) == [2] and expire_after(4) == []


def test_a_backup_holds_what_is_still_to_be_posted(receiver, hook, start, database, tmp_path):
    service = start(database=database)
    store_changes(service)
    service.inspect("van", HEAVY)
    backup(data=tmp_path / "data", output=tmp_path / "copy/data", database=database)
    with running(tmp_path / "copy", webhook=hook) as restored:
        restored.wash("van")
        assert receiver.changes(2) == [("van", None, "act"), ("van", "act", "washed")]
    assert receiver.attempts[0][0] == waiting(service)[0].id


@pytest.mark.parametrize("url", ["", "private/x", "ftp://private", "http://", "http://private:0x"])
def test_a_bad_address_is_refused_and_not_shown(url):
    with pytest.raises(OrdinalRCNNError, match="--webhook is not") as refusal:
        Webhook(url, SECRET)
    assert "private" not in str(refusal.value)


@pytest.mark.parametrize("secret", ["", "whsec_", "whsec_c2hvcnQ=", "!" * 40 + "abcd", "비밀" * 20])
def test_a_weak_secret_is_refused(receiver, secret):
    with pytest.raises(OrdinalRCNNError, match="ORDINAL_RCNN_WEBHOOK_SECRET"):
        Webhook(receiver.url, secret)
