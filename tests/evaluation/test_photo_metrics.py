import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score, mean_absolute_error, recall_score

from ordinal_rcnn.evaluation import overall_metrics
from ordinal_rcnn.evaluation.bootstrap import Bootstrap
from ordinal_rcnn.evaluation.photo_metrics import PhotoLevels
from tests.evaluation.builders import found, graded_photos, square


@pytest.mark.parametrize("seed", range(5))
def test_photo_metrics_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    true = rng.integers(4, size=60)
    predicted = (true + rng.integers(-2, 2, 60)).clip(0, 3)
    metrics = overall_metrics(*graded_photos([*true, -1], [*predicted, 3]))
    for prefix, rows in (("", true >= 0), ("dirty_", true > 0)):
        pair = true[rows], predicted[rows]
        kappa = cohen_kappa_score(*pair, labels=range(4), weights="quadratic")
        assert metrics[f"{prefix}QWK"] == pytest.approx(kappa)
        assert metrics[f"{prefix}MAE"] == pytest.approx(mean_absolute_error(*pair))
    assert metrics["found_moderate"] == pytest.approx(recall_score(true >= 2, predicted >= 2))
    assert metrics["clean_called_light"] == pytest.approx((predicted[true == 0] >= 1).mean())


def test_an_unread_or_missing_photo_is_never_a_success():
    gt, predictions = graded_photos([0, 1, 2, 3, 0, 3], [None] * 6)
    del predictions.images[-2:]
    metrics = overall_metrics(gt, predictions)
    assert metrics["accuracy"] == 0
    for grade in gt.grades:
        assert (metrics[f"found_{grade}"], metrics[f"clean_called_{grade}"]) == (0, 1)


def test_photo_grades_check_a_model_that_gives_only_boxes():
    gt, predictions = graded_photos([0, 3, 2], [0, 0, 0])
    for photo, score in zip(predictions.images, (0.2, 0.9, 0.9), strict=True):
        photo.overall, photo.detections = None, [found(square(0), 2, score)]
    assert PhotoLevels.of(gt, predictions).predicted.tolist() == [0, 3, 3]


def test_a_vehicle_is_judged_by_its_worst_photo():
    photos = [
        *[("right", 1, 0), ("right", 2, 2)],
        *[("missed", 3, 0), ("missed", 0, None)],  # its unread clean photo finds nothing
        *[("unread", 0, 0), ("unread", 0, None)],
        *[("unknown", 1, 1), ("unknown", -1, 0)],
        *[("top", 3, 1), ("top", -1, 0)],
    ]
    groups, true, predicted = zip(*photos, strict=True)
    tables = PhotoLevels.of(*graded_photos(true, predicted, groups)).confusions(by_vehicle=True)
    assert np.argwhere(tables).tolist() == [[0, 2, 2], [2, 3, 0], [4, 0, 3], [8, 3, 1]]


def test_a_resample_scores_like_real_copies_of_its_vehicles():
    rng = np.random.default_rng(0)
    true, predicted = rng.integers(4, size=(2, 60))
    gt, predictions = graded_photos(true, predicted, [n // 3 for n in range(60)])
    bootstrap = Bootstrap(gt, 100)
    draws = bootstrap.level_draws(PhotoLevels.of(gt, predictions).confusions())
    weights = bootstrap.weights()[7]
    kappa = cohen_kappa_score(true, predicted, weights="quadratic", sample_weight=weights)
    assert draws["overall_QWK"][7] == pytest.approx(kappa)
