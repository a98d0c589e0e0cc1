from types import SimpleNamespace

import torch

from ordinal_rcnn.training.torch_backend import TorchBackend, network_cost


class OneConvolution(SimpleNamespace):
    def __call__(self, side):
        return self.backend.model(torch.zeros(1, 3, side, side))


def test_flops_are_the_mean_of_twice_the_multiply_adds():
    backend = TorchBackend(torch.nn.Conv2d(3, 8, 3, padding=1), card=None)
    assert network_cost(OneConvolution(backend=backend), [10, 20]) == {
        "parameters": 3 * 8 * 9 + 8,
        "flops": 2 * 3 * 8 * 9 * (100 + 400) / 2,
    }
