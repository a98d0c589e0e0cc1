import re

import pytest

from ordinal_rcnn.fleet.service import access, camera, checks, disputes, link_routes, pages, routes
from ordinal_rcnn.structures.errors import OrdinalRCNNError
from tests.fleet.service.harness import HEAVY, HTML, PASSWORD, TOKEN, client, make_settings


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"host": "0.0.0.0"}, "ORDINAL_RCNN_TOKEN"),
        ({"host": "::"}, "ORDINAL_RCNN_TOKEN"),
        ({"host": ""}, "ORDINAL_RCNN_TOKEN"),
        ({"host": "localhost.example"}, "ORDINAL_RCNN_TOKEN"),
        ({"password": "a"}, "Set both"),
        ({"token": "a", "password": "a"}, "of their own"),
        ({"keep_days": 0}, "--keep-days"),
        ({"max_megabytes": float("nan")}, "--max-megabytes"),
        ({"port": 70000}, "--port"),
    ],
)
def test_unsafe_settings_are_refused(options, named):
    with pytest.raises(OrdinalRCNNError, match=named):
        make_settings(**options)


def test_no_route_but_health_answers_without_the_token(start):
    service = start(token=TOKEN, password=PASSWORD)
    answer = service.inspect("van7", HEAVY, rental="R-1", phase="end")
    values = {"id": answer["id"], "number": 0, "size": "small", "vehicle:path": "van7"}
    values |= {"rental:path": "R-1", "number:path": "R-1"}
    modules = (routes, link_routes, camera, pages, checks, disputes)
    calls = [
        (method, re.sub(r"\{(.*?)\}", lambda name: str(values[name[1]]), route.path))
        for route in (route for each in modules for route in each.router.routes)
        for method in getattr(route, "methods", ())  # an included router has none
        if route.path != "/sign-in" and not route.path.startswith("/driver")
    ]
    calls += [("GET", path) for path in ("/docs", "/openapi.json", "/docs/files/swagger-ui.css")]
    wrong = [{}, HTML, {"Cookie": f"{access.COOKIE}=staff"}]
    wrong += [{"Authorization": f"Bearer {text}".encode()} for text in (PASSWORD, TOKEN[:-1])]
    with client(service.url) as stranger:
        assert stranger.get("/healthz").status_code == 200
        for method, path in calls:
            for headers in wrong:
                refused = stranger.request(method, path, headers=headers)
                assert refused.status_code == 401 and "Heavy mud" not in refused.text, path
            if method == "GET":
                assert service.http.get(f"{path}?vehicle=van7").status_code == 200, path
    assert service.states() == {"van7": "act"}


def test_staff_sign_in_to_the_pages_only(start):
    service = start(token=TOKEN, password=PASSWORD)
    washed = f"/inspections/{service.inspect('van7', HEAVY)['id']}/washed"
    with client(service.url) as phone:
        assert phone.post("/sign-in", data={"password": TOKEN[:-1]}).status_code == 401
        signed = phone.post("/sign-in", data={"password": PASSWORD, "back": "//other.example"})
        cookie = signed.headers["Set-Cookie"].lower()
        assert "httponly" in cookie and "samesite=lax" in cookie and "secure" not in cookie
        assert signed.headers["Location"] == "/"
        assert "van7" in phone.get("/").text
        for method, path in (("GET", "/metrics"), ("DELETE", "/v1/vehicles/van7")):
            assert phone.request(method, path).status_code == 401
        assert phone.post(washed, headers={"Origin": "http://other.example"}).status_code == 403
        assert service.states() == {"van7": "act"}
        assert phone.post(washed, headers={"Origin": service.url}).status_code == 303
        assert service.states() == {"van7": "washed"}

        for password, status in ((PASSWORD, 200), ("changed", 401)):
            with client(start(token=TOKEN, password=password).url, cookies=phone.cookies) as again:
                assert again.get("/").status_code == status
        phone.post("/sign-out")
        assert phone.get("/").status_code == 401
        proxied = {"X-Forwarded-Proto": "https"}
        signed = phone.post("/sign-in", data={"password": PASSWORD}, headers=proxied)
        assert "Secure" in signed.headers["Set-Cookie"]


def try_password(phone, password, address="10.0.0.1"):
    headers = {"X-Forwarded-For": address}
    return phone.post("/sign-in", data={"password": password}, headers=headers).status_code


def test_wrong_passwords_lock_out_their_own_browser_alone(start, monkeypatch):
    url = start(token=TOKEN, password=PASSWORD).url
    with client(url) as phone, client(url) as colleague:
        phone.get("/", headers=HTML)
        codes = [try_password(phone, each) for each in ["wrong"] * 120 + [PASSWORD]]
        assert codes == [401] * access.MAX_FAILURES_PER_CLIENT + [429] * 111
        assert try_password(colleague, PASSWORD) == 303
        monkeypatch.setattr(access, "LOCKOUT_SECONDS", 0)
        assert try_password(phone, PASSWORD) == 303


def test_a_guesser_is_bounded_and_locks_out_no_phone_that_has_signed_in(start):
    url = start(token=TOKEN, password=PASSWORD).url
    with client(url) as known, client(url) as guesser:
        assert try_password(known, PASSWORD) == 303
        known.post("/sign-out")
        assert known.get("/").status_code == 401
        guesses = []
        for address in ("10.0.0.1", "10.0.0.2", "10.0.0.3"):
            codes = []
            for number in range(60):
                names = (access.BROWSER_COOKIE, access.KNOWN_COOKIE)
                guesser.cookies = dict.fromkeys(names, str(number))
                codes.append(try_password(guesser, "wrong", address))
            guesses.append(codes.count(401))
        assert guesses == [50, 50, 0]
        assert try_password(known, PASSWORD) == 303
        codes = [try_password(known, "wrong") for _ in range(11)]
        assert codes == [401] * access.MAX_FAILURES_PER_CLIENT + [429]


def test_an_unset_password_admits_nobody(start):
    with client(start(token=TOKEN).url) as phone:
        assert phone.post("/sign-in", data={"password": ""}).status_code == 401


def test_without_a_token_other_sites_are_still_kept_out(start):
    service = start()
    washed = f"/inspections/{service.inspect('van7', HEAVY)['id']}/washed"
    assert service.http.get("/", headers={"Host": "other.example"}).status_code == 403
    for host in ("localhost:8000", "[::1]:8000"):
        assert service.http.get("/", headers={"Host": host}).status_code == 200
    for headers in (
        {"Origin": "null"},
        {"Origin": "http://other.example"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        for path in (washed, "/v1/inspections"):
            assert service.http.post(path, headers=headers).status_code == 403
    assert service.states() == {"van7": "act"}
    assert "frame-ancestors 'none'" in service.http.get("/").headers["Content-Security-Policy"]


def test_signing_out_ends_that_session_alone_and_for_good(start):
    service = start(token=TOKEN, password=PASSWORD)
    with client(service.url) as phone, client(service.url) as other:
        for each in (phone, other):
            each.post("/sign-in", data={"password": PASSWORD})
        ended, kept = dict(phone.cookies), dict(other.cookies)
        assert phone.post("/sign-out").status_code == 303
    for url in (service.url, start(token=TOKEN, password=PASSWORD).url):
        for cookies, status in ((ended, 401), (kept, 200)):
            with client(url, cookies=cookies) as copy:
                assert copy.get("/").status_code == status
