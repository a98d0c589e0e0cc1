"""`decide` with no policy, and with no separate `predict`."""

import hashlib

import pytest

from ordinal_rcnn import OrdinalRCNNError, Predictions, decide, load_predictor
from ordinal_rcnn.cli import main
from ordinal_rcnn.fleet.default_policy import save_default_policy
from ordinal_rcnn.fleet.policy import load_policy
from ordinal_rcnn.structures.photo_prediction import Detection
from ordinal_rcnn.structures.predictions import ModelInfo
from tests.fleet.builders import BOX, graded, mud, photo, predicted
from tests.inference.stub import ONNX, PHOTOS

PHOTO_HEAD = ModelInfo(grades_photos=True)
MODERATE = predicted(graded("van/a.jpg", 0, 0, 1, 0), model=PHOTO_HEAD)


@pytest.mark.parametrize(
    ("grades", "middle"), [("a", "a"), ("ab", "a"), ("abc", "b"), ("abcd", "b"), ("abcde", "c")]
)
def test_the_default_acts_from_the_middle_of_any_scale(grades, middle):
    header = Predictions(classes=["mud"], grades=list(grades), images=[])
    assert [grades[rule.grade] for rule in load_policy(None, header).rules] == [middle]


def test_there_is_no_default_for_grades_in_the_wrong_order():
    header = Predictions(classes=["mud"], grades=["heavy", "light", "moderate"], images=[])
    with pytest.raises(OrdinalRCNNError, match="The model puts 'heavy' below 'light'"):
        load_policy(None, header)


@pytest.mark.parametrize(
    ("grades", "verdicts", "words"),
    [
        (["clean", "dirty"], ["ok", "act"], "Dirty"),
        (["깨끗함", "더러움"], ["ok", "act"], "더러움 dirt"),
        (["None", "light", "moderate", "heavy"], ["ok", "ok", "act", "act"], "Heavy dirt"),
    ],
)
def test_a_lowest_grade_that_means_clean_is_no_dirt(grades, verdicts, words):
    boxes = [
        Detection(bbox=BOX, class_name="dirt", score=0.9, grade=k, grade_interval=(k, k))
        for k in range(len(grades))
    ]
    photos = [photo(f"{box.grade}/a.jpg", box) for box in boxes]
    result = decide(Predictions(classes=["dirt"], grades=grades, images=photos))
    by_grade = sorted(result.decisions, key=lambda each: each.vehicle.name)
    assert [each.verdict for each in by_grade] == verdicts
    assert by_grade[0].words == "No dirt found in 1 photo"
    assert by_grade[-1].words == words


@pytest.mark.parametrize(
    ("model", "ungraded", "expected"),
    [
        (None, ["dust"], "act"),
        (None, ["mud", "dust"], "act"),
        (PHOTO_HEAD, ["dust"], "ok"),  # the photo's own grade says how bad the dust is
    ],
)
def test_a_class_with_no_grade_counts_unless_the_photo_is_graded(model, ungraded, expected):
    dust = Detection(bbox=BOX, class_name="dust", score=0.9, grade=None)
    dusty = graded("van/a.jpg", 0, 1, 0, 0, boxes=[dust]) if model else photo("van/a.jpg", dust)
    run = predicted(dusty, photo("bus/a.jpg"), model=model, ungraded_classes=ungraded)
    assert decide(run).verdicts == {"van": expected, "bus": "ok"}


def test_boxes_alone_are_enough():
    run = predicted(photo("van/a.jpg", mud(1)), photo("bus/a.jpg", mud(0)))
    assert decide(run).verdicts == {"van": "act", "bus": "ok"}


@pytest.mark.parametrize("grades", [["no", "01", "1.0"], ["약함", "a: b", "#c"]])
def test_the_saved_default_is_the_default_whatever_the_names(tmp_path, grades):
    save_default_policy(tmp_path, MODERATE)  # an untouched default of another model is replaced
    header = Predictions(
        classes=["mud", "null"], ungraded_classes=["null"], grades=grades, images=[]
    )
    saved = load_policy(save_default_policy(tmp_path, header), header)
    assert saved.rules == load_policy(None, header).rules


def test_an_edited_default_is_used_named_and_kept(tmp_path, caplog):
    first = decide(MODERATE, output=tmp_path)
    assert "The default policy acts on the whole photo, moderate or above" in str(first)
    path = tmp_path / "policy.yaml"
    edited = path.read_bytes().replace(b"moderate", b"heavy")
    path.write_bytes(edited)

    second = decide(MODERATE, output=tmp_path)
    assert (first.verdicts, second.verdicts) == ({"van": "act"}, {"van": "ok"})
    assert f"{path} acts on the whole photo, heavy" in str(second)
    assert save_default_policy(tmp_path, MODERATE).read_bytes() == edited

    MODERATE.save(tmp_path / "predictions.json")
    assert decide(tmp_path).verdicts == {"van": "act"}
    assert f"To use {path}, give it as --policy" in caplog.text


def test_one_command_goes_from_photos_to_the_list(tmp_path):
    assert main(f"decide --weights {ONNX} --input {PHOTOS} --output {tmp_path}".split()) == 0
    names = {path.name for path in tmp_path.iterdir()}
    assert names >= {"predictions.json", "decisions.html", "decisions.csv", "policy.yaml"}
    in_memory = load_predictor(ONNX).predict(PHOTOS)
    assert decide(tmp_path).verdicts == decide(in_memory).verdicts
    assert decide(weights=ONNX, input=PHOTOS).verdicts == decide(in_memory).verdicts
    first = in_memory.images[0]
    assert first.sha256 == hashlib.sha256((PHOTOS / first.file_name).read_bytes()).hexdigest()


@pytest.mark.parametrize(
    "arguments",
    [{}, {"weights": ONNX}, {"input": PHOTOS}, {"predictions": MODERATE, "weights": ONNX}],
)
def test_it_needs_photos_and_a_model_or_predictions(arguments):
    with pytest.raises(OrdinalRCNNError, match="--input"):
        decide(**arguments)
