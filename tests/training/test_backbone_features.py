import torch

from ordinal_rcnn.training.backbone_features import _moments


def test_a_box_is_described_by_the_cells_that_it_covers():
    stage = torch.arange(24.0).reshape(2, 3, 4)
    boxes = torch.tensor([[0.5, 1 / 3, 0.5, 2 / 3], [0.01, 0.01, 0.01, 0.01]])
    inside = stage[:, 1:, 2:].flatten(1)
    expected = [[*inside.mean(1), *inside.std(1, correction=0)], [0, 12, 0, 0]]
    torch.testing.assert_close(_moments(stage, boxes), torch.tensor(expected), atol=1e-3, rtol=0)
