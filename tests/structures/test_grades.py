import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ordinal_rcnn.structures.grades import at_least, worst_of


@st.composite
def distributions(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    return rng.dirichlet(np.full(draw(st.integers(2, 6)), 0.3), draw(st.integers(1, 5)))


@given(distributions())
def test_at_least_adds_up_the_higher_grades_of_an_array_or_a_tensor(probs):
    expected = np.array([[row[k:].sum() for k in range(len(row))] for row in probs])
    assert at_least(probs) == pytest.approx(expected)
    assert at_least(torch.from_numpy(probs)).numpy() == pytest.approx(expected)


@given(distributions())
def test_the_worst_reaches_each_grade_as_surely_as_any_one_does(probs):
    worst = worst_of(probs)
    assert worst.min() >= 0 and worst.sum() == pytest.approx(1)
    for k in range(len(worst)):
        assert worst[k:].sum() == pytest.approx(max(row[k:].sum() for row in probs))
