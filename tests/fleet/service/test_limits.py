import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from ordinal_rcnn.fleet.service import app, limits
from tests.fleet.service.harness import HEAVY, photo
from tests.fleet.service.test_forms import VAN, form

BODY = form(VAN, ("photos", "a.png", HEAVY + bytes(10_000)))


@contextmanager
def begun_upload(service):
    """Yield a connection on which the service waits for a body."""
    with socket.create_connection(("127.0.0.1", service.http.base_url.port), 30) as connection:
        connection.sendall(
            b"POST /v1/inspections HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
            b"Content-Type: multipart/form-data; boundary=boundary\r\n"
            b"Content-Length: %d\r\n\r\n" % len(BODY)
        )
        assert status(connection) == 100
        yield connection


def status(connection):
    return int(connection.recv(10_000).split()[1])


def test_stalled_uploads_keep_nobody_out(start):
    service = start(max_queue=2)
    with ExitStack() as stack:
        stalled = [stack.enter_context(begun_upload(service)) for _ in range(64)]
        for connection in stalled:
            connection.sendall(BODY[:1])
        assert service.inspect("bus", HEAVY)["verdict"] == "act"
        stalled[0].sendall(BODY[1:])
        assert status(stalled[0]) == 200


def test_a_trickle_is_ended_and_a_slow_phone_is_not(start, monkeypatch):
    monkeypatch.setattr(app, "UPLOAD_IDLE_SECONDS", 1)
    service = start()
    with begun_upload(service) as trickle, begun_upload(service) as phone:
        trickle.settimeout(0.2)
        ends = []
        for turn in range(8):
            phone.sendall(BODY[1000 * turn : 1000 * (turn + 1)])
            try:
                ends = ends or [status(trickle)]
                time.sleep(0.2)
            except TimeoutError:
                trickle.sendall(BODY[turn : turn + 1])
        phone.sendall(BODY[8000:])
        assert (ends, status(phone)) == ([408], 200)


def test_a_slow_upload_is_not_sent_back_by_a_queue_that_filled_meanwhile(start, monkeypatch):
    service = start(max_queue=1)
    backend = service.inspector.predictor.backend
    entered, go_on = threading.Event(), threading.Event()
    detect = backend.detect
    backend.detect = lambda *each: (entered.set(), go_on.wait(30), detect(*each))[2]
    with begun_upload(service) as a, begun_upload(service) as b, begun_upload(service) as slow:
        a.sendall(BODY)
        entered.wait(30)
        monkeypatch.setattr(app, "SLOW_UPLOAD_SECONDS", 600)
        b.sendall(BODY)
        refused = status(b)
        monkeypatch.setattr(app, "SLOW_UPLOAD_SECONDS", 0)
        slow.sendall(BODY)
        for _ in range(100):
            if "in_progress 2.0" in service.http.get("/metrics").text:
                break
        go_on.set()
        assert (status(a), refused, status(slow)) == (200, 429, 200)


def test_unfinished_uploads_cannot_fill_the_disk(start):
    service = start(max_queue=1, max_megabytes=len(BODY) / 10**6 * 1.5)
    with begun_upload(service) as first:
        first.sendall(BODY[:-1])
        service.http.get("/healthz")
        assert service.post("bus", HEAVY + bytes(10_000)).status_code == 429
        first.sendall(BODY[-1:])
        assert status(first) == 200
    assert service.post("bus", HEAVY + bytes(10_000)).status_code == 200


def test_large_files_take_turns(start, monkeypatch):
    monkeypatch.setattr(limits, "_LARGE_FILE_BYTES", 100)
    service, inside, most = start(), [], []
    predict = service.inspector.predictor.predict_or_error

    def counted(*arguments, **options):
        inside.append(1)
        time.sleep(0.05)
        most.append(len(inside))
        inside.pop()
        return predict(*arguments, **options)

    service.inspector.predictor.predict_or_error = counted
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: service.inspect(f"van{number}", photo(2, number)), range(4)))
    assert most == [1] * 4
