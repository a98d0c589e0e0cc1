"""The pages in the browser's language, and the catalogues behind them."""

import html
import importlib
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from babel.messages.extract import extract_from_dir
from babel.messages.pofile import read_po
from playwright.sync_api import expect

from ordinal_rcnn.datasets.rendering import CLASSES
from ordinal_rcnn.datasets.synthesis import GRADES
from ordinal_rcnn.fleet.service import languages
from ordinal_rcnn.fleet.service.access import MAX_FAILURES_PER_CLIENT
from ordinal_rcnn.fleet.service.languages import CATALOGUES, choose_language, load_languages
from ordinal_rcnn.fleet.service.retention import expire
from ordinal_rcnn.structures.errors import OrdinalRCNNError
from ordinal_rcnn.structures.grades import level_names
from tests.fleet.builders import mud, photo, predicted
from tests.fleet.service.harness import HTML, PASSWORD, TOKEN, client, fresh, stub_predictor
from tests.fleet.service.test_camera import stop_clock, take
from tests.fleet.service.test_checks import DOUBTING
from tests.fleet.service.test_disputes import rent
from tests.fleet.service.test_links import make_link

KOREAN = {**HTML, "Accept-Language": "ko-KR,ko;q=0.9,en-US;q=0.8,en;q=0.7"}


def messages_in_the_source():
    """Return each message's context and text. One that is a single place has nothing to say."""
    keywords = {"_": None, "pgettext": ((1, "c"), 2), "Phrase": None, "translatable": None}
    methods = [("**.py", "python"), ("**.html", "jinja2")]
    found = extract_from_dir(CATALOGUES.parent, methods, {"**.html": {"silent": "no"}}, keywords)
    return {(context, text) for _, _, text, _, context in found if not re.fullmatch(r"{\w+}", text)}


def words_of(response):
    """Return all that a page says, or that its scripts may say, outside the part for engineers."""
    page = re.sub(r'(?s)<(script|style|time|div(?= lang="en")).*?</\1>', " ", response.text)
    labels = r"alt|placeholder|title|aria-label|data-(?!(?:name|states?|key|site-key|mark|large)=)"
    said = re.findall(rf'\b(?:{labels}[\w-]*)="([^"=/]*)"', page)
    return html.unescape(" ".join([re.sub(r"<[^>]*>", " ", page), *said]))


def english_in(text):
    names = r"{\w+}|Ordinal R-CNN \S+|QR|AI|JPEG|SHA-256 \S+|\S+\.(yaml|onnx)"
    return re.findall(r"[A-Za-z]+", re.sub(names, "", text))


@pytest.mark.parametrize("path", sorted(CATALOGUES.glob("*.po")), ids=lambda path: path.name)
def test_a_catalogue_holds_exactly_the_messages_in_the_source(path):
    with path.open("rb") as file:
        messages = [each for each in read_po(file) if each.id]
    names = {("grade", name) for name in level_names(GRADES)}
    names |= {("class", name) for name in (*CLASSES, "dirt", "findings")}
    assert {(each.context, each.id) for each in messages} == messages_in_the_source() | names
    for each in messages:
        assert each.string and not each.fuzzy, each.id
        assert set(re.findall("{.*?}", each.string)) == set(re.findall("{.*?}", each.id))


def test_no_korean_particle_depends_on_how_a_name_ends():
    catalogue = (CATALOGUES / "ko.po").read_text("utf-8")
    assert not re.findall(r"\}(?:[은는이가을를과와로]|으로)", catalogue)


@pytest.mark.parametrize(
    ("header", "tag"),
    [
        ("", "en"),
        ("ko", "ko"),
        ("KO-kr", "ko"),
        ("ko-Kore-KR", "ko"),
        ("kok-IN", "en"),
        ("en-GB,ko;q=0.9", "en"),
        ("en;q=0.5, ko-KR ; q=0.6", "ko"),
        ("ja,ko;q=0.8,en;q=0.5", "ko"),
        ("ja,fr", "en"),
        ("ko;q=0", "en"),
        ("ko-KR;q=0", "en"),
        ("*", "en"),
        ("en;q=0,*", "ko"),
        ("en;q=nan,;;,=,ko;q=0.1", "ko"),
    ],
)
def test_the_browsers_favourite_language_is_chosen(header, tag):
    assert choose_language(header, load_languages()).tag == tag


