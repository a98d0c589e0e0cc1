"""A dataset that `split` or `merge` wrote still finds new photos' vehicles in the manifest."""

import zlib

import pytest
import yaml

from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import load_dataset
from tests.datasets.textures import GRADES, texture


def run(*words):
    return main(["dataset", *map(str, words)])


def label(folder, *names):
    """Draw photos that all differ, and return a table that grades them."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        texture(zlib.crc32(f"{folder.name}/{name}".encode())).save(folder / name)
    rows = "".join(f"{name},light\n" for name in names)
    (folder / "labels.csv").write_text(f"file_name,grade\n{rows}", encoding="utf-8")
    return folder / "labels.csv"


def list_photo(folder, name, vehicle, encoding="utf-8"):
    with (folder / "photos.csv").open("a", encoding=encoding) as file:
        file.write(f"{name},{vehicle},harbour\n")


def fleet(folder, encoding="utf-8"):
    """Write two splits that each have a `front.jpg`, which one row of the manifest names."""
    (folder / "photos.csv").write_text("file_name,vehicle,site\nfront.jpg,,depot\n", encoding)
    splits = {}
    for split, names in {"train": ["a.jpg", "b.jpg"], "val": ["c.jpg", "d.jpg"]}.items():
        splits[split] = {"annotations": str(label(folder / split, "front.jpg", *names))}
        for name in names:
            list_photo(folder, name, f"차 {name[0]}", encoding)
    spec = {"name": "fleet", "format": "csv", "grades": list(GRADES), "splits": splits}
    spec |= {"manifest": "photos.csv", "encoding": encoding}
    (folder / "fleet.yaml").write_text(yaml.safe_dump(spec), encoding="utf-8")
    return folder / "fleet.yaml"


def merge(dataset, folder, *names):
    output = folder.with_name(f"with_{folder.name}")
    assert run("merge", dataset, label(folder, *names), "--images", folder, "--output", output) == 0
    return output


def places(path):
    """Return each photo's split, vehicle and site."""
    dataset = load_dataset(path)
    return {
        f"{one.path.parent.name}/{one.path.name}": (split, one.vehicle, one.columns.get("site"))
        for split in dataset.split_names
        for one in dataset.split(split).samples
    }


@pytest.mark.parametrize("encoding", ["utf-8", "cp949"])
def test_later_photos_follow_their_vehicle_through_a_split_and_two_merges(tmp_path, encoding):
    dataset = tmp_path / "out" / "split"
    shares = ["--shares", "train=1", "val=1"]
    assert run("split", fleet(tmp_path, encoding), "--output", dataset, *shares) == 0
    vehicle = next(name for split, name, _ in places(dataset).values() if name and split == "val")
    for month in ("may", "june"):
        before = places(dataset)
        list_photo(tmp_path, f"{month}.jpg", vehicle, encoding)
        dataset = merge(dataset, tmp_path / month, f"{month}.jpg")
        assert places(dataset) == before | {f"{month}/{month}.jpg": ("val", vehicle, "harbour")}


def test_namesakes_that_are_pooled_into_one_split_keep_their_rows(tmp_path):
    spec = fleet(tmp_path)
    assert run("split", spec, "--output", tmp_path / "pooled", "--shares", "train=1") == 0
    expected = {name: ("train", *rest) for name, (_, *rest) in places(spec).items()}
    assert places(tmp_path / "pooled") == expected


def test_a_new_photo_takes_its_own_row_before_an_old_namesakes(tmp_path):
    spec = fleet(tmp_path)
    list_photo(tmp_path, "may/a.jpg", "차 c")
    merged = places(merge(spec, tmp_path / "may", "a.jpg"))
    assert merged["may/a.jpg"] == ("val", "차 c", "harbour")
    assert merged["train/a.jpg"] == ("train", "차 a", "harbour")


def test_a_manifest_that_is_added_later_does_not_hide_the_first(tmp_path):
    first = merge(fleet(tmp_path), tmp_path / "may", "e.jpg")
    (first / "more.csv").write_text("file_name,vehicle\ne.jpg,van\ng.jpg,차 d\n", encoding="utf-8")
    with (first / "dataset.yaml").open("a", encoding="utf-8") as file:
        file.write("manifest: more.csv\n")
    list_photo(tmp_path, "f.jpg", "차 c")
    list_photo(tmp_path, "h.jpg", "차 c")
    second = merge(first, tmp_path / "june", "f.jpg")
    found = places(merge(second, tmp_path / "july", "g.jpg", "h.jpg"))
    assert found["may/e.jpg"][1] == "van"
    assert {found[name][0] for name in ("june/f.jpg", "july/g.jpg", "july/h.jpg")} == {"val"}


def test_unlabelled_photos_keep_their_vehicles(tmp_path):
    spec = fleet(tmp_path)
    label(tmp_path / "archive", "x.jpg")
    list_photo(tmp_path, "x.jpg", "차 a")
    with spec.open("a", encoding="utf-8") as file:
        file.write("unlabelled: archive\n")
    merged = load_dataset(merge(spec, tmp_path / "may", "e.jpg"))
    assert [sample.vehicle for sample in merged.unlabelled_samples] == ["차 a"]


def test_only_a_merge_needs_the_manifest_to_be_there(tmp_path, capsys):
    merged = merge(fleet(tmp_path), tmp_path / "may", "e.jpg")
    before = places(merged)
    (tmp_path / "photos.csv").unlink()
    assert places(merged) == before
    labels = label(tmp_path / "june", "f.jpg")
    assert run("merge", merged, labels, "--images", labels.parent, "--output", tmp_path / "x") == 2
    assert "`inherited_manifests`" in capsys.readouterr().err
