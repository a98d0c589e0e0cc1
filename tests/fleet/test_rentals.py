from dataclasses import replace

import numpy as np
import pytest

from ordinal_rcnn.commands.decide import decide
from ordinal_rcnn.fleet.policy import Policy
from ordinal_rcnn.fleet.rentals import compare_rentals
from ordinal_rcnn.fleet.rules import OverallRule
from ordinal_rcnn.fleet.vehicles import Rental, Vehicle
from tests.fleet.builders import BOX, SIDE, graded, map_of, mud, photo, predicted

POLICY = Policy(predicted(), (OverallRule(1, 0.5),))
RULES = {"rules": [{"overall_at_least": "moderate", "min_score": 0.5}]}
MODERATE = map_of((BOX, (0.9, 0.9, 0)))
STATES = {
    "clean": lambda name, **fields: photo(name, **fields),
    "dirty": lambda name, **fields: photo(name, mud(2), **fields),
    "dark": lambda name, **fields: photo(name, brightness=3, **fields),
}


def compare_rental(start, end, policy):
    start, end = (
        [x.model_copy(update={"columns": {**x.columns, "rental": "r", "phase": phase}}) for x in xs]
        for phase, xs in (("start", start), ("end", end))
    )
    return compare_rentals([Vehicle("van", end, [Rental("r", start, end)])], policy)["van", "r"]


@pytest.fixture(params=["decide", "predict"])
def run(request, tmp_path):
    """Decide on rows of `state,rental,phase,time`, given to either command as its manifest."""

    def run(rows, **options):
        keys, lines, photos = ["rental", "phase", "time"], [], []
        for number, row in enumerate(rows.split()):
            state, *values = [*row.split(","), "", ""][:4]
            name = f"van/{number}.jpg"
            lines.append(",".join([name, "van", *values]))
            columns = dict(zip(keys, values, strict=True)) if request.param == "predict" else {}
            if state != "lost":
                photos.append(STATES[state](name, columns=columns))
            elif columns:
                photos.append(photo(name, error="gone", error_code="missing", columns=columns))
        if request.param == "decide":
            options["manifest"] = tmp_path / "m.csv"
            text = "\n".join(["file_name,vehicle,Rental,Phase,Time", *lines])
            options["manifest"].write_text(text, encoding="utf-8")
        return decide(predicted(*photos), RULES, **options)

    return run


@pytest.mark.parametrize(
    ("rows", "verdict", "change"),
    [
        ("clean,r1,start dirty,r1,end", "act", "dirtier"),
        ("dirty,r1,Start clean,R1,END", "ok", "cleaner"),
        ("dirty,r1,start dirty,r1,end", "act", "same"),
        ("clean,r1,start clean,r1,end", "ok", "same"),
        ("dark,r1,start dirty,r1,end", "act", "unknown"),
        ("dirty,r1,end", "act", "unknown"),
        # `ok` is not earned without usable photos from the end.
        ("clean,r1,start", "retake", "unknown"),
        ("dirty,r1,start", "act", "unknown"),
        ("clean,r1,start lost,r1,end", "retake", "unknown"),
        ("clean,r1,start clean,r1,end dark,r1,end", "retake", "unknown"),
        ("clean,r1,start dirty,r1,end dark,r1,end", "act", "dirtier"),
        # A photo that cannot be placed in time counts.
        ("clean,r1,start clean,r1,end dirty,r1,retrun", "act", "same"),
        ("clean,r1,start clean,r1,end dirty,,start", "act", "same"),
    ],
)
def test_the_verdict_rests_on_the_latest_photos(run, rows, verdict, change):
    result = run(rows)
    assert result.verdicts == {"van": verdict}
    assert [each.change for each in result.rentals.values()] == [change]