def test_no_english_is_left_on_the_korean_pages(start):
    service = start(policy=DOUBTING, token=TOKEN, password=PASSWORD)
    end = rent(service, "1", "clean clean clean clean", "clean light heavy light", "11가")
    service.grade(end, 3, "clean")
    rent(service, "1", "heavy", "clean", "12가")
    rent(service, "2", "dark", "clean", "13가")
    service.inspect("14가", fresh("light"), site="강남")
    earlier = service.inspect("15가", fresh("heavy"))
    service.inspect("15가", fresh("clean"))
    both = service.inspect("16가", fresh("heavy"), fresh("dark"), b"", site="판교")
    washed = service.inspect("17가", fresh("moderate"))
    service.wash("17가")
    pages = ["/", "/?show=all&limit=2", "/?show=all", "/?show=review", "/?site=강남&q=1", "/check"]
    pages += ["/check?vehicle=15가", "/check?site=판교", "/camera", "/camera?vehicle=1", "/driver"]
    pages += ["/codes?vehicles=1&withdrawn=1", "/codes?site=부산", f"/codes?vehicles={'가' * 201}"]
    pages += ["/rentals/1", "/rentals/1?vehicle=11가", "/rentals/1?vehicle=12가", "/rentals/2"]
    pages += ["/rentals/3", "/inspections/0", "/nowhere", "/sign-in", "/sign-out"]
    pages += [f"/inspections/{each['id']}" for each in (end, earlier, both, washed)]

    def check(response):
        assert english_in(words_of(response)) == [], response.url
        assert '<html lang="ko">' in response.text and "번역은 AI 모델이 작성" in response.text

    assert "Washed" in english_in(words_of(service.http.get("/", headers=HTML)))
    for _ in ("kept", "expired"):
        for page in pages:
            check(service.http.get(page, headers=KOREAN))
        expire(service.store, datetime.now(UTC) + timedelta(days=1))
    check(service.http.post(f"/inspections/{both['id']}/grade", headers=KOREAN))
    with client(service.url, headers=KOREAN) as stranger:
        check(stranger.get("/"))
        check(stranger.post("/sign-in", headers={"Sec-Fetch-Site": "cross-site"}))
        for _ in range(MAX_FAILURES_PER_CLIENT + 1):
            check(refused := stranger.post("/sign-in", data={"password": "wrong"}))
        assert "10분 후에" in refused.text


def test_users_names_are_neither_translated_nor_read_as_markup(start):
    service = start(predictor=stub_predictor(classes=["light", "dust"]))
    odd = '<i>{site} 5% %(x)s "&'
    answer = service.inspect(odd, fresh("heavy"), views=["Print"], site="Wash")
    service.inspect("Fine", fresh("heavy"), views=["mud"], rental=odd, phase="end")
    service.inspect("third", fresh("heavy"), views=[odd])
    page = service.http.get("/", params={"site": "Front", "q": odd}, headers=KOREAN)
    assert f"{odd} 차량은 Wash에 있습니다." in words_of(page)
    assert f"Fine 차량의 대여 {odd}," in words_of(page) and "<i>{" not in page.text
    page = service.http.get("/", headers=KOREAN)
    for text in ("Print · light(심함)", "Mud · light(심함)", f"{odd} · light", f"{odd} 차량을"):
        assert text in html.unescape(page.text)
    assert "<i>{" not in page.text
    page = service.http.get(f"/inspections/{answer['id']}", headers=KOREAN).text
    assert 'name="grade" value="heavy"' in page and ">심함</button>" in page


