"""The public heads and losses, as used in a plain PyTorch model."""

import subprocess
import sys

import pytest
import torch

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.ordinal import CLMHead, CORNHead, CORNLoss, OrdinalCrossEntropyLoss, SORDLoss

every_pair = pytest.mark.parametrize(
    ("make_head", "criterion"),
    [(CORNHead, CORNLoss()), (CLMHead, OrdinalCrossEntropyLoss()), (torch.nn.Linear, SORDLoss())],
    ids=["corn", "clm", "sord"],
)
every_head = pytest.mark.parametrize("make_head", [CORNHead, CLMHead])

WITH_TORCH_ALONE = """
import sys
for name in ("detectron2 fvcore pydantic yaml sklearn scipy PIL upath fsspec matplotlib cyclopts "
             "onnxruntime pycocotools timm torchvision jinja2 tabulate").split():
    sys.modules[name] = None
import ordinal_rcnn.ordinal
assert "torch" not in sys.modules
import torch
from ordinal_rcnn.ordinal import *
head, grades = CORNHead(4, 3), torch.tensor([0, 1, 2])
logits = head(torch.randn(3, 4))
CORNLoss()(logits, grades).backward()
assert 0 <= mean_absolute_error(grades, head.decode(logits)) <= 2
assert quadratic_weighted_kappa(grades, grades) == accuracy_within_k(grades, grades, k=0) == 1
"""


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_it_needs_no_dependency_but_torch_and_numpy():
    result = subprocess.run(
        [sys.executable, "-c", WITH_TORCH_ALONE], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


@every_pair
@pytest.mark.parametrize("k", [2, 4])
def test_a_separable_problem_is_learned(make_head, criterion, k):
    grades = torch.arange(40) % k
    features = torch.eye(k)[grades]
    head = make_head(k, k)
    optimizer = torch.optim.Adam(head.parameters(), lr=0.1)
    for _ in range(100):
        optimizer.zero_grad()
        criterion(head(features), grades).backward()
        optimizer.step()
    logits = head(features)
    predicted = logits.argmax(1) if make_head is torch.nn.Linear else head.decode(logits)
    assert torch.equal(predicted, grades)


@every_pair
@pytest.mark.parametrize("count", [0, 3], ids=["empty", "only ungraded"])
def test_no_graded_sample_gives_a_zero_that_reaches_every_parameter(make_head, criterion, count):
    head = make_head(8, 3)
    loss = criterion(head(torch.randn(count, 8)), torch.full((count,), -1))
    loss.backward()
    assert loss.shape == ()
    assert loss == 0
    assert not any(parameter.grad.any() for parameter in head.parameters())


@every_pair
def test_grade_minus_one_is_ignored(make_head, criterion):
    logits, grades = make_head(8, 3)(torch.randn(4, 8)), torch.tensor([2, -1, 0, -1])
    assert criterion(logits, grades) == criterion(logits[::2], grades[::2])


@every_pair
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.float32])
def test_whole_grades_may_have_any_type(make_head, criterion, dtype):
    logits, grades = make_head(8, 3)(torch.randn(3, 8)), torch.tensor([2, 1, 0])
    assert criterion(logits, grades.to(dtype)) == criterion(logits, grades)


@every_pair
@pytest.mark.parametrize(
    ("grades", "message"),
    [
        ([0, 3], "grade 3, .* grades 0 to 2"),
        ([0, -2], "grade -2, "),
        ([0, 1.5], "grade 1.5, "),
        ([[0], [1]], r"grades \(2, 1\)"),
        ([0], r"grades \(1,\)"),
    ],
)
def test_invalid_grades_are_refused(make_head, criterion, grades, message):
    with pytest.raises(OrdinalRCNNError, match=message):
        criterion(make_head(8, 3)(torch.randn(2, 8)), torch.tensor(grades))


@every_pair
@pytest.mark.parametrize(
    ("dtype", "scale"), [(torch.float16, 1e4), (torch.bfloat16, 1e4), (torch.float32, 1e12)]
)
def test_extreme_logits_give_a_finite_fp32_loss(make_head, criterion, dtype, scale):
    head = make_head(8, 5).to(dtype)
    logits = head(scale * torch.randn(200, 8).to(dtype))
    loss = criterion(logits, torch.arange(200) % 5)
    (gradient,) = torch.autograd.grad(loss, logits)
    assert loss.dtype == torch.float32
    assert loss.isfinite()
    assert gradient.isfinite().all()
    assert gradient.any()


@every_pair
def test_gradients_are_exact_in_double_precision(make_head, criterion):
    logits = make_head(8, 4).double()(torch.randn(5, 8).double())
    assert torch.autograd.gradcheck(criterion, (logits, torch.tensor([0, 1, 2, 3, -1])))


@every_head
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("count", [0, 50])
def test_heads_give_distributions_and_grades(make_head, dtype, count):
    head = make_head(8, 4).to(dtype)
    logits = head(torch.logspace(-1, 4, count)[:, None].to(dtype) * torch.randn(count, 8).to(dtype))
    assert logits.shape == (count, 3)
    torch.testing.assert_close(head.probs(logits).sum(1), torch.ones(count))
    assert torch.equal(head.decode(logits, "mode"), head.probs(logits).argmax(1))


@every_head
def test_heads_refuse_bad_arguments(make_head):
    with pytest.raises(OrdinalRCNNError, match="num_grades is 1"):
        make_head(8, 1)
    with pytest.raises(OrdinalRCNNError, match="Did you mean 'median'"):
        make_head(8, 3).decode(torch.zeros(1, 2), "medain")