@pytest.mark.parametrize(
    ("rows", "verdict", "warning"),
    [
        ("dirty,r9,end clean,r10,end", "ok", "highest number"),
        ("clean,r9,end dirty,r10,end", "act", "highest number"),
        ("clean,r9,end clean,r10,start", "retake", "highest number"),
        ("dirty,ab,end clean,cd,end", "act", "order of rentals is unknown"),
        ("clean,r1,end,2026-05-02 dirty,r2,end,2026-05-01T09:00Z", "ok", None),
        ("dirty,r1,end,2026-05-02 clean,r2,end,2026-05-01", "act", None),
        ("dirty,r1,end,2026-05-02 clean,r2,end,2026-05-02", "act", None),
        ("dirty,r1,end,2026-05-02 clean,r2,end,May", "act", "order of rentals is unknown"),
        # The column as a whole says that the day comes first, or leaves it open.
        ("dirty,b,end,02/05/2026 clean,a,start,14/05/2026 clean,a,end,01/06/2026", "ok", None),
        ("dirty,r1,end,02/05/2026 clean,r2,end,01/06/2026", "act", "order of rentals is unknown"),
        ("dirty,r1,end,2026-05-02 clean,r2,end,2099-01-01", "act", "order of rentals is unknown"),
    ],
)
def test_which_rental_is_the_latest(run, rows, verdict, warning):
    result = run(rows)
    assert result.verdicts == {"van": verdict}
    notes = [note for note in result.notes if "rentals is" in note or "highest" in note]
    assert [warning in note for note in notes] == ([True] if warning else [])


def test_numbers_that_the_manifests_order_contradicts_are_not_trusted(tmp_path):
    manifest = tmp_path / "m.csv"
    manifest.write_text("file_name,rental,phase\nv/a,42,end\nv/b,17,end", encoding="utf-8")
    predictions = predicted(photo("v/a"), photo("v/b", mud(2)))
    assert decide(predictions, RULES, manifest=manifest).verdicts == {"v": "act"}


@pytest.mark.parametrize(("folder", "warned"), [("car7/r1", False), ("monday/car7/r1", True)])
def test_a_rentals_folder_is_not_suspected_of_being_a_vehicle(folder, warned):
    end = photo(f"{folder}/end/a.jpg", columns={"rental": "r1", "phase": "end"})
    notes = decide(predicted(end), RULES).notes
    assert any("only subfolders" in note for note in notes) == warned


def test_the_table_has_every_rental(run, tmp_path):
    run("clean,1,start dirty,1,end dirty,2,start clean,2,end", output=tmp_path)
    assert (tmp_path / "rentals.csv").read_text("utf-8-sig").splitlines()[1:] == [
        "van,1,dirtier,0.9,clean,heavy,van/0.jpg,van/1.jpg,"
        '"Came back dirtier: clean, then heavy (90% sure)"',
        "van,2,cleaner,0.0,heavy,clean,van/2.jpg,van/3.jpg,"
        '"Came back cleaner: heavy, then clean (90% sure)"',
    ]


def test_the_probability_is_that_of_drawing_a_higher_level():
    rng = np.random.default_rng(0)
    for start, end in rng.dirichlet(np.ones(4), (5, 2)):
        before, after = (rng.choice(4, 100_000, p=probs) for probs in (start, end))
        change = compare_rental([graded("a", *start)], [graded("b", *end)], POLICY)
        assert change.probability == pytest.approx((after > before).mean(), abs=0.01)


def test_an_end_reaches_each_level_as_surely_as_any_of_its_photos():
    # The photo with the higher mean is the less likely to be moderate or above.
    end = [graded("a", 0.25, 0.2, 0.55, 0, grade_map=MODERATE), graded("b", 0, 0.65, 0.35, 0)]
    change = compare_rental([graded("c", 0, 1, 0, 0)], end, POLICY)
    assert (change.change, change.probability, change.end_grade) == ("dirtier", 0.55, "moderate")