def test_two_languages_at_once_do_not_mix_and_programs_get_english(start):
    service = start()
    answer = service.inspect("van", fresh("heavy"), views=["left"])
    english, korean = (service.http.get("/", headers=each) for each in (HTML, KOREAN))
    assert "Heavy mud, left side" in english.text and not re.search("[가-힣]", words_of(english))
    assert '<html lang="en">' in english.text and "translator-credits" not in english.text
    assert "좌측면 · 진흙(심함)" in korean.text
    with ThreadPoolExecutor(8) as pool:
        pages = pool.map(lambda each: service.http.get("/", headers=each).text, [HTML, KOREAN] * 20)
    assert list(pages) == [english.text, korean.text] * 20

    for known, status in ((english, 200), (korean, 304)):
        again = service.http.get("/", headers=KOREAN | {"If-None-Match": known.headers["ETag"]})
        assert again.status_code == status and "Accept-Language" in again.headers["Vary"]
    for path in ("/v1/vehicles", f"/v1/inspections/{answer['id']}", "/v1/inspections/0", "/v1/x"):
        assert service.http.get(path, headers=KOREAN).text == service.http.get(path).text


def test_the_search_finds_the_words_that_the_list_shows(start, database):
    service = start(database=database)
    service.inspect("1", fresh("heavy"), views=["left"], site="강남")
    service.inspect("2", fresh("moderate"), site="판교")
    service.inspect("3", fresh("dark"))

    def found(q, **query):
        page = service.http.get("/", params={"q": q, **query}, headers=KOREAN).text
        return "".join(re.findall(r">(\d)</a></b>", page))

    wanted = {"진흙": "12", "진흙 (중간)": "2", "좌측": "1", "재촬영": "3", "mud": "12", "먼지": ""}
    assert {q: found(q) for q in wanted} == wanted
    assert found("진흙", site="판교") == "2"


@pytest.mark.parametrize(
    ("stored", "said"),
    [
        ("Heavy mud", "진흙(심함)"),
        ("Possibly moderate overall", "전체 오염도 중간 의심"),
        ("Light dust on under 1% of the photo", "먼지(경미), 사진 면적의 1% 미만"),
        ("Findings on 12% of the vehicle", "검출 부위, 차량 면적의 12%"),
        ("Heavy dirt, but off the vehicle", "오염(심함), 단 차량이 아닌 곳에 있음"),
        ("Photo is too dark", "사진이 너무 어두움"),
        ("Level {3} rust", "Level {3} rust"),
    ],
)
def test_words_that_were_stored_as_plain_english_are_translated(stored, said):
    versions = "ordinal_rcnn.fleet.service.migrations.versions"
    words = importlib.import_module(f"{versions}.0003_views_and_webhooks")._parse(stored)
    assert words == stored and load_languages()["ko"].say(words) == said


def test_a_released_store_is_shown_in_korean(start, tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "released/386ab2a/depot", tmp_path / "data")
    service = start()
    page = service.http.get("/?show=all", headers=KOREAN).text
    assert all(each in page for each in ("진흙(심함)", "먼지(심함) 의심", "차량 면적의 18%"))
    pages = [page]
    for address in re.findall(r'href="(/inspections/\w+)"', page):
        pages.append(service.http.get(address, headers=KOREAN).text)
    said = re.findall(r'<p class="words">(.*?)</p>', "".join(pages), re.DOTALL)
    assert len(said) > 40 and english_in(re.sub("<.*?>", "", " ".join(said))) == []


