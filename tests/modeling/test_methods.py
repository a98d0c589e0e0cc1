"""What holds for every method, seen through the grade head, and a user's own method."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest
import torch
from scipy.stats import binom

from ordinal_rcnn import OrdinalRCNNError, load_predictor
from ordinal_rcnn.cli import main
from ordinal_rcnn.modeling.methods import METHODS
from ordinal_rcnn.structures.grades import decode
from tests.ordinal.builders import NAMES, make_head, regions
from tests.training.builders import train_words

every_method = pytest.mark.parametrize("name", NAMES)


def assert_distributions(probs, shape):
    assert probs.shape == shape
    assert (probs >= 0).all()
    torch.testing.assert_close(probs.sum(1), torch.ones(shape[0]))


def test_these_tests_cover_the_registry():
    shipped = [name for name, method in METHODS.items() if "ordinal_rcnn." in method.__module__]
    assert sorted(shipped) == NAMES


@every_method
def test_any_number_of_grades_gives_distributions_and_a_loss(name):
    for k in range(2, 18):
        head = make_head(name, k)
        assert_distributions(head(*regions(k)), (k, k))
        assert 0 < head.loss(*regions(k), torch.arange(k)) < torch.inf


@every_method
@pytest.mark.parametrize("k", [2, 5])
def test_logits_of_a_hundred_stay_finite(name, k):
    head = make_head(name, k)

    def push(module, inputs, outputs):
        signs = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0)).sign()
        if name == "clm":  # its logits are one score less the ordered thresholds
            signs = signs[:, :1]
        return outputs + 100 * signs

    head.method.register_forward_hook(push)
    assert_distributions(head(*regions(60)), (60, k))
    loss = head.loss(*regions(60), torch.arange(60) % k)
    loss.backward()
    assert loss.isfinite()
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())


@every_method
@pytest.mark.parametrize("count", [0, 3], ids=["no foreground", "only ungraded"])
def test_nothing_to_learn_from_gives_a_zero_that_reaches_every_parameter(name, count):
    for k in (2, 5):
        head = make_head(name, k)
        maps, boxes, classes = regions(count)
        loss = head.loss(maps.requires_grad_(), boxes, classes, torch.full((count,), -1))
        loss.backward()
        assert loss == 0
        for tensor in (maps, *head.parameters()):
            assert tensor.grad is not None
            assert not tensor.grad.any()
        assert head(*regions(0)).shape == (0, k)


@every_method
def test_ungraded_regions_change_nothing(name):
    head, batch, grades = make_head(name), regions(6), torch.tensor([0, -1, 3, -1, 1, 2])
    graded = [part[grades >= 0] for part in (*batch, grades)]
    torch.testing.assert_close(head.loss(*batch, grades), head.loss(*graded))


@pytest.mark.parametrize("grade", [-2, 4])
def test_a_grade_off_the_scale_is_refused(grade):
    with pytest.raises(OrdinalRCNNError, match=f"grade {grade}, but the model's grades are 0 to 3"):
        make_head("corn").loss(*regions(1), torch.tensor([grade]))


@every_method
def test_a_region_is_graded_alike_in_any_batch_and_at_every_call(name):
    head, batch = make_head(name, 5).eval(), regions(7)
    alone = [head(*(part[row : row + 1] for part in batch)) for row in range(7)]
    torch.testing.assert_close(head(*batch), torch.cat(alone))
    assert torch.equal(head(*batch), head(*batch))


@every_method
def test_mixed_precision_leaves_the_head_in_fp32(name):
    head, (maps, *rest), grades = make_head(name), regions(4), torch.arange(4)
    maps = maps.bfloat16()
    with torch.autocast("cpu"):
        loss = head.loss(maps, *rest, grades)
    assert torch.equal(loss, head.loss(maps.float(), *rest, grades))


@every_method
def test_a_separable_problem_with_a_rare_middle_grade_is_learned(name):
    def draw(seed):
        grades = torch.tensor([0] * 12 + [1] * 8 + [2] * 2 + [3] * 6 + [4] * 4)
        maps, boxes, classes = regions(len(grades), side=2, seed=seed)
        maps = 0.1 * maps
        maps[:, 0] += grades[:, None, None] - 2
        maps[:, 1] += 1
        return maps, boxes, classes, grades

    head = make_head(name, 5, POOLER_RESOLUTION=2, FC_DIM=64)
    optimizer = torch.optim.AdamW(head.parameters(), lr=1e-3, fused=True)
    for iteration in range(200):
        optimizer.zero_grad()
        head.loss(*draw(iteration)).backward()
        optimizer.step()
    *unseen, grades = draw(1000)
    assert decode(head(*unseen), "median").tolist() == grades.tolist()
    assert decode(head(*unseen), "mode").tolist() == grades.tolist()


@every_method
def test_the_loss_weight_scales_the_loss(name):
    batch = *regions(4), torch.arange(4)
    weighted = make_head(name, LOSS_WEIGHT=2.5).loss(*batch)
    torch.testing.assert_close(weighted, 2.5 * make_head(name).loss(*batch))


@every_method
def test_depth_and_width_are_settable(name):
    def size(head):
        assert_distributions(head(*regions(2)), (2, 4))
        return sum(parameter.numel() for parameter in head.parameters())

    shallow = size(make_head(name, NUM_FC=1, FC_DIM=8))
    assert size(make_head(name, NUM_FC=3, FC_DIM=8)) == shallow + 2 * (8 * 8 + 8)
    assert size(make_head(name, NUM_FC=1, FC_DIM=16)) > shallow


def assert_exports(head):
    """Trace on three regions, and compare on none, one and many."""
    file, names = io.BytesIO(), ["maps", "boxes", "classes"]
    torch.onnx.export(
        head.eval(),
        regions(3),
        file,
        input_names=names,
        dynamic_axes={name: {0: "regions"} for name in names},
        opset_version=17,
        dynamo=False,
    )
    session = onnxruntime.InferenceSession(file.getvalue())
    for count in (0, 1, 20):
        batch = regions(count, seed=1)
        (probs,) = session.run(None, {n: x.numpy() for n, x in zip(names, batch, strict=True)})
        torch.testing.assert_close(torch.from_numpy(probs), head(*batch))


@every_method
@pytest.mark.parametrize("k", [2, 5])
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Constant folding")
def test_onnx_agrees_for_any_number_of_regions(name, k):
    assert_exports(make_head(name, k))


TRAIN_AND_EXPORT = """
import sys
from ordinal_rcnn.cli import main
export = "export --weights run/model_final.pth --output model.onnx"
sys.exit(main(sys.argv[1:]) or main(export.split()))
"""


def test_a_users_method_trains_and_exports(trained, tmp_path, capsys):
    page = (Path(__file__).parents[2] / "docs/methods.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, flags=re.DOTALL)
    (code,) = [block for block in blocks if "@register_ordinal_method" in block]
    (tmp_path / "binomial.py").write_text(code, encoding="utf-8")
    words = train_words(trained.spec, "run", "MODEL.ORDINAL_HEAD.METHOD", "binomial")
    variables = os.environ | {"ORDINAL_RCNN_METHODS": "binomial.py"}
    command = [sys.executable, "-c", TRAIN_AND_EXPORT, *words]
    subprocess.run(command, cwd=tmp_path, env=variables, check=True)

    photos = trained.spec.parent / "val"
    predictions = load_predictor(tmp_path / "model.onnx", score_threshold=0).predict(photos)
    probs = predictions.images[0].detections[0].grade_probs
    assert probs == pytest.approx(binom.pmf(range(3), 2, probs[2] ** 0.5), abs=1e-4)

    without = f"predict --weights {tmp_path}/run/model_final.pth --input {photos} --output"
    assert main([*without.split(), str(tmp_path)]) == 2
    assert "ORDINAL_RCNN_METHODS" in capsys.readouterr().err
