"""The policy's `views`: the same in the service, in `depot load` and in `decide`."""

import io
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from PIL import Image

from ordinal_rcnn.commands.decide import decide
from ordinal_rcnn.commands.depot import load
from ordinal_rcnn.fleet.service.listing import list_vehicles
from tests.fleet.service.harness import BROKEN, POLICY, fresh, running
from tests.fleet.service.test_depot_commands import predict

VIEWS = f"views: [front, rear, left]\n{POLICY}"
ALL = ["front", "rear", "left"]
# A photo is `kind:view`. `same` repeats the one before it, and `mirror` mirrors that.
CASES = {
    "clean:front clean:rear clean:left": ("ok", "No dirt found in 3 photos", []),
    "clean:front clean:rear clean:left clean:": ("ok", "No dirt found in 4 photos", []),
    "clean:front clean:rear": ("retake", "Photo is missing, left side", ["left"]),
    "clean:front clean:roof clean:": ("retake", "Photos are missing: rear, left side", ALL[1:]),
    "clean:front dark:rear": ("retake", "Photo is too dark, rear", ALL[1:]),
    "clean:front clean:rear broken:left": ("retake", "Photo cannot be opened, left side", ALL[2:]),
    "clean:front clean:rear clean:left dark:roof": ("retake", "Photo is too dark, roof", ["roof"]),
    "clean:left clean:front mirror:rear": ("retake", "Photo repeats another view, rear", ["rear"]),
    "clean:front clean:rear same:left": ("retake", None, ["left"]),
    "clean: same:front same:rear same:left": ("retake", None, None),
    "heavy:left": ("act", "Heavy mud, left side", ALL[:2]),
}


def mirror(content):
    buffer = io.BytesIO()
    Image.open(io.BytesIO(content)).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(buffer, "PNG")
    return buffer.getvalue()


def take(case):
    photos, views = [], []
    for kind, view in (each.split(":") for each in case.split()):
        if kind in ("same", "mirror"):
            photos.append(photos[-1] if kind == "same" else mirror(photos[-1]))
        else:
            photos.append(BROKEN if kind == "broken" else fresh(kind))
        views.append(view)
    return photos, views


def clean(count):
    return [fresh("clean") for _ in range(count)]


def decide_rows(folder, photos, rows, columns="view"):
    predict(folder, photos)
    lines = [
        f"{name},{name.partition('/')[0]},{row}" for name, row in zip(photos, rows, strict=True)
    ]
    (folder / "m.csv").write_text("\n".join([f"file_name,vehicle,{columns}", *lines]), "utf-8")
    (folder / "policy.yaml").write_text(VIEWS, "utf-8")
    return decide(folder / "run", folder / "policy.yaml", manifest=folder / "m.csv")


def test_every_way_in_gives_the_same_verdict(start, tmp_path):
    service, files, rows = start(policy=VIEWS), {}, []
    for number, (case, (verdict, words, wanted)) in enumerate(CASES.items()):
        photos, views = take(case)
        answer = service.inspect(f"sent{number}", *photos, views=views)
        assert (answer["verdict"], answer["state"]) == (verdict, verdict), case
        assert words in (None, answer["words"]) and wanted in (None, answer["retake_views"]), case
        files |= {f"v{number}/{n}.png": each for n, each in enumerate(take(case)[0])}
        rows += views

    decisions = {each.vehicle.name: each for each in decide_rows(tmp_path, files, rows).decisions}
    paths = {"policy": tmp_path / "policy.yaml", "manifest": tmp_path / "m.csv"}
    load(predictions=tmp_path / "run", data=tmp_path / "data", **paths)
    for number, (case, (verdict, words, wanted)) in enumerate(CASES.items()):
        decision, line = decisions[f"v{number}"], service.store.line(f"v{number}").line
        assert (decision.verdict, line.state, line.words) == (verdict, verdict, decision.words), (
            case
        )
        assert words in (None, decision.words) and wanted in (None, decision.retake_views), case


def test_a_retake_brings_only_what_was_wanted(start):
    service = start(policy=VIEWS)
    front = fresh("clean")
    answer = service.inspect("van", front, fresh("dark"), views=ALL[:2])
    for photo, view, wanted in [
        (fresh("clean"), "rear", ["left"]),
        (fresh("clean"), "", ["left"]),
        (front, "left", ["left"]),
        (mirror(front), "left", ["left"]),
        (fresh("clean"), " LEFT", []),
    ]:
        answer = service.inspect("van", photo, views=view, retakes=answer["id"])
        assert answer["retake_views"] == wanted
        assert answer["state"] == ("retake" if wanted else "ok")


def test_views_do_not_add_up_over_inspections_or_a_wash(start):
    service = start(policy=VIEWS)
    first = service.inspect("van", *clean(2), views=ALL[:2])
    assert service.inspect("van", *clean(1), views="left")["retake_views"] == ALL[:2]
    service.wash("van")
    assert service.inspect("van", *clean(1), views="left", retakes=first["id"])["state"] == "retake"


