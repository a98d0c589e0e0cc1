import hashlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ordinal_rcnn.fleet.service import app
from ordinal_rcnn.fleet.service.listing import count_vehicles
from tests.fleet.service.harness import BROKEN, CLEAN, DARK, HEAVY, LIGHT, POLICY, fresh, photo


def test_an_inspection_is_answered_stored_and_counted(start, database):
    service = start(database=database)
    answer = service.inspect(" 12가  3456", CLEAN, HEAVY, site="North")
    assert (answer["vehicle"], answer["verdict"], answer["words"]) == (
        "12가 3456",
        "act",
        "Heavy mud",
    )
    assert [len(each["detections"]) for each in answer["photos"]] == [0, 1]
    assert answer["photos"][1]["detections"][0]["class"] == "mud"
    assert answer["policy"]["sha256"] == hashlib.sha256(POLICY.encode()).hexdigest()
    assert service.http.get(f"/v1/inspections/{answer['id']}").json() == answer
    assert {path.read_bytes() for path in service.files()} == {CLEAN, HEAVY}
    for missing in ("0" * 32, "%00"):
        assert service.http.get(f"/v1/inspections/{missing}").status_code == 404
    assert service.http.get("/", params={"q": "\0%", "site": "\0"}).status_code == 200
    assert service.http.delete("/v1/vehicles/%00").status_code == 404
    metrics = service.http.get("/metrics").text
    assert 'ordinal_rcnn_inspections_total{verdict="act"} 1.0' in metrics
    assert 'ordinal_rcnn_requests_total{route="/v1/inspections/{id}",status="404"} 2.0' in metrics


def test_predict_stores_nothing_and_never_passes_a_broken_photo(start):
    service = start()
    entry = service.http.post("/v1/predict", files={"photo": ("a.png", HEAVY)}).json()
    assert (entry["file_name"], entry["detections"][0]["grade_name"]) == ("a.png", "heavy")
    refused = service.http.post("/v1/predict", files={"photo": ("b.png", BROKEN)})
    assert refused.status_code == 422 and "b.png" in refused.json()["detail"]
    assert not service.files() and not service.states()


def test_a_bad_photo_is_a_retake_that_hides_no_dirt(start):
    service = start()
    answer = service.inspect("van1", CLEAN, BROKEN, DARK, b"")
    assert answer["verdict"] == "retake"
    for words in ("1.png is unreadable", "2.png is too dark", "3.png is unreadable (it is empty"):
        assert words in answer["reason"]
    assert len(service.files()) == 2
    answer = service.inspect("van2", BROKEN, HEAVY)
    assert answer["verdict"] == "act" and "0.png is unreadable" in answer["reason"]
    assert "Also: photo cannot be opened" in service.http.get("/").text


def test_names_stay_text(start, tmp_path):
    service = start()
    names = ["../../a.png", "C:\\b.png", "image.jpg", "image.jpg", "..", "x" * 900]
    answer = service.http.post(
        "/v1/inspections",
        data={"vehicle": "../<b>van</b>"},
        files=[("photos", (name, CLEAN)) for name in names],
    ).json()
    given = [each["file_name"] for each in answer["photos"]]
    assert given == ["a.png", "b.png", "image.jpg", "image.jpg (4)", "..", "x" * 200]
    assert {(path.parent.name, path.name) for path in service.files()} == {
        (answer["id"], str(number)) for number in range(6)
    }
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "policy.yaml"]
    for address in ("/?show=all", f"/inspections/{answer['id']}"):
        assert "../&lt;b&gt;van" in (text := service.http.get(address).text)
        assert "<b>van" not in text


def test_bad_forms_are_refused_and_no_address_is_fetched(start):
    service = start()
    for fields, named in [
        ({"vehicle": "  "}, "vehicle"),
        ({"vehicle": "a\0b"}, "vehicle"),
        ({"vehicle": "x" * 201}, "vehicle"),
        ({"vehicle": "van", "rental": "r", "phase": "middle"}, "phase"),
        ({"vehicle": "van", "phase": "end"}, "rental"),
    ]:
        refused = service.http.post("/v1/inspections", data=fields, files={"photos": CLEAN})
        assert refused.status_code == 422 and named in refused.json()["detail"], fields
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/a.jpg"
        for fields in ({}, {"photos": address}):
            refused = service.http.post("/v1/inspections", data={"vehicle": "van", **fields})
            assert refused.status_code == 422 and "photos" in refused.json()["detail"]
        assert service.inspect("van", address.encode())["verdict"] == "retake"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    kind = {"Content-Type": "multipart/form-data; boundary=b"}
    assert service.http.post("/v1/predict", content=b"junk", headers=kind).status_code == 400


def test_a_key_gives_the_first_answer_and_stores_nothing(start, database):
    service = start(database=database)
    predictor, all_in = service.inspector.predictor, threading.Barrier(2)
    entry = predictor.predict_or_error

    def together(*photo, **options):
        all_in.wait(30)  # so both have looked for the key, and found nothing
        return entry(*photo, **options)

    predictor.predict_or_error = together
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: service.inspect("van", HEAVY, key="k"), range(2))
    predictor.predict_or_error = entry
    service.mark(first, "washed")
    assert first == second == service.inspect("VAN", HEAVY, key="k")
    for vehicle, other in (("van", CLEAN), ("bus", HEAVY)):
        assert service.post(vehicle, other, key="k").status_code == 422
    assert len(service.files()) == len(service.store.record("van").inspections) == 1
    assert service.states() == {"van": "washed"}