def test_another_language_is_one_file(start, tmp_path, monkeypatch):
    monkeypatch.setattr(languages, "CATALOGUES", tmp_path)
    (tmp_path / "pt_BR.po").write_text(
        'msgid "Plate or rental"\nmsgstr "\\"Placa\\" <ou> locação 100%"\n\n'
        'msgid "{grade} {what}"\nmsgstr "{what} {grade}"\n\n'
        'msgctxt "class"\nmsgid "mud"\nmsgstr "lama"\n\n'
        '#, fuzzy\nmsgid "Print"\nmsgstr "{talvez}"\n\nmsgid "To do"\nmsgstr ""\n',
        "utf-8-sig",
        newline="\r\n",
    )
    service = start()
    service.inspect("van", fresh("heavy"))
    for header in ("pt-BR", "pt", "pt-PT,en;q=0.5"):
        page = service.http.get("/", headers={"Accept-Language": header}).text
        assert 'placeholder="&#34;Placa&#34; &lt;ou&gt; locação 100%"' in page
        assert all(each in page for each in ('lang="pt-BR"', "Lama heavy", ">Print<", ">To do<"))


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("de.po", b'msgid "Photo {number}"\nmsgstr "Foto {nummer}"', "line 1: 'Foto {nummer}'"),
        ("de.po", b'msgid "Photo {number}"\nmsgstr "Foto {number"', "other places"),
        ("de.po", b'msgid "Close"\nmsgstr "Schlie\xdfen"', "UTF-8"),
        ("de.po", b"Close = Zu", "no gettext catalogue"),
        ("german.po", b"", "not named after a language"),
    ],
)
def test_a_broken_catalogue_is_refused(tmp_path, monkeypatch, name, content, problem):
    monkeypatch.setattr(languages, "CATALOGUES", tmp_path)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(OrdinalRCNNError, match=f"{name}.*{re.escape(problem)}"):
        load_languages()


def test_the_static_list_needs_no_babel(tmp_path):
    predicted(photo("van/1.jpg", mud(2))).save(tmp_path / "predictions.json")
    (tmp_path / "policy.yaml").write_text(DOUBTING, "utf-8")
    code = "import sys; sys.modules['babel'] = None; from ordinal_rcnn.cli import main; main()"
    words = "decide --predictions predictions.json --policy policy.yaml --output out"
    subprocess.run([sys.executable, "-c", code, *words.split()], cwd=tmp_path, check=True)
    assert "Heavy mud" in (tmp_path / "out/decisions.html").read_text("utf-8")


def test_a_korean_driver_walks_around_and_staff_settle_the_doubt(phone, start):
    service = start(policy=DOUBTING, token=TOKEN, password=PASSWORD)
    url = make_link(service, "12가 3456", rental="1001")
    page = phone(url, "ko-KR")

    def check_screen():
        assert english_in(page.locator("body").inner_text()) == []
        assert page.evaluate("document.documentElement.scrollWidth") == 390

    page.get_by_role("button", name="차량 인수").click()
    stop_clock(page)
    take(page, "전면")
    take(page, "후면", "dark")
    expect(page.locator("#fault")).to_contain_text("밝은 곳으로 이동하거나")
    check_screen()
    take(page, "후면")
    take(page, "좌측면", "light")
    take(page, "우측면")
    expect(page.locator("#done")).to_contain_text("좌측면 · 진흙(중간) 의심")
    check_screen()
    page.goto(url[:-3])
    expect(page.locator("#trouble")).to_contain_text("유효하지 않은 링크입니다")
    check_screen()

    page = phone(service.url, "ko-KR")
    page.get_by_label("직원 비밀번호").fill(PASSWORD)
    page.get_by_role("button", name="로그인").click()
    expect(page.locator("#age")).to_have_text(re.compile(r"^\d+월 \d+일 \d\d:\d\d 기준$"))
    check_screen()
    page.get_by_role("link", name="12가 3456").click()
    expect(page.locator("#title")).to_contain_text("남은 차량 1대")
    page.get_by_role("button", name="세차 필요").click()
    expect(page.locator("#toast")).to_contain_text("12가 3456 차량을")
    expect(page.locator("#toast button")).to_have_text("되돌리기")
    expect(page.locator("#found")).to_have_text("확인할 차량이 더 없습니다.")
    check_screen()
    assert service.states() == {"12가 3456": "act"}
