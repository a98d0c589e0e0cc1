import json
import shlex

import pytest
from PIL import Image, ImageOps

from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import load_dataset
from ordinal_rcnn.datasets.audit import audit, check_default_grade
from tests.datasets.textures import GRADES, photo, texture, write_dataset


def found(spec):
    """Return the cases of each kind as text, leaving out the rare cells of a tiny dataset."""
    findings = audit(load_dataset(spec)).findings
    return {n: list(map(str, cases)) for n, _, cases in findings if cases and n != "rare_cell"}


def check(spec):
    return main(["dataset", "check", str(spec), "--output", str(spec.parent / "check")])


def grid(grades, label="mud"):
    return [(label, g, (n % 10 * 15, n // 10 * 15, 10, 10)) for n, g in enumerate(grades)]


def test_a_sound_dataset_has_no_finding(tmp_path, capsys):
    splits = {name: [photo("a.jpg", texture(n), grid(GRADES * 10))] for n, name in enumerate("tv")}
    assert check(write_dataset(tmp_path, splits)) == 0
    assert "Checked 2 photos: 0 errors, 0 warnings." in capsys.readouterr().out


def test_missing_broken_and_turned_photos_are_errors(tmp_path):
    names = ["gone.jpg", "cut.jpg", "empty.jpg", "turned.jpg", "fine.jpg"]
    spec = write_dataset(tmp_path, {"train": [photo(name) for name in names]})
    gone, cut, empty, turned, _ = (tmp_path / "train" / name for name in names)
    gone.unlink()
    cut.write_bytes(cut.read_bytes()[:-800])  # its header is whole
    empty.write_bytes(b"")
    exif = Image.Exif()
    exif[0x0112] = 6
    texture(0).save(turned, exif=exif)

    assert check(spec) == 1
    cases = json.loads((tmp_path / "check/check.json").read_text(encoding="utf-8"))["cases"]
    errors = {case["photos"][0]["file_name"]: case for case in cases if case["level"] == "error"}
    assert {name: case["kind"] for name, case in errors.items()} == {
        "gone.jpg": "missing_photo",
        "cut.jpg": "broken_photo",
        "empty.jpg": "broken_photo",
        "turned.jpg": "size_mismatch",
    }
    assert "120x160" in errors["turned.jpg"]["detail"]
    assert "EXIF" in errors["turned.jpg"]["detail"]


def test_a_photo_whose_labels_give_no_size_is_reported_too(tmp_path):
    spec = write_dataset(tmp_path, {"train": [photo("a.jpg", width=None), photo("b.jpg")]})
    (tmp_path / "train/a.jpg").unlink()
    assert found(spec) == {"missing_photo": [f"train: a.jpg: not in {tmp_path / 'train'}"]}


@pytest.mark.parametrize(
    ("boxes", "kinds"),
    [
        ([("light", (10, 10, 0, 30))], {"empty_box"}),
        ([("light", (150, 10, 40, 30))], {"outside_box"}),
        ([("light", (-20, 10, 40, 30))], {"outside_box"}),
        ([("light", (120, 90, 40.4, 30.4))], set()),  # an export's rounding
        ([("light", (10, 10, 40, 30)), ("light", (10, 10, 41, 30))], {"doubled_box"}),
        (
            [("light", (10, 10, 40, 30)), ("heavy", (10, 10, 40, 30))],
            {"doubled_box", "conflicting_grades"},
        ),
        ([("light", (10, 10, 40, 30)), ("heavy", (20, 10, 40, 30))], set()),
    ],
)
def test_doubtful_boxes_are_warnings(tmp_path, boxes, kinds):
    boxes = [("mud", *box) for box in boxes] + [("dust", "light", (10, 10, 40, 30))]
    spec = write_dataset(tmp_path, {"train": [photo("a.jpg", boxes=boxes)]}, ("mud", "dust"))
    result = audit(load_dataset(spec))
    assert {each.name for each in result.findings if each.cases} - {"rare_cell"} == kinds
    assert result.errors == 0


def test_leaks_are_found_by_vehicle_and_by_pixels(tmp_path):
    turned = texture(0).transpose(Image.Transpose.ROTATE_270)
    train = [photo("van1-a.jpg"), photo("x.jpg", texture(0), ())]
    val = [photo("van1-b.jpg"), photo("van2-a.jpg"), photo("y.png", turned, ())]
    cases = found(write_dataset(tmp_path, {"train": train, "val": val}, group=r"^(van\d)"))
    assert cases.keys() == {"vehicle_leak", "copy_leak"}
    (by_vehicle,), (by_pixels,) = cases["vehicle_leak"], cases["copy_leak"]
    assert by_vehicle.startswith("train: van1-a.jpg and val: van1-b.jpg")
    assert by_pixels.startswith("train: x.jpg and val: y.png: turned about 90 degrees")


@pytest.mark.parametrize(
    ("grades", "conflicts"), [(("light", "heavy"), 0), (("heavy", "light"), 2), ((), 1)]
)
def test_grades_on_a_mirrored_copy_are_compared_where_the_boxes_went(tmp_path, grades, conflicts):
    left, right = (10, 10, 40, 30), (110, 10, 40, 30)
    original = photo("a.jpg", texture(0), [("mud", "light", left), ("mud", "heavy", right)])
    boxes = [("mud", grade, box) for grade, box in zip(grades, (right, left), strict=False)]
    copy = photo("b.jpg", ImageOps.mirror(texture(0)), boxes)
    cases = found(write_dataset(tmp_path, {"train": [original, copy]}))
    assert len(cases.get("conflicting_grades", ())) == conflicts
    assert len(cases["copy_of_other_vehicle"]) == 1


@pytest.mark.parametrize("levels", [("clean", "heavy"), ("heavy", "clean")])
def test_conflicting_levels_are_named_in_the_order_of_their_photos(tmp_path, levels):
    boxes = {"clean": [], "heavy": [("mud", "heavy", (10, 10, 40, 30))]}
    photos = [photo(f"{n}.jpg", texture(0), boxes[level]) for n, level in enumerate(levels)]
    assert found(write_dataset(tmp_path, {"train": photos}))["conflicting_grades"] == [
        "train: 0.jpg and train: 1.jpg: one is labelled {} and the other is {}".format(*levels)
    ]


def test_rare_cells_and_a_default_grade(tmp_path):
    boxes = grid(["light"] * 60 + ["heavy"] * 3 + [None] * 2)
    dataset = load_dataset(write_dataset(tmp_path, {"train": [photo("a.jpg", boxes=boxes)]}))
    cases = {name: list(map(str, cases)) for name, _, cases in audit(dataset).findings}
    assert cases["rare_cell"] == ["train: 0 of moderate mud", "train: 3 of heavy mud"]
    assert cases["default_grade"] == ["train: 95% of 63 graded boxes are light"]


@pytest.mark.parametrize(("declared", "count"), [(None, 0), (0, 0), (1, 1)])
def test_a_declared_default_is_suspect_at_a_lower_share(tmp_path, declared, count):
    boxes = grid(["moderate"] * 21 + ["heavy"] * 9)
    dataset = load_dataset(write_dataset(tmp_path, {"train": [photo("a.jpg", boxes=boxes)]}))
    assert len(check_default_grade("train", dataset.split("train"), declared)) == count


def test_twenty_cases_are_printed_and_all_are_saved(tmp_path, capsys):
    photos = [photo(f"{n:02}.jpg", boxes=[("mud", GRADES[n % 3], (1, 1, 0, 0))]) for n in range(23)]
    assert check(write_dataset(tmp_path, {"train": photos})) == 0
    text = capsys.readouterr().out
    assert "train: 19.jpg" in text and "train: 20.jpg" not in text and "and 3 more" in text
    assert "22.jpg" in (tmp_path / "check/check.json").read_text(encoding="utf-8")


def test_turntable_shots_are_look_alikes_and_not_leaks(real_data):
    cases = found("car_damage")
    assert cases.keys() == {"look_alike", "copy_of_other_vehicle"}
    # A silver and an orange car of one model, in one pose.
    assert any("9CkaeuVYQk2xr" in case and "KRf4AI" in case for case in cases["look_alike"])
    assert any(" 33_jpg" in case and " 8_jpg" in case for case in cases["copy_of_other_vehicle"])


@pytest.mark.parametrize("kind", ["vehicle_leak", "unlabelled_leak"])
def test_the_advised_command_runs_as_printed_and_mends_the_leak(
    tmp_path, capsys, monkeypatch, kind
):
    train = [photo(f"van{n}-a.jpg") for n in range(6)]
    val = [photo("van7-a.jpg", texture(7)), photo("van8-a.jpg")]
    val += [photo("van1-b.jpg")] if kind == "vehicle_leak" else []
    folder = tmp_path / "it's a {fleet}"
    spec = write_dataset(
        folder, {"train": train, "val-1": val}, group=r"^(van\d)", unlabelled="spare"
    )
    (folder / "spare").mkdir()
    texture(1).save(folder / "spare/harmless.jpg")
    if kind == "unlabelled_leak":
        texture(2).save(folder / "spare/van8-b.jpg")
        for name in ("copy.png", "twin.png"):
            ImageOps.mirror(texture(7)).save(folder / "spare" / name)
    assert {k: len(v) for k, v in found(spec).items()} == {kind: 1 if kind == "vehicle_leak" else 3}
    monkeypatch.chdir(folder)
    assert main(["dataset", "check", "dataset.yaml"]) == 1
    (command,) = [line for line in capsys.readouterr().out.splitlines() if "ordinal-rcnn" in line]
    monkeypatch.chdir(tmp_path)
    assert main(shlex.split(command)[1:]) == 0
    mended = load_dataset(folder / "output/fleet_split")
    assert mended.split_names == ("train", "val-1") and audit(mended).errors == 0
    assert [path.name for path in mended.unlabelled()] == ["harmless.jpg"]


def test_a_check_replaces_only_its_own_files(tmp_path):
    spec = write_dataset(tmp_path, {"train": [photo("a.jpg")]})
    assert check(spec) == check(spec) == 0
    (tmp_path / "check/check.json").write_text("mine", encoding="utf-8")
    assert check(spec) == 2
