import json
import shutil

import pytest

from ordinal_rcnn import OrdinalRCNNError, Predictions

DETECTION = {"bbox": [10, 20, 30, 40], "class": "진흙", "score": 0.9, "grade": 1}


def write(path, names=("a.jpg",), detection=None, **fields):
    images = [{"file_name": name, "detections": [DETECTION | (detection or {})]} for name in names]
    content = {"classes": ["진흙", "dust"], "grades": ["light", "moderate", "heavy"]}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content | {"images": images} | fields), encoding="utf-8")
    return path


def overall(name, probs, **more):
    return {"file_name": "a.jpg", "overall": {"grade_name": name, "probs": probs, **more}}


def write_part(folder, index, count=3, inputs="x", **fields):
    shard = {"index": index, "count": count, "inputs_sha256": inputs}
    fields = {"model": {"sha256": "abc"}, "shard": shard} | fields
    return write(folder / f"part-{index}" / "predictions.json", [f"{index}.jpg"], **fields)


def test_a_file_survives_saving_and_moving_with_its_photos(tmp_path):
    loaded = Predictions.load(write(tmp_path / "old" / "given.json", root="photos"))
    assert loaded.root == tmp_path / "old" / "photos"
    loaded.save(tmp_path / "old" / "out" / "predictions.json")
    shutil.move(tmp_path / "old", tmp_path / "new")

    moved = Predictions.load(tmp_path / "new" / "out")
    assert moved.root == tmp_path / "new" / "photos"
    assert moved.images == loaded.images
    stored = json.loads((tmp_path / "new/out/predictions.json").read_text(encoding="utf-8"))
    assert (stored["format_version"], stored["root"]) == (3, "../photos")
    assert stored["images"][0]["detections"][0].items() >= DETECTION.items()


def test_no_photos_and_unknown_keys_are_fine(tmp_path):
    Predictions.load(write(tmp_path / "p.json", [], note="mine")).save(tmp_path / "q.json")
    assert Predictions.load(tmp_path / "q.json").images == []


@pytest.mark.parametrize(
    ("detection", "message"),
    [
        ({"grade": 3}, "detection 1 of 'a.jpg' has the grade 3. Give an integer from 0 to 2"),
        ({"grade": -1}, "the grade -1"),
        ({"grade": 1.5}, "grade: .*integer.*1.5"),
        ({"grade": True}, "grade: a grade is an integer"),
        ({"grade": "heavy"}, "grade: a grade is an integer.*'heavy'"),
        ({"grade": None}, "the grade None. Give an integer"),
        ({"class": "dusst"}, "'dusst'.*Did you mean 'dust'"),
        ({"grade_name": "heavy"}, "grade 1 is 'moderate'"),
        ({"grade_probs": [0.5, 0.5]}, "Give 3 values"),
        ({"grade_probs": [0.9, 0.9, 0.9]}, "add up to 1"),
        ({"grade_interval": [2, 1]}, "low first"),
        ({"grade_interval": [0, 3]}, "from 0 to 2"),
        ({"bbox": [0, 0, -1, 5]}, "width and height"),
        ({"bbox": [0, 0, float("nan"), 5]}, "finite"),
        ({"score": 90}, "score: .*less than or equal to 1"),
    ],
)
def test_a_bad_detection_is_refused(tmp_path, detection, message):
    with pytest.raises(OrdinalRCNNError, match=rf"(?s)p\.json.*{message}"):
        Predictions.load(write(tmp_path / "p.json", detection=detection))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"names": ["é.jpg", "e\u0301.jpg"]}, "file_name repeats 'é.jpg'"),
        ({"grades": ["low", "low"]}, "grades repeats 'low'"),
        ({"format_version": 4, "images": "changed"}, "format_version 4.*Upgrade"),
        ({"detection": {"bbox": [0.1, 0.2, 0.5, 0.6]}}, "run from 0 to 1"),
        ({"ungraded_classes": ["진흙"]}, "a grade, but its class"),
        ({"images": [overall("muddy", [1, 0, 0, 0])]}, "grade_name 'muddy'"),
        ({"images": [overall("light", [0, 1, 0])]}, "Give 4 values"),
        ({"images": [overall("heavy", [0, 0, 0, 1], level=0)]}, "the level 0"),
        ({"class_thresholds": {"dusst": 0.5}}, "class_thresholds.*'dusst'"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, fields, message):
    with pytest.raises(OrdinalRCNNError, match=message):
        Predictions.load(write(tmp_path / "p.json", **fields))


def test_coco_results_are_not_taken_for_predictions(tmp_path):
    (tmp_path / "p.json").write_text("[]", encoding="utf-8")
    with pytest.raises(OrdinalRCNNError, match="not a predictions file"):
        Predictions.load(tmp_path / "p.json")


def test_parts_join_in_any_order_or_by_their_folder(tmp_path):
    whole = Predictions.load(*(write_part(tmp_path, index) for index in (3, 1, 2)))
    assert [photo.file_name for photo in whole.images] == ["1.jpg", "2.jpg", "3.jpg"]
    assert whole.shard is None
    assert Predictions.load(tmp_path) == whole


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({}, "missing: 3/3"),
        ({"model": {"sha256": "other"}}, "another model"),
        ({"score_threshold": 0.5}, "another score threshold"),
        ({"count": 2}, "another number of parts"),
        ({"inputs": "y"}, "another list of photos"),
        ({"shard": None}, "is a whole run"),
    ],
)
def test_parts_that_are_not_one_whole_run_are_refused(tmp_path, second, message):
    with pytest.raises(OrdinalRCNNError, match=message):
        Predictions.load(write_part(tmp_path, 1), write_part(tmp_path, 2, **second))


def test_a_file_never_hides_the_parts_beside_it(tmp_path):
    whole = write(tmp_path / "predictions.json")
    write(tmp_path / "report/predictions.json", ["other.jpg"])
    assert Predictions.load(tmp_path) == Predictions.load(whole)
    write_part(tmp_path, 1, count=1)
    with pytest.raises(OrdinalRCNNError, match=r"holds both .*part-1"):
        Predictions.load(tmp_path)


def test_a_part_alone_or_twice_is_refused(tmp_path):
    part = write_part(tmp_path, 2)
    with pytest.raises(OrdinalRCNNError, match="missing: 1/3, 3/3"):
        Predictions.load(part)
    with pytest.raises(OrdinalRCNNError, match="both hold part 2/3"):
        Predictions.load(part, part)
