"""No photo of a form is dropped in silence, and a refusal names its real cause."""

import numpy as np
import pytest

from tests.fleet.service.harness import CLEAN, HEAVY

MULTIPART = {"Content-Type": "multipart/form-data; boundary=boundary"}
LARGE = HEAVY + bytes(50_000)


def form(*parts):
    """Join parts of a name, a file name or None, and the content."""
    body = b""
    for name, file_name, content in parts:
        named = "" if file_name is None else f'; filename="{file_name}"'
        head = f'--boundary\r\nContent-Disposition: form-data; name="{name}"{named}\r\n\r\n'
        body += head.encode() + content + b"\r\n"
    return body + b"--boundary--"


VAN, FRONT = ("vehicle", None, b"van"), ("photos", "front.png", CLEAN)


@pytest.mark.parametrize("path", ["/v1/inspections", "/camera"])
def test_a_form_that_is_cut_anywhere_is_refused(start, path):
    service = start()
    body = form(VAN, FRONT, ("photos", "rear.png", HEAVY))
    second = body.index(CLEAN) + len(CLEAN)
    cuts = [0, *range(second, second + 16), *range(len(body) - 14, len(body))]
    for cut in (*cuts, *np.random.default_rng(0).integers(1, len(body), 10)):
        refused = service.http.post(path, content=body[:cut], headers=MULTIPART)
        assert refused.status_code == 400 and "cut short" in refused.text, cut
    assert not service.states() and not service.files()
    service.http.post(path, content=body, headers=MULTIPART)
    assert service.states() == {"van": "act"}


def test_a_part_that_would_be_dropped_is_refused_by_name(start):
    service = start()
    for path in ("/v1/inspections", "/camera"):
        for part in [
            ("photo", "rear.png", HEAVY),
            ("photos[]", "rear.png", HEAVY),
            ("Photos", "", HEAVY),
            ("site", "rear.png", HEAVY),
            ("rear", None, HEAVY[:100]),
            ("rear", None, LARGE),
            ("rear", None, b"base64" * 1000),
            ("photos", None, b"rear.png"),
            ("vehicle", None, b"bus"),
            ("site", None, "서울".encode("cp949")),
        ]:
            refused = service.http.post(path, content=form(VAN, part, FRONT), headers=MULTIPART)
            assert refused.status_code == 422 and repr(part[0]) in refused.json()["detail"], part
    for name in ("photo", "photos"):
        body = form((name, "rear.png", HEAVY), ("photo", "front.png", CLEAN))
        refused = service.http.post("/v1/predict", content=body, headers=MULTIPART)
        assert refused.status_code == 422 and repr(name) in refused.json()["detail"]
    assert not service.states() and not service.files()


def test_a_photo_behind_a_misplaced_boundary_is_not_lost(start):
    service = start()
    first, second = form(VAN, FRONT), form(("photos", "rear.png", HEAVY))
    unclosed = first.removesuffix(b"\r\n--boundary--")
    for body in (first + b"\r\n" + second, unclosed + second, unclosed + b"\n" + second):
        for size in (23, len(body)):
            pieces = (body[at : at + size] for at in range(0, len(body), size))
            refused = service.http.post("/v1/inspections", content=pieces, headers=MULTIPART)
            assert refused.status_code == 400 and "boundary" in refused.json()["detail"]
    assert not service.states()


def test_what_the_standard_allows_gets_its_verdict(start):
    service = start()
    for body in (
        form(VAN, FRONT, ("photos", None, LARGE)),
        form(("photos", "rear.png", HEAVY), VAN, VAN, ("note", None, b"late")) + b"\r\nepilogue",
    ):
        pieces = (body[at : at + 997] for at in range(0, len(body), 997))
        answer = service.http.post("/v1/inspections", content=pieces, headers=MULTIPART)
        assert answer.json()["verdict"] == "act"


def test_a_small_upload_is_never_called_too_large(start):
    http, body = start().http, form(VAN, ("photos", "a.png", LARGE))
    for method, path, status in [
        ("POST", "/v1/inspections/", 200),
        ("POST", "/v1/inspection", 404),
        ("PUT", "/v1/inspections", 405),
    ]:
        answer = http.request(method, path, content=body, headers=MULTIPART, follow_redirects=True)
        assert answer.status_code == status
    for kind, named in [
        ("image/png", "multipart/form-data"),
        ("application/x-www-form-urlencoded", "multipart/form-data"),
        ("multipart/form-data", "no boundary"),
        ("multipart/form-data; boundary=other", "its boundary"),
    ]:
        refused = http.post("/v1/inspections", content=body, headers={"Content-Type": kind})
        assert refused.status_code in (400, 422) and named in refused.json()["detail"]