def test_photos_that_have_served_do_not_fill_in_for_new_ones(start):
    service, photos = start(policy=VIEWS), [fresh(x) for x in ("clean", "light", "clean")]
    assert service.inspect("van", *photos[:2], fresh("dark"), views=ALL)["state"] == "retake"
    assert service.inspect("van", *photos, views=ALL)["state"] == "ok"  # a whole retake
    assert service.inspect("van", *photos, views=ALL)["state"] == "ok"  # a retry
    mixed = fresh("clean"), mirror(photos[1]), photos[2]
    for _ in range(2):
        answer = service.inspect("van", *mixed, views=ALL)
        assert (answer["state"], answer["retake_views"]) == ("retake", ALL[1:])
        assert answer["words"] == "Photo is from an earlier time, rear"
    assert service.inspect("van", *clean(2), views=ALL[1:], retakes=answer["id"])["state"] == "ok"


@pytest.mark.parametrize(("hours", "state"), [(11, "ok"), (13, "retake")])
def test_an_old_inspection_is_not_completed(start, hours, state):
    service = start(policy=VIEWS)
    first = service.inspect("van", *clean(2), views=ALL[:2])
    service.inspect("bus", *clean(2), views=ALL[:2], rental="r", phase="end")
    with time_machine.travel(datetime.now(UTC) + timedelta(hours=hours)):
        service.inspect("van", *clean(1), views="left", retakes=first["id"])
        service.inspect("bus", *clean(1), views="left", rental="r", phase="end")
    assert service.states() == {"van": state, "bus": state}


@pytest.mark.parametrize(
    ("rows", "verdict"),
    [
        ("front,r,start, rear,r,end, left,r,end,", "retake"),
        ("front,a,end, rear,b,end, left,b,end,", "retake"),  # their order is unknown
        ("front,r,end, rear,r,end, left,r,end, roof,,,", "ok"),
        ("front,r,end,2026-01-01 rear,r,end, left,r,end, left,,,2026-02-01", "retake"),
        ("front,,,2026-01-01 rear,,,2026-02-01 left,,,2026-02-01", "retake"),
        ("front,r,end,2026-01-01 front,,,2026-02-01 rear,,,2026-02-01 left,,,2026-02-01", "ok"),
    ],
)  # fmt: skip
def test_a_run_s_views_are_of_one_visit(tmp_path, rows, verdict):
    photos = {f"van/{number}.png": fresh("clean") for number, _ in enumerate(rows.split())}
    result = decide_rows(tmp_path, photos, rows.split(), "view,rental,phase,time")
    assert result.verdicts == {"van": verdict}


def test_a_run_with_no_views_is_told_why(tmp_path):
    result = decide_rows(tmp_path, {"van/a.png": fresh("clean")}, [""])
    assert result.verdicts == {"van": "retake"}
    assert any("a manifest with a `view` column" in note for note in result.notes)


def test_the_list_says_which_views_ok_needs(tmp_path):
    decide_rows(tmp_path, {"van/a.png": fresh("clean")}, ["front"])
    decide(tmp_path / "run", tmp_path / "policy.yaml", output=tmp_path / "out")
    page = (tmp_path / "out/decisions.html").read_text("utf-8")
    assert "needs a photo of its own: front, rear, left." in page


@pytest.mark.parametrize(("kind", "state"), [("dark", "ok"), ("heavy", "act")])
def test_a_start_that_arrives_late_hides_no_dirt_and_asks_for_no_retake(start, kind, state):
    service = start(policy=VIEWS)
    service.inspect("van", *clean(3), views=ALL, rental="r", phase="end")
    answer = service.inspect("van", fresh(kind), views="left", rental="r", phase="start")
    assert (answer["state"], answer["comparison"]["change"]) == (state, "unknown")


def test_a_new_policy_leaves_earlier_verdicts(tmp_path, database):
    with running(tmp_path, database) as service:
        service.inspect("van", fresh("light"))
        answer = service.inspect("bus", fresh("clean"))
    with running(tmp_path, database, policy=VIEWS) as service:
        service.grade(answer, 0, "light")
        service.inspect("car", fresh("clean"))
        assert service.states() == {"van": "ok", "bus": "ok", "car": "retake"}


def test_stored_words_can_be_translated(start, database):
    service = start(database=database, policy=VIEWS)
    service.inspect("van", fresh("heavy"), fresh("clean"), views=["left", "{front}"])
    ((line, _, _),) = list_vehicles(service.store, "all")
    german = {
        "{reason}, {view}": "{view}: {reason}",
        "{grade} {what}": "{what} ({grade})",
        "Left side": "Links",
        "heavy": "stark",
        "mud": "Schlamm",
        "Also: {fault}": "Und {fault}",
        "Photos are missing: {views}": "Es fehlen {views}",
        "{first}, {last}": "{first} und {last}",
        "Front": "Vorn",
        "Rear": "Hinten",
    }
    said = [
        each.render(german.__getitem__, lambda _, name: german[name])
        for each in (line.words, *line.notes)
    ]
    assert said == ["Links: Schlamm (stark)", "Und es fehlen vorn und hinten"]
