import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageOps

from ordinal_rcnn.cli import main
from ordinal_rcnn.commands.dataset.split import split as split_command
from ordinal_rcnn.datasets import duplicates, load_dataset
from ordinal_rcnn.datasets.audit import audit
from ordinal_rcnn.datasets.pool import Constraint, assign_splits
from ordinal_rcnn.datasets.synthesis import synthesize
from tests.datasets.textures import GRADES, photo, texture, write_dataset

SHARES = {"train": 60, "val": 20, "test": 20}


def fleet(vehicles):
    return [
        photo(
            f"van{number}-{view}.jpg",
            boxes=[("mud", GRADES[number % 3], (10, 10, 40, 30))],
            vehicle=f"van{number}",
            columns={"site": "harbour" if number % 5 == 0 else "depot"},
        )
        for number in vehicles
        for view in "ab"
    ]


@pytest.fixture
def split(tmp_path):
    """Write the photos as a dataset, split it, and return the exit code and where each went."""

    def split(photos, *flags):
        spec = write_dataset(
            tmp_path / "data", photos if isinstance(photos, dict) else {"all": photos}
        )
        code = main(["dataset", "split", str(spec), "--output", str(tmp_path / "out"), *flags])
        if code == 2:
            return code, {}
        result = load_dataset(tmp_path / "out")
        names = result.split_names
        return code, {one.path.name: name for name in names for one in result.split(name).samples}

    return split


def test_the_result_loads_with_the_same_labels_and_balanced_grades(split, tmp_path):
    photos = {"old": fleet(range(9)), "new": fleet(range(9, 15))}
    assert split(photos, "--shares", "train=3", "val=1", "test=1")[0] == 0
    source, result = load_dataset(tmp_path / "data"), load_dataset(tmp_path / "out")

    def labels(dataset):
        samples = (one for name in dataset.split_names for one in dataset.split(name).samples)
        return sorted((one.path, one.group, one.regions, one.columns) for one in samples)

    assert labels(result) == labels(source)
    counts = [result.split(name).counts()[0, :3].tolist() for name in SHARES]
    assert counts == [[6, 6, 6], [2, 2, 2], [2, 2, 2]]
    assert audit(result).errors == 0


def test_copies_under_other_names_stay_together(split):
    originals = [photo(f"a{n}.jpg", texture(n)) for n in range(8)]
    copies = [photo(f"b{n}.jpg", ImageOps.flip(texture(n)).rotate(5)) for n in range(8)]
    _, assigned = split(originals + copies)
    assert all(assigned[f"a{n}.jpg"] == assigned[f"b{n}.jpg"] for n in range(8))
    assert set(assigned.values()) == set(SHARES)


EDITS = [
    lambda image: image,
    lambda image: image.rotate(8),
    lambda image: ImageOps.mirror(image).rotate(-6),
    lambda image: image.rotate(90, expand=True),
]


@pytest.mark.parametrize("exact", [True, False])
def test_many_close_copies_do_not_hide_the_turned_ones(split, tmp_path, exact):
    photos = [
        photo(f"{n}-{k}-{copy}.png", edit(texture(n)).point(lambda x, c=copy: x + c * (not exact)))
        for n in range(5)
        for k, edit in enumerate(EDITS)
        for copy in range(6)
    ]
    code, assigned = split(photos)
    assert code == 0 and len(assigned) == len(photos)
    assert len({(name[0], side) for name, side in assigned.items()}) == 5
    assert audit(load_dataset(tmp_path / "out")).errors == 0