@pytest.mark.parametrize(
    ("start", "end", "change", "view"),
    [
        # New dirt counts, even if another view was as dirty before.
        ("dirty,front clean,left", "dirty,front dirty,left", "dirtier", "left"),
        ("dirty,front clean,left", "clean,front dirty,Left", "dirtier", "Left"),
        # Nothing shows that this dirt is new.
        ("clean,front", "clean,front dirty,left", "unknown", None),
        ("clean,front", "dirty,left", "unknown", None),
        ("dirty, clean,left", "dirty,left", "same", None),
        ("clean, clean,", "dirty,left", "dirtier", "left"),
        # Nor that this dirt is gone.
        ("clean,front dirty,left", "clean,front", "same", None),
    ],
)
def test_each_view_is_compared_with_itself(start, end, change, view):
    def photos(phase, text):
        pairs = enumerate(each.split(",") for each in text.split())
        return [STATES[state](f"{phase}{n}", columns={"view": name}) for n, (state, name) in pairs]

    result = compare_rental(photos("start", start), photos("end", end), POLICY)
    assert (result.change, result.view) == (change, view)
    assert ("left side" in result.words) == bool(view)


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        (None, {"grade_map": MODERATE}, "dirtier"),
        (None, {"boxes": [mud(1)]}, "dirtier"),
        (None, {}, "unknown"),
        (None, {"boxes": [mud(1, bbox=(0, 0, SIDE, SIDE))]}, "unknown"),
        (None, {"grade_map": map_of((BOX, (0.3, 0.2, 0)))}, "unknown"),  # only a likeliest place
        (MODERATE, {"grade_map": MODERATE}, "unknown"),  # both pictures mark the same
    ],
)
def test_dirtier_needs_a_place(before, after, change):
    start = graded("a", 0, 1, 0, 0, grade_map=before)
    result = compare_rental([start], [graded("b", 0, 0, 1, 0, **after)], POLICY)
    assert (result.change, result.probability) == (change, 1)


@pytest.mark.parametrize(
    ("views", "probability", "change"),
    [("a", 0.6, "dirtier"), ("abcd", 0.8, "unknown"), ("abcd", 0.85, "dirtier")],
)
def test_each_further_view_raises_the_bar(views, probability, change):
    start, end = (
        [graded(phase + view, 1, 0, 0, 0, columns={"view": view}) for view in views]
        for phase in ("start", "end")
    )
    probs = 1 - probability, 0, probability, 0
    end[0] = graded("dirty", *probs, grade_map=MODERATE, columns={"view": "a"})
    assert compare_rental(start, end, POLICY).change == change


@pytest.mark.parametrize(("probability", "change"), [(0.8, "unknown"), (0.85, "dirtier")])
def test_half_a_walk_is_held_to_the_bar_of_the_whole(probability, change):
    start = [graded(view, 1, 0, 0, 0, columns={"view": view}) for view in "abcd"]
    probs = 1 - probability, 0, probability, 0
    end = [graded("dirty", *probs, grade_map=MODERATE, columns={"view": "a"})]
    assert compare_rental(start, end, replace(POLICY, views=tuple("abcd"))).change == change


def test_a_name_that_is_used_again_begins_a_new_rental(run):
    first = "dirty,R-1,start,2026-05-01 dirty,r-1,end,2026-05-02"
    result = run(f"{first} clean,r-1,start,2026-05-03 dirty,R-1,end,2026-05-04")
    changes = {rental: each.change for (_, rental), each in result.rentals.items()}
    assert changes == {"R-1": "same", "R-1 (2)": "dirtier"}
    assert run(f"{first} clean,r-1,end,2026-06-01").verdicts == {"van": "ok"}
    assert run(f"{first} clean,r-1,end,2026-05-03").verdicts == {"van": "act"}


@pytest.mark.parametrize(("view", "verdict"), [("Front", "ok"), ("rear", "review")])
def test_a_rentals_end_clears_only_the_views_that_it_shows(view, verdict):
    start = photo("v/a", mud(2), columns={"rental": "r", "phase": "start", "view": "front"})
    end = photo("v/b", columns={"rental": "r", "phase": "end", "view": view})
    (decision,) = decide(predicted(start, end), RULES).decisions
    assert decision.verdict == verdict
    assert verdict == "ok" or decision.photo.file_name == "v/a"


def test_a_model_with_no_grades_compares_nothing():
    policy = Policy(predicted(ungraded_classes=["mud", "dust"]), ())
    change = compare_rental([photo("start.jpg")], [photo("end.jpg")], policy)
    assert (change.change, change.probability) == ("unknown", None)


def test_the_summary_counts_the_rentals(run):
    assert "1 rental: 1 dirtier" in str(run("clean,r1,start dirty,r1,end"))
