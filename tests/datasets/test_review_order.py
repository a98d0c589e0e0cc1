"""Which photos `dataset export` sends to a labelling tool, and in what order."""

import json
from pathlib import Path

import pytest
from PIL import Image

from ordinal_rcnn.cli import main
from ordinal_rcnn.datasets import load_split
from ordinal_rcnn.datasets.preannotations import review_queue
from ordinal_rcnn.evaluation.model_checks import CORRUPTIONS
from ordinal_rcnn.structures.photo_prediction import PhotoPrediction
from ordinal_rcnn.structures.photos import read_photo
from ordinal_rcnn.structures.predictions import Predictions
from tests.datasets.textures import GRADES, photo, texture, write_dataset


def entry(name, certainty, level=1, **fields):
    probs = [certainty if at == level else (1 - certainty) / 3 for at in range(4)]
    overall = {"grade_name": ["clean", *GRADES][level], "probs": probs}
    return PhotoPrediction(file_name=name, width=160, height=120, overall=overall, **fields)


def run_of(photos, root=None):
    return Predictions(classes=["mud"], grades=GRADES, images=photos, root=root)


def export(run, folder, *words, tool="label_studio"):
    run.save(folder / "predictions.json")
    flags = ["--predictions", folder, "--format", tool, "--output", folder / "review.json"]
    return main(["dataset", "export", *map(str, [*flags, *words])])


def exported(folder):
    tasks = json.loads((folder / "review.json").read_bytes())
    return [task["data"]["image"].partition("?d=")[2] for task in tasks]


def test_spoiled_copies_do_not_fill_the_list(tmp_path, capsys):
    """Noise and compression pass the quality limits, so only the duplicate search helps."""
    (root := tmp_path / "archive").mkdir()
    spoils = [("blur", 4), ("darkness", 0.15), ("noise", 8), ("jpeg", 40)]
    photos = []
    for scene in range(30):
        sound = texture(scene, (80, 60)).resize((160, 120), Image.Resampling.NEAREST)
        kinds = [("sound", sound, 0.5 + scene / 100)]
        for name, strength in (spoils * 4)[2 * scene : 2 * scene + 2] if scene < 7 else ():
            kinds.append((name, CORRUPTIONS[name].transform(strength)(sound), 0.3))
        for kind, image, certainty in kinds:
            image.save(path := root / f"{kind}_{scene}.png")
            quality = read_photo(path, measure=True).quality
            photos.append(entry(path.name, certainty, **quality))
    run = run_of(photos, root)
    assert sum("sound" not in task.file_name for task in review_queue(run)[:20]) == 14

    assert export(run, tmp_path, "--limit", 20) == 0
    assert [name.partition("_")[0] for name in exported(tmp_path)] == ["archive/sound"] * 20
    printed = capsys.readouterr().out
    assert all(
        f"Left out, as {why}: " in printed
        for why in ("too dark", "too blurred", "copies of others")
    )
    assert export(run, tmp_path) == 0
    assert ["sound" in name for name in exported(tmp_path)] == [True] * 30 + [False] * 14


def test_the_photos_that_label_chose_are_taken_in_its_order(tmp_path, capsys):
    run = run_of([entry(f"{name}.jpg", 0.4 + n / 10) for n, name in enumerate("abcd")])
    assert export(run, tmp_path, "--limit", 2) == 0 and exported(tmp_path) == ["a.jpg", "b.jpg"]
    chosen = tmp_path / "chosen.csv"
    chosen.write_text("file_name\nd.jpg\nelsewhere.jpg\nb.jpg\nc.jpg\n", encoding="utf-8")
    assert export(run, tmp_path, "--chosen", chosen) == 0
    assert exported(tmp_path) == ["d.jpg", "b.jpg", "c.jpg"]
    assert export(run, tmp_path, "--chosen", chosen, "--limit", 1) == 0
    assert exported(tmp_path) == ["d.jpg"]
    chosen.write_text("file_name\nelsewhere.jpg\n", encoding="utf-8")
    assert export(run, tmp_path, "--chosen", chosen) == 2
    assert "lists none of the predicted photos" in capsys.readouterr().err


def test_a_policy_says_what_is_usable(tmp_path):
    run = run_of([entry("dusk.jpg", 0.4, brightness=20), entry("day.jpg", 0.9, brightness=99)])
    policy = tmp_path / "policy.yaml"
    rules = "rules: [{overall_at_least: light, min_score: 0.5}]"
    policy.write_text(f"min_brightness: 10\n{rules}", encoding="utf-8")
    assert export(run, tmp_path, "--limit", 2) == 0 and exported(tmp_path) == ["day.jpg"]
    assert export(run, tmp_path, "--limit", 2, "--policy", policy) == 0
    assert exported(tmp_path) == ["dusk.jpg", "day.jpg"]


@pytest.fixture
def archive(tmp_path):
    names = ["van 1/a.jpg", "차/a.jpg", "../june/b.jpg"]
    for seed, name in enumerate(names):
        (path := (tmp_path / "archive" / name).resolve()).parent.mkdir(parents=True)
        texture(seed).save(path)
    photos = [entry(name, 0.4 + index / 10) for index, name in enumerate(names)]
    return run_of(photos, tmp_path / "archive")


def test_gathered_photos_are_merged_and_not_chosen_again(tmp_path, archive):
    batch, spec = tmp_path / "batch", write_dataset(tmp_path / "old", {"train": [photo("x.jpg")]})
    assert export(archive, tmp_path, "--limit", 2, "--gather", batch) == 0
    assert exported(tmp_path) == ["batch/van%201/a.jpg", "batch/%EC%B0%A8/a.jpg"]
    assert (batch / "차/a.jpg").read_bytes() == (archive.root / "차/a.jpg").read_bytes()
    assert len(list(batch.rglob("*.jpg"))) == 2

    tasks = json.loads((tmp_path / "review.json").read_bytes())
    done = tmp_path / "done.json"
    accepted = [task | {"annotations": task["predictions"]} for task in tasks]
    done.write_text(json.dumps(accepted), encoding="utf-8")
    for name, images in (("from_archive", archive.root), ("from_batch", batch)):
        words = ["dataset", "merge", spec, done, "--images", images, "--output", tmp_path / name]
        assert main(list(map(str, words))) == 0
        samples = load_split(tmp_path / name / "dataset.yaml", "train").samples
        assert [one.level for one in samples if one.path.name == "a.jpg"] == [1, 1]

    flags = ["--labelled", tmp_path / "from_archive/dataset.yaml", "--gather", tmp_path / "next"]
    assert export(archive, tmp_path, *flags) == 0
    assert exported(tmp_path) == ["next/june/b.jpg"] and (tmp_path / "next/june/b.jpg").is_file()


def test_gathering_is_all_or_nothing(tmp_path, archive, capsys):
    def refused(run, folder, words):
        before = set(tmp_path.rglob("*")) | {tmp_path / "predictions.json"}
        assert export(run, tmp_path, "--gather", folder, tool="cvat") == 2
        assert words in capsys.readouterr().err and set(tmp_path.rglob("*")) == before

    batch = tmp_path / "batch"
    refused(archive, tmp_path / "june", "holds other files")
    refused(archive, archive.root / "batch", "is inside")
    refused(run_of(archive.images), batch, "does not say where")
    refused(run_of([*archive.images, entry("gone.jpg", 0.9)], archive.root), batch, "gone.jpg")
    Path(archive.root, "june").mkdir()
    texture(9).save(archive.root / "june/b.jpg")
    refused(run_of([*archive.images, entry("june/b.jpg", 0.9)], archive.root), batch, "both be")
