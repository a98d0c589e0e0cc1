import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score, mean_absolute_error, recall_score

from ordinal_rcnn.evaluation import match, overall_metrics
from ordinal_rcnn.evaluation.analysis import analyse
from ordinal_rcnn.evaluation.bootstrap import Bootstrap
from ordinal_rcnn.evaluation.overall import Levels
from ordinal_rcnn.structures.wording import format_share
from tests.evaluation.builders import found, graded_photos, square


@pytest.mark.parametrize("seed", range(5))
def test_photo_figures_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    true = rng.integers(4, size=60)
    predicted = (true + rng.integers(-2, 2, 60)).clip(0, 3)
    figures = overall_metrics(*graded_photos([*true, -1], [*predicted, 3]))
    for prefix, rows in (("", true >= 0), ("dirty_", true > 0)):
        pair = true[rows], predicted[rows]
        kappa = cohen_kappa_score(*pair, labels=range(4), weights="quadratic")
        assert figures[f"{prefix}QWK"] == pytest.approx(kappa)
        assert figures[f"{prefix}MAE"] == pytest.approx(mean_absolute_error(*pair))
    assert figures["found_moderate"] == pytest.approx(recall_score(true >= 2, predicted >= 2))
    assert figures["clean_called_light"] == pytest.approx((predicted[true == 0] >= 1).mean())


def test_an_unread_or_missing_photo_is_never_a_success():
    truth, predictions = graded_photos([0, 1, 2, 3, 0, 3], [None] * 6)
    del predictions.images[-2:]
    figures = overall_metrics(truth, predictions)
    assert figures["accuracy"] == 0
    for grade in truth.grades:
        assert (figures[f"found_{grade}"], figures[f"clean_called_{grade}"]) == (0, 1)


def test_photo_grades_check_a_model_that_gives_only_boxes():
    truth, predictions = graded_photos([0, 3, 2], [0, 0, 0])
    for photo, score in zip(predictions.images, (0.2, 0.9, 0.9), strict=True):
        photo.overall, photo.detections = None, [found(square(0), 2, score)]
    assert Levels.of(truth, predictions).predicted.tolist() == [0, 3, 3]


def test_a_vehicle_is_judged_by_its_worst_photo():
    photos = [
        *[("right", 1, 0), ("right", 2, 2)],
        *[("missed", 3, 0), ("missed", 0, None)],  # its unread clean photo finds nothing
        *[("unread", 0, 0), ("unread", 0, None)],
        *[("unknown", 1, 1), ("unknown", -1, 0)],
        *[("top", 3, 1), ("top", -1, 0)],
    ]
    groups, true, predicted = zip(*photos, strict=True)
    tables = Levels.of(*graded_photos(true, predicted, groups)).tables(by_vehicle=True)
    assert np.argwhere(tables).tolist() == [[0, 2, 2], [2, 3, 0], [4, 0, 3], [8, 3, 1]]


def scores_of(truth, predictions, resamples=200, **options):
    return analyse(match(truth, predictions), Bootstrap(truth, resamples), **options).scores


def test_a_resample_scores_like_real_copies_of_its_vehicles():
    rng = np.random.default_rng(0)
    true, predicted = rng.integers(4, size=(2, 60))
    truth, predictions = graded_photos(true, predicted, [n // 3 for n in range(60)])
    bootstrap = Bootstrap(truth, 100)
    draws = bootstrap.level_draws(Levels.of(truth, predictions).tables())
    weights = bootstrap.weights()[7]
    kappa = cohen_kappa_score(true, predicted, weights="quadratic", sample_weight=weights)
    assert draws["overall_QWK"][7] == pytest.approx(kappa)


def test_a_model_that_only_knows_the_source_does_not_beat_its_baseline():
    true = [0] * 18 + [1] * 2 + [2] * 14 + [3] * 6
    columns = [{"source": "fleet" if n < 20 else "stock", "time": str(n)} for n in range(40)]
    scores = scores_of(*graded_photos(true, [0] * 20 + [2] * 20, columns=columns))
    constant, by_source = scores["overall_baselines"].values()  # `time` would learn by heart
    assert constant["figures"]["overall_QWK"]["value"] == pytest.approx(0)
    assert constant["difference"]["overall_QWK"]["verdict"] == "better"
    assert by_source["description"] == "by source: clean for fleet, moderate for stock"
    assert by_source["difference"]["overall_QWK"]["verdict"] == "no clear difference"
    stock = scores["overall_slices"]["source"]["stock"]
    assert (stock["photos"], stock["QWK"]["value"], stock["MAE"]["value"]) == (20, 0, 0.3)
    assert stock["MAE"]["low"] < 0.3 < stock["MAE"]["high"]


def test_no_mistake_among_few_vehicles_is_no_proof():
    scores = scores_of(*graded_photos(*[[0] * 20 + [2] * 20] * 2))
    assert scores["intervals"]["overall_found_moderate"]["low"] == pytest.approx(0.839, abs=1e-3)
    assert scores["intervals"]["overall_clean_called_light"]["high"] > 0.15


def test_vehicles_are_counted_once_each():
    photos = [("a", 3, 0), ("a", 2, 1), ("b", 2, 0), ("c", 2, 3), ("d", 0, 2), ("d", 0, 2)]
    groups, true, predicted = zip(*photos, ("e", 0, 0), ("f", 1, 2), strict=True)
    vehicles = scores_of(*graded_photos(true, predicted, groups))["overall_vehicles"]
    assert (vehicles["vehicles"], vehicles["clean"]) == (6, 2)
    assert vehicles["washed_from"]["moderate"] == {
        **{"dirty": 3, "missed": 2, "called_clean": 1},
        **{"clean_washed": 1, "lighter": 1, "lighter_washed": 1},
    }


def test_nobody_is_washed_for_a_grade_that_is_named_clean():
    truth, predictions = graded_photos([1, 1, 2, 2], [0, 2, 2, 2], grades=("Clean", "dirty"))
    vehicles = scores_of(truth, predictions)["overall_vehicles"]
    assert (vehicles["clean"], list(vehicles["washed_from"])) == (2, ["dirty"])
    assert vehicles["washed_from"]["dirty"]["clean_washed"] == 1


def test_two_models_are_compared_on_whole_photos():
    true = [0, 1, 2, 3] * 10
    truth, good = graded_photos(true, true)
    poor = match(truth, graded_photos(true, [3] * 40)[1])
    difference = scores_of(truth, good, other=poor)["against"]["difference"]
    for name in ("QWK", "MAE", "dirty_MAE", "clean_called_heavy"):
        assert difference[f"overall_{name}"]["verdict"] == "better"


@pytest.mark.parametrize(
    ("share", "text"), [(0.996, "99.6%"), (0.99996, "99.996%"), (1, "100%"), (0.002, "0.2%")]
)
def test_a_share_is_never_rounded_to_all_or_nothing(share, text):
    assert format_share(share) == text