def test_simultaneous_uploads_all_join_their_records(start, database):
    service = start(database=database)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: service.inspect(f"van{n % 2}", photo(2, n)), range(16)))
    assert service.states() == {"van0": "act", "van1": "act"}
    for vehicle in ("van0", "van1"):
        arrivals = [each.arrival for each in service.store.record(vehicle).inspections]
        assert arrivals == list(range(1, 9))


def test_a_rental_is_compared_whichever_end_arrives_first(start, database):
    service = start(database=database)
    service.inspect("van1", DARK, rental="r1", phase="start")
    assert service.inspect("van1", CLEAN, rental="r1", phase="start")["comparison"] is None
    back = service.inspect("van1", HEAVY, rental="R1", phase="end")["comparison"]
    assert (back["change"], back["start_grade"], back["end_grade"]) == ("dirtier", "clean", "heavy")
    assert back["probability"] == pytest.approx(0.9)

    end = service.inspect("van2", fresh("clean"), rental="r1", phase="end")
    assert (end["verdict"], end["comparison"]["change"]) == ("ok", "unknown")
    late = service.inspect("van2", fresh("heavy"), rental="r1", phase="start")
    assert late["comparison"]["change"] == "cleaner"
    assert service.states() == {"van1": "act", "van2": "act"}  # the dirt may be the newer
    page = service.http.get("/?show=all").text
    assert "Came back dirtier" in page and "Came back cleaner" in page


def test_views_and_retakes_must_fit(start):
    service = start()
    first = service.inspect("van", DARK, rental="r", phase="end")
    for vehicle, fields, status in [
        ("van", {"views": ["front", "rear"]}, 422),
        ("van", {"retakes": "0" * 32}, 404),
        ("bus", {"retakes": first["id"]}, 422),
        ("van", {"retakes": first["id"], "rental": "r", "phase": "start"}, 422),
    ]:
        assert service.post(vehicle, CLEAN, **fields).status_code == status
    assert len(service.files()) == 1


def test_the_list_comes_in_pages(start, database):
    service = start(database=database)
    for number, kind in enumerate(["clean", "heavy", "dark", "moderate", "heavy", "clean"]):
        service.inspect(f"북,{number}&", fresh(kind), site="North")
    service.inspect("elsewhere", HEAVY)
    whole = service.http.get("/v1/vehicles?site=north")
    pages = [service.http.get("/v1/vehicles?site=north&limit=2")]
    service.wash(pages[0].json()[0]["vehicle"] + "%20")  # which must not shift the later pages
    while "next" in pages[-1].links:
        pages.append(service.http.get(pages[-1].links["next"]["url"]))
    listed = [each["vehicle"] for page in pages for each in page.json()]
    assert list(dict.fromkeys(listed)) == [each["vehicle"] for each in whole.json()]
    assert len(pages) == 4 and not whole.links
    assert service.http.get("/v1/vehicles?after=x").status_code == 422


def test_limits_answer_at_once_and_store_nothing(start):
    service = start(max_photos=2, max_megabytes=0.1)
    assert service.post("van", CLEAN, LIGHT, HEAVY).status_code == 413
    assert service.post("van", bytes(200_000)).status_code == 413
    start_of_a_file = b'--b\r\nContent-Disposition: form-data; name="photo"; filename="a"\r\n\r\n'
    unannounced = service.http.post(
        "/v1/predict",
        content=iter([start_of_a_file, *[bytes(50_000)] * 4]),
        headers={"Content-Type": "multipart/form-data; boundary=b"},
    )
    assert unannounced.status_code == 413 and "0.1 MB" in unannounced.json()["detail"]
    assert service.http.post("/sign-in", data={"password": "x" * 20_000}).status_code == 413
    assert _send_headers_only(service, 10**12).startswith(b"HTTP/1.1 413")
    assert not service.files() and not service.states()
    assert service.inspect("van", CLEAN, LIGHT)["verdict"] == "ok"


def test_a_full_queue_says_so_and_a_stalled_upload_leaves_it(start, monkeypatch):
    service = start(max_queue=1)
    predictor, entered, go_on = service.inspector.predictor, threading.Event(), threading.Event()
    entry = predictor.predict_or_error

    def held(*photo, **options):
        entered.set()
        go_on.wait(30)
        return entry(*photo, **options)

    predictor.predict_or_error = held
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(service.inspect, "van1", HEAVY)
        entered.wait(30)
        refused = service.post("van2", HEAVY)
        others = [service.http.get(path).status_code for path in ("/healthz", "/")]
        go_on.set()
    assert (refused.status_code, refused.headers["Retry-After"], others) == (429, "2", [200, 200])
    assert first.result()["verdict"] == "act"
    with monkeypatch.context() as patch:
        patch.setattr(app, "UPLOAD_IDLE_SECONDS", 0.05)
        assert _send_headers_only(service, 1000).startswith(b"HTTP/1.1 408")
    assert service.inspect("van2", HEAVY)["verdict"] == "act"


def test_a_failing_model_gives_no_verdict_and_leaves_no_photo(start):
    service = start()
    service.inspector.predictor.backend.detect = lambda *_: 1 / 0
    failed = service.post("van", CLEAN, LIGHT)
    assert (failed.status_code, list(failed.json())) == (500, ["detail"])
    assert not service.files() and not count_vehicles(service.store)


def _send_headers_only(service, length):
    with socket.create_connection(("127.0.0.1", service.http.base_url.port), 30) as connection:
        connection.sendall(
            b"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n"
            b"Content-Type: multipart/form-data; boundary=b\r\n\r\n" % length
        )
        return connection.recv(1000)
