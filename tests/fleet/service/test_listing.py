"""The order, the sites and the search of the live list, and of the static one."""

import random

import pytest

from ordinal_rcnn.commands.decide import decide
from ordinal_rcnn.fleet.language import ENGLISH
from ordinal_rcnn.fleet.runs import decide_batch
from ordinal_rcnn.fleet.service.listing import Search, cursor_of, list_vehicles
from ordinal_rcnn.fleet.service.loader import Loader
from tests.fleet.builders import mud, photo, predicted
from tests.fleet.service.harness import POLICY, fresh

PLATES = [
    "Van 7",
    "van-70",
    "van17",
    "VAN 1",
    "Z9",
    "a_b",
    "12가 3456",
    "act",
    "B\u20132",
    "Éa",
    "7",
]
SITES = ["North", "north", "NORTH ", "South", "Süd 7", ""]
SEARCHES = ["", "7", "VAN 1", "act", "b-2", "kona", "r1"]
SHOWN = """() => [...document.querySelectorAll(".vehicles li:not([hidden]), .hint")]
    .filter(x => !x.href?.includes("/rentals/"))
    .map(x => [(x.querySelector("b") ?? x).textContent, x.dataset.siteKey])"""


def random_run(seed):
    """Return a run whose vehicles tie, and differ, in state, grade, score, site and rental."""
    rng, photos = random.Random(seed), []
    for plate in PLATES:
        ends = rng.choice([[{}], [{}, {}], [{"phase": "start"}, {"phase": "end"}]])
        make, site = rng.choice(["Kona", "EV7", ""]), rng.choice(SITES)
        for number, end in enumerate(ends):
            columns = {"site": rng.choice([site, site, *SITES[3:]]).strip(), "make": make, **end}
            columns |= {"rental": "R1"} if end else {"bay": rng.choice(["", "Kona bay"])}
            grade, score = rng.randrange(3), rng.choice([0.6, 0.9])
            dirt = rng.choice([[], [mud(grade, score)], [mud(0, score, top=rng.choice([1, 2]))]])
            brightness = rng.choice([3, *[120] * 5])
            photos.append(photo(f"{plate}/{number}", *dirt, columns=columns, brightness=brightness))
    return predicted(*photos)


def load(service, run):
    loader = Loader(service.inspector.recorder, run, None)
    for decision in decide_batch(run, service.inspector.policy)[0]:
        loader.load(decision.vehicle)


@pytest.mark.parametrize("seed", range(2))
def test_the_live_and_the_static_list_agree(phone, start, tmp_path, seed):
    service, run = start(policy=POLICY), random_run(seed)
    load(service, run)
    decide(run, tmp_path / "policy.yaml", output=tmp_path / "today")
    live, static = phone(service.url), phone((tmp_path / "today/decisions.html").as_uri())
    sites = static.locator("[name=site] option").all_text_contents()
    assert live.locator("[name=site] option").all_text_contents() == sites
    assert len(sites) == len({site.lower() for site in sites}) > 2

    choose = """async ([site, q]) => {
        Object.entries({site, q, show: "all"}).forEach(([k, v]) => (filter.elements[k].value = v));
        await applyFilter();
    }"""
    for site in ["", *sites[1:]]:
        for search in SEARCHES:
            for page in (live, static):
                page.evaluate(choose, [site, search])
            assert live.evaluate(SHOWN) == static.evaluate(SHOWN), (site, search)


def test_every_database_pages_through_the_order_of_decide(start, database):
    service, run = start(database=database), random_run(0)
    load(service, run)
    names, after = [], ""
    while page := list_vehicles(service.store, "all", limit=2, after=after):
        names, after = [*names, *(x.inspection.vehicle for x in page)], cursor_of(page[-1])
    assert names == [x.vehicle.name for x in decide_batch(run, service.inspector.policy)[0]]


def test_a_search_puts_plates_first_and_reads_the_columns_of_earlier_runs(start, database):
    service = start(database=database)
    load(
        service,
        predicted(
            photo("bus/0", columns={"make": "Van 7 Cargo"}), photo("bus/1", columns={"make": ""})
        ),
    )
    for vehicle, kind in [("bus", "heavy"), ("van70", "moderate"), ("Van-7", "clean")]:
        service.inspect(vehicle, fresh(kind))
    found = list_vehicles(
        service.store, "all", search=Search.in_language(service.store, "van 7", ENGLISH)
    )
    assert [each.inspection.vehicle for each in found] == ["Van-7", "van70", "bus"]
