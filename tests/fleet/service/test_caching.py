import time

import pytest
from playwright.sync_api import expect

from tests.fleet.service.harness import HEAVY, TOKEN, client


@pytest.mark.parametrize("path", ["/", "/v1/vehicles"])
def test_an_unchanged_list_is_a_304_and_a_changed_one_is_not(start, path):
    service = start(token=TOKEN)
    answer = service.inspect("van", HEAVY)
    known = {"If-None-Match": service.http.get(path).headers["ETag"]}
    time.sleep(1)  # a page that held the time would have changed
    unchanged = service.http.get(path, headers=known)
    assert (unchanged.status_code, unchanged.content) == (304, b"")
    with client(service.url) as stranger:
        assert stranger.get(path, headers=known).status_code == 401
    service.mark(answer, "washed")
    assert service.http.get(path, headers=known).status_code == 200


def test_pages_are_compressed_and_photos_are_not(start):
    service = start()
    answer = service.inspect("van", HEAVY)
    page = service.http.get("/")
    assert page.num_bytes_downloaded < len(page.content) / 2
    assert service.http.get("/", headers={"Accept-Encoding": "identity"}).content == page.content
    picture = service.http.get(f"/inspections/{answer['id']}/photos/0/large.jpg")
    assert picture.is_success and "Content-Encoding" not in picture.headers


def test_a_phone_asks_only_for_changes(start, phone):
    service = start()
    page = phone(service.url)

    def refresh():
        with page.expect_response(f"{service.url}/") as answer:
            page.evaluate("document.querySelector('#age').replaceChildren(); refresh()")
        expect(page.locator("#age time")).to_contain_text(":")
        return answer.value.status

    assert [refresh(), refresh()] == [200, 304]
    service.inspect("van7", HEAVY)
    assert [refresh(), refresh()] == [200, 304]
    expect(page.locator(".vehicles li")).to_contain_text(["van7"])
