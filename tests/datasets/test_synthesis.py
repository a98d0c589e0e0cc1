import numpy as np
import pytest
from PIL import Image

from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import load_dataset, require_photos
from ordinal_rcnn.datasets.audit import audit
from ordinal_rcnn.datasets.rendering import CLASSES
from ordinal_rcnn.datasets.synthesis import synthesize
from tests.datasets.textures import texture


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def test_drawn_cars_make_a_sound_dataset(tmp_path):
    assert (
        main(["dataset", "synthesize", "--output", str(tmp_path), "--counts", "a=60", "b=8"]) == 0
    )
    dataset = load_dataset(tmp_path)
    split = dataset.split("a")
    assert (len(split.samples), len({sample.group for sample in split.samples})) == (60, 15)
    assert split.classes == CLASSES and split.counts()[:, :3].all()
    assert any(not sample.regions for sample in split.samples)
    assert split.samples[0].columns.keys() == {"site", "view"}
    assert {f.name for f in audit(dataset).findings if f.cases} <= {"rare_cell", "look_alike"}


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_a_fleets_labels_grade_every_photo_and_box_a_share(tmp_path, share):
    options = {"counts": {"train": 24}, "size": (128, 96), "unlabelled": 3}
    dataset = load_dataset(synthesize(tmp_path, boxed_share=share, **options))
    split = dataset.split("train")
    dirty = [sample for sample in split.samples if sample.stated_level > 0]
    assert split.level_counts()[:-1].all() and not split.level_counts()[-1]
    assert sum(sample.boxed for sample in dirty) == np.ceil(share * len(dirty))
    assert split.notes == ()  # so each grade is that of the photo's worst box
    assert len({sample.group for sample in split.samples}) == 6
    assert len(dataset.unlabelled()) == 3


def test_a_seed_gives_the_same_files_also_over_an_earlier_run(tmp_path):
    synthesize(tmp_path / "a", counts={"train": 9}, seed=1)
    other_seed = contents(tmp_path / "a")
    for name in "ab":
        synthesize(tmp_path / name, counts={"train": 4})
    first = contents(tmp_path / "a")
    assert first == contents(tmp_path / "b")
    assert all(first[path] != other_seed[path] for path in first if path.suffix == ".jpg")


@pytest.mark.parametrize(
    ("size", "share"), [((96, 96), 0.2), ((96, 300), 0.2), ((4000, 3000), 0.01)]
)
def test_marks_follow_the_size_asked_for(tmp_path, size, share):
    spec = synthesize(tmp_path, counts={"train": 2}, size=size, mark_size=share)
    split = load_dataset(spec).split("train")
    require_photos(split)
    assert {(sample.width, sample.height) for sample in split.samples} == {size}
    sides = [np.sqrt(r.bbox[2] * r.bbox[3]) for sample in split.samples for r in sample.regions]
    assert sides and sides == pytest.approx([share * min(size)] * len(sides), rel=0.25)


@pytest.mark.parametrize("label", CLASSES)
def test_boxes_are_tight_and_the_grade_is_in_the_pixels_not_the_size(tmp_path, label):
    (tmp_path / "clean").mkdir()
    Image.new("RGB", (240, 240), (40, 90, 170)).save(tmp_path / "clean/blue.png")
    spec = synthesize(
        tmp_path / "out", counts={"a": 30}, classes=[label], photos=tmp_path / "clean"
    )
    dirt, areas = [[], [], []], [[], [], []]
    for sample in load_dataset(spec).split("a").samples:
        change = np.abs(np.asarray(Image.open(sample.path), int) - (40, 90, 170)).max(axis=2)
        for region in sample.regions:
            x, y, width, height = map(int, region.bbox)
            inside = change[y : y + height, x : x + width]
            assert min(e.max() for e in (inside[:3], inside[-3:], inside.T[:3], inside.T[-3:])) > 12
            dirt[region.grade].append(inside.mean())
            areas[region.grade].append(width * height)
            change[max(y - 2, 0) : y + height + 2, max(x - 2, 0) : x + width + 2] = 0
        assert change.max() < 20
    assert max(dirt[0]) < min(dirt[1]) and max(dirt[1]) < min(dirt[2])
    assert max(map(min, areas)) < min(map(np.median, areas))


def test_no_clean_photo_serves_two_splits(tmp_path):
    for number, name in enumerate(["van1/a.jpg", "van1/b.JPG", "van2/a.png", "c.jpg"]):
        (tmp_path / "clean" / name).parent.mkdir(parents=True, exist_ok=True)
        texture(number, (400, 200)).save(tmp_path / "clean" / name)
    spec = synthesize(tmp_path / "out", counts={"train": 8, "val": 4}, photos=tmp_path / "clean")
    dataset = load_dataset(spec)
    train, val = ({s.group for s in dataset.split(name).samples} for name in ("train", "val"))
    assert train | val == {"van1", "van2", "c.jpg"} and not train & val
    assert {(s.width, s.height) for s in dataset.split("val").samples} == {(320, 160)}
    assert audit(dataset).errors == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--classes", "mudd"], "Did you mean 'mud'"),
        (["--counts", "200"], "--counts train="),
        (["--counts", "train=0"], "train=0"),
        (["--size", "50", "50"], "96"),
        (["--mark-size", "20"], "0.4"),
        (["--boxed-share", "30"], "0 to 1"),
        (["--unlabelled", "-1"], "0 or more"),
        (["--photos", "no/such/folder"], "no/such/folder"),
    ],
)
def test_bad_flags_are_refused_and_write_nothing(tmp_path, capsys, flags, message):
    assert main(["dataset", "synthesize", "--output", str(tmp_path / "out"), *flags]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("spec", ["name: mine", ""])
def test_a_folder_with_other_files_is_left_alone(tmp_path, spec):
    (tmp_path / "dataset.yaml").write_text(spec, encoding="utf-8")
    (tmp_path / "photos.csv").write_text("mine", encoding="utf-8")
    before = contents(tmp_path)
    assert main(["dataset", "synthesize", "--output", str(tmp_path)]) == 2
    assert contents(tmp_path) == before


def test_clean_vehicles_have_no_mark_in_any_photo(tmp_path):
    spec = synthesize(tmp_path, counts={"a": 80}, size=(128, 96), clean_vehicles=0.5)
    dirty = {sample.group for sample in load_dataset(spec).split("a").samples if sample.regions}
    assert 5 <= len(dirty) <= 15  # of 20
