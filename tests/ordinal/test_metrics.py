import math
import subprocess
import sys

import numpy as np
import pytest
import sklearn.metrics
import torch
from hypothesis import given
from hypothesis import strategies as st

from ordinal_rcnn.ordinal.metrics import (
    accuracy_within_k,
    confusion_matrix,
    confusion_metrics,
    mean_absolute_error,
    quadratic_weighted_kappa,
)

METRICS = (mean_absolute_error, quadratic_weighted_kappa, accuracy_within_k)

pytestmark = pytest.mark.filterwarnings("error")


@given(st.lists(st.tuples(st.integers(0, 4), st.sampled_from([0, 1, 4])), min_size=2))
def test_metrics_equal_scikit_learns(pairs):
    true, predicted = np.array([(0, 4), *pairs]).T
    errors = np.abs(true - predicted)
    kappa = sklearn.metrics.cohen_kappa_score(true, predicted, labels=range(5), weights="quadratic")
    assert quadratic_weighted_kappa(true, predicted) == pytest.approx(kappa)
    assert mean_absolute_error(true, predicted) == pytest.approx(
        sklearn.metrics.mean_absolute_error(true, predicted)
    )
    assert accuracy_within_k(true, predicted) == pytest.approx((errors <= 1).mean())
    assert accuracy_within_k(true, predicted, k=0) == pytest.approx((errors == 0).mean())

    metrics = confusion_metrics(confusion_matrix(true, predicted, 7))
    assert metrics["QWK"] == pytest.approx(kappa)
    assert metrics["far_error_share"] == pytest.approx((errors >= 2).mean())
    by_grade = [errors[true == grade].mean() for grade in set(true)]
    assert metrics["macro_MAE"] == pytest.approx(np.mean(by_grade))


def test_an_absent_grade_keeps_its_distance():
    true, predicted = [0, 1, 3, 3], [0, 3, 1, 3]
    closed_up = sklearn.metrics.cohen_kappa_score(true, predicted, weights="quadratic")
    assert quadratic_weighted_kappa(true, predicted) == pytest.approx(11 / 27) != closed_up


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    "convert",
    [
        np.array,
        torch.tensor,
        lambda grades: torch.tensor(grades, dtype=torch.bfloat16, requires_grad=True),
        lambda grades: np.array(grades, np.uint8)[:, None],
    ],
)
def test_any_container_gives_the_same_float(metric, convert):
    true, predicted = [0, 1, 2, 2], [0, 2, 0, 2]
    value = metric(convert(true), convert(predicted))
    assert type(value) is float and value == metric(true, predicted)


@pytest.mark.parametrize("metric", METRICS)
def test_ungraded_pairs_are_ignored_and_no_pairs_give_nan(metric):
    assert metric([0, 2, -1], [1, 2, 0]) == metric([0, 2], [1, 2])
    assert math.isnan(metric([], []))


@pytest.mark.parametrize(
    ("predicted", "message"),
    [([0], "y_pred has 1"), ([0, 0.5], "0.5"), ([0, math.nan], "nan"), ([0, -1], "one is -1")],
)
def test_what_is_not_one_grade_each_is_refused(predicted, message):
    with pytest.raises(ValueError, match=message):
        mean_absolute_error([0, 1], predicted)


def test_the_metrics_import_neither_torch_nor_scikit_learn():
    program = (
        "import sys, ordinal_rcnn.ordinal.metrics; "
        "sys.exit(bool({'torch', 'sklearn'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
