import math

import pytest
import torch
from torch.nn import functional as F

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.ordinal.ord2seq import grade_paths
from tests.ordinal import builders as b


def make(k, **arguments):
    method = b.make_method("ord2seq", k, dim=16, num_layers=2, **arguments)
    return method, (torch.randn(k, 8), b.regions(k)[0])


def under(paths, node):
    return torch.tensor([path[: len(node)] == node for path in paths])


def decode_prefix(method, inputs, bits):
    """The next step's (R, K) logits from a plain causal decoder that was fed `bits`."""
    features, maps = inputs
    region = method.feature_fc(features)[:, None]
    cells = method.cell_fc(maps.flatten(2).transpose(1, 2)) + method.cell_positions
    memory = method.memory_norm(torch.cat([cells, region], dim=1))
    tokens = torch.tensor([0] + [1 + 2 * position + bit for position, bit in enumerate(bits)])
    x = method.token_embedding(tokens) + region
    for layer in method.layers:
        x = layer(x, memory, torch.ones(len(tokens), len(tokens), dtype=bool).tril())
    return method.step_fcs[len(bits)](x[:, -1])


@pytest.mark.parametrize("k", range(2, 18))
def test_the_tree_halves_ranges_and_gives_each_grade_its_own_path(k):
    paths = grade_paths(k)
    assert len(paths) == k
    assert paths == sorted(set(paths))
    assert {len(path) for path in paths} == {math.ceil(math.log2(k))}
    for node in {path[:step] for path in paths for step in range(len(path))}:
        assert under(paths, (*node, 0)).sum() - under(paths, (*node, 1)).sum() in (0, 1)


def test_five_grades_split_into_three_and_two():
    assert grade_paths(5) == [(0, 0, 0), (0, 0, 1), (0, 1, 0), (1, 0, 0), (1, 1, 0)]


@pytest.mark.parametrize("alpha", [0.0, 0.3, 1.0])
@pytest.mark.parametrize("k", [2, 5, 11])
def test_the_loss_is_the_masked_cross_entropy_of_a_teacher_forced_causal_decoder(k, alpha):
    (method, inputs), paths = make(k, mask_alpha=alpha), grade_paths(k)
    expected = torch.zeros(k)
    for grade, path in enumerate(paths):
        for step in range(len(path)):
            mask = torch.where(under(paths, path[:step]), 1, alpha)
            masked = mask * decode_prefix(method, inputs, path[:step])[grade].sigmoid()
            target = under(paths, path[: step + 1]).float()
            expected[grade] += F.binary_cross_entropy(masked, target)
    torch.testing.assert_close(method.loss(method(*inputs), torch.arange(k)), expected)


def test_probabilities_are_products_of_the_halves_shares():
    scores = torch.tensor([[[0.5, 0.7, 0.2], [0.1, 0.3, 0.9], [0.9, 0.9, 0.1]]])
    expected = torch.tensor([[0.75 * 0.25, 0.75 * 0.75, 0.25]])
    torch.testing.assert_close(make(3)[0].probs(scores.logit()), expected)


def test_the_decoder_reads_every_cell_of_the_map():
    method, (features, maps) = make(4)
    method.loss(method(features, maps.requires_grad_()), torch.arange(4)).sum().backward()
    assert maps.grad.abs().sum(1).all()


def test_bad_settings_are_refused():
    with pytest.raises(OrdinalRCNNError, match=r"ORD2SEQ, .*num_heads 3"):
        b.make_head("ord2seq", ORD2SEQ__NUM_HEADS=3)
    with pytest.raises(OrdinalRCNNError, match="mask_alpha is 2"):
        make(3, mask_alpha=2)