@pytest.mark.parametrize("seed", range(8))
def test_check_finds_no_leak_after_any_split(tmp_path, monkeypatch, seed):
    """A search that picks its few neighbours badly finds other pairs under each grouping."""
    monkeypatch.setattr(duplicates, "_NEIGHBOURS", 1)
    monkeypatch.setattr(duplicates, "_descriptors", lambda spectra: np.abs(spectra[:, 0, :2]))
    rng = np.random.default_rng(seed)

    def copy():
        return EDITS[rng.integers(4)](texture(rng.integers(14)))

    (tmp_path / "spare").mkdir()
    for number in range(12):
        copy().save(tmp_path / f"spare/{number}.jpg")
    pixels, before = [copy() for _ in range(36)], {}
    for count in (24, 36):  # the second run has more photos, and knows more vehicles
        photos = [photo(f"{n}.jpg", pixels[n]) for n in range(count)]
        for index in rng.choice(count, count // 6):
            photos[index][3]["vehicle"] = f"van{rng.integers(3)}"
        spec = write_dataset(tmp_path, {"all": photos}, unlabelled="spare")
        result = split_command(spec, output=tmp_path / "out", seed=seed)
        checked = audit(load_dataset(result.spec))
        assert checked.errors == 0
        after = {x.file_name: name for name, side in checked.splits.items() for x in side.samples}
        assert all(after.get(name, side) == side for name, side in before.items())
        left_out = {name for name, *_ in photos} - after.keys()
        assert all(f"all/{name}" in "".join(result.problems) for name in left_out)
        assert before or not left_out
        before = after


def test_old_photos_that_turn_out_to_leak_leave_the_held_out_side(split, tmp_path, caplog):
    photos = fleet(range(8))
    _, before = split(photos)
    trained, held_out = (next(x for x in photos if before[x[0]] == y) for y in ("train", "val"))
    held_out[3]["vehicle"] = trained[3]["vehicle"]
    del before[held_out[0]]
    assert split(photos) == split(photos) == (1, before)
    assert f"{held_out[0]} (val)" in caplog.text and "a new --output folder" in caplog.text
    assert audit(load_dataset(tmp_path / "out")).errors == 0
    afresh = split_command(tmp_path / "data", output=tmp_path / "new")
    checked = audit(load_dataset(afresh.spec))
    assert (afresh.exit_code, checked.errors, checked.num_photos) == (0, 0, 16)


def test_no_old_photo_moves_even_if_renamed_or_away_for_a_run(split):
    _, before = split(fleet(range(8)))
    split(fleet(range(4, 12)), "--seed", "1")
    renamed = [(f"x{name}", image, boxes, {}) for name, image, boxes, _ in fleet(range(4))]
    code, after = split(
        [*renamed, *fleet(range(4, 20)), photo("c.jpg", vehicle="van2")], "--seed", "2"
    )
    assert code == 0
    assert {name: after.get(name) or after[f"x{name}"] for name in before} == before
    assert after["c.jpg"] == before["van2-a.jpg"]


def test_a_new_photo_that_joins_two_splits_is_left_out_and_named(split, tmp_path, caplog):
    old = fleet(range(8))
    _, before = split(old)
    in_val = next(each for each in old if before[each[0]] == "val")
    vehicle = next(each[3]["vehicle"] for each in old if before[each[0]] == "train")
    bridge = photo("bridge.jpg", ImageOps.mirror(in_val[1]), vehicle=vehicle)
    code, after = split([*old, bridge, photo("harmless.jpg", vehicle=vehicle)])
    assert code == 1
    assert after == {**before, "harmless.jpg": "train"}
    assert "bridge.jpg" in caplog.text and "No old photo was moved" in caplog.text
    assert audit(load_dataset(tmp_path / "out")).errors == 0


def test_a_held_out_site_is_the_test_split_now_and_later(split, capsys):
    visitor = photo("visit.jpg", vehicle="van0", columns={"site": "depot"})
    split([*fleet(range(8)), visitor], "--hold-out", "Site=Harbour")
    assert "1 photo not held out" in capsys.readouterr().out
    _, assigned = split([*fleet(range(12)), visitor])
    expected = {name for name, *_ in fleet([0, 5, 10])} | {"visit.jpg"}
    assert {name for name, side in assigned.items() if side == "test"} == expected


def test_holding_out_a_site_that_was_trained_on_is_refused(split, capsys):
    split(fleet(range(8)))
    assert split(fleet(range(8)), "--hold-out", "site=depot")[0] == 2
    assert "old photos never move" in capsys.readouterr().err


def test_kept_splits_stay_as_they_are(split):
    photos = {"train": fleet([0]), "val": fleet([1, 2, 3]), "new": fleet(range(4, 8))}
    _, assigned = split(photos, "--keep", "train", "val", "--shares", "train=4", "val=1")
    assert {name for name in assigned if assigned[name] == "val"} == {p[0] for p in photos["val"]}
    assert len(assigned) == 16


def test_python_takes_the_shares_as_a_dictionary(tmp_path):
    spec = write_dataset(tmp_path, {"all": fleet(range(4))})
    result = split_command(spec, output=tmp_path / "out", shares={"fit": 3, "check": 1})
    dataset = load_dataset(result.spec)
    assert [len(dataset.split(name).samples) for name in ("fit", "check")] == [6, 2]


def test_a_broken_photo_is_left_out_and_named(tmp_path, caplog):
    spec = write_dataset(tmp_path, {"all": fleet(range(4))})
    (tmp_path / "all/van1-a.jpg").write_bytes(b"")
    assert main(["dataset", "split", str(spec), "--output", str(tmp_path / "out")]) == 1
    assert "all/van1-a.jpg" in caplog.text


def test_labels_are_never_overwritten(split, tmp_path, capsys):
    split(fleet(range(4)))
    data, out, other = tmp_path / "data", tmp_path / "out", tmp_path / "other"
    other.mkdir()
    for path in (out / "val.json", other / "train.json"):
        path.write_text("my corrections", encoding="utf-8")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for source, output in ((data, data), (out, out), (data, other), (data, out)):
        assert main(["dataset", "split", str(source), "--output", str(output)]) == 2
    assert "val.json was edited" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--shares", "train"], "train=70"),
        (["--shares", "train=1", "val=0"], "val=0"),
        (["--shares", "../up=1"], "plain word"),
        (["--shares", "a=1", "b=1", "c=1", "d=1"], "3 groups"),
        (["--hold-out", "site=harbor"], "'harbour'"),
        (["--hold-out", "sight=harbour"], "'site'"),
        (["--hold-out", "harbour"], "site=harbour"),
        (["--shares", "a=1", "a=2"], "twice"),
        (["--seed", "-1"], "0 or more"),
        (["--keep", "al"], "'all'"),
    ],
)
def test_bad_flags_are_refused_and_write_nothing(split, tmp_path, capsys, flags, message):
    assert split(fleet(range(3)), *flags)[0] == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@given(
    st.lists(st.integers(0, 14), min_size=20, max_size=20),
    st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=8),
    st.integers(1, 19),
)
def test_new_photos_move_no_old_one_and_add_no_leak(vehicles, copies, old):
    def run(constraints):
        pairs = [pair for pair in copies if max(pair) < len(constraints)]
        return assign_splits(constraints, pairs, SHARES).splits

    before = run([Constraint(vehicle) for vehicle in vehicles[:old]])
    after = run([Constraint(v, before[n] if n < old else None) for n, v in enumerate(vehicles)])
    assert None not in before and after[:old] == before
    alike = [(a, b) for a in range(20) for b in range(a) if vehicles[a] == vehicles[b]]
    assert all(after[a] == after[b] for a, b in alike + copies if after[a] and after[b])


def test_the_result_keeps_the_outlines_and_leaves_out_unlabelled_leaks(tmp_path):
    options = {"size": (128, 96), "outlines": True, "unlabelled": 2}
    spec = synthesize(tmp_path / "data", counts={"train": 8, "val": 4}, **options)
    shutil.copy(spec.parent / "val/synthetic_val_00001.jpg", spec.parent / "unlabelled/leak.jpg")
    kept = ["train", "val"]
    split_command(spec, output=tmp_path / "out", shares=dict.fromkeys(kept, 1), keep=kept)
    result = load_dataset(tmp_path / "out")
    assert all(sample.subject for name in kept for sample in result.split(name).samples)
    assert [path.name[:9] for path in result.unlabelled()] == ["synthetic"] * 2
